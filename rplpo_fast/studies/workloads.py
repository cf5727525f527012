"""Realistic inputs to measure on, for any system and any grid."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from rplpo_fast import equations
from rplpo_fast.data.presets import DT, PRESETS
from rplpo_fast.data.random_fields import random_field
from rplpo_fast.pde.equation import Equation
from rplpo_fast.pde.grid import Grid


@dataclass(frozen=True)
class System:
    """An equation with typical values. A larger grid covers a larger domain at the same spacing,
    so one step of `dt` is stable on all of them."""

    equation: Equation
    rest: tuple[float, ...]  # the value about which each field varies
    terrain: str | None = None  # a coefficient that is a field
    spacing: float = 1 / 32
    dt: float = DT

    def grid(self, shape: Sequence[int], boundary: Any = "periodic") -> Grid:
        """A grid of this system's spacing."""
        return Grid(tuple(shape), tuple(cells * self.spacing for cells in shape), boundary)

    def bind(self, grid: Grid, *samples: int, **like: Any) -> Equation:
        """The equation with its terrain, shared or one per sample, of a `device` and `dtype`."""
        if self.terrain is None:
            return self.equation
        terrain = _smooth(grid, samples, seed=1).to(**like)
        return self.equation(**{self.terrain: terrain})

    def frames(self, grid: Grid, batch: int, count: int, **like: Any) -> Tensor:
        """(batch, count, field, *space) smooth frames that differ a little, as predictions do."""
        fields = len(self.rest)
        rest = torch.tensor(self.rest).view(fields, *[1] * grid.ndim)
        start = rest + _smooth(grid, (batch, 1, fields), seed=2)
        return (start + 0.1 * _smooth(grid, (batch, count, fields), seed=3)).to(**like)

    def pair(self, grid: Grid, batch: int, **like: Any) -> tuple[Tensor, Tensor]:
        """States before and after a step, both in need of a gradient."""
        before, after = self.frames(grid, batch, 2, **like).unbind(1)
        return before.contiguous().requires_grad_(), after.contiguous().requires_grad_()


def _smooth(grid: Grid, leading: tuple[int, ...], seed: int) -> Tensor:
    """Random fields that float32 holds exactly, so that both types can be given the same inputs."""
    generator = torch.Generator().manual_seed(seed)
    fields = random_field(grid, math.prod(leading), generator, std=0.1)
    return fields.reshape(*leading, *grid.shape).float()


SYSTEMS = {
    "burgers": System(PRESETS["burgers"].system, (0,)),
    "wave": System(PRESETS["wave"].system, (0, 0)),
    "nse": System(PRESETS["nse"].system, (0, 0, 0)),
    "lswe": System(PRESETS["lswe"].system, (0, 0, 100)),
    "nswe": System(PRESETS["nswe"].system, (0, 0, 1), "bottom"),
    "nswe-conservative": System(
        equations.nonlinear_shallow_water(g=1.0, nu=0.002, f=1.46e-4), (0, 0, 1), "bottom"
    ),
    "nse-incompressible": System(PRESETS["nse-incompressible"].system, (0, 0)),
    "basin": System(equations.shallow_water(g=9.81), (2, 0, 0), "bed", spacing=10 / 48),
}


def with_gradients(
    function: Callable[..., Tensor], *inputs: Tensor, parameters: Sequence[Tensor] = ()
) -> Callable[[], tuple[Tensor, ...]]:
    """A call that gives `function`'s scalar and its gradients by the inputs and parameters."""
    leaves = (*inputs, *parameters)

    def call() -> tuple[Tensor, ...]:
        value = function(*inputs)
        return value.detach(), *torch.autograd.grad(value, leaves)

    return call


def difference(results: Sequence[Tensor], expected: Sequence[Tensor]) -> float:
    """The largest relative L2 difference between two calls' results; NaN if any is."""
    pairs = zip(results, expected, strict=True)
    return torch.stack([(a.double() - b).norm() / b.norm() for a, b in pairs]).max().item()
