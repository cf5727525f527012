"""Running other set-ups on a sample of the frames, within a budget of time and of compiles."""

import math
from collections.abc import Callable, Hashable, Sequence
from numbers import Real
from typing import NamedTuple

import torch
from torch import Tensor

from rplpo_fast.diagnosis.setup import Setup
from rplpo_fast.diagnosis.windows import Misfit, Windows
from rplpo_fast.pde.boundary import map_values
from rplpo_fast.pde.schemes import OneStep, find_scheme
from rplpo_fast.runtime.budget import OverBudget
from rplpo_fast.stencil.graph import walk

# Work is counted, not timed, so that a report is the same on any machine. The unit is one value
# through one of an equation's operations in plain torch, a few nanoseconds.
OVERHEAD = 2**13  # of an operation, in values
PLAIN_WORK, ALL_PLAIN_WORK, FUSED_WORK = 2**26, 2**32, 2**30  # for a trial, for all, for a trial
MOST_COMPILES = 3
PROMISING = 0.8  # of the rough residual, to which a set-up must bring it to be worth a compile
VANISHED = 1e-24  # of the squared terms
DECISIVE = 0.1  # of the tolerance: nothing else need be tried
ITERATIONS, DIFFERENCE, LEAST_GAIN = 6, 0.03, 0.95  # of a fit


class Trial(NamedTuple):
    """A changed set-up, what to tell its user, and its relative residual."""

    kind: str
    value: object
    advice: str
    setup: Setup
    residual: float


class Trials:
    def __init__(self, setup: Setup, windows: Windows, tolerance: float, substeps: int) -> None:
        self.windows, self.tolerance, self.enough = windows, tolerance, DECISIVE * tolerance
        self.substeps, self._work = substeps, 0.0
        self._compiled = {_structure(setup)}
        self._scheme, self._is_stuck = setup.scheme, False
        self._terms: Tensor | None = None
        self._rough = self.score(rough(setup))
        self._is_stuck = self.score(setup) > 1

    def run(self, kind: str, value: object, advice: str, setup: Setup) -> Trial:
        return Trial(kind, value, advice, setup, self.score(setup))

    def score(self, setup: Setup) -> float:
        """The worst field's relative residual; infinite for a set-up that cannot run."""
        misfit = self.misfit(setup)
        if misfit is None:
            return math.inf
        if self._terms is None:
            self._terms = misfit.change.sum()
        # Any state is steady under an equation that has lost all its terms.
        is_empty = setup.scheme is None and misfit.change.sum() < VANISHED * self._terms
        return math.inf if is_empty else misfit.worst

    def misfit(self, setup: Setup, change: Tensor | None = None) -> Misfit | None:
        """In plain torch unless its kernel is there, or it is both slow so and promising."""
        fused, structure = setup.backend != "torch", _structure(setup)
        try:
            if not (fused and structure in self._compiled):
                try:
                    return self._within(
                        setup.but(backend="torch") if fused else setup, change, PLAIN_WORK
                    )
                except OverBudget:
                    if structure not in self._compiled and not self._is_worth_compiling(setup):
                        return None
                    self._compiled.add(structure)
            return self._within(
                setup, change, FUSED_WORK if fused else 4 * PLAIN_WORK, 4 * self.substeps
            )
        except ValueError:
            return None

    def _is_worth_compiling(self, setup: Setup) -> bool:
        if len(self._compiled) > MOST_COMPILES:
            return False
        if self._is_stuck and setup.scheme != self._scheme:
            self._is_stuck = False  # one scheme is enough to go on with
            return True
        return self.score(rough(setup)) < min(PROMISING * self._rough, 1)

    def _within(
        self, setup: Setup, change: Tensor | None, work: float, at_least: int = 1
    ) -> Misfit:
        if not setup.takes_steps:
            return self.windows.misfit(setup, change=change)
        scheme, plain = find_scheme(setup.scheme), setup.backend == "torch"
        assert isinstance(scheme, OneStep)
        operations = len(walk(setup.equation.trace(setup.fields, setup.grid.ndim)))
        values = self.windows.frames[:, 0, 0].numel() + plain * OVERHEAD
        each = len(scheme.times) * operations * values
        most = max(work / each, at_least) if self._work < ALL_PLAIN_WORK else 1
        if setup.substeps != "auto" and int(setup.substeps) > most:
            raise OverBudget
        misfit = self.windows.misfit(setup, most, change)
        count = misfit.substeps.count if setup.substeps == "auto" else int(setup.substeps)
        self._work += plain * each * count
        return misfit

    def fit(
        self, vary: Callable[..., Setup], start: Sequence[float], unit: float = 0
    ) -> list[float]:
        """The numbers for `vary` with the least residual: roughly, and then with its own scheme.

        Differences are taken over a share of `unit`, or else of each number.
        """
        given = torch.tensor(start, dtype=torch.float64)
        near = self._descend(lambda *x: rough(vary(*x)), given, unit)
        score = self.score(vary(*near.tolist()))
        is_better = score < self.tolerance or score < self.score(vary(*start))
        return self._descend(vary, near if is_better else given, unit).tolist()

    def _descend(self, vary: Callable[..., Setup], x: Tensor, unit: float) -> Tensor:
        """Gauss and Newton's steps, for as long as they gain."""
        if (first := self.misfit(vary(*x.tolist()))) is None or first.worst == math.inf:
            return x
        scale = first.change.sum(0).sqrt()[:, None]

        def errors(misfit: Misfit | None) -> Tensor:
            cells = first.cells * math.nan if misfit is None else misfit.cells
            return (cells.flatten(2) / scale).flatten().cpu()

        def at(point: Tensor) -> Tensor:
            return errors(self.misfit(vary(*point.tolist()), first.change))

        now = errors(first)
        for _ in range(ITERATIONS):
            steps = DIFFERENCE * (x * 0 + unit if unit else x.where(x != 0, 1))
            slopes = torch.stack([at(x + step) - now for step in steps.diag()], 1)
            if not slopes.isfinite().all():
                break
            move = -steps * torch.linalg.lstsq(slopes, now[:, None], driver="gelsd").solution[:, 0]
            for share in 1, 0.3:
                if (then := at(x + share * move)).norm() < now.norm():
                    break
            else:
                break
            x, now, gain = x + share * move, then, then.norm() / now.norm()
            if gain > LEAST_GAIN or now.square().mean() < (self.enough / 1000) ** 2:
                break
        return x

    def rounded(self, numbers: Sequence[float], trial: Callable[..., Trial]) -> Trial:
        """The trial of some fitted numbers, with as few digits as serve."""
        exact = trial(*numbers)
        if exact.residual > 1:
            return exact
        good = max(1.05 * exact.residual, min(2 * exact.residual, self.enough), self.enough / 50)
        shorter = (tuple(float(f"{x:.{digits}g}") for x in numbers) for digits in range(1, 7))
        tried = (trial(*short) for short in dict.fromkeys(shorter))
        return next((found for found in tried if found.residual <= good), exact)


def rough(setup: Setup) -> Setup:
    """With a residual that takes no steps, so that it is cheap and cannot blow up."""
    stepping = {"scheme": "crank_nicolson", "substeps": 1} if setup.takes_steps else {}
    return setup.but(backend="torch", **stepping)


def simplest(tried: Sequence[Trial]) -> Trial:
    """Of trials listed simplest first, the first that is about as good as any."""
    least = min(found.residual for found in tried)
    return next(found for found in tried if found.residual <= 1.2 * least)


def _structure(setup: Setup) -> Hashable:
    """What a kernel is compiled for."""
    grid, values = setup.grid, setup.coefficients.items()
    return (
        setup.equation.function,
        tuple(name for name, x in values if isinstance(x, float) and not x),
        (
            grid.shape,
            grid.points,
            repr(map_values(grid.boundary, lambda x: float(isinstance(x, Real) and x == 0))),
        ),
        (setup.scheme, setup.order, setup.dealias, setup.fields),
    )
