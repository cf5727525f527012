"""Reading a user's file as its `Layout` says."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from rplpo_fast.data.dataset import Dataset
from rplpo_fast.data.recorded import levels_to_depths, on_grid
from rplpo_fast.nn.module import EquationModule
from rplpo_fast.pde.boundary import AXES
from rplpo_fast.pde.equation import Equation
from rplpo_fast.pde.grid import Grid
from rplpo_fast.readers import Recording, read, read_field
from rplpo_fast.readers.units import Units, describe_units
from rplpo_fast.workflows.settings import Layout
from rplpo_fast.workflows.values import file_and_name


def read_file(path: str | Path, options: Layout, fields: Any, **overrides: Any) -> Recording:
    """The file's values, with `fields` in their order."""
    arguments: Any = options.given("axes", "columns", "fields", "dt", "resample", "dates") | {
        "variables": options.variable or (),
        "trajectories": _slice(options.trajectories, "--trajectories"),
        "frames": _slice(options.frames, "--frames"),
        "units": units_of(options),
        "positions": getattr(options, "positions", None),
        "missing": options.missing_value,
    }
    if Dataset.is_dataset(path):
        Dataset.load_solver(path)  # refuses a newer format
        arguments["variables"] = states_of(options)
    return read(path, expect=fields, **(arguments | overrides))


def read_on_grid(
    text: str, grid: Grid, like: Recording | None, units: Units, missing: float | None = None
) -> torch.Tensor:
    """The array that FILE or FILE:VARIABLE names."""
    file, name = file_and_name(text)
    field = read_field(file, name, like=like, units=units, missing=missing)
    try:
        return on_grid(field, grid, like)
    except ValueError as error:
        raise ValueError(f"{file}: {error}") from None


def units_of(options: Any, coefficient: str | None = None) -> Units:
    """What --units says of the data, or of the array for a coefficient."""
    if not isinstance(declared := getattr(options, "units", None), dict):
        return declared
    if coefficient:
        names = {coefficient: "values"} | {axis: axis for axis in AXES}
        return {names[name]: unit for name, unit in declared.items() if name in names}
    maps = [name for name in ("bed", "level") if isinstance(getattr(options, name, None), str)]
    others = [*(getattr(options, "set", None) or {}), "boundary", *maps]
    return {name: unit for name, unit in declared.items() if name not in others}


def on_axes(recording: Recording, equation: Equation, grid: Grid) -> Recording:
    """Less the components that the equation has only on more axes, and any repeated end points."""
    fields, values = equation.on(grid.ndim).fields, recording.values
    if fields != equation.fields:
        values = values[:, :, [recording.fields.index(name) for name in fields]]
        recording = replace(recording, values=values, fields=fields)
    sizes = zip("xyz", values.shape[3:], grid.shape, grid.periodic, strict=False)
    longer = "".join(axis for axis, size, n, wraps in sizes if wraps and size == n + 1)
    if recording.at_sensors or not longer:
        return recording
    return recording.without_repeated_ends(longer, grid.extent)


def as_depths(recording: Recording, options: Layout, model: EquationModule) -> Recording:
    """The recording with --datum applied."""
    if options.datum is None:
        return recording
    return levels_to_depths(recording, model.equation, model.grid, options.datum)


def states_of(options: Layout) -> str:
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


def describe(recording: Recording, grid: Grid) -> str:
    """What a file was taken to hold, so that a misreading shows."""
    trajectories, frames = recording.available
    extent = " × ".join(f"{length:g}" for length in grid.extent)
    step = f"dt {recording.dt:g}, " if recording.dt else ""
    return (
        f"{recording.path}: {len(recording.trajectories)} of {trajectories} trajectories, "
        f"{len(recording.frames)} of {frames} frames, {step}"
        f"{' × '.join(map(str, grid.shape))} {grid.points} over {extent}"
    ) + (f"; {describe_units(recording.units)}" if recording.units else "")
