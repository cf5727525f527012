"""The floor under a depth, which turns it into a surface."""

import torch
from torch import Tensor

from rplpo_fast.data.recorded import FLOORS
from rplpo_fast.nn.solver import Solver


def floors(solver: Solver) -> Tensor:
    """(field, *grid) in float64: the bed's elevation under a field `h`, and 0 for the others."""
    below = torch.zeros(len(solver.fields), *solver.grid.shape, dtype=torch.float64)
    for name, value in solver.equation.coefficients.items():
        if name in FLOORS and "h" in solver.fields and isinstance(value, float | Tensor):
            depth = below[solver.fields.index("h")]
            depth[None, None] += FLOORS[name] * torch.as_tensor(value).detach().cpu()
    return below
