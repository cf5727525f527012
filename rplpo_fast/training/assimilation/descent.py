"""Many regularised least-squares problems solved side by side, each finding its own noise level.

Problem i minimises |point|² / 2 + misfit(point) / level by L-BFGS. The level follows the misfit
down, so early steps are cautious and fit only what the readings show most clearly.
"""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

MEMORY = 12
TRUST = 20.0  # the level leans on 1 as it would on this many readings
Misfit = Callable[[Tensor], tuple[Tensor, Tensor]]


@dataclass
class Descent:
    """The state of each problem, along the first axis.

    Attributes:
        misfit, slope: half the sum of the squared errors at `point`, and its gradient.
        curvature: an estimate of the misfit's Hessian, which is diagonal and falling.
        count: the number of errors in the sum.
        pace: the part of the next step that is tried.
        moves, turns: (problem, memory, weight) recent steps, and how each changed the slope.
    """

    point: Tensor
    misfit: Tensor
    slope: Tensor
    curvature: Tensor
    count: Tensor
    level: Tensor
    pace: Tensor
    moves: Tensor
    turns: Tensor

    @classmethod
    def begin(cls, misfit: Misfit, point: Tensor, curvature: Tensor, count: Tensor) -> "Descent":
        value, slope = misfit(point)
        level, pace = (2 * value + TRUST) / (count + TRUST), torch.ones_like(value)
        nothing = point[:, None][:, :0]
        return cls(point, value, slope, curvature, count, level, pace, nothing, nothing)

    def __getitem__(self, index: Tensor) -> "Descent":
        return Descent(*(getattr(self, part.name)[index] for part in dataclasses.fields(self)))

    def step(self, misfit: Misfit) -> None:
        """Try one step in each problem, and keep it where the cost falls."""
        move = -self.pace[:, None] * self._direction()
        cost = self._cost(self.point, self.misfit)
        value, slope = misfit(self.point + move)
        sound = (value.isfinite() & slope.isfinite().all(1))[:, None]
        better = sound[:, 0] & (self._cost(self.point + move, value) < cost)
        self.moves = _remember(self.moves, move.where(sound, 0))
        self.turns = _remember(self.turns, (slope - self.slope).where(sound, 0))
        self.point = torch.where(better[:, None], self.point + move, self.point)
        self.slope = torch.where(better[:, None], slope, self.slope)
        self.misfit = torch.where(better, value, self.misfit)
        self.pace = torch.where(better, (2 * self.pace).clamp(max=1), self.pace / 2)
        self.level = (2 * self.misfit + TRUST) / (self.freedom() + TRUST)

    def certainty(self) -> Tensor:
        """The part of the prior's variance that the readings take away, along each axis."""
        gain = self._gain()
        return gain / (1 + gain)

    def freedom(self) -> Tensor:
        """How many of the errors the fit has not been able to absorb."""
        return (self.count - self.certainty().sum(1)).clamp(min=0)

    def surprise(self) -> Tensor:
        """Minus the logarithm of the readings' probability, by Laplace's approximation."""
        spread = (self.count + TRUST) * self.level.log() + TRUST / self.level
        spread += self._gain().log1p().sum(1)
        return (self._cost(self.point, self.misfit) + spread / 2).nan_to_num(torch.inf)

    def _gain(self) -> Tensor:
        # A mean of Hessians can have a higher rank than any one problem has readings.
        rank = torch.arange(self.curvature.shape[1], device=self.count.device)
        return self.curvature * (rank < self.count[:, None]) / self.level[:, None]

    def _cost(self, point: Tensor, misfit: Tensor) -> Tensor:
        return point.square().sum(1) / 2 + misfit / self.level

    def _direction(self) -> Tensor:
        """The two-loop recursion, on steps whose turns are restated at today's level."""
        level = self.level[:, None]
        turns = self.moves + self.turns / level[..., None]
        products = (self.moves * turns).sum(2, keepdim=True)
        scaled = self.moves * torch.where(products > 1e-12, 1 / products, 0)
        direction, shares = self.point + self.slope / level, []
        for move, turn in zip(scaled.unbind(1), turns.unbind(1), strict=True):
            shares.append((move * direction).sum(1, keepdim=True))
            direction = direction - shares[-1] * turn
        direction = direction / (1 + self.curvature / level)
        for at, share in reversed(list(enumerate(shares))):
            along = (turns[:, at] * direction).sum(1, keepdim=True)
            direction = direction + share * self.moves[:, at] - along * scaled[:, at]
        return direction


def _remember(memory: Tensor, latest: Tensor) -> Tensor:
    return torch.cat([latest[:, None], memory[:, : MEMORY - 1]], 1)
