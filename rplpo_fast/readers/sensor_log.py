"""A CSV log with a row per time and sensor, in any order."""

import math
from functools import partial
from pathlib import Path

import numpy as np
import torch

from .axes import SPACE
from .containers import optional_library
from .recording import Recording, Request, Unsuitable, as_slice
from .spacing import TOLERANCE, as_seconds, later
from .table import Table, plain

KEYS = ("trajectory", "t", "sensor", *SPACE)
#: A log that fills less than this share of its times and sensors has mistyped times or places.
LEAST_FILLED = 0.01


def read_log(path: Path, request: Request) -> Recording:
    table = Table(path, "t", request.columns)
    fields = _field_columns(table, request)
    times = table.times("t")
    run, run_names = (np.zeros(len(times), int), None)
    if "trajectory" in table.names:
        run, run_names = table.labels("trajectory")
    sensor, positions, sensor_names = _sensors(table)
    frame, first_rows, step = _frames(table, times, run)
    if request.dt is None and step:
        _refuse_day_numbers(table, times, step)
    runs, length, sensors = (int(index.max()) + 1 for index in (run, frame, sensor))
    if len(times) < LEAST_FILLED * math.prod((runs, length, sensors)):
        raise Unsuitable(
            f"its {len(times)} rows are spread over {length} times and {sensors} sensors, the "
            f"latest in row {table.row(frame.argmax())}; look for a mistyped time or position"
        )
    slot = (run * length + frame) * sensors + sensor
    values = np.full((len(fields), runs, length, sensors), np.nan)
    for name, target in zip(fields, values, strict=True):
        _place(table, name, slot, target.reshape(-1), request.missing)
    if all(np.isnan(field).all() for field in values):
        raise Unsuitable(f"every cell of {', '.join(fields)} is empty")
    trajectories, frames = request.select(runs, length, len(fields) * sensors)
    chosen, dt = as_slice(trajectories), request.dt or step
    return Recording(
        path,
        torch.from_numpy(values).movedim(0, 2)[chosen, as_slice(frames)],
        tuple(fields),
        dt=dt and dt * frames.step,
        file_step=step and step * frames.step,
        start=later(times[first_rows][chosen], frames.start * (step or 0)),
        trajectories=trajectories,
        frames=frames,
        available=(runs, length),
        positions=positions,
        sensor_names=sensor_names,
        trajectory_names=tuple(run_names[chosen]) if run_names else None,
    )


def read_sensor_list(path: Path) -> tuple[np.ndarray, tuple[str, ...] | None]:
    """Return the positions in a CSV file with a row per sensor, and their names if it has any."""
    table = Table(path, "x", {})
    if "sensor" not in table.names:
        return _coordinates(table), None
    codes, names = table.labels("sensor")
    if len(names) < len(codes):
        raise Unsuitable(f"it lists sensor {names[np.bincount(codes).argmax()]} more than once")
    return _coordinates(table), tuple(names[code] for code in codes)


def _field_columns(table: Table, request: Request) -> list[str]:
    others = {name.lower(): name for name in table.names if name not in KEYS}
    if unknown := [name for name in request.variables if plain(name) not in others]:
        raise Unsuitable(f"it has no column {unknown[0]!r}; its columns: {', '.join(table.names)}")
    named = request.variables or [name for name in request.expect if plain(name) in others]
    fields = [others[plain(name)] for name in named] or [
        *filter(table.has_numbers, others.values())
    ]
    if not fields:
        raise Unsuitable(f"it has no column of readings, only {', '.join(table.names)}")
    return fields


def _coordinates(table: Table) -> np.ndarray:
    axes = [axis for axis in SPACE if axis in table.names]
    if axes != list(SPACE[: len(axes)]):
        raise Unsuitable(f"it has a column {axes[-1]} but not each of the axes before it")
    return np.stack([table.numbers(axis) for axis in axes]).T


def _distinct(*keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Number the rows by their sorted distinct keys; also return the first row with each number."""
    # Hashing has several times np.unique's speed, if its table starts small enough for the cache.
    factorize = partial(optional_library("pandas").factorize, sort=True, size_hint=2**16)
    codes, distinct = factorize(keys[0])
    for key in keys[1:]:
        minor, values = factorize(key)
        codes, distinct = factorize(codes * len(values) + minor)
    return codes, _first_rows(codes, len(distinct))


def _first_rows(codes: np.ndarray, count: int) -> np.ndarray:
    rows = np.full(count, len(codes))
    np.minimum.at(rows, codes, np.arange(len(codes)))
    return rows


def _sensors(table: Table) -> tuple[np.ndarray, np.ndarray | None, tuple[str, ...] | None]:
    """Return each row's sensor, and the sensors' positions and names, in order of position."""
    has_positions = any(axis in table.names for axis in SPACE)
    if "sensor" not in table.names:
        if not has_positions:
            raise Unsuitable(
                f"its columns, {', '.join(table.names)}, do not say which sensor a row is from; "
                "it needs a row per time and sensor, and --columns x=NAME,y=NAME or sensor=NAME"
            )
        places = _coordinates(table)
        sensor, rows = _distinct(*places.T)
        return sensor, places[rows], None
    sensor, names = table.labels("sensor")
    if not has_positions:
        return sensor, None, tuple(names)
    places = _coordinates(table)
    rows = _first_rows(sensor, len(names))
    for axis in places.T:
        if (moved := axis != axis[rows][sensor]).any():
            row = moved.argmax()
            raise Unsuitable(
                f"row {table.row(row)} puts sensor {names[sensor[row]]} at {places[row].tolist()}, "
                f"but row {table.row(rows[sensor[row]])} at {places[rows[sensor[row]]].tolist()}; "
                "a sensor that was moved needs a new name"
            )
    order = np.lexsort(places[rows].T[::-1])
    return order.argsort()[sensor], places[rows[order]], tuple(names[index] for index in order)


def _frames(
    table: Table, times: np.ndarray, run: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float | None]:
    """Return each row's frame, each trajectory's earliest row, and the time step.

    Times that are a whole number of steps apart leave empty frames between them.
    """
    seconds = as_seconds(times)
    moment, rows = _distinct(run, seconds) if run.any() else _distinct(seconds)
    is_start = np.diff(run[rows], prepend=-1) != 0
    waits = np.where(is_start, 0, np.diff(seconds[rows], prepend=0))
    if not waits.any():
        return np.zeros_like(moment), rows[is_start], None
    step = _usual_step(waits, seconds[rows])
    steps = np.round(waits / step)
    if (uneven := np.abs(waits / step - steps) > TOLERANCE).any():
        index = uneven.argmax()
        raise Unsuitable(
            f"the time steps are uneven: row {table.row(rows[index])} is at {times[rows[index]]}, "
            f"{waits[index]:.6g} after the time before, and the usual step is {step:.6g}; "
            "correct that row, or resample the log"
        )
    total = np.minimum(steps, 2**31).astype(int).cumsum()
    frames = total - total[is_start][run[rows]]
    return frames[moment], rows[is_start], float(f"{waits.sum() / steps.sum():.12g}")


def _usual_step(waits: np.ndarray, times: np.ndarray) -> float:
    # 0.3 and 0.30000000000000004 are one time, as are 0.3 and its float32 value.
    rounding = np.minimum(1e-6 * np.abs(times), 1e-3 * np.quantile(waits[waits > 0], 0.9))
    real = np.sort(waits[waits > rounding])
    median = real[(len(real) - 1) // 2]
    shortest = real[0]
    # In a short log with gaps, most waits may be multiples of the step. One stray time between
    # two others makes two short waits, so the shortest counts only if it is seen more often.
    if np.sum(real < shortest * (1 + TOLERANCE)) > max(2, len(real) // 4):
        median = shortest
    return float(real[np.abs(real / median - 1) <= TOLERANCE].mean())


def _refuse_day_numbers(table: Table, times: np.ndarray, step: float) -> None:
    """A spreadsheet can save dates as days since 1900: a dt 86,400 times too small."""
    if times.dtype.kind != "f" or round(step, 3) == step or step > 1:
        return
    if times.min() > 30_000 and times.max() < 70_000:  # the years 1982 to 2091
        raise Unsuitable(
            f"its times, such as {times[0]} in row {table.row(0)}, look like a spreadsheet's day "
            f"numbers; give the step with --dt ({step * 86_400:.4g} if so, in seconds)"
        )


def _place(
    table: Table, name: str, slot: np.ndarray, target: np.ndarray, missing: float | None
) -> None:
    """Put a column's readings in their slots. A repeated row must agree with the first."""
    readings = table.numbers(name, gaps=True)
    absent = np.isnan(readings) if missing is None else np.isnan(readings) | (readings == missing)
    rows = np.flatnonzero(~absent) if absent.any() else slice(None)
    target[slot[rows]] = readings[rows]
    if np.count_nonzero(~np.isnan(target)) == len(slot) - np.count_nonzero(absent):
        return
    if (differs := ~absent & (target[slot] != readings)).any():
        first = differs.argmax()
        last = np.flatnonzero(~absent & (slot == slot[first]))[-1]
        raise Unsuitable(
            f"rows {table.row(first)} and {table.row(last)} give different {name} for one sensor "
            "and time; remove one, or tell separate runs apart with --columns trajectory=NAME"
        )
