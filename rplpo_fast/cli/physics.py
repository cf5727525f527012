"""The flags that describe a PDE, and the equation, grid and options that they give."""

import argparse
import importlib.util
import math
import re
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from rplpo_fast import equations
from rplpo_fast.boundary import Dirichlet
from rplpo_fast.definition import Equation
from rplpo_fast.grid import Grid
from rplpo_fast.readers import Recording, read_array
from rplpo_fast.readers.spacing import first_uneven, mean_step

Options = argparse.Namespace


def add_equation_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the equation and its grid").add_argument
    add("--equation", metavar="NAME", help=f"{', '.join(equations.BUILT_IN)}, or my_pde.py:name")
    add(
        "--set",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="a coefficient: a number, or an array as FILE or FILE:VARIABLE (repeatable)",
    )
    add("--shape", nargs="+", metavar="N", help="cells along each axis, for sensor readings")
    add("--extent", nargs="+", metavar="L", help="the length of each axis (default: the file's)")
    add(
        "--origin",
        nargs="+",
        metavar="X",
        help="where each axis starts (default: the file's, or 0)",
    )
    add(
        "--boundary",
        metavar="RULE",
        help="periodic, wall, outflow, interior or dirichlet:VALUE; "
        "or by axis and side, as in x=periodic,y=wall/dirichlet:0",
    )
    add("--scheme", help="rk4 (default), euler, rk2, rk3, rk5; for check also crank_nicolson")
    add("--order", type=int, help="of the central differences: 4 (default), 2 or 6")
    add("--substeps", metavar="N", help="steps per dt, or auto (default)")
    add("--backend", help="auto (default), cpp, triton or torch")


def load_equation(name: str | None) -> Equation:
    """A built-in equation by name, or the one that `my_pde.py:name` defines. That file is run."""
    if name in equations.BUILT_IN:
        return equations.BUILT_IN[name]
    file, _, attribute = (name or "").rpartition(":")
    if not file.endswith(".py"):
        known = ", ".join(equations.BUILT_IN)
        got = f", not {name!r}" if name else ""
        raise ValueError(f"--equation must be my_pde.py:name or one of {known}{got}")
    defined = {k: v for k, v in _run_file(Path(file)).items() if isinstance(v, Equation)}
    if attribute not in defined:
        found = ", ".join(defined) or "none"
        raise ValueError(f"{file} has no @rf.equation named {attribute!r}; it has {found}")
    return defined[attribute]


def _run_file(path: Path) -> dict[str, Any]:
    specification = importlib.util.spec_from_file_location(path.stem, path)
    if not (path.is_file() and specification and specification.loader):
        raise FileNotFoundError(f"{path}: there is no such file")
    module = importlib.util.module_from_spec(specification)
    sys.path.append(str(path.resolve().parent))  # so that it can import the files beside it
    try:
        specification.loader.exec_module(module)
    except Exception as error:
        stack = traceback.extract_tb(error.__traceback__)
        lines = [f", line {at.lineno}" for at in stack if at.filename == specification.origin]
        raise ValueError(f"{path}{''.join(lines[-1:])}: {type(error).__name__}: {error}") from error
    return vars(module)


def coefficients(options: Options, equation: Equation, grid: Grid) -> dict[str, Any]:
    """The values of --set."""
    values = {}
    for name, text in assignments(options.set, "--set").items():
        if name not in equation.coefficient_names:
            known = ", ".join(equation.coefficient_names) or "none"
            raise ValueError(f"{equation.name} has no coefficient {name!r}; it has {known}")
        values[name] = _coefficient(name, text, grid)
    return values


def _coefficient(name: str, text: str, grid: Grid) -> float | torch.Tensor:
    try:
        value = np.array(float(text))
    except ValueError:
        value = array(text)
    if not np.isfinite(value).all():
        raise ValueError(f"--set {name}={text}: a coefficient must be finite")
    if value.size == 1:
        return value.item()
    if grid.ndim == 1 and value.ndim == 1:
        value = value[None] if value.shape == grid.shape else value[:, None]
    return torch.from_numpy(value)


def array(text: str) -> np.ndarray:
    """The array that FILE or FILE:VARIABLE names."""
    file, _, variable = text.rpartition(":")
    return read_array(file, variable) if Path(file).is_file() else read_array(text)


def assignments(texts: list[str], flag: str) -> dict[str, str]:
    """The NAME=VALUE pairs of a flag that is repeated, or given a list with commas."""
    items = [item for text in texts for item in re.split(r",(?=\s*\w+=)", text)]
    pairs = [item.partition("=") for item in items]
    if bad := [name for name, _, value in pairs if not value]:
        raise ValueError(f"{flag} takes NAME=VALUE, not {bad[0]!r}")
    return {name.strip(): value.strip() for name, _, value in pairs}


def stepping(options: Options) -> dict[str, Any]:
    """The options of `PDELoss` and `Solver` that were given."""
    given = {name: getattr(options, name) for name in ("scheme", "order", "substeps", "backend")}
    if str(given["substeps"]).isdecimal():
        given["substeps"] = int(given["substeps"])
    return {name: value for name, value in given.items() if value is not None}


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
