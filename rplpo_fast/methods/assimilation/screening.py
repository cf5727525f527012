"""Fitting a history whose readings may be faulty, or at another level than those of training.

All values are standardised, and histories are (batch, time, field, sensor).
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

GATE = 6.0  # times the usual misfit, beyond which a reading is set aside
NOTICEABLE = 0.3  # of a field's variation, below which a misfit is no fault
ABSURD = 8.0  # variations from the mean, beyond which a reading is not even tried
FAR = 100.0  # variations: so large a change of level is more likely one of units
LIVELY = 3.0  # times the typical gauge's reach, from which a gauge's own is allowed for
STUCK = 4  # equal readings at the end of a history, or in it
MOST_REJECTED = 1 / 3
REFITS = 3
DRAWS = 32


def fit_sound_readings(model: Any, history: Tensor, t0: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The states at a batch of histories' frames, the readings set aside, and the unexplained ones.

    Sound histories cost one search together. Each of the others is then fitted again by itself.
    """
    variation = _variation(model)
    departures = history - model.read(model.flow.mean)
    level = _median(departures)
    level = level * (level.abs() > 2 * variation)
    apart, leeway = (departures - level).abs(), _leeway(model.reach)
    far = apart > (ABSURD * variation.maximum(_median(apart))).maximum(leeway)
    stuck = _stuck(history, variation)
    rejected = far | stuck
    # Those at another level are fitted again below.
    states = model.assimilate((history - level).masked_fill(rejected, torch.nan), t0).clone()
    unexplained = (level.abs() > FAR * variation).flatten(1).any(1)
    for at in range(len(history)):
        row = slice(at, at + 1)
        refit = bool(level[row].any())
        for _ in range(REFITS):
            if unexplained[at]:
                break
            sound = history[row].masked_fill(rejected[row], torch.nan)
            if refit:
                with _raised(model, level[at, 0]):
                    states[row] = model.assimilate(sound, t0[row])
            misfits = sound - model.read(states[row])
            faulty, rise = _faults(misfits, model.flow.noise[:, None], variation)
            faulty &= misfits.abs() > leeway
            if not (refit := bool(faulty.any() or rise.any())):
                break
            rejected[row] |= faulty
            level[row] += rise
    misfits = history - model.read(states)
    # A gauge on dry land or ahead of a wave stands too, but the state fitted without it agrees.
    rejected &= ~stuck | (stuck & (misfits.abs() > NOTICEABLE / 3 * variation)).any(1, keepdim=True)
    misfits = misfits.masked_fill(rejected, torch.nan)
    signal = (departures - level).masked_fill(rejected, torch.nan)
    poor = _size(misfits) > (GATE / 2 * model.flow.noise[:, None]).maximum(_size(signal) / 2)
    crowded = rejected.flatten(1).sum(1) > MOST_REJECTED * history.isfinite().flatten(1).sum(1)
    return states, rejected, unexplained | crowded | poor.flatten(1).any(1)


def _variation(model: Any) -> Tensor:
    """(field, 1): how far the priors' states depart from the flow's mean at the sensors."""
    generator, sizes = torch.Generator().manual_seed(0), []
    for prior in [model.flow, model.start] if model.has_start else [model.flow]:
        weights = torch.randn(DRAWS, prior.rank, generator=generator).to(prior.mean)
        sizes.append(_size(model.sensors.sample(prior.states(weights) - model.flow.mean)[None]))
    return torch.cat(sizes).amax((0, 1)).hypot(model.flow.noise[:, None])


def _leeway(reach: Tensor) -> Tensor:
    """(field, sensor): the range of gauges far livelier than the rest, as those beside a source."""
    typical = reach.where(reach > 0, torch.nan).nanmedian(1, keepdim=True).values
    return 2 * reach * (reach > LIVELY * typical)


def _by_field(values: Tensor) -> Tensor:
    return values.transpose(1, 2).flatten(2)[:, None]


def _median(values: Tensor) -> Tensor:
    """Over each history's frames and sensors, which keep their axes; 0 if there are none."""
    return _by_field(values).nanmedian(3, keepdim=True).values.nan_to_num()


def _size(values: Tensor) -> Tensor:
    return _by_field(values).square().nanmean(3, keepdim=True).sqrt().nan_to_num()


def _stuck(history: Tensor, variation: Tensor) -> Tensor:
    """Runs of one value, in a field whose gauges as a rule move far in that time."""
    stuck = torch.zeros_like(history, dtype=torch.bool)
    if history.shape[1] >= STUCK:
        runs = history.unfold(1, STUCK, 1)
        reach = runs.amax(4) - runs.amin(4)
        stands = (reach == 0) & (_median(reach) > NOTICEABLE / 3 * variation)
        for frame in range(STUCK):
            stuck[:, frame : frame + stands.shape[1]] |= stands
    return stuck


def _faults(misfits: Tensor, noise: Tensor, variation: Tensor) -> tuple[Tensor, Tensor]:
    """The readings that are missed by far the most, and a rise that all the misfits share."""
    middle = _median(misfits)
    apart = (misfits - middle).abs()
    usual = (1.5 * _median(apart)).maximum(noise)
    worst = _by_field(apart).nan_to_num().amax(3, keepdim=True)
    faulty = apart > (GATE * usual).maximum(NOTICEABLE * variation).maximum(worst / 2)
    return faulty, middle * (middle.abs() > usual.maximum(NOTICEABLE / 3 * variation))


@contextmanager
def _raised(model: Any, level: Tensor) -> Iterator[None]:
    """The priors' means with each field higher by a (field, 1) level."""
    priors = model.flow, model.start
    means = [prior.mean for prior in priors]
    try:
        for prior in priors:
            prior.mean = prior.mean + level.view(-1, *[1] * model.solver.grid.ndim)
        yield
    finally:
        for prior, mean in zip(priors, means, strict=True):
            prior.mean = mean
