"""Refusing at once a training that could not fit in memory, such as one with a mistyped size.

The estimates are a third to two thirds of the measured peaks.
"""

import math
import os
from typing import Any

import torch

from rplpo_fast.methods.settings import (
    AssimilationSettings,
    Encoder,
    Ensemble,
    Fno,
    FnoSettings,
    RplpoSettings,
)
from rplpo_fast.training.processes import choose_device

INTERPOLATION = 64  # float32 values for each cell, while the weights of its sensors are found
TEACHERS_FITS = 64


def check_memory(settings: Any, shape: tuple[int, ...], fields: int, samples: int) -> None:
    """Raise if training on so many pairs or scenarios needs more than the device has."""
    device = choose_device(settings.device)
    if device.type == "cuda":
        held = torch.cuda.get_device_properties(device).total_memory
    elif hasattr(os, "sysconf"):
        held = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    else:
        return
    if (needed := least_bytes(settings, shape, fields, samples)) > held:
        cells = " × ".join(map(str, shape))
        raise ValueError(
            f"{settings.method} with these settings needs over {needed / 2**30:,.0f} GiB on "
            f"{cells} cells, and {device} has {held / 2**30:.0f}; check the grid's shape, or lower "
            "members, batch_size, pieces or the networks' sizes"
        )


def count_pairs(readings: Any, history: int) -> int:
    """How many histories of (trajectory, time, ...) data have a frame after them."""
    shape = [*torch.as_tensor(readings).shape, 0, 0]
    return max(shape[0] * (shape[1] - history), 1)


def least_bytes(settings: Any, shape: tuple[int, ...], fields: int, samples: int) -> int:
    if isinstance(settings, Ensemble):  # copies of the members, and the solver's stages
        return 4 * 6 * settings.members * fields * math.prod(shape)
    batch = math.ceil(min(settings.batch_size, samples) / int(os.environ.get("WORLD_SIZE", 1)))
    for_each_cell, weights = INTERPOLATION, 0  # each weight has a gradient and two moments
    if isinstance(settings, AssimilationSettings):  # fitted frames with gradients; the modes
        for_each_cell += 3 * fields * (settings.history + 1) * min(settings.pieces, samples)
        weights = fields * max(shape) ** 2
    if isinstance(settings, Fno):
        weights = settings.width * (2 * settings.layers * settings.width + settings.head)
    if isinstance(settings, Fno) and not isinstance(settings, FnoSettings):  # on the whole grid
        for_each_cell += 3 * batch * (settings.width * settings.layers + settings.head)
        modes = math.prod(min(2 * settings.modes, size) for size in shape)
        weights += modes * settings.layers * settings.width**2
    if isinstance(settings, Encoder):
        weights += 36 * settings.blocks * settings.channels**2
        if settings.encoder == "unet":
            for_each_cell += 24 * batch * settings.channels * settings.blocks
    if isinstance(settings, RplpoSettings) and settings.algorithm == "taught":  # the teacher's fits
        for_each_cell += 3 * fields * (settings.history + 1) * min(TEACHERS_FITS, samples)
    return 4 * (for_each_cell * math.prod(shape) + 4 * weights)
