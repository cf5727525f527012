"""Each array format, opened by its own library as named arrays that are read on demand."""

import pickle
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from .request import Unsuitable

Index = tuple[slice, ...]
NUMERIC_KINDS = "biufc"


@dataclass(frozen=True)
class Variable:
    """An array in a file. `labels` are the file's own names for its axes, if it has any."""

    shape: tuple[int, ...]
    take: Callable[[Index], np.ndarray]
    labels: tuple[str, ...] | None = None
    unit: str | None = None
    is_text: bool = False

    def whole(self) -> np.ndarray:
        return self.take((slice(None),) * len(self.shape))


Variables = dict[str, Variable]


@contextmanager
def open_npy(path: Path) -> Iterator[Variables]:
    mapped = np.lib.format.open_memmap(path, mode="r")  # refuses pickled objects
    yield {"array": Variable(mapped.shape, lambda index: np.array(mapped[index]))}


@contextmanager
def open_npz(path: Path) -> Iterator[Variables]:
    def take(name: str, index: Index) -> np.ndarray:
        return archive[name][index]

    with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
        headers = {name: _npy_header(archive, name) for name in archive.files}
        yield {
            name: Variable(shape, partial(take, name))
            for name, (shape, _, dtype) in headers.items()
            if dtype.kind in NUMERIC_KINDS + "mM"
        }


def _npy_header(archive: Any, name: str) -> tuple[tuple[int, ...], bool, np.dtype]:
    with archive.zip.open(f"{name}.npy") as member:
        if np.lib.format.read_magic(member) == (1, 0):
            return np.lib.format.read_array_header_1_0(member)
        return np.lib.format.read_array_header_2_0(member)


@contextmanager
def open_torch(path: Path) -> Iterator[Variables]:
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:  # torch's own text advises the unsafe way
        raise Unsuitable(
            "it is not a file of plain tensors, and other pickled objects are never loaded; "
            "save a tensor or a dict of tensors with torch.save"
        ) from error
    yield {name or "array": _tensor_variable(tensor) for name, tensor in _tensors(content)}


def _tensors(content: Any, name: str = "") -> Iterator[tuple[str, torch.Tensor]]:
    if isinstance(content, torch.Tensor):
        yield name, content
    elif isinstance(content, float | int) and name:
        yield name, torch.tensor(content, dtype=torch.float64)
    elif isinstance(content, Mapping | list | tuple):
        for key, item in content.items() if isinstance(content, Mapping) else enumerate(content):
            yield from _tensors(item, f"{name}/{key}".lstrip("/"))


def _tensor_variable(tensor: torch.Tensor) -> Variable:
    if tensor.dtype == torch.bfloat16:  # NumPy has no such type
        tensor = tensor.float()
    return Variable(tuple(tensor.shape), lambda index: tensor[index].numpy(force=True))


@contextmanager
def open_matlab(path: Path) -> Iterator[Variables]:
    from scipy.io import matlab

    from .hdf5 import open_matlab_hdf5

    def take(name: str, index: Index) -> np.ndarray:
        return matlab.loadmat(path, variable_names=[name])[name][index]

    if matlab.matfile_version(path)[0] == 2:  # what MATLAB calls version 7.3
        with open_matlab_hdf5(path) as variables:
            yield variables
    else:
        yield {
            name: Variable(shape, partial(take, name))
            for name, shape, kind in matlab.whosmat(path)
            if kind.startswith(("double", "single", "int", "uint", "logical"))
        }
