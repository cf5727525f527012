"""A tiny system and tiny networks, shared by the tests of training."""

import functools
import resource
from contextlib import contextmanager

import torch

import rplpo_fast as rf
from rplpo_fast.data.random_fields import random_field

GRID = rf.Grid((12, 12), extent=(1.0, 1.0), boundary="periodic")
SENSORS = rf.Sensors.regular(GRID, stride=2)
TINY = {
    "epochs": 2,
    "batch_size": 6,
    "run_length": 2,
    "channels": 4,
    "multipliers": (1,),
    "blocks": 1,
    "width": 4,
    "modes": 3,
    "layers": 1,
    "head": 8,
    "device": "cpu",
}
PAPER = {"algorithm": "paper", "residual_scale": "change"}  # with the baselines' scale
TAUGHT = {"lessons": 3, "teacher_epochs": 1, "local_width": 4}
TINY_FLAGS = [
    f"--{key.replace('_', '-')}={value}" for key, value in (TINY | {"multipliers": 1}).items()
]


def wave_solver(c=1.0, backend="auto"):
    return rf.Solver(rf.equations.wave(c=c), GRID, dt=0.02, substeps=1, backend=backend)


@functools.cache
def wave_states(count=8, frames=8, seed=0):
    """Waves about a level of 5, so that a slip in units shows."""
    phi = 5 + random_field(GRID, count, torch.Generator().manual_seed(seed), length=0.2).float()
    return wave_solver().rollout(torch.stack([phi, 0 * phi], 1), frames - 1)


def wave_readings(count=8, frames=8, seed=0):
    return SENSORS(wave_states(count, frames, seed))


def tiny(method="rplpo", **changes):
    """The keywords of `rf.fit` for a run of a fraction of a second. RPLPO is the paper's."""
    settings = dict(TINY)
    if method == "fno":
        settings = {k: v for k, v in TINY.items() if k not in ("channels", "multipliers", "blocks")}
    if method == "rplpo":
        settings |= PAPER if changes.get("algorithm", "paper") == "paper" else TAUGHT
    if changes.get("algorithm") == "taught":  # whose own encoder has none
        del settings["multipliers"]
    data = {"readings": wave_readings(), "sensors": SENSORS, "solver": wave_solver()}
    return {**data, "method": method, **settings, **changes}


@contextmanager
def disk_with_room_for(size):
    """No file may grow past `size` bytes, which libraries meet as they do a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def assert_same_weights(first, second, **tolerances):
    tolerances = tolerances or {"rtol": 0, "atol": 0}
    torch.testing.assert_close(first.state_dict(), second.state_dict(), **tolerances)
