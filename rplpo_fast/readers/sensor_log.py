"""A CSV log with a row per time and sensor, in any order."""

import math
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch

from .axes import SPACE
from .header import plain
from .log_times import frames_of_rows, refuse_day_numbers
from .recording import Recording, Request, Unsuitable, as_slice
from .spacing import later
from .table import Table, distinct_rows, first_rows_of

KEYS = ("trajectory", "t", "sensor", *SPACE)
#: A log that fills less than this share of its times and sensors has mistyped times or places.
LEAST_FILLED = 0.01


def read_log(path: Path, request: Request) -> Recording:
    table = Table(path, "t", request.columns)
    fields = _field_columns(table, request)
    times = table.times("t")
    run, run_names = (np.zeros(len(times), np.int8), None)
    if "trajectory" in table.names:
        run, run_names = table.labels("trajectory")
    with ThreadPoolExecutor() as pool:  # NumPy and pandas let go of the interpreter's lock
        timing = pool.submit(frames_of_rows, table, times, run)
        sensor, positions, sensor_names = _sensors(table)
        frame, first_rows, step = timing.result()
    if request.dt is None and step:
        refuse_day_numbers(table, times, step)
    runs, length, sensors = (int(index.max()) + 1 for index in (run, frame, sensor))
    if len(times) < LEAST_FILLED * math.prod((runs, length, sensors)):
        raise Unsuitable(
            f"its {len(times)} rows are spread over {length} times and {sensors} sensors, the "
            f"latest in row {table.row(frame.argmax())}; look for a mistyped time or position"
        )
    slot = (run * length + frame if runs > 1 else frame) * sensors + sensor
    values = _readings(table, fields, slot, (runs, length, sensors), request.missing)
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
    positions = np.stack(_coordinates(table), axis=1)
    if "sensor" not in table.names:
        return positions, None
    codes, names = table.labels("sensor")
    if len(names) < len(codes):
        raise Unsuitable(f"it lists sensor {names[np.bincount(codes).argmax()]} more than once")
    return positions, tuple(names[code] for code in codes)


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


def _coordinates(table: Table) -> list[np.ndarray]:
    axes = [axis for axis in SPACE if axis in table.names]
    if axes != list(SPACE[: len(axes)]):
        raise Unsuitable(f"it has a column {axes[-1]} but not each of the axes before it")
    return [table.numbers(axis) for axis in axes]


def _sensors(table: Table) -> tuple[np.ndarray, np.ndarray | None, tuple[str, ...] | None]:
    """Return each row's sensor, and the sensors' positions and names, in order of position."""
    has_positions = any(axis in table.names for axis in SPACE)
    if "sensor" not in table.names:
        if not has_positions:
            raise Unsuitable(
                f"its columns, {', '.join(table.names)}, do not say which sensor a row is from; "
                "it needs a row per time and sensor, and --columns x=NAME,y=NAME or sensor=NAME"
            )
        axes = _coordinates(table)
        sensor, rows = distinct_rows(*axes)
        return sensor, _places(axes, rows), None
    sensor, names = table.labels("sensor")
    if not has_positions:
        return sensor, None, tuple(names)
    axes, rows = _coordinates(table), first_rows_of(sensor, len(names))
    for axis in axes:
        if (moved := axis != axis[rows].take(sensor)).any():
            row, first = moved.argmax(), rows[sensor[moved.argmax()]]
            here, there = _places(axes, [row, first]).tolist()
            raise Unsuitable(
                f"row {table.row(row)} puts sensor {names[sensor[row]]} at {here}, but row "
                f"{table.row(first)} at {there}; a sensor that was moved needs a new name"
            )
    order = np.lexsort(_places(axes, rows).T[::-1])
    sensor = order.argsort().take(sensor)
    return sensor, _places(axes, rows[order]), tuple(names[index] for index in order)


def _places(axes: list[np.ndarray], rows: Any) -> np.ndarray:
    return np.stack([axis[rows] for axis in axes], axis=1)


def _readings(
    table: Table, fields: list[str], slot: np.ndarray, shape: tuple[int, ...], missing: float | None
) -> np.ndarray:
    """Return the columns as (field, *shape), with each row's readings at its flat index `slot`."""
    taken = np.zeros(math.prod(shape), bool)
    taken[slot] = True
    is_repeated = np.count_nonzero(taken) < len(slot)
    values = np.empty((len(fields), len(taken)))

    def place(name: str, target: np.ndarray) -> None:
        readings = table.numbers(name, gaps=True)
        if missing is not None:
            readings = np.where(readings == missing, np.nan, readings)
        if is_repeated or len(slot) < len(taken):
            target.fill(np.nan)
        if is_repeated:
            _merge(table, name, readings, slot, target)
        else:
            target[slot] = readings

    with ThreadPoolExecutor() as pool:
        list(pool.map(place, fields, values))
    return values.reshape(len(fields), *shape)


def _merge(
    table: Table, name: str, readings: np.ndarray, slot: np.ndarray, target: np.ndarray
) -> None:
    """Place readings of which some share a slot. Those that are not gaps must agree."""
    present = ~np.isnan(readings)
    target[slot[present]] = readings[present]
    if (differs := present & (target[slot] != readings)).any():
        first = differs.argmax()
        last = np.flatnonzero(present & (slot == slot[first]))[-1]
        raise Unsuitable(
            f"rows {table.row(first)} and {table.row(last)} give different {name} for one sensor "
            "and time; remove one, or tell separate runs apart with --columns trajectory=NAME"
        )
