"""Solvers and sensors as plain data and tensors, which files can hold without any code."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from rplpo_fast.boundary import Dirichlet, Rule
from rplpo_fast.data.stored_equation import describe_equation, rebuild_equation
from rplpo_fast.grid import Grid
from rplpo_fast.schemes import Tableau
from rplpo_fast.sensors import Sensors
from rplpo_fast.solver import Solver


def describe_solver(solver: Solver) -> dict[str, Any]:
    """Everything but the back end, which belongs to a machine. All but "tensors" suits JSON."""
    coefficients = solver.equation.coefficients
    numbers = {name: float(v) for name, v in coefficients.items() if isinstance(v, int | float)}
    scheme = solver.options.get("scheme", "rk4")
    return {
        "equation": describe_equation(solver.equation, solver.grid.ndim),
        "numbers": numbers,
        "tensors": {
            name: torch.as_tensor(value).detach().cpu().clone()
            for name, value in coefficients.items()
            if name not in numbers
        },
        "learned": [name for name, v in coefficients.items() if isinstance(v, nn.Parameter)],
        "grid": {
            **vars(solver.grid),
            "boundary": [[_plain_rule(rule) for rule in pair] for pair in solver.grid.boundary],
        },
        "dt": float(solver.dt),
        "scheme": dataclasses.asdict(scheme) if isinstance(scheme, Tableau) else scheme,
        "order": int(solver.order),
        "substeps": solver.substeps,
        "fields": list(solver.fields),
    }


def rebuild_solver(description: dict[str, Any]) -> Solver:
    """The inverse of `describe_solver`."""
    tensors = {
        name: nn.Parameter(value) if name in description["learned"] else value
        for name, value in description["tensors"].items()
    }
    equation = rebuild_equation(description["equation"])(**description["numbers"], **tensors)
    boundary = tuple(
        tuple(rule if isinstance(rule, str) else Dirichlet(rule) for rule in pair)
        for pair in description["grid"]["boundary"]
    )
    scheme = description["scheme"]
    return Solver(
        equation,
        Grid(**{**description["grid"], "boundary": boundary}),
        description["dt"],
        scheme=scheme if isinstance(scheme, str) else Tableau(**scheme),
        **{name: description[name] for name in ("order", "substeps", "fields")},
    )


def _plain_rule(rule: Rule) -> str | float | dict[str, float]:
    if isinstance(rule, str):
        return rule
    if isinstance(rule.value, Mapping):
        return {field: float(value) for field, value in rule.value.items()}
    return float(rule.value)


def describe_sensors(sensors: Sensors) -> dict[str, Any]:
    return {"positions": sensors.positions, "observed": sensors.observed}


def rebuild_sensors(grid: Grid, description: dict[str, Any]) -> Sensors:
    return Sensors.at(grid, description["positions"], observed=description["observed"])
