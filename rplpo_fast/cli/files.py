"""The flags that describe a user's file, and reading it as they say."""

import argparse
from pathlib import Path
from typing import Any

import torch

from rplpo_fast.cli.flags import Options, assignments
from rplpo_fast.data.dataset import Dataset
from rplpo_fast.data.recorded import levels_to_depths, on_grid
from rplpo_fast.nn.loss import PDELoss
from rplpo_fast.nn.solver import Solver
from rplpo_fast.pde.grid import Grid
from rplpo_fast.readers import Recording, read, read_field
from rplpo_fast.readers.units import Units, describe_units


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
    add("--resample", type=float, metavar="DT", help="interpolate an uneven log to this step")
    add("--units", help="si converts stated units, keep leaves them; or state them: h=ft,t=min")
    add("--dates", choices=("dmy", "mdy"), help="the order in dates such as 01/02/2024")
    add("--datum", metavar="Z", help="h is a level above this elevation; by gauge: G1=0.3,G2=0.5")
    add("--missing-value", type=float, metavar="V", help="a number that marks a gap, like -9999")


def read_file(path: str | Path, options: Options, fields: Any, **overrides: Any) -> Recording:
    """Read a file as the flags describe it, with `fields` in their order."""
    arguments = {
        "variables": options.variable,
        "axes": options.axes,
        "columns": assignments(options.columns, "--columns"),
        "fields": options.fields and [name.strip() for name in options.fields.split(",")],
        "trajectories": _slice(options.trajectories, "--trajectories"),
        "frames": _slice(options.frames, "--frames"),
        "dt": options.dt,
        "resample": options.resample,
        "units": units_of(options),
        "dates": options.dates,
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


def units_of(options: Options, coefficient: str | None = None) -> Units:
    """What --units says of the data, or of the array for a coefficient."""
    if "=" not in (options.units or ""):
        return options.units
    declared = assignments([options.units], "--units")
    if coefficient:
        return {"values": declared[coefficient]} if coefficient in declared else "si"
    coefficients = assignments(getattr(options, "set", []), "--set")
    return {name: unit for name, unit in declared.items() if name not in coefficients}


def as_depths(recording: Recording, options: Options, model: Solver | PDELoss) -> Recording:
    """The recording with --datum applied."""
    if options.datum is None:
        return recording
    pairs = [item.rpartition("=") for item in options.datum.split(",")]
    try:
        datums = {name.strip(): float(value) for name, _, value in pairs}
    except ValueError:
        datums = {}
    if not datums or ("" in datums and len(pairs) > 1):
        raise ValueError(f"--datum takes a number, or a list like G1=0.3,G2=0.5: {options.datum}")
    return levels_to_depths(recording, model.equation, model.grid, datums.get("", datums))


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


def describe(recording: Recording, grid: Grid) -> str:
    """What a file was taken to hold, so that a misreading shows."""
    trajectories, frames = recording.available
    extent = " × ".join(f"{length:g}" for length in grid.extent)
    return (
        f"{recording.path}: {len(recording.trajectories)} of {trajectories} trajectories, "
        f"{len(recording.frames)} of {frames} frames, dt {recording.dt:g}, "
        f"{' × '.join(map(str, grid.shape))} cells over {extent}"
        + f"; {describe_units(recording.units)}"
        * bool(recording.units)
    )
