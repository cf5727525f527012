"""Statements as passes: boxes of cells that can all be worked on at once, a thread to a cell."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from rplpo_fast.backends.fourier import spectrum_shape
from rplpo_fast.backends.launch import row_major
from rplpo_fast.stencil.differences import Margin
from rplpo_fast.stencil.edges import reflections
from rplpo_fast.stencil.expansion import Shift, expand
from rplpo_fast.stencil.graph import Node
from rplpo_fast.stencil.program import Action, Edge, Program, Sweep, Total, Transform, read

ALIGNMENT = 32  # cells, so that each field of scratch starts a cache line


class Pass(NamedTuple):
    """For each cell of `box`: compute the values, then store each where its key would read."""

    box: tuple[range, ...]
    stores: dict[Node, Node]
    totals: Sequence[Total]

    @property
    def values(self) -> list[Node]:
        return [*self.stores.values(), *(total.value for total in self.totals)]


class Layout:
    """Where cells lie in one field of scratch. A spectrum lies there as torch would store it.

    A periodic axis has no ghost cells: a read past its end wraps. That saves a fill, and so a
    barrier or a launch, at every stage.
    """

    def __init__(self, program: Program) -> None:
        self.shape, self.wraps = program.shape, program.periodic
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


def passes(action: Action, layout: Layout) -> list[Pass]:
    """The passes of a statement. Each must end before the next begins."""
    match action:
        case Transform():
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
            return [_lines(action, layout)]
    edges = reflections(action, layout.shape, layout.stored(action.widths))
    return [_lines(edge, layout) for edge in edges if edge.stores]


def _lines(edge: Edge, layout: Layout) -> Pass:
    """A thread for each line along the axis, standing on the line's first cell."""
    box = list(layout.box(edge.margin))
    box[edge.axis] = range(1)
    return Pass(tuple(box), edge.stores, edge.totals)
