"""The losses: how far predicted states are from obeying an equation."""

from collections.abc import Sequence
from typing import Any, Unpack

from torch import Tensor

from rplpo_fast.nn import arguments
from rplpo_fast.nn.module import Values
from rplpo_fast.nn.options import LossOptions, SteadyOptions
from rplpo_fast.nn.residual_loss import ResidualLoss
from rplpo_fast.nn.value_and_grad import ValueAndGrad
from rplpo_fast.pde.equation import Equation
from rplpo_fast.pde.grid import Grid
from rplpo_fast.pde.schemes import OneStep
from rplpo_fast.plans.tasks import Pair, Reduction, Task, Tendency, Trajectory
from rplpo_fast.runtime.interpreted import by_field
from rplpo_fast.stencil.graph import ZERO, symbol


class PDELoss(ResidualLoss):
    """How far states that are `dt` apart are from obeying an equation: a residual's mean square.

    The step, the residual and the gradients are one fused kernel. Use it to regularise a network's
    predictions, or to fit coefficients and boundary values to data.

    Args:
        equation: one of `rf.equations`, or your own, with any coefficients bound.
        grid: where the fields are stored, and the boundary.
        dt: the time between frames.

    Keyword Args:
        scheme: how the residual is made. "rk4" (the default, unless the equation has its own),
            "euler", "rk2", "rk3", "rk5", "ssprk2", "ssprk3", "etdrk2", "etdrk4" and an `rf.Tableau`
            give `after - step(before)`. "crank_nicolson" and "central" take no step.
        order: of the central differences, 4, 2 or 6, or "spectral" on periodic axes.
        substeps: the steps for each `dt`. "auto" takes enough to be stable and accurate.
        dealias: the share of the modes, such as 2 / 3, that the nonlinear terms see and give.
        rate: divide the residual by `dt`, as most published training scripts do.
        scale: a divisor for each field's residual: a number, a sequence or a dict by name.
        reduction: "mean", "sum", or "none" for the means by (batch, field).
        fields: the order of the fields in the tensors, if it is not the equation's.
        channels_last: states are (batch, *grid, field).
        mean: with `std`, by field, if states are standardised: a field is `state * std + mean`.
        std: see `mean`.
        backend: "auto", "cpp", "triton" or "torch". A named one runs or raises.

    Raises:
        ValueError: an option is not valid, or the equation does not fit the grid.
        TracingError: the equation's function could not be traced.

    Examples:
        >>> import torch
        >>> import rplpo_fast as rf
        >>> grid = rf.Grid((32, 32), extent=1.0, boundary="periodic")
        >>> loss_fn = rf.PDELoss(rf.equations.burgers(nu=0.01), grid, dt=0.01)
        >>> before = torch.rand(8, 1, 32, 32)  # (batch, field, x, y)
        >>> after = torch.rand(8, 1, 32, 32, requires_grad=True)  # a model's prediction
        >>> loss_fn(before, after).backward()
        >>> after.grad.shape
        torch.Size([8, 1, 32, 32])
    """

    _record = LossOptions

    def __init__(
        self, equation: Equation, grid: Grid, dt: float, **options: Unpack[LossOptions]
    ) -> None:
        super().__init__(equation, grid, dt, options)
        assert self._scheme
        self._span_frames = self._scheme.span
        self._held = held = [self._fields.index(name) for name in equation.constraints]
        traced = list(enumerate(self._traced))
        self._main = self._discretise([ZERO if f in held else k for f, k in traced], held)
        self._radius = self._main.problem.radius
        if held:
            others = [f for f, _ in traced if f not in held]
            self._constraints = self._discretise(
                [k if f in held else ZERO for f, k in traced], others
            )
            self._radius = tuple(map(max, self._radius, self._constraints.problem.radius))
            # Within a step, a field with no equation of its own moves steadily to its new value.
            rates = {f: symbol(f"rate{f}") for f in held}
            self._driven = self._discretise(
                [rates.get(f, k) for f, k in traced], held, list(rates.values())
            )

    def forward(
        self,
        before: Tensor,
        after: Tensor,
        *,
        mask: Tensor | None = None,
        weight: Tensor | None = None,
        **coefficients: Any,
    ) -> Tensor:
        """The loss of a pair of states.

        Args:
            before: (batch, field, *grid), in float32 or float64.
            after: the same, `dt` later.
            mask: of bool, the cells that count. It has the grid's shape, that with a batch axis
                first, or the state's. NaN in the other cells is missing data.
            weight: shaped like a mask, and not negative. The mean becomes Σ w r² / Σ w.
            coefficients: by name, in place of any that are bound. `t0` is the time of `before`: a
                number or (batch,), and 0 by default.

        Returns:
            A scalar, or (batch, field) with `reduction="none"`.

        Raises:
            ValueError: a shape is wrong, or a coefficient is unknown or missing.
            BlowUp: with `substeps="auto"`, finite input has no finite step.
        """
        return self._loss(
            Pair, self._pair(before, after), mask, weight, *self._values(coefficients)
        )

    def trajectory(
        self,
        frames: Tensor,
        *,
        mask: Tensor | None = None,
        weight: Tensor | None = None,
        **coefficients: Any,
    ) -> Tensor:
        """The loss over all the consecutive frames of some trajectories.

        Args:
            frames: (batch, time, field, *grid), with any strides, so a permuted view will do.
            mask: as for a pair, or with a time axis too. A residual counts where all its frames do.
            weight: likewise.
            coefficients: as for a pair. `t0` is the time of frame 0.

        Returns:
            A scalar, or (batch, field) with `reduction="none"`.

        Examples:
            >>> import torch
            >>> import rplpo_fast as rf
            >>> grid = rf.Grid(128, extent=1.0, boundary="periodic")
            >>> options = dict(order="spectral", scheme="central", rate=True)
            >>> loss_fn = rf.PDELoss(rf.equations.burgers(nu=0.01), grid, 0.01, **options)
            >>> loss_fn.trajectory(torch.ones(4, 101, 1, 128))
            tensor(0.)
        """
        return self._loss(
            Trajectory, self._frames(frames), mask, weight, *self._values(coefficients)
        )

    def value_and_grad(
        self,
        before: Tensor,
        after: Tensor | None = None,
        *,
        mask: Tensor | None = None,
        weight: Tensor | None = None,
        **coefficients: Any,
    ) -> ValueAndGrad:
        """The loss and its gradients, straight from the kernel and without autograd.

        That saves tens of microseconds, which is much of a call on a small grid. Use it where the
        loss is the whole objective, as in an inverse problem. No `.grad` is touched.

        Args:
            before: a state or, without `after`, (batch, time, field, *grid) frames.
            after: the state `dt` later.
            mask: as for the loss. With it or a weight, autograd does the work.
            weight: likewise. It gets no gradient.
            coefficients: by name, and `t0`.

        Returns:
            The loss, and a dict with the gradient of each tensor that requires one, or if none
            does, of the states. Its keys are "before" and "after", or "frames", the coefficients'
            names, and those of `boundary_values()`. With `reduction="none"` they are of the sum.

        Examples:
            >>> import torch
            >>> import rplpo_fast as rf
            >>> grid = rf.Grid((32, 32), extent=1.0, boundary="periodic")
            >>> loss_fn = rf.PDELoss(rf.equations.burgers(nu=0.01), grid, dt=0.01)
            >>> before, after = torch.rand(2, 8, 1, 32, 32)
            >>> loss, gradients = loss_fn.value_and_grad(before, after)
            >>> list(gradients)
            ['before', 'after']
        """
        if after is None:
            frames = {"frames": before}
            return self._value_and_grad(
                Trajectory, self._frames, frames, mask, weight, coefficients
            )
        pair = {"before": before, "after": after}
        return self._value_and_grad(Pair, self._pair, pair, mask, weight, coefficients)

    def residual(self, before: Tensor, after: Tensor | None = None, **coefficients: Any) -> Tensor:
        """The residual in each cell, in physical units and not divided by `scale`.

        Args:
            before: a state or, without `after`, (batch, time, field, *grid) frames.
            after: the state `dt` later.
            coefficients: by name, and `t0`.

        Returns:
            The shape of a state. For frames there is one time fewer, or with "central" two.
        """
        if after is None:
            return self._residual(Trajectory, self._frames(before), coefficients)
        return self._residual(Pair, self._pair(before, after), coefficients)

    def source(self, before: Tensor, after: Tensor | None = None, **coefficients: Any) -> str:
        """The generated C++ or Triton that gives the loss and gradients of a pair, or of frames."""
        if after is None:
            return self._source(Trajectory, self._frames(before), coefficients)
        return self._source(Pair, self._pair(before, after), coefficients)

    def _pair(self, before: Tensor, after: Tensor) -> list[Tensor]:
        before, after = self._state(before, "before"), self._state(after, "after")
        arguments.check_device(after, "after", before)
        if before.shape != after.shape:
            raise ValueError(
                f"before and after must have the same batch size; "
                f"got {len(before)} and {len(after)}"
            )
        if before.dtype != after.dtype:
            raise TypeError(
                f"before and after must have one type; got {before.dtype} and {after.dtype}. "
                f"Convert one with .float() or .double()"
            )
        if self._span_frames > 2:
            raise ValueError(
                f"scheme={self.scheme!r} takes {self._span_frames} frames at a time; "
                f"call .trajectory(frames)"
            )
        return [before, after]

    def _frames(self, frames: Tensor) -> list[Tensor]:
        frames = self._state(frames, "frames", timed=True)
        if frames.shape[1] < self._span_frames:
            raise ValueError(
                f"frames must have at least {self._span_frames} times for "
                f"scheme={self.scheme!r}; got {frames.shape[1]}"
            )
        return [frames]

    def _evaluate(
        self, task: Task, states: Sequence[Tensor], values: Values, t0: Any, **options: Any
    ) -> Tensor:
        if not self._held:
            return self._run(task, states, values, t0, **options)
        # A constraint holds on the second frame of each residual.
        first, *weight = states
        if isinstance(task, Pair):
            before, after = first, weight.pop(0)
        else:
            before, after = first[:, :-1], first[:, 1 : first.shape[1] - self._span_frames + 2]
        instant, later = (
            Tendency(task.reduction, task.weighted),
            t0 + self._dt if not isinstance(t0, list | tuple) else [t + self._dt for t in t0],
        )
        unmet: Tensor = self._run(
            instant, [after, *weight], values, later, on=self._constraints, **options
        )
        if isinstance(self._scheme, OneStep):
            options |= {
                "on": self._driven,
                "extra": [self._rate(before, after, f) for f in self._held],
            }
        value: Tensor = self._run(task, states, values, t0, **options)
        if task.reduction == Reduction.NONE:
            value = value * by_field(
                [f not in self._held for f in range(len(self._fields))], value, self._grid.ndim
            )
        return value + unmet

    def _rate(self, before: Tensor, after: Tensor, field: int) -> Tensor:
        axis = -self._grid.ndim - 1
        change = after.narrow(axis, field, 1) - before.narrow(axis, field, 1)
        std = self._per_field["std"][field] if "std" in self._per_field else 1
        return (change if change.dim() + axis == 2 else change.squeeze(1)) * (std / self._dt)


class SteadyLoss(ResidualLoss):
    """The mean square of what an equation returns, which vanishes at a steady state.

    On a grid of nodes, the residual at a node that the boundary holds is what it is off by.

    Args:
        equation: one of `rf.equations`, such as `darcy`, or your own.
        grid: where the fields are stored, and the boundary.

    Keyword Args:
        order: of the central differences, 4, 2 or 6, or "spectral" on periodic axes.
        dealias: the share of the modes that the nonlinear terms see and give.
        scale: a divisor for each field's residual: a number, a sequence or a dict by name.
        reduction: "mean", "sum", or "none" for the means by (batch, field).
        fields: the order of the fields in the tensors, if it is not the equation's.
        channels_last: states are (batch, *grid, field).
        mean: with `std`, by field, if states are standardised: a field is `state * std + mean`.
        std: see `mean`.
        backend: "auto", "cpp", "triton" or "torch".

    Examples:
        >>> import torch
        >>> import rplpo_fast as rf
        >>> grid = rf.Grid(5, extent=1.0, boundary=rf.Dirichlet(0), points="nodes")
        >>> (x,) = grid.coordinates()
        >>> loss_fn = rf.SteadyLoss(rf.equations.darcy(permeability=1.0), grid, order=2)
        >>> float(loss_fn((x * (1 - x) / 2)[None, None]))
        0.0
    """

    _record = SteadyOptions

    def __init__(self, equation: Equation, grid: Grid, **options: Unpack[SteadyOptions]) -> None:
        super().__init__(equation, grid, 1.0, options)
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
        """The loss of a state.

        Args:
            state: (batch, field, *grid), in float32 or float64.
            mask: of bool, the cells that count, with the grid's shape, that with a batch axis
                first, or the state's.
            weight: shaped like a mask, and not negative.
            coefficients: by name, in place of any that are bound, and the time `t0`.

        Returns:
            A scalar, or (batch, field) with `reduction="none"`.
        """
        return self._loss(Tendency, self._single(state), mask, weight, *self._values(coefficients))

    def value_and_grad(
        self,
        state: Tensor,
        /,
        *,
        mask: Tensor | None = None,
        weight: Tensor | None = None,
        **coefficients: Any,
    ) -> ValueAndGrad:
        """The loss and its gradients by name, without autograd, as `PDELoss.value_and_grad` gives.

        The state's gradient is under "state".
        """
        states = {"state": state}
        return self._value_and_grad(Tendency, self._single, states, mask, weight, coefficients)

    def residual(self, state: Tensor, /, **coefficients: Any) -> Tensor:
        """What the equation returns in each cell, with the shape of `state`."""
        return self._residual(Tendency, self._single(state), coefficients)

    def source(self, state: Tensor, /, **coefficients: Any) -> str:
        """The generated C++ or Triton that gives this call's loss and gradient."""
        return self._source(Tendency, self._single(state), coefficients)

    def _single(self, state: Tensor) -> list[Tensor]:
        return [self._state(state, "state")]
