"""The equation, the coefficients and the stepping that `Physics` names."""

from fractions import Fraction
from pathlib import Path
from typing import Any

import torch

from rplpo_fast import equations
from rplpo_fast.pde.equation import Equation
from rplpo_fast.pde.grid import Grid
from rplpo_fast.readers import Recording, is_log
from rplpo_fast.workflows import files
from rplpo_fast.workflows.settings import Drive, Physics
from rplpo_fast.workflows.values import file_and_name, gap_mark, run_file, series_in


def load_equation(name: str | None) -> Equation:
    """A built-in equation by name, or the one that `my_pde.py:name` defines. That file is run."""
    if name in equations.BUILT_IN:
        return equations.BUILT_IN[name]
    file, _, attribute = (name or "").rpartition(":")
    if not file.endswith(".py"):
        known = ", ".join(equations.BUILT_IN)
        got = f", not {name!r}" if name else ""
        raise ValueError(f"--equation must be my_pde.py:name or one of {known}{got}")
    defined = {k: v for k, v in run_file(Path(file)).items() if isinstance(v, Equation)}
    if attribute not in defined:
        found = ", ".join(defined) or "none"
        raise ValueError(f"{file} has no @rf.equation named {attribute!r}; it has {found}")
    return defined[attribute]


def coefficients(
    options: Physics | Drive, equation: Equation, grid: Grid, like: Recording | None = None
) -> dict[str, Any]:
    """The values of --set. An array that is stored like the frames is turned as they were."""
    values: dict[str, Any] = {}
    for name, given in (options.set or {}).items():
        if name not in equation.coefficient_names:
            known = ", ".join(equation.coefficient_names) or "none"
            raise ValueError(f"{equation.name} has no coefficient {name!r}; it has {known}")
        if isinstance(given, str) and is_log(file_and_name(given)[0]):
            values[name] = series_in(given, name, options)
            continue
        if isinstance(given, str):
            units, missing = files.units_of(options, name), gap_mark(options, name)
            value = files.read_on_grid(given, grid, like, units, missing)
        else:
            value = torch.tensor(given, dtype=torch.float64)
        if not value.isfinite().all():
            raise ValueError(f"--set {name}={given}: a coefficient must be finite, with no gaps")
        if grid.ndim == 1 and value.ndim == 1:
            value = value[None] if value.shape == grid.shape else value[:, None]
        elif value.ndim == grid.ndim and value.numel() == len(value):  # a profile along x
            value = value[None]
        values[name] = value.item() if value.numel() == 1 else value
    return values


def stepping(options: Physics) -> dict[str, Any]:
    """The options of `PDELoss` and `Solver` that were given."""
    given = options.given("scheme", "order", "dealias", "substeps", "backend")
    if isinstance(share := options.dealias, str):
        try:
            given["dealias"] = float(Fraction(share))
        except (ValueError, ZeroDivisionError):
            raise ValueError(f"--dealias takes a share, such as 2/3, not {share}") from None
    return given
