"""A model's errors on held-out data, beside the cheap baselines'."""

from collections import defaultdict
from dataclasses import replace

import torch
from torch import Tensor

from rplpo_fast.data.observed import Observed, frame_times
from rplpo_fast.evaluation import baselines, metrics
from rplpo_fast.evaluation.forecaster import Forecaster
from rplpo_fast.evaluation.replay import Replay
from rplpo_fast.nn.solver import Solver
from rplpo_fast.pde.equation import Equation
from rplpo_fast.pde.vocabulary import dx, dy
from rplpo_fast.sensing.interpolation import fill_gaps, kriged
from rplpo_fast.sensing.screening import wild_readings
from rplpo_fast.sensing.sensors import Sensors
from rplpo_fast.stencil.graph import Node

Scores = dict[str, dict[str, float]]
MOST_HISTORIES = 4096
MOST_STATE_VALUES = 2**24
LEFT_OUT, LEFT_OUT_HISTORIES = 4, 32  # gauges that are left out in turn, and the cases for each
FLOWS = ("artificial_compressibility", "navier_stokes")  # whose flow statistics are reported


@torch.no_grad()
def evaluate(
    model: Forecaster, test: Observed, train: Observed | None = None, steps: int = 10
) -> Scores:
    """Score a model on held-out data, beside forecasts and interpolations that need no training.

    Args:
        model: from `rf.fit` or `rf.load`.
        test: the readings to forecast. If it has states, reconstructions are scored too. If
            the model's solver reads the time, it must have times.
        train: the training readings, to which the baseline "ridge" is fitted. If `test` follows
            on from them, by their times, an ensemble is run through their end first.
        steps: the longer horizon, cut to what `test` holds.

    Returns:
        Errors by row ("model", then each baseline) and by column. "one_step" and "step_N" of the
        readings and "epsilon" of the reconstruction are the RPLPO paper's: relative L2 errors of
        fields standardised as in training. "epsilon_physical" is without standardising.
        For each measured field, such as h, "h one_step rms" is in its units, and "h one_step
        relative" is over each sensor's own variation; likewise for "step_N" and, if there are no
        states, for "left_out", the next reading of gauges whose histories were withheld.

    Raises:
        ValueError: if `test` does not fit the model, or has no frame after a history.

    Examples:
        >>> import rplpo_fast as rf
        >>> data = rf.generate("burgers", counts={"train": 4}, resolution=8)
        >>> trial = rf.Experiment(stride=2).trial(data)
        >>> model = rf.fit(**trial.fit_arguments(), method="fno", width=4, epochs=1)
        >>> scores = rf.evaluate(model, trial.test, trial.train)
        >>> [name for name in scores["model"] if " " not in name]
        ['one_step', 'step_10', 'epsilon', 'epsilon_physical']
        >>> scores["ridge"]["one_step"] < scores["persistence"]["one_step"]
        True
    """
    if not all(isinstance(split, Observed) for split in (test, test if train is None else train)):
        raise TypeError("give the data as rf.Observed(readings), with states= if you have them")
    readings = model.checked(test.readings, "the test readings").cpu()
    if steps < 1 or readings.shape[1] <= model.history:
        raise ValueError(
            f"scoring needs at least 1 step and {model.history + 1} frames, "
            f"not {steps} and {readings.shape[1]}"
        )
    steps = min(steps, readings.shape[1] - model.history)
    replay = Replay(model, replace(test, readings=(readings := _sound(readings))), train)
    truth = readings if test.clean is None else _sound(test.clean.cpu())
    records = [truth, *([] if train is None else [_sound(train.readings.cpu())])]
    known = torch.cat([record.flatten(0, 1).double() for record in records])
    scores: Scores = defaultdict(dict)
    ways = _baselines(model, train)
    for horizon in sorted({1, steps}):
        ends, name = replay.ends(horizon, MOST_HISTORIES), metrics.step_name(horizon)
        true = truth[ends[:, 0], ends[:, 1] + horizon].double()
        histories = model.standardise(replay.histories(ends).double())
        found = {"model": replay.predict(ends, horizon, states=False).readings[:, -1].double()}
        for row, way in ways.items():
            ahead = [way(batch, horizon)[:, -1] for batch in histories.split(metrics.BATCH)]
            found[row] = model.physical(torch.cat(ahead))
        for row, values in found.items():
            scores[row][name] = metrics.mean_error(*map(model.standardise, (values, true)))
            scores[row] |= _in_units(model, values - true, known, name)
    if test.states is None:
        extra = [_left_out_scores(model, replay, truth, known)]
    else:
        extra = [_reconstruction_scores(model, replay, test.states.cpu())]
        if model.solver.equation.name in FLOWS and model.sensors.grid.ndim == 2 and steps > 1:
            extra.append(_flow_scores(model, replay, test.states.cpu(), steps))
    for name, row_scores in (item for table in extra for item in table.items()):
        scores[name] |= row_scores
    return dict(scores)


def _baselines(model: Forecaster, train: Observed | None) -> dict[str, metrics.Forecast]:
    ways: dict[str, metrics.Forecast] = {
        "persistence": baselines.persistence,
        "extrapolation": baselines.extrapolation,
    }
    features = model.history * len(model.mean) * len(model.sensors)
    if train is not None and features <= baselines.MOST_FEATURES:
        readings = model.standardise(_sound(train.readings.cpu()).double())
        part = 1 / len(readings) if 1 < len(readings) < 10 else 0.1  # at least one trajectory
        fitted, held_out = Observed(readings).split(part, model.history)
        trial = (held_out or fitted).readings
        ways["ridge"] = baselines.Ridge(fitted.readings, trial, model.history)
    return ways


def _sound(readings: Tensor) -> Tensor:
    return readings.masked_fill(wild_readings(readings), torch.nan)


def _in_units(model: Forecaster, errors: Tensor, known: Tensor, name: str) -> dict[str, float]:
    """For each measured field, the root mean square of (case, field, sensor) errors, two ways.

    One is over each gauge's deviation in the `known` frames, in which a bed or a datum has no part.
    """
    variation = (known - known.nanmean(0)).square().nanmean(0).sqrt()
    columns, scaled = {}, errors / variation.where(variation > 0, torch.nan)
    for at, field in enumerate(model.solver.fields):
        for kind, values in {"rms": errors[:, at], "relative": scaled[:, at]}.items():
            if not values.isnan().all():
                columns[f"{field} {name} {kind}"] = float(values.square().nanmean().sqrt())
    return columns


def _left_out_scores(model: Forecaster, replay: Replay, truth: Tensor, known: Tensor) -> Scores:
    """Errors at gauges whose readings are withheld, one at a time, one step ahead.

    Kriging is given the other gauges' readings at that step, and each gauge's `known` mean.
    """
    sensors, ends, means = model.sensors, replay.ends(1, LEFT_OUT_HISTORIES), known.nanmean(0)
    working = means.isfinite().any(0).nonzero()[:, 0]
    if len(working) < 2:
        return {}
    true = truth[ends[:, 0], ends[:, 1] + 1].double()
    departures = fill_gaps(replay.histories(ends + torch.tensor([0, 1])) - means)[:, -1]
    errors = {row: torch.full_like(true, torch.nan) for row in ("model", "kriging")}
    for gauge in working[torch.linspace(0, len(working) - 1, LEFT_OUT).long().unique()].tolist():
        others = working[working != gauge]
        between = kriged(
            Sensors.at(sensors.grid, sensors.positions[others]), departures[..., others]
        )
        found = {
            "model": replay.predict(ends, 1, states=False, without=gauge).readings[:, 0],
            "kriging": sensors.sample(between) + means,
        }
        for row, values in found.items():
            errors[row][..., gauge] = (values - true)[..., gauge]
    return {row: _in_units(model, values, known, "left_out") for row, values in errors.items()}


def _true_states(replay: Replay, states: Tensor, steps: int) -> tuple[Tensor, Tensor]:
    """The ends of histories, and the states from each one to `steps` later."""
    affordable = MOST_STATE_VALUES // (states[0, 0].numel() * (steps + 1))
    ends = replay.ends(steps, min(MOST_HISTORIES, max(affordable, 1)))
    return ends, states[ends[:, :1], ends[:, 1:] + torch.arange(steps + 1)]


def _reconstruction_scores(model: Forecaster, replay: Replay, states: Tensor) -> Scores:
    ends, truths = _true_states(replay, states, 0)
    truth, ndim = truths[:, 0], model.sensors.grid.ndim
    latest = fill_gaps(model.standardise(replay.histories(ends)))[:, -1]

    def scores(estimate: Tensor) -> dict[str, float]:
        standardised = model.standardise(estimate, ndim), model.standardise(truth, ndim)
        return {
            "epsilon": metrics.mean_error(*standardised),
            "epsilon_physical": metrics.mean_error(estimate, truth),
        }

    rows = {"model": scores(replay.predict(ends, 0).states[:, 0])}
    for name, interpolate in baselines.interpolations(model.sensors).items():
        rows[name] = scores(model.physical(interpolate(latest), ndim))
    return rows


def _divergence(solver: Solver) -> Solver:
    """A solver whose every tendency is the divergence of (u, v)."""
    fields = solver.fields

    def terms(*values: Node) -> list[Node]:
        return [dx(values[fields.index("u")]) + dy(values[fields.index("v")])] * len(fields)

    equation = Equation(terms, fields=fields, vectors=solver.equation.vectors)
    return Solver(equation, solver.grid, solver.dt, order=solver.order, backend="torch")


def _flow_scores(model: Forecaster, replay: Replay, states: Tensor, steps: int) -> Scores:
    """Mean absolute divergence, and the errors of turbulent energy and of its spectrum."""
    ends, truths = _true_states(replay, states, steps)
    solver = model.solver
    velocity = [solver.fields.index(name) for name in ("u", "v")]
    truth, forecast = truths[:, 1:], replay.predict(ends, steps).states[:, 1:]
    stencil, t0 = _divergence(solver), replay.times[ends[:, 0], ends[:, 1] + 1]
    clock = model.clock(frame_times(t0, truth, solver.dt).flatten())

    def divergence(frames: Tensor) -> dict[str, float]:
        values = stencil.tendency(frames.flatten(0, 1), **clock)[:, velocity[0]]
        return {"divergence": float(values.abs().mean())}

    statistics = {"energy": metrics.turbulent_energy, "spectrum": metrics.energy_spectrum}
    errors = {
        name: metrics.mean_error(of(forecast[:, :, velocity]), of(truth[:, :, velocity]))
        for name, of in statistics.items()
    }
    return {"model": {**divergence(forecast), **errors}, "truth": divergence(truth)}
