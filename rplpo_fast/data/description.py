"""Solvers and sensors as plain data and tensors, which files can hold without any code."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import nn

from rplpo_fast.data.stored_equation import describe_equation, rebuild_equation
from rplpo_fast.nn.solver import Solver
from rplpo_fast.pde.boundary import Dirichlet, Rule
from rplpo_fast.pde.grid import Grid
from rplpo_fast.pde.schemes import Tableau
from rplpo_fast.sensing.sensors import Sensors

SYSTEM = ("dt", "fields", "scheme", "order", "learned")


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


def solver_changes(then: Solver, now: Solver) -> Iterator[tuple[str, Any, Any]]:
    """What makes `now` another system: each part's name, as it was and as it is.

    Substeps only refine the same system, and what is learned or a field is not compared.
    """
    old, new = (
        {**parts["grid"], **parts["numbers"], **{name: parts[name] for name in SYSTEM}}
        for parts in map(describe_solver, (then, now))
    )
    for name in old | new:
        if old.get(name) != new.get(name):
            yield name, old.get(name), new.get(name)
    if not _same_terms(then, now):
        yield "the equation", f"{then.equation.name} as it was", now.equation.name


def _same_terms(then: Solver, now: Solver) -> bool:
    """Judged by value, since another release may trace one function to another graph."""
    values = {name: torch.as_tensor(v).cpu() for name, v in now.equation.coefficients.items()}
    if set(values) != set(then.equation.coefficient_names):
        return False
    shape = (1, len(now.fields), *now.grid.shape)
    state = 1 + torch.rand(shape, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    options = {"order": now.order, "fields": now.fields, "backend": "torch"}
    old, new = (
        Solver(solver.equation(**values), now.grid, now.dt, **options).tendency(state)
        for solver in (then, now)
    )
    return torch.allclose(old, new, equal_nan=True)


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
