"""Moving an ensemble to some readings: a square-root Kalman update with a tapered covariance.

What is as large as a state stays on its device. The gauges' own small algebra is NumPy's.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.linalg.lapack import dpotrf, dtrtri
from torch import Tensor

from rplpo_fast.pde.grid import Grid

TINY = 1e-12
MOST_GROWTH = 1.1  # of a remembered covariance, in a frame
NEGLIGIBLE = 1e-4  # a smaller weight is 0, as products of such would be slow denormal numbers


class Taper:
    """Gaussian weights of the distance from each of some places, as a product over the axes."""

    def __init__(self, grid: Grid, positions: Tensor, length: float, like: Tensor) -> None:
        self.along, between = [], []
        for axis, points in enumerate(grid.coordinates()):
            period = grid.extent[axis] if grid.periodic[axis] else None
            places = positions[:, axis]
            shape = [len(places), 1, *(-1 if other == axis else 1 for other in range(grid.ndim))]
            weights = _bell(places, points, length, period)
            self.along.append((weights * (weights > NEGLIGIBLE)).view(shape).to(like))
            between.append(_bell(places, places, length, period))
        self.shape = grid.shape
        self.between = torch.stack(between).prod(0).numpy()

    def weigh(self, covariance: "Covariance") -> "Covariance":
        """A covariance of gauges at those places, times their weights. It is changed in place."""
        values = covariance.with_state.view(len(self.between), -1, *self.shape)
        for weights in self.along:
            values.mul_(weights)
        covariance.with_gauges[:] *= self.between
        return covariance

    def spread_out(self, values: Tensor) -> Tensor:
        """The sum over sensors of (field, sensor) values times their weights: (field, *grid)."""
        *others, last = (weights.flatten(1) for weights in self.along)
        spread = values[:, None]
        for weights in others:
            spread = (spread[:, :, None] * weights.T).flatten(1, 2)
        return (spread @ last).view(-1, *self.shape)


def _bell(places: Tensor, points: Tensor, length: float, period: float | None) -> Tensor:
    distance = places[:, None] - points
    if period:  # the chord, with which the weights stay positive definite
        distance = period / math.pi * torch.sin(math.pi / period * distance)
    return torch.exp(-((distance / length) ** 2).clamp(max=100) / 2)


class Covariance(NamedTuple):
    """Of some gauges' forecasts, in units of their noise: with all that an update moves."""

    with_state: Tensor
    with_inflow: np.ndarray
    with_gauges: np.ndarray

    @classmethod
    def of(cls, members: Tensor, inflow: np.ndarray, departures: np.ndarray) -> "Covariance":
        """From (member, value) states and inflows, and (gauge, member) departures of mean 0."""
        shares = departures / (departures.shape[1] - 1)
        return cls(tensor_like(members, shares) @ members, shares @ inflow, shares @ departures.T)

    def blended(self, earlier: "Covariance", weight: float) -> "Covariance":
        """A running mean, which keeps the present size and takes most of its shape from `earlier`.

        Waves keep their covariance from frame to frame while its sampling error changes, so this
        does the work of a larger ensemble, and unlike a taper it respects the equation's balances.
        A sudden growth keeps its own shape: it is local, and the old one would carry it everywhere.
        """
        size, old_size = (float(part.with_gauges.trace()) + TINY for part in (self, earlier))
        old_share = weight * min(size / old_size, MOST_GROWTH)
        new_share = 1 - old_share * old_size / size
        parts: Any = zip(self, earlier, strict=True)
        return Covariance(*(new_share * now + old_share * then for now, then in parts))


def analyse(
    with_gauges: np.ndarray,
    departures: np.ndarray,
    misfit: np.ndarray,
    used: np.ndarray,
    relaxation: float,
    jitter: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """How some gauges' readings move each member, all in units of the gauges' noise.

    Args:
        departures: (gauge, member), of the members' forecasts from their mean.
        misfit: (gauge,), the readings less that mean.
        used: (gauge,), whether each has a reading. The others' misfits must be 0.
        relaxation: the part of the members' drawing together that is left undone, as inflation.
        jitter: (gauge, member), a draw of the noise for each member's own copy of the readings.
            Without it the departures shrink to the same covariance with no sampling error.

    Returns:
        The (member, gauge) weights of the covariances that are to be added; each reading's misfit
        in deviations, given those before it; and the matrix that makes those of the misfits.
    """
    used = used[:, None]
    root, inverse = whitener(with_gauges * (used & used.T))
    errors = inverse @ misfit[:, None]
    if jitter is None:  # Andrews's gain for the departures
        shrunk = dtrtri(root + np.eye(len(root)), lower=True)[0] @ (used * departures)
    else:
        shrunk = inverse @ (used * (departures + jitter))
    weights = inverse.T @ (errors - (1 - relaxation) * shrunk)
    return weights.T, errors[:, 0], inverse


def whitener(covariance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The Cholesky factor of a covariance with noise of variance 1 added, and its inverse."""
    root = dpotrf(covariance + np.eye(len(covariance)), lower=True)[0]
    # OpenBLAS shares out even the smallest solve, and its threads stall on a busy machine.
    return root, dtrtri(root, lower=True)[0]


def tensor_like(tensor: Tensor, values: np.ndarray) -> Tensor:
    """NumPy's values in a tensor's type and on its device."""
    return torch.as_tensor(values, dtype=tensor.dtype, device=tensor.device)
