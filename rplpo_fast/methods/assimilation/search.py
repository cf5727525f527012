"""Finding the likeliest state for some readings, among rival accounts of where they come from."""

import copy
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from rplpo_fast.evaluation.metrics import misfit
from rplpo_fast.methods.assimilation.descent import Descent
from rplpo_fast.methods.assimilation.dynamics import Dynamics
from rplpo_fast.methods.assimilation.prior import Prior

OPENING = 40  # iterations that cool the level and choose an account, if so many are allowed
HEATS = ((0.1, 5), (0.15, 3), (0.2, 2), (0.2, 1))  # a part of the opening, and who goes on
STRETCH, LEAST_GAIN = 10, 0.5  # a fit has converged if so many steps gain so few nats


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

    `presence` is the part of the readings that the priors' curvatures count on. The fits start from
    `points`, or from the priors' means, and are cooled for `cooling` steps.
    """

    def __init__(
        self,
        dynamics: Dynamics,
        accounts: Sequence[Account],
        readings: Tensor,
        presence: Tensor,
        *,
        points: Tensor | None = None,
        cooling: int = 0,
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
        self.descent = Descent.begin(self._misfit, points, curvature, count, cooling)

    def descend(self, iterations: int) -> Descent:
        for _ in range(iterations):
            self.descent.step(self._misfit)
        return self.descent

    def keep_likeliest(self, kept: int) -> None:
        """Go on with only `kept` accounts of each piece of readings."""
        surprise = (self.descent.surprise() + self.handicap).view(self.batch, -1)
        first = surprise.shape[1] * torch.arange(self.batch, device=surprise.device)
        best = surprise.topk(min(kept, surprise.shape[1]), largest=False).indices
        self._keep((first[:, None] + best).flatten())

    def converge(self, iterations: int) -> Tensor:
        """The states at the readings' frames, once each fit has stopped gaining.

        A fit that has stopped costs nothing more, and does not depend on how long the others take.
        """
        points, going = self.descent.point.clone(), copy.copy(self)
        rows = torch.arange(len(points), device=points.device)
        for done in range(0, iterations, STRETCH):
            before = going.descent.surprise()
            descent = going.descend(min(STRETCH, iterations - done))
            points[rows] = descent.point
            gaining = ((before - descent.surprise()).abs() > LEAST_GAIN).nonzero()[:, 0]
            if not len(gaining):
                break
            going._keep(gaining)
            rows = rows[gaining]
        return self._states(points)

    def _states(self, points: Tensor) -> Tensor:
        frames = self.readings.shape[1]
        states = points.new_empty(len(points), frames, *self.accounts[0].prior.mean.shape)
        for account, rows in self._groups():
            states[rows] = self.dynamics.states(account.starts(points[rows]), account.lead, frames)
        return states

    def _keep(self, rows: Tensor) -> None:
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


def likeliest_states(
    dynamics: Dynamics,
    accounts: Sequence[Account],
    readings: Tensor,
    presence: Tensor,
    iterations: int,
) -> Tensor:
    """The (batch, frame, field, *grid) states at the readings' frames, in at most `iterations`.

    The less likely accounts are dropped while the level cools, until one is left for each piece.
    """
    heats = [(round(part * min(iterations, OPENING)), kept) for part, kept in HEATS]
    cooling = sum(steps for steps, _ in heats)
    search = Search(dynamics, accounts, readings, presence, cooling=cooling)
    for steps, kept in heats:
        search.descend(steps)
        search.keep_likeliest(kept)
    return search.converge(iterations - cooling)
