"""The losses: how far predicted states are from obeying an equation."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from rplpo_fast.nn.arguments import PerField
from rplpo_fast.nn.module import Coefficients
from rplpo_fast.nn.residual_loss import ResidualLoss
from rplpo_fast.pde.equation import Equation
from rplpo_fast.pde.grid import Grid
from rplpo_fast.pde.schemes import Tableau
from rplpo_fast.runtime import autograd
from rplpo_fast.runtime.unfused import by_field
from rplpo_fast.stencil.differences import widest
from rplpo_fast.stencil.graph import ZERO, symbol


class PDELoss(ResidualLoss):
    """The mean square of `after - step(before)`, for (batch, field, *grid) states `dt` apart.

    Every method takes coefficients by keyword. `mask=` (bool) and `weight=` make the mean a
    weighted one; they have the grid's shape, that with a batch axis, or the state's.

    Args:
        scheme: "rk4", "euler", "rk2", "rk3", "rk5", a `Tableau` or "crank_nicolson".
        order: of the central differences: 4, 2 or 6.
        substeps: steps for each `dt`. "auto" takes the fewest that are stable from `before`.
        backend: "auto", "triton", "cpp" or "torch". A named one runs or raises.
        scale: a divisor for each field's residual.
        reduction: "mean", "sum", or "none" for the means by (batch, field).
        fields: the order of the fields in the tensors, if it is not the equation's.
        channels_last: states are (batch, *grid, field).
        mean, std: states are standardised, so that a field is `state * std + mean`.
    """

    def __init__(
        self,
        equation: Equation,
        grid: Grid,
        dt: float,
        *,
        scheme: str | Tableau = "rk4",
        order: int = 4,
        substeps: int | str = "auto",
        backend: str = "auto",
        scale: PerField | None = None,
        reduction: str = "mean",
        fields: Sequence[str] | None = None,
        channels_last: bool = False,
        mean: PerField | None = None,
        std: PerField | None = None,
    ) -> None:
        super().__init__(
            equation,
            grid,
            dt,
            scheme=scheme,
            order=order,
            substeps=substeps,
            backend=backend,
            scale=scale,
            reduction=reduction,
            fields=fields,
            channels_last=channels_last,
            mean=mean,
            std=std,
        )
        self._held = held = [self._fields.index(name) for name in equation.constraints]
        traced = list(enumerate(self._traced))
        self._main = self._discretise([ZERO if f in held else k for f, k in traced], held)
        self._radius = self._main.problem.radius
        if held:
            self._constraints = self._discretise([k if f in held else ZERO for f, k in traced])
            self._radius = widest(self._radius, self._constraints.problem.radius)
            # Within a step, a field with no equation of its own moves steadily to its new value.
            rates = {f: symbol(f"rate{f}") for f in held}
            tendencies = [rates.get(f, k) for f, k in traced]
            self._driven = self._discretise(tendencies, held, list(rates.values()))

    def forward(
        self,
        before: Tensor,
        after: Tensor,
        *,
        mask: Tensor | None = None,
        weight: Tensor | None = None,
        **coefficients: Any,
    ) -> Tensor:
        return self._loss("pair", (before, after), mask, weight, coefficients)

    def trajectory(
        self,
        frames: Tensor,
        *,
        mask: Tensor | None = None,
        weight: Tensor | None = None,
        **coefficients: Any,
    ) -> Tensor:
        """The loss over all consecutive pairs of (batch, time, field, *grid) frames."""
        return self._loss("trajectory", (frames,), mask, weight, coefficients)

    def residual(self, before: Tensor, after: Tensor | None = None, **coefficients: Any) -> Tensor:
        """`after - step(before)` in physical units. Given frames alone, that of each pair."""
        if after is None:
            return self._residual("trajectory", (before,), coefficients)
        return self._residual("pair", (before, after), coefficients)

    def source(self, before: Tensor, after: Tensor, **coefficients: Any) -> str:
        """The generated code that gives this call's loss and gradients."""
        return self._source("pair", (before, after), coefficients)

    def _evaluate(
        self, form: str, head: str, states: Sequence[Tensor], values: Coefficients, **options: Any
    ) -> Tensor:
        run = autograd.evaluate
        if not self._held:
            return self._run(run, self._main, form, head, states, values, **options)
        before, after = states if form == "pair" else (states[0][:, :-1], states[0][:, 1:])
        unmet = self._run(run, self._constraints, "instant", head, [after], values, **options)
        if self._tableau:
            options["extra"] = [self._rate(before, after, f) for f in self._held]
        stepped = self._driven if self._tableau else self._main
        value = self._run(run, stepped, form, head, states, values, **options)
        if head == "field":
            keep = [f not in self._held for f in range(len(self._fields))]
            value = value * by_field(keep, value, self._grid.ndim)
        return value + unmet

    def _rate(self, before: Tensor, after: Tensor, field: int) -> Tensor:
        axis = -self._grid.ndim - 1
        change = after.narrow(axis, field, 1) - before.narrow(axis, field, 1)
        std = self._per_field["std"][field] if "std" in self._per_field else 1
        return (change if change.dim() + axis == 2 else change.squeeze(1)) * (std / self._dt)


class SteadyLoss(ResidualLoss):
    """The mean square of what the equation returns, which vanishes at a steady state.

    The options, masks and weights are those of `PDELoss`.
    """

    def __init__(
        self,
        equation: Equation,
        grid: Grid,
        *,
        order: int = 4,
        backend: str = "auto",
        scale: PerField | None = None,
        reduction: str = "mean",
        fields: Sequence[str] | None = None,
        channels_last: bool = False,
        mean: PerField | None = None,
        std: PerField | None = None,
    ) -> None:
        super().__init__(
            equation,
            grid,
            1.0,
            scheme="euler",
            order=order,
            substeps=1,
            backend=backend,
            scale=scale,
            reduction=reduction,
            fields=fields,
            channels_last=channels_last,
            mean=mean,
            std=std,
        )
        self._main = self._discretise(self._traced)
        self._radius = self._main.problem.radius

    def forward(
        self,
        state: Tensor,
        /,
        *,
        mask: Tensor | None = None,
        weight: Tensor | None = None,
        **coefficients: Any,
    ) -> Tensor:
        return self._loss("instant", (state,), mask, weight, coefficients)

    def residual(self, state: Tensor, /, **coefficients: Any) -> Tensor:
        return self._residual("instant", (state,), coefficients)

    def source(self, state: Tensor, /, **coefficients: Any) -> str:
        """The generated code that gives this call's loss and gradient."""
        return self._source("instant", (state,), coefficients)

    def extra_repr(self) -> str:
        return f"{self._equation.name}, shape={self._grid.shape}, order={self.order}"
