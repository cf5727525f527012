"""Stepping an equation forward in time, differentiably."""

from collections.abc import Callable
from functools import partial
from typing import Any, Unpack

import torch
from torch import Tensor

from rplpo_fast.nn.arguments import check_device, check_steps
from rplpo_fast.nn.module import EquationModule, Values
from rplpo_fast.nn.options import SolverOptions
from rplpo_fast.nn.value_and_grad import ValueAndGrad, value_and_grad
from rplpo_fast.pde.boundary import AXES
from rplpo_fast.pde.equation import Equation
from rplpo_fast.pde.grid import Grid
from rplpo_fast.pde.schemes import OneStep
from rplpo_fast.plans.tasks import Rollout, Step, Tendency
from rplpo_fast.runtime import evaluate
from rplpo_fast.runtime.interpreted import by_field
from rplpo_fast.runtime.long_rollout import kept_frames
from rplpo_fast.sensing.sensors import Sensors
from rplpo_fast.torch_internals import can_look_at

STEP, ROLLOUT, TENDENCY = Step(), Rollout(), Tendency()


class Solver(EquationModule):
    """Advances states by `dt`, in fused kernels, with gradients for the state and all coefficients.

    Use it to make data, to train a network inside the time stepping, or for inverse problems.

    Args:
        equation: one of `rf.equations`, or your own, with any coefficients bound.
        grid: where the fields are stored, and the boundary.
        dt: the time between frames.

    Keyword Args:
        scheme: "rk4" (the default, unless the equation has its own), "euler", "rk2", "rk3", "rk5",
            "ssprk2", "ssprk3", an `rf.Tableau`, or for stiff linear terms "etdrk2" or "etdrk4".
        order: of the central differences, 4, 2 or 6, or "spectral" on periodic axes.
        substeps: the steps for each `dt`. "auto" takes enough to be stable and accurate, and raises
            `rf.BlowUp` if none is. A number is obeyed, and nothing is checked.
        dealias: the share of the modes, such as 2 / 3, that the nonlinear terms see and give.
        fields: the order of the fields in the tensors, if it is not the equation's.
        channels_last: states are (batch, *grid, field).
        mean: with `std`, by field, if states are standardised: a field is `state * std + mean`.
            Results are standardised too.
        std: see `mean`.
        backend: "auto", "cpp", "triton" or "torch". A named one runs or raises.

    Raises:
        ValueError: an option is not valid, or the equation does not fit the grid.
        TracingError: the equation's function could not be traced.

    Examples:
        >>> import torch
        >>> import rplpo_fast as rf
        >>> grid = rf.Grid((32, 32), extent=1.0, boundary="periodic")
        >>> solver = rf.Solver(rf.equations.burgers(nu=0.01), grid, dt=0.01)
        >>> solver.rollout(0.1 * torch.randn(8, 1, 32, 32), 10).shape
        torch.Size([8, 11, 1, 32, 32])
    """

    _record = SolverOptions

    def __init__(
        self, equation: Equation, grid: Grid, dt: float, **options: Unpack[SolverOptions]
    ) -> None:
        super().__init__(equation, grid, dt, options)
        if not isinstance(self._scheme, OneStep):
            raise ValueError(
                f'"crank_nicolson" and "central" compare given frames, so they give a loss but no '
                f'step. Crank–Nicolson is implicit; got {self.scheme!r}, so use scheme="rk4"'
            )
        self._main = self._discretise(self._traced)
        self._inflows = self._main.inflows() if "mean" not in self._per_field else []

    def forward(self, state: Tensor, /, **coefficients: Any) -> Tensor:
        """The state `dt` later.

        Args:
            state: (batch, field, *grid), in float32 or float64.
            coefficients: by name, in place of any that are bound. `t0` is the time of `state`: a
                number or (batch,), and 0 by default.

        Raises:
            BlowUp: with `substeps="auto"`, finite input has no finite step.
        """
        return self._in_callers_layout(
            self._run(STEP, [self._start(state)], *self._values(coefficients))
        )

    def rollout(
        self,
        state: Tensor,
        steps: int,
        *,
        every: int = 1,
        sensors: Sensors | None = None,
        **coefficients: Any,
    ) -> Tensor:
        """The frames that follow a state.

        With `every` or `sensors` the other values are never all in memory. A gradient then takes
        one more forward pass, and memory for about 2√steps states.

        Args:
            state: (batch, field, *grid).
            steps: how many times to advance by `dt`.
            every: keep only each such frame. It must divide `steps`.
            sensors: keep only their readings.
            coefficients: by name, and `t0`.

        Returns:
            (batch, steps / every + 1, field, *grid), starting with `state`. With `sensors`,
            (batch, steps / every + 1, field, sensor).

        Raises:
            BlowUp: with `substeps="auto"`, a frame has no finite step.

        Examples:
            >>> import torch
            >>> import rplpo_fast as rf
            >>> grid = rf.Grid((32, 32), extent=1.0, boundary="periodic")
            >>> solver = rf.Solver(rf.equations.burgers(nu=0.01), grid, dt=0.01)
            >>> gauges = rf.Sensors.at(grid, [[0.2, 0.5], [0.7, 0.5]])
            >>> solver.rollout(torch.ones(8, 1, 32, 32), 100, every=20, sensors=gauges).shape
            torch.Size([8, 6, 1, 2])
        """
        check_steps(steps, every)
        if sensors is not None and not isinstance(sensors, Sensors):
            raise TypeError(f"sensors must be an rf.Sensors; got {sensors!r:.80}")
        if sensors is not None and not sensors.lie_on(self._grid):
            raise ValueError(f"the sensors are on {sensors.grid}, but the solver is on {self.grid}")
        observe = torch.clone if sensors is None else sensors
        if steps == 0:
            frames = observe(self._state(state, "state")[:, None])
        else:
            thinned = partial(kept_frames, every=int(every), observe=observe)
            run = evaluate if every == 1 and sensors is None else thinned
            start, values = self._start(state), self._values(coefficients)
            frames = self._run(ROLLOUT, [start], *values, steps=int(steps), run=run)
        return self._in_callers_layout(frames) if sensors is None else frames

    def value_and_grad(self, state: Tensor, seed: Tensor, /, **coefficients: Any) -> ValueAndGrad:
        """A step or a rollout, and the gradients of `(seed * result).sum()`, without autograd.

        This is the adjoint model: it says how a weighted sum of the result, such as a reading or
        a flux, depends on the start, the coefficients and the boundary.

        Args:
            state: (batch, field, *grid).
            seed: shaped like `state` for one step, or like the frames of a rollout for that.
            coefficients: by name, and `t0`.

        Returns:
            The step or the frames, and a dict of gradients as `PDELoss.value_and_grad` gives. The
            start's is under "state".

        Examples:
            >>> import torch
            >>> import rplpo_fast as rf
            >>> grid = rf.Grid((32, 32), extent=1.0, boundary="periodic")
            >>> solver = rf.Solver(rf.equations.burgers(nu=0.01), grid, dt=0.01)
            >>> seed = torch.zeros(8, 11, 1, 32, 32)
            >>> seed[:, -1, 0, 16, 16] = 1  # one cell of the last frame
            >>> frames, gradients = solver.value_and_grad(torch.ones(8, 1, 32, 32), seed)
            >>> gradients["state"].shape
            torch.Size([8, 1, 32, 32])
        """
        start, (values, t0) = self._start(state), self._values(coefficients)
        timed = isinstance(seed, Tensor) and seed.dim() > start.dim()
        seed = self._state(seed, "seed", timed).to(start.dtype)
        check_device(seed, "seed", start)
        task, steps = (ROLLOUT, seed.shape[1] - 1) if timed else (STEP, 1)
        if len(seed) != len(start) or not steps:
            raise ValueError(
                f"seed must have the state's {len(start)} samples, and for a rollout two frames or "
                f"more; got the shape {tuple(seed.shape)}"
            )

        def compute(own: list[Tensor], values: Values, run: Callable[..., Tensor]) -> Tensor:
            return self._run(task, [self._state(own[0], "state")], values, t0, steps=steps, run=run)

        settings = [t0, task.name, steps]
        value, gradients = value_and_grad(self, compute, {"state": state}, values, settings, seed)
        return self._in_callers_layout(value), gradients

    def tendency(self, state: Tensor, /, **coefficients: Any) -> Tensor:
        """The time derivative of a (batch, field, *grid) state. It is 0 at nodes that are held."""
        slope: Tensor = self._run(
            TENDENCY, [self._state(state, "state")], *self._values(coefficients)
        )
        if "std" in self._per_field:
            slope = slope / by_field(self._per_field["std"], slope, self._grid.ndim)
        return self._in_callers_layout(slope)

    def _start(self, state: Tensor) -> Tensor:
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
        state = self._state(state, "state")
        for field, axis in self._inflows if state.is_cpu and can_look_at(state) else ():
            if not state[:, field].any():
                raise ValueError(
                    f"{self._fields[field]} flows through a side of {AXES[axis]}, but the state is "
                    f"at rest. An incompressible fluid would move at once, so start from a "
                    f"state that carries the flow, or use artificial_compressibility"
                )
        return state
