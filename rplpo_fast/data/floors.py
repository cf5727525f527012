"""The floor under a depth, which turns it into a surface."""

import torch
from torch import Tensor

from rplpo_fast.nn.solver import Solver
from rplpo_fast.pde.equation import Equation
from rplpo_fast.pde.grid import Grid
from rplpo_fast.pde.series import Series

#: The coefficients that give a floor, each with the sign that makes it an elevation.
FLOORS = {"bed": 1, "bottom": -1}


def elevation(equation: Equation, grid: Grid) -> Tensor | None:
    """(sample, *grid) in float64, if the equation has a fixed floor under a field `h`."""
    parts = [
        FLOORS[name] * torch.as_tensor(value, dtype=torch.float64).detach().cpu()
        for name, value in equation.coefficients.items()
        if name in FLOORS and "h" in equation.fields and not isinstance(value, Series)
    ]
    flat = torch.zeros(grid.shape, dtype=torch.float64)
    return sum(parts, flat).reshape(-1, *grid.shape) if parts else None


def floors(solver: Solver) -> Tensor:
    """(field, *grid) in float64: the bed's elevation under a field `h`, and 0 for the others."""
    below = torch.zeros(len(solver.fields), *solver.grid.shape, dtype=torch.float64)
    if (floor := elevation(solver.equation, solver.grid)) is not None:
        below[solver.fields.index("h")] = floor
    return below
