"""Stepping an equation forward in time, differentiably."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from rplpo_fast.nn.arguments import PerField, check_steps
from rplpo_fast.nn.module import Coefficients, EquationModule
from rplpo_fast.pde.equation import Equation
from rplpo_fast.pde.grid import Grid
from rplpo_fast.pde.schemes import Tableau
from rplpo_fast.runtime import autograd
from rplpo_fast.runtime.unfused import by_field


class Solver(EquationModule):
    """Advances (batch, field, *grid) states by `dt`. The options are those of `PDELoss`."""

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
            fields=fields,
            channels_last=channels_last,
            mean=mean,
            std=std,
        )
        if not self._tableau:
            raise ValueError(
                'Crank–Nicolson is implicit, so it gives a loss but no step; use scheme="rk4"'
            )
        self._main = self._discretise(self._traced)

    def forward(self, state: Tensor, /, **coefficients: Any) -> Tensor:
        """The state `dt` later."""
        values = self._coefficients(coefficients)
        return self._shortcuts.run(self._advance, (state,), values, "step", 1)

    def rollout(self, state: Tensor, steps: int, **coefficients: Any) -> Tensor:
        """The frames (batch, steps + 1, field, *grid), starting with `state`.

        The backward pass keeps only these frames, and recomputes the stages between them.
        """
        check_steps(steps)
        if steps == 0:
            return self._in_callers_layout(self._state(state, "state")[:, None].clone())
        values = self._coefficients(coefficients)
        return self._shortcuts.run(self._advance, (state,), values, "rollout", int(steps))

    def tendency(self, state: Tensor, /, **coefficients: Any) -> Tensor:
        """The time derivative of `state`."""
        return self._shortcuts.run(self._tendency, (state,), self._coefficients(coefficients))

    def _tendency(self, given: Sequence[Tensor], values: Coefficients) -> Tensor:
        states = [self._state(given[0], "state")]
        slope = self._run(autograd.evaluate, self._main, "instant", "field", states, values)
        if "std" in self._per_field:
            slope = slope / by_field(self._per_field["std"], slope, self._grid.ndim)
        return self._in_callers_layout(slope)

    def _advance(
        self, given: Sequence[Tensor], values: Coefficients, form: str, steps: int
    ) -> Tensor:
        states = [self._state(given[0], "state")]
        if self._equation.constraints:
            raise ValueError(
                f"{self._equation.name} gives no time derivative for {self._equation.constraints}, "
                f"so it has a loss but no step"
            )
        if self._interior:
            raise ValueError(
                'an "interior" boundary leaves the edge cells undefined, so it has a loss but no '
                'step; use "outflow", "wall" or rf.Dirichlet'
            )
        result = self._run(
            autograd.evaluate, self._main, form, "field", states, values, steps=steps
        )
        return self._in_callers_layout(result)
