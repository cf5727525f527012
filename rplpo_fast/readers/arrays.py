"""From a file's named arrays to a recording."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from .axes import SPACE, base_name, describe, role_of, settle_axes, vector_length
from .containers import NUMERIC_KINDS, Variable, Variables
from .recording import MAX_VALUES, Recording, Request, Unsuitable, as_slice
from .spacing import as_seconds, first_uneven, mean_step

#: An imaginary part up to this share of the real part is a spectral solver's rounding.
IMAGINARY_NOISE = 1e-5


def read_arrays(path: Path, variables: Variables, request: Request) -> Recording:
    names = _choose(variables, request)
    axes = {name: settle_axes(name, variables, request.axes, names) for name in names}
    sizes = {name: dict(zip(axes[name], variables[name].shape, strict=True)) for name in names}
    size = _common_sizes(sizes)
    place = [axis for axis in (*SPACE, "sensor") if axis in size]
    fields = _field_names(sizes)
    available = size.get("trajectory", 1), size["t"]
    frame_size = len(fields) * math.prod(size[axis] for axis in place)
    trajectories, frames = request.select(*available, frame_size)
    index = {"trajectory": as_slice(trajectories), "t": as_slice(frames)}
    parts = [_take(name, variables[name], axes[name], index, place) for name in names]
    values = torch.cat(parts, dim=2) if len(parts) > 1 else parts[0]
    if request.missing is not None:
        values = values.masked_fill(values == request.missing, torch.nan)

    labels = dict(zip(axes[names[0]], variables[names[0]].labels or (), strict=False))
    points = {axis: _points(variables, axis, size[axis], labels.get(axis)) for axis in size}
    values, coordinates = _ascending(values, [points[axis] for axis in place if axis in SPACE])
    times = None if points["t"] is None else points["t"][index["t"]]
    step = _file_step(variables, times, frames, required=request.dt is None)
    return Recording(
        path,
        values,
        fields,
        dt=step if request.dt is None else request.dt * frames.step,
        file_step=step,
        start=None if times is None else times[:1].repeat(len(trajectories)),
        trajectories=trajectories,
        frames=frames,
        available=available,
        coordinates=coordinates,
        positions=_positions(variables, size["sensor"]) if "sensor" in size else None,
    )


def read_whole(variables: Variables, name: str) -> np.ndarray:
    """Read one array. Space axes that the file labels are ordered and turned as the frames' are."""
    variable = variables[_find(variables, name)]
    if math.prod(variable.shape) > MAX_VALUES:
        raise Unsuitable(f"{name} has more than {MAX_VALUES:,} values")
    array = _as_real(name, np.asarray(variable.whole()))
    roles = [role_of(label) for label in variable.labels or ()]
    for axis in [axis for axis in SPACE if axis in roles]:
        array = np.moveaxis(array, roles.index(axis), -1)
        roles.append(roles.pop(roles.index(axis)))
        if _descends(_points(variables, axis, array.shape[-1])):
            array = array[..., ::-1]
    return array.copy()


def _find(variables: Variables, name: str) -> str:
    """Return a variable's full name, which need not be given with its groups."""
    if name.lstrip("/") in variables:
        return name.lstrip("/")
    matches = [full for full in variables if base_name(full) == name]
    if len(matches) != 1:
        raise Unsuitable(f"it has no single variable {name!r}; it holds {describe(variables)}")
    return matches[0]


def _as_real(name: str, array: np.ndarray) -> np.ndarray:
    """Return an array as float32 or float64, in this machine's byte order."""
    if array.dtype.kind not in NUMERIC_KINDS:
        raise Unsuitable(f"{name} holds {array.dtype}, not numbers")
    if array.dtype.kind == "c":
        if np.nanmax(np.abs(array.imag)) > IMAGINARY_NOISE * np.nanmax(np.abs(array.real)):
            raise Unsuitable(f"{name} is complex; store its two parts as two real fields")
        array = array.real
    is_single = array.dtype.itemsize <= (4 if array.dtype.kind == "f" else 2)
    return array.astype(np.float32 if is_single else np.float64, copy=False)


def _choose(variables: Variables, request: Request) -> list[str]:
    if request.variables:
        return [_find(variables, name) for name in request.variables]
    arrays = {
        name: variable
        for name, variable in variables.items()
        if len(variable.shape) > 1 and not vector_length(variable) and math.prod(variable.shape) > 1
    }
    expected = {field.lower() for field in request.expect}
    if named := [name for name in arrays if base_name(name).lower() in expected]:
        return named
    # Where axes are labelled, a bed or a mask shows itself by having no time.
    timed = [name for name in arrays if "t" in map(role_of, arrays[name].labels or "t")]
    if len(candidates := timed or list(arrays)) == 1:
        return candidates
    if not arrays:
        raise Unsuitable(f"it holds no array of frames, only {describe(variables) or 'no numbers'}")
    raise Unsuitable(f"it holds {describe(arrays)}; name the fields, in order, with --variable")


def _common_sizes(sizes: dict[str, dict[str, int]]) -> dict[str, int]:
    (first, common), *others = [
        (name, {axis: length for axis, length in size.items() if axis != "field"})
        for name, size in sizes.items()
    ]
    for name, size in others:
        if size != common:
            raise Unsuitable(f"{name} has the axes {size}, but {first} has {common}")
    if any(0 in size.values() for size in sizes.values()):
        raise Unsuitable(f"it holds no values: the axes are {sizes}")
    return common


def _field_names(sizes: dict[str, dict[str, int]]) -> tuple[str | None, ...]:
    """A variable names its field. The entries of a field axis have no names."""
    names: list[str | None] = []
    for name, size in sizes.items():
        names += [None] * size["field"] if "field" in size else [base_name(name)]
    return tuple(names)


def _take(
    name: str, variable: Variable, axes: Sequence[str], index: dict[str, slice], place: list[str]
) -> torch.Tensor:
    """Read part of a variable, as a view with the axes (trajectory, t, field, *place)."""
    array = _as_real(name, variable.take(tuple(index.get(axis, slice(None)) for axis in axes)))
    order = ["trajectory", "t", "field", *place]
    padded = [*axes, *(axis for axis in order if axis not in axes)]
    tensor = torch.from_numpy(array)[(..., *[None] * (len(padded) - len(axes)))]
    return tensor.permute([padded.index(axis) for axis in order])


def _points(
    variables: Variables, axis: str, length: int, label: str | None = None
) -> np.ndarray | None:
    """Find an axis's coordinates: under its usual names, or else under the file's label for it."""
    names = [name for name in variables if role_of(name) == axis]
    names += [name for name in variables if base_name(name) == label]
    for name in names:
        if max(variables[name].shape, default=0) == math.prod(variables[name].shape) == length:
            return variables[name].whole().ravel()
    return None


def _positions(variables: Variables, count: int) -> np.ndarray | None:
    found = [points for axis in SPACE if (points := _points(variables, axis, count)) is not None]
    return np.stack(found, axis=1).astype(float) if found else None


def _descends(points: np.ndarray | None) -> bool:
    return points is not None and points[0] > points[-1]


def _ascending(
    values: torch.Tensor, coordinates: list[np.ndarray | None]
) -> tuple[torch.Tensor, tuple[np.ndarray | None, ...]]:
    """Turn round any axis that is stored from high to low, as maps often are."""
    for axis, points in enumerate(coordinates):
        if points is not None and _descends(points):
            values, coordinates[axis] = values.flip(3 + axis), points[::-1]
    return values, tuple(coordinates)


def _file_step(
    variables: Variables, times: np.ndarray | None, frames: range, required: bool
) -> float | None:
    """The step between the chosen frames. Uneven times are refused if the step is `required`."""
    if times is None or len(times) < 2:
        stored = variables.get("dt")
        if stored is None or math.prod(stored.shape) != 1:
            return None
        return float(stored.whole().item()) * frames.step
    seconds = as_seconds(times)
    frame = first_uneven(seconds) if seconds[1] > seconds[0] else 1
    if frame is not None and required:
        raise Unsuitable(
            f"its times do not rise in even steps: frame {frames[frame]} is at {times[frame]}, "
            f"after {times[frame - 1]}; take an even part with --frames, or give --dt"
        )
    return mean_step(seconds) if frame is None else None
