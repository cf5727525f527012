"""The flags that describe a PDE, and the equation and the stepping that they give."""

import argparse
import importlib.util
import sys
import traceback
from pathlib import Path
from typing import Any

import torch

from rplpo_fast import equations
from rplpo_fast.cli import files
from rplpo_fast.cli.flags import Options, assignments
from rplpo_fast.pde.equation import Equation
from rplpo_fast.pde.grid import Grid
from rplpo_fast.readers import Recording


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


def coefficients(
    options: Options, equation: Equation, grid: Grid, like: Recording | None = None
) -> dict[str, Any]:
    """The values of --set. An array that is stored like the frames is turned as they were."""
    values = {}
    for name, text in assignments(options.set, "--set").items():
        if name not in equation.coefficient_names:
            known = ", ".join(equation.coefficient_names) or "none"
            raise ValueError(f"{equation.name} has no coefficient {name!r}; it has {known}")
        try:
            value = torch.tensor(float(text), dtype=torch.float64)
        except ValueError:
            value = files.read_on_grid(text, grid, like, files.units_of(options, name))
        if not value.isfinite().all():
            raise ValueError(f"--set {name}={text}: a coefficient must be finite, with no gaps")
        if grid.ndim == 1 and value.ndim == 1:
            value = value[None] if value.shape == grid.shape else value[:, None]
        values[name] = value.item() if value.numel() == 1 else value
    return values


def stepping(options: Options) -> dict[str, Any]:
    """The options of `PDELoss` and `Solver` that were given."""
    given = {name: getattr(options, name) for name in ("scheme", "order", "substeps", "backend")}
    if str(given["substeps"]).isdecimal():
        given["substeps"] = int(given["substeps"])
    return {name: value for name, value in given.items() if value is not None}
