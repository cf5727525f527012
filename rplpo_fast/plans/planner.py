"""The parts that all plans share: loading states, tendencies and their adjoints, and the loss.

A cotangent that a stencil reads wraps or mirrors like its field, where that is exact. Beyond any
other edge it is zero: the transposed stencils then run over the ghost cells too, and a fold
returns those to their sources.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain

from rplpo_fast.plans import folds
from rplpo_fast.plans.coefficients import Coefficients
from rplpo_fast.plans.folds import Adjoint
from rplpo_fast.plans.problem import Closure, Problem
from rplpo_fast.plans.stiffness import POLE, Outcome
from rplpo_fast.plans.tasks import SCALAR_LOSSES, Reduction, Tendency, Variant
from rplpo_fast.stencil.derivatives import Pullback
from rplpo_fast.stencil.differences import around, margins
from rplpo_fast.stencil.edges import lines, transposed
from rplpo_fast.stencil.ghosts import Side
from rplpo_fast.stencil.graph import (
    ONE,
    SUBSTEP,
    TIME,
    ZERO,
    Node,
    add_all,
    dependents,
    fenced,
    number,
    substitute,
    walk,
    where,
)
from rplpo_fast.stencil.linearity import is_affine
from rplpo_fast.stencil.lowering import lower
from rplpo_fast.stencil.parity import respects_mirror
from rplpo_fast.stencil.program import (
    Array,
    Buffer,
    Edge,
    Fill,
    Place,
    Program,
    Statement,
    Sweep,
    Total,
    counter,
    read,
    scalar,
)
from rplpo_fast.stencil.rewrites import anchored
from rplpo_fast.stencil.transforms import with_transforms

Stores = dict[Place, Node]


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
    """The fields whose ghost cells have an offset somewhere."""
    sides = zip(problem.fields, problem.sides, strict=True)
    return {x for x, pairs in sides if any(side.offset for pair in pairs for side in pair)}


def _reads_corners(problem: Problem) -> bool:
    stencils = [node for node in walk(problem.tendencies) if node.op == "stencil"]
    return any(n.data[0] != m.data[0] for n in stencils for m in walk(n.args) if m.op == "stencil")


def _needs_no_fold(problem: Problem, axis: int, trimmed: bool) -> bool:
    """Whether at both ends of an axis cotangents take their fields' ghost cells, or vanish.

    They vanish at an "interior" edge if the result is `trimmed` of the cells that reach it.
    """
    if problem.periodic[axis]:
        return True
    closed = [closure.axis for closure in chain(problem.closures, *problem.continuations)]
    if axis in closed or problem.transforms or (closed and _reads_corners(problem)):
        return False
    sides = dict(zip(problem.fields, problem.sides, strict=True))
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
        self.problem, self.variant, self.task = problem, variant, variant.task
        self.fields = range(len(problem.fields))
        self.backward = bool(variant.gradients)
        self.inside = around((0,) * problem.ndim)
        trimmed = self.task != Tendency()
        self.ghosts = tuple(  # how far the adjoint runs into the ghost cells
            0 if _needs_no_fold(problem, a, trimmed) else r for a, r in enumerate(problem.radius)
        )
        self.zeros = [ZERO for _ in self.fields]
        self.std = [number(f"std{f}") if problem.standardised else ONE for f in self.fields]
        self.mean = [number(f"mean{f}") if problem.standardised else ZERO for f in self.fields]
        each = self.task.reduction == Reduction.EACH
        losses = len(self.fields) if each else int(self.task.reduction in SCALAR_LOSSES)
        self.coefficients = Coefficients(problem, variant, self.ghosts, losses)
        self.sums, self.peaks = losses + len(self.coefficients.totals), 0
        stepping = self.task.steps and problem.explicit
        self.substep = number("dt") / number("substeps") if stepping else ZERO
        closed = [value for closure in problem.closures for value in closure.values]
        self.timed = problem.timed or self.coefficients.timed
        self.linear = is_affine([*problem.tendencies, *closed], problem.fields)
        self.zeroed: Stores = {}  # buffers that the setup clears

    def buffers(self, name: str, slot: str = "0", depth: str = "1") -> list[Buffer]:
        return [Buffer(f"{name}_{f}", slot, depth) for f in self.fields]

    def arrays(self, name: str, frame: str = "0") -> list[Array]:
        return [Array(name, f, frame) for f in self.fields]

    def sweep(self, stores: Stores, totals: Sequence[Total] = ()) -> Sweep:
        return Sweep(stores, totals, self.inside)

    def physical(self, name: str, frame: str = "0") -> list[Node]:
        scaled = self.times_std(reads(self.arrays(name, frame)))
        return [x + mean for x, mean in zip(scaled, self.mean, strict=True)]

    def times_std(self, state: Sequence[Node], power: int = 1) -> list[Node]:
        return [std**power * x for std, x in zip(self.std, state, strict=True)]

    def time(self, frame: str = "0", substeps: Node | float = 0) -> Node:
        """Some substeps into a frame of the sample."""
        frames = number("elapsed") + counter(f"start + {frame}") + substeps / number("substeps")
        return self.coefficients.clock() + number("dt") * frames

    def bound(self, expressions: Sequence[Node], time: Node, stage: str = "") -> list[Node]:
        """With the coefficients and the time put in, but not yet the fields."""
        leaves = self.coefficients.values(time, stage) | {SUBSTEP: self.substep}
        expressions = substitute(expressions, leaves)
        far = [TIME, *(number(f"origin{axis}") for axis in self.problem.space.axes)]
        moving = dependents(expressions, (n for n in walk(expressions) if n.op == "symbol"))
        return substitute(anchored(expressions, {x: (x, ZERO) for x in far}, moving), {TIME: time})

    def at(self, expressions: Sequence[Node], state: Mapping[Node, Node], time: Node) -> list[Node]:
        return with_transforms(substitute(self.bound(expressions, time), state))

    def state(self, values: Sequence[Node]) -> dict[Node, Node]:
        return dict(zip(self.problem.fields, values, strict=True))

    def tendency(self, state: Sequence[Buffer], time: Node) -> list[Node]:
        return self.at(self.problem.tendencies, self.state(reads(state)), time)

    def load(self, state: Sequence[Buffer], name: str, frame: str = "0") -> Sweep:
        return self.sweep(assign(state, self.physical(name, frame)))

    def fill(self, state: Sequence[Buffer], time: Node) -> list[Statement]:
        """All that a tendency at `time` needs besides the state's own cells."""
        problem, first = self.problem, self.coefficients.refresh(time)
        fill = Fill(dict(zip(state, problem.sides, strict=True)))
        closures = [self.closure(state, time, axis) for axis in problem.space.axes]
        if not (problem.closures and problem.corners):
            return [fill, *first, *chain(*closures)]
        for axis, edges in enumerate(closures):
            first += replace(fill, axes=[axis]), *edges
        return first

    def closure(
        self, state: Sequence[Buffer], time: Node, axis: int, pins: bool = False
    ) -> list[Edge]:
        """That along an axis, if it has one, or only the nodes that it `pins`."""

        def edge(closure: Closure) -> Edge:
            margin = self.inside if pins else lines(axis, self.problem.corner_widths)
            values = self.at(closure.values, self.state(reads(state)), time)
            whole, size = closure.edge(state, values, margin), self.problem.shape[axis]
            cells = zip(closure.cells, whole.stores.items(), strict=True)
            return replace(
                whole, stores=dict(x for (_, i), x in cells if 0 <= i < size or not pins)
            )

        return [edge(closure) for closure in self.problem.closures if closure.axis == axis]

    def fill_cotangent(self, cotangent: Sequence[Buffer]) -> Fill:
        def transposed(side: Side, axis: int) -> Side:
            return Side(side.kind, 0 if self.ghosts[axis] or side.interior else side.sign)

        return Fill(
            {
                buffer: tuple(
                    (transposed(lo, a), transposed(hi, a)) for a, (lo, hi) in enumerate(sides)
                )
                for buffer, sides in zip(cotangent, self.problem.sides, strict=True)
            }
        )

    def targets(self, state: Sequence[Buffer], cotangent: Sequence[Buffer]) -> dict[str, Place]:
        """By name, where the cotangents of what a closure reads are summed."""
        own: dict[str, Place] = {x.name: c for x, c in zip(state, cotangent, strict=True)}
        return own | self.coefficients.gradients

    def pin(self, time: Node) -> tuple[list[Statement], list[Node]]:
        """Work out the values that the boundary gives its nodes, and read them."""
        pins, axes = self.buffers("pinned"), self.problem.space.axes
        return [e for axis in axes for e in self.closure(pins, time, axis, pins=True)], reads(pins)

    def unpin(self, cotangent: Sequence[Buffer], time: Node) -> list[Statement]:
        """Hand the cotangents of those nodes to the boundary's values, leaving zeros."""
        axes, targets = reversed(self.problem.space.axes), self.targets(cotangent, cotangent)
        edges = (edge for axis in axes for edge in self.closure(cotangent, time, axis, pins=True))
        return [transposed(edge, targets, self.coefficients.totals) for edge in edges]

    def unless_pinned(self, state: Sequence[Node], otherwise: Sequence[Node]) -> list[Node]:
        return list(map(self.problem.unless_pinned, self.fields, state, otherwise))

    def pull_back(
        self,
        outputs: Sequence[Node],
        cotangents: Sequence[Node],
        state: Sequence[Node],
        stages: Sequence[str] = ("",),
    ) -> tuple[list[Node], Sweep]:
        """The state's unfolded gradient, and the sweep, to be extended, for the coefficients'."""
        problem, scalars = self.problem, self.coefficients.totals
        fields = {
            x: b for stage in stages for x, b in self.coefficients.learned_fields(stage).items()
        }
        placed = any(node.op == "index" for node in problem.used)
        mirrored = not (_shifted(problem) or problem.closures or problem.transforms or placed)
        found = Pullback(outputs, cotangents, [*state, *scalars, *fields], by_parts=mirrored)
        stores: Stores = {b: read(b) + found.cells[x] for x, b in fields.items()}
        parts = [
            Total(i, sums[x]) for x, i in scalars.items() for sums in (found.cells, found.modes)
        ]
        totals = [total for total in parts if total.value is not ZERO]
        return [found.cells[x] for x in state], Sweep(stores, totals, around(self.ghosts))

    def adjoint(self, state: Sequence[Buffer], cotangent: Sequence[Node], time: Node) -> Adjoint:
        """Back through a tendency and its fill: statements, a sweep to extend, and the gradient."""
        coefficients = self.coefficients
        gradient, sweep = self.pull_back(self.tendency(state, time), cotangent, reads(state))
        first: list[Statement] = []
        if self.problem.short:
            first, sweep, gradient = folds.beforehand(self, state, time, sweep, gradient, cotangent)
        elif any(self.ghosts) or self.problem.closures:
            first, sweep, gradient = folds.afterwards(self, state, time, sweep, gradient)
        if any(name in coefficients.gradients for name in coefficients.series):
            first += sweep, *coefficients.scatter(time), *coefficients.clear(coefficients.series)
            sweep = self.sweep({})
        return coefficients.refresh(time) + first, sweep, gradient

    def gradient(self, name: str, total: Sequence[Node], frame: str = "0") -> Stores:
        """The stores that hand over a state's gradient, if it is wanted."""
        wanted = name in self.variant.gradients
        return assign(self.arrays(f"grad_{name}", frame), self.times_std(total)) if wanted else {}

    def reads_neighbours(self, values: Sequence[Node], state: Sequence[Buffer]) -> bool:
        reach = margins(values, self.inside)
        return any(reach.get(x, self.inside) != self.inside for x in reads(state))

    def head(self, residual: list[Node], frame: str = "0") -> tuple[Sweep, list[Node]]:
        """The sweep that turns `residual` into the call's result, and the residual's cotangent."""
        if self.task.reduction == Reduction.NONE:
            stores = {} if self.backward else assign(self.arrays("output", frame), residual)
            return self.sweep(stores), reads(self.arrays("seed", frame))
        each, share = self.task.reduction == Reduction.EACH, number("share")
        squares, cotangent = [], []
        for f, r in enumerate(residual):
            gain = number(f"gain{f}")
            weighted = r = fenced(gain * r)  # scaled first, or its square could leave float32
            if self.task.weighted:
                weight = read(Array("weight", f, frame))
                r = where(weight != 0, r, 0)
                weighted = weight * r
            squares.append(weighted * r + self._missing(f, frame))
            cotangent.append(
                2 * share * gain * (scalar(Array("seed", f)) if each else ONE) * weighted
            )
        totals = [
            Total(i, share * x) for i, x in enumerate(squares if each else [add_all(squares)])
        ]
        return self.sweep({}, totals), cotangent

    def _missing(self, field: int, frame: str) -> Node:
        """0, or NaN where a mask would hide a non-finite value that the stencils read."""
        if not self.task.weighted:
            return ZERO
        inputs = [read(Array("before", field, frame))]
        if self.task.steps and not self.problem.explicit:
            later = range(self.problem.scheme.span - 1)  # type: ignore[union-attr]
            inputs += [read(Array("after", field, f"{frame} + {j}" if j else frame)) for j in later]
        if field == 0:
            inputs += self.coefficients.fields(self.time(frame))
        return add_all(x - x for x in inputs)

    def watch(self, values: Sequence[Node], first: int = POLE) -> list[Total]:
        """The peaks of `values`, from a place among the peaks on."""
        self.peaks = max(self.peaks, first + len(values))
        return [Total(self.sums + first + i, x) for i, x in enumerate(values) if x is not ZERO]

    def outcome(self, end: list[Node], drift: list[Node], slope: Sequence[Node]) -> list[Total]:
        if not self.variant.watched:
            return []
        change, rate = (add_all(map(abs, x)) for x in (drift, slope))
        ended = substitute(self.problem.stiffness.outcome, self.state(end))
        return self.watch([*ended, change, number("dt") * rate], 0)

    def program(self, body: list[Statement]) -> Program:
        """`body`, between clearing and writing out the gradients of coefficient fields."""
        problem, coefficients = self.problem, self.coefficients
        clear = coefficients.clear(coefficients.steady + coefficients.series)
        body = [*clear, *body, *coefficients.write_gradients()]
        setup = [*coefficients.setup(), Sweep(self.zeroed, (), around(problem.corner_widths))]
        parts = problem.numbers, setup if self.zeroed else setup[:-1], body, self.sums, self.peaks
        relative = self.sums + Outcome._fields.index("detour") if self.variant.watched else 0
        return lower(Program(problem.shape, problem.periodic, *parts, relative), self.ghosts)
