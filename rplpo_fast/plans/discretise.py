"""Putting an equation on a grid: the problem, and the numbers that go with it."""

from collections.abc import Mapping, Sequence

from rplpo_fast.pde.boundary import AXES, Dirichlet, field_sides, held_at, plain_sides
from rplpo_fast.pde.equation import Equation, coefficient_symbol
from rplpo_fast.pde.grid import Grid
from rplpo_fast.pde.schemes import Tableau
from rplpo_fast.pde.vocabulary import coordinate, spacing
from rplpo_fast.plans.problem import Problem
from rplpo_fast.stencil.ghosts import Sides
from rplpo_fast.stencil.graph import Node, substitute, walk


class Discretisation:
    """A problem, the values of its constants, and the axes whose coordinates it reads.

    Its coefficients are the equation's, then those coordinates, then any `extra` symbols.
    """

    def __init__(
        self,
        equation: Equation,
        grid: Grid,
        fields: Sequence[str],
        tendencies: Sequence[Node],
        order: int,
        tableau: Tableau | None,
        constants: dict[str, float],
        extra: Sequence[Node] = (),
    ) -> None:
        _check_boundary(equation, grid)
        constants = constants | {f"spacing{a}": step for a, step in enumerate(grid.spacing)}
        # Axes with one spacing share its number, so that their differences share a factor.
        same = {
            spacing(a): spacing(grid.spacing.index(step)) for a, step in enumerate(grid.spacing)
        }
        tendencies = substitute(tendencies, same)
        used = set(walk(tendencies))
        self.axes = [axis for axis in range(grid.ndim) if coordinate(axis) in used]
        named = [coefficient_symbol(i) for i in range(len(equation.coefficient_names))]
        even = plain_sides(grid.periodic, 1)
        sides = [field_sides(grid.boundary, f, normal_axes(equation, f), constants) for f in fields]
        sides += [even] * len(named)
        sides += [_coordinate_sides(grid, axis, constants) for axis in self.axes]
        sides += [even] * len(extra)
        velocity = equation.vectors[0] if equation.vectors else equation.fields
        self.problem = Problem.shared(
            grid.shape,
            order,
            tuple(tendencies),
            (*named, *map(coordinate, self.axes), *extra),
            tuple(sides),
            tableau,
            "std0" in constants,
            tuple(map(velocity.index, fields)) if equation.incompressible else (),
            tuple(constants),
        )
        self.constants = list(constants.values())
        for axis, n, radius in zip(AXES, grid.shape, self.problem.radius, strict=False):
            if radius and n < (least := max(order + 1, radius)):
                raise ValueError(
                    f"the grid has {n} cells along {axis}, but the stencils of {equation.name} at "
                    f"order {order} need at least {least}; use a finer grid or a lower order"
                )


def normal_axes(equation: Equation, field: str) -> list[int]:
    """The axes along which `field` is a vector's component."""
    return [vector.index(field) for vector in equation.vectors if field in vector]


def _coordinate_sides(grid: Grid, axis: int, constants: dict[str, float]) -> Sides:
    sides = list(plain_sides(grid.periodic, 1))
    if not grid.periodic[axis]:
        low, high = grid.origin[axis], grid.origin[axis] + grid.extent[axis]
        sides[axis] = held_at(low, constants), held_at(high, constants)
    return tuple(sides)


def _check_boundary(equation: Equation, grid: Grid) -> None:
    for rule in (rule for pair in grid.boundary for rule in pair):
        named = rule.value if isinstance(rule, Dirichlet) else ()
        if isinstance(named, Mapping) and not set(named) <= set(equation.fields):
            raise ValueError(f"{rule} names a field that is not one of {equation.fields}")
    if equation.incompressible and not (all(grid.periodic) and len(equation.fields) == grid.ndim):
        raise ValueError(
            f"{equation.name} is projected by FFT, so it needs a periodic grid with an axis for "
            f"each of {equation.fields}; got the boundary {grid.boundary}. With walls, use "
            f"artificial_compressibility, or an equation with a predicted pressure as a constraint"
        )
