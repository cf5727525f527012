"""All that a loss is built from and called with, so that any one part can be changed."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from torch import Tensor

from rplpo_fast.nn.coefficients import as_coefficient
from rplpo_fast.nn.loss import PDELoss, SteadyLoss
from rplpo_fast.nn.start_times import start_times
from rplpo_fast.pde.boundary import map_values
from rplpo_fast.pde.equation import Equation
from rplpo_fast.pde.grid import Grid
from rplpo_fast.pde.schemes import OneStep, find_scheme
from rplpo_fast.pde.series import Series

OPTIONS = ("order", "dealias", "backend", "fields")


@dataclass(frozen=True, eq=False)
class Setup:
    """A steady one has no `scheme`."""

    equation: Equation
    coefficients: dict[str, Any]
    grid: Grid
    dt: float
    #: Of each trajectory's first frame.
    t0: Tensor
    scheme: Any
    substeps: int | str
    order: int | str
    dealias: float | None
    backend: str
    fields: tuple[str, ...]
    #: The order in which to take the frames' space axes.
    axes: tuple[int, ...]

    @classmethod
    def of(cls, loss_fn: PDELoss | SteadyLoss, given: Mapping[str, Any], frames: Tensor) -> "Setup":
        given, grid, options = dict(given), loss_fn.grid, loss_fn.options
        t0 = 0.0 if "t0" in loss_fn.equation.coefficient_names else given.pop("t0", 0.0)
        equation = loss_fn.equation(**given)

        def placed(value: Tensor) -> Tensor | float:
            if value.numel() == 1:
                return float(value)
            last = options["channels_last"] and value.dim() == grid.ndim + 2
            return (value.movedim(-1, 1) if last else value).to(frames.device)

        values = {name: as_coefficient(v, name) for name, v in equation.coefficients.items()}
        equation.coefficients = {}
        return cls(
            equation,
            {name: placed(v) if isinstance(v, Tensor) else v for name, v in values.items()},
            grid,
            loss_fn.dt,
            start_times(t0, len(frames), loss_fn.dt),
            options.get("scheme"),
            options.get("substeps", 1),
            **{name: getattr(loss_fn, name) for name in OPTIONS},
            axes=tuple(range(grid.ndim)),
        )

    def but(self, **changes: Any) -> "Setup":
        return replace(self, **changes)

    def with_values(self, **coefficients: Any) -> "Setup":
        other = self.but(coefficients=self.coefficients | coefficients)
        other.__dict__["loss"] = self.loss  # which holds none of them
        return other

    def for_trajectories(self, index: Tensor) -> "Setup":
        """The set-up for a batch whose samples come from these trajectories."""
        count, ndim = len(self.t0), self.grid.ndim
        ranks = {2} if ndim == 2 else {1, max(ndim, 2)}
        sides = map_values(
            self.grid.boundary, lambda value: _chosen(value, "the boundary", ranks, index, count)
        )
        return self.but(
            coefficients=of_samples(self.coefficients, index, count, ndim),
            grid=replace(self.grid, boundary=sides),
            t0=self.t0[index],
        )

    @property
    def takes_steps(self) -> bool:
        return self.scheme is not None and isinstance(find_scheme(self.scheme), OneStep)

    @property
    def span(self) -> int:
        """The frames in one residual."""
        return 1 if self.scheme is None else find_scheme(self.scheme).span

    @property
    def driven(self) -> bool:
        if "t0" in self.equation.coefficient_names:
            return False
        return self.loss.driven or any(isinstance(v, Series) for v in self.coefficients.values())

    @cached_property
    def loss(self) -> PDELoss | SteadyLoss:
        """The loss for physical frames, with their fields before their space axes."""
        options = {name: getattr(self, name) for name in OPTIONS}
        if self.scheme is None:
            return SteadyLoss(self.equation, self.grid, **options)
        options |= {"scheme": self.scheme, "substeps": self.substeps}
        return PDELoss(self.equation, self.grid, self.dt, **options)


def mapped(value: Any, change: Callable[[Tensor], Tensor]) -> Any:
    """A tensor changed, or a series with its values changed. The time axis stays first."""
    if isinstance(value, Series):
        return Series(value.times, change(value.values))
    return change(value) if isinstance(value, Tensor) else value


def of_samples(
    coefficients: Mapping[str, Any], index: Any, count: int, ndim: int
) -> dict[str, Any]:
    """The coefficients for some of `count` trajectories, on a grid of `ndim` axes."""
    ranks = {ndim + 1, ndim + 2} | ({1} if ndim > 1 else set())  # in 1-D, that is a series' field
    return {name: _chosen(v, name, ranks, index, count) for name, v in coefficients.items()}


def _chosen(value: Any, name: str, ranks: Collection[int], index: Any, count: int) -> Any:
    """A value for some trajectories. One of these `ranks` has an axis for them, first."""
    timed = isinstance(value, Series)
    shape: Any = value.values.shape[1:] if timed else getattr(value, "shape", ())
    if len(shape) not in ranks or shape[0] == 1:
        return value
    if shape[0] != count:
        raise ValueError(f"{name} has values for {shape[0]} trajectories, not {count}")
    return mapped(value, lambda values: values[:, index] if timed else values[index])
