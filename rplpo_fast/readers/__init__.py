"""Simulation output, maps and sensor logs, read as people have them."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .arrays import read_whole
from .axes import parse_axes
from .fields import arrange, rename
from .positions import Names, place
from .recording import Field, Recording
from .request import Request, naming, reading
from .series import TimeSeries, series_of
from .sources import File, is_dataframe, is_log, name_of, open_arrays, positions_in, recording_of
from .table import from_dataframe
from .text import read_table
from .units import Units, convert

__all__ = [
    "Field",
    "Recording",
    "TimeSeries",
    "read",
    "read_field",
    "read_positions",
    "read_series",
]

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

    Examples:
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
    name = name_of(path)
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
        recording = recording_of(path, name, request, positions)
        if fields:
            recording = rename(recording, request.fields)
        if expect:
            ordered = not fields and (bool(variables) or not any(recording.fields))
            recording = arrange(recording, request.expect, ordered=ordered)
        recording = convert(recording, units, strict=bool(expect), keeps_dt=dt is not None)
    if positions is None:
        return recording
    places = positions_in(Path(positions), units, strict=bool(expect))
    with naming(Path(positions)):
        return place(recording, *places, is_log(path))


def read_field(
    path: File,
    variable: str | None = None,
    *,
    like: Recording | None = None,
    units: Units = None,
    missing: float | None = None,
) -> Field:
    """Read one whole array, such as a bed or a mask, with x first and each axis rising.

    Args:
        path: a file in any array format that `rf.read` takes, such as an ESRI ASCII grid.
        variable: the array's name, if the file has several.
        like: frames that the array belongs with. If it has their axes' labels, or lies in their
            file, it is turned as they were.
        units: as for `rf.read`. A dict may give the units of "values", and of any of "x", "y" and
            "z" that the file states none for.
        missing: a number that marks a gap, such as -9999.

    Returns:
        A `Field`, whose `values` are (..., x, y).

    Raises:
        ValueError: if the file is damaged, or the array's name, axes or units are in doubt.

    Examples:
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
    with reading(path), open_arrays(path) as found:
        is_beside = like is not None and like.path.resolve() == path.resolve()
        axes = like.stored_axes if like else ()
        return read_whole(found, variable, axes, is_beside, units, missing)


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

    Examples:
        >>> import pandas
        >>> from rplpo_fast.readers import read_series
        >>> table = pandas.DataFrame(
        ...     {"Date": "2024-05-06", "Time": ["12:00", "12:30"], "Level (cm)": [25, 50]}
        ... )
        >>> tide = read_series(table, units="si")
        >>> tide.times.tolist(), tide.values["Level"].tolist()
        ([0.0, 1800.0], [0.25, 0.5])
    """
    name, renames = name_of(path), columns or {}
    with naming(name) if is_dataframe(path) else reading(name):
        if is_dataframe(path):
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

    Examples:
        >>> import pathlib, tempfile
        >>> from rplpo_fast.readers import read_positions
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     file = pathlib.Path(folder, "gauges.csv")
        ...     _ = file.write_text("gauge,x (km),y (km)\\nPier,1.5,2\\n")
        ...     positions, names = read_positions(file, units="si")
        >>> positions.tolist(), names
        ([[1500.0, 2000.0]], ('Pier',))
    """
    return positions_in(Path(path), units, strict=False)


def _listed(names: str | Sequence[str]) -> Sequence[str]:
    return [names] if isinstance(names, str) else names
