"""Fourier multipliers: the node, its symbols, and the transforms that it becomes.

Between walls a field is reflected until it repeats, so cosine and sine transforms are the same
transform on a longer period.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rplpo_fast.stencil.ghosts import Side, Sides
from rplpo_fast.stencil.graph import (
    ONE,
    ZERO,
    Node,
    Operand,
    Taps,
    add_all,
    index,
    split_factor,
    value,
    where,
)
from rplpo_fast.stencil.operations import abs, cos, exp, sin

WEIGHT = Node("mode", data=-1)  # of each stored mode in Parseval's sum over the grid


def mode(axis: int) -> Node:
    """The signed number of waves in a period along an axis."""
    return Node("mode", data=axis)


@dataclass(frozen=True, eq=False)
class Complex:
    """A complex value for each mode. Parts that are zero cost nothing."""

    real: Node
    imag: Node = ZERO

    @staticmethod
    def of(x: Complex | Operand) -> Complex:
        return x if isinstance(x, Complex) else Complex(value(x))

    @property
    def parts(self) -> tuple[Node, Node]:
        return self.real, self.imag

    def __add__(self, other: Complex | Operand) -> Complex:
        other = Complex.of(other)
        return Complex(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: Complex | Operand) -> Complex:
        return self + other * -1

    def __mul__(self, other: Complex | Operand) -> Complex:
        (a, b), (c, d) = self.parts, Complex.of(other).parts
        return Complex(a * c - b * d, a * d + b * c)

    def __truediv__(self, other: Complex) -> Complex:
        if other.imag is ZERO:
            return self * (1 / other.real)
        return self * Complex(other.real, -other.imag) * (1 / other.squared())

    __radd__, __rmul__ = __add__, __mul__

    def squared(self) -> Node:
        return self.real**2 + self.imag**2

    def exp(self) -> Complex:
        turn = Complex(ONE) if self.imag is ZERO else Complex(cos(self.imag), sin(self.imag))
        return turn if self.real is ZERO else turn * exp(self.real)

    def where(self, condition: Node, otherwise: Complex) -> Complex:
        return Complex(
            *(where(condition, *p) for p in zip(self.parts, otherwise.parts, strict=True))
        )


def parts(spectra: Sequence[Complex]) -> list[Node]:
    return [part for spectrum in spectra for part in spectrum.parts]


def paired(values: Sequence[Node]) -> list[Complex]:
    return list(map(Complex, values[::2], values[1::2]))


class Basis(NamedTuple):
    """The waves that a field is made of: its sign under each side's mirror, on a period."""

    shape: tuple[int, ...]
    period: tuple[int, ...]
    signs: tuple[tuple[int, int] | None, ...]  # None on a periodic axis
    nodes: bool = False  # mirrors pass through the end points, not half a cell beyond them

    def flipped(self, axis: int) -> Basis:
        """That of a first derivative along `axis`."""
        signs = [s and (-s[0], -s[1]) if a == axis else s for a, s in enumerate(self.signs)]
        return self._replace(signs=tuple(signs))

    def sides(self, mirrored: bool = True) -> Sides:
        """The ghost cells of such a field. If not `mirrored`, they are zero beyond a wall."""
        kind = "node" if self.nodes else "mirror"
        ends = [
            [Side(kind, s * mirrored) for s in ss] if ss else [Side("wrap")] * 2
            for ss in self.signs
        ]
        return tuple((low, high) for low, high in ends)

    def reflection(self, axis: int) -> tuple[np.ndarray, np.ndarray]:
        """For each point of the period along an axis, the cell that it repeats, and the sign."""
        size, (low, high) = self.shape[axis], self.signs[axis] or (1, 1)
        nodes = self.nodes and bool(self.signs[axis])
        laps, rest = np.divmod(np.arange(self.period[axis]), 2 * (size - nodes))
        cells = np.where(rest < size, rest, 2 * size - 1 - nodes - rest)
        signs = (low * high) ** laps * np.where(rest < size, 1, high)
        on_odd_mirror = (cells == 0) & (low < 0) | (cells == size - 1) & (high < 0)
        return cells, np.where(nodes & on_odd_mirror, 0, signs)

    @property
    def copies(self) -> int:
        """How many times the grid fits into the period."""
        lengths = (
            n - (self.nodes and bool(s)) for n, s in zip(self.shape, self.signs, strict=True)
        )
        return math.prod(self.period) // math.prod(lengths)

    def cell_size(self) -> Node:
        """An end point is only half inside."""
        size = ONE
        for axis, (n, signs) in enumerate(zip(self.shape, self.signs, strict=True)):
            if signs and self.nodes:
                size *= where((index(axis) == 0) | (index(axis) == n - 1), 0.5, 1)
        return size


class Transformed(NamedTuple):
    """A pair of unnormalised transforms. With `WEIGHT` on the modes, each transposes the other.

    The inverse's ghost cells are mirrored if `ghosts`, and the forward one then folds its own in.
    """

    basis: Basis
    ghosts: bool

    def forward(self, field: Node) -> Complex:
        factor, rest = split_factor(field)
        return Complex(*(Node("fft", (rest,), (self, part)) for part in (0, 1))) * factor

    def inverse(self, spectrum: Complex) -> Node:
        nothing = spectrum.real is spectrum.imag is ZERO
        return ZERO if nothing else Node("ifft", spectrum.parts, self)

    def forward_transposed(self, cotangent: Complex) -> Node:
        return self.basis.cell_size() * self.inverse(cotangent)

    def inverse_transposed(self, cotangent: Node) -> Complex:
        return self.forward(cotangent / self.basis.cell_size())


def analysed(field: Node, basis: Basis) -> Complex:
    return Transformed(basis, False).forward(field)


def synthesised(spectrum: Complex, basis: Basis) -> Node:
    """The inverse of `analysed`, times the number of cells in the period."""
    return Transformed(basis, any(basis.signs)).inverse(spectrum)


def multiplied(field: Node, symbol: Complex, basis: Basis, result: Basis | None = None) -> Node:
    """The node that multiplies each mode of `field` by `symbol`, and so gives one in `result`."""
    factor, rest = split_factor(field)
    return factor * Node("fourier", (rest, *symbol.parts), (basis, result or basis))


def odd(symbol: Node, axis: int, period: int) -> Complex:
    """i `symbol`, without the Nyquist mode, whose sign is undefined."""
    return Complex(
        ZERO, ZERO if symbol is ZERO else where(2 * abs(mode(axis)) == period, 0, symbol)
    )


def stencil_symbol(axis: int, taps: Taps, period: int) -> Complex:
    """What a stencil multiplies each mode by, with no cancellation for long waves."""
    angle, weights = 2 * math.pi / period * mode(axis), dict(taps)
    reach = range(1, max(k if k > 0 else -k for k in weights) + 1)
    pairs = [(k, weights.get(k, 0), weights.get(-k, 0)) for k in reach]
    even = add_all(-2 * (a + b) * sin(k / 2 * angle) ** 2 for k, a, b in pairs)
    turning = add_all((a - b) * sin(k * angle) for k, a, b in pairs)
    return odd(turning, axis, period) + even + round(sum(weights.values()), 12)
