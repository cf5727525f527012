"""From a plan to what back ends print: the statements that store values, and the halos."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from rplpo_fast.stencil.differences import Margin, Widths, around, margins, widest, widths_of
from rplpo_fast.stencil.edges import along
from rplpo_fast.stencil.fusion import fused
from rplpo_fast.stencil.ghosts import Side
from rplpo_fast.stencil.graph import CONDITIONS, ONE, Node, split_factor, substitute, walk
from rplpo_fast.stencil.program import (
    Action,
    Buffer,
    Edge,
    Fill,
    Fold,
    Loop,
    P,
    Place,
    Program,
    Statement,
    Sweep,
    Transform,
    When,
    changes,
    flatten,
    mapped,
    places,
    places_in,
    read,
    with_values,
    written,
)
from rplpo_fast.stencil.reuse import is_costly, worth_storing
from rplpo_fast.stencil.storage import shared_buffers


def lower(program: Program, ghosts: Widths) -> Program:
    """Hoist what depends on coefficients alone, store costly values, and size the halos.

    `ghosts` is how far cotangents run into the ghost cells.
    """
    return _Lowering(program, ghosts).lowered


class _Stored(NamedTuple):
    place: Buffer
    margin: Margin | None  # None if its ghost cells are filled, to any width
    sources: set[str]  # the places that it was computed from


class _Lowering:
    def __init__(self, program: Program, ghosts: Widths) -> None:
        self.shape, self.periodic, self.ghosts = program.shape, all(program.periodic), ghosts
        self.inside = self.room = around((0,) * len(program.shape))
        self.reach: defaultdict[str, Margin] = defaultdict(lambda: self.inside)
        changed = {place for action in flatten(program.body) for place in written(action)}
        prepared = (p for p in places(program.setup) if isinstance(p, Buffer))
        self.constants = {read(place) for place in prepared if place not in changed}
        self.hoisted: dict[tuple[Node, int | None], Buffer] = {}  # by value, and an edge's axis
        self.stored: dict[Node, _Stored] = {}  # what temporaries hold at this point
        self.temporaries: set[str] = set()
        body = self.block(program.body)
        self.stored, setup = {}, list(program.setup)
        for (node, axis), buffer in self.hoisted.items():
            reach = self.reach[buffer.name]
            if axis is None:
                setup += self.split(Sweep({buffer: node}, (), reach))
            else:
                setup.append(self.note_edge(Edge({read(buffer): node}, (), reach, axis)))
        for action in flatten(program.setup):
            if isinstance(action, Edge):
                self.note_edge(action)
            elif isinstance(action, Sweep):
                self.note_reach(action)
        setup, body = mapped(setup, self.widen), mapped(body, self.widen)
        if any(isinstance(action, Transform) for action in flatten(body)):
            setup, body = fused(setup, body)
        setup, body = self.share(setup), self.share(body)
        halo = widths_of(widest(self.room, *self.reach.values()))
        self.lowered = replace(program, setup=setup, body=body, halo=halo)

    def block(self, statements: Iterable[Statement]) -> list[Statement]:
        lowered: list[Statement] = []
        for statement in statements:
            match statement:
                case Sweep():
                    lowered += self.split(self.hoist(statement))
                case Edge():
                    lowered += [self.note_edge(self.hoist(statement))] if statement.values else []
                case Loop():
                    self.stored = {}
                    lowered.append(replace(statement, body=self.block(statement.body)))
                    self.stored = {}
                case When(condition, body, otherwise):
                    before, branches = self.stored, []
                    for branch in body, otherwise:
                        self.stored = dict(before)
                        branches.append(self.block(branch))
                    self.stored = before
                    lowered.append(When(condition, *branches))
                case _:
                    lowered.append(statement)
            changed = {place.name for action in flatten([statement]) for place in written(action)}
            self.stored = {n: s for n, s in self.stored.items() if not s.sources & changed}
        return lowered

    def hoist(self, work: P) -> P:
        """Read from the setup whatever no stage changes, such as a forcing or a bed's slope."""
        fixed = set(self.constants)
        used: list[Node] = []
        for node in walk(work.values):
            leaf = node.op in ("index", "mode") or (node.uniform and not changes(node))
            if all(arg in fixed for arg in node.args) if node.args else leaf:
                fixed.add(node)
            else:
                used += node.args
        reads, axis = {}, work.axis if isinstance(work, Edge) else None
        for node in used + work.values:
            worth = split_factor(node)[1].args if axis is None else is_costly(node)
            if node in fixed and node.op not in CONDITIONS and worth:
                # A multiplier's table also serves its transpose, which differs by a factor.
                factor, table = split_factor(node) if node.spectral else (ONE, node)
                fresh = Buffer(f"fixed{len(self.hoisted)}", part=0 if node.spectral else None)
                reads[node] = factor * read(self.hoisted.setdefault((table, axis), fresh))
        return with_values(work, substitute(work.values, reads))

    def split(self, sweep: Sweep) -> list[Statement]:
        """`sweep`, after the statements that store what it cannot recompute, innermost first."""
        statements: list[Statement] = []
        while True:
            needed = margins(sweep.values, sweep.margin)
            reads = {
                node: read(held.place)
                for node, margin in needed.items()
                if (held := self.stored.get(node))
                and (held.margin is None or widest(held.margin, margin) == held.margin)
            }
            if reads:
                sweep = with_values(sweep, substitute(sweep.values, reads))
            elif nodes := worth_storing(sweep.values):
                statements += self.store(nodes, needed)
            else:
                return statements + self.sweeps(sweep)

    def store(self, nodes: Sequence[Node], needed: dict[Node, Margin]) -> list[Statement]:
        operands = [node for node in nodes if node.op not in ("fft", "ifft")]
        # On a periodic grid, wrapping costs less than computing the margin.
        margin = widest(self.inside, *(needed[node] for node in operands if not self.periodic))
        stores: defaultdict[Margin, dict[Place, Node]] = defaultdict(dict)
        after: list[Statement] = []
        for node in operands:
            stores[margin][self.hold(node, self.temporary(), None if self.periodic else margin)] = (
                node
            )
        if operands and self.periodic:
            wrap = ((Side("wrap"),) * 2,) * len(self.shape)
            after.append(Fill({self.stored[node].place: wrap for node in operands}))
        for node in nodes:
            if node.op == "ifft":
                after += self.inverse(node, stores[self.inside])
            elif node.op == "fft" and node not in self.stored:
                folds = node.data[0].ghosts
                after += self.forward(node, stores[around(self.ghosts) if folds else self.inside])
        first = [s for m, values in stores.items() for s in self.sweeps(Sweep(values, (), m))]
        return [*first, *after]

    def forward(self, node: Node, stores: dict[Place, Node]) -> list[Statement]:
        (operand,), ((basis, folds), _) = node.args, node.data
        if operand.op == "read" and isinstance(operand.data[0], Buffer) and not folds:
            field = operand.data[0]
        else:
            field = self.temporary()
            stores[field] = operand
        spectrum = self.temporary()
        for part, place in zip(node.data[0].forward(operand).parts, spectrum.parts(), strict=True):
            self.hold(part, place, None)
        fold = [Fold({field: basis.sides()}, self.ghosts)] if folds else []
        return [*fold, Transform(field, spectrum, basis, inverse=False)]

    def inverse(self, node: Node, stores: dict[Place, Node]) -> list[Statement]:
        (basis, mirrored), spectrum = node.data, self.temporary()
        stores.update(zip(spectrum.parts(), node.args, strict=True))
        field = self.hold(node, self.temporary(), None)
        return [Transform(field, spectrum, basis, True), Fill({field: basis.sides(mirrored)})]

    def temporary(self) -> Buffer:
        name = f"value{len(self.temporaries)}"
        self.temporaries.add(name)
        return Buffer(name)

    def hold(self, node: Node, place: Buffer, margin: Margin | None) -> Buffer:
        self.stored[node] = _Stored(place, margin, {p.name for p in places_in([node])})
        return place

    def sweeps(self, sweep: Sweep) -> list[Statement]:
        """Its work on the cells, and that on the modes."""
        parts: list[Statement] = []
        for spectral in False, True:
            stores = {p: v for p, v in sweep.stores.items() if read(p).spectral == spectral}
            totals = [total for total in sweep.totals if total.value.spectral == spectral]
            part = Sweep(stores, totals, self.inside if spectral else sweep.margin, spectral)
            parts += [self.note_reach(part)] if part.values else []
        return parts

    def note_reach(self, work: P) -> P:
        needed = margins(work.values, work.margin)
        touched = [(node.data[0], m) for node, m in needed.items() if node.op == "read"]
        for place, margin in touched + [(place, work.margin) for place in written(work)]:
            self.reach[place.name] = widest(margin, self.reach[place.name])
        return work

    def note_edge(self, edge: Edge) -> Edge:
        """The halo holds the ghost cells, and keeps waves of rows away from their sources."""
        size, depth = self.shape[edge.axis], 1
        for node in walk([*edge.values, *edge.stores]):
            if node.op == "read":
                place, offset = node.data[0], node.data[1] or (0,) * len(self.shape)
                reach = [(lo - k, hi + k) for (lo, hi), k in zip(edge.margin, offset, strict=True)]
                cell = offset[edge.axis]
                reach[edge.axis] = -cell, cell + 1 - size
                if isinstance(place, Buffer):
                    self.reach[place.name] = widest(tuple(reach), self.reach[place.name])
                depth = max(depth, min(cell + 1, size - cell))
        self.room = widest(self.room, around(along(edge.axis, depth, len(self.shape))))
        return edge

    def widen(self, action: Action) -> Action:
        """Give a fill the width to which its buffers are read."""
        if not isinstance(action, Fill):
            return action
        reaches = {buffer: self.reach[buffer.name] for buffer in action.buffers}
        needed = {b: sides for b, sides in action.buffers.items() if reaches[b] != self.inside}
        return replace(action, buffers=needed, widths=widths_of(widest(*reaches.values())))

    def share(self, statements: list[Statement]) -> list[Statement]:
        return mapped(
            statements, shared_buffers(list(flatten(statements)), self.temporaries).__getitem__
        )
