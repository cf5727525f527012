"""A filter that learns the gauges' offsets as it goes, for trials.

A slow flow's mean profile, a gauge's offset and a wrong number can each stand in for the others.
With the offsets held at any guess, the others would be found sharply and wrongly.

This is Friedland's two-stage filter. Members with offsets of their own would soon be sure of them
by sampling error alone. So the state's response to each offset is stepped and updated beside the
members, and the offsets are fitted to the misfits by least squares.
"""

from typing import Any

import numpy as np
import torch
from scipy.linalg import block_diag, helmert
from torch import Generator, Tensor

from rplpo_fast.methods.ensemble.analysis import Covariance, tensor_like, whitener
from rplpo_fast.methods.ensemble.filter import Block, Doubt, Filter

PROBE = 30.0  # times a field's least noise: clear of rounding, and still small
ROUNDS = 50  # of the iteration for the likeliest sizes
LEAST_FREEDOM = 1e-3  # degrees of it: offsets that the readings move by fewer are none


class Belief:
    """What the readings so far say of the offsets, which have a normal prior about 0.

    Attributes:
        gauges: (field, sensor) of bool, those whose offsets float.
        directions: (direction, field, sensor), orthonormal. Along any other the offsets are held.
        fields: (direction,), the field of each.
        sizes: (field,), the prior's deviations.
        mean, covariance: of the offsets along those.
        responses: (direction, field, *grid), the state's change for a unit of each.
    """

    def __init__(self, model: Any, gauges: np.ndarray) -> None:
        self.gauges = gauges & (model.offset_size > 0).cpu().numpy()[:, None]
        self.held = np.array(model.offset.tolist())
        by_field = list(map(_directions, self.gauges, model.anchored.tolist()))
        self.directions = block_diag(*by_field).reshape(-1, *self.held.shape)
        self.fields = np.repeat(range(len(by_field)), list(map(len, by_field)))
        self.sizes = np.array(model.offset_size.tolist())
        self.mean = np.zeros(len(self.fields))
        self.covariance = np.diag(self.sizes[self.fields] ** 2)
        self.responses: Tensor = model.rest.new_zeros(len(self.fields), *model.rest.shape)

    def along(self, offsets: np.ndarray) -> np.ndarray:
        return np.tensordot(self.directions, offsets, 2)

    def offsets(self) -> np.ndarray:
        return self.held + np.tensordot(self.mean - self.along(self.held), self.directions, 1)

    def learn(self, slopes: np.ndarray, errors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A Kalman update, by misfits of variance 1 at the `mean` and their `slopes` by direction.

        Returns the misfits in deviations that allow for the `covariance`, and those deviations.
        """
        shared = slopes @ self.covariance
        whiten = whitener(shared @ slopes.T)[1]
        shared, errors = whiten @ shared, whiten @ errors
        self.mean, self.covariance = (
            self.mean + errors @ shared,
            self.covariance - shared.T @ shared,
        )
        return errors, 1 / whiten.diagonal()

    def fit_sizes(self) -> float:
        """Change to the likeliest `sizes`, by MacKay's iteration.

        Returns the log of the readings' likelihood under those, over that under no offsets.
        """
        precision = np.linalg.inv(self.covariance)
        score = precision @ self.mean
        information = precision - np.diag(self.sizes[self.fields] ** -2)
        of_field = self.fields == np.arange(len(self.sizes))[:, None]
        for _ in range(ROUNDS):
            sizes = self.sizes[self.fields]
            # The posterior's covariance, in units of the prior's.
            relative = np.linalg.inv(np.eye(len(sizes)) + sizes * information * sizes[:, None])
            self.covariance = sizes * relative * sizes[:, None]
            self.mean, freedoms = self.covariance @ score, of_field @ (1 - relative.diagonal())
            squares = of_field @ self.mean**2 * (freedoms > LEAST_FREEDOM)
            self.sizes = np.sqrt(squares / freedoms.clip(LEAST_FREEDOM))
        return float(score @ self.mean + np.linalg.slogdet(relative)[1]) / 2

    def effects(self) -> Tensor:
        """Independent errors that the offsets' own leave in the state, each of one deviation."""
        variances, axes = np.linalg.eigh(self.covariance)
        weights = tensor_like(self.responses, (axes * np.sqrt(variances.clip(0))).T)
        return torch.tensordot(weights, self.responses, 1)


def _directions(gauges: np.ndarray, anchored: bool) -> np.ndarray:
    """(direction, sensor). Where any level would last, the offset that all share is not one."""
    count = int(gauges.sum())
    basis = np.eye(count) if anchored or not count else helmert(count)
    directions = np.zeros((len(basis), len(gauges)))
    directions[:, gauges] = basis
    return directions


class FloatingFilter(Filter):
    """Its `belief` goes on from one record to the next, and so it serves one tracker at a time."""

    def __init__(self, model: Any, gauges: np.ndarray) -> None:
        super().__init__(model)
        self.belief, self.follows_datums = Belief(model, gauges), False
        probes = np.minimum(PROBE * model.least_noise.cpu().numpy(), self.variation)
        self.probes = tensor_like(self.like, probes[self.belief.fields]).view(
            -1, 1, *self.by_field[1:]
        )
        self.inflows = np.zeros((len(self.probes), len(self.patterns)))  # their responses
        self.applied = self.belief.mean

    def start(self, reading: np.ndarray, time: float, generator: Generator) -> Tensor:
        """The state's first level is that of the readings, less what their offsets share."""
        belief = self.belief
        self.offset, self.applied = belief.held, belief.along(belief.held)
        members = super().start(reading, time, generator)
        levels = belief.directions.sum(2) / belief.gauges.sum(1).clip(1)
        wet = self.bounds.wet(self.like[None])
        belief.responses = -tensor_like(wet, levels).view(*levels.shape, *self.by_field[1:]) * wet
        self.inflows = np.zeros_like(self.inflows)
        return self.bounds.limit(members, self._with_latest_offsets(members))

    def advance(
        self,
        members: Tensor,
        inflow: np.ndarray,
        doubt: Doubt | None,
        time: float,
        generator: Generator,
    ) -> tuple[Tensor, np.ndarray]:
        mean = members.mean(0, keepdim=True)
        probed = self.bounds.limit(mean, mean + self.probes * self.belief.responses)
        ends = self.step(torch.cat([mean, probed]), time)
        responses = (ends[1:] - ends[0]) * ((1 - self.fading) / self.probes)
        self.inflows = self.persistence * self.inflows
        self.belief.responses = responses + self.entering(self.inflows)
        return super().advance(members, inflow, doubt, time, generator)

    def foresee(self, seen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        forecast, variance = super().foresee(seen)
        slopes = self._slopes()
        added = (self.belief.covariance @ slopes * slopes).sum(0)
        return forecast, variance + added.reshape(variance.shape)

    def update(self, *given: Any) -> tuple[Tensor, np.ndarray, np.ndarray]:
        members, inflow, cost = super().update(*given)
        inflow = inflow + (self.belief.mean - self.applied) @ self.inflows
        return self._with_latest_offsets(members), inflow, cost

    def conclude(
        self,
        block: Block,
        covariance: Covariance,
        whiten: np.ndarray,
        errors: np.ndarray,
        used: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The responses get the members' own gain, and the offsets learn from the misfits."""
        belief = self.belief
        slopes = whiten @ (self._slopes()[:, block.gauges] * used / block.noise).T
        weights = slopes.T @ whiten
        moves = tensor_like(self.like, weights) @ covariance.with_state
        belief.responses = belief.responses - moves.view(belief.responses.shape)
        self.inflows = self.inflows - weights @ covariance.with_inflow
        errors, widening = belief.learn(slopes, errors - slopes @ (belief.mean - self.applied))
        errors, deviations = super().conclude(block, covariance, whiten, errors, used)
        return errors, deviations * widening[used]

    def _slopes(self) -> np.ndarray:
        """(direction, gauge): how much higher each forecast is for a unit of each direction."""
        slopes = self.sample(self.belief.responses) + self.belief.directions
        return slopes.reshape(len(slopes), self.offset.size)

    def _with_latest_offsets(self, members: Tensor) -> Tensor:
        change = tensor_like(members, self.belief.mean - self.applied)
        self.offset, self.applied = self.belief.offsets(), self.belief.mean
        return members + torch.tensordot(change, self.belief.responses, 1)
