"""An equation on a grid with a scheme: all that shapes a kernel, and none of the values."""

from __future__ import annotations

import hashlib
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

from torch import Tensor

from rplpo_fast.pde.equation import field_symbol
from rplpo_fast.pde.schemes import Tableau
from rplpo_fast.stencil.derivatives import jacobian_terms
from rplpo_fast.stencil.ghosts import Sides
from rplpo_fast.stencil.graph import CONDITIONS, ZERO, Node, add_all, rebuild, walk
from rplpo_fast.stencil.listing import Listing

PROBLEMS: dict[str, Problem] = {}  # by key, which is how a torch operator names one


@dataclass(eq=False)
class Problem:
    """Make one with `Problem.shared`, so that modules of one structure share their kernels."""

    shape: tuple[int, ...]
    order: int
    tendencies: tuple[Node, ...]
    coefficients: tuple[Node, ...]  # symbols
    sides: tuple[Sides, ...]  # of each field, then of each coefficient
    tableau: Tableau | None  # None for Crank–Nicolson
    standardised: bool
    velocity_axes: tuple[int, ...]  # of an incompressible flow: the axis of each field
    constants: tuple[str, ...]  # the numbers that a module fixes, dt first
    passes_nan: bool = False

    def __post_init__(self) -> None:
        self.ndim = len(self.shape)
        self.fields = tuple(map(field_symbol, range(len(self.tendencies))))
        self.periodic = tuple(low.kind == "wrap" for low, _ in self.sides[0])
        self.listing = Listing(self.tendencies, self.fields + self.coefficients, self.ndim)
        self.radius = self.listing.radius
        terms = jacobian_terms(self.tendencies, self.fields)
        # Distinct pointwise factors, and for each term (row, column, gain, which factor).
        self.factors = factors = list(dict.fromkeys([term.factor for term in terms] or [ZERO]))
        place = {factor: i for i, factor in enumerate(factors)}
        self.jacobian = [(*term[:3], place[term.factor]) for term in terms]
        self.factor_listing = Listing(factors, self.fields + self.coefficients, self.ndim)
        # "share" is one over the number of values that a mean is taken of.
        self.numbers = (*self.constants, *(c.data for c in self.coefficients), "share")
        self.unprojected = self
        structure = repr((self, self.numbers, self.listing.lines, self.listing.results))
        self.key = hashlib.sha256(structure.encode()).hexdigest()
        if self.velocity_axes:
            twin = replace(self, velocity_axes=())
            self.unprojected = PROBLEMS.setdefault(twin.key, twin)
        self.strict = self  # a twin in which no comparison hides a missing value
        if not self.passes_nan and any(node.op == "where" for node in walk(self.tendencies)):
            twin = replace(self, tendencies=_passing_nan(self.tendencies), passes_nan=True)
            self.strict = PROBLEMS.setdefault(twin.key, twin)

    @staticmethod
    def shared(*parts: Any) -> Problem:
        problem = Problem(*parts)
        return PROBLEMS.setdefault(problem.key, problem)

    def __reduce__(self) -> tuple[Any, ...]:
        return Problem.shared, tuple(getattr(self, part.name) for part in fields(self))


def _passing_nan(tendencies: Sequence[Node]) -> tuple[Node, ...]:
    """`tendencies`, with each `where` NaN if what its condition compares is not finite."""

    def compared(node: Node) -> list[Node]:
        return [x for arg in node.args for x in compared(arg)] if node.op in CONDITIONS else [node]

    new: dict[Node, Node] = {}
    for node in walk(tendencies):
        new[node] = rebuild(node, [new[arg] for arg in node.args])
        if node.op == "where":
            new[node] += add_all(x - x for x in compared(new[node.args[0]]) if not x.uniform)
    return tuple(new[tendency] for tendency in tendencies)


class Call(NamedTuple):
    """What to compute from a list of tensors: the states, a weight if any, then coefficients.

    form: "pair" (before, after) and "trajectory" (frames) give a time step's residual; "instant"
        gives a state's tendency; "step" and "rollout" advance a state.
    head: "field" returns that as it is, "each" its weighted square sum by (batch, field), and
        "all" the total of those.
    kinds: a letter for each coefficient: "n" a number, "s" a tensor with one value a sample,
        "f" a field. A tensor's last axes are the grid's, and before them come none, (batch),
        (batch, field) or (batch, time, field). Axes of size 1 broadcast.
    """

    problem: Problem
    backend: str
    form: str
    head: str
    kinds: str
    weighted: bool
    numbers: Sequence[float]
    substeps: int  # 0 decides from the state
    steps: int

    def structure(self) -> tuple[Hashable, ...]:
        """All but the numbers."""
        problem, backend, form, head, kinds, weighted, _, substeps, steps = self
        return problem, backend, form, head, kinds, weighted, substeps, steps

    def unpack(
        self, tensors: Sequence[Tensor]
    ) -> tuple[Sequence[Tensor], Tensor | None, Sequence[Tensor]]:
        states = 2 if self.form == "pair" else 1
        weight = tensors[states] if self.weighted else None
        return tensors[:states], weight, tensors[states + self.weighted :]
