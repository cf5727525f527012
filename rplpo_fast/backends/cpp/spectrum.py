"""Planning the transform in fourier.h, and where it leaves each mode."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

CACHE_LINE = 64
DENSEST, STACK_BYTES = 61, 1 << 18  # as in fourier.h
PRIMES = [p for p in range(2, DENSEST + 1) if all(p % q for q in range(2, p))]
NAME = "spectrum"


class FourierPass(NamedTuple):
    """C++ text: `function(field, re, im, workspace, begin, end)` does some of `items` items."""

    function: str
    items: str


class Spectrum:
    """The transform of a real field of `shape`, whose rows are dense and lie `strides` apart.

    The real and imaginary parts of its spectrum take `cells` entries each, and the transform needs
    `workspace` more, all starting on cache lines. `forward` and `inverse` list the passes.
    """

    def __init__(self, shape: Sequence[int], strides: Sequence[int], itemsize: int) -> None:
        self.shape, self.line = tuple(shape), CACHE_LINE // itemsize
        self.axes = [axis for axis, n in enumerate(shape[:-1]) if n > 1]
        self.folded, length = not self.axes, shape[-1]
        self.planes, self.rows = [1, 1, *(shape[axis] for axis in self.axes)][-2:]
        self.strides = [0, 0, *(strides[axis] for axis in self.axes)][-2:]
        self.width, self.chirped = length, False
        if self.folded:
            self.rows, self.width, self.chirped = _fold(length, self.line)
            self.strides = [0, self.width]
        if self.chirped:
            self.columns, modes = self.width, length // 2 + 1
            forward = inverse = ["enter", "convolve", "leave"]
        else:
            self.columns = _columns(self.width)
            modes = self.planes * self.rows * (self.width // 2 + 1)
            forward = ["columns", "planes", "rows"] if self.planes > 1 else ["columns", "rows"]
            inverse = forward[::-1]
        self.forward, self.inverse = _passes(forward, "false"), _passes(inverse, "true")
        self.cells, self.workspace = _round_up(modes, self.line), self._workspace()

    def declaration(self) -> str:
        """C++ that sets the tables up when the library is loaded. It follows fourier.h."""
        if self.chirped:
            kind, sizes = "Chirped", [self.shape[-1], self.rows, self.width]
        else:
            kind = "Direct"
            sizes = [self.planes, self.rows, self.width, *self.strides, int(self.folded)]
        arguments = ", ".join(map(str, [*sizes, self.workspace]))
        return f"static const fourier::{kind}<{arguments}> {NAME};"

    def modes(self) -> NDArray[np.float64]:
        """Each entry's signed mode on each axis, then its weight in Parseval's sum.

        The shape is (ndim + 1, cells), and padding has zeros throughout.
        """
        entries, modes = self._entries()
        sizes = np.array(self.shape)[:, None]
        own, opposite = (np.ravel_multi_index(k % sizes, self.shape) for k in (modes, -modes))
        pair = np.minimum(own, opposite)
        table = np.zeros((len(self.shape) + 1, self.cells))
        table[:-1, entries] = (modes + sizes // 2) % sizes - sizes // 2
        table[-1, entries] = np.where(own == opposite, 1, 2) / np.bincount(pair)[pair]
        return table

    def _entries(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """The entries that are not padding, and their modes, modulo the shape."""
        if self.chirped:
            entries = np.arange(self.shape[-1] // 2 + 1)
            return entries, np.outer(np.arange(len(self.shape)) == len(self.shape) - 1, entries)
        order = _opposites_together(self.planes, self.rows)
        height, half = self.width // 2 + 1, self.width // 2
        lane, k = np.indices((len(order), height)).reshape(2, -1)
        block = lane - lane % self.line
        entries = block * height + k * np.minimum(len(order) - block, self.line) + lane % self.line
        plane, row = np.divmod(order[lane], self.rows)
        modes = np.zeros((len(self.shape), len(entries)), np.int64)
        # An even width gives modes k and k + half in turn, and only the latter for k = half / 2.
        middle = (k == half) & (self.width % 4 == 0)
        modes[-1] = k if self.width % 2 else k // 2 + half * (k % 2 | middle)
        if self.folded:
            modes[-1] = modes[-1] * self.rows + row
            used = ~middle | (row == 0)
            return entries[used], modes[:, used]
        modes[self.axes] = [plane, row][-len(self.axes) :]
        return entries, modes

    def _workspace(self) -> int:
        """Enough at any vector width, as fourier.h asserts: strips, and room for long lines."""
        columns = _round_up(self.columns, self.line)
        rooms = [  # the length of each pass's room, and its lines
            (_room(self.rows), self.planes * columns),
            (_room(self.planes), self.rows * columns),
            (_room(self.columns) + columns + 1, _round_up(self.planes * self.rows, self.line)),
        ]
        spills = [room * lines for room, lines in rooms if room * 2 * CACHE_LINE >= STACK_BYTES]
        strips = columns * (self.planes * ((self.rows + 1) | 1) | 1)
        return 2 * (strips + max(spills, default=0))


def _passes(names: Sequence[str], inverse: str) -> list[FourierPass]:
    return [FourierPass(f"{NAME}.{name}<{inverse}>", f"{NAME}.{name}_items") for name in names]


def _opposites_together(planes: int, rows: int) -> NDArray[np.int64]:
    """`Strips::order` in fourier.h."""
    own = np.arange(planes * rows)
    opposite = -(own // rows) % planes * rows + -own % rows
    pairs = np.stack([own, opposite], axis=1)[own < opposite]
    return np.concatenate([pairs.ravel(), own[own == opposite]])


def _fold(length: int, line: int) -> tuple[int, int, bool]:
    """The rows and width that transform a line soonest, and whether by Bluestein's convolution."""

    def cost(rows: int, columns: int) -> float:
        return sum(
            -(-columns // lanes) * _cost(rows) + -(-rows // lanes) * _cost(columns)
            for lanes in (line, line // 2, line // 2)  # most processors have the narrower vectors
        )

    points = _columns(length)
    small = [d for d in range(1, math.isqrt(points) + 1) if points % d == 0]
    plans = [
        (cost(rows, points // rows), rows, length // rows, False)
        for rows in {*small, *(points // d for d in small)}
    ]
    padded = length + length // 2
    for width in (line << doublings for doublings in range(padded.bit_length() // 2)):
        least = -(-padded // width)
        rows = _round_up(least, 1 << max(least.bit_length() - 4, 0))
        plans.append((2 * cost(rows, width), rows, width, True))
    return min(plans)[1:]


def _cost(length: int) -> float:
    """Roughly the cycles that a vector of lines takes, with its share of the other work."""
    if not _is_smooth(length):
        return 2.5 * _cost(1 << (2 * length - 1).bit_length())
    dense = sum(p * 0.7 for p in PRIMES if p > 7 and length % p == 0)
    return 10 + length * (4 + math.log2(length) + dense + math.sqrt(length) / 4)


def _room(length: int) -> int:
    """At least `Transform::ROOM` in fourier.h."""
    return length if _is_smooth(length) else 5 * length


def _is_smooth(length: int) -> bool:
    return pow(math.prod(PRIMES), length.bit_length(), length) == 0


def _columns(width: int) -> int:
    return width if width % 2 else width // 2


def _round_up(count: int, unit: int) -> int:
    return -(-count // unit) * unit
