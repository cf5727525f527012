"""Orthonormal waves that meet a grid's boundaries, in which a smooth state has few large terms."""

import math

import torch
from torch import Tensor, nn

from rplpo_fast.nn.solver import Solver
from rplpo_fast.pde.boundary import Dirichlet, Rule, rule_for
from rplpo_fast.pde.series import Series
from rplpo_fast.plans.rules import TracedValue, normal_axes
from rplpo_fast.stencil.graph import TIME, walk


class Modes(nn.Module):
    """Transforms between states (batch, field, *grid) and amplitudes (batch, mode).

    Attributes:
        wavenumber: each mode's, in waves along the grid's longest side.
    """

    wavenumber: Tensor

    def __init__(self, solver: Solver) -> None:
        super().__init__()
        grid = solver.grid
        self.shape = (len(solver.fields), *grid.shape)
        squares = torch.zeros(self.shape)
        for axis, extent in enumerate(grid.extent):
            by_field = [waves_along(solver, field, axis) for field in solver.fields]
            waves, counts = (torch.stack(part).float() for part in zip(*by_field, strict=True))
            self.register_buffer(f"waves{axis}", waves, persistent=False)
            along = [-1 if other == axis else 1 for other in range(grid.ndim)]
            squares += (counts * max(grid.extent) / extent).view(len(counts), *along) ** 2
        self.register_buffer("wavenumber", squares.sqrt().flatten(), persistent=False)

    def states(self, amplitudes: Tensor) -> Tensor:
        return self._transform(amplitudes.unflatten(1, self.shape), "bfir,fij->bfrj")

    def amplitudes(self, states: Tensor) -> Tensor:
        return self._transform(states, "bfir,fji->bfrj").flatten(1)

    def _transform(self, values: Tensor, product: str) -> Tensor:
        """Transform the first axis of space and move it last, once for each axis."""
        for axis, size in enumerate(self.shape[1:]):
            values = values.reshape(len(values), self.shape[0], size, -1)
            values = torch.einsum(product, values, self.get_buffer(f"waves{axis}"))
        return values.reshape(-1, *self.shape)


def waves_along(
    solver: Solver, field: str, axis: int, most: int | None = None
) -> tuple[Tensor, Tensor]:
    """A field's (wave, point) along an axis, or the `most` longest; and the periods in each."""
    size = solver.grid.shape[axis]
    index = torch.arange(size, dtype=torch.float64)
    if solver.grid.periodic[axis]:  # Hartley's waves: the real form of Fourier's
        counts, phase, points = torch.where(2 * index > size, index - size, index), 1 / 8, index
    else:
        normal = axis in normal_axes(solver.equation, field)
        low, high = (_is_held(rule, field, normal) for rule in solver.grid.boundary[axis])
        counts, phase, points = index / 2 + (low + high) / 4, low / 4, index + 0.5
    counts = counts[counts.abs().argsort(stable=True)[:most].sort().values]
    waves = torch.cos(2 * math.pi * (counts[:, None] * points / size - phase))
    return nn.functional.normalize(waves), counts


def _is_held(rule: Rule, field: str, normal: bool) -> bool:
    """Whether a field has the same value on this side in every state."""
    rule = rule_for(rule, field)
    if not isinstance(rule, Dirichlet):
        return normal and rule == "wall"
    moves = isinstance(rule.value, TracedValue) and TIME in set(walk([rule.value.expression]))
    return not (moves or isinstance(rule.value, Series))
