"""What a flag's text stands for: an array's file, a series' table or a name in a Python file."""

import importlib.util
import logging
import re
import sys
import traceback
from pathlib import Path
from typing import Any

import numpy as np

from rplpo_fast.pde.series import Series
from rplpo_fast.readers import read_series
from rplpo_fast.readers.units import in_si
from rplpo_fast.workflows.clock import on_clock

notes = logging.getLogger(__name__)

USUAL_GAP_MARKS = (-999, -999.9, -999.99, -9999, -9999.9, -99999, -999999)


def file_and_name(text: str) -> tuple[str, str | None]:
    """The parts of FILE or FILE:NAME."""
    file, _, name = text.rpartition(":")
    return (file, name) if Path(file).is_file() else (text, None)


def gap_mark(options: Any, owner: str) -> float | None:
    """The --missing-value. A 0 that marks gaps in readings is a coefficient's ordinary value."""
    mark: float | None = getattr(options, "missing_value", None)
    return mark if mark or owner == "boundary" else None


def series_in(text: str, owner: str, options: Any) -> Series:
    """The series of FILE or FILE:COLUMN, for a coefficient or the "boundary". Gaps are bridged.

    `options` may have `units`, `dates` and `missing_value`, as a `Layout` does.
    """
    file, column = file_and_name(text)
    units, dates = (getattr(options, name, None) for name in ("units", "dates"))
    missing = gap_mark(options, owner)
    how: dict[str, Any] = {"variables": column or (), "dates": dates, "missing": missing}
    table = read_series(file, units="si" if isinstance(units, dict) else units, **how)
    if len(table.values) != 1:
        names = list(table.values)
        raise ValueError(
            f"{file}: it has the columns {', '.join(names)}; name one, as in {file}:{names[0]}"
        )
    (name,) = table.values
    if missing is None:
        stored = read_series(file, units="keep", **how).values[name]
        if (marks := stored[np.isin(stored, USUAL_GAP_MARKS)]).size:
            raise ValueError(
                f"{file}: {name} has the value {marks[0]:g}, which looks like a gap; give that, "
                "or whatever does mark gaps, as --missing-value"
            )
    if isinstance(units, dict):
        declared = {name: units[owner]} if owner in units else {}
        if "t" in units and "t" not in table.units and table.start is None:
            declared["t"] = units["t"]
        table = read_series(file, units=declared, **how) if declared else table
    takes_channel = owner == "boundary" and getattr(options, "channel", False) is None
    if takes_channel and re.fullmatch(r"m\^?3\W*s(-1)?", in_si(table.units.get(name, ""))[1]):
        notes.warning(
            f"{file}: {name} is a river's whole discharge, but a side's is per unit of width "
            "unless you give --channel"
        )
    known = ~np.isnan(table.values[name])
    times = table.times + (0 if table.start is None else on_clock(table.start))
    try:
        return Series(times[known], table.values[name][known])
    except ValueError as error:
        raise ValueError(f"{file}: {error}") from None


def run_file(path: Path) -> dict[str, Any]:
    """The names that a user's Python file defines."""
    specification = importlib.util.spec_from_file_location(path.stem, path)
    if not (path.is_file() and specification and specification.loader):
        raise FileNotFoundError(f"{path}: there is no such file")
    module = importlib.util.module_from_spec(specification)
    sys.path.append(str(path.resolve().parent))  # so that it can import the files beside it
    try:
        specification.loader.exec_module(module)
    except Exception as error:
        stack = traceback.extract_tb(error.__traceback__)
        lines = [f", line {at.lineno}" for at in stack if at.filename == specification.origin]
        raise ValueError(f"{path}{''.join(lines[-1:])}: {type(error).__name__}: {error}") from error
    return vars(module)
