"""Where cells and modes lie in a sample's scratch."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from rplpo_fast.backends.cpp.headers import lanes
from rplpo_fast.backends.cpp.spectrum import CACHE_LINE, fastest
from rplpo_fast.backends.launch import row_major
from rplpo_fast.stencil.program import Edge, Program, Transform


class Layout:
    """Each row's first cell starts a cache line, and its last vector has room to run over.

    Before the fields come the transform's workspace and, between walls, room for a whole period.
    """

    def __init__(self, program: Program, itemsize: int) -> None:
        self.program, self.itemsize, self.line = program, itemsize, CACHE_LINE // itemsize
        *outer, (width, halo) = zip(program.shape, program.halo, strict=True)
        sizes = [*(n + 2 * h for n, h in outer), self._pitch(width, halo)]
        self.strides = self.period_strides = row_major(sizes)
        self.origin = self._lines(halo) + self.offset(program.halo[:-1])
        volume, self.first_field = math.prod(sizes) + 2 * self._lines(halo + 1), 0
        if program.basis:
            period = program.basis.period
            if period != program.shape:
                sizes = [*period[:-1], self._pitch(period[-1], 0)]
                self.period_strides, self.first_field = (
                    row_major(sizes),
                    math.prod(sizes) + self.line,
                )
            self.spectrum = fastest(period, self.period_strides, itemsize)
            self.first_field += self.spectrum.workspace
            volume = max(volume, self.origin + 2 * self.spectrum.cells)
        self.volume = volume + self.line * (volume // self.line % 2 == 0)  # as for the rows
        # An edge along the last axis turns a vector's worth of rows, which may run past the end.
        turns = any(isinstance(a, Edge) and 0 < a.axis == len(outer) for a in program.actions)
        self.spare = self.line * self.strides[-2] if turns else 0

    @property
    def group(self) -> int:
        """As GROUP in columns.h."""
        return min(4, lanes(self.itemsize))

    def _lines(self, cells: int) -> int:
        return -(-cells // self.line) * self.line

    def _pitch(self, width: int, halo: int) -> int:
        pitch = self._lines(max(self._lines(width) + halo, width + 2 * halo))
        # At a multiple of this many lines, a column's cells would share a few cache sets.
        crowded = 8 if self.program.basis else 16
        return pitch + self.line * (pitch % (crowded * self.line) == 0)

    def offset(self, shift: Sequence[int]) -> int:
        return sum(k * stride for k, stride in zip(shift, self.strides, strict=False))

    def scratch(self, substeps: int) -> int:
        return self.first_field + self.volume * self.program.scratch_fields(substeps) + self.spare

    @cached_property
    def reflections(self) -> tuple[np.ndarray, dict[tuple, int]]:
        """The tables of `Basis.reflection` end to end, and where each (axis, signs) starts."""
        bases = {
            action.basis: None for action in self.program.actions if isinstance(action, Transform)
        }
        tables = {
            (a, signs): basis.reflection(a)
            for basis in bases
            for a, signs in enumerate(basis.signs)
        }
        rows = [np.concatenate(table) for table in tables.values()]
        starts = np.cumsum([0, *map(len, rows)]).tolist()
        return np.concatenate([[], *rows]).astype(np.int32), dict(zip(tables, starts, strict=False))

    @cached_property
    def modes(self) -> np.ndarray:
        """Each mode's number along each axis, then `WEIGHT`."""
        if not self.program.basis:
            return np.empty(0)
        table = self.spectrum.modes()
        table[-1] /= self.program.basis.copies
        return table.astype(f"f{self.itemsize}")
