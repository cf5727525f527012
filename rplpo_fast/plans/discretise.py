"""Putting an equation on a grid: the problem, and the values that go with it."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from rplpo_fast.pde.boundary import AXES, Dirichlet, Incoming, Robin, named_fields, rule_for
from rplpo_fast.pde.equation import Equation, coefficient_symbol, field_symbol
from rplpo_fast.pde.grid import MAX_CELLS, Grid
from rplpo_fast.pde.schemes import Exponential, Scheme
from rplpo_fast.pde.series import Series
from rplpo_fast.pde.space import Signs, Space
from rplpo_fast.plans.problem import Problem, Projection
from rplpo_fast.plans.rules import Rules, normal_axes
from rplpo_fast.stencil.graph import Node, const, index, rewrite, symbol, walk
from rplpo_fast.stencil.linearity import linear_symbol
from rplpo_fast.stencil.numeric import evaluate
from rplpo_fast.stencil.operations import ODD
from rplpo_fast.stencil.parity import parities

STORED_ORDERS = (2, 4, 6)  # of the graphs of a "by_order" node, which old files give

CENTRAL = ("derivative", "diffusion", "divergence", "by_order")  # the terms that have an order
SHUT = ("wall", Dirichlet(0))


class Discretisation:
    """A problem, the values of its constants, and the names of the boundary's tensors and series.

    Its coefficients are the equation's, those of the boundary, any `extra` symbols, and the clock.
    """

    def __init__(
        self,
        equation: Equation,
        grid: Grid,
        fields: Sequence[str],
        traced: Sequence[Node],
        order: int | str,
        scheme: Scheme | None,
        dealias: float | None,
        constants: dict[str, float],
        extra: Sequence[Node],
        name_of: Callable[[Tensor | Series], str],
    ) -> None:
        self.equation, self.grid, self.fields = equation, grid, fields
        self._check_names()
        self.signs = [self._signs(field) for field in fields]
        pressure = self._pressure_signs()
        self.space = space = self._space(order, [*self.signs, pressure])
        terms = [self._discretised(rate, f) for f, rate in enumerate(traced)]
        constants = constants | {f"spacing{a}": step for a, step in enumerate(grid.spacing)}
        constants |= {f"origin{a}": start for a, start in enumerate(grid.origin) if start}
        exact = isinstance(scheme, Exponential)
        rules = Rules(equation, grid, space, fields, constants, high_order=order != 2 and not exact)
        terms = rules.close(traced, terms)
        self.boundary_values = [name_of(value) for value, _ in rules.values]
        named = [coefficient_symbol(i) for i in range(len(equation.coefficient_names))]
        self.problem = Problem.shared(
            equation.name,
            tuple(fields),
            space,
            scheme,
            tuple(terms),
            (*named, *rules.symbols, *extra, symbol("clock")),
            (*[None] * len(named), *(axis for _, axis in rules.values), *[None] * (len(extra) + 1)),
            tuple(rules.sides),
            tuple(rules.closures),
            tuple(rules.continuation(coefficient, terms) for coefficient in named),
            tuple(rules.gains),
            tuple(self.signs),
            dealias,
            Projection(self._velocity(), pressure) if equation.incompressible else None,
            tuple(map(fields.index, equation.positive)),
            tuple(map(fields.index, equation.nonnegative)),
            tuple(constants),
        )
        self.constants = list(constants.values())
        self._check_problem(order, dealias, any(node.op in CENTRAL for node in walk(traced)))

    def inflows(self) -> list[tuple[int, int]]:
        """The (field, axis) where a side drives an incompressible flow across itself."""
        velocity = self._velocity() if self.equation.incompressible else ()
        return [
            (f, axis)
            for axis, f in enumerate(velocity)
            for side in self.grid.boundary[axis]
            if isinstance(rule := rule_for(side, self.fields[f]), Dirichlet)
            and (rule.value.any() if isinstance(rule.value, Tensor) else rule != Dirichlet(0))
        ]

    def _space(self, order: int | str, signs: Sequence[Signs]) -> Space:
        grid, nodes = self.grid, self.grid.points == "nodes"
        period = []
        for axis, n in enumerate(grid.shape):
            mixed = any(len(set(own[axis] or ())) > 1 for own in signs)
            period.append(n if grid.periodic[axis] else (n - nodes) * (4 if mixed else 2))
        like = tuple(map(grid.spacing.index, grid.spacing))
        return Space(
            grid.shape,
            grid.periodic,
            nodes,
            order,
            tuple(period),
            like,
            tuple(map(bool, grid.origin)),
        )

    def _signs(self, field: str) -> Signs:
        """Whether a field is odd or even about each side, but for the side's own values."""

        def sign(rule: Any, axis: int) -> int:
            rule = rule_for(rule, field)
            held = isinstance(rule, Dirichlet) or (isinstance(rule, Robin) and not rule.b)
            return (
                -1 if held or (rule == "wall" and axis in normal_axes(self.equation, field)) else 1
            )

        sides = enumerate(self.grid.boundary)
        return tuple(
            None if lo == "periodic" else (sign(lo, a), sign(hi, a)) for a, (lo, hi) in sides
        )

    def _velocity(self) -> tuple[int, ...]:
        equation = self.equation
        names = equation.vectors[0] if equation.vectors else equation.fields
        if len(names) != self.grid.ndim:
            raise ValueError(
                f"{equation.name} is incompressible, so its velocity needs a component for each "
                f"axis of the {self.grid.ndim}-D grid, but it is taken to be {names}; name it, "
                f"as in "
                f"vectors=[('u', 'v')]"
            )
        return tuple(map(self.fields.index, names))

    def _pressure_signs(self) -> Signs:
        """Where the flow across a side is given, the pressure has no slope. Elsewhere it is 0."""
        if not self.equation.incompressible:
            return self.signs[0]
        across = (self.signs[f][axis] for axis, f in enumerate(self._velocity()))
        return tuple(signs and (-signs[0], -signs[1]) for signs in across)

    def _discretised(self, rate: Node, field: int) -> Node:
        space = self.space

        def rule(node: Node) -> Node:
            match node.op, node.args:
                case "derivative", (u,):
                    return space.derivative(u, *node.data)
                case "diffusion", (a, u):
                    return space.diffusion(a, u)
                case "divergence", (flux,):
                    return space.divergence(flux, node.data, self._closed(field, node.data, flux))
                case "between_faces", (flux,):
                    return space.between_faces(flux, node.data, self._closed(field, node.data))
                case "inverse_laplacian", (u,):
                    return space.inverse_laplacian(u, node.data or self._poisson_signs(u))
                case "mean", (u,):
                    return space.mean(u)
                case "inset", (h, q):
                    return self._inset(h, q, *node.data)
                case "long_waves" | "radiating", (value, *_):
                    return value
                case "by_order", graphs:
                    if space.order not in STORED_ORDERS:
                        raise ValueError(
                            f"this stored equation holds only for orders {STORED_ORDERS}"
                        )
                    return graphs[STORED_ORDERS.index(space.order)]
            return node

        return rewrite([rate], rule, space.leaves())[0]

    def _inset(self, h: Node, q: Node, axis: int, high: bool, kind: str) -> Node:
        side = self.grid.boundary[axis][high]
        rules = {field_symbol(f): rule_for(side, name) for f, name in enumerate(self.fields)}
        depth, flow = rules.get(h), rules.get(q)
        held = isinstance(depth, Dirichlet | Incoming)
        fed, free = isinstance(flow, Dirichlet) and not held, depth == flow == "outflow"
        if not {"held": held, "fed": fed, "free": free}[kind]:
            return const(MAX_CELLS)
        return self.grid.shape[axis] - 1 - index(axis) if high else index(axis)

    def _closed(self, field: int, axis: int, flux: Node | None = None) -> tuple[bool, bool]:
        """The walls at which a field's flux must be stopped, unless their mirror stops it."""
        name, rules = self.fields[field], self.grid.boundary[axis]

        def is_closed(end: int) -> bool:
            if rule_for(rules[end], name) != "wall" or axis in normal_axes(self.equation, name):
                return False
            across = (f for f in self.fields if axis in normal_axes(self.equation, f))
            if flux is None and any(rule_for(rules[end], f) not in SHUT for f in across):
                return False  # an upwind flux goes with the flow that the side lets through
            signs = {field_symbol(f): own[axis][end] for f, own in enumerate(self.signs)}  # type: ignore[index]
            mirrors = flux is not None and rules[end] == "wall"
            return not (mirrors and parities([flux], signs, axis)[flux] == ODD)  # type: ignore[list-item, index]

        return is_closed(0), is_closed(1)

    def _poisson_signs(self, source: Node) -> Signs:
        used = set(walk([source]))
        names = (
            name for name in self.equation.fields if field_symbol(self.fields.index(name)) in used
        )
        name = next(names, self.equation.fields[0])
        for rule in (rule_for(rule, name) for pair in self.grid.boundary for rule in pair):
            if isinstance(rule, Robin) and rule.a and rule.b:
                raise ValueError(
                    "no transform inverts the Laplacian under a Robin rule; give "
                    "rf.inverse_laplacian boundary=rf.Dirichlet(0) or rf.Neumann(0)"
                )
        return self.signs[self.fields.index(name)]

    def _check_names(self) -> None:
        for rule in (rule for pair in self.grid.boundary for rule in pair):
            if unknown := named_fields(rule) - set(self.fields):
                raise ValueError(
                    f"the boundary names {unknown.pop()!r}, which is not one of the fields "
                    f"{tuple(self.fields)}"
                )

    def _check_problem(self, order: int | str, dealias: float | None, central: bool) -> None:
        problem, name = self.problem, self.equation.name
        width = order + 1 if isinstance(order, int) and central else 0
        for axis, n, radius in zip(AXES, problem.shape, problem.radius, strict=False):
            least = max(width, radius + 2 * problem.space.nodes)
            if radius and n < least:
                raise ValueError(
                    f"the grid has {n} cells along {axis}, but the stencils of {name}"
                    + f" at order {order}" * central
                    + f" need at least {least}; use a finer grid or "
                    + ("a lower order" if central else "one of fewer axes")
                )
        if dealias and not all(problem.periodic):
            raise ValueError(
                f"dealias needs a periodic grid; got the boundary {self.grid.boundary}"
            )
        if problem.transforms and any("interior" in pair for pair in self.grid.boundary):
            raise ValueError(
                f"{name} takes transforms, which join every cell to the sides, so no cell is "
                f'"interior"; give the sides their true rules'
            )
        if isinstance(problem.scheme, Exponential) and (obstacle := undiagonalised(problem)):
            raise ValueError(
                f"an exponential scheme needs a transform that diagonalises the linear part of "
                f'{name}, but {obstacle}; use scheme="rk4", or for a loss "crank_nicolson"'
            )


def undiagonalised(problem: Problem) -> str | None:
    """Why no Fourier, cosine or sine transform serves an exponential scheme, if none does."""
    for axis, name in enumerate(AXES[: problem.ndim]):
        sides = [side for own in problem.sides for side in own[axis]]
        if any(side.kind == "edge" or side.offset or not side.sign for side in sides):
            held = "" if problem.space.nodes else ", rf.Dirichlet(0)"
            return f'the sides of {name} are not periodic, "wall"{held} or rf.Neumann(0)'
    if all(problem.periodic):
        return None
    # A symbol that tells a wave from its mirror image mixes cosines with sines.
    values = dict.fromkeys(problem.numbers, 1.0) | {
        axis: 0.37 + axis / 7 for axis in problem.space.axes
    }
    values |= {symbol.data: 0.61 + i for i, symbol in enumerate(problem.coefficients)}
    for u, (linear, _) in zip(problem.fields, problem.parted, strict=True):
        parts = linear_symbol(linear, u, problem.space.period).parts
        for axis in (a for a in problem.space.axes if not problem.periodic[a]):
            if not np.allclose(
                evaluate(parts, values), evaluate(parts, values | {axis: -values[axis]})
            ):
                return f"it has an odd derivative across the sides of {AXES[axis]}"
    return None
