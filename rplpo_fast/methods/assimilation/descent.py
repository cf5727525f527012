"""Many regularised least-squares problems solved side by side, each finding its own noise level.

Problem i minimises |point|² / 2 + misfit(point) / level by L-BFGS. The level follows the misfit
down, and at first no faster than it is cooled. Readings that were fitted closely from the outset
would be fitted by unlikely states, which a nonlinear problem takes hundreds of steps to leave.
"""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from rplpo_fast.methods.assimilation.secants import Secants

TRUST = 20.0  # the level leans on 1 as it would on this many readings
Misfit = Callable[[Tensor], tuple[Tensor, Tensor]]


@dataclass
class Descent:
    """The state of each problem, along the first axis.

    Attributes:
        misfit, slope: half the sum of the squared errors at `point`, and its gradient.
        curvature: an estimate of the misfit's Hessian, which is diagonal and falling.
        count: the number of errors in the sum.
        cooling: the steps left until the level may be 1 or less.
        pace: the part of the next step that is tried.
    """

    point: Tensor
    misfit: Tensor
    slope: Tensor
    curvature: Tensor
    count: Tensor
    level: Tensor
    cooling: Tensor
    pace: Tensor
    secants: Secants

    @classmethod
    def begin(
        cls, misfit: Misfit, point: Tensor, curvature: Tensor, count: Tensor, cooling: int = 0
    ) -> "Descent":
        value, slope = misfit(point)
        level, pace = (2 * value + TRUST) / (count + TRUST), torch.ones_like(value)
        return cls(
            point, value, slope, curvature, count, level, cooling * pace, pace, Secants.none(point)
        )

    def __getitem__(self, index: Tensor) -> "Descent":
        return Descent(*(getattr(self, part.name)[index] for part in dataclasses.fields(self)))

    def step(self, misfit: Misfit) -> None:
        """Try one step in each problem, and keep it where the cost falls."""
        gradient = self.point + self.slope / self.level[:, None]
        move = -self.pace[:, None] * self.secants.solve(gradient, self.curvature, self.level)
        cost = self._cost(self.point, self.misfit)
        value, slope = misfit(self.point + move)
        sound = (value.isfinite() & slope.isfinite().all(1))[:, None]
        better = sound[:, 0] & (self._cost(self.point + move, value) < cost)
        self.secants = self.secants.after(
            move.where(sound, 0), (slope - self.slope).where(sound, 0)
        )
        self.point = torch.where(better[:, None], self.point + move, self.point)
        self.slope = torch.where(better[:, None], slope, self.slope)
        self.misfit = torch.where(better, value, self.misfit)
        self.pace = torch.where(better, (2 * self.pace).clamp(max=1), self.pace / 2)
        coldest = (self.level ** (1 - 1 / self.cooling)).where(self.cooling > 1, 0)
        self.level = ((2 * self.misfit + TRUST) / (self.freedom() + TRUST)).maximum(coldest)
        self.cooling = self.cooling - 1

    def certainty(self) -> Tensor:
        """The part of the prior's variance that the readings take away, along each axis."""
        gain = self._gain()
        return gain / (1 + gain)

    def freedom(self) -> Tensor:
        """How many of the errors the fit has not been able to absorb."""
        return (self.count - self.certainty().sum(1)).clamp(min=0)

    def negative_log_evidence(self) -> Tensor:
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
