"""Refusing at once a training that could not fit in memory, such as one with a mistyped size.

The estimates lie below the measured peaks, so nothing that would fit is refused.
"""

import math
import os
from typing import Any

import torch

from rplpo_fast.methods.settings import AssimilationSettings, Encoder, Fno
from rplpo_fast.nn.solver import Solver
from rplpo_fast.training.processes import choose_device

INTERPOLATION = 64  # float32 values for each cell, while the weights of its sensors are found


def check_memory(settings: Any, solver: Solver, samples: int) -> None:
    """Raise if training on so many histories or scenarios needs more than the device has."""
    device = choose_device(settings.device)
    if device.type == "cuda":
        held = torch.cuda.get_device_properties(device).total_memory
    elif hasattr(os, "sysconf"):
        held = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    else:
        return
    if (needed := least_bytes(settings, solver, samples)) > held:
        cells = " × ".join(map(str, solver.grid.shape))
        raise ValueError(
            f"{settings.method} with these settings needs over {needed / 2**30:,.0f} GiB on "
            f"{cells} cells, and {device} has {held / 2**30:.0f}; check the grid's shape, or lower "
            "batch_size, pieces or the networks' sizes"
        )


def count_histories(readings: Any, history: int) -> int:
    """How many histories with a frame after them lie end to end in (trajectory, time, ...) data."""
    return torch.as_tensor(readings).shape[:2].numel() // (history + 1) or 1


def least_bytes(settings: Any, solver: Solver, samples: int) -> int:
    shape, fields = solver.grid.shape, len(solver.fields)
    batch = math.ceil(min(settings.batch_size, samples) / int(os.environ.get("WORLD_SIZE", 1)))
    for_each_cell, weights = INTERPOLATION, 0
    if isinstance(settings, AssimilationSettings):  # fitted frames with gradients; the modes
        for_each_cell += 3 * fields * (settings.history + 1) * min(settings.pieces, samples)
        weights = 3 * fields * max(shape) ** 2
    if isinstance(settings, Fno):  # real and imaginary parts, each with a gradient and two moments
        weights = 8 * settings.layers * settings.width**2 + 4 * settings.width * settings.head
    if isinstance(settings, Encoder) or settings.method == "pino":  # `fno` runs on the sensors
        for_each_cell += 2 * batch * (settings.width * settings.layers + settings.head)
    if isinstance(settings, Encoder):
        weights += 72 * settings.blocks * settings.channels**2
        if settings.encoder == "unet":
            for_each_cell += 8 * batch * settings.channels * settings.blocks
    return 4 * (for_each_cell * math.prod(shape) + weights)
