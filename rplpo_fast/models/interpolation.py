"""Moving readings from scattered sensors onto the grid."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor, nn
from torch.nn import functional

from rplpo_fast.models.arguments import check_batch, check_cells

NEIGHBOURS = 16
KERNEL_LENGTH = 0.8  # in mean sensor spacings
NUGGET = 1e-3  # keeps the weights small where sensors cluster
CELLS_PER_SOLVE = 4096  # bounds the memory that the weights of a large grid take to find
CHANGE_GAIN = 5.0  # consecutive frames differ by a small part of a standardised field's spread


class Interpolation(nn.Module):
    """Spreads a history of readings over the grid: each cell weighs its nearest sensors.

    The weights start as those of ordinary kriging, and are parameters if `learned`.
    """

    neighbours: Tensor
    weights: Tensor

    def __init__(
        self, shape: Sequence[int], cells: Tensor, periodic: Sequence[bool], *, learned: bool
    ) -> None:
        super().__init__()
        cells = torch.as_tensor(cells).cpu()
        check_cells(cells, shape)
        self.shape, self.sensors = tuple(shape), len(cells)
        neighbours, offsets = _nearest_sensors(shape, cells, periodic)
        spacing = (math.prod(shape) / len(cells)) ** (1 / len(shape))
        scaled = (offsets / (KERNEL_LENGTH * spacing)).split(CELLS_PER_SOLVE)
        weights = torch.cat([_kriging_weights(part) for part in scaled])
        weights = weights.to(torch.get_default_dtype())
        # Saved with the weights, since another SciPy may break ties in distance differently.
        self.register_buffer("neighbours", neighbours)
        if learned:
            self.weights = nn.Parameter(weights)
        else:
            self.register_buffer("weights", weights)

    def forward(self, readings: Tensor) -> Tensor:
        """Map (batch, channel, sensor) to (batch, channel, *shape)."""
        by_sensor = readings.flatten(0, 1).T.to(self.weights.dtype).contiguous()
        # A weighted bag never holds the (batch, channel, cell, neighbour) gather in memory.
        by_cell = functional.embedding_bag(
            self.neighbours, by_sensor, per_sample_weights=self.weights, mode="sum"
        )
        return by_cell.T.reshape(*readings.shape[:2], *self.shape)

    def of_history(self, readings: Tensor, history: int, fields: int) -> Tensor:
        """Interpolate the latest frame (the first `fields` channels) and the changes up to it.

        Frames are nearly alike, and what the sensors miss shows only in their differences.
        """
        check_batch(readings, (history, fields, self.sensors), "history, field, sensor")
        channels = torch.cat([readings[:, -1:], CHANGE_GAIN * readings.diff(dim=1)], dim=1)
        return self(channels.flatten(1, 2))


def _nearest_sensors(
    shape: Sequence[int], cells: Tensor, periodic: Sequence[bool]
) -> tuple[Tensor, Tensor]:
    """Return each grid cell's nearest sensors, and their offsets from it the short way round."""
    points = np.indices(shape).reshape(len(shape), -1).T
    periods = np.where(periodic, shape, 0)
    wrapped = np.where(periodic, cells.numpy() % shape % shape, cells.numpy())  # -1e-17 % n is n
    ranks = range(1, min(NEIGHBOURS, len(cells)) + 1)
    _, neighbours = KDTree(wrapped, boxsize=periods).query(points, k=ranks)
    offsets = cells.numpy()[neighbours] - points[:, None]
    return torch.tensor(neighbours), torch.tensor(offsets - periods * np.round(offsets / shape))


def _kriging_weights(offsets: Tensor) -> Tensor:
    """Return the weights, summing to 1, that best predict a Gaussian field at offset 0."""
    covariance = torch.exp(-(torch.cdist(offsets, offsets) ** 2) / 2)
    covariance += NUGGET * torch.eye(offsets.shape[1])
    to_cell = torch.exp(-offsets.square().sum(-1) / 2)
    targets = torch.stack([to_cell, torch.ones_like(to_cell)], dim=-1)
    weights, of_mean = torch.linalg.solve(covariance, targets).unbind(-1)
    return weights + of_mean * (1 - weights.sum(1, keepdim=True)) / of_mean.sum(1, keepdim=True)
