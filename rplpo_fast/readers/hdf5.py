"""HDF5 files: PDEBench's layouts, The Well's, MATLAB's, and any other."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import h5py
import numpy as np

from .containers import NUMERIC_KINDS, Index, Variable, Variables
from .recording import Unsuitable

DIFFUSION_REACTION = re.compile(r"diff(usion)?.?react", re.IGNORECASE)


@contextmanager
def open_hdf5(path: Path) -> Iterator[Variables]:
    with h5py.File(path, "r") as file:
        groups = sorted((name for name in file if name.isdecimal()), key=int)
        if groups and isinstance(file.get(f"{groups[0]}/data"), h5py.Dataset):
            yield _pdebench_groups(file, groups)
        elif "x-coordinate" in file and "t-coordinate" in file:
            yield _pdebench_arrays(file)
        else:
            variables = {name: _variable(dataset) for name, dataset in _datasets(file).items()}
            yield _time_step_attribute(file) | variables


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
    return Variable(dataset.shape, dataset.__getitem__, _well_labels(dataset) or _labels(dataset))


def _time_step_attribute(file: h5py.File) -> Variables:
    dt = np.asarray(file.attrs.get("dt", ""))
    return {"dt": Variable(dt.shape, lambda _: dt)} if dt.dtype.kind in "iuf" else {}


def _labels(dataset: h5py.Dataset) -> tuple[str, ...] | None:
    """HDF5's own labels, or the file's `axes` attribute, which our data sets have."""
    if "DIMENSION_LABELS" in dataset.attrs:
        return tuple(dimension.label for dimension in dataset.dims)
    axes = np.asarray(dataset.file.attrs.get("axes", ()))
    return tuple(axes.astype(str).tolist()) if axes.shape == (dataset.ndim,) else None


def _well_labels(dataset: h5py.Dataset) -> tuple[str, ...] | None:
    """The Well says in attributes which axes each of its fields has."""
    kind = dataset.parent.name
    if kind not in ("/t0_fields", "/t1_fields") or "dimensions" not in dataset.file:
        return None
    dimensions = dataset.file["dimensions"]
    space = dimensions.attrs.get("spatial_dims", [axis for axis in "xyz" if axis in dimensions])
    labels = (
        *["trajectory"] * bool(dataset.attrs.get("sample_varying", True)),
        *["time"] * bool(dataset.attrs.get("time_varying", True)),
        *np.asarray(space).astype(str).tolist(),
        *["field"] * (kind == "/t1_fields"),
    )
    return labels if len(labels) == dataset.ndim else None


def _pdebench_arrays(file: h5py.File) -> Variables:
    """One array per field, as in PDEBench's advection, Burgers and compressible flow files."""
    variables = {name: _variable(dataset) for name, dataset in _datasets(file).items()}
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
