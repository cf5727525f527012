"""Running a filter over stretches of readings, to see how well it foresees each frame."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rplpo_fast.methods.ensemble.analysis import TINY
from rplpo_fast.methods.ensemble.filter import YOUNG, Filter, unlikeliness
from rplpo_fast.methods.ensemble.floating import Belief, FloatingFilter
from rplpo_fast.methods.ensemble.model import EnsembleModel
from rplpo_fast.methods.ensemble.tracker import Tracker
from rplpo_fast.runtime.blow_up import BlowUp

LONG = 64  # frames, from which a record's beginning is left to the filter to settle in
SETTLING = 0.25  # of such a record
EXCUSED = 1.2  # times its mean variance, up to which a mean square misfit is chance
ENOUGH = 30  # readings, to tell the size of their misfits
ABSENCE = 12  # frames for which a gauge is withheld
MOST_FLOATING = 128  # gauges, as each costs as much as a member
HANDOVER = 10  # frames in which members that another trial settled get used to new values
# After this part, a trial ends if it is so many deviations behind its rival.
HEAD_START, BEHIND = 0.3, 4.0
HOPELESS = 0.1  # nats for each reading of the whole trial: so far behind, it ends at once


class Stretches(NamedTuple):
    """(stretch, time, field, sensor) readings and their start times."""

    readings: np.ndarray
    t0: list[float]

    @classmethod
    def of(cls, readings: Tensor, times: Tensor, frames: int) -> "Stretches":
        """About so many frames: whole records, or the liveliest part of one that is longer."""
        readings, length = readings.double().cpu(), min(readings.shape[1], frames)
        changes = readings.diff(dim=1, prepend=readings[:, :1]).abs()
        usual = changes.nanmean((0, 1, 3), keepdim=True)
        activity = (changes / usual).clamp(max=5).nansum((2, 3)).unfold(1, length, 1).sum(2)
        if length == readings.shape[1]:
            present = activity[:, 0].nonzero()[:, 0]
            chosen = (present if len(present) else torch.arange(1))[: round(frames / length)]
            return cls(readings[chosen].numpy(), times[chosen, 0].tolist())
        record, first = divmod(int(activity.argmax()), activity.shape[1])
        stretch = readings[record, None, first : first + length]
        return cls(stretch.numpy(), [float(times[record, first])])

    def first(self, frames: int) -> "Stretches":
        count = math.ceil(frames / self.readings.shape[1])
        return self._replace(readings=self.readings[:count, :frames], t0=self.t0[:count])

    def thinned(self) -> "Stretches":
        """The readings of few enough gauges for their offsets to float."""
        gauges = np.flatnonzero(self.gauges)
        if len(gauges) <= MOST_FLOATING:
            return self
        kept = np.full(self.gauges.shape, np.nan)
        kept.flat[np.random.default_rng(0).choice(gauges, MOST_FLOATING, replace=False)] = 1
        return self._replace(readings=self.readings * kept)

    @property
    def gauges(self) -> np.ndarray:
        """(field, sensor) of bool: those that have any reading."""
        return np.isfinite(self.readings).any((0, 1))

    @property
    def settling(self) -> int:
        """The first frames of each, which are not scored."""
        length = self.readings.shape[1]
        return round(SETTLING * length) * (length >= LONG)

    @property
    def scored(self) -> int:
        """The number of readings after those."""
        return int(np.isfinite(self.readings[:, self.settling :]).sum())

    def withheld(self) -> np.ndarray:
        """Which readings are scored but not used: each sensor's in turn, in half of the frames.

        Forecasts of the next frame alone would let a filter follow each gauge by any means, with
        an absurd state between them. The fewer they are, the more often it is each one's turn.
        """
        _, length, _, sensors = self.readings.shape
        turn, part = np.divmod(np.arange(length) - self.settling, 2 * ABSENCE)
        away = (turn >= 0) & (part >= ABSENCE) & bool(self.settling)
        flags = away[:, None] & (turn[:, None] % sensors == np.arange(sensors))
        return flags[:, None] & np.isfinite(self.readings)


class Trial(NamedTuple):
    """`costs` is each (stretch, frame)'s negative log likelihood.

    `misfits` are the errors of the forecasts of the scored readings, and `variances` what the
    filter expected of their squares. Both are (stretch, time, field, sensor). `settled` is each
    stretch's members shortly before its scored frames. `boldness` is a further cost, of spreads
    that are too small on the whole. `strains` is the misfits' part of `costs`, and `counts` their
    number. `expected` are all gauges' forecasts, and `belief` is what it learned of the offsets, if
    they floated.
    """

    costs: np.ndarray
    strains: np.ndarray
    counts: np.ndarray
    misfits: np.ndarray
    variances: np.ndarray
    settled: list[Tensor]
    boldness: float
    expected: np.ndarray
    belief: Belief | None

    def calibrated(self, first: int) -> np.ndarray:
        """The `costs` from a `first` frame on, were all spreads scaled to suit the misfits.

        Where each has enough readings, as in many short records, each frame gets its own scale.
        """
        costs, strains, counts = (part[:, first:] for part in self[:3])
        axis = 0 if counts.sum(0).min() >= ENOUGH and not first else None
        variance = 2 * strains.sum(axis) / np.maximum(counts.sum(axis), 1) + TINY
        return costs + strains * (1 / variance - 1) + counts * np.log(variance) / 2


def run_trial(
    model: EnsembleModel,
    data: Stretches,
    rival: Trial | None = None,
    settled: list[Tensor] | None = None,
) -> Trial | None:
    """How a model does. It is None if it blows up, or falls far behind a `rival`.

    Given another trial's `settled` members, it goes on from those.
    """
    try:
        return _run(model, data, rival, settled)
    except BlowUp:
        return None


def _run(
    model: EnsembleModel, data: Stretches, rival: Trial | None, settled: list[Tensor] | None
) -> Trial | None:
    handover, members = max(data.settling - HANDOVER, 1), []
    scores, race = np.zeros((3, *data.readings.shape[:2])), _Race(data, rival)
    misfits, unseen, variances, expected = np.full((4, *data.readings.shape), np.nan)
    withheld = data.withheld() & (settled is None)
    floating = FloatingFilter(model, data.gauges) if model.offset_size.any() else None
    steps = floating or Filter(model)
    for at, (record, t0) in enumerate(zip(data.readings, data.t0, strict=True)):
        tracker = Tracker(steps, t0, model.settings.seed + at)
        if settled:
            repeated = torch.arange(steps.count) % len(settled[at])  # for a larger ensemble
            tracker.ensemble, tracker.frames, tracker.age = settled[at][repeated], handover, YOUNG
        for frame, reading in list(enumerate(record))[tracker.frames :]:
            members += [tracker.ensemble] * (frame == handover and data.settling > 0)
            tracker.cost, away = 0.0, withheld[at, frame]
            tracker.take(np.where(away, np.nan, reading))
            score = np.array([tracker.cost, *tracker.score[1:]])
            if away.any():
                missed = unseen[at, frame, away] = (reading - tracker.expected)[away]
                deviations = np.sqrt(tracker.variance[away])
                score += unlikeliness(missed / deviations, deviations)
            scores[:, at, frame], expected[at, frame] = score, tracker.expected
            if frame >= max(data.settling, 1):
                misfits[at, frame] = tracker.misfit + tracker.watch.datum
                variances[at, frame] = tracker.variance
            if not math.isfinite(score[0]) or race.is_lost(at, frame, score[0]):
                return None
    misfits[:, 1:][withheld[:, :-1]] = np.nan  # which are not of one step
    boldness = _boldness(misfits, variances) + _boldness(unseen, variances)
    costs, strains, counts = scores
    belief = floating.belief if floating else None
    return Trial(costs, strains, counts, misfits, variances, members, boldness, expected, belief)


class _Race:
    """Follows how far a trial has fallen behind a rival."""

    def __init__(self, data: Stretches, rival: Trial | None) -> None:
        self.rival, self.settling = rival, data.settling
        self.hopeless = HOPELESS * np.isfinite(data.readings).sum()
        self.lag = self.scored_lag = -rival.boldness if rival else 0.0
        self.squares = 0.0

    def is_lost(self, at: int, frame: int, cost: float) -> bool:
        if self.rival is None:
            return False
        costs = self.rival.costs
        behind = cost - costs[at, frame]
        self.lag += behind
        if frame >= self.settling:
            self.scored_lag, self.squares = self.scored_lag + behind, self.squares + behind**2
        far_on = at * costs.shape[1] + frame > HEAD_START * costs.size
        clearly = self.scored_lag > BEHIND * math.sqrt(self.squares)
        return bool(self.lag > self.hopeless or (far_on and clearly))


def _boldness(misfits: np.ndarray, variances: np.ndarray) -> float:
    """What a Gaussian would lose by each field's mean variance being under its mean square misfit.

    The frames' costs forgive a few large misfits. So they would suit a filter to the calm part of
    a record, and it would wreck its state to follow the gauges through a storm.
    """
    scored = ~np.isnan(misfits)
    squares, expected = (np.sum(x, (0, 1, 3), where=scored) for x in (misfits**2, variances))
    ratios = np.fmax(squares / (EXCUSED * expected), 1)
    return float(scored.sum((0, 1, 3)) @ (ratios - 1 - np.log(ratios)) / 2)
