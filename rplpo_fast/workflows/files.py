"""Reading a user's file as its `Layout` says."""

from pathlib import Path
from typing import Any

import torch

from rplpo_fast.data.dataset import Dataset
from rplpo_fast.data.recorded import levels_to_depths, on_grid
from rplpo_fast.nn.loss import PDELoss
from rplpo_fast.nn.solver import Solver
from rplpo_fast.pde.grid import Grid
from rplpo_fast.readers import Recording, read, read_field
from rplpo_fast.readers.units import Units, describe_units
from rplpo_fast.workflows.settings import Layout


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


def read_on_grid(text: str, grid: Grid, like: Recording | None, units: Units) -> torch.Tensor:
    """The array that FILE or FILE:VARIABLE names."""
    file, _, variable = text.rpartition(":")
    file, name = (file, variable) if Path(file).is_file() else (text, None)
    field = read_field(file, name, like=like, units=units)
    try:
        return on_grid(field, grid, like)
    except ValueError as error:
        raise ValueError(f"{file}: {error}") from None


def units_of(options: Layout, coefficient: str | None = None) -> Units:
    """What --units says of the data, or of the array for a coefficient."""
    if not isinstance(declared := options.units, dict):
        return declared
    if coefficient:
        return {"values": declared[coefficient]} if coefficient in declared else "si"
    coefficients = getattr(options, "set", None) or {}
    return {name: unit for name, unit in declared.items() if name not in coefficients}


def as_depths(recording: Recording, options: Layout, model: Solver | PDELoss) -> Recording:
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
    return (
        f"{recording.path}: {len(recording.trajectories)} of {trajectories} trajectories, "
        f"{len(recording.frames)} of {frames} frames, dt {recording.dt:g}, "
        f"{' × '.join(map(str, grid.shape))} cells over {extent}"
    ) + (f"; {describe_units(recording.units)}" if recording.units else "")
