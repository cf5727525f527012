"""The equation, the coefficients and the stepping that `Physics` names."""

import importlib.util
import sys
import traceback
from pathlib import Path
from typing import Any

import torch

from rplpo_fast import equations
from rplpo_fast.pde.equation import Equation
from rplpo_fast.pde.grid import Grid
from rplpo_fast.readers import Recording
from rplpo_fast.workflows import files
from rplpo_fast.workflows.settings import Check, Physics, Train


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
    options: Check | Train, equation: Equation, grid: Grid, like: Recording | None = None
) -> dict[str, Any]:
    """The values of --set. An array that is stored like the frames is turned as they were."""
    values = {}
    for name, given in (options.set or {}).items():
        if name not in equation.coefficient_names:
            known = ", ".join(equation.coefficient_names) or "none"
            raise ValueError(f"{equation.name} has no coefficient {name!r}; it has {known}")
        if isinstance(given, str):
            value = files.read_on_grid(given, grid, like, files.units_of(options, name))
        else:
            value = torch.tensor(given, dtype=torch.float64)
        if not value.isfinite().all():
            raise ValueError(f"--set {name}={given}: a coefficient must be finite, with no gaps")
        if grid.ndim == 1 and value.ndim == 1:
            value = value[None] if value.shape == grid.shape else value[:, None]
        values[name] = value.item() if value.numel() == 1 else value
    return values


def stepping(options: Physics) -> dict[str, Any]:
    """The options of `PDELoss` and `Solver` that were given."""
    return options.given("scheme", "order", "substeps", "backend")
