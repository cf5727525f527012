"""Finding the likeliest state for some readings, among rival accounts of where they come from."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from rplpo_fast.evaluation.metrics import misfit
from rplpo_fast.training.assimilation.descent import Descent
from rplpo_fast.training.assimilation.dynamics import Dynamics
from rplpo_fast.training.assimilation.prior import Prior

HEATS = ((0.1, 5), (0.15, 3), (0.2, 2), (0.2, 1))  # a part of the iterations, and who goes on


class Account(NamedTuple):
    """That readings are one of a prior's windows. A point is its weights along that one's axes."""

    prior: Prior
    window: int

    @property
    def lead(self) -> int:
        return self.prior.windows[self.window][0]

    @property
    def axes(self) -> Tensor:
        return self.prior.axes[self.window]

    def starts(self, points: Tensor) -> Tensor:
        return self.prior.states(points @ self.axes)

    def errors(self, dynamics: Dynamics, points: Tensor, readings: Tensor) -> Tensor:
        """The errors at the sensors over each field's noise, and 0 where a reading is missing."""
        fitted = dynamics.readings(self.starts(points), self.lead, readings.shape[1])
        return misfit(fitted, readings) / self.prior.noise[:, None]


class Search:
    """Fits every account to each of the (batch, frame, field, sensor) `readings`.

    `presence` is the part of the readings that the priors' curvatures count on.
    """

    def __init__(
        self,
        dynamics: Dynamics,
        accounts: Sequence[Account],
        readings: Tensor,
        presence: Tensor,
        points: Tensor | None = None,
    ) -> None:
        self.dynamics, self.accounts, self.batch = dynamics, accounts, len(readings)
        self.readings = readings.repeat_interleave(len(accounts), 0)
        self.account = torch.arange(len(accounts), device=readings.device).repeat(self.batch)
        present = ~self.readings.isnan()
        count = present.flatten(1).sum(1)
        curvature = torch.stack([prior.curvature[window] for prior, window in accounts])
        curvature = curvature[self.account] * (count / readings.shape[1] / presence.sum())[:, None]
        noise = torch.stack([account.prior.noise for account in accounts])[self.account]
        self.handicap = (present.sum((1, 3)) * noise.log()).sum(1)
        points = torch.zeros_like(curvature) if points is None else points
        self.descent = Descent.begin(self._misfit, points, curvature, count)

    def run(self, iterations: int) -> "Search":
        """Descend, dropping the less likely accounts on the way until one is left for each."""
        left = iterations
        for part, kept in HEATS:
            if len(self.account) > kept * self.batch:
                left -= self._descend(round(part * iterations))
                self._keep(kept)
        self._descend(left)
        return self

    def states(self) -> Tensor:
        """The fitted states at the readings' frames, as (batch, frame, field, *grid)."""
        frames, points = self.readings.shape[1], self.descent.point
        states = points.new_empty(len(points), frames, *self.accounts[0].prior.mean.shape)
        for account, rows in self._groups():
            states[rows] = self.dynamics.states(account.starts(points[rows]), account.lead, frames)
        return states

    def _descend(self, iterations: int) -> int:
        for _ in range(iterations):
            self.descent.step(self._misfit)
        return iterations

    def _keep(self, kept: int) -> None:
        surprise = (self.descent.surprise() + self.handicap).view(self.batch, -1)
        first = surprise.shape[1] * torch.arange(self.batch, device=surprise.device)
        rows = (first[:, None] + surprise.topk(kept, largest=False).indices).flatten()
        self.descent, self.readings = self.descent[rows], self.readings[rows]
        self.account, self.handicap = self.account[rows], self.handicap[rows]

    def _groups(self) -> Iterator[tuple[Account, Tensor]]:
        for number in self.account.unique().tolist():
            yield self.accounts[number], (self.account == number).nonzero()[:, 0]

    def _misfit(self, points: Tensor) -> tuple[Tensor, Tensor]:
        values, slopes = points.new_empty(len(points)), torch.empty_like(points)
        for account, rows in self._groups():
            with torch.enable_grad():
                moved = points[rows].requires_grad_()
                errors = account.errors(self.dynamics, moved, self.readings[rows])
                value = errors.square().flatten(1).sum(1) / 2
                (slopes[rows],) = torch.autograd.grad(value.sum(), moved)
            values[rows] = value.detach()
        return values, slopes
