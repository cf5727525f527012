"""Ghost cells as expressions of other cells. Every fold is derived from its fill."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from rplpo_fast.stencil.derivatives import Pullback
from rplpo_fast.stencil.differences import Margin, Widths, around
from rplpo_fast.stencil.ghosts import ghost_cells
from rplpo_fast.stencil.graph import ZERO, Node, number, walk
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
    return [transposed(edge, same, clear=False) for edge in reversed(passes)]


def transposed(
    edge: Edge,
    gradients: Mapping[str, Place],
    totals: Mapping[Node, int] | None = None,
    clear: bool = True,
) -> Edge:
    """The pass that hands the cotangents of what `edge` stores to what it reads.

    `gradients` says by name where a place's cotangent is summed, and `totals` where a uniform
    value's is. With `clear`, the cotangents of the stored cells are left at zero.
    """

    def cotangent(node: Node) -> Node:
        place, offset = node.data
        target = gradients[place.name]
        return read(
            target._replace(field=place.field) if isinstance(target, Array) else target, offset
        )

    sources = [n for n in walk(edge.values) if n.op == "read" and n.data[0].name in gradients]
    seeds, totals = list(map(cotangent, edge.stores)), totals or {}
    found = Pullback(edge.values, seeds, [*sources, *totals]).cells
    stores = dict.fromkeys(seeds if clear else (), ZERO)
    for source in sources:
        target = cotangent(source)
        stores[target] = stores.get(target, target) + found[source]
    sums = [Total(index, found[leaf]) for leaf, index in totals.items() if found[leaf] is not ZERO]
    return replace(edge, stores=stores, totals=sums)
