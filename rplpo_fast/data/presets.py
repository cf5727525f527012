"""The RPLPO paper's systems on the periodic unit square, with their coefficients and starts."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Generator, Tensor

from rplpo_fast import equations
from rplpo_fast.data.random_fields import random_field
from rplpo_fast.pde.equation import Equation
from rplpo_fast.pde.grid import Grid

DT = 0.01
BOTTOM_SEED = 2  # errors vary by half between bottoms, so every data set has this one
LEAST_START_DEPTH = 0.1


@dataclass(frozen=True)
class Preset:
    """A system, and a draw of one (field, x, y) state to start from.

    `depth` is the number of a field that must stay positive.
    """

    system: Equation
    start: Callable[[Grid, Generator], Tensor]
    resolution: int = 32
    depth: int | None = None

    def equation(self, grid: Grid) -> Equation:
        """The system with its bottom on that grid, if it has one."""
        has_bottom = "bottom" in self.system.coefficient_names
        return self.system(bottom=bottom(grid)) if has_bottom else self.system


def bottom(grid: Grid) -> Tensor:
    """The nonlinear shallow water's bottom, as depth below the datum."""
    return random_field(grid, 1, Generator().manual_seed(BOTTOM_SEED))[0]


def _at_rest(*levels: float, random: int = -1) -> Callable[[Grid, Generator], Tensor]:
    """Each field is level, but for a random field added to one."""

    def start(grid: Grid, generator: Generator) -> Tensor:
        state = torch.tensor(levels, dtype=torch.float64).view(-1, 1, 1).repeat(1, *grid.shape)
        state[random] += random_field(grid, 1, generator)[0]
        return state

    return start


def _deep_enough(grid: Grid, generator: Generator) -> Tensor:
    while True:
        state = _at_rest(0, 0, 1)(grid, generator)
        if state[-1].min() >= LEAST_START_DEPTH:
            return state


def _swirl(grid: Grid, generator: Generator) -> Tensor:
    """The curl of one random stream function."""
    twin = generator.clone_state()
    along_y = random_field(grid, 1, generator, length=0.15, std=0.1, derivative=1)
    along_x = random_field(grid, 1, twin, length=0.15, std=0.1, derivative=0)
    return torch.cat([along_y, -along_x])


PRESETS = {
    "burgers": Preset(equations.burgers(nu=0.01), _at_rest(0)),
    "wave": Preset(equations.wave(c=1.0), _at_rest(0, 0, random=0), resolution=41),
    "nse": Preset(equations.artificial_compressibility(nu=0.01, beta=1.0), _at_rest(0, 0, 0)),
    "lswe": Preset(equations.linear_shallow_water(g=0.01, depth=100.0, f=1.0), _at_rest(0, 0, 100)),
    "nswe": Preset(
        equations.rplpo_shallow_water(g=1.0, nu=0.002, f=1.46e-4), _deep_enough, depth=2
    ),
    "nse-incompressible": Preset(equations.navier_stokes(nu=0.01), _swirl),
}
