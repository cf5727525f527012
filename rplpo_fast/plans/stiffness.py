"""What a kernel reports so that its number of substeps can be judged. Each is a largest size."""

from collections.abc import Sequence
from typing import NamedTuple

from rplpo_fast.pde.space import Space
from rplpo_fast.stencil.derivatives import derivative
from rplpo_fast.stencil.graph import (
    SUBSTEP,
    TIME,
    ZERO,
    Node,
    add_all,
    dependents,
    number,
    rewrite,
    substitute,
    symbol,
    walk,
    where,
)
from rplpo_fast.stencil.linearity import SPATIAL, jacobian_terms

POLYNOMIAL = ("add", "sub", "neg", "mul")
# The radians that a frame counts as, if a function of time jumps or bends in it.
BREAKS = {"lt": 40, "le": 40, "sign": 40, "maximum": 3, "minimum": 3, "abs": 3}
FLAT_BEYOND = 30  # the size of an argument past which exp and tanh no longer change in time


class Term(NamedTuple):
    """A part of d tendency[row] / d field[column]: scale × operators × the factor of that index."""

    row: int
    column: int
    operators: tuple[Node, ...]
    scale: Node
    factor: int


class Outcome(NamedTuple):
    """Of the state that a frame ends in. `Stiffness.outcome` has all but the last two."""

    broken: float  # 1 if a value is not finite
    dry: float  # 1 if a field that must be positive is not
    deficit: float  # how far a nonnegative field is below 0
    size: float  # and how large those fields are
    change: float  # over the frame, summed over the fields
    detour: float  # what that would be at the last stage's rate, over the sample's own change

    @classmethod
    def among(cls, peaks: Sequence[float]) -> "Outcome":
        return cls(*peaks[:POLE])


POLE = len(Outcome._fields)  # the place among a frame's peaks of the first of `Stiffness.during`


class Stiffness:
    """The Jacobian of some tendencies, and the signs that it does not tell the whole story.

    Expressions are of `fields`. Those of `during` also read `earlier`, the substep's start.
    """

    def __init__(
        self,
        tendencies: Sequence[Node],
        fields: Sequence[Node],
        series: Sequence[Node],
        driven: Sequence[Node],
        space: Space,
        positive: Sequence[int],
        nonnegative: Sequence[int],
    ) -> None:
        self.fields, self.earlier = fields, [symbol(f"earlier{f}") for f in range(len(fields))]
        analysed = rewrite(tendencies, lambda node: ZERO if node.op == "at_speed" else node)
        self._places: dict[Node, int] = {}
        self.terms = [
            Term(*term[:4], self._place(term.factor)) for term in jacobian_terms(analysed, fields)
        ]
        # Cells crossed in unit time, by field, and how fast whatever drives the problem turns.
        self.crossings = [
            (row, self._place(add_all(s / space.spacing(a) for a, s in enumerate(speeds))))
            for row, tendency in enumerate(tendencies)
            for speeds in dict.fromkeys(n.args[1:] for n in walk([tendency]) if n.op == "at_speed")
        ]
        self.turning = [self._place(rate) for rate in _turning([*tendencies, *driven], fields)]
        self.factors = list(self._places)
        moving = dependents(self.factors, [*fields, *series, TIME])
        self.moving = [i for i, factor in enumerate(self.factors) if factor in moving]
        slopes = dependents(self.factors, (n for n in moving if n.op == "stencil" or _sharpens(n)))
        self.slopes = {i for i, factor in enumerate(self.factors) if factor in slopes}

        wet = add_all(where(fields[f] <= 0, 1, 0) for f in positive)
        total, kept = add_all(fields), [fields[f] for f in nonnegative]
        deficit, size = add_all(where(u < 0, u, 0) for u in kept), add_all(map(abs, kept))
        self.outcome = [where(total - total == 0, 0, 1), wet, deficit, size]
        self.at_start = [wet, *self.factors]

        self._watch_sources(analysed)
        self.during = [self.pole, *(self.factors[i] for i in self.moving), *self.secants]

    def _place(self, factor: Node) -> int:
        return self._places.setdefault(factor, len(self._places))

    def _watch_sources(self, tendencies: Sequence[Node]) -> None:
        """A source that saturates has a small Jacobian on both sides of where it acts.

        So its change over a substep is set beside the state's, and its divisors keep their signs.
        """
        moving = dependents(tendencies, self.fields)
        sources = substitute(tendencies, {node: ZERO for node in moving if node.op in SPATIAL})
        moving = dependents(sources, [*self.fields, TIME])
        back = dict(zip(self.fields, self.earlier, strict=True)) | {TIME: TIME - SUBSTEP}
        self.secants: list[Node] = []
        for u, source in zip(self.fields, sources, strict=True):
            if any(_is_curved(node, moving) for node in walk([source])):
                self.secants += SUBSTEP * (source - substitute([source], back)[0]), u - back[u]
        divisors = [n.args[1] for n in walk(sources) if n.op == "div" and n.args[1] in moving]
        crossed = zip(divisors, substitute(divisors, back), strict=True)
        self.pole = add_all(
            where((now < 0) & (then > 0) | (now > 0) & (then < 0), 1, 0) for now, then in crossed
        )


def _sharpens(node: Node) -> bool:
    """Whether `node` is a spectral derivative, and not one of something that was smoothed first."""
    inner = (n for n in walk(node.args[:1]) if n.op == "fourier")
    divides = (any(x.op == "div" and x.spectral for x in walk(n.args[1:])) for n in [node, *inner])
    return (
        node.op == "fourier"
        and not any(divides)
        and any(x.op == "mul" for x in walk(node.args[1:]))
    )


def _is_curved(node: Node, moving: set[Node]) -> bool:
    if node not in moving or not node.args or node.op in POLYNOMIAL:
        return False
    return node.op != "div" or node.args[1] in moving


def _turning(roots: Sequence[Node], fields: Sequence[Node]) -> list[Node]:
    """How fast functions of time turn: sines, exponentials, quotients, and switches when due."""
    timed, stated = dependents(roots, [TIME]), dependents(roots, fields)
    spatial = dependents(roots, (node for node in walk(roots) if node.op in (*SPATIAL, "at_speed")))
    dt, rates = number("dt"), []
    for node in (node for node in walk(roots) if node in timed and node not in spatial):
        if node.op in ("sin", "cos", "exp", "tanh"):
            rate, flattens = derivative(node.args[0], TIME), node.op in ("exp", "tanh")
            rates.append(where(abs(node.args[0]) < FLAT_BEYOND, rate, 0) if flattens else rate)
        elif node.op == "div" and (divisor := node.args[1]) in timed and divisor not in stated:
            rates.append(derivative(divisor, TIME) / divisor)
        elif node.op in BREAKS and node not in stated:
            gap = node.args[0] - (node.args[1] if node.args[1:] else ZERO)
            rate = derivative(gap, TIME)
            due = (gap * rate <= 0) & (abs(gap) < 1.001 * dt * abs(rate))
            rates.append(where(due, BREAKS[node.op] / dt, 0))
    return rates
