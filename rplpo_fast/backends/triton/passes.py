"""Statements as passes: boxes of cells that can all be worked on at once, a thread to a cell."""

import math
from typing import NamedTuple

from rplpo_fast.backends.launch import row_major
from rplpo_fast.stencil.ghosts import ghost_cells
from rplpo_fast.stencil.graph import Node, number
from rplpo_fast.stencil.lowering import expand
from rplpo_fast.stencil.program import Fill, Fold, Place, Program, Sweep, Transform, flatten, read

ALIGNMENT = 32  # cells, so that each field of scratch starts a cache line

Shift = tuple[int, ...]
Stores = dict[tuple[Place, Shift], Node]


class Pass(NamedTuple):
    """For each cell of `box`: compute the values, then store each at its shift from the cell."""

    box: tuple[range, ...]
    stores: Stores
    totals: dict[int, Node]

    @property
    def values(self) -> list[Node]:
        return [*self.stores.values(), *self.totals.values()]


class Layout:
    """Where cells lie in one field of scratch.

    A periodic axis has no ghost cells: a read past its end wraps. That saves a fill, and so a
    barrier or a launch, at every stage.
    """

    def __init__(self, program: Program) -> None:
        self.shape = program.shape
        fills = (s for s in flatten(program.setup + program.body) if isinstance(s, Fill))
        sides = [sides for fill in fills for sides in fill.buffers.values()]
        axes = range(len(self.shape))
        self.wraps = [any(side[axis][0].kind == "wrap" for side in sides) for axis in axes]
        halo = self.stored(program.halo)
        sizes = [n + 2 * h for n, h in zip(self.shape, halo, strict=True)]
        self.strides = row_major(sizes)
        self.origin = self.offset(halo)
        self.volume = -(-math.prod(sizes) // ALIGNMENT) * ALIGNMENT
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

    def box(self, margin: Shift) -> tuple[range, ...]:
        return tuple(range(-m, n + m) for n, m in zip(self.shape, margin, strict=True))


def passes(statement: Sweep | Fill | Fold | Transform, layout: Layout) -> list[Pass]:
    """The passes of a statement. Each must end before the next begins."""
    assert not isinstance(statement, Transform), "on a GPU, torch's FFT does the projection"
    if isinstance(statement, Sweep):
        return [_sweep(statement, layout)]
    widths = layout.stored(statement.widths)
    along = [_ghost_pass(statement, axis, layout) for axis, width in enumerate(widths) if width]
    return along if isinstance(statement, Fill) else along[::-1]


def _sweep(sweep: Sweep, layout: Layout) -> Pass:
    here = (0,) * len(layout.shape)
    values = expand(sweep.values, here)
    stores = {(place, here): value for place, value in zip(sweep.stores, values, strict=False)}
    totals = dict(zip(sweep.totals, values[len(stores) :], strict=True))
    return Pass(layout.box(layout.stored(sweep.margin)), stores, totals)


def _ghost_pass(statement: Fill | Fold, axis: int, layout: Layout) -> Pass:
    """A thread for each line along `axis`, standing on the line's first cell."""
    widths, axes = layout.stored(statement.widths), range(len(layout.shape))
    box = list(layout.box(tuple(widths[a] if a < axis else 0 for a in axes)))
    box[axis] = range(1)
    stores: Stores = {}
    for buffer, sides in statement.buffers.items():
        for *cells, side in ghost_cells(sides[axis], layout.shape[axis], widths[axis]):
            ghost, source = (tuple(cell if a == axis else 0 for a in axes) for cell in cells)
            if isinstance(statement, Fill):
                offset = number(side.offset) if side.offset else 0
                stores[buffer, ghost] = side.sign * read(buffer, source) + offset
            else:
                so_far = stores.get((buffer, source), read(buffer, source))
                stores[buffer, source] = so_far + side.sign * read(buffer, ghost)
    return Pass(tuple(box), stores, {})
