"""Planning the transform in fourier.h, and where it leaves each mode."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rplpo_fast.backends.cpp.headers import lanes

Integers = NDArray[np.int64]

CACHE_LINE = 64
DENSEST, STACK_BYTES = 61, 1 << 18  # as in fourier.h
PRIMES = [p for p in range(2, DENSEST + 1) if all(p % q for q in range(2, p))]
MOST_PAIRS = 16  # of a short line, which is worked on in registers
TRANSPOSE = 4  # cycles for each vector
NAME = "spectrum"


class FourierPass(NamedTuple):
    """C++ text: `function(field, re, im, workspace, begin, end)` does some of `items` items."""

    function: str
    items: str


class Spectrum:
    """The transform of a real field of `shape`. A subclass is one of the structs in fourier.h.

    The real and imaginary parts of its spectrum take `cells` entries each, and the transform needs
    `workspace` more, all starting on cache lines. `forward` and `inverse` list the passes.
    """

    cells: int
    workspace: int
    sizes: list[int]  # the struct's template arguments
    forward: list[FourierPass]
    inverse: list[FourierPass]

    def __init__(self, shape: Sequence[int], line: int, modes: int) -> None:
        self.shape, self.line, self.cells = tuple(shape), line, _round_up(modes, line)

    def declaration(self) -> str:
        """C++ that sets the tables up when the library is loaded. It follows fourier.h."""
        arguments = ", ".join(map(str, self.sizes))
        return f"static const fourier::{type(self).__name__}<{arguments}> {NAME};"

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

    def _entries(self) -> tuple[Integers, Integers]:
        """The entries that are not padding, and their modes, modulo the shape."""
        raise NotImplementedError

    def _on_last_axis(self, modes: Integers) -> Integers:
        return np.outer(np.arange(len(self.shape)) == len(self.shape) - 1, modes)


class Direct(Spectrum):
    """Rows that are dense and lie `strides` apart, or one line that is folded into `rows`."""

    def __init__(
        self, shape: Sequence[int], line: int, strides: Sequence[int], rows: int = 1
    ) -> None:
        self.axes = [axis for axis, n in enumerate(shape[:-1]) if n > 1]
        self.folded, self.width = not self.axes, shape[-1] // rows
        self.planes, self.rows = [1, rows, *(shape[axis] for axis in self.axes)][-2:]
        super().__init__(shape, line, self.planes * self.rows * (self.width // 2 + 1))
        steps = [0, self.width * self.folded, *(strides[axis] for axis in self.axes)][-2:]
        self.workspace = _workspace(self.planes, self.rows, _columns(self.width), line)
        self.sizes = [self.planes, self.rows, self.width, *steps, int(self.folded), self.workspace]
        names = ["columns", "planes", "rows"] if self.planes > 1 else ["columns", "rows"]
        self.forward, self.inverse = _passes(names, names[::-1])

    def _entries(self) -> tuple[Integers, Integers]:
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


class Short(Spectrum):
    """A line, as pairs of rows of `width` cells that each fit in a vector."""

    def __init__(self, shape: Sequence[int], line: int, width: int) -> None:
        self.pairs, self.width = shape[-1] // (2 * width), width
        super().__init__(shape, line, (self.pairs + 1) * width)
        self.workspace, self.sizes = 0, [self.pairs, width]
        self.forward, self.inverse = _passes(["line"], ["line"])

    def _entries(self) -> tuple[Integers, Integers]:
        entries = np.arange((self.pairs + 1) * self.width)
        row, lane = np.divmod(entries, self.width)
        return entries, self._on_last_axis(row + 2 * self.pairs * lane)


class Chirped(Spectrum):
    """A line, by Bluestein's convolution of `rows` x `columns` points."""

    def __init__(self, shape: Sequence[int], line: int, rows: int, columns: int) -> None:
        super().__init__(shape, line, shape[-1] // 2 + 1)
        self.workspace = _workspace(1, rows, columns, line)
        self.sizes = [shape[-1], rows, columns, self.workspace]
        names = ["enter", "convolve", "leave"]
        self.forward, self.inverse = _passes(names, names)

    def _entries(self) -> tuple[Integers, Integers]:
        entries = np.arange(self.shape[-1] // 2 + 1)
        return entries, self._on_last_axis(entries)


def fastest(shape: Sequence[int], strides: Sequence[int], itemsize: int) -> Spectrum:
    """The transform of a field whose rows are dense and lie `strides` apart."""
    line, length = CACHE_LINE // itemsize, shape[-1]
    if math.prod(shape) > length:
        return Direct(shape, line, strides)
    vector = lanes(itemsize)

    def fold_cost(rows: int, columns: int) -> float:
        strips, groups = -(-columns // vector), -(-rows // vector)
        turns = TRANSPOSE * vector * strips * groups
        return strips * _cost(rows) + groups * _cost(columns) + turns

    points = _columns(length)
    small = [d for d in range(1, math.isqrt(points) + 1) if points % d == 0]
    plans: list[tuple[float, Callable[[], Spectrum]]] = [
        (fold_cost(rows, points // rows), partial(Direct, shape, line, strides, rows))
        for rows in sorted({*small, *(points // d for d in small)})
    ]
    padded = length + length // 2
    for width in (line << doublings for doublings in range(padded.bit_length() // 2)):
        least = -(-padded // width)
        rows = _round_up(least, 1 << max(least.bit_length() - 4, 0))
        plans.append((2 * fold_cost(rows, width), partial(Chirped, shape, line, rows, width)))
    for width in range(2, vector + 1):
        pairs, left = divmod(length, 2 * width)
        if not left and pairs <= MOST_PAIRS:
            cost = _cost(pairs) + (pairs + 1) * _cost_across(width)
            plans.append((cost, partial(Short, shape, line, width)))
    return min(plans, key=itemgetter(0))[1]()


def _workspace(planes: int, rows: int, columns: int, line: int) -> int:
    """Enough at any vector width, as fourier.h asserts: strips, and room for long lines."""
    padded = _round_up(columns, line)
    rooms = [  # the length of each pass's room, and its lines
        (_room(rows), planes * padded),
        (_room(planes), rows * padded),
        (_room(columns) + padded + 1, _round_up(planes * rows, line)),
    ]
    spills = [room * lines for room, lines in rooms if room * 2 * CACHE_LINE >= STACK_BYTES]
    return 2 * (padded * (planes * ((rows + 1) | 1) | 1) + max(spills, default=0))


def _passes(forward: Sequence[str], inverse: Sequence[str]) -> list[list[FourierPass]]:
    return [
        [FourierPass(f"{NAME}.{name}<{flag}>", f"{NAME}.{name}_items") for name in names]
        for names, flag in [(forward, "false"), (inverse, "true")]
    ]


def _opposites_together(planes: int, rows: int) -> Integers:
    """`Strips::order` in fourier.h."""
    own = np.arange(planes * rows)
    opposite = -(own // rows) % planes * rows + -own % rows
    pairs = np.stack([own, opposite], axis=1)[own < opposite]
    return np.concatenate([pairs.ravel(), own[own == opposite]])


def _cost_across(width: int) -> float:
    """Roughly the cycles of `Across` in fourier.h."""
    radix = next((p for p in PRIMES if width % p == 0), 0)
    return radix and 3 * radix - 2 + _cost_across(width // radix)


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
