"""Finite differences: their weights, how they are summed, and how far they reach."""

import cmath
from collections.abc import Callable, Iterable
from fractions import Fraction
from functools import cache, reduce
from math import factorial
from operator import add
from typing import Any

from rplpo_fast.stencil.graph import GLOBAL, Node, Taps, walk

Margin = tuple[tuple[int, int], ...]  # cells below and above the grid, by axis
Widths = tuple[int, ...]  # a margin that is the same on both sides


def central_taps(derivative: int, order: int) -> list[tuple[int, Fraction]]:
    """Weights of the central first or second derivative, for unit spacing."""
    m = order // 2
    taps = {}
    for k in range(1, m + 1):
        ratio = Fraction(factorial(m) ** 2, factorial(m - k) * factorial(m + k))
        taps[k] = (-1) ** (k + 1) * ratio * derivative / k**derivative
        taps[-k] = (-1) ** derivative * taps[k]
    taps[0] = -sum(taps.values(), Fraction())
    return sorted(taps.items())


def symmetry(taps: Taps) -> int:
    """1 for a symmetric stencil, -1 for an antisymmetric one, else 0."""
    weights = dict(taps)
    return next((s for s in (1, -1) if all(weights.get(-k) == s * w for k, w in taps)), 0)


def tap_terms(taps: Taps, at: Callable[[int], Any]) -> list[tuple[float, Any]]:
    """A stencil over `at(offset)`, nodes or tensors, as weighted terms that a constant makes 0."""
    pairs, sign = [(k, w) for k, w in taps if k > 0], symmetry(taps)
    if sign < 0:
        return [(w, at(k) - at(-k)) for k, w in pairs]
    if sign > 0 and abs(sum(w for _, w in taps)) < 1e-12:
        # In this order no digit is lost to a large mean. at(k) + at(-k) would round, with a bias.
        twice = at(0) + at(0)
        return [(w, at(k) - twice + at(-k)) for k, w in pairs]
    return [(w, at(k)) for k, w in taps]


def weighted_sum(terms: Iterable[tuple[float, Any]]) -> Any:
    return reduce(add, [term if w == 1 else w * term for w, term in terms])


@cache
def largest_symbol(taps: Taps, angle: float) -> float:
    """The most that a stencil amplifies a wave that turns by up to `angle` from cell to cell."""
    angles = (angle * i / 128 for i in range(129))
    return max(abs(sum(w * cmath.exp(1j * k * a) for k, w in taps)) for a in angles)


def around(widths: Widths) -> Margin:
    return tuple((width, width) for width in widths)


def widths_of(margin: Margin) -> Widths:
    return tuple(max(0, *ends) for ends in margin)


def widest(*margins: Margin) -> Margin:
    by_axis = zip(*margins, strict=True)
    return tuple((max(e[0] for e in ends), max(e[1] for e in ends)) for ends in by_axis)


def margins(roots: Iterable[Node], margin: Margin) -> dict[Node, Margin]:
    """How far beyond the grid each node is needed, if `roots` are needed to `margin`.

    Under a one-sided stencil a margin may be negative.
    """
    needed = dict.fromkeys(roots, margin)
    for node in reversed(walk(needed)):
        reach = [(0, 0)] * len(margin) if node.op in GLOBAL else list(needed[node])
        if node.op == "stencil":
            axis, taps = node.data
            reach[axis] = reach[axis][0] - taps[0][0], reach[axis][1] + taps[-1][0]
        for arg in node.args:
            needed[arg] = widest(tuple(reach), needed[arg]) if arg in needed else tuple(reach)
    return needed
