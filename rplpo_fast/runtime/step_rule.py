"""How many substeps a frame needs, from a bound on the Jacobian.

The bound is taken twice. At the shortest wave that the grid holds, it must leave the scheme stable.
At the shortest that counts as smooth, it must leave it accurate.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from operator import le
from typing import NamedTuple

import numpy as np

from rplpo_fast.pde.schemes import Exponential, OneStep
from rplpo_fast.plans.problem import Problem
from rplpo_fast.plans.stiffness import POLE, Outcome, Term
from rplpo_fast.stencil.differences import largest_symbol, symmetry
from rplpo_fast.stencil.fourier import Complex
from rplpo_fast.stencil.linearity import operator_symbol
from rplpo_fast.stencil.numeric import evaluate

MAX_SUBSTEPS = 10_000
TOLERANCE = 0.02  # of a frame's change
SMOOTH = 2 * math.pi / 16  # a smooth wave turns by no more than this from cell to cell
# The bound overstates a stencil's rate, but not a reaction's, which so gets a margin.
LOCAL_MARGIN = 2
# The share of a count, and the further substeps, by which a frame may outgrow what it began with.
SLACK = 1.05, 0.5
MAX_DETOUR = 1e4  # beyond this, an error of 2% of the change is within float32's rounding
HUGE = 1e18


class Needs(NamedTuple):
    """Numbers of substeps, not yet rounded up."""

    stable: float
    accurate: float


class StepRule:
    tries = 1  # of counts that are expected to do, before any are compared
    spare = 1  # substeps beyond those that a failed try asks for

    def __init__(self, problem: Problem, constants: tuple[float, ...]) -> None:
        assert isinstance(problem.scheme, OneStep)
        self.problem, self.stiffness, self.scheme = problem, problem.stiffness, problem.scheme
        self.values = dict(zip(problem.constants, constants, strict=False))
        self.dt, (self.order, self.constant) = constants[0], problem.scheme.error_term
        self.exponential = isinstance(problem.scheme, Exponential)
        # With the factors, these give the bounds over a frame, field by field.
        shape = len(problem.fields), len(problem.fields), len(self.stiffness.factors)
        self.gains = np.zeros((2, *shape))  # on any wave, and on a smooth one
        self.local, self.transport = np.zeros(shape), np.zeros(shape)  # parts of the first
        for term in self.stiffness.terms:
            place, gains = (term.row, term.column, term.factor), self._gains(term)
            self.gains[:, *place] += gains
            if not term.operators:
                self.local[place] += gains[0]
            elif len(term.operators) == 1 and self._is_odd(term):
                self.transport[place] += gains[0]
        for row, factor in self.stiffness.crossings:  # an upwind difference's eigenvalues reach 2
            self.gains[0, row, row, factor] = self.transport[row, row, factor] = 2 * self.dt
        self._half_turn = self.accurate(math.pi)
        calm = [0.0] * (shape[2] + 1)
        self._known, self._sufficed = (1, calm, calm), (1, calm)
        # Whether a count that suits a frame's start suits all of it, and every other frame.
        self.steady = not (self.stiffness.moving or self.stiffness.secants or self.exponential)

    def _is_odd(self, term: Term) -> bool:
        (operator,) = term.operators
        return (
            symmetry(operator.data[1]) < 0
            if operator.op == "stencil"
            else operator.args[1].op == "const"
        )

    def _gains(self, term: Term) -> tuple[float, float]:
        scale, *edges = (
            abs(float(x)) for x in evaluate([term.scale, *self.problem.edge_gains], self.values)
        )
        stencils = [operator.data for operator in term.operators if operator.op == "stencil"]
        if len(stencils) < len(term.operators):
            worst, smooth = self._sampled(term)
        else:
            worst, smooth = (
                math.prod(largest_symbol(t, angle) for _, t in stencils)
                for angle in (math.pi, SMOOTH)
            )
            worst *= max((edges[axis] for axis, _ in stencils), default=1)
        if self.order < 3 and (term.operators or term.factor in self.stiffness.slopes):
            smooth = 0  # such a scheme is chosen to be cheap, or to match a script
        elif term.factor in self.stiffness.slopes:  # which are as rough as the state is
            smooth *= SMOOTH / math.pi * 2
        elif not term.operators:
            smooth *= LOCAL_MARGIN
        return self.dt * scale * worst, self.dt * scale * smooth

    def _sampled(self, term: Term) -> tuple[float, float]:
        """The gains of operators that include a Fourier multiplier, from a sample of the modes."""
        period = self.problem.space.period
        lines = [
            np.unique(np.r_[0, 1, np.linspace(0, n // 2, 49).round(), max(n // 2 - 1, 0)])
            for n in period
        ]
        modes = np.meshgrid(*lines, indexing="ij", sparse=True)
        angle = np.max(
            np.broadcast_arrays(*(2 * np.pi * m / n for m, n in zip(modes, period, strict=True))), 0
        )
        size = self._response(term, dict(enumerate(modes))) + 0 * angle
        # A long wave's large response, met by a small-scale slope, is not a fast mode.
        if term.factor in self.stiffness.slopes:
            size = np.where((angle > 0) & (angle < 0.9 * SMOOTH), 0, size)
        return size.max(), size[angle <= 1.1 * SMOOTH].max()

    def _response(self, term: Term, modes: dict[int, np.ndarray]) -> np.ndarray:
        """The size of what a term's operators multiply some modes by."""
        symbol = Complex.of(1.0)
        for operator in term.operators:
            symbol *= operator_symbol(operator, self.problem.space.period)
        return np.hypot(*evaluate(symbol.parts, self.values | modes))

    def needs(self, factors: Sequence[float], turning: float, detour: float = 1) -> Needs:
        """`turning` is how far, in radians, any series turns in the frame."""
        bounds = np.minimum(self.gains @ factors, HUGE)
        (least, most), (_, smooth) = ((min(sums), max(sums)) for sums in bounds.sum(2).tolist())
        # A spectral radius lies between the least and the greatest row sum.
        stable = most / self.scheme.reach
        if math.ceil(stable) > max(math.ceil(least / self.scheme.reach), 1):
            stable = _radius(bounds[0]) / self.scheme.reach
        turning += sum(self.dt * factors[i] for i in self.stiffness.turning) * LOCAL_MARGIN
        if least < most and self.accurate(smooth + turning, detour) > math.ceil(stable):
            smooth = _radius(bounds[1])
        return Needs(stable, self.accurate(smooth + turning, detour))

    def count(self, factors: Sequence[float], turning: float) -> int:
        """The substeps that `needs` asks for.

        That takes as long as a small kernel. But it never falls as a factor rises, so it is the
        same between any two lists of factors that ask for the same.
        """
        given = [*factors, turning]
        count, low, high = self._known
        if all(map(le, low, given)) and all(map(le, given, high)):
            return count
        low, high = [*map(min, low, given)], [*map(max, high, given)]
        if self._count(high) != count or (count > 1 and self._count(low) != count):
            count, low, high = self._count(given), given, given
        self._known = count, low, high
        return count

    def _count(self, given: Sequence[float]) -> int:
        return math.ceil(max(1, *self.needs(given[:-1], given[-1])))

    def accurate(self, radians: float, detour: float = 1) -> float:
        """The substeps for a mode that turns, or decays, by that much in a frame.

        Its error grows with the length of its path, which is `detour` times its change. That is
        `radians` at most, unless it comes round to near its start.
        """
        detour = max(radians, 1, detour if radians > math.pi else 1)
        return radians * (self.constant * detour / TOLERANCE) ** (1 / self.order)

    def least(self, factors: Sequence[float]) -> float:
        """The count below which no result is to be trusted, even if a finer one agrees with it.

        Two counts that are too low for a fast rotation both damp it to nothing.
        """
        local = np.minimum(self.local @ factors, HUGE)
        stencils = (
            _radius(np.minimum((self.gains[0] - self.local) @ factors, HUGE)) / self.scheme.reach
        )
        return (
            stencils
            if self.stiffness.secants
            else max(stencils, _radius(local - np.diag(local.diagonal())))
        )

    def grown(self, factors: Sequence[float], peaks: Sequence[float]) -> list[float]:
        """The largest that each factor was, at a frame's start or in it."""
        grown = list(factors)
        for i, seen in zip(self.stiffness.moving, peaks[POLE + 1 :], strict=False):
            if seen > grown[i]:
                grown[i] = seen
        return grown

    def wanted(
        self, count: int, factors: Sequence[float], turning: float, peaks: Sequence[float]
    ) -> float:
        """The count that a frame turns out to need, less the slack, after it took `count`."""
        bend = max((min(a / (b or 1 / HUGE), HUGE) for a, b in self._secants(peaks)), default=0)
        needed = max(
            self.accurate(LOCAL_MARGIN * bend * count),
            *self.needs(self.grown(factors, peaks), turning),
        )
        returning = self.needs(factors, turning, _detour(peaks)).accurate
        return max(_less_slack(needed), returning)

    def jumps(self, count: int, factors: Sequence[float], peaks: Sequence[float]) -> bool:
        """Whether a source switched: it changed by more than its slopes explain, and it matters."""
        slope = LOCAL_MARGIN * (self.local @ self.grown(factors, peaks)).sum(1).max() / count
        allowed = TOLERANCE * Outcome.among(peaks).change
        return any(a > max(b * max(slope, 1 / 2), allowed) for a, b in self._secants(peaks))

    def _secants(self, peaks: Sequence[float]) -> list[tuple[float, float]]:
        """For each curved source, the change of what it adds in a substep, and of its field."""
        own = peaks[POLE + 1 + len(self.stiffness.moving) :]
        return list(zip(own[::2], own[1 : len(self.stiffness.secants) : 2], strict=False))

    def suffices(
        self, count: int, factors: Sequence[float], turning: float, peaks: Sequence[float]
    ) -> bool:
        seen = count, factors, turning, peaks
        return self.plainly_suffices(*seen) or self.wanted(*seen) <= count

    def plainly_suffices(
        self, count: int, factors: Sequence[float], turning: float, peaks: Sequence[float]
    ) -> bool:
        """Whether the start's count served the whole frame, if that is quick to tell.

        As in `count`, what served some factors serves any that are lower.
        """
        if self.stiffness.secants or (count > self._half_turn and _detour(peaks) > math.pi):
            return False
        given, (known, high) = [*self.grown(factors, peaks), turning], self._sufficed
        if known <= count and all(map(le, given, high)):
            return True
        for tried in [*map(max, high, given)], given:
            if _less_slack(max(self.needs(tried[:-1], tried[-1]))) <= count:
                self._sufficed = count, tried
                return True
        return False


def _less_slack(needed: float) -> float:
    return (needed - SLACK[1]) / SLACK[0]


def _detour(peaks: Sequence[float]) -> float:
    """About how many times longer than its change a frame's path was."""
    return min(Outcome.among(peaks).detour, MAX_DETOUR)


def _radius(matrix: np.ndarray) -> float:
    return float(np.abs(np.linalg.eigvals(matrix)).max())


def step_rule(problem: Problem, numbers: Sequence[float]) -> StepRule:
    """The rule for a call's numbers. Calls that differ only in their coefficients share one."""
    return _shared_rule(problem, tuple(numbers[: len(problem.constants)]))


_shared_rule = lru_cache(maxsize=256)(StepRule)
