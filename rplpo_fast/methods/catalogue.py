"""The methods by name, and the public ways to train and to load one."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import nn

from rplpo_fast import backends
from rplpo_fast.data.seeds import seeded
from rplpo_fast.data.stored_model import MODEL_FILE, read_stored
from rplpo_fast.methods.assimilation.model import Assimilator
from rplpo_fast.methods.assimilation.task import AssimilationTask
from rplpo_fast.methods.ensemble.model import EnsembleModel
from rplpo_fast.methods.ensemble.task import ensemble_task, estimate_coefficients
from rplpo_fast.methods.memory import check_memory, count_pairs
from rplpo_fast.methods.networks import tasks
from rplpo_fast.methods.networks.models import EncoderTransition, LatticeFno, TaughtModel
from rplpo_fast.methods.networks.taught import TaughtTask
from rplpo_fast.methods.pino.model import BasinOperator
from rplpo_fast.methods.sensor_data import SensorData
from rplpo_fast.methods.settings import SETTINGS, method_settings
from rplpo_fast.methods.unused import check_used
from rplpo_fast.nn.solver import Solver
from rplpo_fast.pde.series import Series
from rplpo_fast.sensing.sensors import Sensors
from rplpo_fast.training.loop import train
from rplpo_fast.training.processes import choose_device
from rplpo_fast.training.resuming import MAY_CHANGE
from rplpo_fast.training.run_folder import read_metrics
from rplpo_fast.training.task import Task


class Method(NamedTuple):
    """A kind of model, and what makes a task of one and its data. `settings.py` has the rest."""

    model: Any
    task: Callable[[Any, Any], Task]


SENSOR_METHODS = {
    "rplpo": Method(EncoderTransition, tasks.rplpo),
    "pidl": Method(EncoderTransition, tasks.pidl),
    "pino-star": Method(EncoderTransition, tasks.pino_star),
    "fno-star": Method(EncoderTransition, tasks.fno_star),
    "fno": Method(LatticeFno, tasks.fno),
    "assimilation": Method(Assimilator, AssimilationTask),
    "ensemble": Method(EnsembleModel, ensemble_task),
}
TAUGHT = Method(TaughtModel, TaughtTask)


def fit(
    readings: Any,
    sensors: Sensors,
    solver: Solver,
    method: str = "rplpo",
    *,
    t0: Any = 0.0,
    folder: str | Path | None = None,
    resume: bool = False,
    overwrite: bool = False,
    progress: bool = False,
    **options: Any,
) -> Any:
    """Train a model that forecasts sensor readings, and reconstructs the state between them.

    Args:
        readings: (trajectory, time, field, sensor) in physical units, `solver.dt` apart. NaN marks
            a gap, or a field that nobody measured.
        sensors: where the readings were taken, on the solver's grid.
        solver: the equation, grid and time step. Coefficients that are `nn.Parameter`s are learned,
            in place. Single numbers get a 90% interval, in the model's `intervals`.
        method: "ensemble", whose model can `track` a stream; "assimilation"; "rplpo"; or the
            baselines "fno", "fno-star", "pino-star" and "pidl".
        t0: the time of each trajectory's first frame, a number or (trajectory,), for a solver that
            reads the time. `validation` and `unlabelled` are then `rf.Observed`, with `times`.
        folder: where to keep the model, checkpoint, metrics and curves. One run at a time may
            use it.
        resume: go on from the checkpoint in `folder`, with the same data, physics and settings.
        overwrite: replace a run in `folder`.
        progress: show a progress bar.
        **options: the method's settings, such as `epochs`, `history`, `seed` and `device`, and:
            `preset`, "small" for minutes on a CPU or "full";
            `algorithm="paper"`, for "rplpo" as published, which the solver does not teach first;
            `validation`, readings that select the best epoch, the part of `readings` to hold out
            (0.1), or None to keep the last epoch;
            `unlabelled`, further readings, of which only histories are used;
            `states`, (trajectory, time, field, *grid) of the first trajectories, as labels;
            `encoder` and `transition`, modules of your own in place of those networks.

    Returns:
        A `Forecaster` at the epoch with the least validation error, on the device that trained it.
        It logs a warning if readings were set aside, or it is no better than a trivial forecast.

    Raises:
        ValueError: for data or settings that do not fit, or sizes beyond the device's memory.
        FileExistsError: if `folder` holds a run already, or another process is training in it.
        rf.Diverged: if training blows up.

    Examples:
        >>> import rplpo_fast as rf
        >>> data = rf.generate("burgers", counts={"train": 4}, resolution=8)
        >>> sensors = rf.Sensors.regular(data.solver.grid, stride=2)
        >>> readings = sensors(data.states("train"))
        >>> brief = {"epochs": 1, "lessons": 5, "teacher_epochs": 1}
        >>> model = rf.fit(readings, sensors, data.solver, preset="small", **brief)
        >>> model.forecast(readings[:, :4], steps=3).shape
        torch.Size([4, 3, 1, 16])
    """
    if resume and folder is not None:
        options = as_resumed(options, method, folder)
    task = make_task(readings, sensors, solver, method, t0=t0, **options)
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
    t0: Any = 0.0,
    **options: Any,
) -> Task:
    """The untrained model of `fit`, with its data and its losses."""
    parts = {name: part for name, part in options.items() if isinstance(part, nn.Module)}
    settings = method_settings(method, **{k: v for k, v in options.items() if k not in parts})
    if method not in SENSOR_METHODS:
        raise ValueError(f"{method} learns from full states; train it with `rplpo-fast train`")
    if not sensors.lie_on(solver.grid):
        raise ValueError(f"the sensors are on {sensors.grid}, but the solver is on {solver.grid}")
    if solver.driven and "t0" in solver.equation.coefficient_names:
        raise ValueError("t0 is the time that a call starts at; rename that coefficient")
    pairs = count_pairs(readings, settings.history)
    check_memory(settings, solver.grid.shape, len(solver.fields), pairs)
    make_model, task_of = _sensor_method(settings)
    with seeded(settings.seed):
        model = make_model(sensors, _physical_solver(solver), settings, **parts).cpu()
        unknowns = model.unknown_numbers() or None
        given = parts | {"states": states, "unlabelled": unlabelled, "unknowns": unknowns}
        check_used(settings, [name for name, value in given.items() if value is not None])
        data = SensorData(model, readings, unlabelled, validation, states, t0)
        if method != "ensemble":
            estimate_coefficients(model, data)
        return task_of(model, data)


def load(run: str | Path, device: str | torch.device = "cpu", **parts: nn.Module) -> Any:
    """Read a trained model, with its equation, grid and sensors. Nothing in the file is executed.

    Args:
        run: a run's folder, or a file that `model.save` wrote.
        device: where the model is to run: "cpu", "cuda", "cuda:N" or "auto".
        **parts: if the model was trained with your own `encoder` or `transition`, a module of the
            same shape under that name, into which the weights are read.

    Returns:
        What `rf.fit` returned, or for the method "pino" an operator with `rollout(start, bed)`.

    Raises:
        ValueError: if the file is damaged, is no model, or is of a newer format.

    Examples:
        >>> import tempfile, rplpo_fast as rf
        >>> data = rf.generate("burgers", counts={"train": 4}, resolution=8)
        >>> given = rf.Experiment(stride=2).trial(data).fit_arguments()
        >>> with tempfile.TemporaryDirectory() as run:
        ...     _ = rf.fit(**given, method="fno", width=4, epochs=1, folder=run)
        ...     model = rf.load(run)
        >>> model.history, model.solver.fields, len(model.sensors)
        (4, ('u',), 16)
    """
    path = Path(run) / MODEL_FILE if Path(run).is_dir() else Path(run)
    stored = read_stored(path, "model")
    settings = method_settings(
        stored["method"], **_published(stored["method"]) | stored["settings"]
    )
    kind = BasinOperator if settings.method == "pino" else _sensor_method(settings).model
    with seeded(0):  # building draws weights, which must not disturb the caller's generator
        model = kind.rebuild(settings, stored["description"], **parts)
    model.load_weights(stored["weights"], path)
    return model.to(choose_device(device)).eval()


def as_resumed(options: dict[str, Any], method: str, folder: str | Path) -> dict[str, Any]:
    """The options under which a run of a method as published goes on, if they leave that unsaid.

    Programs that predate a method's present defaults do.
    """
    metrics, published = read_metrics(folder), _published(method)
    then = published | (metrics.get("settings", {}) if isinstance(metrics, dict) else {})
    unsaid = published.keys() - options.keys()
    if not unsaid or then.pop("method", None) != method or not published.items() <= then.items():
        return options
    return {name: value for name, value in then.items() if name not in MAY_CHANGE} | options


def _published(method: str) -> dict[str, str]:
    return SETTINGS[method].PUBLISHED if method in SETTINGS else {}


def _sensor_method(settings: Any) -> Method:
    taught = settings.method == "rplpo" and settings.algorithm == "taught"
    return TAUGHT if taught else SENSOR_METHODS[settings.method]


def _physical_solver(solver: Solver) -> Solver:
    """The same solver for physical (batch, field, x, y) states, which is ours to move."""
    for name, value in solver.equation.coefficients.items():
        value = value.values[0] if isinstance(value, Series) else value
        if getattr(value, "ndim", 0) not in (0, solver.grid.ndim) and len(value) > 1:
            raise ValueError(
                f"the coefficient {name} differs from sample to sample, but a model learns one "
                "system; give a number or one field"
            )
    layout = ("channels_last", "mean", "std")
    options = {name: value for name, value in solver.options.items() if name not in layout}
    if solver.backend == "triton":  # a model is set up on the CPU, and may be loaded there
        backends.load("triton").check()
        options["backend"] = "auto"
    return Solver(solver.equation, solver.grid, solver.dt, **options)
