"""The grid that the flags and a file's coordinates give."""

import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from rplpo_fast.cli.flags import Options, assignments
from rplpo_fast.pde.boundary import Dirichlet
from rplpo_fast.pde.grid import Grid
from rplpo_fast.readers import Recording
from rplpo_fast.readers.spacing import first_uneven, mean_step


def make_grid(options: Options, recording: Recording, known: Grid | None = None) -> Grid:
    """The grid from the flags, and from the file's coordinates where no flag says otherwise."""
    if options.boundary is None and known is None:
        raise ValueError("give --boundary: periodic, wall, outflow, interior or dirichlet:VALUE")
    shape = _shape(options, recording)
    points = recording.coordinates or (None,) * len(shape)
    extent = _per_axis(options, "extent", len(shape)) or tuple(
        size * _spacing(recording.path, name, axis)
        for name, size, axis in zip("xyz", shape, points, strict=False)
    )
    boundary = (
        known.boundary if known and not options.boundary else parse_boundary(options.boundary)
    )
    grid = Grid(shape, extent, boundary)
    origin = _per_axis(options, "origin", len(shape)) or tuple(
        map(_origin, points, grid.spacing, grid.periodic)
    )
    return Grid(shape, extent, grid.boundary, origin)


def _shape(options: Options, recording: Recording) -> tuple[int, ...]:
    if not recording.at_sensors:
        shape = tuple(recording.values.shape[3:])
        if _per_axis(options, "shape", len(shape), int) not in (None, shape):
            raise ValueError(f"{recording.path}: its frames are {shape}; leave out --shape")
        return shape
    if options.shape is None:
        raise ValueError(f"{recording.path}: it holds sensor readings; give the grid's --shape")
    ndim = None if recording.positions is None else recording.positions.shape[1]
    return _per_axis(options, "shape", ndim, int) or ()


def _per_axis(
    options: Options, name: str, ndim: int | None, kind: Callable[[str], Any] = float
) -> Any:
    """A flag's numbers, written 3 2, 3,2 or 3x2. One number stands for every axis."""
    if (given := getattr(options, name)) is None:
        return None
    text = ",".join(map(str, given if isinstance(given, list | tuple) else [given]))
    try:
        numbers = tuple(map(kind, re.split(r"[,x]+", text)))
    except ValueError:
        numbers = ()
    if not numbers or len(numbers) not in (1, ndim or len(numbers)):
        raise ValueError(f"--{name} takes one number, or one for each of {ndim} axes, not {text}")
    return numbers * ((ndim or 1) if len(numbers) == 1 else 1)


def _spacing(path: Path, name: str, points: np.ndarray | None) -> float:
    if points is None or len(points) < 2:
        raise ValueError(f"{path}: it does not give the grid's spacing in {name}; give --extent")
    if (index := first_uneven(points)) is not None:
        raise ValueError(
            f"{path}: {name} is unevenly spaced at index {index}; interpolate to a uniform grid"
        )
    return mean_step(points)


def _origin(points: np.ndarray | None, spacing: float, periodic: bool) -> float:
    """The origin that puts the grid's first point where the file has it."""
    if points is None or len(points) < 2 or points[0] == points[-1]:
        return 0.0
    cells = float(points[0]) / mean_step(points) - (0 if periodic else 0.5)
    return spacing * (round(cells) if math.isclose(cells, round(cells), abs_tol=1e-4) else cells)


def parse_boundary(text: str) -> Any:
    """A boundary as `Grid` takes it, from "wall" or "x=periodic,y=wall/dirichlet:0"."""
    if not re.match(r"\s*[xyz]=", text):
        return _sides(text)
    return {axis: _sides(sides) for axis, sides in assignments([text], "--boundary").items()}


def _sides(text: str) -> Any:
    rules = tuple(map(_rule, text.split("/")))
    return rules[0] if len(rules) == 1 else rules


def _rule(text: str) -> str | Dirichlet:
    name, _, value = text.strip().partition(":")
    if name.lower() != "dirichlet":
        return text.strip()
    try:
        if "=" not in value:
            return Dirichlet(float(value))
        return Dirichlet({k: float(v) for k, v in assignments(value.split(":"), name).items()})
    except ValueError:
        raise ValueError(f"write dirichlet:0, or dirichlet:u=0:v=0 by field, not {text}") from None
