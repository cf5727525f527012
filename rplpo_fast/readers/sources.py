"""Which reader takes a file, a folder, a DataFrame or a Dataset."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np

from . import containers
from .arrays import read_arrays, read_whole
from .ascii_grid import open_ascii_grid
from .axes import SPACE
from .containers import Variables
from .hdf5 import open_hdf5
from .log_rows import joined, rows_of
from .netcdf import from_xarray, open_netcdf
from .positions import Names, sensor_list
from .recording import Recording
from .request import Request, Unsuitable, naming, reading
from .sensor_log import read_log
from .table import from_dataframe
from .text import read_table
from .units import Units, scales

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


def is_log(source: Any) -> bool:
    """Whether `rf.read` takes this for a log: a text table, several of them, or a DataFrame."""
    if isinstance(source, str | os.PathLike):
        return Path(source).suffix.lower() in TABLES or Path(source).is_dir()
    return isinstance(source, Sequence) or is_dataframe(source)


def recording_of(source: Any, name: Path, request: Request, positions: File | None) -> Recording:
    if is_dataframe(source):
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
    with reading(name), open_arrays(name) as found:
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


def positions_in(path: Path, units: Units, *, strict: bool) -> tuple[np.ndarray, Names]:
    if path.suffix.lower() in TABLES:
        with reading(path):
            positions, names, stated = sensor_list(read_table(path, "x", {}))
    else:
        with reading(path), open_arrays(path) as found:
            positions = np.atleast_1d(read_whole(found, None, (), False, "keep").values)
        positions, names, stated = positions.reshape(len(positions), -1), None, {}
    declared = {a: units[a] for a in SPACE if a in units} if isinstance(units, Mapping) else {}
    with naming(path):
        sizes = scales(declared | stated, units, strict=strict)
    return positions * np.resize([sizes.get(a, 1) for a in SPACE], positions.shape[1]), names


def name_of(source: Any) -> Path:
    """What to call a source in messages."""
    if isinstance(source, str | os.PathLike):
        return Path(source)
    if is_dataframe(source) or hasattr(source, "coords"):
        return Path(type(source).__name__)
    if isinstance(source, Sequence) and all(isinstance(f, str | os.PathLike) for f in source):
        return Path(source[0]).parent if len(source) > 1 else Path(*source)
    raise TypeError(
        f"expected a path, a list of paths, a DataFrame or a Dataset, not {type(source).__name__}"
    )


def is_dataframe(source: Any) -> bool:
    return hasattr(source, "iloc") and hasattr(source, "columns")


def open_arrays(path: Path) -> AbstractContextManager[Variables]:
    if path.suffix.lower() not in CONTAINERS:
        known = " ".join([*CONTAINERS, *TABLES])
        raise Unsuitable(f"its name must end in the suffix of its format: one of {known}")
    return CONTAINERS[path.suffix.lower()](path)
