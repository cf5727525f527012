"""From a plan to what back ends print: what is stored rather than recomputed, and how widely."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from rplpo_fast.stencil.differences import Margin, margins, tap_terms, weighted_sum, widest
from rplpo_fast.stencil.ghosts import Side
from rplpo_fast.stencil.graph import CONDITIONS, Node, Taps, split_factor, substitute, walk
from rplpo_fast.stencil.program import (
    Buffer,
    Fill,
    Loop,
    Place,
    Program,
    Statement,
    Sweep,
    Transform,
    When,
    flatten,
    places,
    read,
)

# In additions. A stencil costs two for each tap: its load, and its arithmetic.
COSTS = {"div": 6, "sqrt": 8, "exp": 20, "log": 20, "sin": 20, "cos": 20, "tanh": 20, "pow": 40}
# A stencil's operand is stored once recomputing it at the neighbours would cost more than this.
RECOMPUTE_LIMIT = 36


def lower(program: Program, periodic: bool) -> Program:
    """Hoist what depends on coefficients alone, store costly operands, and size the halos."""
    return _Lowering(program, periodic).lowered


def expand(roots: Sequence[Node], shift: tuple[int, ...]) -> list[Node]:
    """`roots`, `shift` cells away, with their stencils spelled out as reads at offsets."""
    uses = Counter(arg for node in walk(roots) for arg in node.args)

    @cache
    def at(node: Node, shift: tuple[int, ...]) -> Node:
        if node.uniform:
            return node
        if node.op == "read":
            return read(node.data[0], shift)
        if taps_of(node):
            return weighted_sum(terms(node, shift))
        return Node(node.op, tuple([at(arg, shift) for arg in node.args]))

    @cache
    def taps_of(node: Node) -> Taps | None:
        """The taps of a stencil, or of a sum of like ones, which can share their weights."""
        if node.op in ("add", "sub") and taps_of(node.args[0]) == taps_of(node.args[1]):
            return taps_of(node.args[0]) if all(uses[arg] == 1 for arg in node.args) else None
        return node.data[1] if node.op == "stencil" else None

    def terms(node: Node, shift: tuple[int, ...]) -> list[tuple[float, Node]]:
        if node.op != "stencil":
            pairs = zip(*(terms(arg, shift) for arg in node.args), strict=True)
            return [(w, Node(node.op, (a, b))) for (w, a), (_, b) in pairs]
        axis, taps = node.data
        low, high = shift[:axis], shift[axis + 1 :]
        return tap_terms(taps, lambda k: at(node.args[0], (*low, shift[axis] + k, *high)))

    return [at(root, shift) for root in roots]


def _cost(root: Node) -> int:
    return sum(
        2 * len(node.data[1]) if node.op == "stencil" else COSTS.get(node.op, 1)
        for node in walk([root])
        if node.args and not node.uniform
    )


def _to_store(roots: Sequence[Node]) -> list[Node]:
    """The innermost transforms, and stencil operands that cost too much to recompute."""
    nodes = walk(roots)
    neighbours: Counter[Node] = Counter()
    for node in nodes:
        if node.op == "stencil":
            neighbours[node.args[0]] += len(node.data[1]) - 1
    found: list[Node] = []
    waiting: set[Node] = set()  # what needs a stored value first
    for node in nodes:
        if any(arg in waiting for arg in node.args):
            waiting.add(node)
        elif node.op == "hartley" or (
            neighbours[node] and neighbours[node] * _cost(node) > RECOMPUTE_LIMIT
        ):
            found.append(node)
            waiting.add(node)
    return found


def _with_values(sweep: Sweep, values: Sequence[Node]) -> Sweep:
    stores = dict(zip(sweep.stores, values, strict=False))
    totals = dict(zip(sweep.totals, values[len(stores) :], strict=True))
    return Sweep(stores, totals, sweep.margin)


class _Lowering:
    def __init__(self, program: Program, periodic: bool) -> None:
        self.periodic = periodic
        self.none = (0,) * len(program.shape)
        self.reach: dict[str, Margin] = {}
        self.constants = {read(p) for p in places(program.setup) if isinstance(p, Buffer)}
        self.hoisted: dict[Node, Buffer] = {}
        body = self.block(program.body)
        setup = list(program.setup)
        for node, buffer in self.hoisted.items():
            setup += self.split(Sweep({buffer: node}, {}, self.reach[buffer.name]))
        halo = widest(self.none, *self.reach.values())
        self.lowered = replace(program, setup=self.widen(setup), body=self.widen(body), halo=halo)

    def block(self, statements: list[Statement]) -> list[Statement]:
        lowered: list[Statement] = []
        for statement in statements:
            match statement:
                case Sweep():
                    lowered += self.split(self.hoist(statement)) if statement.values else []
                case Loop():
                    lowered.append(replace(statement, body=self.block(statement.body)))
                case When(condition, body, otherwise):
                    lowered.append(When(condition, self.block(body), self.block(otherwise)))
                case _:
                    lowered.append(statement)
        return lowered

    def hoist(self, sweep: Sweep) -> Sweep:
        """Read from the setup whatever no stage changes, such as a forcing or a bed's slope."""
        fixed = set(self.constants)
        used: list[Node] = []
        for node in walk(sweep.values):
            if node.uniform or (node.args and all(arg in fixed for arg in node.args)):
                fixed.add(node)
            elif node not in fixed:
                used += node.args
        reads = {}
        for node in used + sweep.values:
            if node in fixed and node.op not in CONDITIONS and split_factor(node)[1].args:
                buffer = self.hoisted.setdefault(node, Buffer(f"fixed{len(self.hoisted)}"))
                reads[node] = read(buffer)
        return _with_values(sweep, substitute(sweep.values, reads))

    def split(self, sweep: Sweep, level: int = 0) -> list[Statement]:
        """`sweep`, after the statements that store what it cannot recompute, innermost first."""
        nodes = _to_store(sweep.values)
        if not nodes:
            return [self.note_reach(sweep)]
        stored = {node: Buffer(f"operand{level}_{i}") for i, node in enumerate(nodes)}
        stores: dict[Place, Node] = {}
        after: list[Statement] = []
        for node, buffer in stored.items():
            if node.op == "hartley":
                pair = (buffer, Buffer(f"spare{len(stores)}"))[:: -1 if len(self.none) % 2 else 1]
                stores[pair[0]] = node.args[0]
                after.append(Transform((pair[0], pair[1])))
            else:
                stores[buffer] = node
        if self.periodic:  # wrapping costs less than computing the margin
            margin, wrap = self.none, ((Side("wrap"),) * 2,) * len(self.none)
            after.append(Fill(dict.fromkeys(stored.values(), wrap)))
        else:
            needed = margins(sweep.values, sweep.margin)
            margin = widest(*(needed[node] for node in nodes))
        rest = substitute(sweep.values, {node: read(buffer) for node, buffer in stored.items()})
        first = self.note_reach(Sweep(stores, {}, margin))
        return [first, *after, *self.split(_with_values(sweep, rest), level + 1)]

    def note_reach(self, sweep: Sweep) -> Sweep:
        needed = margins(sweep.values, sweep.margin)
        touched = [(node.data[0], m) for node, m in needed.items() if node.op == "read"]
        for place, margin in touched + [(place, sweep.margin) for place in sweep.stores]:
            self.reach[place.name] = widest(margin, self.reach.get(place.name, margin))
        return sweep

    def widen(self, statements: list[Statement]) -> list[Statement]:
        """Give each fill the width to which its buffers are read."""
        for fill in flatten(statements):
            if isinstance(fill, Fill):
                reaches = {
                    buffer: self.reach.get(buffer.name, self.none) for buffer in fill.buffers
                }
                fill.widths = widest(self.none, *reaches.values())
                needed = {b: sides for b, sides in fill.buffers.items() if any(reaches[b])}
                fill.buffers = needed or fill.buffers
        return statements
