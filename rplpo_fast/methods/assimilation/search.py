"""Finding the likeliest state for some readings, among rival hypotheses of where they come from."""

import copy
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from rplpo_fast.evaluation.metrics import misfit
from rplpo_fast.methods.assimilation.descent import Descent
from rplpo_fast.methods.assimilation.dynamics import Dynamics
from rplpo_fast.methods.assimilation.prior import Prior

OPENING = 40  # iterations that cool the level and choose a hypothesis, if so many are allowed
ROUNDS = ((0.1, 5), (0.15, 3), (0.2, 2), (0.2, 1))  # a part of the opening, and how many go on
STRETCH, LEAST_GAIN = 10, 0.5  # a fit has converged if so many steps gain so few nats


class Hypothesis(NamedTuple):
    """That readings are one of a prior's windows. A point is weights along that window's axes."""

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

    def start_time(self, dynamics: Dynamics, t0: Tensor) -> Tensor:
        """That of the start, for readings that begin at `t0`."""
        return t0 - self.lead * dynamics.solver.dt

    def errors(self, dynamics: Dynamics, points: Tensor, readings: Tensor, t0: Tensor) -> Tensor:
        """The errors at the sensors over each field's noise, and 0 where a reading is missing."""
        fitted = dynamics.readings(
            self.starts(points), self.lead, readings.shape[1], self.start_time(dynamics, t0)
        )
        return misfit(fitted, readings) / self.prior.noise[:, None]


class Fits(NamedTuple):
    """Windows of readings, the times at which they begin, and the points that fit them."""

    hypothesis: Hypothesis
    readings: Tensor
    t0: Tensor
    points: Tensor

    def refitted(self, dynamics: Dynamics, iterations: int) -> Descent:
        return Search(dynamics, [self.hypothesis], self.readings, self.t0, self.points).descend(
            iterations
        )


class Search:
    """Fits every hypothesis to each of the (batch, frame, field, sensor) `readings` from `t0`.

    The fits start from `points`, or from the priors' means, and are cooled for `cooling` steps.
    """

    def __init__(
        self,
        dynamics: Dynamics,
        hypotheses: Sequence[Hypothesis],
        readings: Tensor,
        t0: Tensor,
        points: Tensor | None = None,
        cooling: int = 0,
    ) -> None:
        self.dynamics, self.hypotheses, self.batch = dynamics, hypotheses, len(readings)
        self.readings = readings.repeat_interleave(len(hypotheses), 0)
        self.t0 = t0.repeat_interleave(len(hypotheses))
        self.hypothesis = torch.arange(len(hypotheses), device=readings.device).repeat(self.batch)
        present = ~self.readings.isnan()
        count = present.flatten(1).sum(1)
        curvature = torch.stack([prior.curvature[window] for prior, window in hypotheses])
        share = count / readings.shape[1] / dynamics.model.presence.sum()  # of the usual readings
        curvature = curvature[self.hypothesis] * share[:, None]
        noise = torch.stack([hypothesis.prior.noise for hypothesis in hypotheses])[self.hypothesis]
        self.log_noise = (present.sum((1, 3)) * noise.log()).sum(1)
        points = torch.zeros_like(curvature) if points is None else points
        self.descent = Descent.begin(self._misfit, points, curvature, count, cooling)

    def descend(self, iterations: int) -> Descent:
        for _ in range(iterations):
            self.descent.step(self._misfit)
        return self.descent

    def keep_likeliest(self, kept: int) -> None:
        """Go on with only `kept` hypotheses of each window of readings."""
        costs = (self.descent.negative_log_evidence() + self.log_noise).view(self.batch, -1)
        first = costs.shape[1] * torch.arange(self.batch, device=costs.device)
        best = costs.topk(min(kept, costs.shape[1]), largest=False).indices
        self._keep((first[:, None] + best).flatten())

    def converge(self, iterations: int) -> Tensor:
        """The states at the readings' frames, once each fit has stopped gaining.

        A fit that has stopped costs nothing more, and does not depend on how long the others take.
        """
        points, going = self.descent.point.clone(), copy.copy(self)
        rows = torch.arange(len(points), device=points.device)
        for done in range(0, iterations, STRETCH):
            before = going.descent.negative_log_evidence()
            descent = going.descend(min(STRETCH, iterations - done))
            points[rows] = descent.point
            change = before - descent.negative_log_evidence()
            gaining = (change.abs() > LEAST_GAIN).nonzero()[:, 0]
            if not len(gaining):
                break
            going._keep(gaining)
            rows = rows[gaining]
        return self._states(points)

    def _states(self, points: Tensor) -> Tensor:
        frames = self.readings.shape[1]
        states = points.new_empty(len(points), frames, *self.hypotheses[0].prior.mean.shape)
        for hypothesis, rows in self._groups():
            starts = hypothesis.starts(points[rows])
            t0 = hypothesis.start_time(self.dynamics, self.t0[rows])
            states[rows] = self.dynamics.states(starts, hypothesis.lead, frames, t0)
        return states

    def _keep(self, rows: Tensor) -> None:
        self.descent, self.readings = self.descent[rows], self.readings[rows]
        self.hypothesis, self.log_noise = self.hypothesis[rows], self.log_noise[rows]
        self.t0 = self.t0[rows]

    def _groups(self) -> Iterator[tuple[Hypothesis, Tensor]]:
        for number in self.hypothesis.unique().tolist():
            yield self.hypotheses[number], (self.hypothesis == number).nonzero()[:, 0]

    def _misfit(self, points: Tensor) -> tuple[Tensor, Tensor]:
        values, slopes = points.new_empty(len(points)), torch.empty_like(points)
        for hypothesis, rows in self._groups():
            with torch.enable_grad():
                moved = points[rows].requires_grad_()
                errors = hypothesis.errors(self.dynamics, moved, self.readings[rows], self.t0[rows])
                value = errors.square().flatten(1).sum(1) / 2
                (slopes[rows],) = torch.autograd.grad(value.sum(), moved)
            values[rows] = value.detach()
        return values, slopes


def likeliest_states(
    dynamics: Dynamics,
    hypotheses: Sequence[Hypothesis],
    readings: Tensor,
    t0: Tensor,
    iterations: int,
) -> Tensor:
    """The (batch, frame, field, *grid) states at the readings' frames, in at most `iterations`.

    The less likely hypotheses are dropped while the level cools, until one is left for each window.
    """
    rounds = [(round(part * min(iterations, OPENING)), kept) for part, kept in ROUNDS]
    cooling = sum(steps for steps, _ in rounds)
    search = Search(dynamics, hypotheses, readings, t0, cooling=cooling)
    for steps, kept in rounds:
        search.descend(steps)
        search.keep_likeliest(kept)
    return search.converge(iterations - cooling)
