"""An equation on a grid with a scheme: all that shapes a kernel, and none of the values."""

from __future__ import annotations

import hashlib
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, reduce
from operator import or_
from typing import Any, NamedTuple

from rplpo_fast.pde.equation import field_symbol
from rplpo_fast.pde.schemes import Exponential, OneStep, Scheme
from rplpo_fast.pde.space import Signs, Space
from rplpo_fast.plans.stiffness import Stiffness
from rplpo_fast.stencil.differences import Margin, Widths, around, margins, widest, widths_of
from rplpo_fast.stencil.edges import along
from rplpo_fast.stencil.expansion import expand
from rplpo_fast.stencil.ghosts import Sides
from rplpo_fast.stencil.graph import (
    SUBSTEP,
    TIME,
    ZERO,
    Node,
    dependents,
    index,
    rewrite,
    substitute,
    walk,
    where,
)
from rplpo_fast.stencil.linearity import jacobian_terms, separate
from rplpo_fast.stencil.listing import Listing
from rplpo_fast.stencil.program import Buffer, Edge, read
from rplpo_fast.stencil.rewrites import passing_nan

# By key, which is how a torch operator names one. Modules and cached plans keep them alive.
PROBLEMS: weakref.WeakValueDictionary[str, Problem] = weakref.WeakValueDictionary()
SHORT = 200  # operations in a field's tendency, with its stencils spelled out


class Closure(NamedTuple):
    """The cells that rules set along one axis, from symbols shifted from a line's first cell."""

    axis: int
    cells: tuple[tuple[int, int], ...]  # (field, number along the axis)
    values: tuple[Node, ...]

    def edge(self, buffers: Sequence[Buffer], values: Sequence[Node], margin: Margin) -> Edge:
        """The pass that stores `values`, which are its own with their symbols put in."""
        cells = (read(buffers[f], along(self.axis, cell, len(margin))) for f, cell in self.cells)
        stores = dict(zip(cells, expand(values, len(margin)), strict=True))
        return Edge(stores, (), margin, self.axis)


class Projection(NamedTuple):
    velocity: tuple[int, ...]  # the field along each axis
    pressure_signs: Signs


@dataclass(eq=False)
class Problem:
    """Make one with `Problem.shared`, so that modules of one structure share their kernels."""

    name: str
    field_names: tuple[str, ...]
    space: Space
    scheme: Scheme | None  # None for a steady problem
    terms: tuple[Node, ...]  # each field's tendency before any filter, with its wave speeds noted
    coefficients: tuple[Node, ...]  # symbols. The last is the time that a call starts at
    side_axes: tuple[int | None, ...]  # for each coefficient, the axis at whose end alone it lies
    sides: tuple[Sides, ...]  # of each field
    closures: tuple[Closure, ...]
    continuations: tuple[tuple[Closure, ...], ...]  # those of each of the equation's coefficients
    edge_gains: tuple[Node, ...]  # by axis: how much closures raise second differences' eigenvalues
    signs: tuple[Signs, ...]  # of each field's waves, for an exponential scheme
    dealias: float | None
    projection: Projection | None
    positive: tuple[int, ...]
    nonnegative: tuple[int, ...]
    constants: tuple[str, ...]  # the numbers that a module fixes, dt first
    varying: tuple[int, ...] = ()  # the coefficients that an exponential scheme cannot take exactly
    series: tuple[int, ...] = ()  # those that change in time, where substeps are chosen
    passes_nan: bool = False

    def __post_init__(self) -> None:
        self.shape, self.periodic = self.space.shape, self.space.periodic
        self.ndim = len(self.shape)
        self.fields = tuple(map(field_symbol, range(len(self.terms))))
        self.explicit = isinstance(self.scheme, OneStep)
        self.standardised = "std0" in self.constants
        # "share" multiplies a loss, and "elapsed" counts the frames since the call's start.
        self.coefficient_names = [symbol.data for symbol in self.coefficients]
        self.numbers = (*self.constants, *self.coefficient_names, "share", "elapsed", "substeps")
        structure = repr([_described(getattr(self, part.name)) for part in fields(self)])
        self.key = hashlib.sha256(structure.encode()).hexdigest()

    @staticmethod
    def shared(*parts: Any) -> Problem:
        problem = Problem(*parts)
        return PROBLEMS.get(problem.key) or PROBLEMS.setdefault(problem.key, problem._completed())

    def _completed(self) -> Problem:
        """With all that plain torch reads worked out, as `torch.compile` could not trace that."""
        self.coefficient_sides = self.space.basis().sides()
        # The (axis, field, cell) of the nodes whose value the boundary sets.
        cells = ((axis, *cell) for axis, own, _ in self.closures for cell in own)
        self.pins = [(axis, f, cell) for axis, f, cell in cells if 0 <= cell < self.shape[axis]]
        self.tendencies = self.filtered(self.terms)
        inputs = [*self.fields, *self.coefficients, TIME, SUBSTEP]
        self.listing = Listing(self.tendencies, inputs, len(self.fields), self.ndim)
        self.closure_listings = [self._list(closure) for closure in self.closures]
        self.continuation_listings = [list(map(self._list, own)) for own in self.continuations]
        inside = around((0,) * self.ndim)
        self.radius: Widths = widths_of(widest(inside, *margins(self.tendencies, inside).values()))
        nodes = walk([*self.tendencies, *(x for closure in self.closures for x in closure.values)])
        self.used = set(walk(self.terms)).union(nodes)
        self.used_names = {node.data for node in self.used if node.op == "symbol"}
        self.timed = TIME in self.used
        self.transforms = isinstance(self.scheme, Exponential) or any(
            n.op == "fourier" for n in nodes
        )
        # Whether the ghost cells' gradients can be spelled out along the sides.
        self.short = not (self.transforms or all(self.periodic)) and self._is_short()
        # Whether a side's ghost cells are needed beyond the earlier axes' sides too.
        partly_pinned = len(self.pins) != len(self.fields) * len({pin[::2] for pin in self.pins})
        self.corners = not self.short or partly_pinned or self._mixes_axes()
        self.corner_widths = tuple(width * self.corners for width in self.radius)
        self._strict = None  # a twin in which no comparison hides a missing value
        if not self.passes_nan and any(node.op == "where" for node in walk(self.terms)):
            self._strict = self.but(terms=tuple(passing_nan(self.terms)), passes_nan=True)
        return self

    def _is_short(self) -> bool:
        limit = SHORT * len(self.fields)
        if len(walk(self.tendencies)) > limit:
            return False
        fields = {x: read(Buffer(x.data)) for x in (*self.fields, *self.coefficients)}
        return len(walk(expand(substitute(self.tendencies, fields), self.ndim))) <= limit

    def _mixes_axes(self) -> bool:
        """Whether the tendencies, or their adjoints, take a field's stencils along two axes."""
        moving = dependents(self.tendencies, self.fields)
        for term in jacobian_terms(self.tendencies, self.fields):
            inner = [x for x in walk([term.factor]) if x.op == "stencil" and x in moving]
            if term.operators and len({x.data[0] for x in (*term.operators, *inner)}) > 1:
                return True
        return False

    @property
    def strict(self) -> Problem:
        return self._strict or self

    def but(self, **changes: Any) -> Problem:
        return Problem.shared(*replace(self, **changes)._parts())

    def _parts(self) -> tuple[Any, ...]:
        return tuple(getattr(self, part.name) for part in fields(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return Problem.shared, self._parts()

    def filtered(self, terms: Sequence[Node]) -> list[Node]:
        """Some terms of each tendency, dealiased and projected."""
        rates = rewrite(terms, lambda node: node.args[0] if node.op == "at_speed" else node)
        if self.dealias:
            rates = [self.space.dealiased(rate, self.fields, self.dealias) for rate in rates]
        if self.projection:
            velocity, signs = self.projection
            free = [self.unless_pinned(f, rates[f]) for f in velocity]
            projected = dict(zip(velocity, self.space.projected(free, signs), strict=True))
            rates = [projected.get(f, rate) for f, rate in enumerate(rates)]
        return rates

    def unless_pinned(
        self, field: int, value: Node, otherwise: Node = ZERO, axes: Sequence[int] = range(3)
    ) -> Node:
        """`otherwise` at the nodes whose value the sides of some axes set."""
        tests = [index(a) == cell for a, f, cell in self.pins if f == field and a in axes]
        return where(reduce(or_, tests), otherwise, value) if tests else value

    def _list(self, closure: Closure) -> tuple[list[tuple[int, int]], Listing]:
        """A closure for plain torch, and the (input, cell) that each of its first inputs is."""
        symbols = {x: i for i, x in enumerate(self.fields + self.coefficients)}
        shifts = {node for node in walk(closure.values) if node.op == "stencil"}
        cells = {
            node: (symbols[node.args[0]], node.data[1][0][0]) if node.args else (symbols[node], 0)
            for node in walk(closure.values, shifts)
            if node in shifts or node in symbols
        }
        inputs = sorted(cells, key=cells.__getitem__)
        moving = sum(i < len(self.fields) for i, _ in cells.values())
        return sorted(cells.values()), Listing(closure.values, [*inputs, TIME], moving, self.ndim)

    @cached_property
    def local(self) -> set[str]:
        """The coefficients that no closure reads, nor any stencil, going forwards or backwards."""
        closed = [value for closure in self.closures for value in closure.values]
        stencils = [node for node in walk(self.terms) if node.op == "stencil"]
        terms = jacobian_terms(self.tendencies, self.fields)
        spread = set(walk([*closed, *stencils, *(term.factor for term in terms if term.operators)]))
        return {x.data for x in self.coefficients if x not in spread}

    @cached_property
    def parted(self) -> list[tuple[Node, Node]]:
        """Each field's terms that are linear in it with uniform coefficients, and its others."""
        nodes = walk(self.terms)
        changing = [*self.fields, *(self.coefficients[i] for i in self.varying), TIME]
        moving = dependents(
            nodes, changing + [node for node in nodes if node.op in ("index", "fourier")]
        )
        return [
            separate(terms, lambda node, u=u: node is u, lambda node: node not in moving)  # type: ignore[misc]
            for u, terms in zip(self.fields, self.terms, strict=True)
        ]

    @cached_property
    def stiffness(self) -> Stiffness:
        exact = isinstance(self.scheme, Exponential)
        terms = [rest for _, rest in self.parted] if exact else self.terms
        if self.dealias:
            terms = [self.space.dealiased(term, self.fields, self.dealias) for term in terms]
        driven = [value for closure in self.closures for value in closure.values]
        series = [self.coefficients[i] for i in self.series]
        signs = self.positive, self.nonnegative
        return Stiffness(terms, self.fields, series, driven, self.space, *signs)


def _described(part: Any) -> Any:
    """Text that is the same for the same structure, in any process."""
    if isinstance(part, tuple) and part and all(isinstance(x, Node) for x in part):
        line = {node: i for i, node in enumerate(walk(part))}
        return [(n.op, n.data, [line[arg] for arg in n.args]) for n in line], [
            line[x] for x in part
        ]
    return [_described(x) for x in part] if isinstance(part, tuple) else part
