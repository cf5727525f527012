"""What a recording implies for a solver: its grid, its coefficients, and depths from levels."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch

from rplpo_fast.data.floors import FLOORS, elevation
from rplpo_fast.pde.boundary import BoundarySpec
from rplpo_fast.pde.equation import Equation
from rplpo_fast.pde.grid import Grid
from rplpo_fast.readers import Field, Recording
from rplpo_fast.readers.headings import matching
from rplpo_fast.readers.spacing import TOLERANCE, first_uneven, mean_step
from rplpo_fast.sensing.sensors import Sensors


def grid_of(
    recording: Recording,
    boundary: BoundarySpec,
    *,
    shape: Sequence[int] | None = None,
    extent: Sequence[float] | None = None,
    origin: Sequence[float] | None = None,
    points: str | None = None,
) -> Grid:
    """The grid whose points are a recording's own.

    Args:
        recording: frames, or sensor readings, which need `shape` and `extent`.
        boundary: as for `rf.Grid`. No file says it.
        shape: the cells along each axis, for sensor readings.
        extent: each axis's length, in place of what the coordinates give.
        origin: where each axis starts, in place of what the coordinates give, or 0.
        points: "cells" or "nodes". By default it is "nodes" if the coordinates span the whole
            `extent` or begin at the `origin`, on every bounded axis.

    Raises:
        ValueError: if the coordinates are needed and are absent, uneven or in degrees.

    Examples:
        >>> import numpy as np, xarray, rplpo_fast as rf
        >>> from rplpo_fast.data.recorded import grid_of
        >>> rod = rf.read(xarray.DataArray(np.ones(4), {"x": [1.25, 1.75, 2.25, 2.75]}))
        >>> grid = grid_of(rod, "wall")
        >>> grid.shape, grid.extent, grid.origin
        ((4,), (2.0,), (1.0,))
    """
    if not recording.at_sensors:
        own = tuple(recording.values.shape[3:])
        if shape is not None and tuple(shape) != own:
            raise ValueError(f"{recording.path}: its frames are {own}; leave out --shape")
        shape = own
    elif shape is None:
        raise ValueError(f"{recording.path}: it holds sensor readings; give the grid's --shape")
    coordinates = recording.coordinates or (None,) * len(shape)
    periodic = Grid(shape, 1.0, boundary).periodic
    points = points or _points(recording, periodic, extent, origin)
    unit = Grid(shape, 1.0, boundary, points=points)
    extent = extent or [
        round(1 / share) * _spacing(recording, name, axis)
        for name, share, axis in zip("xyz", unit.spacing, coordinates, strict=False)
    ]
    grid = replace(unit, extent=tuple(extent))
    return replace(
        grid, origin=tuple(origin or map(_origin, coordinates, grid.spacing, grid.inset))
    )


def _points(
    recording: Recording,
    periodic: Sequence[bool],
    extent: Sequence[float] | None,
    origin: Sequence[float] | None,
) -> str:
    """Nodes where the coordinates show them, and else cells."""
    if recording.at_sensors or any(_in_degrees(recording, axis) for axis in "xyz"):
        return "cells"
    if extent is not None:
        wrapping = "".join(axis for axis, wraps in zip("xyz", periodic, strict=False) if wraps)
        return recording.points(extent, wrapping) or "cells"
    return "nodes" if origin is not None and begins_at(recording, periodic, origin) else "cells"


def begins_at(recording: Recording, periodic: Sequence[bool], origin: Sequence[float]) -> bool:
    """Whether there are bounded axes, and the first point of each lies on `origin`."""
    axes = zip(recording.coordinates, periodic, origin, strict=False)
    found = [
        x is not None and len(x) > 1 and abs(x[0] - start) < TOLERANCE * mean_step(x)
        for x, wraps, start in axes
        if not wraps
    ]
    return bool(found) and all(found)


def _in_degrees(recording: Recording, axis: str) -> bool:
    return recording.units.get(axis, "").lower().startswith("deg")


def _spacing(recording: Recording, name: str, points: np.ndarray | None) -> float:
    if points is None or len(points) < 2:
        cause = f"it does not give the grid's spacing in {name}; give --extent"
    elif _in_degrees(recording, name):
        cause = f"{name} is in degrees, and the grid is flat; give its --extent as lengths"
    elif (index := first_uneven(points)) is not None:
        cause = f"{name} is unevenly spaced at index {index}; interpolate to a uniform grid"
    else:
        return mean_step(points)
    raise ValueError(f"{recording.path}: {cause}")


def _origin(points: np.ndarray | None, spacing: float, inset: float) -> float:
    """The origin that puts the grid's first point where the file has it."""
    if points is None or len(points) < 2 or points[0] == points[-1]:
        return 0.0
    cells = float(points[0]) / mean_step(points) - inset
    return spacing * (round(cells) if math.isclose(cells, round(cells), abs_tol=1e-4) else cells)


def on_grid(field: Field, grid: Grid, like: Recording | None = None) -> torch.Tensor:
    """A field as a tensor over a grid, such as a bed for an equation.

    A field of the grid's size is taken cell for cell. One of another size is interpolated
    linearly by its coordinates, so a survey may be finer or larger than the model.

    Args:
        field: from `read_field`.
        grid: the grid.
        like: frames on that grid. Their coordinates, if any, stand for the grid's.

    Returns:
        (..., x, y), with a length of 1 along an axis that the field lacks.

    Raises:
        ValueError: if the field must be interpolated and does not cover the grid, or if it has the
            size of `like` and lies elsewhere.

    Examples:
        >>> import numpy as np, rplpo_fast as rf
        >>> from rplpo_fast.data.recorded import on_grid
        >>> from rplpo_fast.readers import Field
        >>> slope = Field(np.array([0.0, 8.0]), {"x": np.array([0.0, 1.0])})
        >>> on_grid(slope, rf.Grid(4, 1.0, "wall")).tolist()
        [1.0, 3.0, 5.0, 7.0]
    """
    values, names = field.values, "xyz"[: grid.ndim]
    if not field.coordinates or not set(field.coordinates) <= set(names):
        return torch.from_numpy(_without_ends(values, grid))
    absent = [axis - grid.ndim for axis, name in enumerate(names) if name not in field.coordinates]
    values = np.expand_dims(values, absent)
    if all(points is None for points in field.coordinates.values()):
        values = _without_ends(values, grid)
    theirs = like.coordinates if like and not like.at_sensors else (None,) * grid.ndim
    if all(size in (1, n) for size, n in zip(values.shape[-grid.ndim :], grid.shape, strict=True)):
        for name, wanted in zip(names, theirs, strict=True):
            _check_same_place(field.coordinates.get(name), wanted, name)
        return torch.from_numpy(values)
    for axis, (name, wanted) in enumerate(zip(names, theirs, strict=True)):
        if (points := field.coordinates.get(name)) is not None and len(points) > 1:
            wanted = grid.coordinates()[axis].flatten().numpy() if wanted is None else wanted
            values = _interpolated(values, axis - grid.ndim, points, wanted, name)
    return torch.from_numpy(values)


def _check_same_place(points: np.ndarray | None, wanted: np.ndarray | None, name: str) -> None:
    """To within a cell, as a staggered grid's points are. Mere numbers of cells say nothing."""
    if points is None or wanted is None or len(points) != len(wanted) or len(points) < 2:
        return
    counted = any(x[0] in (0, 1) and (np.diff(x) == 1).all() for x in (points, wanted))
    if not counted and abs(points - wanted).max() > 1.001 * np.diff(wanted).max():
        raise ValueError(
            f"its {name} runs from {points[0]:g} to {points[-1]:g}, and that of the frames from "
            f"{wanted[0]:g} to {wanted[-1]:g}. If it is of the same place, see --units, or save it "
            "without coordinates"
        )


def _without_ends(values: np.ndarray, grid: Grid) -> np.ndarray:
    """Less the last point of each periodic axis that has one too many, which repeats the first."""
    sizes = zip(values.shape[::-1], grid.shape[::-1], grid.periodic[::-1], strict=False)
    kept = [slice(n if wraps and size == n + 1 else None) for size, n, wraps in sizes]
    return values[..., *kept[::-1]] if values.ndim >= grid.ndim else values


def _interpolated(
    values: np.ndarray, axis: int, points: np.ndarray, wanted: np.ndarray, name: str
) -> np.ndarray:
    """Interpolate along one axis. The outer points hold for the half cell beyond them."""
    low, high = points[[0, -1]] + 0.501 * (points[[0, -1]] - points[[1, -2]])
    if wanted[0] < low or wanted[-1] > high:
        raise ValueError(
            f"its {name} runs from {points[0]:g} to {points[-1]:g}, and does not cover the grid's, "
            f"{wanted[0]:g} to {wanted[-1]:g}; see --origin and --extent"
        )
    place = np.interp(wanted, points, np.arange(len(points))).round(6)
    share = (place % 1).reshape(-1, *[1] * (-axis - 1))
    below, above = (values.take(side(place).astype(int), axis) for side in (np.floor, np.ceil))
    return (below + share * (above - below)).astype(values.dtype)


def levels_to_depths(
    recording: Recording, equation: Equation, grid: Grid, datum: float | Mapping[str, float]
) -> Recording:
    """Turn water levels about a datum into the depth `h`: level + datum − the floor's elevation.

    The floor is the equation's `bed`, or minus its `bottom`, or 0 if it has neither. So over a
    flat floor, the datum of levels about still water is the still depth.

    Args:
        recording: its field `h` holds the levels. Sensors need positions.
        equation: with its coefficients bound.
        grid: the one that the floor is given on.
        datum: the elevation of a level of 0, for all sensors or for each by name.

    Raises:
        ValueError: if there is no `h`, or a sensor has no position or no datum.

    Examples:
        >>> import pandas, rplpo_fast as rf
        >>> from rplpo_fast.data.recorded import levels_to_depths
        >>> log = pandas.DataFrame({"t": [0, 1], "x": 0.5, "y": 0.5, "h": [0.25, -0.25]})
        >>> basin = rf.equations.shallow_water(bed=-2.0), rf.Grid((8, 8), 1.0, "wall")
        >>> levels_to_depths(rf.read(log), *basin, 0).values.flatten().tolist()
        [2.25, 1.75]
    """
    if "h" not in recording.fields or "h" in recording.unmeasured:
        raise ValueError(f"{recording.path}: --datum needs levels in a field h, and it has none")
    if recording.at_sensors and recording.positions is None:
        raise ValueError(f"{recording.path}: --datum needs the sensors' --positions")
    if isinstance(datum, Mapping):
        names = recording.sensor_names or ("sensors without names",)
        rows = {name: matching(list(datum), name) for name in names}
        if lacking := [name for name, found in rows.items() if len(found) != 1]:
            raise ValueError(f"{recording.path}: --datum needs one value for {lacking[0]}")
        heights = torch.tensor(list(datum.values()), dtype=torch.float64)
        offset = heights[[found[0] for found in rows.values()]]
    else:
        offset = torch.tensor(datum, dtype=torch.float64)
    if not offset.isfinite().all():
        raise ValueError(f"--datum must be finite, not {datum}")
    floor = elevation(equation, grid)
    if floor is None and (moving := FLOORS.keys() & equation.coefficients):
        raise ValueError(f"--datum needs {moving.pop()} as a number or a map, and not a series")
    # In float32, as a stored run holds it, so that its data are read alike ever after.
    floor = (torch.zeros(grid.shape) if floor is None else floor).float().double()
    if recording.at_sensors:
        floor = Sensors.at(grid, recording.positions).sample(floor)
    values = recording.values.clone()
    floor = floor.reshape(-1, 1, *values.shape[3:])
    values[:, :, recording.fields.index("h")] += offset - floor
    return replace(recording, values=values)
