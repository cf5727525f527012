"""Searching for the values under which a filter finds its readings likeliest.

The filter's cost has no useful gradient: it depends on hundreds of frames of a flow that may be
chaotic. So each value in turn is moved for as long as the cost falls, with the same random draws.
"""

import copy
import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rplpo_fast.methods.ensemble.filter import Filter
from rplpo_fast.methods.ensemble.model import EnsembleModel
from rplpo_fast.methods.ensemble.trials import Stretches, Trial, run_trial

LEAST_GAIN = 2.0  # nats, for each number that a change sets
MOST_MOVES = 6  # of one value in one round
LONGEST_MEMORY = 64.0
WIDEST = 4.0  # localisation, over the grid's longest side; there it does nothing
MOST_RELAXATION = 0.9
FEW = 3  # gauges
PROBES, NUDGE, GROWTH = 8, 0.01, 4.0  # members, a part of their differences, and a factor on those
# Nats a reading, for each e-fold of narrower localisation. A taper upsets the balance of fields
# that nobody measured, at no cost to the gauges' forecasts: it leaves eddies behind, for one.
# Letting those stay has the same price.
IMBALANCE = 0.01
# The same for less model error. Too little loses the flow now and then, which a trial may not show.
# A filter that looks back finds it again sooner, and pays half.
CAUTION = 0.015


class Knob(NamedTuple):
    """A value that is multiplied by a round's factor to the `pace`, or raised by its logarithm."""

    value: Tensor
    low: float = 0.0
    high: float = math.inf
    pace: float = 1.0
    additive: bool = False

    def is_free(self, step: float) -> bool:
        """Whether the value is so far from its limits, in the logarithm."""
        least, most = map(float, self.value.aminmax())
        return self.low * math.exp(step) < least and most < self.high / math.exp(step)

    def turn(self, factor: float) -> bool:
        """Returns whether anything moved."""
        step = self.pace * math.log(factor)
        turned = self.value + step if self.additive else self.value * math.exp(step)
        turned = turned.clamp(self.low, self.high)
        moves = not torch.equal(turned, self.value)
        self.value.copy_(turned)
        return moves


def has_few_gauges(model: EnsembleModel) -> bool:
    """Too few for their forecasts to show what a reading does to the state far from them."""
    return model.gauge_count() <= FEW


class Search:
    """Changes a model in place, and keeps each change that lowers the cost of some stretches."""

    def __init__(self, model: EnsembleModel, data: Stretches, calibrates: bool = False) -> None:
        self.model, self.data = model, data
        self.settled: list[Tensor] | None = None
        self.caution, self.calibrates = CAUTION, calibrates
        self.restart()

    def calibrated(self) -> "Search":
        """A search of the same model by `Trial.calibrated` costs, which suit unknown numbers.

        By the plain costs, a wrong number gains by bringing the spread nearer to the misfits.
        """
        search = copy.copy(self)
        search.calibrates = True
        search.restart()
        return search

    def finds_chaos(self) -> bool:
        """Whether small differences between settled members grow by themselves."""
        if not (self.best and self.best.settled):
            return False
        steps, members, data = Filter(self.model), self.best.settled[0], self.data
        members = members[0].lerp(members[:PROBES], NUDGE)
        before = members.diff(dim=0).norm()
        for frame in range(data.settling, 2 * data.settling):
            members = steps.step(members, data.t0[0] + frame * steps.solver.dt)
        return bool(members.diff(dim=0).norm() > GROWTH * before)

    def start_settled(self) -> None:
        """Begin all further trials where the best one had settled.

        How soon a filter locks on to a chaotic flow is luck, which would drown what the values do.
        """
        if self.best and self.best.settled and not self.best.belief:
            self.settled, self.caution = (
                self.best.settled,
                CAUTION / (1 + bool(self.model.lookback)),
            )
            self.restart()

    def restart(self) -> None:
        """Take the model's present values as the best so far."""
        self.best: Trial | None = None
        self.cost = self.latest = math.inf
        self.attempt(lambda: True, 0)

    def attempt(self, change: Callable[[], object], numbers: int = 1, races: bool = True) -> bool:
        """Keep a `change` that gains enough for so many numbers. One that returns False is none.

        If it `races`, it is given up once far behind. Another explanation may only start slowly.
        """
        model, restore = self.model, self.model.remember()
        rival = self.best if races and not self.calibrates else None  # a race is by the plain costs
        trial = None if change() is False else run_trial(model, self.data, rival, self.settled)
        self.latest = self._cost(trial) if trial else math.inf
        if self.latest < self.cost - LEAST_GAIN * numbers:
            self.best, self.cost = trial, self.latest
            return True
        restore()
        return False

    def _cost(self, trial: Trial) -> float:
        model, measured = self.model, self.model.presence.any(1)
        price = -self.caution * float(model.model_error[measured].log().mean())
        if not measured.all():
            price += IMBALANCE * (float(model.fading == 0) - math.log(model.localisation))
        price = price * self.data.scored + (0 if self.calibrates else trial.boldness)
        return float(self.costs(trial).sum()) + price

    def costs(self, trial: Trial) -> np.ndarray:
        """Those of the scored frames."""
        first = self.data.settling
        return (trial.calibrated(first) if self.calibrates else trial.costs[:, first:]).ravel()

    def walk(self, knob: Knob, factor: float) -> None:
        """Turn a knob by a factor, or else back, for as long as that gains."""
        for step in (factor, 1 / factor):
            moves = 0
            while moves < MOST_MOVES and self.attempt(partial(knob.turn, step)):
                moves += 1
            if moves:
                return

    def start_knobs(self) -> list[Knob]:
        """Those of the first members' shape, unless the filter has time to forget it."""
        model, grid = self.model, self.model.solver.grid
        length = Knob(model.start_length, min(grid.spacing) / 3, max(grid.extent), pace=0.4)
        return [] if self.data.settling else [length, Knob(model.start_steepness, 1, 64)]

    def knobs(self, shaping: bool = True) -> list[Knob]:
        """Those of the flow's statistics, and those `shaping` the members' covariance.

        Each one's first direction is that in which a first guess more often has to go.
        """
        model, grid = self.model, self.model.solver.grid
        lengths = min(grid.spacing) / 3, max(model.spacing / 2, max(grid.extent) / 20)
        knobs = [*self.start_knobs(), Knob(model.error_length, *lengths, pace=-0.6)]
        for field in model.presence.any(1).nonzero()[:, 0]:
            least = float(model.least_noise[field])
            if model.inflow_error[field]:
                knobs.append(Knob(model.inflow_error[field], least / 30))
            knobs.append(Knob(model.model_error[field], least / 30, pace=-1))
            knobs.append(Knob(model.noise[field], least, pace=-0.4))
        widest = float(model.localisation) if has_few_gauges(model) else WIDEST * max(grid.extent)
        if model.inflow_error.any():
            knobs.append(Knob(model.inflow_memory, 1, LONGEST_MEMORY))
            if grid.ndim > 1 and shaping:
                knobs.append(Knob(model.inflow_length, lengths[0], max(grid.extent), pace=-1))
        if self.settled:  # a chaotic flow damps fine errors, which would stand in for smaller ones
            knobs.append(knobs.pop(0))
        return knobs + shaping * [
            Knob(model.memory, 1, LONGEST_MEMORY, pace=1.5),
            Knob(model.localisation, max(grid.spacing), widest),
            Knob(model.relaxation, 0, MOST_RELAXATION, pace=0.2, additive=True),
        ]

    def fit_noises(self) -> None:
        """Give more noise to the gauges that are missed by more than the others."""
        if self.best:
            ratios = np.sqrt(np.nanmean(self.best.misfits**2 / self.best.variances, (0, 1)))
            ratios = (ratios / np.nanmedian(ratios, 1, keepdims=True)).clip(0.7, 3)
            factors = torch.as_tensor(np.nan_to_num(ratios, nan=1)).to(self.model.noise)
            self.attempt(lambda: self.model.noise.mul_(factors), np.isfinite(ratios).sum())
