"""The baseline: a solver and a loss in plain PyTorch, ready to run eagerly or be compiled."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from rplpo_fast.pde.equation import Equation
from rplpo_fast.pde.grid import Grid
from rplpo_fast.pde.schemes import SCHEMES, Tableau
from rplpo_fast.studies.plain_differences import FIRST, Differences, WallDifferences
from rplpo_fast.studies.plain_sides import Sides, at_time
from rplpo_fast.studies.plain_tendencies import TENDENCIES, Tendency, prepare


class PlainSolver:
    """Steps states with the hand-written tendency of a built-in equation, or a given `tendency`.

    Coefficients are those bound to `equation`: numbers, or tensors that broadcast to a field.
    They may be series, and then every substep starts at time 0.
    """

    def __init__(
        self,
        equation: Equation,
        grid: Grid,
        dt: float,
        substeps: int = 1,
        order: int = 4,
        scheme: str = "rk4",
        tendency: Tendency | None = None,
    ) -> None:
        self.terms = tendency or TENDENCIES[equation.name]
        basin = equation.name == "shallow_water" and grid.boundary == (("wall", "wall"),) * 2
        self.differences = (WallDifferences if basin else Differences)(grid, order)
        self.sides = None if basin else Sides(equation, grid, order)
        self.differences.blind = self.sides.mouths() if self.sides else {}
        self.coefficients = prepare(self.differences, equation.coefficients)
        self.field_axis = -grid.ndim - 1
        self.dt, self.substeps = dt, substeps
        tableau = SCHEMES[scheme]
        assert isinstance(tableau, Tableau)
        self.rows = [[float(weight) for weight in row] for row in tableau.a]
        self.weights = [float(weight) for weight in tableau.b]
        self.projection = Projection(grid, order) if equation.name == "navier_stokes" else None

    def __call__(self, state: Tensor) -> Tensor:
        """The state `dt` later."""
        for _ in range(self.substeps):
            state = self.substep(state)
        return state

    def substep(self, state: Tensor) -> Tensor:
        """One Runge–Kutta step."""
        slopes: list[Tensor] = []
        for row in self.rows:
            stage = sum(row) * self.dt / self.substeps
            slopes.append(self.tendency(self._advance(state, row, slopes), stage))
        return self._advance(state, self.weights, slopes)

    def tendency(self, state: Tensor, time: float = 0.0) -> Tensor:
        """The state's rate of change."""
        fields: Sequence[Tensor] = state.unbind(self.field_axis)
        fields = self.sides.pad(fields, time) if self.sides else fields
        now = {name: at_time(value, time) for name, value in self.coefficients.items()}
        rates = self.terms(self.differences, *fields, **now)
        stacked = torch.stack(list(rates), self.field_axis)
        return self.projection(stacked) if self.projection else stacked

    def rollout(self, state: Tensor, steps: int) -> Tensor:
        """`state` and the `steps` frames after it."""
        frames = [state]
        for _ in range(steps):
            frames.append(self(frames[-1]))
        return torch.stack(frames, 1)

    def _advance(self, state: Tensor, weights: list[float], slopes: list[Tensor]) -> Tensor:
        for weight, slope in zip(weights, slopes, strict=True):
            if weight:
                state = state.add(slope, alpha=weight * self.dt / self.substeps)
        return state


class PlainLoss:
    """The mean squared residual of a `PlainSolver`'s step, or of Crank–Nicolson's rule."""

    def __init__(
        self,
        equation: Equation,
        grid: Grid,
        dt: float,
        substeps: int = 1,
        order: int = 4,
        scheme: str = "rk4",
        scale: Sequence[float] | Tensor | None = None,
        tendency: Tendency | None = None,
    ) -> None:
        self.implicit = scheme == "crank_nicolson"
        explicit = "euler" if self.implicit else scheme
        self.solver = PlainSolver(equation, grid, dt, substeps, order, explicit, tendency)
        self.scale = None if scale is None else [float(divisor) for divisor in scale]
        margin = order // 2 * len(self.solver.weights) * substeps
        self.valid = [
            slice(margin if low == "interior" else 0, -margin if high == "interior" else None)
            for low, high in grid.boundary
        ]

    def __call__(self, before: Tensor, after: Tensor) -> Tensor:
        """The loss of pairs of states."""
        return self._mean_square(self.residual(before, after))

    def residual(self, before: Tensor, after: Tensor) -> Tensor:
        """How far `after` is from where the equation takes `before`."""
        if self.implicit:
            return self._trapezoid(after - before, *map(self.solver.tendency, (before, after)))
        return after - self.solver(before)

    def trajectory(self, frames: Tensor) -> Tensor:
        """The loss of all consecutive pairs of (batch, time, field, *space) frames."""
        frames = frames.transpose(0, 1)  # so that per-sample coefficients broadcast over time
        before, after = frames[:-1], frames[1:]
        if not self.implicit:
            return self(before, after)
        rates = self.solver.tendency(frames)
        return self._mean_square(self._trapezoid(after - before, rates[:-1], rates[1:]))

    def _trapezoid(self, change: Tensor, first_rate: Tensor, last_rate: Tensor) -> Tensor:
        return change.sub(first_rate + last_rate, alpha=self.solver.dt / 2)

    def _mean_square(self, residual: Tensor) -> Tensor:
        residual = residual[(..., *self.valid)]
        if self.scale is None:
            return residual.square().mean()
        fields = zip(residual.unbind(self.solver.field_axis), self.scale, strict=True)
        return torch.stack([field.square().mean() / divisor**2 for field, divisor in fields]).mean()


class Projection:
    """Removes the divergent part of a periodic 2-D vector field, as the differences see it."""

    def __init__(self, grid: Grid, order: int) -> None:
        cycles = [
            torch.fft.fftfreq(grid.shape[0], dtype=torch.float64)[:, None],
            torch.fft.rfftfreq(grid.shape[1], dtype=torch.float64),
        ]
        symbols = [
            sum(2 * w * torch.sin(2 * math.pi * k * f) for k, w in enumerate(FIRST[order], 1)) / h
            for f, h in zip(cycles, grid.spacing, strict=True)
        ]
        gradient = torch.stack(torch.broadcast_tensors(*symbols))
        length = gradient.norm(dim=0)
        self.direction = torch.where(length > 1e-9 * length.max(), gradient / length, 0.0)

    def __call__(self, vector: Tensor) -> Tensor:
        """The part of `vector` without divergence."""
        self.direction = direction = self.direction.to(vector)
        modes = torch.fft.rfft2(vector)
        divergent = direction * (direction * modes).sum(-3, keepdim=True)
        return torch.fft.irfft2(modes - divergent, vector.shape[-2:])
