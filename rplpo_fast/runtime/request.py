"""What a module asks to have computed, without any of the values."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from rplpo_fast.backends.memory import empty_state
from rplpo_fast.pde.schemes import Exponential
from rplpo_fast.plans.problem import Problem
from rplpo_fast.plans.tasks import SCALAR_LOSSES, Kind, Reduction, Task

Numbers = Sequence[float]  # those of `Problem.numbers`, up to "share"


class Request(NamedTuple):
    problem: Problem
    task: Task
    kinds: tuple[Kind, ...]  # of the problem's coefficients
    backend: str
    substeps: int  # 0 decides from the state
    steps: int = 1

    def names(self) -> list[str]:
        """What a program calls each of the tensors."""
        names = [*self.task.states, *["weight"] * self.task.weighted]
        for symbol, kind in zip(self.problem.coefficients, self.kinds, strict=True):
            names += [symbol.data] * (kind > Kind.NUMBER)
            names += [f"{symbol.data}_times"] * (kind >= Kind.SCALAR_SERIES)
        return names

    def coefficients(self, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
        return tensors[len(self.task.states) + self.task.weighted :]

    def resolved(self) -> "Request":
        """With a problem that knows which coefficients vary, if its scheme or its count must."""
        kinds, problem = list(enumerate(self.kinds)), self.problem
        exponential = isinstance(problem.scheme, Exponential)
        varying = tuple(i for i, kind in kinds if kind >= Kind.FIELD and exponential)
        inside = [(i, kind) for i, kind in kinds if problem.side_axes[i] is None]
        series = tuple(i for i, kind in inside if kind >= Kind.SCALAR_SERIES and not self.substeps)
        if (varying, series) == (problem.varying, problem.series):
            return self
        return self._replace(problem=problem.but(varying=varying, series=series))

    def fuses_gradients(self, needs: Sequence[bool]) -> bool:
        """Whether the value's kernel also gives the gradients, which a seed then only scales."""
        if self.task.reduction == Reduction.EACH:  # if each loss has a sample to itself
            shared = len(self.problem.fields) > 1 or any(needs[len(self.task.states) :])
            return any(needs) and not shared
        return any(needs) and self.task.reduction in SCALAR_LOSSES

    def share(self, state: Tensor) -> float:
        """What the reduction multiplies each square by."""
        shape, reduction = (
            self.task.cells(self.problem, state.shape, self.steps),
            self.task.reduction,
        )
        means = shape[0] * len(self.problem.fields) if reduction == Reduction.EACH else 1
        return 1.0 if reduction == Reduction.SUM else means / math.prod(shape)

    def empty_result(self, state: Tensor) -> Tensor:
        if self.task.reduction == Reduction.NONE:
            shape = self.task.cells(self.problem, state.shape, self.steps)
            return empty_state(state, self.problem.ndim, shape)
        each = self.task.reduction == Reduction.EACH
        return state.new_empty((len(state), len(self.problem.fields)) if each else ())
