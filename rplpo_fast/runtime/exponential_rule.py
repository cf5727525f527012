"""How many substeps an exponential scheme needs.

Only the waves that the linear part does not damp limit its stability. Its error is not bounded
beforehand, which would be far too cautious, but estimated by the kernel.
"""

import copy
from collections.abc import Sequence
from functools import lru_cache
from itertools import product

import numpy as np
import torch
from torch import Tensor

from rplpo_fast.plans.estimate import Estimate
from rplpo_fast.plans.exponential import linear_symbols
from rplpo_fast.plans.problem import Problem
from rplpo_fast.runtime.request import Numbers, Request
from rplpo_fast.runtime.step_rule import HUGE, TOLERANCE, Needs, StepRule
from rplpo_fast.stencil.graph import walk
from rplpo_fast.stencil.numeric import evaluate

RUNGS = 64  # the modes that are sampled along each axis and diagonal, in geometric progression
BETWEEN_RUNGS = 1.15  # how far a bound may rise from one to the next
# A wave that turns this many times as fast as it is driven grows by about an eighth a step at most.
DISPERSION = 16


class ExponentialRule(StepRule):
    tries, spare = 3, 0

    def __init__(self, problem: Problem, constants: tuple[float, ...]) -> None:
        super().__init__(problem, constants)
        self.estimates = len(problem.fields) * len(Estimate._fields)  # among the peaks
        # A reaction can bend its path and end on the slope that it began with, so its bound stays.
        self.gains[1] = self.local
        self.gains[1, ..., list(self.stiffness.slopes)] = 0
        rays = np.array(list(product((0, 1), repeat=problem.ndim))[1:])
        highest = np.array(problem.space.period) // 2
        steps = np.r_[0, np.geomspace(1, max(highest.max(), 1), RUNGS)]
        modes = np.minimum(steps[:, None, None] * rays, highest).reshape(-1, problem.ndim)
        self.modes = dict(enumerate(np.unique(modes.round(), axis=0).T))
        self.by_mode = np.zeros((len(self.modes[0]), *self.local.shape))
        for term in self.stiffness.terms:
            scale = abs(evaluate([term.scale], self.values)[0])
            gain = self.dt * scale * self._response(term, self.modes)
            self.by_mode[:, term.row, term.column, term.factor] += gain
        for row, factor in self.stiffness.crossings:
            self.by_mode[:, row, row, factor] = self.gains[0, row, row, factor]
        self.symbols = [part for symbol in linear_symbols(problem) for part in symbol.parts]
        self.names = [node.data for node in walk(self.symbols) if node.op == "symbol"]
        self.damping = np.zeros(len(self.by_mode))  # over a frame, in any field and sample

    def given(self, coefficients: Sequence[Sequence[float]]) -> "ExponentialRule":
        """For the values of `names`, by sample. Those that do not pair up damp nothing."""
        samples = max(map(len, coefficients), default=1)
        values = {
            name: np.array(own)[:, None] if len(own) in (1, samples) else np.nan
            for name, own in zip(self.names, coefficients, strict=True)
        }
        parts = evaluate(self.symbols, self.values | self.modes | values)
        pairs = zip(parts[::2], parts[1::2], strict=True)
        shape = samples, len(self.by_mode)
        each = [np.broadcast_to(np.maximum(-a, abs(b) / DISPERSION), shape) for a, b in pairs]
        rule = copy.copy(self)
        rule.damping = self.dt * np.nan_to_num(each).min((0, 1))
        return rule

    def needs(self, factors: Sequence[float], turning: float, detour: float = 1) -> Needs:
        stable, accurate = super().needs(factors, turning, detour)
        if stable > 1:
            bounds = np.minimum(self.by_mode @ factors, HUGE)
            alone = bounds.shape[1] == 1
            rates = bounds.ravel() if alone else np.abs(np.linalg.eigvals(bounds)).max(1)
            undamped = rates[BETWEEN_RUNGS * rates > self.damping].max(initial=0)
            stable = min(stable, BETWEEN_RUNGS * undamped / self.scheme.reach)
        return Needs(stable, accurate)

    def least(self, factors: Sequence[float]) -> float:
        return min(super().least(factors), self.needs(factors, 0).stable)

    def wanted(
        self, count: int, factors: Sequence[float], turning: float, peaks: Sequence[float]
    ) -> float:
        return max(super().wanted(count, factors, turning, peaks), self._estimated(count, peaks))

    def plainly_suffices(
        self, count: int, factors: Sequence[float], turning: float, peaks: Sequence[float]
    ) -> bool:
        accurate = self._estimated(count, peaks) <= count
        return accurate and super().plainly_suffices(count, factors, turning, peaks)

    def _estimated(self, count: int, peaks: Sequence[float]) -> float:
        """The count that the last peaks, each field's `Estimate`, ask for."""
        own, each = peaks[-self.estimates :], len(Estimate._fields)
        worst = max(Estimate(*own[i : i + each]).relative() for i in range(0, len(own), each))
        return count * (min(worst, HUGE) / TOLERANCE) ** (1 / self.order)


_unbound = lru_cache(maxsize=256)(ExponentialRule)
_bound = lru_cache(maxsize=256)(ExponentialRule.given)


def exponential_rule(request: Request, tensors: Sequence[Tensor], numbers: Numbers) -> StepRule:
    """The rule for the values that a call's linear part has."""
    problem = request.problem
    rule = _unbound(problem, tuple(numbers[: len(problem.constants)]))
    arrays = dict(zip(request.names(), tensors, strict=True))
    values = (
        tuple(torch.func.debug_unwrap(arrays[name].detach()).flatten().tolist())
        if name in arrays
        else (numbers[problem.numbers.index(name)],)
        for name in rule.names
    )
    return _bound(rule, tuple(values))
