"""A prior to begin with, from the readings' sizes and from what the equation makes of them."""

import torch
from torch import Tensor

from rplpo_fast.methods.assimilation.dynamics import Dynamics
from rplpo_fast.methods.assimilation.prior import Prior

SETTLING_ROUNDS, SETTLING_FRAMES = 40, 12
DRAWS = 8
LARGEST_OFFSET = 0.5  # over the readings' variation in time; a larger one is the state's own


def settled(dynamics: Dynamics, readings: Tensor) -> Tensor:
    """The steady state that level fields come to once their waves are filtered out.

    Over a bed, for example, it is the lake at rest, in more detail than sensors could show.
    """
    solver, level = dynamics.solver, _level(dynamics, readings)
    vectors = [solver.fields.index(name) for vector in solver.equation.vectors for name in vector]
    state, times = level[None], DRAWS if solver.driven else 1
    for _ in range(SETTLING_ROUNDS):
        frames = dynamics.states(state.expand(times, *level.shape), 0, SETTLING_FRAMES)
        state = frames.mean(1).mean(0, keepdim=True)
        state[0, vectors] = level[vectors]  # or the large first waves would leave eddies behind
    return state[0]


def sensor_offsets(dynamics: Dynamics, records: Tensor, steady: Tensor) -> Tensor:
    """The small differences between long records' means and the steady state, by field and sensor.

    They come from datum errors, and from a grid that is coarse around a sensor. Left in, they
    would be explained by steady eddies.
    """
    window = torch.hann_window(records.shape[1] + 1)[1:, None, None].to(records)  # cancels waves
    means = (window * records).nansum((0, 1)) / (window * ~records.isnan()).sum((0, 1))
    offsets = means - dynamics.model.sensors.sample(_mean_state(dynamics, means[None], steady))
    variation = (records - means).square().nanmean((0, 1, 3))
    small = offsets.square().nanmean(1) < LARGEST_OFFSET**2 * variation
    return offsets.nan_to_num() * small[:, None]


def guess(prior: Prior, dynamics: Dynamics, readings: Tensor, steady: Tensor) -> None:
    """Give a prior the mean and size of (batch, field, sensor) readings, and a broad spectrum."""
    model = dynamics.model
    prior.mean.copy_(_mean_state(dynamics, readings - model.offset, steady))
    variance = (readings - model.read(prior.mean)).square().nanmean((0, 2))
    _spread(prior, variance.nan_to_num(), model.resolved)
    if variance.isnan().any():  # a field that nobody measured is as large as the others make it
        draws = prior.states(torch.randn(DRAWS, prior.rank).to(variance))
        frames = dynamics.states(draws, 0, SETTLING_FRAMES).var(0).transpose(0, 1).flatten(1)
        driven = frames.mean(1).nan_to_num(1, 1)
        _spread(prior, variance.where(~variance.isnan(), driven), model.resolved)


def _mean_state(dynamics: Dynamics, readings: Tensor, steady: Tensor) -> Tensor:
    """Level fields, plus as much of the steady state's pattern as the readings show."""
    sample, level = dynamics.model.sensors.sample, _level(dynamics, readings)
    pattern = (steady - level).nan_to_num(0, 0, 0)
    mean = level + _share(readings - sample(level), sample(pattern)) * pattern
    return mean + _level(dynamics, readings - sample(mean))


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
