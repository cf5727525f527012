"""From a log's rows, in any order, to a recording."""

import math
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch

from .axes import SPACE
from .log_rows import UNNAMED, Rows
from .log_times import NEAR, Uneven, frames_of_rows, interpolated, refuse_day_numbers, usual_wait
from .recording import Recording
from .request import Request, Unsuitable, as_slice
from .spacing import as_seconds, later
from .table import distinct_rows, first_rows_of, numbered

#: A log that fills less than this share of its times and sensors has mistyped times or places.
LEAST_FILLED = 0.01


def read_log(path: Path, rows: Rows, request: Request) -> Recording:
    run, run_names = np.zeros(len(rows.keys), np.int8), None
    if "trajectory" in rows.keys:
        run, run_names = numbered(rows.keys.trajectory)
    step: float | None
    with ThreadPoolExecutor() as pool:  # NumPy and pandas let go of the interpreter's lock
        timing = None if request.resample else pool.submit(frames_of_rows, rows, run)
        sensor, positions, sensor_names = _sensors(rows)
    try:
        if timing:
            frame, starts, step = timing.result()
            values = _on_frames(rows, run, frame, sensor)
        else:
            step = float(request.resample or 1)
            values, starts = _resampled(rows, run, sensor, step)
    except Uneven as error:
        wait = usual_wait(as_seconds(rows.keys.t.to_numpy()), run, sensor)
        remedy = f", or interpolate to even steps with --resample {wait:.6g}" if wait else ""
        raise Unsuitable(f"{error}{remedy}") from None
    if request.dt is None and step:
        seconds = round(step * 86_400, 2)
        refuse_day_numbers(rows, step, f"give the step with --dt ({seconds:g} if so, in seconds)")
    fields = list(rows.readings)
    if all(np.isnan(field).all() for field in values):
        raise Unsuitable(f"every cell of {', '.join(fields)} is empty")
    _, runs, length, sensors = values.shape
    trajectories, frames = request.select(runs, length, len(fields) * sensors)
    chosen, dt = as_slice(trajectories), request.dt or step
    return Recording(
        path,
        torch.from_numpy(values).movedim(0, 2)[chosen, as_slice(frames)],
        tuple(None if name == UNNAMED else name for name in fields),
        dt=dt and dt * frames.step,
        file_step=step and step * frames.step,
        start=later(starts[chosen], frames.start * (step or 0)),
        trajectories=trajectories,
        frames=frames,
        available=(runs, length),
        positions=positions,
        sensor_names=sensor_names,
        trajectory_names=tuple(run_names[chosen]) if run_names else None,
        units={name: unit for name, unit in rows.units.items() if unit},
    )


def _sensors(rows: Rows) -> tuple[np.ndarray, np.ndarray | None, tuple[str, ...] | None]:
    """Return each row's sensor, and the sensors' positions and names, in order of position."""
    axes = [rows.keys[axis].to_numpy() for axis in SPACE if axis in rows.keys]
    if "sensor" not in rows.keys:
        sensor, firsts = distinct_rows(*axes)
        return sensor, _places(axes, firsts), None
    sensor, names = numbered(rows.keys.sensor)
    if not axes:
        return sensor, None, tuple(names)
    firsts = first_rows_of(sensor, len(names))
    for axis in axes:
        if (moved := axis != axis[firsts].take(sensor)).any():
            row, first = moved.argmax(), firsts[sensor[moved.argmax()]]
            here, there = _places(axes, [row, first]).tolist()
            raise Unsuitable(
                f"row {rows.row(row)} puts sensor {names[sensor[row]]} at {here}, but row "
                f"{rows.row(first)} at {there}; a sensor that was moved needs a new name"
            )
    order = np.lexsort(_places(axes, firsts).T[::-1])
    sensor = order.argsort().take(sensor)
    return sensor, _places(axes, firsts[order]), tuple(names[index] for index in order)


def _places(axes: list[np.ndarray], rows: Any) -> np.ndarray:
    return np.stack([axis[rows] for axis in axes], axis=1)


def _on_frames(rows: Rows, run: np.ndarray, frame: np.ndarray, sensor: np.ndarray) -> np.ndarray:
    """Return the readings as (field, trajectory, time, sensor)."""
    runs, length, sensors = shape = _shape(rows, run, frame, sensor)
    slot = (run * length + frame if runs > 1 else frame) * sensors + sensor
    taken = np.zeros(math.prod(shape), bool)
    taken[slot] = True
    grid = taken.reshape(shape)
    if not (grid[:, 1:] & grid[:, :-1]).any() and grid.sum(axis=1).max() > 1:
        raise Uneven("its sensors read at different moments; correct their clocks")
    return gather(rows, slot, taken).reshape(-1, *shape)


def _resampled(
    rows: Rows, run: np.ndarray, sensor: np.ndarray, step: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the readings at whole multiples of `step`, and each trajectory's first time."""
    times = rows.keys.t.to_numpy()
    zero = np.zeros((), times.dtype)
    origin = times.min().astype("datetime64[D]") if times.dtype.kind == "M" else zero
    steps = as_seconds(times, origin) / step
    first = np.full(run.max() + 1, np.inf)
    np.minimum.at(first, run, np.ceil(steps - NEAR))
    steps -= first[run]
    shape = _shape(rows, run, np.clip(steps + NEAR, 0, 2**62), sensor)
    slot, firsts = distinct_rows(run, sensor, steps)
    readings = gather(rows, slot, np.ones(len(firsts), bool))
    values = np.full((len(readings), *shape), np.nan)
    ends = np.flatnonzero(np.diff(run[firsts]) | np.diff(sensor[firsts])) + 1
    for series, part in zip(np.split(firsts, ends), np.split(readings, ends, 1), strict=True):
        for target, field in zip(values, part, strict=True):
            target[run[series[0]], :, sensor[series[0]]] = interpolated(
                steps[series], field, shape[1]
            )
    return values, later(np.asarray(origin), first * step)


def _shape(rows: Rows, run: np.ndarray, frame: np.ndarray, sensor: np.ndarray) -> tuple[int, ...]:
    shape = tuple(int(index.max()) + 1 for index in (run, frame, sensor))
    if len(run) < LEAST_FILLED * math.prod(shape):
        raise Uneven(
            f"its {len(run)} rows are spread over {shape[1]} times and {shape[2]} sensors, the "
            f"latest in row {rows.row(frame.argmax())}; look for a mistyped time or position"
        )
    return shape


def gather(rows: Rows, slot: np.ndarray, taken: np.ndarray) -> np.ndarray:
    """Return (field, slot), with each row's readings at its `slot`. `taken` marks those in use."""
    is_repeated = np.count_nonzero(taken) < len(slot)
    values = np.empty((rows.readings.shape[1], len(taken)))

    def place(name: str, target: np.ndarray) -> None:
        readings = rows.readings[name].to_numpy()
        if is_repeated or len(slot) < len(taken):
            target.fill(np.nan)
        if is_repeated:
            _merge(rows, name, readings, slot, target)
        else:
            target[slot] = readings

    with ThreadPoolExecutor() as pool:
        list(pool.map(place, rows.readings, values))
    return values


def _merge(rows: Rows, name: str, readings: np.ndarray, slot: np.ndarray, to: np.ndarray) -> None:
    """Place readings of which some share a slot. Those that are not gaps must agree."""
    present = ~np.isnan(readings)
    to[slot[present]] = readings[present]
    if (differs := present & (to[slot] != readings)).any():
        first = differs.argmax()
        last = np.flatnonzero(present & (slot == slot[first]))[-1]
        raise Unsuitable(
            f"rows {rows.row(first)} and {rows.row(last)} give different "
            f"{'readings' if name == UNNAMED else name} for one sensor and time; remove one, or "
            "tell them apart with --columns sensor=NAME or trajectory=NAME"
        )
