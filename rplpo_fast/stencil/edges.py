"""Ghost cells as expressions of other cells. Every fold is derived from its fill."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from rplpo_fast.stencil.derivatives import Pullback
from rplpo_fast.stencil.differences import Margin, Widths, around
from rplpo_fast.stencil.expansion import expand
from rplpo_fast.stencil.ghosts import ghost_cells
from rplpo_fast.stencil.graph import ZERO, Node, index, number, rewrite, shifted, walk
from rplpo_fast.stencil.program import Array, Edge, Fill, Fold, Place, Total, read


def along(axis: int, cells: int, ndim: int) -> tuple[int, ...]:
    return tuple(cells * (a == axis) for a in range(ndim))


def lines(axis: int, widths: Widths) -> Margin:
    """Those that a pass along `axis` covers: the grid's, and the ghosts of earlier axes."""
    return around(tuple(width * (a < axis) for a, width in enumerate(widths)))


def reflections(statement: Fill | Fold, shape: Sequence[int], widths: Widths) -> list[Edge]:
    """A pass for each of a statement's axes that has a width, in the order that they run."""
    passes = []
    for axis in (a for a, width in enumerate(widths) if width and a in statement.axes):
        stores = {}
        for buffer, sides in statement.buffers.items():
            for *cells, side in ghost_cells(sides[axis], shape[axis], widths[axis]):
                ghost, source = (read(buffer, along(axis, cell, len(shape))) for cell in cells)
                stores[ghost] = side.sign * source + (number(side.offset) if side.offset else 0)
        passes.append(Edge(stores, (), lines(axis, widths), axis))
    if isinstance(statement, Fill):
        return passes
    same: dict[str, Place] = {buffer.name: buffer for buffer in statement.buffers}
    return [transposed(edge, same, seeds=list(edge.stores)) for edge in reversed(passes)]


def on_lines(
    values: Sequence[Node], axis: int, cell: int, shape: Sequence[int], silent: Collection[str]
) -> list[Node]:
    """For an edge: `values` in one cell of each line. `silent` buffers are 0 beyond its ends."""

    def rule(node: Node) -> Node:
        if node.op == "read" and node.data[0].name in silent and node.data[1]:
            return node if 0 <= node.data[1][axis] < shape[axis] else ZERO
        return ZERO if node.op == "fence" and node.args[0] is ZERO else node

    spelled = expand([shifted(value, axis, cell) for value in values], len(shape))
    return rewrite(spelled, rule, {index(axis): ZERO})


def transposed(
    edge: Edge,
    gradients: Mapping[str, Place],
    totals: Mapping[Node, int] | None = None,
    seeds: Sequence[Node] | None = None,
) -> Edge:
    """The pass that hands the cotangents of what `edge` stores to what it reads.

    `gradients` says by name where a place's cotangent is summed, and `totals` where a uniform
    value's is. Unless they are given as `seeds`, the stored cells' cotangents are read from there
    too, and left at zero.
    """

    def cotangent(node: Node) -> Node:
        place, offset = node.data
        target = gradients[place.name]
        return read(
            target._replace(field=place.field) if isinstance(target, Array) else target, offset
        )

    sources = [n for n in walk(edge.values) if n.op == "read" and n.data[0].name in gradients]
    stores = dict.fromkeys(map(cotangent, edge.stores if seeds is None else ()), ZERO)
    seeds, totals = list(stores) if seeds is None else seeds, totals or {}
    found = Pullback(edge.values, seeds, [*sources, *totals]).cells
    for source in sources:
        target = cotangent(source)
        stores[target] = stores.get(target, target) + found[source]
    sums = [Total(i, found[leaf]) for leaf, i in totals.items() if found[leaf] is not ZERO]
    return replace(edge, stores=stores, totals=sums)
