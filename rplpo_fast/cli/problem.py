"""The flags that describe a user's file, and the readings, sensors and solver that they give."""

import argparse
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rplpo_fast.cli import physics
from rplpo_fast.cli.physics import Options, add_equation_flags, load_equation
from rplpo_fast.data.dataset import Dataset
from rplpo_fast.grid import Grid
from rplpo_fast.readers import Recording, read, read_positions
from rplpo_fast.sensors import Sensors
from rplpo_fast.solver import Solver

__all__ = ["add_equation_flags", "load_equation"]

DEFAULT_STRIDE = 5
SAME_PLACE = 0.01  # in cells
SAME_STEP = 1e-3


@dataclass(frozen=True)
class Case:
    """A file as a model sees it. `readings` has every field, with NaN for what was not measured."""

    readings: Tensor
    sensors: Sensors
    solver: Solver
    #: The full frames, if the file has every field on the grid.
    states: Tensor | None
    recording: Recording


def add_file_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("what the file holds").add_argument
    repeated: dict[str, Any] = {"action": "append", "default": []}
    add("--variable", **repeated, metavar="NAME", help="an array or column of fields (repeatable)")
    add("--axes", help="an array's axes in order, from trajectory, t, field, x, y, z and sensor")
    add("--columns", **repeated, metavar="OURS=FILE'S", help="CSV headings, as in t=clock,h=depth")
    add("--fields", help="the equation's name for each of the file's fields; _ leaves one out")
    add("--trajectories", metavar="A:B", help="the trajectories to read, as a Python slice")
    add("--frames", metavar="A:B", help="the frames to read, as a Python slice")
    add("--dt", type=float, help="the time between the file's frames (default: the file's)")
    add("--missing-value", type=float, metavar="V", help="a number that marks a gap, like -9999")


def add_sensor_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("sensors, if the file does not place them").add_argument
    add("--sensor-stride", type=int, metavar="N", help="one on every N-th point (default: 5)")
    add("--positions", metavar="FILE", help="a CSV file (sensor, x, y), or an array (sensor, axis)")


def read_file(path: str | Path, options: Options, fields: Any, **overrides: Any) -> Recording:
    """Read a file as the flags describe it, with `fields` in their order."""
    arguments = {
        "variables": options.variable,
        "axes": options.axes,
        "columns": physics.assignments(options.columns, "--columns"),
        "fields": options.fields and [name.strip() for name in options.fields.split(",")],
        "trajectories": _slice(options.trajectories, "--trajectories"),
        "frames": _slice(options.frames, "--frames"),
        "dt": options.dt,
        "missing": options.missing_value,
    }
    if Dataset.is_dataset(path):
        Dataset.load_solver(path)  # refuses a newer format
        arguments["variables"] = states_of(options)
    return read(path, expect=fields, **(arguments | overrides))


def states_of(options: Options) -> str:
    """The array to read from a data set that `generate` wrote."""
    return options.variable[0] if options.variable else "test/states"


def _slice(text: str | int | None, flag: str) -> slice:
    try:
        parts = [
            int(part) if part else None for part in str("" if text is None else text).split(":")
        ]
        if len(parts) == 1:
            return slice(None) if parts[0] is None else slice(parts[0], parts[0] + 1 or None)
        if len(parts) <= 3 and parts[2:] != [0]:
            return slice(*parts)
    except ValueError:
        pass
    raise ValueError(f"{flag} takes an index or START:STOP:STEP, such as 10: or 0:50:2, not {text}")


def time_step(recording: Recording) -> float:
    if recording.dt is None:
        raise ValueError(f"{recording.path}: it does not give the time between frames; give --dt")
    return recording.dt


def unmeasured(recording: Recording) -> list[str]:
    """The fields that have no value anywhere."""
    fields = zip(recording.fields, recording.values.unbind(2), strict=True)
    return [str(name) for name, values in fields if values.isnan().all()]


def describe(recording: Recording, grid: Grid) -> str:
    """What a file was taken to hold, so that a misreading shows."""
    trajectories, frames = recording.available
    extent = " × ".join(f"{length:g}" for length in grid.extent)
    return (
        f"{recording.path}: {len(recording.trajectories)} of {trajectories} trajectories, "
        f"{len(recording.frames)} of {frames} frames, dt {recording.dt:g}, "
        f"{' × '.join(map(str, grid.shape))} cells over {extent}"
    )


def observe(path: str | Path, options: Options) -> Case:
    """Everything that training needs, from a file and the flags."""
    equation = load_equation(options.equation)
    recording = _placed(read_file(path, options, equation.fields), options)
    grid = physics.make_grid(options, recording)
    equation = equation(**physics.coefficients(options, equation, grid))
    solver = Solver(equation, grid, time_step(recording), **physics.stepping(options))
    absent = unmeasured(recording)
    observed = [name not in absent for name in equation.fields] if absent else None
    if recording.positions is not None:
        sensors = _sensors_at(recording, grid, observed)
    else:
        sensors = Sensors.regular(grid, _stride(options, recording), observed=observed)
    case = _case(recording, sensors, solver)
    lacking = f"; no readings of {', '.join(absent)}" if absent else ""
    print(f"{describe(recording, grid)}, {len(sensors)} sensors{lacking}")
    return case


def observe_like(
    path: str | Path, options: Options, sensors: Sensors, solver: Solver, **overrides: Any
) -> Case:
    """A file matched to a model's fields, time step and sensors. A sensor that it lacks is NaN."""
    recording = read_file(path, options, solver.fields, **overrides)
    if recording.dt is not None and abs(recording.dt / solver.dt - 1) > SAME_STEP:
        raise ValueError(
            f"{path}: its frames are {recording.dt:g} apart, but the model's are {solver.dt:g}; "
            "take every n-th with --frames ::n, or give --dt if the file's times are in other units"
        )
    if recording.at_sensors:
        recording = _in_order_of(sensors, _placed(recording, options))
    return _case(recording, sensors, solver)


def _stride(options: Options, recording: Recording) -> int:
    if options.sensor_stride is None and recording.at_sensors:
        raise ValueError(
            f"{recording.path}: it does not say where its sensors are; "
            "give --positions, or --sensor-stride if they are on a lattice"
        )
    return DEFAULT_STRIDE if options.sensor_stride is None else options.sensor_stride


def _sensors_at(recording: Recording, grid: Grid, observed: list[bool] | None) -> Sensors:
    try:
        return Sensors.at(grid, recording.positions, observed=observed)
    except ValueError as error:
        raise ValueError(f"{recording.path}: {error}") from None


def _placed(recording: Recording, options: Options) -> Recording:
    """The recording with --positions, matched by name if its sensors have names, else in order."""
    if (file := getattr(options, "positions", None)) is None:
        return recording
    positions, names = read_positions(file)
    if recording.sensor_names:
        if unlisted := [name for name in recording.sensor_names if name not in (names or ())]:
            raise ValueError(f"{file}: it needs a column `sensor`, with a row for {unlisted[0]}")
        positions = positions[[(names or ()).index(name) for name in recording.sensor_names]]
    elif recording.at_sensors and len(positions) != recording.values.shape[3]:
        count = recording.values.shape[3]
        raise ValueError(f"{file}: it has {len(positions)} sensors, but {recording.path} {count}")
    return replace(recording, positions=positions)


def _in_order_of(sensors: Sensors, recording: Recording) -> Recording:
    if recording.positions is None:
        if recording.sensor_names:
            raise ValueError(f"{recording.path}: it names its sensors; place them with --positions")
        return recording
    if recording.positions.shape[1] != sensors.grid.ndim:
        raise ValueError(f"{recording.path}: its positions need {sensors.grid.ndim} coordinates")
    offsets = (recording.positions[:, None] - sensors.positions.numpy()) / sensors.grid.spacing
    distances = np.abs(offsets).max(axis=2)
    nearest = distances.argmin(axis=1)
    if (strange := ~(distances.min(axis=1) <= SAME_PLACE)).any():
        raise ValueError(
            f"{recording.path}: the model has no sensor at "
            f"{recording.positions[strange.argmax()].tolist()}; remove it, or train with it"
        )
    if len(set(nearest)) < len(nearest):  # sensors that share a place cannot be told apart by it
        if len(nearest) != len(sensors) or (distances.diagonal() > SAME_PLACE).any():
            raise ValueError(f"{recording.path}: two of its sensors are in the same place")
        return recording
    values = recording.values.new_full((*recording.values.shape[:3], len(sensors)), torch.nan)
    values[..., nearest] = recording.values
    known = dict(zip(nearest.tolist(), recording.sensor_names or (), strict=False))
    names = tuple(known.get(index, f"#{index}") for index in range(len(sensors))) if known else None
    return replace(
        recording, values=values, positions=sensors.positions.numpy(), sensor_names=names
    )


def _case(recording: Recording, sensors: Sensors, solver: Solver) -> Case:
    values = recording.values.float()
    expected = (len(sensors),) if recording.at_sensors else sensors.grid.shape
    if values.shape[3:] != expected:
        kind = "sensors" if recording.at_sensors else "cells"
        raise ValueError(
            f"{recording.path}: it has {tuple(values.shape[3:])} {kind}, not {expected}"
        )
    if values.isinf().any():
        raise ValueError(f"{recording.path}: it has infinite values; store NaN for a bad reading")
    if recording.at_sensors:
        return Case(values.contiguous(), sensors, solver, None, recording)
    states = None if values.isnan().any() else values
    return Case(sensors(values), sensors, solver, states, recording)
