"""The parts that all plans share: loading states, tendencies and their adjoints, and the loss.

A cotangent that a stencil reads wraps or mirrors like its field, where that is exact. Beyond any
other edge it is zero: the transposed stencils then run over the ghost cells too, and a fold
returns those to their sources.
"""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from rplpo_fast.pde.boundary import plain_sides
from rplpo_fast.plans.problem import Problem
from rplpo_fast.plans.projection import projected
from rplpo_fast.stencil.derivatives import pullback
from rplpo_fast.stencil.ghosts import Side
from rplpo_fast.stencil.graph import ONE, ZERO, Node, add_all, number, substitute, walk, where
from rplpo_fast.stencil.parity import respects_mirror
from rplpo_fast.stencil.program import (
    Array,
    Buffer,
    Fill,
    Fold,
    Place,
    Program,
    Statement,
    Sweep,
    read,
    scalar,
)

Stores = dict[Place, Node]


class Variant(NamedTuple):
    """Which program of a problem. The first four are as in `Call`."""

    form: str
    head: str
    kinds: str
    weighted: bool = False
    single: bool = False  # there is one substep
    gradients: frozenset[str] = frozenset()  # of "before", "after", "coefficient0", ...


def reads(places: Iterable[Place]) -> list[Node]:
    return [read(place) for place in places]


def assign(places: Sequence[Place], values: Iterable[Node]) -> Stores:
    return dict(zip(places, values, strict=True))


def combine(*terms: tuple[Node | float, Sequence[Node]]) -> list[Node]:
    """A linear combination of states, given as (factor, state)."""
    factors, states = zip(*terms, strict=True)
    return [
        add_all(f * x for f, x in zip(factors, field, strict=True))
        for field in zip(*states, strict=True)
    ]


def _shifted(problem: Problem) -> set[Node]:
    """The fields and coefficients whose ghost cells have an offset somewhere."""
    sides = zip(problem.fields + problem.coefficients, problem.sides, strict=True)
    return {x for x, pairs in sides if any(side.offset for pair in pairs for side in pair)}


def _needs_no_fold(problem: Problem, axis: int, trimmed: bool) -> bool:
    """Whether at both ends of an axis cotangents take their fields' ghost cells, or vanish.

    They vanish at an "interior" edge if the result is `trimmed` of the cells that reach it.
    """
    if problem.periodic[axis]:
        return True
    sides = dict(zip(problem.fields + problem.coefficients, problem.sides, strict=True))
    shifted = _shifted(problem)
    counted = [end for end in (0, 1) if not (trimmed and problem.sides[0][axis][end].interior)]
    ends = [{x: pairs[axis][end] for x, pairs in sides.items()} for end in counted]
    return problem.shape[axis] >= 2 * problem.radius[axis] and all(
        all(side.kind == "mirror" for side in end.values())
        and respects_mirror(problem.tendencies, {x: s.sign for x, s in end.items()}, shifted, axis)
        for end in ends
    )


class Planner:
    def __init__(self, problem: Problem, variant: Variant) -> None:
        self.problem, self.variant = problem, variant
        self.fields = range(len(problem.fields))
        self.backward = bool(variant.gradients)
        self.inside = (0,) * problem.ndim
        trimmed = (variant.form, variant.head) != ("instant", "field")
        self.ghosts = tuple(  # how far the adjoint runs into the ghost cells
            0 if _needs_no_fold(problem, a, trimmed) else r for a, r in enumerate(problem.radius)
        )
        self.zeros = [ZERO for _ in self.fields]
        self.std = [number(f"std{f}") if problem.standardised else ONE for f in self.fields]
        self.mean = [number(f"mean{f}") if problem.standardised else ZERO for f in self.fields]
        self.loss_totals = {"all": 1, "each": len(self.fields), "field": 0}[variant.head]
        self._place_coefficients()

    def _place_coefficients(self) -> None:
        problem, used = self.problem, set(walk(self.problem.tendencies))
        self.coefficients: dict[Node, Node] = {}
        self.setup: list[Statement] = []
        self.learned_scalars: dict[Node, int] = {}  # -> the total that is its gradient
        self.learned_fields: dict[Node, Buffer] = {}
        for i, (symbol, kind) in enumerate(
            zip(problem.coefficients, self.variant.kinds, strict=True)
        ):
            name, learned = symbol.data, symbol.data in self.variant.gradients
            leaf = {"n": number(name), "s": scalar(Array(name)), "f": read(Buffer(name))}[kind]
            self.coefficients[symbol] = leaf
            if kind == "f" and symbol in used:
                sides = problem.sides[len(self.fields) + i]
                copy = self.sweep({Buffer(name): read(Array(name))})
                self.setup += [copy, Fill({Buffer(name): sides})]
            if learned and kind == "f":
                self.learned_fields[leaf] = Buffer(f"grad_{name}")
            elif learned:
                self.learned_scalars[leaf] = self.loss_totals + len(self.learned_scalars)

    def buffers(self, name: str, slot: str = "0", depth: str = "1") -> list[Buffer]:
        return [Buffer(f"{name}_{f}", slot, depth) for f in self.fields]

    def arrays(self, name: str, frame: str = "0") -> list[Array]:
        return [Array(name, f, frame) for f in self.fields]

    def sweep(self, stores: Stores, totals: dict[int, Node] | None = None) -> Sweep:
        return Sweep(stores, totals or {}, self.inside)

    def physical(self, name: str, frame: str = "0") -> list[Node]:
        scaled = self.times_std(reads(self.arrays(name, frame)))
        return [x + mean for x, mean in zip(scaled, self.mean, strict=True)]

    def times_std(self, state: Sequence[Node], power: int = 1) -> list[Node]:
        return [std**power * x for std, x in zip(self.std, state, strict=True)]

    def change(self, frame: str = "0") -> list[Node]:
        """after - before, taken first so that no digits are lost to the states' size."""
        after, before = (reads(self.arrays(name, frame)) for name in ("after", "before"))
        return self.times_std(combine((1, after), (-1, before)))

    def fill(self, state: Sequence[Buffer]) -> Fill:
        return Fill(dict(zip(state, self.problem.sides, strict=False)))

    def fill_cotangent(self, cotangent: Sequence[Buffer]) -> Fill:
        def transposed(side: Side, axis: int) -> Side:
            return Side(side.kind, 0 if self.ghosts[axis] or side.interior else side.sign)

        return Fill(
            {
                buffer: tuple(
                    (transposed(lo, a), transposed(hi, a)) for a, (lo, hi) in enumerate(sides)
                )
                for buffer, sides in zip(cotangent, self.problem.sides, strict=False)
            }
        )

    def fold(self, cotangent: Sequence[Buffer]) -> list[Statement]:
        sides = dict(zip(cotangent, self.problem.sides, strict=False))
        return [Fold(sides, self.ghosts)] if any(self.ghosts) else []

    def at(self, expressions: Sequence[Node], state: Sequence[Node]) -> list[Node]:
        fields = dict(zip(self.problem.fields, state, strict=True))
        return substitute(expressions, self.coefficients | fields)

    def tendency(self, state: Sequence[Buffer]) -> list[Node]:
        problem, inverse = self.problem, read(Array("inverse_symbol"))
        tendencies = projected(problem, inverse) if problem.velocity_axes else problem.tendencies
        return self.at(tendencies, reads(state))

    def adjoint(
        self, state: Sequence[Buffer], cotangent: Sequence[Node]
    ) -> tuple[list[Node], Sweep]:
        """The state's unfolded gradient, and the sweep, to be extended, for the coefficients'."""
        inputs = [*reads(state), *self.learned_scalars, *self.learned_fields]
        found = pullback(self.tendency(state), cotangent, inputs, not _shifted(self.problem))
        gradient = dict(zip(inputs, found, strict=True))
        stores: Stores = {b: read(b) + gradient[c] for c, b in self.learned_fields.items()}
        totals = {total: gradient[c] for c, total in self.learned_scalars.items()}
        return [gradient[x] for x in reads(state)], Sweep(stores, totals, self.ghosts)

    def deliver(
        self, sweep: Sweep, gradient: list[Node], direct: list[Node], name: str, frame: str = "0"
    ) -> list[Statement]:
        """Finish an adjoint `sweep` by writing fold(gradient) + direct as `name`'s gradient."""
        if name not in self.variant.gradients:
            return [sweep]
        first: list[Statement] = []
        if any(self.ghosts):
            unfolded = self.buffers("sum")
            first = [sweep.storing(assign(unfolded, gradient)), *self.fold(unfolded)]
            sweep, gradient = self.sweep({}), reads(unfolded)
        total = self.times_std(combine((1, direct), (1, gradient)))
        return [*first, sweep.storing(assign(self.arrays(f"grad_{name}", frame), total))]

    def head(self, residual: list[Node], frame: str = "0") -> tuple[Sweep, list[Node]]:
        """The sweep that turns `residual` into the call's result, and the residual's cotangent."""
        if self.variant.head == "field":
            stores = {} if self.backward else assign(self.arrays("output", frame), residual)
            return self.sweep(stores), reads(self.arrays("seed", frame))
        totals, cotangent = [], []
        for f, r in enumerate(residual):
            factor, weighted = number("share") * number(f"importance{f}"), r
            if self.variant.weighted:
                weight = read(Array("weight", f, frame))
                r = where(weight != 0, r, 0)
                weighted = weight * r
            totals.append(factor * (weighted * r) + self._missing(f, frame))
            seed = scalar(Array("seed", f)) if self.variant.head == "each" else ONE
            cotangent.append(2 * factor * seed * weighted)
        totals = totals if self.variant.head == "each" else [add_all(totals)]
        return self.sweep({}, dict(enumerate(totals))), cotangent

    def _missing(self, field: int, frame: str) -> Node:
        """0, or NaN where a mask would hide a non-finite value that the stencils read."""
        if not self.variant.weighted:
            return ZERO
        both = self.variant.form == "pair" and not self.problem.tableau
        inputs = reads(Array(name, field, frame) for name in ("before", "after")[: 1 + both])
        if field == 0:
            inputs += [
                read(b) for fill in self.setup if isinstance(fill, Fill) for b in fill.buffers
            ]
        return add_all(x - x for x in inputs)

    def program(
        self, body: list[Statement], totals: int = 0, reduction: Literal["sum", "max"] = "sum"
    ) -> Program:
        """`body`, between clearing and writing out the gradients of coefficient fields."""
        sums = list(self.learned_fields.values())
        clear = Sweep(dict.fromkeys(sums, ZERO), {}, self.ghosts)
        even = plain_sides(self.problem.periodic, 1)
        fold = [Fold(dict.fromkeys(sums, even), self.ghosts)] if sums and any(self.ghosts) else []
        write = self.sweep({Array(buffer.name): read(buffer) for buffer in sums})
        totals += self.loss_totals + len(self.learned_scalars)
        numbers = (*self.problem.numbers, "substeps")
        body = [clear, *body, *fold, write]
        return Program(self.problem.shape, numbers, self.setup, body, totals, reduction)
