"""What `simulate` takes over from its START file, besides the fields."""

import json
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import Tensor

from rplpo_fast.pde.equation import Equation
from rplpo_fast.readers.request import optional_library
from rplpo_fast.readers.sources import open_arrays
from rplpo_fast.workflows.simulation_settings import Simulate

FORMAT = "rplpo-fast simulation"


def going_on(options: Simulate, equation: Equation) -> Simulate:
    """With START's bed, and the settings of the run that it is from, unless others are given."""
    if not options.start:
        return options
    start = Path(options.start)
    return _with_settings(_with_bed(options, start, equation), start, equation)


def earlier_run(path: str | Path) -> dict[str, Any]:
    """A file's attributes if `simulate` wrote it, and else none."""
    if Path(path).suffix == ".nc":
        # Any reader's own error says better what is wrong with a file.
        with suppress(OSError), optional_library("netCDF4").Dataset(path) as file:
            return file.__dict__ if file.__dict__.get("format") == FORMAT else {}
    return {}


def _with_bed(options: Simulate, start: Path, equation: Equation) -> Simulate:
    """Depths mean nothing without their bed."""
    bound = equation.coefficients.get("bed", 0)
    is_given = options.bed or "bed" in (options.set or {}) or isinstance(bound, Tensor) or bound
    if is_given or "bed" not in equation.coefficient_names:
        return options
    with open_arrays(start) as arrays:
        return replace(options, bed=f"{start}:bed") if "bed" in arrays else options


def _with_settings(options: Simulate, start: Path, equation: Equation) -> Simulate:
    """Files that the earlier run names are not opened."""
    if not (earlier := earlier_run(start)):
        return options
    if not options.equation and earlier["equation"] != equation.name:
        raise ValueError(f"{start} is a run of {earlier['equation']}; give --equation")
    stored, given = json.loads(earlier.get("coefficients", "{}")), options.set or {}
    replaced = {*given, *["bed"] * bool(options.bed)}
    kept = {
        k: v for k, v in stored.items() if k in equation.coefficient_names and k not in replaced
    }
    for name, value in kept.items():
        if isinstance(value, str):
            raise ValueError(f"{start} was run with --set {name}={value}; give {name} again")
    return replace(options, set=kept | given, points=options.points or earlier.get("points"))
