"""A limit on "auto" substeps, for a caller that tries set-ups which may well be hopeless."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass


class OverBudget(ValueError):
    """More substeps were wanted than a `Budget` allows."""


@dataclass
class Budget:
    most: float
    stable: float = 1  # what stability alone asks for at the frame's start
    count: int = 1  # the last that was asked for, which in the end is the one taken

    def spend(self, count: int) -> None:
        self.count = count
        if count > self.most:
            raise OverBudget(f"no accurate step was found with up to {self.most:.0f} substeps")


BUDGET: ContextVar[Budget | None] = ContextVar("budget", default=None)


@contextmanager
def at_most(substeps: float) -> Iterator[Budget]:
    token = BUDGET.set(budget := Budget(substeps))
    try:
        yield budget
    finally:
        BUDGET.reset(token)
