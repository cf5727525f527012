"""Simulation output, maps and sensor logs, read as people have them."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np

from . import containers
from .arrays import read_arrays, read_whole
from .ascii_grid import open_ascii_grid
from .axes import SPACE, parse_axes
from .containers import Variables
from .fields import arrange, rename
from .hdf5 import open_hdf5
from .log_rows import joined, rows_of
from .netcdf import from_xarray, open_netcdf
from .positions import Names, place, sensor_list
from .recording import Field, Recording
from .request import Request, Unsuitable, naming, reading
from .sensor_log import read_log
from .series import TimeSeries, series_of
from .table import from_dataframe
from .text import read_table
from .units import Units, convert, scales

__all__ = [
    "Field",
    "Recording",
    "TimeSeries",
    "is_log",
    "read",
    "read_field",
    "read_positions",
    "read_series",
]

File = str | os.PathLike[str]
TABLES = (".csv", ".tsv", ".txt", ".dat", ".rdb")
CONTAINERS: dict[str, Callable[[Path], AbstractContextManager[Variables]]] = {
    **dict.fromkeys((".h5", ".hdf5", ".hdf"), open_hdf5),
    **dict.fromkeys((".nc", ".nc4", ".cdf"), open_netcdf),
    **dict.fromkeys((".pt", ".pth"), containers.open_torch),
    ".asc": open_ascii_grid,
    ".mat": containers.open_matlab,
    ".npy": containers.open_npy,
    ".npz": containers.open_npz,
}
ALL = slice(None)


def read(
    path: File | Sequence[File] | Any,
    *,
    variables: str | Sequence[str] = (),
    axes: str | Sequence[str] | None = None,
    columns: Mapping[str, str] | None = None,
    fields: str | Sequence[str] | None = None,
    expect: Sequence[str] = (),
    positions: File | None = None,
    trajectories: slice = ALL,
    frames: slice = ALL,
    dt: float | None = None,
    resample: float | None = None,
    units: Units = None,
    dates: str | None = None,
    missing: float | None = None,
    sample: int | None = None,
) -> Recording:
    """Read frames or sensor readings into the layout that the losses and `rf.fit` take.

    Arrays come from HDF5, netCDF, MATLAB, NumPy, torch and ESRI ASCII files. A log is a text table
    with a row for each time and sensor, a column for each gauge, or a file for each station. Other
    formats come through their own libraries, as a pandas DataFrame or an xarray Dataset.

    Args:
        path: a file; a folder or a list of log files; a DataFrame; a Dataset or a DataArray.
        variables: the arrays or columns to read, in order.
        axes: the order of an array's axes where the file does not say, such as "trajectory,x,y,t".
        columns: a log's own headings for our names, such as `{"t": "clock", "h": "depth"}`.
        fields: new names for the file's fields, in its order; "_" leaves one out. For a log with
            a column for each gauge, the one field that they measure.
        expect: the fields to return, usually `equation.fields`. Any that the file lacks is NaN.
        positions: a file that places the sensors: a table `sensor,x,y`, or an array (sensor, axis).
        trajectories: the trajectories to read.
        frames: the frames to read. Every n-th makes `dt` n times as long.
        dt: the time between the file's frames, in place of what the file says.
        resample: interpolate a log with uneven times to this step, in the unit of its times or in
            seconds for dates. Gaps stay gaps.
        units: "si" converts the lengths and times that the file states to metres and seconds, and
            "keep" leaves them. A dict such as `{"h": "ft"}` supplies units, and converts. With
            none of these, other units are an error if `expect` is given, and a warning if not.
        dates: "dmy" or "mdy", if the log's dates could be read both ways, as 01/02/2024 can.
        missing: a number that marks a gap, such as -9999.
        sample: read about this many values at most, from evenly spread trajectories.

    Returns:
        A `Recording`, whose `values` are (trajectory, time, field, x, y) or (trajectory, time,
        field, sensor), with NaN for gaps.

    Raises:
        ValueError: in one line that names the file, the cause and, in a log, the row. A remedy is
            given as a flag: `--units si` is `units="si"` here.
        FileNotFoundError: if there is no such file.
        ImportError: if the format needs the `files` extra.

    Example:
        >>> import pandas, rplpo_fast as rf
        >>> log = pandas.DataFrame(
        ...     {"time (min)": [0, 6, 12], "G1 (cm)": [200, 210, 220], "G2 (cm)": [150, None, 175]}
        ... )
        >>> gauges = rf.read(log, fields="h", expect=("h", "qx"), units="si")
        >>> gauges.dt, gauges.sensor_names, gauges.units, gauges.unmeasured
        (360.0, ('G1', 'G2'), {'t': 's', 'h': 'm'}, ('qx',))
        >>> gauges.values[0, :, 0, 1]
        tensor([1.5000,    nan, 1.7500], dtype=torch.float64)
    """
    for argument, step in {"dt": dt, "resample": resample}.items():
        if step is not None and not 0 < step < math.inf:
            raise ValueError(f"{argument} must be a positive number, not {step}")
    name = _name(path)
    with naming(name):
        request = Request(
            variables=_listed(variables),
            axes=None if axes is None else parse_axes(axes),
            columns=columns or {},
            fields=_listed(fields or ()),
            expect=_listed(expect),
            trajectories=trajectories,
            frames=frames,
            dt=dt,
            missing=missing,
            sample=sample,
            resample=resample,
            dates=dates,
            converts=units not in (None, "keep"),
        )
        recording = _recording(path, name, request, positions)
        if fields:
            recording = rename(recording, request.fields)
        if expect:
            ordered = not fields and (bool(variables) or not any(recording.fields))
            recording = arrange(recording, request.expect, ordered=ordered)
        recording = convert(recording, units, strict=bool(expect), keeps_dt=dt is not None)
    if positions is None:
        return recording
    places = _positions(Path(positions), units, strict=bool(expect))
    with naming(Path(positions)):
        return place(recording, *places, is_log(path))


def read_field(
    path: File, variable: str | None = None, *, like: Recording | None = None, units: Units = None
) -> Field:
    """Read one whole array, such as a bed or a mask, with x first and each axis rising.

    Args:
        path: a file in any array format that `rf.read` takes, such as an ESRI ASCII grid.
        variable: the array's name, if the file has several.
        like: frames that the array belongs with. If it has their axes' labels, or lies in their
            file, it is turned as they were.
        units: as for `rf.read`. A dict may give the units of "values", "x", "y" and "z".

    Returns:
        A `Field`, whose `values` are (..., x, y).

    Raises:
        ValueError: if the file is damaged, or the array's name, axes or units are in doubt.

    Example:
        >>> import pathlib, tempfile
        >>> from rplpo_fast.readers import read_field
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     file = pathlib.Path(folder, "bed.asc")
        ...     header = "ncols 3\\nnrows 2\\nxllcorner 0\\nyllcorner 0\\ncellsize 10\\n"
        ...     _ = file.write_text(header + "4 5 6\\n1 2 3\\n")
        ...     bed = read_field(file)
        >>> bed.values.tolist(), bed.coordinates["y"].tolist()
        ([[1.0, 4.0], [2.0, 5.0], [3.0, 6.0]], [5.0, 15.0])
    """
    path = Path(path)
    with reading(path), _open(path) as found:
        is_beside = like is not None and like.path.resolve() == path.resolve()
        return read_whole(found, variable, like.stored_axes if like else (), is_beside, units)


def read_series(
    path: File | Any,
    *,
    variables: str | Sequence[str] = (),
    columns: Mapping[str, str] | None = None,
    units: Units = None,
    dates: str | None = None,
    missing: float | None = None,
) -> TimeSeries:
    """Read quantities over time, such as a tide that drives a boundary.

    The table is written as a log is. If no heading names the time, it is the first column. With no
    header at all, the other columns are named "1", "2" and so on.

    Args:
        path: a text file, or a DataFrame.
        variables: the columns to read. The default is all that hold numbers.
        columns: the heading of the times, as `{"t": "clock"}`.
        units: as for `rf.read`. Other units than metres and seconds need it.
        dates: as for `rf.read`.
        missing: a number that marks a gap. Rows with nothing but gaps are left out.

    Returns:
        A `TimeSeries`, in order of time.

    Raises:
        ValueError: for a cell that is no number or date, or two values for one time.

    Example:
        >>> import pandas
        >>> from rplpo_fast.readers import read_series
        >>> table = pandas.DataFrame(
        ...     {"Date": "2024-05-06", "Time": ["12:00", "12:30"], "Level (cm)": [25, 50]}
        ... )
        >>> tide = read_series(table, units="si")
        >>> tide.times.tolist(), tide.values["Level"].tolist()
        ([0.0, 1800.0], [0.25, 0.5])
    """
    name, renames = _name(path), columns or {}
    with naming(name) if _is_dataframe(path) else reading(name):
        if _is_dataframe(path):
            table = from_dataframe(path, renames, _listed(variables))
        else:
            table = read_table(name, "t", renames, _listed(variables), key_is_first=True)
        return series_of(table, _listed(variables), missing, dates, units)


def read_positions(path: File, *, units: Units = None) -> tuple[np.ndarray, Names]:
    """Read where sensors are, from a table `sensor,x,y` or an array (sensor, axis).

    Args:
        path: the file. A table's row of totals or means is left out.
        units: as for `rf.read`.

    Returns:
        The positions as (sensor, axis), and the sensors' names if the file has them.

    Raises:
        ValueError: if a position is no number, or a sensor is listed twice.
    """
    return _positions(Path(path), units, strict=False)


def is_log(source: Any) -> bool:
    """Whether `rf.read` takes this for a log: a text table, several of them, or a DataFrame."""
    if isinstance(source, str | os.PathLike):
        return Path(source).suffix.lower() in TABLES or Path(source).is_dir()
    return isinstance(source, Sequence) or _is_dataframe(source)


def _recording(source: Any, name: Path, request: Request, positions: File | None) -> Recording:
    if _is_dataframe(source):
        table = from_dataframe(source, request.columns, request.expect)
        return read_log(name, rows_of(table, name, request, is_alone=True), request)
    if is_log(source):
        files, parts = _log_files(source, positions), []
        for file in files:
            with reading(file):
                table = read_table(file, "t", request.columns, request.expect)
                parts.append(rows_of(table, file, request, is_alone=len(files) == 1))
            if len(files) > 1:
                parts[-1].keys["file"] = file.name
        rows = joined(parts, [file.name for file in files], request.converts)
        return read_log(name, rows, request)
    if request.resample:
        raise Unsuitable("--resample is for logs; take every n-th frame with --frames ::n")
    if hasattr(source, "coords"):
        return read_arrays(name, from_xarray(source), request)
    with reading(name), _open(name) as found:
        return read_arrays(name, found, request)


def _log_files(source: Any, positions: File | None) -> list[Path]:
    if isinstance(source, str | os.PathLike) and Path(source).is_dir():
        tables = [file for file in Path(source).iterdir() if file.suffix.lower() in TABLES]
        skipped = positions and Path(positions).resolve()
        source = sorted(
            file for file in tables if file.name[0] != "." and file.resolve() != skipped
        )
    if not source:
        raise Unsuitable(f"it holds no log: no file's name ends in {' '.join(TABLES)}")
    return [Path(file) for file in ([source] if isinstance(source, str | os.PathLike) else source)]


def _positions(path: Path, units: Units, *, strict: bool) -> tuple[np.ndarray, Names]:
    if path.suffix.lower() in TABLES:
        with reading(path):
            positions, names, stated = sensor_list(read_table(path, "x", {}))
    else:
        positions = np.atleast_1d(read_field(path, units="keep").values).astype(float)
        positions, names, stated = positions.reshape(len(positions), -1), None, {}
    declared = {a: units[a] for a in SPACE if a in units} if isinstance(units, Mapping) else {}
    with naming(path):
        sizes = scales(declared | stated, units, strict=strict)
    return positions * np.resize([sizes.get(a, 1) for a in SPACE], positions.shape[1]), names


def _name(source: Any) -> Path:
    """What to call a source in messages."""
    if isinstance(source, str | os.PathLike):
        return Path(source)
    if _is_dataframe(source) or hasattr(source, "coords"):
        return Path(type(source).__name__)
    if isinstance(source, Sequence) and all(isinstance(f, str | os.PathLike) for f in source):
        return Path(source[0]).parent if len(source) > 1 else Path(*source)
    raise TypeError(
        f"expected a path, a list of paths, a DataFrame or a Dataset, not {type(source).__name__}"
    )


def _is_dataframe(source: Any) -> bool:
    return hasattr(source, "iloc") and hasattr(source, "columns")


def _listed(names: str | Sequence[str]) -> Sequence[str]:
    return [names] if isinstance(names, str) else names


def _open(path: Path) -> AbstractContextManager[Variables]:
    if path.suffix.lower() not in CONTAINERS:
        known = " ".join([*CONTAINERS, *TABLES])
        raise Unsuitable(f"its name must end in the suffix of its format: one of {known}")
    return CONTAINERS[path.suffix.lower()](path)
