"""A trained model's forecast from the latest readings in a file."""

import math
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rplpo_fast.data.derived_solvers import check_covers
from rplpo_fast.data.floors import floors
from rplpo_fast.data.outputs import claimed, writing
from rplpo_fast.evaluation.forecaster import Forecaster
from rplpo_fast.methods.catalogue import load
from rplpo_fast.nn.start_times import start_times
from rplpo_fast.readers import Recording, is_log
from rplpo_fast.readers.spacing import later
from rplpo_fast.sensing.screening import wild_readings
from rplpo_fast.workflows import physics, tracking
from rplpo_fast.workflows.cases import Case, observe_like
from rplpo_fast.workflows.clock import on_clock
from rplpo_fast.workflows.drives import with_drive
from rplpo_fast.workflows.forecast_files import Forecast, writers
from rplpo_fast.workflows.settings import Predict

MAX_VALUES = 2**28
SHOWN_FRAMES = 40  # of the readings that a tracker has taken


def predict_file(
    run: str | Path, readings: str | Path, **keywords: Any
) -> tuple[Forecast, list[Path]]:
    """`rplpo-fast predict`. Returns the forecast, and the files that it was written to.

    An ensemble also keeps its trackers beside the forecast, in NAME_tracker.pt, so that the next
    call takes only the readings that are new.
    """
    options = Predict.create(run=run, readings=readings, **keywords)
    outputs = writers(options.out)
    if options.plot:
        from rplpo_fast.workflows import drawing  # matplotlib takes a while to import

        outputs[options.plot] = lambda forecast, path: drawing.draw_forecast(forecast).savefig(path)
    state = tracking.state_file(options.out)
    for path in [*outputs, state]:
        if path.resolve() == options.readings.resolve():
            raise ValueError(f"{path} holds the readings; choose another name for the forecast")
    with claimed(*outputs, overwrite=options.overwrite), ExitStack() as drafts:
        model = _load(options)
        # A log's trajectories can end at different times. Of an array, only the end is read.
        is_whole = options.frames is not None or is_log(options.readings)
        latest = tracking.MOST_FRAMES if model.sequential else model.history
        part = {} if is_whole else {"frames": slice(-latest, None)}
        case = observe_like(options.readings, options, model.sensors, model.solver, **part)
        if model.solver.driven and options.t0 is None and case.recording.start is None:
            raise ValueError(
                f"{options.readings}: it has no times, and the model's physics changes in time; "
                "give the time of its first frame, as --t0"
            )
        trackers = tracking.read_states(state) if model.sequential else {}
        forecast = _forecast(model, case, options.steps, trackers)
        for path, write in outputs.items():  # none takes its place until all are written
            write(forecast, drafts.enter_context(writing(path)))
        if trackers:
            tracking.write_states(drafts.enter_context(writing(state)), trackers)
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


def _forecast(model: Forecaster, case: Case, steps: int, trackers: dict[str, Any]) -> Forecast:
    """An ensemble goes on from the saved `trackers`, and replaces them."""
    recording, sensors = case.recording, model.sensors
    per_step = len(case.readings) * len(model.solver.fields) * math.prod(sensors.grid.shape)
    if not steps < MAX_VALUES // per_step:
        raise ValueError(
            f"--steps must be 0 to {MAX_VALUES // per_step - 1}, as a forecast holds at most "
            f"{MAX_VALUES:,} values; for more, take fewer --trajectories at a time"
        )
    names = recording.trajectory_names or tuple(map(str, recording.trajectories))
    last = _last_frames(case.readings, model.history, recording, names)
    t0 = _history_times(model, case, last, steps)
    try:
        if model.sequential:
            found = _tracked(model, case, last, steps, names, trackers)
        else:
            found = _from_histories(model, case, last, steps, t0)
    except ValueError as error:
        raise ValueError(f"{recording.path}: {error}") from None
    if not found["states"].isfinite().all():
        raise ValueError(
            f"{recording.path}: the forecast blew up; ask for fewer --steps, "
            "and see that the readings have the units of the training data"
        )
    before = np.arange(1 - found["history"].shape[1], 1)
    return Forecast(
        tuple(model.solver.fields),
        sensors.grid,
        sensors.positions.numpy(),
        recording.sensor_names or sensors.names,
        names,
        _times(recording, last[:, None] + np.arange(steps + 1), model.solver.dt),
        history_times=_times(recording, last[:, None] + before, model.solver.dt),
        floors=floors(model.solver).numpy(),
        vectors=model.solver.equation.vectors,
        **{name: values.cpu().numpy() for name, values in found.items()},
    )


def _from_histories(
    model: Forecaster, case: Case, last: np.ndarray, steps: int, t0: Tensor
) -> dict[str, Tensor]:
    history = _ending_at(case.readings, last, model.history)
    wild = _ending_at(wild_readings(case.readings), last, model.history)
    found = model.examine(history.masked_fill(wild, torch.nan), steps, t0=t0)
    rejected = wild | found.rejected
    first = case.recording.frames.start + last + 1 - model.history
    model.vouch(history, rejected, found.unexplained, first)
    readings = model.sensors.sample(found.states)  # also of the fields that nobody measures
    readings[:, 1:] = found.readings.where(found.readings.isfinite(), readings[:, 1:])
    return {"history": history, "rejected": rejected, "readings": readings, "states": found.states}


def _tracked(
    model: Any, case: Case, last: np.ndarray, steps: int, names: Any, trackers: dict[str, Any]
) -> dict[str, Tensor]:
    recording, dt = case.recording, model.solver.dt
    clocks = on_clock(_times(recording, np.zeros((len(names), 1)), dt))[:, 0]
    starts, saved = start_times(case.t0, len(names)).tolist(), dict(trackers)
    rejected, rows, lost = torch.zeros_like(case.readings, dtype=torch.bool), [], []
    trackers.clear()
    for at, (name, end) in enumerate(zip(names, last + 1, strict=True)):
        clock = float(clocks[at] / (recording.file_step or dt))
        tracker, rejected[at, :end], trackers[name] = tracking.follow(
            model, case.readings[at, :end], starts[at], clock, saved.get(name)
        )
        lost.append(tracker.lost)
        now = *tracker.on_grid(tracker.ensemble), *tracker.at_sensors(tracker.ensemble)
        ahead = tracker.run_on(steps * (not tracker.lost))
        rows.append([torch.cat([a[None], b]) for a, b in zip(now, ahead, strict=True)])
    taken = min(tracking.MOST_FRAMES, int(last.min()) + 1)
    history, rejected = (_ending_at(values, last, taken) for values in (case.readings, rejected))
    model.vouch(history, rejected, torch.tensor(lost), recording.frames.start + last + 1 - taken)
    parts = "states", "states_spread", "readings", "readings_spread"
    found = dict(zip(parts, map(torch.stack, zip(*rows, strict=True)), strict=True))
    return found | {"history": history[:, -SHOWN_FRAMES:], "rejected": rejected[:, -SHOWN_FRAMES:]}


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


def _ending_at(values: Tensor, last: np.ndarray, length: int) -> Tensor:
    """So many frames of each trajectory, up to its `last`."""
    rows = zip(values, last + 1, strict=True)
    return torch.stack([record[end - length : end] for record, end in rows])


def _last_frames(
    readings: Tensor, length: int, recording: Recording, names: tuple[str, ...]
) -> np.ndarray:
    """Each trajectory's last frame with a reading, which must end a history of that length."""
    has_reading = readings.isfinite().flatten(2).any(2)
    ends = (has_reading * torch.arange(1, readings.shape[1] + 1)).amax(1)
    if ends.min() < length:
        raise ValueError(
            f"{recording.path}: the model needs {length} frames, but the readings of trajectory "
            f"{names[ends.argmin()]} span {ends.min()}"
        )
    return ends.numpy() - 1
