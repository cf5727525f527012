"""From a file's named arrays to a recording, or to one field."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import torch

from .axes import (
    SPACE,
    base_name,
    coordinate,
    describe,
    field_axes,
    is_coordinate,
    label_role,
    role_of,
    settle_axes,
    vector_length,
)
from .containers import NUMERIC_KINDS, Variable, Variables
from .recording import Field, Recording, StoredAxis, field_labels
from .request import MAX_VALUES, Request, Unsuitable, as_slice
from .spacing import SAME_STEP, as_seconds, first_uneven, mean_step
from .units import Units, scales, with_declared

#: An imaginary part up to this share of the real part is a spectral solver's rounding.
IMAGINARY_NOISE = 1e-5


def read_arrays(path: Path, variables: Variables, request: Request) -> Recording:
    names = _choose(variables, request)
    axes = {name: settle_axes(name, variables, request.axes, names) for name in names}
    sizes = {name: dict(zip(axes[name], variables[name].shape, strict=True)) for name in names}
    size = _common_sizes(sizes)
    place = [axis for axis in (*SPACE, "sensor") if axis in size]
    count = sum(sizes[name].get("field", 1) for name in names)
    available = size.get("trajectory", 1), size.get("t", 1)
    frame_size = count * math.prod(size[axis] for axis in place)
    trajectories, frames = request.select(*available, frame_size)
    index = {"trajectory": as_slice(trajectories), "t": as_slice(frames)}
    wants_two = len(request.fields or request.expect) == 2 * count
    parts, units = [], []
    fields: list[str | None] = []
    for name in names:
        part = _take(name, variables[name], axes[name], index, place)
        if part.is_complex():
            is_named = base_name(name) in request.expect and not request.fields
            part = _real_fields(part, split=wants_two and not is_named)
        # A variable names its field. The entries of a field axis have no names.
        is_plain = part.shape[2] == 1 and "field" not in axes[name]
        fields += [base_name(name) if is_plain else None] * part.shape[2]
        units += [variables[name].unit] * part.shape[2]
        parts.append(part)
    values = torch.cat(parts, dim=2) if len(parts) > 1 else parts[0]
    if request.missing is not None:
        values = values.masked_fill(values == request.missing, torch.nan)

    labels = dict(zip(axes[names[0]], variables[names[0]].labels or (), strict=False))
    others = {name: variable for name, variable in variables.items() if name not in names}
    space = [axis for axis in axes[names[0]] if axis in SPACE]
    found = {axis: coordinate(others, axis, size[axis], labels.get(axis)) for axis in sorted(space)}
    points = {axis: _points(variable) for axis, variable in found.items()}
    stored = [StoredAxis(a, labels.get(a), size[a], _descends(points[a])) for a in space]
    for axis in stored:
        if axis.descends:
            values = values.flip(3 + SPACE.index(axis.role))
    positions = sensor_names = None
    if "sensor" in size:
        found = {axis: coordinate(others, axis, size["sensor"], maps=False) for axis in SPACE}
        columns = [axis.whole().ravel() for axis in found.values() if axis]
        positions = np.stack(columns, axis=1).astype(float) if columns else None
        sensor_names = _names(others, labels.get("sensor"))
    clock = found["t"] = _clock(others, size, labels.get("t"))
    times = None if clock is None else _times(clock, available, index)
    step = _file_step(variables, times, frames, required=request.dt is None)
    stated = {axis: variable.unit for axis, variable in sorted(found.items()) if variable}
    stated |= zip(field_labels(fields), units, strict=True)
    return Recording(
        path,
        values,
        tuple(fields),
        dt=step if request.dt is None else request.dt * frames.step,
        file_step=step,
        start=None if times is None else np.resize(times[:, 0], len(trajectories)),
        trajectories=trajectories,
        frames=frames,
        available=available,
        coordinates=tuple(map(_rising, points.values())),
        positions=positions,
        sensor_names=sensor_names,
        units={name: unit for name, unit in stated.items() if unit},
        stored_axes=tuple(stored),
    )


def read_whole(
    variables: Variables,
    name: str | None,
    like: Sequence[StoredAxis],
    is_beside: bool,
    units: Units,
    missing: float | None = None,
) -> Field:
    """Read one array, with its space axes ordered and turned as frames are.

    `like` is how some frames are stored, and `is_beside` says that they are in this file.
    """
    if name is None:
        arrays = [name for name in variables if not is_coordinate(name, variables)]
        if len(arrays) != 1:
            raise Unsuitable(f"it holds {describe(variables)}; name one, as in FILE:NAME")
        name = arrays[0]
    variable = variables[name := _find(variables, name)]
    if math.prod(variable.shape) > MAX_VALUES:
        raise Unsuitable(f"{name} has more than {MAX_VALUES:,} values")
    array = _as_floats(name, np.asarray(variable.whole()))
    if array.dtype.kind == "c" and _is_complex(torch.from_numpy(array)):
        raise Unsuitable(f"{name} is complex, and a coefficient or a mask must be real")
    array = array if missing is None else np.where(array == missing, np.nan, array)
    others = {other: variables[other] for other in variables if other != name}
    roles, followed = field_axes(name, variable, others, like, is_beside)
    places = {axis: roles.index(axis) for axis in SPACE if axis in roles}
    labels = variable.labels or [None] * array.ndim
    found = {a: coordinate(others, a, array.shape[i], labels[i]) for a, i in places.items()}
    stated = {axis: v.unit for axis, v in {**found, "values": variable}.items() if v and v.unit}
    known = with_declared(stated, units, [*SPACE, "values"])
    sizes = scales(known | {a: stated[a] for a in SPACE if a in stated}, units, strict=True)
    coordinates = {}
    for axis, place in places.items():
        points = _points(found[axis])
        if _descends(points) or (points is None and axis in followed and followed[axis].descends):
            array = np.flip(array, place)
        coordinates[axis] = None if points is None else np.sort(points) * sizes.get(axis, 1)
    array = np.moveaxis(array.real, list(places.values()), range(-len(places), 0))
    return Field(np.array(array * sizes.get("values", 1), order="C"), coordinates)


def _find(variables: Variables, name: str) -> str:
    """Return a variable's full name, which need not be given with its groups."""
    if name.lstrip("/") in variables:
        return name.lstrip("/")
    matches = [full for full in variables if base_name(full) == name]
    if len(matches) != 1:
        raise Unsuitable(f"it has no single variable {name!r}; it holds {describe(variables)}")
    return matches[0]


def _as_floats(name: str, array: np.ndarray) -> np.ndarray:
    """Return an array in single or double precision, in this machine's byte order."""
    kind = array.dtype.kind
    if kind not in NUMERIC_KINDS:
        raise Unsuitable(f"{name} holds {array.dtype}, not numbers")
    is_single = array.dtype.itemsize <= {"f": 4, "c": 8}.get(kind, 2)
    single, double = (np.complex64, np.complex128) if kind == "c" else (np.float32, np.float64)
    return array.astype(single if is_single else double, copy=False)


def _is_complex(values: torch.Tensor) -> bool:
    real, imaginary = (part.nan_to_num().abs().max() for part in (values.real, values.imag))
    return bool(imaginary > IMAGINARY_NOISE * real)


def _real_fields(values: torch.Tensor, *, split: bool) -> torch.Tensor:
    """Turn each complex field into its real and imaginary part, unless that is mere rounding."""
    if split or _is_complex(values):
        return torch.stack([values.real, values.imag], dim=3).flatten(2, 3)
    return values.real


def _choose(variables: Variables, request: Request) -> list[str]:
    if request.variables:
        return [_find(variables, name) for name in request.variables]
    arrays = {
        name: variable
        for name, variable in variables.items()
        if math.prod(variable.shape) > 1
        and (variable.labels or not vector_length(variable))
        and not is_coordinate(name, variables)
    }
    # Where axes are labelled, a bed or a mask shows itself by having no time.
    roles = {name: set(map(label_role, arrays[name].labels or "tx")) for name in arrays}
    timed = [name for name in arrays if roles[name] > {"t"}]
    timed = timed or [name for name in arrays if not vector_length(arrays[name])] or list(arrays)
    expected = set(() if request.fields else request.expect)
    loosely = {field.lower() for field in expected - set(map(base_name, timed))}  # h is not H
    if named := [n for n in timed if base_name(n) in expected or base_name(n).lower() in loosely]:
        return named
    if len(timed) == 1:
        return timed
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


def _take(
    name: str, variable: Variable, axes: Sequence[str], index: dict[str, slice], place: list[str]
) -> torch.Tensor:
    """Read part of a variable, as a view with the axes (trajectory, t, field, *place)."""
    array = _as_floats(name, variable.take(tuple(index.get(axis, slice(None)) for axis in axes)))
    order = ["trajectory", "t", "field", *place]
    padded = [*axes, *(axis for axis in order if axis not in axes)]
    tensor = torch.from_numpy(array)[(..., *[None] * (len(padded) - len(axes)))]
    return tensor.permute([padded.index(axis) for axis in order])


def _points(variable: Variable | None) -> np.ndarray | None:
    return None if variable is None else variable.whole().ravel()


def _descends(points: np.ndarray | None) -> bool:
    return points is not None and bool(points[0] > points[-1])


def _rising(points: np.ndarray | None) -> np.ndarray | None:
    return points[::-1] if points is not None and _descends(points) else points


def _names(variables: Variables, label: str | None) -> tuple[str, ...] | None:
    """The first text along the sensors' axis that tells each from the others."""
    for variable in variables.values():
        if variable.is_text and variable.labels == (label,):
            names = tuple(np.char.strip(variable.whole().astype(str)).tolist())
            if len(set(names)) == len(names):
                return names
    return None


def _clock(variables: Variables, size: Mapping[str, int], label: str | None) -> Variable | None:
    """The frames' times, which are one vector or a row for each trajectory."""
    shape = size.get("trajectory"), size.get("t")
    rows = [v for name, v in variables.items() if role_of(name) == "t" and v.shape == shape]
    return coordinate(variables, "t", size.get("t", 0), label) or next(iter(rows), None)


def _times(clock: Variable, available: tuple[int, int], index: dict[str, slice]) -> np.ndarray:
    """The chosen frames' times, in a row for each trajectory or one for all."""
    times = clock.whole().reshape(-1, available[1])[:, index["t"]]
    return times[index["trajectory"]] if len(times) > 1 else times


def _file_step(
    variables: Variables, times: np.ndarray | None, frames: range, required: bool
) -> float | None:
    """The step between the chosen frames. Uneven times are refused if the step is `required`."""
    if times is None or times.shape[1] < 2:
        stored = variables.get("dt")
        if stored is None or math.prod(stored.shape) != 1:
            return None
        return float(stored.whole().item()) * frames.step
    steps = []
    for row, seconds in zip(times, as_seconds(times), strict=True):
        frame = first_uneven(seconds) if seconds[1] > seconds[0] else 1
        if frame is not None and required:
            raise Unsuitable(
                f"its times do not rise in even steps: frame {frames[frame]} is at {row[frame]}, "
                f"after {row[frame - 1]}; take an even part with --frames, or give --dt"
            )
        steps.append(mean_step(seconds) if frame is None else math.nan)
    is_shared = np.ptp(steps) <= SAME_STEP * steps[0]
    if required and not is_shared:
        raise Unsuitable(
            f"its trajectories' time steps range from {min(steps):g} to {max(steps):g}; "
            "take some that share one with --trajectories, or give --dt"
        )
    return steps[0] if is_shared else None
