"""Errors of forecasts and of flow statistics."""

from collections.abc import Callable

import torch
from torch import Tensor

from rplpo_fast.data.observed import Windows

BATCH = 64
Forecast = Callable[..., Tensor]  # of histories, steps and, where frames have times, t0


def misfit(prediction: Tensor, truth: Tensor) -> Tensor:
    """prediction - truth, and 0, with no gradient, where the truth is missing."""
    return torch.where(truth.isnan(), 0, prediction - truth)


def relative_error(prediction: Tensor, truth: Tensor) -> Tensor:
    """The relative L2 error of each sample over its known values; 0 if it has none to go by."""
    size = truth.nan_to_num().flatten(1).norm(dim=1)
    error = misfit(prediction, truth).flatten(1).norm(dim=1)
    return error * (size > 0) / size.where(size > 0, 1)


def mean_error(prediction: Tensor, truth: Tensor) -> float:
    """`relative_error` averaged over the samples that have a truth to go by."""
    counted = truth.nan_to_num().flatten(1).any(1)
    return float(relative_error(prediction, truth)[counted].mean())


def step_name(steps: int) -> str:
    """What the error `steps` steps ahead is called in tables and in metrics.json."""
    return "one_step" if steps == 1 else f"step_{steps}"


def forecast_error(
    forecast: Forecast,
    readings: Tensor,
    truth: Tensor,
    history: int,
    steps: int,
    most: int,
    times: Tensor | None = None,
) -> float:
    """The error `steps` steps ahead, over up to `most` of the histories that have a frame there."""
    inputs, targets = (
        Windows(readings, history + steps, times=times),
        Windows(truth, history + steps),
    )
    index, ahead = inputs.spread(most), []
    for batch in index.split(BATCH):
        clock = {} if times is None else {"t0": inputs.t0(batch)}
        ahead.append(forecast(inputs(batch)[:, :history], steps, **clock)[:, -1])
    return mean_error(torch.cat(ahead), targets(index)[:, -1])


def turbulent_energy(velocity: Tensor) -> Tensor:
    """Half the summed variances in time of (batch, time, component, x, y), as (batch, x, y)."""
    return velocity.var(1, correction=0).sum(1) / 2


def energy_spectrum(velocity: Tensor) -> Tensor:
    """(batch, wavenumber): the mean turbulent energy, shared among shells of whole wavenumbers."""
    modes = torch.fft.fft2(velocity - velocity.mean(1, keepdim=True), norm="forward")
    energy = modes.abs().square().mean(1).sum(1).flatten(1) / 2
    kx, ky = (torch.fft.fftfreq(size, 1 / size) for size in velocity.shape[-2:])
    shells = torch.hypot(kx[:, None], ky).round().long().flatten().to(energy.device)
    return energy.new_zeros(len(energy), int(shells.max()) + 1).index_add(1, shells, energy)
