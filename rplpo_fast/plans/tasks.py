"""What a call can compute. A task knows its tensors, its result's shape, and its plan."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import ClassVar, NamedTuple

from rplpo_fast.plans.problem import Problem


class Kind(IntEnum):
    """How a coefficient is given. A series is two tensors, its values and then its times."""

    ABSENT = -1  # an optional term's, at its default of 0, so that the term costs nothing
    NUMBER = 0
    SCALAR = 1  # a tensor with one value for each sample
    FIELD = 2  # one for each cell, or for each cell of a side
    SCALAR_SERIES = 3
    FIELD_SERIES = 4


class Reduction(IntEnum):
    """What becomes of a residual's squares."""

    NONE = 0  # the residual itself is the result
    MEAN = 1
    SUM = 2
    EACH = 3  # the means by (batch, field)


SCALAR_LOSSES = (Reduction.MEAN, Reduction.SUM)
TASKS: dict[str, type["Task"]] = {}  # by name, which is how a torch operator takes one


@dataclass(frozen=True)
class Task:
    """Its tensors are the states, a weight if `weighted`, and any coefficients but numbers.

    A tensor's last axes are the grid's, and before them come none, (batch), (batch, field) or
    (batch, time, field). Axes of size 1 broadcast.
    """

    reduction: Reduction = Reduction.NONE
    weighted: bool = False

    name: ClassVar[str]
    states: ClassVar[tuple[str, ...]] = ("before",)
    steps: ClassVar[bool] = True  # whether it takes the scheme's steps

    def __init_subclass__(cls) -> None:
        cls.name = cls.__name__
        TASKS[cls.name] = cls

    def timeline(self, problem: Problem, shape: Sequence[int]) -> tuple[int, int]:
        """For a first tensor of `shape`: how many times run apart, and the frames of each."""
        return (shape[1] if len(shape) == problem.ndim + 3 else 1), 1

    def cells(self, problem: Problem, shape: Sequence[int], steps: int) -> list[int]:
        """The shape of the result, before any reduction."""
        return list(shape)

    def duration(self, problem: Problem, shape: Sequence[int], steps: int) -> int:
        """The frames between the first time that it reads and the last."""
        return self.timeline(problem, shape)[0] - 1 + steps * self.steps


@dataclass(frozen=True)
class Pair(Task):
    """The residual of a step from `before` to `after`."""

    states = ("before", "after")


@dataclass(frozen=True)
class Trajectory(Task):
    """The residuals along (batch, time, field, *grid) frames."""

    def timeline(self, problem: Problem, shape: Sequence[int]) -> tuple[int, int]:
        """Explicit steps run apart. A multistep residual shares tendencies from frame to frame."""
        residuals = self.cells(problem, shape, 1)[1]
        return (residuals, 1) if problem.explicit else (1, residuals)

    def cells(self, problem: Problem, shape: Sequence[int], steps: int) -> list[int]:
        assert problem.scheme
        return [shape[0], shape[1] - problem.scheme.span + 1, *shape[2:]]

    def duration(self, problem: Problem, shape: Sequence[int], steps: int) -> int:
        return shape[1] - 1


@dataclass(frozen=True)
class Tendency(Task):
    """A state's time derivative, or the residual of a steady problem."""

    steps = False


@dataclass(frozen=True)
class Rates(Task):
    """The peaks of `Stiffness.at_start`."""

    steps = False


@dataclass(frozen=True)
class Step(Task):
    """The state one frame later."""


@dataclass(frozen=True)
class Rollout(Task):
    """A state and the frames that follow it."""

    def cells(self, problem: Problem, shape: Sequence[int], steps: int) -> list[int]:
        return [shape[0], steps + 1, *shape[1:]]


class Variant(NamedTuple):
    """Which program of a problem."""

    task: Task
    kinds: tuple[Kind, ...]
    single: bool = False  # there is one substep
    watched: bool = False  # it reports how stiff its steps were, and how they ended
    gradients: frozenset[str] = frozenset()  # of "before", "after", "coefficient0", ...
