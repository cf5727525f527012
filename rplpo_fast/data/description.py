"""Solvers and sensors as plain data and tensors, which files can hold without any code."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from rplpo_fast.data.stored_equation import (
    describe_equation,
    describe_scheme,
    rebuild_equation,
    rebuild_scheme,
)
from rplpo_fast.data.stored_grid import Tensors, describe_grid, rebuild_grid
from rplpo_fast.nn.module import PREFIX
from rplpo_fast.nn.solver import Solver
from rplpo_fast.pde.grid import Grid
from rplpo_fast.sensing.sensors import Sensors

OPTIONS = ("order", "substeps", "fields", "dealias")
SYSTEM = ("dt", "fields", "scheme", "order", "dealias", "learned")


def describe_solver(solver: Solver) -> dict[str, Any]:
    """Everything but the back end, which belongs to a machine. All but "tensors" suits JSON."""
    coefficients, tensors = solver.equation.coefficients, Tensors()
    numbers = {name: value for name, value in coefficients.items() if isinstance(value, float)}
    for name in (name for name in coefficients if name not in numbers):
        tensors.add(name, coefficients[name])
    return {
        "equation": describe_equation(solver.equation, solver.grid.ndim),
        "numbers": numbers,
        "grid": describe_grid(solver.grid, tensors),
        "tensors": tensors.tensors,
        "learned": tensors.learned,
        "dt": float(solver.dt),
        "scheme": describe_scheme(solver.scheme),
        **{name: solver.options[name] for name in OPTIONS},
        "fields": list(solver.fields),
    }


def rebuild_solver(description: dict[str, Any]) -> Solver:
    """The inverse of `describe_solver`."""
    ndim, stored = len(description["grid"]["shape"]), description["tensors"]
    # In format 1, a field of shape (n, 1) lay along x. It now has its batch axis.
    old = "points" not in description["grid"]
    columns = [
        name
        for name, x in stored.items()
        if old and x.dim() == ndim > 1 and x.numel() == len(x) > 1
    ]
    tensors = Tensors(
        stored | {name: stored[name][None] for name in columns}, description["learned"]
    )
    bound = {name: tensors[name] for name in stored if " " not in name}
    solver = Solver(
        rebuild_equation(description["equation"])(**description["numbers"], **bound),
        rebuild_grid(description["grid"], tensors),
        description["dt"],
        scheme=rebuild_scheme(description["scheme"]),
        **{name: description[name] for name in OPTIONS if name in description},
    )
    if columns:
        solver.register_load_state_dict_pre_hook(_with_batch_axes)
    return solver


def _with_batch_axes(solver: Solver, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    for name, held in solver.state_dict().items():
        if name.startswith(PREFIX) and state[prefix + name].shape == held.shape[1:]:
            state[prefix + name] = state[prefix + name][None]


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
    names = now.equation.coefficient_names
    if set(names) != set(then.equation.coefficient_names):
        return False
    generator, grid = (
        torch.Generator().manual_seed(0),
        Grid(now.grid.shape, now.grid.extent, "periodic", now.grid.origin),
    )
    shape = (1, len(now.fields) + len(names), *grid.shape)
    trial = 1 + torch.rand(shape, generator=generator, dtype=torch.float64)
    state, values = (
        trial[:, : len(now.fields)],
        dict(zip(names, trial.unbind(1)[len(now.fields) :], strict=True)),
    )
    old, new = (
        Solver(
            solver.equation(**values),
            grid,
            now.dt,
            order=now.order,
            fields=now.fields,
            backend="torch",
        ).tendency(state)
        for solver in (then, now)
    )
    return torch.allclose(old, new, equal_nan=True)


def describe_sensors(sensors: Sensors) -> dict[str, Any]:
    return {"positions": sensors.positions, "observed": sensors.observed, "names": sensors.names}


def rebuild_sensors(grid: Grid, description: dict[str, Any]) -> Sensors:
    return Sensors.at(
        grid,
        description["positions"],
        observed=description["observed"],
        names=description.get("names"),
    )
