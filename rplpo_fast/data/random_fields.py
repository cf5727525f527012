"""Gaussian random fields that are the same function of position at every resolution."""

import math

import torch
from torch import Tensor

from rplpo_fast.pde.grid import Grid

REACH = 1.6  # frequencies above this over the length carry less than 1e-21 of the variance


def random_field(
    grid: Grid,
    count: int,
    generator: torch.Generator,
    length: float = 0.1,
    std: float = 0.23,
    derivative: int | None = None,
) -> Tensor:
    """Draw (count, x, y) periodic fields in float64, with the kernel std² exp(-r² / 2 length²).

    `length` is a fraction of each axis. With `derivative`, the same draw gives the fields' exact
    derivative along that axis. The first fields do not depend on how many follow.
    """
    highest = math.ceil(REACH / length)
    frequencies = torch.arange(-highest, highest + 1, dtype=torch.float64)
    variances = torch.exp(-2 * (math.pi * length * frequencies) ** 2)
    amplitudes = (variances / variances.sum()).sqrt()
    shape = [len(frequencies)] * grid.ndim
    fields = torch.empty(count, *shape, dtype=torch.complex128)
    for field in fields:
        field.normal_(generator=generator)
    for axis, points in enumerate(grid.coordinates()):
        wavenumbers = 2j * math.pi * frequencies[:, None] / grid.extent[axis]
        waves = amplitudes[:, None] * torch.exp(wavenumbers * (points - grid.origin[axis]))
        fields = torch.tensordot(
            fields, waves * wavenumbers if axis == derivative else waves, ([1], [0])
        )
    return math.sqrt(2) * std * fields.real
