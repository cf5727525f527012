"""The methods by name, and the public ways to train and to load one."""

import importlib
from numbers import Real
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from rplpo_fast.data.observed import Observed
from rplpo_fast.data.stored_model import MODEL_FILE, read_stored
from rplpo_fast.evaluation.forecaster import Forecaster
from rplpo_fast.methods.sensor_task import SensorData, SensorTask
from rplpo_fast.nn.solver import Solver
from rplpo_fast.sensing.sensors import Sensors
from rplpo_fast.training.loop import train
from rplpo_fast.training.processes import choose_device
from rplpo_fast.training.task import seeded

METHODS = {
    "rplpo": "rplpo_fast.methods.rplpo:RplpoTask",
    "fno": "rplpo_fast.methods.lattice_fno:LatticeFnoTask",
    "fno-star": "rplpo_fast.methods.fno_star:FnoStarTask",
    "pino-star": "rplpo_fast.methods.pino_star:PinoStarTask",
    "pino": "rplpo_fast.methods.pino:PinoTask",
    "pidl": "rplpo_fast.methods.rplpo:PidlTask",
    "assimilation": "rplpo_fast.methods.assimilation.task:AssimilationTask",
}


def task_class(method: str) -> Any:
    """The `Task` subclass that trains a method."""
    if method not in METHODS:
        raise ValueError(f"unknown method {method!r}; choose from {', '.join(METHODS)}")
    module, name = METHODS[method].split(":")
    return getattr(importlib.import_module(module), name)


def fit(
    readings: Any,
    sensors: Sensors,
    solver: Solver,
    method: str = "rplpo",
    *,
    folder: str | Path | None = None,
    resume: bool = False,
    overwrite: bool = False,
    progress: bool = False,
    **options: Any,
) -> Forecaster:
    """Train a model on `readings`, shaped (trajectory, time, field, sensor) with NaN for gaps.

    Args:
        solver: the equation, grid and time step. Its `nn.Parameter` coefficients are learned.
        method: "rplpo", "assimilation", or the baselines "fno", "fno-star", "pino-star", "pidl".
        folder: where to keep the model, checkpoints, metrics and curves.
        resume: go on from the checkpoint in `folder`.
        overwrite: replace a run in `folder`.
        progress: show a progress bar.
        options: the keywords of `make_task`, and the method's settings, such as `epochs` or `seed`.

    Returns:
        The model at the epoch with the least validation error.
    """
    task = make_task(readings, sensors, solver, method, **options)
    train(task, folder, resume=resume, overwrite=overwrite, progress=progress)
    return task.model


def make_task(
    readings: Any,
    sensors: Sensors,
    solver: Solver,
    method: str = "rplpo",
    *,
    unlabelled: Any = None,
    validation: Any = 0.1,
    states: Any = None,
    preset: str | None = None,
    **options: Any,
) -> SensorTask:
    """An untrained model with its data.

    Args:
        unlabelled: further readings, of which only histories are used.
        validation: readings that select the best epoch, or the part of `readings` to hold out.
        states: full states (trajectory, time, field, x, y) of the first trajectories, as labels.
        preset: "small" for minutes on a CPU, or "full".
        options: settings. A module given as `encoder` or `transition` replaces that network.
    """
    kind = task_class(method)
    if not issubclass(kind, SensorTask):
        raise ValueError(f"{method} learns from full states; train it with `rplpo-fast train`")
    if sensors.grid != solver.grid:
        raise ValueError(f"the sensors are on {sensors.grid}, but the solver is on {solver.grid}")
    parts = {name: part for name, part in options.items() if isinstance(part, nn.Module)}
    values = {name: value for name, value in options.items() if name not in parts}
    settings = kind.Settings.create(preset, **values)
    with seeded(settings.seed):
        model = kind.Model(sensors, _physical_solver(solver), settings, **parts).cpu()
        model.method = method
        return kind(model, _checked_data(model, readings, unlabelled, validation, states))


def load(run: str | Path, device: str | torch.device = "cpu", **parts: nn.Module) -> Any:
    """The trained model in a run's folder, or in a model file. Nothing in the file is executed.

    A model that was trained with its user's own `encoder` or `transition` needs a module of the
    same shape under that name, into which the weights are read.
    """
    path = Path(run) / MODEL_FILE if Path(run).is_dir() else Path(run)
    stored = read_stored(path, "model")
    kind = task_class(stored["method"])
    with seeded(0):  # building draws weights, which must not disturb the caller's generator
        settings = kind.Settings.create(**stored["settings"])
        model = kind.Model.rebuild(settings, stored["description"], **parts)
    model.method = stored["method"]
    try:
        model.load_state_dict(stored["weights"])
    except RuntimeError as error:
        raise ValueError(
            f"the weights in {path} do not fit the model; if it was trained with your own "
            "networks, pass the same to rf.load as encoder= or transition="
        ) from error
    return model.to(choose_device(device)).eval()


def _physical_solver(solver: Solver) -> Solver:
    """The same solver for physical (batch, field, x, y) states, which is ours to move."""
    ndim = solver.grid.ndim
    for name, value in solver.equation.coefficients.items():
        rank = getattr(value, "ndim", 0)
        if rank not in (0, ndim) and len(value) > 1:
            raise ValueError(
                f"the coefficient {name} differs from sample to sample, but a model learns one "
                "system; give a number or one field"
            )
    kept = ("scheme", "order", "substeps", "backend", "fields")
    options = {name: value for name, value in solver.options.items() if name in kept}
    return Solver(solver.equation, solver.grid, solver.dt, **options)


def _checked_data(
    model: Forecaster, readings: Any, unlabelled: Any, validation: Any, states: Any
) -> SensorData:
    readings = _checked_readings(model, readings, "readings", model.history + 1)
    train = Observed(readings, states=None if states is None else _labels(model, states, readings))
    if isinstance(validation, Real):
        train, held_out = train.split(float(validation), model.history)
        validation = None if held_out is None else held_out.readings
    if validation is not None:
        validation = _checked_readings(model, validation, "validation", model.history + 1)
    if unlabelled is not None:
        unlabelled = _checked_readings(model, unlabelled, "unlabelled", model.history)
    return SensorData(train, unlabelled, validation)


def _checked_readings(model: Forecaster, readings: Any, name: str, frames: int) -> Tensor:
    readings = model.checked(readings, name)
    if readings.shape[1] < frames:
        raise ValueError(
            f"{name} has {readings.shape[1]} frames, but a history of {model.history} needs "
            f"at least {frames}; give more frames or lower history"
        )
    if readings.isnan().all():
        raise ValueError(f"every value in {name} is missing")
    return readings


def _labels(model: Forecaster, states: Any, readings: Tensor) -> Tensor:
    """States for every trajectory, NaN for those that have none."""
    states = torch.as_tensor(states).detach().to(readings)
    shape = (*readings.shape[:3], *model.sensors.grid.shape)
    if states.shape[1:] != shape[1:] or len(states) > len(readings):
        raise ValueError(
            f"expected states shaped {shape}, or for fewer trajectories; got {tuple(states.shape)}"
        )
    return torch.cat(
        [states, states.new_full((len(readings) - len(states), *shape[1:]), torch.nan)]
    )
