"""Checks of the arguments that the networks share."""

from collections.abc import Sequence

import torch
from torch import Tensor


def check_positive(**sizes: int) -> None:
    """Raise unless each named size is at least 1."""
    for name, size in sizes.items():
        if size < 1:
            raise ValueError(f"{name} must be at least 1, got {size}")


def periodic_axes(shape: Sequence[int], periodic: bool | Sequence[bool]) -> tuple[bool, ...]:
    """Return whether each axis of a 1-D to 3-D grid is periodic."""
    if not 1 <= len(shape) <= 3 or min(shape) < 1:
        raise ValueError(f"shape must hold one to three positive sizes, got {tuple(shape)}")
    axes = (periodic,) * len(shape) if isinstance(periodic, bool) else tuple(periodic)
    if len(axes) != len(shape):
        raise ValueError(f"periodic must be one bool or {len(shape)} of them, got {periodic}")
    return axes


def check_cells(cells: Tensor, shape: Sequence[int]) -> None:
    """Raise unless `cells` holds places on the grid as (sensor, axis), counted in cells."""
    if cells.shape[1:] != (len(shape),) or not len(cells):
        raise ValueError(f"cells must be shaped (sensor, {len(shape)}), got {tuple(cells.shape)}")
    if not ((cells > -1) & (cells < torch.tensor(shape))).all():
        raise ValueError(f"cells must lie inside the grid of shape {tuple(shape)}")


def check_batch(batch: Tensor, sample_shape: Sequence[int], axes: str) -> None:
    """Raise unless `batch` is a batch of samples of that shape, whose axes are named `axes`."""
    if batch.shape[1:] != tuple(sample_shape):
        sizes = ", ".join(map(str, sample_shape))
        raise ValueError(f"expected (batch, {axes}) = (batch, {sizes}), got {tuple(batch.shape)}")
