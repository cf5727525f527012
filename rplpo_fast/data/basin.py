"""Scenarios in a walled basin: a hump of water, released from rest over an uneven bed."""

import dataclasses
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from rplpo_fast import equations
from rplpo_fast.data.dataset import Dataset
from rplpo_fast.data.generate import check_request
from rplpo_fast.nn.solver import Solver
from rplpo_fast.pde.grid import Grid

SIDE, DEPTH, GRAVITY, DT = 10.0, 2.0, 9.81, 0.05  # metres and seconds
FAMILIES = ("flat", "hill", "ridge", "two hills")
COUNTS = {"train": 56, "unlabelled": 240, "validation": 12, "test": 12}


def generate_basin(
    *,
    resolution: int = 48,
    frames: int = 11,
    seed: int = 0,
    device: str | torch.device = "cpu",
    counts: Mapping[str, int] | None = None,
    refinement: int = 4,
) -> Dataset:
    """Draw scenarios, solve them `refinement` times finer, and average onto `resolution`² cells.

    Each split holds `states`, `bed` and `family`; unlabelled scenarios have only frame 0. The
    families take turns, and a scenario depends only on the seed, its split and its number.
    """
    counts = {**COUNTS, **(counts or {})}
    check_request(counts, frames, resolution, seed)
    if counts["train"] < 1 or refinement < 1:
        raise ValueError("the basin needs a training scenario, and a refinement of at least 1")
    equation = equations.shallow_water(g=GRAVITY, min_depth=DEPTH / 10)
    grid = Grid((resolution, resolution), (SIDE, SIDE), boundary="wall")
    fine = dataclasses.replace(grid, shape=(refinement * resolution,) * 2)
    fine_solver = Solver(equation, fine, DT, order=2)
    splits = {}
    for key, (split, count) in enumerate(counts.items()):
        steps = 0 if split == "unlabelled" else frames - 1
        scenarios = [
            _solve_scenario(fine_solver, (seed, key, number), steps, refinement, device)
            for number in range(count)
        ]
        if scenarios:
            states, beds = map(torch.stack, zip(*scenarios, strict=True))
            family = torch.arange(count) % len(FAMILIES)
            splits[split] = {"states": states, "bed": beds, "family": family}
    attributes = {"preset": "basin", "seed": seed, "refinement": refinement, "families": FAMILIES}
    return Dataset(Solver(equation, grid, DT, order=2), splits, attributes)


def _solve_scenario(
    solver: Solver,
    key: tuple[int, int, int],
    steps: int,
    refinement: int,
    device: str | torch.device,
) -> tuple[Tensor, Tensor]:
    """Return one scenario's frames and bed, averaged over blocks of the solver's cells."""
    random = np.random.default_rng(key)
    points = torch.stack(torch.meshgrid(*solver.grid.coordinates(), indexing="ij"), dim=-1)
    bed = _bed(FAMILIES[key[-1] % len(FAMILIES)], points, random)
    hump = _mound(points, random, heights=(0.07, 0.21), widths=(0.7, 1.25))
    start = torch.stack([DEPTH + hump - bed, torch.zeros_like(bed), torch.zeros_like(bed)])
    frames = start[None].to(device)
    if steps:
        frames = solver.rollout(frames, steps, bed=bed.to(device))[0]
    if not (frames.isfinite().all() and (frames[:, 0] > 0).all()):
        raise ValueError(f"scenario {key[-1]} blew up; use fewer frames or a higher resolution")
    return _coarsen(frames, refinement), _coarsen(bed[None], refinement)[0]


def _bed(family: str, points: Tensor, random: np.random.Generator) -> Tensor:
    bed = torch.zeros_like(points[..., 0])
    for _ in range({"flat": 0, "two hills": 2}.get(family, 1)):
        bed += _mound(points, random, (0.2, 0.6), (0.8, 1.5), ridge=family == "ridge")
    return bed


def _mound(
    points: Tensor,
    random: np.random.Generator,
    heights: tuple[float, float],
    widths: tuple[float, float],
    ridge: bool = False,
) -> Tensor:
    """A Gaussian about a point in the basin's middle half, or about a line through that point."""
    height, width = random.uniform(*heights), random.uniform(*widths)
    offsets = points - torch.tensor(random.uniform(SIDE / 4, 3 * SIDE / 4, size=2))
    if ridge:
        angle = random.uniform(0, np.pi)
        offsets = offsets @ torch.tensor([[np.cos(angle)], [np.sin(angle)]])
    return height * torch.exp(-offsets.square().sum(-1) / (2 * width**2))


def _coarsen(values: Tensor, refinement: int) -> Tensor:
    return functional.avg_pool2d(values, refinement).float().cpu()
