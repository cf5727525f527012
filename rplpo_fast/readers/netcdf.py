"""netCDF files and xarray's data sets: masks, packed values, calendars and stations' names."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from .containers import NUMERIC_KINDS, Index, Variable, Variables
from .request import optional_library
from .spacing import later
from .units import YEAR, in_si

UNWRITTEN = 9.969209968386869e36  # what netCDF holds in a cell that was never written
MARKS = {"_FillValue", "missing_value", "valid_range", "valid_min", "valid_max"}
REAL_CALENDARS = ("standard", "gregorian", "proleptic_gregorian")
DATED_YEARS = range(1678, 2262)  # other years are a model's own clock, and pandas cannot hold them


@contextmanager
def open_netcdf(path: Path) -> Iterator[Variables]:
    with optional_library("netCDF4").Dataset(path) as file:
        if file.data_model in ("NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET"):
            from scipy.io import netcdf_file

            # The netCDF library reads the lost end of a truncated classic file as zeros.
            with path.open("rb") as raw:
                netcdf_file(raw, mmap=True).close()
        file.set_always_mask(False)
        file.set_auto_chartostring(False)
        yield dict(_walk(file))


def _walk(group: Any) -> Iterator[tuple[str, Variable]]:
    def take(variable: Any, index: Index) -> np.ndarray:
        array = np.asanyarray(variable[index])
        if np.ma.isMaskedArray(array):
            return np.ma.filled(array.astype(np.result_type(array, np.float32)), np.nan)
        return array

    def spell(variable: Any, index: Index) -> np.ndarray:
        return optional_library("netCDF4").chartostring(np.ma.filled(variable[index], b""))

    for name, variable in group.variables.items():
        name, kind = f"{group.path}/{name}".lstrip("/"), np.dtype(variable.dtype).kind
        shape, labels = variable.shape, variable.dimensions
        marks = {key: variable.getncattr(key) for key in MARKS & {*variable.ncattrs()}}
        if kind == "f" and marks.keys() == {"_FillValue"} and np.isnan(marks["_FillValue"]):
            variable.set_auto_mask(False)  # its gaps are NaN already, and masking takes a third
        if kind in NUMERIC_KINDS:
            yield name, _numbers(shape, partial(take, variable), labels, vars(variable))
        elif kind == "U":
            yield name, Variable(shape, variable.__getitem__, labels, is_text=True)
        elif kind == "S":
            yield name, Variable(shape[:-1], partial(spell, variable), labels[:-1], is_text=True)
    for child in group.groups.values():
        yield from _walk(child)


def from_xarray(data: Any) -> Variables:
    """The variables of a Dataset or a DataArray, which are loaded only as far as they are read."""

    def take(variable: Any, index: Index) -> np.ndarray:
        array = np.array(variable[index].values)
        if array.dtype.kind == "f" and array.itemsize > 2:
            array[array == UNWRITTEN] = np.nan
        return array

    dataset = data if hasattr(data, "data_vars") else data.to_dataset(name=data.name or "array")
    variables = {}
    for name, variable in dataset.variables.items():
        shape, labels = variable.shape, tuple(map(str, variable.dims))
        if variable.dtype.kind in NUMERIC_KINDS + "mM":
            variables[str(name)] = _numbers(shape, partial(take, variable), labels, variable.attrs)
        elif variable.size and hasattr(variable.values.flat[0], "calendar"):
            seconds = optional_library("cftime").date2num(variable.values, "seconds since 1-1-1")
            variables[str(name)] = Variable(shape, np.asarray(seconds, float).__getitem__, labels)
        else:
            variables[str(name)] = Variable(shape, partial(take, variable), labels, is_text=True)
    return variables


def _numbers(
    shape: tuple[int, ...],
    take: Callable[[Index], np.ndarray],
    labels: tuple[str, ...],
    attributes: Mapping[str, Any],
) -> Variable:
    """A variable with its unit. Times "since" a date become dates, or else seconds."""
    units, calendar = (str(attributes.get(name, "")).strip() for name in ("units", "calendar"))
    unit, since, _ = units.partition(" since ")
    size, base = in_si(unit)
    if size >= YEAR / 12 and calendar == "360_day":
        size = round(size * 360 / YEAR) * 86_400
    elif size >= YEAR / 12:  # months and years have no one length
        since = ""
    if not since or base != "s":
        return Variable(shape, take, labels, unit or None)

    def times(index: Index) -> np.ndarray:
        counts = take(index)
        if calendar.lower() in ("", *REAL_CALENDARS) and np.isfinite(counts).all():
            with suppress(ValueError, OverflowError):  # such as "seconds since start"
                first = counts.flat[0]
                date = optional_library("cftime").num2date(first, units, calendar or "standard")
                if date.year in DATED_YEARS:
                    start = np.array(date.isoformat(), "datetime64[us]")
                    return later(start, (counts.astype(float) - first) * size)
        return counts.astype(float) * size

    return Variable(shape, times, labels)
