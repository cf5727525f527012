"""Statements as passes: boxes of cells that can all be worked on at once."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from rplpo_fast.backends.fourier import spectrum_shape
from rplpo_fast.backends.launch import row_major
from rplpo_fast.stencil.differences import Margin
from rplpo_fast.stencil.edges import reflections
from rplpo_fast.stencil.expansion import Shift, expand
from rplpo_fast.stencil.graph import Node, walk
from rplpo_fast.stencil.program import (
    READS,
    Action,
    Buffer,
    Edge,
    Program,
    Sweep,
    Total,
    Transform,
    flatten,
    places,
    read,
    written,
)

ALIGNMENT = 32  # cells, so that each field of scratch starts a cache line


class Pass(NamedTuple):
    """For each cell of `box`: compute the values, then store each where its key would read."""

    box: tuple[range, ...]
    stores: dict[Node, Node]
    totals: Sequence[Total]
    axis: int | None = None  # along which the cells stand for whole lines, if they do

    @property
    def values(self) -> list[Node]:
        return [*self.stores.values(), *(total.value for total in self.totals)]

    @property
    def stacks(self) -> bool:
        """Whether one thread may take several rows."""
        return self.axis is None and len(self.box) > 1

    def below(self, rows: int) -> "Pass":
        """The work of the cell so many rows further on. What two rows share is one node.

        An index or a mode then has, after its axis, how far along that it has moved.
        """

        def leaf(node: Node) -> Node:
            if node.op in ("index", "mode"):
                return Node(node.op, data=(node.data, rows * (node.data == 0)))
            return self._moved(node, rows)

        return self._with(leaf)

    def shortened(self, size: int, window: int) -> "Pass":
        """That along the first axis, for scratch that holds `window` of its `size` rows."""

        def leaf(node: Node) -> Node:
            far = node.op == "read" and isinstance(node.data[0], Buffer) and 2 * row(node) >= size
            return self._moved(node, window - size) if far else node

        return self._with(leaf)

    def _moved(self, node: Node, rows: int) -> Node:
        if node.op not in READS:
            return node
        place, offset = node.data[0], node.data[1] or (0,) * len(self.box)
        return read(place, (offset[0] + rows, *offset[1:]))

    def _with(self, leaf: Callable[[Node], Node]) -> "Pass":
        """With other leaves. Nothing is simplified, so every row is rounded alike."""
        new: dict[Node, Node] = {}
        for node in walk([*self.stores, *self.values]):
            args = tuple(new[arg] for arg in node.args)
            new[node] = Node(node.op, args, node.data) if args else leaf(node)
        stores = {new[target]: new[value] for target, value in self.stores.items()}
        return self._replace(stores=stores, totals=[Total(i, new[x]) for i, x in self.totals])


def row(node: Node) -> int:
    """A read's offset along the first axis."""
    return node.data[1][0] if node.data[1] else 0


class Form(NamedTuple):
    """All that shapes a program's kernels."""

    bits: int
    wide: tuple[str, ...]  # the arrays that are float64 although the states are not
    dense: tuple[str, ...]  # those whose fields and cells lie in order, with constant strides
    direct: tuple[str, ...]  # those of them that stencils may read
    small: bool
    rows: int  # the most that a thread takes
    window: int  # the rows of a strip, or 0 if samples are whole
    extension: bool  # whether that fills ghost cells


class Layout:
    """Where cells lie in one field of scratch. A spectrum lies there as torch would store it.

    A periodic axis has no ghost cells: a read past its end wraps. That saves a fill, and so a
    barrier or a launch, at every stage. With a `window`, it holds only a strip of so many rows.
    """

    def __init__(self, program: Program, window: int = 0) -> None:
        self.window, self.size, self.wraps = window, program.shape[0], program.periodic
        self.shape = (window or self.size, *program.shape[1:])
        self.fixed = _fixed(program)
        halo = self.stored(program.halo)
        sizes = [n + 2 * h for n, h in zip(self.shape, halo, strict=True)]
        self.strides = row_major(sizes)
        self.origin = self.offset(halo)
        self.modes = spectrum_shape(program.basis) if program.basis else (0,)
        volume = max(math.prod(sizes), 2 * math.prod(self.modes))
        self.volume = -(-volume // ALIGNMENT) * ALIGNMENT
        if self.volume >= 2**31:  # offsets within a field are the only ones in 32 bits
            raise ValueError(
                f"with its ghost cells a field has {self.volume:,} cells, but the triton back end "
                f"takes fewer than {2**31:,}; use a coarser grid"
            )

    def stored(self, shift: Shift) -> Shift:
        """`shift` along the axes that have ghost cells, and 0 along the others."""
        return tuple(0 if wraps else k for k, wraps in zip(shift, self.wraps, strict=False))

    def offset(self, shift: Shift) -> int:
        return sum(k * stride for k, stride in zip(shift, self.strides, strict=False))

    def box(self, margin: Margin) -> tuple[range, ...]:
        lows, highs = (self.stored(ends) for ends in zip(*margin, strict=True))
        return tuple(
            range(-low, n + high) for n, low, high in zip(self.shape, lows, highs, strict=True)
        )


def _fixed(program: Program) -> set[str]:
    """The setup's buffers, which come first in the scratch, if later passes do no more than read.

    Samples that share their coefficients can then share these too.
    """
    names = {place.name for place in places(program.setup) if isinstance(place, Buffer)}
    body = flatten(program.body)
    held = (p for x in body for p in (written(x) if isinstance(x, Sweep | Edge) else places([x])))
    first = set(program.stacks["1"][: len(names)])
    return names if names == first and names.isdisjoint(p.name for p in held) else set()


def passes(action: Action, layout: Layout) -> list[Pass]:
    """The passes of a statement. Each must end before the next begins."""
    match action:
        case Transform() | Sweep(values=[]):
            return []
        case Sweep():
            values = expand(action.values, len(layout.shape))
            stores = dict(zip(map(read, action.stores), values, strict=False))
            totals = [
                Total(i, x) for (i, _), x in zip(action.totals, values[len(stores) :], strict=True)
            ]
            box = tuple(map(range, layout.modes)) if action.spectral else layout.box(action.margin)
            return [Pass(box, stores, totals)]
        case Edge():
            work, cut = _lines(action, layout), layout.window and action.axis == 0
            return [work.shortened(layout.size, layout.window) if cut else work]
    edges = reflections(action, layout.shape, layout.stored(action.widths))
    return [_lines(edge, layout) for edge in edges if edge.stores]


def _lines(edge: Edge, layout: Layout) -> Pass:
    """A thread for each line along the axis, standing on the line's first cell."""
    box = list(layout.box(edge.margin))
    box[edge.axis] = range(1)
    return Pass(tuple(box), edge.stores, edge.totals, edge.axis)
