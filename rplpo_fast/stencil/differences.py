"""Finite differences: their weights, how they are summed, and how far they reach."""

import cmath
from collections.abc import Callable, Iterable
from fractions import Fraction
from functools import cache, reduce
from math import factorial
from operator import add
from typing import Any

from rplpo_fast.stencil.graph import Node, Taps, walk

Margin = tuple[int, ...]  # cells beyond the grid on each side, by axis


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
    pairs = [(k, w) for k, w in taps if k > 0]
    if symmetry(taps) < 0:
        return [(w, at(k) - at(-k)) for k, w in pairs]
    if symmetry(taps) > 0 and abs(sum(w for _, w in taps)) < 1e-12:
        twice = at(0) + at(0)
        return [(w, at(k) + at(-k) - twice) for k, w in pairs]
    return [(w, at(k)) for k, w in taps]


def weighted_sum(terms: Iterable[tuple[float, Any]]) -> Any:
    return reduce(add, [term if w == 1 else w * term for w, term in terms])


def radius(taps: Taps) -> int:
    return max(abs(offset) for offset, _ in taps)


@cache
def largest_symbol(taps: Taps) -> float:
    """The most that a stencil amplifies any Fourier mode."""
    angles = (cmath.pi * i / 128 for i in range(129))
    return max(abs(sum(w * cmath.exp(1j * k * a) for k, w in taps)) for a in angles)


def widest(*margins: Margin) -> Margin:
    return tuple(map(max, zip(*margins, strict=True)))


def margins(roots: Iterable[Node], margin: Margin) -> dict[Node, Margin]:
    """How far beyond the grid each node is needed, if `roots` are needed to `margin`."""
    needed = dict.fromkeys(roots, margin)
    for node in reversed(walk(needed)):
        reach = list(needed[node])
        if node.op == "stencil":
            axis, taps = node.data
            reach[axis] += radius(taps)
        for arg in node.args:
            needed[arg] = widest(tuple(reach), needed.get(arg, margin))
    return needed
