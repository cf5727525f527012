"""Running a filter over stretches of readings, to see how well it foresees each frame."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rplpo_fast.methods.ensemble.filter import YOUNG
from rplpo_fast.methods.ensemble.model import EnsembleModel
from rplpo_fast.methods.ensemble.tracker import Tracker
from rplpo_fast.runtime.blow_up import BlowUp

LONG = 64  # frames, from which a record's beginning is left to the filter to settle in
SETTLING = 0.25  # of such a record
HANDOVER = 10  # frames in which members that another trial settled get used to new values
HEAD_START, BEHIND = (
    0.3,
    4.0,
)  # after this part, a trial ends if so many deviations behind its rival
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
        return Stretches(self.readings[:count, :frames], self.t0[:count])

    @property
    def settling(self) -> int:
        """The first frames of each, which are not scored."""
        length = self.readings.shape[1]
        return round(SETTLING * length) * (length >= LONG)


class Trial(NamedTuple):
    """`costs` is each (stretch, frame)'s negative log likelihood.

    `misfits` are the errors of the forecasts of the scored readings, and `variances` what the
    filter expected of their squares. Both are (stretch, time, field, sensor). `settled` is each
    stretch's members shortly before its scored frames.
    """

    costs: np.ndarray
    misfits: np.ndarray
    variances: np.ndarray
    settled: list[Tensor]


def run_trial(
    model: EnsembleModel,
    data: Stretches,
    rival: Trial | None = None,
    settled: list[Tensor] | None = None,
) -> Trial | None:
    """How a model does. It is None if it blows up, or falls far behind a `rival`.

    Given another trial's `settled` members, it goes on from those.
    """
    handover, members = max(data.settling - HANDOVER, 1), []
    costs = np.zeros(data.readings.shape[:2])
    misfits, variances = (np.full(data.readings.shape, np.nan) for _ in range(2))
    hopeless = HOPELESS * np.isfinite(data.readings).sum()
    lag = scored_lag = squares = 0.0
    for at, (record, t0) in enumerate(zip(data.readings, data.t0, strict=True)):
        tracker = Tracker(model, t0, model.settings.seed + at)
        if settled:
            tracker.members, tracker.frames, tracker.age = settled[at], handover, YOUNG
        for frame, reading in list(enumerate(record))[tracker.frames :]:
            members += [tracker.members] * (frame == handover and data.settling > 0)
            tracker.cost = 0.0
            try:
                tracker.take(reading)
            except BlowUp:
                return None
            costs[at, frame] = tracker.cost
            if frame >= max(data.settling, 1):
                misfits[at, frame] = tracker.misfit + tracker.watch.datum
                variances[at, frame] = tracker.variance
            if not math.isfinite(tracker.cost):
                return None
            if rival is None:
                continue
            behind = tracker.cost - rival.costs[at, frame]
            lag += behind
            if frame >= data.settling:
                scored_lag, squares = scored_lag + behind, squares + behind**2
            far_on = at * len(record) + frame > HEAD_START * costs.size
            if lag > hopeless or (far_on and scored_lag > BEHIND * math.sqrt(squares)):
                return None
    return Trial(costs, misfits, variances, members)
