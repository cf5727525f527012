"""Solving a preset from random starts, and keeping only the trajectories that stay sound."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from rplpo_fast.data.dataset import Dataset
from rplpo_fast.data.presets import DT, PRESETS, Preset
from rplpo_fast.data.seeds import seed_of
from rplpo_fast.nn.solver import Solver
from rplpo_fast.pde.grid import Grid

COUNTS = {"train": 300, "unlabelled": 100, "validation": 30, "test": 50}
MOST_BYTES = 16 * 2**30  # a data set is held in memory
BATCH_VALUES = 2**23
BLOW_UP = 1e3  # times the start's largest value
SPARE_DRAWS = 10


class _TooFewSubsteps(Exception):
    """With the number that is needed."""


def generate(
    preset: str,
    *,
    counts: Mapping[str, int] | None = None,
    resolution: int | None = None,
    frames: int = 14,
    seed: int = 0,
    device: str | torch.device = "cpu",
) -> Dataset:
    """Solve a preset system from random starts, on the periodic unit square.

    It is solved in float64 and kept in float32, with frames 0.01 apart. A trajectory that blows up
    or runs dry is drawn again, and `attributes["redrawn"]` says how many were.

    Args:
        preset: "burgers", "wave", "nse", "lswe", "nswe" or "nse-incompressible".
        counts: trajectories in any of the splits train (300), unlabelled (100), validation (30)
            and test (50).
        resolution: cells a side; by default 32, or 41 for "wave".
        frames: in each trajectory.
        seed: gives the same starts at every resolution.
        device: where to solve. The result is on the CPU.

    Returns:
        An `rf.Dataset` whose states are (trajectory, frames, field, resolution, resolution).

    Raises:
        ValueError: if the data could exceed 16 GiB, or most draws blow up.

    Examples:
        >>> import rplpo_fast as rf
        >>> data = rf.generate("burgers", counts={"train": 4}, resolution=8)
        >>> data.states("train").shape, data.solver.dt
        (torch.Size([4, 14, 1, 8, 8]), 0.01)
    """
    if preset not in PRESETS:
        raise ValueError(f"unknown preset {preset!r}; choose from {', '.join(PRESETS)}")
    system, counts = PRESETS[preset], {**COUNTS, **(counts or {})}
    size = system.resolution if resolution is None else resolution
    check_request(counts, frames, size, seed)
    grid = Grid((size, size), extent=(1.0, 1.0), boundary="periodic")
    substeps = 1
    while True:  # one number of substeps, which the file records, must serve every frame
        solver = Solver(system.equation(grid), grid, DT, substeps=substeps).to(device)
        try:
            solved = {
                split: _solve(system, solver, counts[split], frames, seed_of(seed, key), device)
                for key, split in enumerate(COUNTS)
                if counts[split]
            }
            break
        except _TooFewSubsteps as shortfall:
            (substeps,) = shortfall.args
    splits = {split: {"states": states} for split, (states, _) in solved.items()}
    redrawn = sum(failures for _, failures in solved.values())
    return Dataset(solver.cpu(), splits, {"preset": preset, "seed": seed, "redrawn": redrawn})


def check_request(counts: Mapping[str, int], frames: int, size: int, seed: int) -> None:
    """Refuse what could not be generated, before any of it is."""
    if size < 1:
        raise ValueError(f"the resolution must be at least 1, not {size}")
    if set(counts) != set(COUNTS) or min(counts.values()) < 0 or not any(counts.values()):
        raise ValueError(
            f"the splits are {', '.join(COUNTS)}; none may be negative, nor all empty: {counts}"
        )
    if frames < 2 or seed < 0:
        raise ValueError(f"frames must be at least 2 and seed at least 0, not {frames} and {seed}")
    needed = sum(counts.values()) * frames * 3 * size**2 * 4
    if needed > MOST_BYTES:
        raise ValueError(
            f"these data could take {needed / 2**30:.0f} GiB, and the limit is "
            f"{MOST_BYTES // 2**30}; ask for fewer trajectories, frames or cells"
        )


@torch.no_grad()
def _solve(
    system: Preset, solver: Solver, count: int, frames: int, seed: int, device: Any
) -> tuple[Tensor, int]:
    """`count` sound trajectories, and the number of others that were drawn on the way."""
    generator = torch.Generator().manual_seed(seed)  # so that no split depends on another's size
    states = torch.empty(count, frames, len(solver.fields), *solver.grid.shape, dtype=torch.float32)
    batch = max(1, BATCH_VALUES // states[0].numel())
    kept = failures = 0
    while kept < count:
        draws = min(batch, count - kept)
        starts = torch.stack([system.start(solver.grid, generator) for _ in range(draws)])
        starts = starts.to(device)
        _check_substeps(solver, starts)
        solved = solver.rollout(starts, frames - 1)
        is_sound = _is_sound(solved, system.depth)
        sound = solved if is_sound.all() else solved[is_sound]
        _check_substeps(solver, sound.flatten(0, 1))
        states[kept : kept + len(sound)] = sound
        kept, failures = kept + len(sound), failures + draws - len(sound)
        if failures > count + SPARE_DRAWS:
            raise ValueError(
                f"{failures} of {kept + failures} trajectories blew up or ran dry within "
                f"{frames} frames; ask for fewer frames or a higher resolution"
            )
    return states, failures


def _check_substeps(solver: Solver, states: Tensor) -> None:
    needed = solver.stable_substeps(states) if len(states) else 1
    if needed > int(solver.substeps):
        raise _TooFewSubsteps(needed)


def _is_sound(trajectories: Tensor, depth: int | None) -> Tensor:
    frames = trajectories.flatten(2)
    peaks = torch.maximum(frames.amax(2), -frames.amin(2))
    sound = (peaks <= BLOW_UP * peaks[:, :1]).all(1)  # false for NaN too
    if depth is not None:
        sound &= trajectories[:, :, depth].amin((1, 2, 3)) > 0
    return sound
