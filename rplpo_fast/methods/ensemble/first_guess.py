"""Values for the search to begin from, taken from the readings' sizes and from the equation."""

import math

import numpy as np
import torch
from torch import Tensor

from rplpo_fast.data.floors import floors
from rplpo_fast.methods.ensemble.filter import Filter
from rplpo_fast.methods.ensemble.inflow import open_sides
from rplpo_fast.methods.ensemble.model import EnsembleModel
from rplpo_fast.methods.ensemble.perturbations import STEEPNESS
from rplpo_fast.methods.ensemble.trials import LONG
from rplpo_fast.methods.ensemble.tuning import LONGEST_MEMORY, WIDEST
from rplpo_fast.sensing.screening import allowing_gaps, closed_up

LEAST_NOISE = 1e-3  # of a field's variation
ROUNDING = 1e-6  # of its size
FADING = 1 / 200
INFLOW_MEMORY = 4
MOST_SPIN_UP = 12
LARGEST_START = 5.0  # times the variation, which a flow that dies away begins above
LIVELIER = 3.0  # times a field's size, the most that any gauge's signal may be


def guess(model: EnsembleModel, readings: Tensor) -> None:
    """Set all of a model's values from (trajectory, time, field, sensor) physical readings."""
    values = readings.double().cpu().numpy()
    closed, frames = closed_up(values)  # or a logger slower than dt would show no changes
    with allowing_gaps():
        _set(model.presence, 1 - np.isnan(values).mean((0, 1)))
        _set(model.patience, 2 * np.nan_to_num(_typical(_longest_repeats(closed)))[:, None])
        _guess_rest(model, values)
        _guess_sizes(model, closed, frames)
        _guess_offsets(model, values)
    grid = model.solver.grid
    model.error_length.fill_(max(model.spacing / 8, min(grid.spacing)))
    model.start_length.copy_(model.error_length)
    model.localisation.fill_(WIDEST * max(grid.extent))
    model.memory.fill_(LONGEST_MEMORY / 2)
    model.inflow_error.copy_(model.model_error * bool(open_sides(grid)))
    model.inflow_length.fill_(max(grid.extent) / 2)
    model.inflow_memory.fill_(INFLOW_MEMORY)
    model.start_steepness.fill_(STEEPNESS)
    model.fading.fill_(FADING)
    _size_unmeasured(model)


def _set(buffer: Tensor, values: np.ndarray) -> None:
    buffer.copy_(torch.as_tensor(values))


def _typical(by_gauge: np.ndarray) -> np.ndarray:
    """The median over each field's gauges, which a few faulty ones do not move."""
    return np.nanmedian(by_gauge, 1)


def _size(values: np.ndarray) -> np.ndarray:
    """Each field's typical root mean square, with each gauge's few largest values cut down."""
    squares = values.reshape(-1, *values.shape[2:]) ** 2
    return np.sqrt(_typical(np.nanmean(np.minimum(squares, np.nanquantile(squares, 0.95, 0)), 0)))


def _least_size(values: np.ndarray) -> np.ndarray:
    """What each field's liveliest gauge calls for. Neither noise nor a datum counts as lively."""
    departures = values - np.nanmedian(values, (0, 1))
    lasting = np.nanmean(departures[:, 1:] * departures[:, :-1], (0, 1))
    return np.sqrt(np.nanmax(lasting, 1).clip(0)) / LIVELIER


def _longest_repeats(values: np.ndarray) -> np.ndarray:
    same = np.diff(values, axis=1) == 0
    count = same.cumsum(1)
    longest = (count - np.maximum.accumulate(count * ~same, 1)).max((0, 1))
    return np.where(np.isnan(values).all((0, 1)), np.nan, longest)


def _resolution(changes: np.ndarray) -> np.ndarray:
    """The step of each field's gauges, if they are coarse enough to repeat a value."""
    steps = np.nanmin(np.where(changes > 0, changes, np.nan), (0, 1))
    return _typical(steps * (changes == 0).any((0, 1)))


def _guess_rest(model: EnsembleModel, values: np.ndarray) -> None:
    """Level fields, but over a floor a level surface."""
    solver, ndim = model.solver, model.solver.grid.ndim
    below = floors(solver)
    medians = np.nanmedian(values, (0, 1))
    surface = medians + model.sensors.sample(below).numpy()
    for name in solver.equation.nonnegative:  # a gauge on dry land says nothing of the level
        at = solver.fields.index(name)
        dry = medians[at] <= 0.01 * np.nanmax(values[:, :, at], (0, 1))
        surface[at, dry] = np.nan if (~dry).any() else float(below[at].min())
    level = torch.as_tensor(_typical(surface))
    # `typical` gives the mean of a field that nobody measured.
    level = level.where(~level.isnan(), model.mean.cpu() + below.flatten(1).mean(1))
    model.rest.copy_(level.view(-1, *[1] * ndim) - below)
    for name in solver.equation.nonnegative:
        model.rest[solver.fields.index(name)].clamp_(min=0)


def _guess_sizes(model: EnsembleModel, values: np.ndarray, frames: np.ndarray) -> None:
    measured = ~np.isnan(values).all((0, 1, 3))
    departures = values - model.sensors.sample(model.rest).cpu().numpy()
    rounding = ROUNDING * _size(values)
    variation = np.fmax(np.fmax(_size(departures), _least_size(values)), 100 * rounding)
    variation = np.where(variation > 0, variation, model.std.cpu().numpy())
    changes = np.diff(values, axis=1)
    least = np.fmax(np.fmax(rounding, LEAST_NOISE * variation), _resolution(abs(changes)) / 12**0.5)
    changes /= np.diff(frames, axis=1)
    change = np.fmax(np.fmax(_size(changes), _least_size(changes)), least)
    order = min(4, values.shape[1] - 1)  # high differences in time leave little but noise
    noise = _size(np.diff(values, order, axis=1)) / math.sqrt(math.comb(2 * order, order))
    _set(model.variation, variation)
    moves = 2 * (values - np.nanmedian(values, (0, 1)))  # which no datum makes larger
    starts = np.sqrt(np.fmin(*(np.nanmean(x[:, 0] ** 2, (0, 2)) for x in (departures, moves))))
    _set(model.start_size, np.fmax(starts, variation).clip(max=LARGEST_START * variation))
    _set(model.least_noise, least)
    _set(model.noise, np.fmax(np.fmin(noise, change), least)[:, None])
    model.usual_misfit.copy_(model.noise)
    _set(model.model_error, measured * change / 6)
    model.spin_up.fill_(
        min(math.ceil(1.5 * np.median((variation / change)[measured])), MOST_SPIN_UP)
    )


def _guess_offsets(model: EnsembleModel, values: np.ndarray) -> None:
    """Each gauge's mean departure from rest, less its extremes, in a window that cancels waves."""
    if values.shape[1] >= LONG:  # or that may be how the flow starts
        values = values.clip(*np.nanquantile(values, (0.01, 0.99), (0, 1)))
        window = np.hanning(values.shape[1] + 2)[1:-1, None, None] * np.isfinite(values)
        means = np.nansum(window * values, (0, 1)) / window.sum((0, 1))
        offsets = means - model.sensors.sample(model.rest).cpu().numpy()
        _set(model.offset, np.nan_to_num(offsets - _typical(offsets)[:, None]))


def _size_unmeasured(model: EnsembleModel) -> None:
    """Fields that nobody measured are as large as the equation makes them."""
    steps, generator = Filter(model), torch.Generator(model.rest.device).manual_seed(0)
    time = float(model.usual_times[0])
    if not steps.unmeasured.any():
        return
    departures = steps.departures(model.rest, steps.variation, time, generator)
    sizes = departures.square().transpose(0, 1).flatten(1).mean(1).sqrt()
    for field, name in enumerate(model.solver.fields):
        if field not in steps.measured:
            if name not in (model.settings.typical or {}) and sizes[field] > 0:
                model.std[field] = sizes[field]
            model.variation[field] = model.std[field]
            model.noise[field] = model.std[field] / 10
