"""Solvers and equations that are made from others."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from rplpo_fast.nn.solver import Solver
from rplpo_fast.pde.equation import Equation
from rplpo_fast.runtime.blow_up import BlowUp
from rplpo_fast.stencil.graph import Node


def changed(solver: Solver, equation: Equation | None = None, **options: Any) -> Solver:
    """The same solver with another equation, or other options."""
    return Solver(equation or solver.equation, solver.grid, solver.dt, **solver.options | options)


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
