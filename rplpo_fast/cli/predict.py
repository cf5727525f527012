"""`rplpo-fast predict`: a trained model's forecast from the latest readings in a file."""

import argparse
import math
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from rplpo_fast.atomic import atomic_path
from rplpo_fast.cli import files, physics, problem
from rplpo_fast.cli.forecast import Forecast, writers
from rplpo_fast.evaluation.forecaster import Forecaster
from rplpo_fast.methods.catalogue import load
from rplpo_fast.readers import Recording, is_log
from rplpo_fast.readers.spacing import later

MAX_VALUES = 2**28


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("run", type=Path, help="a folder from `train`, or its model.pt")
    add("readings", type=Path, help="the forecast starts where each of its trajectories ends")
    add("--steps", type=int, default=10, help="how many steps of dt to forecast (default: 10)")
    add(
        "--out",
        type=Path,
        default=Path("forecast.nc"),
        help="NAME.nc, or NAME.csv for the sensors with NAME_fields.csv (default: forecast.nc)",
    )
    add("--plot", type=Path, metavar="PICTURE", help="draw the first trajectory's forecast")
    add("--overwrite", action="store_true", help="replace output files that exist")
    add("--device", default="auto", help="cpu, cuda, or auto (default)")
    add("--equation", metavar="NAME", help="not needed, as a run holds its equation; it must match")
    add("--positions", metavar="FILE", help="where the sensors are, if the readings do not say")
    files.add_file_flags(parser)


def run(options: argparse.Namespace) -> None:
    outputs = writers(options.out)
    if options.plot:
        from rplpo_fast.cli import drawing  # matplotlib takes a while to import

        drawing.check_picture_path(options.plot)
        outputs[options.plot] = lambda forecast, path: drawing.draw_forecast(forecast).savefig(path)
    for path in outputs:
        if path.exists() and not options.overwrite:
            raise FileExistsError(f"{path} exists; choose another name, or give --overwrite")
        if path.resolve() == options.readings.resolve():
            raise ValueError(f"{path} holds the readings; choose another name for the forecast")
    model = _load(options)
    # A log's trajectories can end at different times. Of an array, only the end is read.
    is_whole = options.frames or is_log(options.readings)
    part = {} if is_whole else {"frames": slice(-model.history, None)}
    case = problem.observe_like(options.readings, options, model.sensors, model.solver, **part)
    forecast = _forecast(model, case, options.steps)
    with ExitStack() as drafts:  # none takes its place until all are written
        for path, write in outputs.items():
            write(forecast, drafts.enter_context(atomic_path(path)))
    count = len(forecast.trajectory_names)
    print(
        f"Forecast {count} trajector{'y' if count == 1 else 'ies'} {forecast.steps} steps ahead: "
        + ", ".join(map(str, outputs))
    )


def _load(options: argparse.Namespace) -> Forecaster:
    model = load(options.run, options.device)
    if not isinstance(model, Forecaster):
        raise ValueError(f"{options.run}: its method, {model.method}, does not work from sensors")
    if options.equation:
        given, own = physics.load_equation(options.equation), model.solver.equation
        if (given.name, given.fields) != (own.name, own.fields):
            raise ValueError(f"{options.run} was trained on {own.name}, not on {given.name}")
    return model


def _forecast(model: Forecaster, case: problem.Case, steps: int) -> Forecast:
    recording, sensors = case.recording, model.sensors
    per_step = len(case.readings) * len(model.solver.fields) * math.prod(sensors.grid.shape)
    if not 0 <= steps < MAX_VALUES // per_step:
        raise ValueError(
            f"--steps must be 0 to {MAX_VALUES // per_step - 1}, as a forecast holds at most "
            f"{MAX_VALUES:,} values; for more, take fewer --trajectories at a time"
        )
    names = recording.trajectory_names or tuple(map(str, recording.trajectories))
    history, last = _latest(case.readings, model.history, recording, names)
    measured, states = model.forecast_with_states(history, steps)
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
