"""Where a program finds each coefficient, and where it sums their gradients."""

from dataclasses import replace

from rplpo_fast.plans.problem import Problem
from rplpo_fast.plans.tasks import Kind, Variant
from rplpo_fast.stencil.differences import Widths, around
from rplpo_fast.stencil.edges import lines, transposed
from rplpo_fast.stencil.graph import ZERO, Node, fenced, number, substitute, where
from rplpo_fast.stencil.program import (
    Array,
    Buffer,
    Edge,
    Fill,
    Fold,
    Place,
    Statement,
    Sweep,
    knot,
    read,
    scalar,
)

BEYOND = 1e-3  # of a series' first or last interval, which rounding may take a time into


class Coefficients:
    """A field is copied to a buffer, to give it ghost cells: once, or for a series at each stage.

    A side's values are read where they lie, by the closures alone.
    """

    def __init__(
        self, problem: Problem, variant: Variant, ghosts: Widths, first_total: int
    ) -> None:
        self.problem, self.ghosts, self.inside = problem, ghosts, around((0,) * problem.ndim)
        self.sides = problem.coefficient_sides
        names = problem.coefficient_names
        self.kinds = dict(zip(names, variant.kinds, strict=True))
        self.side_axes = dict(zip(names, problem.side_axes, strict=True))
        learned = [name for name in names if name in variant.gradients]
        scalars = [name for name in learned if self.kinds[name] == Kind.SCALAR]
        self.totals = {scalar(Array(name)): first_total + i for i, name in enumerate(scalars)}
        # By name, the place that sums the gradient of each one that is learned cell by cell.
        self.gradients: dict[str, Place] = {
            name: (Buffer if self.side_axes[name] is None else Array)(f"grad_{name}")
            for name in learned
            if name not in scalars
        }
        used = [name for name in names if name in problem.used_names]
        copied = [name for name in used if self.side_axes[name] is None]
        self.steady = [name for name in copied if self.kinds[name] == Kind.FIELD]
        series = [name for name in copied if self.kinds[name] == Kind.FIELD_SERIES]
        widened = variant.gradients and any(ghosts) and not problem.short
        # A forcing needs no ghost cells, so each sweep interpolates it where it lies.
        self.in_place = [x for x in series if x in problem.local and not (widened or x in learned)]
        self.series = [name for name in series if name not in self.in_place]
        self.closures = dict(zip(names, problem.continuations, strict=False))
        self.timed = any(map(self.is_series, used))

    def is_series(self, name: str) -> bool:
        return self.kinds.get(name) in (Kind.SCALAR_SERIES, Kind.FIELD_SERIES)

    def values(self, time: Node, stage: str = "") -> dict[Node, Node]:
        """`stage` tells apart the buffers of series that are wanted at several times at once."""
        return {
            symbol: self._value(symbol.data, time, stage) for symbol in self.problem.coefficients
        }

    def _value(self, name: str, time: Node, stage: str) -> Node:
        kind, axis = self.kinds[name], self.side_axes[name]
        if kind == Kind.ABSENT:
            return ZERO
        if kind in (Kind.NUMBER, Kind.SCALAR):
            return fenced(number(name) if kind == Kind.NUMBER else scalar(Array(name)))
        if kind == Kind.SCALAR_SERIES:
            return fenced(sum((w * scalar(place) for w, place in self._around(name, time)), ZERO))
        if name in self.in_place:
            return self._between(name, time)
        if axis is None:
            return read(Buffer(name + stage * (kind == Kind.FIELD_SERIES)))
        padding = tuple(r * (a < axis) for a, r in enumerate(self.problem.corner_widths))
        return (
            read(Array(name), padding) if kind == Kind.FIELD else self._between(name, time, padding)
        )

    def fields(self, time: Node) -> list[Node]:
        return [self._value(name, time, "") for name in self.steady + self.series + self.in_place]

    def clock(self) -> Node:
        return self._value("clock", ZERO, "")

    def _around(self, name: str, time: Node) -> list[tuple[Node, Array]]:
        """The two values of a series around `time`, each after its weight."""
        first = knot(f"{name}_times", number(name), time)
        start, end = (scalar(Array(f"{name}_times", i)) for i in (first, first + 1))
        share = (time - start) / (end - start)
        share = where((share > -BEYOND) & (share < 1 + BEYOND), share, float("nan"))
        return [(1 - share, Array(name, first)), (share, Array(name, first + 1))]

    def _between(self, name: str, time: Node, offset: tuple[int, ...] = ()) -> Node:
        (_, first), (share, second) = self._around(name, time)
        return read(first, offset) + share * (read(second, offset) - read(first, offset))

    def learned_fields(self, stage: str = "") -> dict[Node, Buffer]:
        """Each that the tendency reads, and the buffer that sums its gradient."""
        names = [*self.steady, *self.series]
        stages = {
            name: name + stage * (name in self.series) for name in names if name in self.gradients
        }
        return {read(Buffer(own)): Buffer(f"grad_{own}") for own in stages.values()}

    def _edges(self, name: str, stage: str, axis: int, widths: Widths) -> list[Edge]:
        buffer, own = Buffer(name + stage), self.closures.get(name, ())
        given = {self.problem.fields[0]: read(buffer)}
        return [
            closure.edge([buffer], substitute(closure.values, given), lines(axis, widths))
            for closure in own
            if closure.axis == axis
        ]

    def _copy(self, values: dict[str, Node], stage: str = "") -> list[Statement]:
        buffers = [Buffer(name + stage) for name in values]
        sweep = Sweep(dict(zip(buffers, values.values(), strict=True)), (), self.inside)
        fill = Fill(dict.fromkeys(buffers, self.sides))
        if not any(map(self.closures.get, values)):
            return [sweep, fill] if values else []
        statements: list[Statement] = [sweep]
        for axis in self.problem.space.axes:
            statements.append(replace(fill, axes=[axis]))
            for name in values:
                statements += self._edges(name, stage, axis, self.problem.radius)
        return statements

    def setup(self) -> list[Statement]:
        return self._copy({name: read(Array(name)) for name in self.steady})

    def refresh(self, time: Node, stage: str = "") -> list[Statement]:
        """Bring the series' buffers to `time`."""
        return self._copy({name: self._between(name, time) for name in self.series}, stage)

    def clear(self, names: list[str], stage: str = "") -> list[Statement]:
        sums = [Buffer(f"grad_{name}{stage}") for name in names if name in self.gradients]
        return [Sweep(dict.fromkeys(sums, ZERO), (), around(self.ghosts))]

    def _folded(self, names: list[str], stage: str) -> tuple[list[Statement], dict[str, Node]]:
        sums = {name: Buffer(f"grad_{name}{stage}") for name in names if name in self.gradients}
        fold = Fold(dict.fromkeys(sums.values(), self.sides), self.ghosts)
        statements: list[Statement] = [fold] if sums and any(self.ghosts) else []
        if any(map(self.closures.get, sums)):
            statements = []
            for axis in reversed(self.problem.space.axes):
                for name, total in sums.items():
                    edges = self._edges(name, stage, axis, self.ghosts)
                    statements += (transposed(edge, {name + stage: total}) for edge in edges)
                statements.append(replace(fold, axes=[axis]))
        return statements, {name: read(total) for name, total in sums.items()}

    def scatter(self, time: Node, stage: str = "") -> list[Statement]:
        """Add the gradients of the series' buffers to those of the values around `time`."""
        fold, sums = self._folded(self.series, stage)
        stores: dict[Place, Node] = {}
        for name, total in sums.items():
            for weight, place in self._around(name, time):
                target = place._replace(name=f"grad_{name}")
                stores[target] = read(target) + weight * total
        return [*fold, Sweep(stores, (), self.inside)]

    def write_gradients(self) -> list[Statement]:
        fold, sums = self._folded(self.steady, "")
        return [
            *fold,
            Sweep({Array(f"grad_{name}"): x for name, x in sums.items()}, (), self.inside),
        ]
