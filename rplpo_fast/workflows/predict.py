"""A trained model's forecast from the latest readings in a file."""

import math
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rplpo_fast.data.derived_solvers import check_covers
from rplpo_fast.data.outputs import claimed, writing
from rplpo_fast.evaluation.forecaster import Forecaster
from rplpo_fast.methods.catalogue import load
from rplpo_fast.readers import Recording, is_log
from rplpo_fast.readers.spacing import later
from rplpo_fast.workflows import physics
from rplpo_fast.workflows.cases import Case, observe_like
from rplpo_fast.workflows.drives import with_drive
from rplpo_fast.workflows.forecast_files import Forecast, writers
from rplpo_fast.workflows.settings import Predict

MAX_VALUES = 2**28


def predict_file(
    run: str | Path, readings: str | Path, **keywords: Any
) -> tuple[Forecast, list[Path]]:
    """`rplpo-fast predict`. Returns the forecast, and the files that it was written to."""
    options = Predict.create(run=run, readings=readings, **keywords)
    outputs = writers(options.out)
    if options.plot:
        from rplpo_fast.workflows import drawing  # matplotlib takes a while to import

        outputs[options.plot] = lambda forecast, path: drawing.draw_forecast(forecast).savefig(path)
    for path in outputs:
        if path.resolve() == options.readings.resolve():
            raise ValueError(f"{path} holds the readings; choose another name for the forecast")
    with claimed(*outputs, overwrite=options.overwrite), ExitStack() as drafts:
        model = _load(options)
        # A log's trajectories can end at different times. Of an array, only the end is read.
        is_whole = options.frames is not None or is_log(options.readings)
        part = {} if is_whole else {"frames": slice(-model.history, None)}
        case = observe_like(options.readings, options, model.sensors, model.solver, **part)
        if model.solver.driven and options.t0 is None and case.recording.start is None:
            raise ValueError(
                f"{options.readings}: it has no times, and the model's physics changes in time; "
                "give the time of its first frame, as --t0"
            )
        forecast = _forecast(model, case, options.steps)
        for path, write in outputs.items():  # none takes its place until all are written
            write(forecast, drafts.enter_context(writing(path)))
    return forecast, list(outputs)


def _load(options: Predict) -> Forecaster:
    model = load(options.run, options.device)
    if not isinstance(model, Forecaster):
        raise ValueError(f"{options.run}: its method, {model.method}, does not work from sensors")
    if options.equation:
        given, own = physics.load_equation(options.equation), model.solver.equation
        if (given.name, given.on(model.solver.grid.ndim).fields) != (own.name, own.fields):
            raise ValueError(f"{options.run} was trained on {own.name}, not on {given.name}")
    return with_drive(model, options, options.readings)


def _forecast(model: Forecaster, case: Case, steps: int) -> Forecast:
    recording, sensors = case.recording, model.sensors
    per_step = len(case.readings) * len(model.solver.fields) * math.prod(sensors.grid.shape)
    if not steps < MAX_VALUES // per_step:
        raise ValueError(
            f"--steps must be 0 to {MAX_VALUES // per_step - 1}, as a forecast holds at most "
            f"{MAX_VALUES:,} values; for more, take fewer --trajectories at a time"
        )
    names = recording.trajectory_names or tuple(map(str, recording.trajectories))
    history, last = _latest(case.readings, model.history, recording, names)
    t0 = _history_times(model, case, last, steps)
    measured, states = model.forecast_with_states(history, steps, t0=t0)
    if not states.isfinite().all():
        raise ValueError(
            f"{recording.path}: the forecast blew up; ask for fewer --steps, "
            "and see that the readings have the units of the training data"
        )
    readings = sensors.sample(states)  # also of the fields that nobody measures
    readings[:, 1:] = measured.where(measured.isfinite(), readings[:, 1:])
    return Forecast(
        tuple(model.solver.fields),
        sensors.grid,
        sensors.positions.numpy(),
        recording.sensor_names or tuple(map(str, range(len(sensors)))),
        names,
        _times(recording, last[:, None] + np.arange(steps + 1), model.solver.dt),
        history.numpy(),
        readings.numpy(),
        states.numpy(),
    )


def _history_times(model: Forecaster, case: Case, last: np.ndarray, steps: int) -> Tensor:
    """When the histories begin that end at the `last` frames, if the series reach far enough."""
    dt = model.solver.dt
    now = case.t0 + dt * torch.from_numpy(last).double()
    t0, end = now - (model.history - 1) * dt, float(now.max()) + steps * dt
    remedy = "give a series that does with --set or --boundary, or see --steps and --t0"
    check_covers(model.solver, float(t0.min()), end, "the history and the forecast run", remedy)
    return t0


def _times(recording: Recording, frames: np.ndarray, dt: float) -> np.ndarray:
    """The times of (trajectory, step) frames by the file's clock, or else from its first frame."""
    step = recording.file_step or dt
    if recording.start is None:
        times = (recording.frames.start / recording.frames.step + frames) * step
    else:
        times = later(recording.start[:, None], frames * step)
    return times.round(12) if times.dtype.kind == "f" else times


def _latest(
    readings: Tensor, length: int, recording: Recording, names: tuple[str, ...]
) -> tuple[Tensor, np.ndarray]:
    """Each trajectory's history up to its last frame with a reading, and that frame's index."""
    has_reading = readings.isfinite().flatten(2).any(2)
    ends = (has_reading * torch.arange(1, readings.shape[1] + 1)).amax(1)
    if ends.min() < length:
        raise ValueError(
            f"{recording.path}: the model needs {length} frames, but the readings of trajectory "
            f"{names[ends.argmin()]} span {ends.min()}"
        )
    histories = [record[end - length : end] for record, end in zip(readings, ends, strict=True)]
    return torch.stack(histories), ends.numpy() - 1
