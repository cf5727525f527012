"""All that a loss is built from, so that any one part can be changed."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from rplpo_fast.nn.loss import PDELoss
from rplpo_fast.pde.equation import Equation
from rplpo_fast.pde.grid import Grid
from rplpo_fast.pde.schemes import Multistep, find_scheme

OPTIONS = ("scheme", "order", "substeps", "backend", "fields")


@dataclass(frozen=True)
class Setup:
    equation: Equation
    grid: Grid
    dt: float
    scheme: Any
    order: int
    substeps: int | str
    backend: str
    fields: tuple[str, ...]
    #: The order in which to take the frames' space axes.
    axes: tuple[int, ...]

    @classmethod
    def of(cls, loss_fn: PDELoss) -> "Setup":
        parts = {name: getattr(loss_fn, name) for name in ("equation", "grid", "dt", *OPTIONS)}
        return cls(**parts, axes=tuple(range(loss_fn.grid.ndim)))

    def but(self, **changes: Any) -> "Setup":
        return replace(self, **changes)

    @property
    def is_implicit(self) -> bool:
        return isinstance(find_scheme(self.scheme), Multistep)

    @cached_property
    def loss(self) -> PDELoss:
        """The loss for physical (pair, field, *space) frames."""
        options = {name: getattr(self, name) for name in OPTIONS}
        return PDELoss(self.equation, self.grid, self.dt, **options)
