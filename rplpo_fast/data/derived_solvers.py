"""Solvers and equations that are made from others."""

from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from rplpo_fast.nn.module import PREFIX
from rplpo_fast.nn.solver import Solver
from rplpo_fast.pde.boundary import Boundary, BoundarySpec, Condition, map_values, parse_boundary
from rplpo_fast.pde.equation import Equation
from rplpo_fast.pde.series import Series, check_coverage
from rplpo_fast.runtime.blow_up import BlowUp
from rplpo_fast.stencil.graph import Node

FAR = 10_000  # frames


def changed(solver: Solver, equation: Equation | None = None, **options: Any) -> Solver:
    """The same solver with another equation, or other options."""
    return Solver(equation or solver.equation, solver.grid, solver.dt, **solver.options | options)


def extended(solver: Solver, learning: bool = False) -> Solver:
    """The solver with each series held at its end values, for trials that outrun the data.

    Whatever gives results to a user calls `check_covers` first.
    """
    series = [part for part in solver.children() if isinstance(part, Series)]
    if not series:
        return solver

    def longer(short: Series) -> Series:
        times, values = short.times, short.values if learning else short.values.detach()
        times = torch.cat([times[:1] - FAR * solver.dt, times, times[-1:] + FAR * solver.dt])
        return Series(times, torch.cat([values[:1], values, values[-1:]]))

    made = {id(short): longer(short) for short in series}
    values = {name: made.get(id(v), v) for name, v in solver.equation.coefficients.items()}
    boundary = map_values(solver.grid.boundary, lambda value: made.get(id(value), value))
    grid = replace(solver.grid, boundary=boundary)
    return Solver(solver.equation(**values), grid, solver.dt, **solver.options)


def redriven(solver: Solver, boundary: BoundarySpec | None, series: dict[str, Any]) -> Solver:
    """The solver with other values for what changes in time, and all else as it is."""
    solver.equation.check_names(series)
    for name, value in series.items():
        if not isinstance(solver.equation.coefficients[name], Series):
            raise ValueError(f"{name} was no series in training, so it cannot be replaced")
        if not isinstance(value, Series):
            raise ValueError(f"{name} was a series in training, so it takes another series")

    def without_drives(rules: Boundary) -> Boundary:
        return map_values(rules, lambda value: 0.0 if callable(value) else value)  # a series too

    grid, then = solver.grid, solver.equation.coefficients
    rules = grid.boundary if boundary is None else parse_boundary(boundary, grid.ndim)
    if without_drives(rules) == without_drives(grid.boundary):
        grid = replace(grid, boundary=_continued_sides(grid.boundary, rules))
        series = {name: _continued(then[name], new) for name, new in series.items()}
        other = Solver(solver.equation(**series), grid, solver.dt, **solver.options)
        if other.driven == solver.driven:
            return other
    raise ValueError(
        f"the boundary may differ only in its series and functions from that of training, "
        f"{solver.grid.boundary}"
    )


def _continued(old: Any, new: Any) -> Any:
    """A new series with the old one before it, if it begins within that or a step after."""
    if not (isinstance(old, Series) and isinstance(new, Series)):
        return new
    first, last = new.knots[0], old.knots[-1]
    follows = old.knots[0] < first <= last + 1.01 * (last - old.knots[-2])
    if not follows or old.values.shape[1:] != new.values.shape[1:]:
        return new
    kept = bisect_left(old.knots, first)
    times = torch.cat([old.times[:kept].to(new.times), new.times])
    return Series(times, torch.cat([old.values[:kept].detach().to(new.values), new.values]))


def _continued_sides(old: Any, new: Any) -> Any:
    """Rules, or any part of them, with each series continued from the one in its place."""
    if isinstance(new, tuple):
        return tuple(map(_continued_sides, old, new))
    if isinstance(new, Mapping):
        return {field: _continued_sides(old[field], own) for field, own in new.items()}
    if isinstance(new, Condition):
        return new.with_value(_continued_sides(old.value, new.value))  # type: ignore[attr-defined]
    return _continued(old, new)


def check_covers(solver: Solver, first: float, last: float, what: str, remedy: str) -> None:
    """Raise unless each of the solver's series has values from the time `first` to `last`."""
    for name, series in solver.named_children():
        if isinstance(series, Series):
            owner = name.removeprefix(PREFIX) if name.startswith(PREFIX) else "the boundary"
            check_coverage(series, owner, (first, last), 1e-4 * solver.dt, what, remedy)


def lenient_rollout(solver: Solver, states: Tensor, steps: int, **coefficients: Any) -> Tensor:
    """A rollout of rough guesses, of which those that blow up do not stop the others."""
    try:
        return solver.rollout(states, steps, **coefficients)
    except BlowUp:  # which a given number of substeps never raises
        fixed = changed(solver, substeps=solver.stable_substeps(states, **coefficients))
        return fixed.rollout(states, steps, **coefficients)


def with_added_terms(
    equation: Equation, add: Callable[..., Node], names: Sequence[Sequence[str]]
) -> Equation:
    """The unbound equation whose tendencies are `add(tendency, field, *new coefficients)`.

    `names` has those coefficients' names for each field.
    """

    def tendencies(*fields: Node, **coefficients: Node) -> list[Node]:
        added = [[coefficients.pop(name) for name in own] for own in names]
        given = equation.terms(*fields, **coefficients)
        return [add(t, field, *own) for t, field, own in zip(given, fields, added, strict=True)]

    every = [*equation.coefficient_names, *(name for own in names for name in own)]
    return Equation(
        tendencies,
        fields=equation.fields,
        coefficients=every,
        name=equation.name,
        **equation.traits,
    )
