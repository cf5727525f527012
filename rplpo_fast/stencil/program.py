"""What a back end runs for each sample: sweeps over the grid, ghost-cell updates and loops.

Strings here are integer expressions that read the same in C++ and Python. They use the loop
variables `t` (frame) and `n` (substep), and the counts `frames` and `substeps`.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from rplpo_fast.stencil.differences import Margin, margins, widest
from rplpo_fast.stencil.ghosts import Sides
from rplpo_fast.stencil.graph import Node, number, walk


class Buffer(NamedTuple):
    """One field of a sample's scratch, with room for ghost cells, in one of `depth` slots."""

    name: str
    slot: str = "0"
    depth: str = "1"


class Array(NamedTuple):
    """One field of a caller's (batch, time, field, *grid) tensor, `frame` after the sample's."""

    name: str
    field: int = 0
    frame: str = "0"


Place = Buffer | Array


def read(place: Place, offset: tuple[int, ...] = ()) -> Node:
    """The value of `place` in each cell, or `offset` cells away (buffers only)."""
    return Node("read", data=(place, offset if any(offset) else ()))


def scalar(array: Array) -> Node:
    """An array's one value for the sample."""
    return Node("scalar", data=array)


@dataclass(frozen=True, eq=False)
class Sweep:
    """Store values, and reduce others into numbered totals, in every cell out to `margin`.

    A cell's reads come before its stores. No place that is stored is also read at an offset.
    A sweep with a margin touches no array, except through `scalar`.
    """

    stores: dict[Place, Node]
    totals: dict[int, Node]
    margin: Margin

    @property
    def values(self) -> list[Node]:
        return [*self.stores.values(), *self.totals.values()]

    def storing(self, stores: dict[Place, Node]) -> Sweep:
        return Sweep(self.stores | stores, self.totals, self.margin)


@dataclass(eq=False)
class Fill:
    """Set ghost cells out to `widths`, first axis first, each pass covering earlier ghosts."""

    buffers: dict[Buffer, Sides]
    widths: Margin = ()  # lowering works them out

    @property
    def values(self) -> list[Node]:
        sides = [side for sides in self.buffers.values() for pair in sides for side in pair]
        return [number(side.offset) for side in sides if side.offset]


@dataclass(frozen=True, eq=False)
class Fold:
    """The transpose of a fill: add ghost cells onto their sources, last axis first."""

    buffers: dict[Buffer, Sides]
    widths: Margin


@dataclass(frozen=True, eq=False)
class Transform:
    """The Hartley transform along every axis, back and forth between two buffers. CPU only."""

    buffers: tuple[Buffer, Buffer]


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
    otherwise: list[Statement]


Statement = Sweep | Fill | Fold | Transform | Loop | When


def flatten(statements: Iterable[Statement]) -> Iterator[Sweep | Fill | Fold | Transform]:
    for statement in statements:
        match statement:
            case Loop():
                yield from flatten(statement.body)
            case When():
                yield from flatten(statement.body + statement.otherwise)
            case _:
                yield statement


def places(statements: Iterable[Statement]) -> list[Place]:
    """Everything that `statements` read or write, in a fixed order."""
    found: list[Place] = []
    for statement in flatten(statements):
        if not isinstance(statement, Sweep):
            found += statement.buffers
            continue
        for node in walk(statement.values):
            if node.op in ("read", "scalar"):
                found.append(node.data[0] if node.op == "read" else node.data)
        found += statement.stores
    return list(dict.fromkeys(found))


@dataclass(frozen=True, eq=False)
class Program:
    """The work for one sample. `setup` need not rerun for a sample that shares its arrays."""

    shape: tuple[int, ...]
    numbers: tuple[str, ...]  # the names of the float64 inputs, in the order they arrive
    setup: list[Statement]
    body: list[Statement]
    totals: int = 0
    reduction: Literal["sum", "max"] = "sum"  # "max" starts from 0 and passes over NaN
    halo: Margin = ()  # room around every buffer; lowering works it out

    @cached_property
    def places(self) -> list[Place]:
        return places(self.setup + self.body)

    @cached_property
    def arrays(self) -> list[str]:
        return list(dict.fromkeys(p.name for p in self.places if isinstance(p, Array)))

    @cached_property
    def sweeps(self) -> list[Sweep]:
        return [s for s in flatten(self.setup + self.body) if isinstance(s, Sweep)]

    @cached_property
    def reach(self) -> Margin:
        """How far from a cell any one sweep reads."""
        here = (0,) * len(self.shape)
        return widest(here, *margins([v for s in self.sweeps for v in s.values], here).values())

    @cached_property
    def gridded(self) -> set[str]:
        """The arrays that hold a value for each cell, not one for each sample."""
        nodes = walk(value for sweep in self.sweeps for value in sweep.values)
        return set(self.arrays) - {node.data.name for node in nodes if node.op == "scalar"}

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
