"""A model's errors on held-out data, beside the cheap baselines'."""

import torch
from torch import Tensor

from rplpo_fast.data.observed import Observed, Windows, frame_times
from rplpo_fast.evaluation import baselines, metrics
from rplpo_fast.evaluation.forecaster import Forecaster
from rplpo_fast.nn.solver import Solver
from rplpo_fast.pde.equation import Equation
from rplpo_fast.pde.vocabulary import dx, dy
from rplpo_fast.sensing.interpolation import fill_gaps
from rplpo_fast.stencil.graph import Node

Scores = dict[str, dict[str, float]]
MOST_HISTORIES = 4096
MOST_STATE_VALUES = 2**24
FLOWS = ("artificial_compressibility", "navier_stokes")  # whose flow statistics are reported


@torch.no_grad()
def evaluate(
    model: Forecaster, test: Observed, train: Observed | None = None, steps: int = 10
) -> Scores:
    """Score a model on held-out data, beside forecasts and interpolations that need no training.

    A score is a relative L2 error, averaged over histories, of fields standardised as in training.

    Args:
        model: from `rf.fit` or `rf.load`.
        test: the readings to forecast. If it has states, reconstructions are scored too. If
            the model's solver reads the time, it must have times.
        train: the training readings, to which the baseline "ridge" is fitted.
        steps: the longer horizon, cut to what `test` holds.

    Returns:
        Errors by row ("model", then each baseline) and by column: "one_step" and "step_N" of the
        readings, "epsilon" of the reconstruction, and "epsilon_physical" without standardising.

    Raises:
        ValueError: if `test` does not fit the model, or has no frame after a history.

    Example:
        >>> import rplpo_fast as rf
        >>> data = rf.generate("burgers", counts={"train": 4}, resolution=8)
        >>> trial = rf.Experiment(stride=2).trial(data)
        >>> model = rf.fit(**trial.fit_arguments(), method="fno", width=4, epochs=1)
        >>> scores = rf.evaluate(model, trial.test, trial.train)
        >>> list(scores["model"])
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
    truth = readings if test.clean is None else test.clean.cpu()
    inputs, targets = model.standardise(readings.double()), model.standardise(truth.double())
    times = model.times_of(test, "the test readings")
    scores = {
        name: _forecast_scores(
            forecast, inputs, targets, model.history, steps, times if name == "model" else None
        )
        for name, forecast in _forecasters(model, train).items()
    }
    if test.states is not None:
        states = test.states.cpu()
        extra = [_reconstruction_scores(model, readings, states, times)]
        if model.solver.equation.name in FLOWS and model.sensors.grid.ndim == 2 and steps > 1:
            extra.append(_flow_scores(model, readings, states, times, steps))
        for name, row in (item for table in extra for item in table.items()):
            scores.setdefault(name, {}).update(row)
    return scores


def _forecasters(model: Forecaster, train: Observed | None) -> dict[str, metrics.Forecast]:
    def forecast(history: Tensor, steps: int, t0: Tensor) -> Tensor:
        return model.standardise(model.forecast(model.physical(history), steps, t0=t0))

    ways: dict[str, metrics.Forecast] = {
        "model": forecast,
        "persistence": baselines.persistence,
        "extrapolation": baselines.extrapolation,
    }
    features = model.history * len(model.mean) * len(model.sensors)
    if train is not None and features <= baselines.MOST_FEATURES:
        readings = model.standardise(train.readings.cpu().double())
        part = 1 / len(readings) if 1 < len(readings) < 10 else 0.1  # at least one trajectory
        fitted, held_out = Observed(readings).split(part, model.history)
        trial = (held_out or fitted).readings
        ways["ridge"] = baselines.Ridge(fitted.readings, trial, model.history)
    return ways


def _forecast_scores(
    forecast: metrics.Forecast,
    inputs: Tensor,
    targets: Tensor,
    history: int,
    steps: int,
    times: Tensor | None,
) -> dict[str, float]:
    return {
        metrics.step_name(horizon): metrics.forecast_error(
            forecast, inputs, targets, history, horizon, MOST_HISTORIES, times
        )
        for horizon in sorted({1, steps})
    }


def _windows(
    readings: Tensor, states: Tensor, times: Tensor, history: int, steps: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Histories, their start times, and the states from each one's last frame to `steps` later."""
    inputs = Windows(readings, history + steps, times=times)
    truths = Windows(states[:, history - 1 :], steps + 1)
    affordable = MOST_STATE_VALUES // (states[0, 0].numel() * (steps + 1))
    index = inputs.spread(min(MOST_HISTORIES, max(affordable, 1)))
    return inputs(index)[:, :history], inputs.t0(index), truths(index)


def _reconstruction_scores(
    model: Forecaster, readings: Tensor, states: Tensor, times: Tensor
) -> Scores:
    histories, t0, truths = _windows(readings, states, times, model.history, 0)
    truth, ndim = truths[:, 0], model.sensors.grid.ndim
    latest = fill_gaps(model.standardise(histories))[:, -1]

    def scores(estimate: Tensor) -> dict[str, float]:
        standardised = model.standardise(estimate, ndim), model.standardise(truth, ndim)
        return {
            "epsilon": metrics.mean_error(*standardised),
            "epsilon_physical": metrics.mean_error(estimate, truth),
        }

    rows = {"model": scores(model.reconstruct(histories, t0=t0))}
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


def _flow_scores(
    model: Forecaster, readings: Tensor, states: Tensor, times: Tensor, steps: int
) -> Scores:
    """Mean absolute divergence, and the errors of turbulent energy and of its spectrum."""
    histories, t0, truths = _windows(readings, states, times, model.history, steps)
    solver = model.solver
    velocity = [solver.fields.index(name) for name in ("u", "v")]
    truth, forecast = truths[:, 1:], model.rollout(histories, steps, t0=t0)[:, 1:]
    stencil = _divergence(solver)
    clock = model.clock(frame_times(t0 + model.history * solver.dt, truth, solver.dt).flatten())

    def divergence(frames: Tensor) -> dict[str, float]:
        values = stencil.tendency(frames.flatten(0, 1), **clock)[:, velocity[0]]
        return {"divergence": float(values.abs().mean())}

    statistics = {"energy": metrics.turbulent_energy, "spectrum": metrics.energy_spectrum}
    errors = {
        name: metrics.mean_error(of(forecast[:, :, velocity]), of(truth[:, :, velocity]))
        for name, of in statistics.items()
    }
    return {"model": {**divergence(forecast), **errors}, "truth": divergence(truth)}
