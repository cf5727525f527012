"""HDF5 files: PDEBench's layouts, The Well's, MATLAB's, and any other."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import h5py
import numpy as np

from .containers import NUMERIC_KINDS, Index, Variable, Variables
from .netcdf import open_netcdf
from .request import Unsuitable

DIFFUSION_REACTION = re.compile(r"diff(usion)?.?react", re.IGNORECASE)
NETCDF_MARKS = {"_NCProperties", "_Netcdf4Dimid", "_FillValue", "scale_factor", "add_offset"}
WELL_RANKS = {"/t0_fields": 0, "/t1_fields": 1, "/t2_fields": 2}


@contextmanager
def open_hdf5(path: Path) -> Iterator[Variables]:
    with h5py.File(path, "r") as file:
        if (variables := _variables(file)) is not None:
            yield variables
            return
    with open_netcdf(path) as variables:
        yield variables


def _variables(file: h5py.File) -> Variables | None:
    """The file's arrays, or None if it is netCDF under another name."""
    groups = sorted((name for name in file if name.isdecimal()), key=int)
    if groups and isinstance(file.get(f"{groups[0]}/data"), h5py.Dataset):
        return _pdebench_groups(file, groups)
    datasets = _datasets(file)
    if any(NETCDF_MARKS.intersection(item.attrs) for item in (file, *datasets.values())):
        return None
    variables = {name: _variable(dataset) for name, dataset in datasets.items()}
    if "x-coordinate" in file and "t-coordinate" in file:
        return _pdebench_arrays(file, variables)
    if {"velocity", "particles", "force", "t"} <= variables.keys():
        return _pdebench_incompressible(variables)
    if "dimensions" in file:
        variables |= _well_fields(file, datasets)
    return _time_step_attribute(file) | variables


@contextmanager
def open_matlab_hdf5(path: Path) -> Iterator[Variables]:
    """MATLAB stores axes in reverse. Present them in its own order, as its older format does."""

    def take(dataset: h5py.Dataset, index: Index) -> np.ndarray:
        array = dataset[index[::-1]].T
        return array["real"] + 1j * array["imag"] if array.dtype.names else array

    with h5py.File(path, "r") as file:
        yield {
            name: Variable(dataset.shape[::-1], partial(take, dataset))
            for name, dataset in _datasets(file).items()
            if not name.startswith("#") and dataset.attrs.get("MATLAB_class") != b"char"
        }


def _datasets(group: h5py.Group) -> dict[str, h5py.Dataset]:
    found = {}

    def collect(name: str, item: h5py.HLObject) -> None:
        is_array = isinstance(item, h5py.Dataset) and item.shape is not None
        if is_array and (item.dtype.kind in NUMERIC_KINDS or item.dtype.names == ("real", "imag")):
            found[name] = item

    group.visititems(collect)
    return found


def _variable(dataset: h5py.Dataset) -> Variable:
    unit = np.asarray(dataset.attrs.get("units", "")).astype(str).ravel()[:1]
    return Variable(dataset.shape, dataset.__getitem__, _labels(dataset), "".join(unit) or None)


def _time_step_attribute(file: h5py.File) -> Variables:
    dt = np.asarray(file.attrs.get("dt", ""))
    return {"dt": Variable(dt.shape, lambda _: dt)} if dt.dtype.kind in "iuf" else {}


def _labels(dataset: h5py.Dataset) -> tuple[str, ...] | None:
    """HDF5's own labels, or the file's `axes` attribute, which our data sets have."""
    if "DIMENSION_LABELS" in dataset.attrs:
        return tuple(dimension.label for dimension in dataset.dims)
    axes = np.asarray(dataset.file.attrs.get("axes", ()))
    return tuple(axes.astype(str).tolist()) if axes.shape == (dataset.ndim,) else None


def _well_fields(file: h5py.File, datasets: dict[str, h5py.Dataset]) -> Variables:
    """The Well says in attributes which axes each field has. A tensor's rows follow one another."""

    def take(dataset: h5py.Dataset, leading: int, index: Index) -> np.ndarray:
        array = dataset[index[:leading]]
        return array.reshape(*array.shape[:leading], -1)

    dimensions = file["dimensions"]
    space = dimensions.attrs.get("spatial_dims", [axis for axis in "xyz" if axis in dimensions])
    space = np.asarray(space).astype(str).tolist()
    kind = np.asarray(file.attrs.get("grid_type", "cartesian")).astype(str).item()
    if kind.lower() != "cartesian" or {"theta", "phi"} & set(space):
        raise Unsuitable(
            f"its grid_type is {kind}, with the axes {', '.join(space)}, and equations here are "
            "on flat Cartesian grids; interpolate it to one"
        )
    variables = {}
    for name, dataset in datasets.items():
        rank, shape = WELL_RANKS.get(dataset.parent.name), dataset.shape
        labels = (
            *["trajectory"] * bool(dataset.attrs.get("sample_varying", True)),
            *["time"] * bool(dataset.attrs.get("time_varying", True)),
            *space,
        )
        if rank == 0 and len(shape) == len(labels):
            variables[name] = replace(_variable(dataset), labels=labels)
        elif rank and 0 < len(shape) - len(labels) <= rank:
            shape = (*shape[: len(labels)], math.prod(shape[len(labels) :]))
            variables[name] = Variable(
                shape, partial(take, dataset, len(labels)), (*labels, "field")
            )
    return variables


def _pdebench_incompressible(variables: Variables) -> Variables:
    """Each trajectory has its own row of times, and a force that is constant."""
    space = ("x", "y", "z")[: len(variables["velocity"].shape) - 3]
    for name, time in [("velocity", ["t"]), ("particles", ["t"]), ("force", [])]:
        if len(labels := ("trajectory", *time, *space, "field")) == len(variables[name].shape):
            variables[name] = replace(variables[name], labels=labels)
    return variables


def _pdebench_arrays(file: h5py.File, variables: Variables) -> Variables:
    """One array per field, as in PDEBench's advection, Burgers and compressible flow files."""
    labels = ("trajectory", "t", *(axis for axis in "xyz" if f"{axis}-coordinate" in file))
    for name, variable in list(variables.items()):
        if len(variable.shape) == len(labels):
            variables[name] = replace(variable, labels=labels)
            times = file["t-coordinate"][: variable.shape[1]]  # stored with one too many
            variables["t-coordinate"] = Variable(times.shape, times.__getitem__)
    return variables


def _pdebench_groups(file: h5py.File, groups: list[str]) -> Variables:
    """A group per trajectory, presented as one array."""
    first = file[groups[0]]
    shape, dtype = first["data"].shape, first["data"].dtype

    def take(index: Index) -> np.ndarray:
        chosen = groups[index[0]]
        sizes = (len(range(size)[part]) for size, part in zip(shape, index[1:], strict=True))
        stack = np.empty((len(chosen), *sizes), dtype)
        for target, name in zip(stack, chosen, strict=True):
            data = file.get(f"{name}/data")
            if getattr(data, "shape", None) != shape:
                raise Unsuitable(f"{name}/data is missing, or not {shape} like {groups[0]}/data")
            data.read_direct(target, index[1:])
        return stack

    datasets = _datasets(first)
    variables = {name: _variable(dataset) for name, dataset in datasets.items()}
    labels = ("trajectory", "t", *_pdebench_space(first), "field")
    known = len(labels) == len(shape) + 1
    return variables | {"data": Variable((len(groups), *shape), take, labels if known else None)}


def _pdebench_space(group: h5py.Group) -> list[str]:
    """PDEBench stores x first, except in its diffusion-reaction files."""
    space = [axis for axis in "xyz" if f"grid/{axis}" in group]
    sizes = tuple(group[f"grid/{axis}"].size for axis in space)
    if sizes != sizes[::-1]:
        is_reversed = group["data"].shape[1:-1] == sizes[::-1]
    else:
        description = f"{group.attrs.get('config', '')} {Path(group.file.filename).name}"
        is_reversed = bool(DIFFUSION_REACTION.search(description))
    return space[::-1] if is_reversed else space
