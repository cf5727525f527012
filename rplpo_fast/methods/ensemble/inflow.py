"""The shapes of what may come in unannounced, through the sides that are not walls."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from rplpo_fast.methods.ensemble.perturbations import STEEPNESS, Bounds
from rplpo_fast.pde.grid import Grid

PROBE = 0.1  # of a field's variation
FILLED = 0.6  # of a frame's reach: the deviation of a ridge that holds what came in meanwhile


def open_sides(grid: Grid) -> list[tuple[int, bool]]:
    """The axis of each, and whether it is the high side."""
    return [
        (axis, bool(high))
        for axis, rules in enumerate(grid.boundary)
        for high, rule in enumerate(rules)
        if rule not in ("wall", "periodic")
    ]


@torch.no_grad()
def inflow_patterns(model: Any, step: Callable[[Tensor], Tensor]) -> Tensor:
    """(pattern, field, *grid): what a frame's draws add beside each open side.

    A measured scalar, such as a depth, brings the flow with which it moves inwards as a wave.
    """
    solver, rest = model.solver, model.rest
    vectors = [[solver.fields.index(name) for name in vector] for vector in solver.equation.vectors]
    patterns = [rest.new_zeros(0, *rest.shape)]
    for axis, high in open_sides(solver.grid):
        grid, length = solver.grid, float(model.inflow_length)
        reach = _reach(step, rest, PROBE * model.variation, grid, axis)
        width = max(model.spacing / 4, grid.spacing[axis], FILLED * reach)
        ridges = _ridges(grid, axis, high, width, model.spacing, length).to(rest)
        ridges *= Bounds(solver).wet(rest[None])[0].amin(0)
        for field in model.inflow_error.nonzero()[:, 0].tolist():
            pattern = rest.new_zeros(len(ridges), *rest.shape)
            pattern[:, field] = model.inflow_error[field] * ridges
            if len(vectors) == 1 and field not in vectors[0]:
                flow, probe = vectors[0][axis], PROBE * model.variation[field] * ridges[0]
                carried = _flow_of_a_wave(step, rest, probe, field, flow)
                pattern[:, flow] = (-1) ** high * carried * pattern[:, field]
            patterns.append(pattern)
    return torch.cat(patterns)


def _ridges(
    grid: Grid, normal: int, high: bool, width: float, spacing: float, length: float
) -> Tensor:
    """(ridge, *grid), of a total variance of about 1 at the side.

    They vary along it over `length`, and no faster than gauges `spacing` apart could tell.
    """
    ridges = torch.ones(1, dtype=torch.float64)
    for axis, points in enumerate(grid.coordinates()):
        extent, places = grid.extent[axis], points - grid.origin[axis]
        if axis == normal:
            distance = (places - high * extent) / width
            along = torch.exp(-distance.square().clamp(max=30) / 2)[None]
        else:
            k = math.pi / extent * torch.arange(math.ceil(extent / spacing))[:, None]
            sizes = (1 + (k * length) ** 2) ** -STEEPNESS * (1 + (k > 0))
            along = (sizes / sizes.sum()).sqrt() * torch.cos(k * places)
        ridges = torch.einsum("a...,bx->ab...x", ridges, along).flatten(0, 1)
    return ridges


def _reach(
    step: Callable[[Tensor], Tensor], rest: Tensor, sizes: Tensor, grid: Grid, axis: int
) -> float:
    """How far along an axis a disturbance in the middle of the grid goes in a frame."""
    places = grid.coordinates()[axis].to(rest).view(-1, *[1] * (grid.ndim - 1 - axis))
    distance, sizes = places - places.mean(), sizes.view(-1, *[1] * grid.ndim)
    hump = torch.exp(-(distance / grid.spacing[axis]).square().clamp(max=30) / 2)
    still, raised = step(torch.stack([rest, rest + sizes * hump]))
    energy = ((raised - still) / sizes).square()
    return float(((energy * distance**2).sum() / energy.sum()).sqrt().nan_to_num(0, 0))


def _flow_of_a_wave(
    step: Callable[[Tensor], Tensor], rest: Tensor, probe: Tensor, field: int, flow: int
) -> float:
    """For each unit of a field, by how much each of the two stirs the other; 0 if one cannot."""
    states = rest.repeat(3, *[1] * rest.ndim)
    states[1, field] += probe
    states[2, flow] += probe
    still, raised, pushed = step(states)
    ratio = float((raised - still)[flow].norm() / (pushed - still)[field].norm())
    return math.sqrt(ratio) if math.isfinite(ratio) else 0.0
