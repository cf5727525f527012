"""Simulation output and sensor logs, read as people have them."""

import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import numpy as np

from . import containers, hdf5
from .arrays import read_arrays, read_whole
from .axes import describe, parse_axes, role_of
from .containers import Variables
from .fields import arrange, rename
from .recording import Recording, Request, Unsuitable
from .sensor_log import read_log, read_sensor_list

__all__ = ["Recording", "read", "read_array", "read_positions"]

TABLES = (".csv", ".tsv", ".txt")
CONTAINERS: dict[str, Callable[[Path], AbstractContextManager[Variables]]] = {
    **dict.fromkeys((".h5", ".hdf5", ".hdf"), hdf5.open_hdf5),
    **dict.fromkeys((".nc", ".nc4", ".cdf"), containers.open_netcdf),
    **dict.fromkeys((".pt", ".pth"), containers.open_torch),
    ".mat": containers.open_matlab,
    ".npy": containers.open_npy,
    ".npz": containers.open_npz,
}
ALL = slice(None)


def read(
    path: str | os.PathLike[str],
    *,
    variables: str | Sequence[str] = (),
    axes: str | Sequence[str] | None = None,
    columns: Mapping[str, str] | None = None,
    fields: Sequence[str] | None = None,
    expect: Sequence[str] = (),
    trajectories: slice = ALL,
    frames: slice = ALL,
    dt: float | None = None,
    missing: float | None = None,
    sample: int | None = None,
) -> Recording:
    """Read frames or sensor readings from an HDF5, netCDF, MATLAB, NumPy, torch or CSV file.

    Args:
        variables: the arrays or columns that hold the fields, in order.
        axes: the order of an array's axes, such as "trajectory,x,y,t".
        columns: a CSV file's own headings, such as `{"t": "clock", "h": "depth"}`.
        fields: new names for the file's fields, in its order; "_" leaves one out.
        expect: the fields to return, usually `equation.fields`. Any that the file lacks is NaN.
        trajectories, frames: the part to read.
        dt: the time between the file's frames, in place of what the file says.
        missing: a number that marks a gap, such as -9999.
        sample: read about this many values at most, from evenly spread trajectories.

    Raises:
        ValueError: in one line that names the file and the cause.
    """
    path = Path(path)
    if dt is not None and not 0 < dt < math.inf:
        raise ValueError(f"dt must be a positive number, not {dt}")
    with _naming(path):
        request = Request(
            variables=[variables] if isinstance(variables, str) else variables,
            axes=None if axes is None else parse_axes(axes),
            columns=columns or {},
            expect=() if fields else expect,
            trajectories=trajectories,
            frames=frames,
            dt=dt,
            missing=missing,
            sample=sample,
        )
        if path.suffix.lower() in TABLES:
            recording = read_log(path, request)
        else:
            with _open(path) as found:
                recording = read_arrays(path, found, request)
        if fields:
            recording = rename(recording, fields)
        ordered = not fields and (bool(variables) or not any(recording.fields))
        return arrange(recording, expect, ordered=ordered) if expect else recording


def read_array(path: str | os.PathLike[str], variable: str | None = None) -> np.ndarray:
    """Read one whole array, such as a bed. If the file labels its space axes, x comes first."""
    with _naming(Path(path)), _open(Path(path)) as found:
        arrays = [name for name in found if not role_of(name)]
        if variable is None and len(arrays) != 1:
            raise Unsuitable(f"it holds {describe(found)}; name one, as in {path}:NAME")
        return read_whole(found, variable or arrays[0])


def read_positions(path: str | os.PathLike[str]) -> tuple[np.ndarray, tuple[str, ...] | None]:
    """Read sensors' positions, as (sensor, axis), and their names if the file has them."""
    if Path(path).suffix.lower() in TABLES:
        with _naming(Path(path)):
            return read_sensor_list(Path(path))
    positions = np.atleast_1d(read_array(path)).astype(float)
    return positions.reshape(len(positions), -1), None


def _open(path: Path) -> AbstractContextManager[Variables]:
    if path.suffix.lower() not in CONTAINERS:
        known = " ".join([*CONTAINERS, *TABLES])
        raise Unsuitable(f"its name must end in the suffix of its format: one of {known}")
    return CONTAINERS[path.suffix.lower()](path)


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    """Turn any failure to read into one line that names the file."""
    if not path.is_file():
        raise FileNotFoundError(f"{path}: there is no such file")
    if not path.stat().st_size:
        raise ValueError(f"{path}: the file is empty")
    try:
        yield
    except Unsuitable as error:
        raise ValueError(f"{path}: {error}") from None
    except ImportError as error:
        raise ImportError(f"{path}: {error}") from error
    except PermissionError:
        raise
    except UnicodeDecodeError as error:
        raise ValueError(f"{path}: it is not UTF-8 text; save a table as CSV UTF-8") from error
    except MemoryError as error:
        raise ValueError(f"{path}: too large for memory; try --trajectories or --frames") from error
    except Exception as error:  # each library has its own many ways to meet a damaged file
        reason = " ".join(str(error).split())[:200] or type(error).__name__
        raise ValueError(
            f"{path}: truncated, damaged or not a {path.suffix} file ({reason})"
        ) from error
