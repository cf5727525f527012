"""A prior to begin with, from the readings' sizes and from what the equation makes of them."""

import torch
from torch import Tensor

from rplpo_fast.training.assimilation.dynamics import Dynamics
from rplpo_fast.training.assimilation.prior import Prior

SETTLING_ROUNDS, SETTLING_FRAMES = 40, 12
DRAWS = 8


def settled(dynamics: Dynamics, readings: Tensor) -> Tensor:
    """The steady state that level fields come to once their waves are filtered out.

    Over a bed, for example, it is the lake at rest, in more detail than sensors could show.
    """
    state = _level(dynamics, readings)[None]
    for _ in range(SETTLING_ROUNDS):
        state = dynamics.states(state, 0, SETTLING_FRAMES).mean(1)
    return state[0]


def guess(prior: Prior, dynamics: Dynamics, readings: Tensor, steady: Tensor) -> None:
    """Give a prior the mean and size of (batch, field, sensor) readings, and a broad spectrum."""
    sample = dynamics.model.sensors.sample
    level = _level(dynamics, readings)
    mean = level + _share(readings - sample(level), sample(steady - level)) * (
        steady - level
    ).nan_to_num(0, 0, 0)
    prior.mean.copy_(mean + _level(dynamics, readings - sample(mean)))
    variance = (readings - sample(prior.mean)).square().nanmean((0, 2))
    _spread(prior, variance.nan_to_num(), dynamics.model.resolved)
    if variance.isnan().any():  # a field that nobody measured is as large as the others make it
        draws = prior.states(torch.randn(DRAWS, prior.rank).to(variance))
        frames = dynamics.states(draws, 0, SETTLING_FRAMES).var(0).transpose(0, 1).flatten(1)
        driven = frames.mean(1).nan_to_num(1, 1)
        _spread(prior, variance.where(~variance.isnan(), driven), dynamics.model.resolved)


def _level(dynamics: Dynamics, readings: Tensor) -> Tensor:
    """The state in which each field is everywhere the mean of its readings."""
    shape = dynamics.solver.grid.shape
    means = readings.nanmean((0, 2)).nan_to_num()
    return means.view(-1, *[1] * len(shape)).expand(-1, *shape)


def _share(readings: Tensor, pattern: Tensor) -> Tensor:
    """How much of a (field, sensor) pattern the readings show on average, from 0 to 1."""
    means = readings.nanmean(0)
    pattern = pattern.masked_fill(means.isnan(), torch.nan)
    pattern = pattern - pattern.nanmean(1, keepdim=True)
    return ((means * pattern).nansum() / pattern.square().nansum()).nan_to_num().clamp(0, 1)


def _spread(prior: Prior, variance: Tensor, resolved: float) -> None:
    """Share out each field's variance, most of it among the waves that the sensors resolve."""
    spectrum = (1 + (prior.modes.wavenumber.view(len(variance), -1) / resolved) ** 2) ** -4
    prior.set_variance((variance[:, None] * spectrum / spectrum.mean(1, keepdim=True)).flatten())
