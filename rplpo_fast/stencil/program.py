"""What a back end runs for each sample: sweeps over the grid, ghost cells, transforms and loops.

Strings here are integer expressions that read the same in C++ and Python. They use the loop
variables `t` (frame) and `n` (substep), and the counts `frames` and `substeps`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, TypeVar

from rplpo_fast.stencil.differences import Margin, Widths, around, margins, widest, widths_of
from rplpo_fast.stencil.fourier import Basis
from rplpo_fast.stencil.ghosts import Sides
from rplpo_fast.stencil.graph import Node, number, walk

READS = ("read", "amplitude")


class Buffer(NamedTuple):
    """One field of a sample's scratch, with room for ghost cells, in one of `depth` slots."""

    name: str
    slot: str = "0"
    depth: str = "1"
    part: int | None = None  # if it holds a spectrum: 0 for the real part, 1 for the imaginary

    def parts(self) -> list[Buffer]:
        return [self._replace(part=part) for part in (0, 1)]


class Array(NamedTuple):
    """One field of a caller's (batch, time, field, *grid) tensor, `frame` after the sample's."""

    name: str
    field: int | Node = 0  # a uniform node may choose it
    frame: str = "0"


Place = Buffer | Array


def read(place: Place, offset: tuple[int, ...] = ()) -> Node:
    """The value of `place` in each cell, or `offset` cells away."""
    spectral = isinstance(place, Buffer) and place.part is not None
    return Node(READS[spectral], data=(place, offset if any(offset) else ()))


def scalar(array: Array) -> Node:
    """An array's one value for the sample."""
    return Node("scalar", data=array)


def counter(text: str) -> Node:
    """An integer expression as a number. It may also use `start`, the sample's first frame."""
    return Node("counter", data=text)


def knot(times: str, count: Node, time: Node) -> Node:
    """Which of the intervals between an array's `count` rising values holds `time`."""
    return Node("knot", (count, time), Array(times))


def place_of(node: Node) -> Place | None:
    return (
        node.data[0] if node.op in READS else node.data if node.op in ("scalar", "knot") else None
    )


def changes(node: Node) -> bool:
    """Whether a leaf may have another value at each stage, though nothing is stored to it."""
    return node.op == "counter" or isinstance(getattr(place_of(node), "field", 0), Node)


class Total(NamedTuple):
    """A value to reduce over the cells, or the modes, into the program's total of an index."""

    index: int  # type: ignore[assignment]
    value: Node


@dataclass(frozen=True, eq=False)
class Sweep:
    """Store values, and reduce others, in every cell out to `margin`, or in every mode.

    A cell's reads come before its stores. No place that is stored is also read at an offset.
    A sweep with a margin touches no array, except through `scalar`.
    """

    stores: dict[Place, Node]
    totals: Sequence[Total]
    margin: Margin
    spectral: bool = False  # lowering parts the modes' work from the cells'

    @property
    def values(self) -> list[Node]:
        return [*self.stores.values(), *(total.value for total in self.totals)]

    def storing(self, stores: dict[Place, Node], totals: Sequence[Total] = ()) -> Sweep:
        return replace(self, stores=self.stores | stores, totals=[*self.totals, *totals])


@dataclass(frozen=True, eq=False)
class Edge:
    """A sweep over the lines along `axis`, out to `margin` on the other axes.

    Its reads have offsets from a line's first cell, and it stores to the reads that are its keys.
    """

    stores: dict[Node, Node]
    totals: Sequence[Total]
    margin: Margin
    axis: int

    @property
    def values(self) -> list[Node]:
        return [*self.stores.values(), *(total.value for total in self.totals)]


@dataclass(frozen=True, eq=False)
class Fill:
    """Reflect ghost cells out to `widths`, first axis first, each pass covering earlier ghosts."""

    buffers: dict[Buffer, Sides]
    widths: Widths = ()  # lowering works them out
    axes: Sequence[int] = range(3)

    @property
    def values(self) -> list[Node]:
        sides = [side for sides in self.buffers.values() for pair in sides for side in pair]
        return [number(side.offset) for side in sides if side.offset]


@dataclass(frozen=True, eq=False)
class Fold:
    """The transpose of a fill: add ghost cells onto their sources, last axis first."""

    buffers: dict[Buffer, Sides]
    widths: Widths
    axes: Sequence[int] = range(3)


@dataclass(frozen=True, eq=False)
class Transform:
    """The Fourier transform from a field to a spectrum, or the inverse, unnormalised."""

    field: Buffer
    spectrum: Buffer
    basis: Basis
    inverse: bool


@dataclass(frozen=True, eq=False)
class Loop:
    variable: str
    count: str
    body: list[Statement]
    reverse: bool = False


@dataclass(frozen=True, eq=False)
class When:
    condition: str
    body: list[Statement]
    otherwise: list[Statement] = field(default_factory=list)


Action = Sweep | Edge | Fill | Fold | Transform
Statement = Action | Loop | When


P = TypeVar("P", Sweep, Edge)


def with_values(work: P, values: Sequence[Node]) -> P:
    stores = dict(zip(work.stores, values, strict=False))
    totals = zip(work.totals, values[len(stores) :], strict=True)
    return replace(work, stores=stores, totals=[Total(i, value) for (i, _), value in totals])  # type: ignore[arg-type]


def mapped(statements: Iterable[Statement], new: Callable[[Action], Action]) -> list[Statement]:
    def visit(statement: Statement) -> Statement:
        match statement:
            case Loop():
                return replace(statement, body=mapped(statement.body, new))
            case When(condition, body, otherwise):
                return When(condition, mapped(body, new), mapped(otherwise, new))
        return new(statement)

    return list(map(visit, statements))


def flatten(statements: Iterable[Statement]) -> Iterator[Action]:
    for statement in statements:
        match statement:
            case Loop():
                yield from flatten(statement.body)
            case When():
                yield from flatten(statement.body + statement.otherwise)
            case _:
                yield statement


def written(action: Action) -> list[Place]:
    match action:
        case Sweep():
            return list(action.stores)
        case Edge():
            return [target.data[0] for target in action.stores]
        case Transform():
            return [action.field if action.inverse else action.spectrum]
    return list(action.buffers)


def places_in(values: Iterable[Node]) -> list[Place]:
    found = [place for node in walk(values) if (place := place_of(node))]
    choices = [p.field for p in found if isinstance(p, Array) and isinstance(p.field, Node)]
    return found + places_in(choices) if choices else found


def places(statements: Iterable[Statement]) -> list[Place]:
    """Everything that `statements` read or write, in a fixed order."""
    found: list[Place] = []
    for action in flatten(statements):
        if isinstance(action, Transform):
            found += action.field, action.spectrum
        else:
            found += places_in(getattr(action, "values", ())) + written(action)
    return list(dict.fromkeys(found))


@dataclass(frozen=True, eq=False)
class Program:
    """The work for one sample. `setup` need not rerun for a sample that shares its arrays."""

    shape: tuple[int, ...]
    periodic: tuple[bool, ...]
    numbers: tuple[str, ...]  # the names of the float64 inputs, in the order they arrive
    setup: list[Statement]
    body: list[Statement]
    sums: int = 0  # the first totals
    peaks: int = 0  # the others, each the largest finite size that its values had
    relative: int = 0  # a total that is divided, in each sample, by the one before it; 0 for none
    halo: Widths = ()  # room around every buffer; lowering works it out

    @property
    def totals(self) -> int:
        return self.sums + self.peaks

    @cached_property
    def actions(self) -> list[Action]:
        return list(flatten(self.setup + self.body))

    @cached_property
    def places(self) -> list[Place]:
        return places(self.actions)

    @cached_property
    def arrays(self) -> list[str]:
        return list(dict.fromkeys(p.name for p in self.places if isinstance(p, Array)))

    @cached_property
    def sweeps(self) -> list[Sweep]:
        return [action for action in self.actions if isinstance(action, Sweep)]

    @cached_property
    def basis(self) -> Basis | None:
        """That of any of the transforms, which share their period."""
        return next((a.basis for a in self.actions if isinstance(a, Transform)), None)

    @cached_property
    def reach(self) -> Widths:
        """How far from a cell any one sweep reads."""
        here = around((0,) * len(self.shape))
        needed = margins([value for sweep in self.sweeps for value in sweep.values], here)
        return widths_of(widest(here, *needed.values()))

    @cached_property
    def gridded(self) -> set[str]:
        """The arrays that sweeps read or write in each cell."""
        nodes = walk(value for sweep in self.sweeps for value in sweep.values)
        touched = [node.data[0] for node in nodes if node.op == "read"]
        touched += [place for sweep in self.sweeps for place in sweep.stores]
        return {place.name for place in touched if isinstance(place, Array)}

    @cached_property
    def stacks(self) -> dict[str, list[str]]:
        """The names of the buffers of each depth. Scratch holds them stack by stack, by slot."""
        stacks: dict[str, list[str]] = {"1": [], "2": [], "substeps": []}
        for place in self.places:
            if isinstance(place, Buffer) and place.name not in stacks[place.depth]:
                stacks[place.depth].append(place.name)
        return stacks

    def scratch_fields(self, substeps: int) -> int:
        single, double, taped = map(len, self.stacks.values())
        return single + 2 * double + substeps * taped

    def position(self, buffer: Buffer) -> tuple[str, int]:
        """Which field of the scratch a buffer is: where its slot starts, and its place in it."""
        single, double, _ = map(len, self.stacks.values())
        start = {"1": 0, "2": single, "substeps": single + 2 * double}[buffer.depth]
        stack = self.stacks[buffer.depth]
        slot = "0" if buffer.depth == "1" else f"{start} + ({buffer.slot}) * {len(stack)}"
        return slot, stack.index(buffer.name)
