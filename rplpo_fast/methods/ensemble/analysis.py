"""Moving an ensemble to some readings: a square-root Kalman update with a tapered covariance."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from rplpo_fast.sensing.sensors import Sensors

TINY = 1e-12
NEGLIGIBLE = 1e-4  # a smaller weight is 0, as products of such would be slow denormal numbers


class Taper:
    """Gaussian weights of the distance from each sensor, which are a product over the axes."""

    def __init__(self, sensors: Sensors, length: float, like: Tensor) -> None:
        grid, self.along, between = sensors.grid, [], []
        for axis, points in enumerate(grid.coordinates()):
            period = grid.extent[axis] if grid.periodic[axis] else None
            places = sensors.positions[:, axis]
            shape = [len(places), 1, *(-1 if other == axis else 1 for other in range(grid.ndim))]
            weights = _bell(places, points, length, period)
            self.along.append((weights * (weights > NEGLIGIBLE)).view(shape).to(like))
            between.append(_bell(places, places, length, period))
        self.shape = grid.shape
        self.between = torch.stack(between).prod(0).to(like.device)

    def weigh(self, covariance: "Covariance", sensors: Tensor) -> "Covariance":
        """A covariance of gauges at those sensors, times their weights. It is changed in place."""
        values = covariance.with_state.view(len(sensors), -1, *self.shape)
        for weights in self.along:
            values *= weights[sensors]
        covariance.with_gauges.mul_(self.between[sensors[:, None], sensors])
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
    """Of some gauges' forecasts, in units of their noise: with the state, and with each other."""

    with_state: Tensor
    with_gauges: Tensor

    @classmethod
    def of(cls, members: Tensor, departures: Tensor) -> "Covariance":
        """From (member, ...) states, and the (gauge, member) departures of their forecasts."""
        shares, exact = departures / (len(members) - 1), departures.double()
        with_state = shares @ (members - members.mean(0)).flatten(1)
        return cls(with_state, exact @ exact.T / (len(members) - 1))

    def rows(self, gauges: Tensor) -> "Covariance":
        return Covariance(self.with_state[gauges], self.with_gauges[gauges[:, None], gauges])

    def blended(self, earlier: "Covariance", weight: float) -> "Covariance":
        """A running mean, which keeps the present size and takes most of its shape from `earlier`.

        Waves keep their covariance from frame to frame while its sampling error changes, so this
        does the work of a larger ensemble, and unlike a taper it respects the equation's balances.
        """
        sizes = [part.with_gauges.trace() + TINY for part in (self, earlier)]
        ratio = sizes[0] / sizes[1]
        return Covariance(
            *(now.lerp(ratio * then, weight) for now, then in zip(self, earlier, strict=True))
        )


def analyse(
    members: Tensor, covariance: Covariance, departures: Tensor, misfit: Tensor, relaxation: float
) -> tuple[Tensor, Tensor, Tensor]:
    """Update (member, ...) states with some gauges' readings, all in units of their noise.

    Args:
        departures: (gauge, member), of the members' forecasts from their mean.
        misfit: (gauge,), the readings less that mean.
        relaxation: the part of the members' drawing together that is left undone, as inflation.

    Returns:
        The new members; and for each reading, given those before it, its misfit in deviations and
        that deviation.
    """
    identity = torch.eye(len(misfit), dtype=torch.float64, device=misfit.device)
    root = torch.linalg.cholesky_ex(covariance.with_gauges + identity).L
    misfit = torch.linalg.solve_triangular(root, misfit[:, None].double(), upper=False)
    # Andrews's gain for the departures, which leaves them the covariance of the exact update.
    shrunk = torch.linalg.solve_triangular(root + identity, departures.double(), upper=False)
    weights = misfit.sub(shrunk, alpha=1 - relaxation)
    weights = torch.linalg.solve_triangular(root.T, weights, upper=True).T.to(members)
    moved = torch.addmm(members.flatten(1), weights, covariance.with_state)
    return moved.view(members.shape), misfit[:, 0], root.diagonal()
