"""Which values to store rather than recompute, and which of them can share a buffer."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import count

from rplpo_fast.stencil.graph import CONDITIONS, Node, dependents, substitute, walk
from rplpo_fast.stencil.operations import OPERATIONS
from rplpo_fast.stencil.program import (
    READS,
    Action,
    Array,
    Buffer,
    Edge,
    Place,
    Sweep,
    Transform,
    place_of,
    places,
    read,
    with_values,
)

# A value is stored once recomputing it would cost more than this many additions.
RECOMPUTE_LIMIT = 36


def _cost(nodes: Iterable[Node]) -> int:
    """A stencil costs two for each tap: its load, and its arithmetic."""
    return sum(
        2 * len(node.data[1]) if node.op == "stencil" else OPERATIONS[node.op].cost
        for node in nodes
        if node.args and not node.uniform
    )


def is_costly(node: Node) -> bool:
    """Whether even one recomputation costs more than a load that is not in a row."""
    return not node.spectral and 2 * _cost(walk([node])) > RECOMPUTE_LIMIT


def worth_storing(roots: Sequence[Node]) -> list[Node]:
    """The innermost transforms, and stencil operands that cost too much to recompute."""
    nodes = walk(roots)
    neighbours: Counter[Node] = Counter()
    for node in nodes:
        if node.op == "stencil":
            neighbours[node.args[0]] += max(len(node.data[1]) - 1, 1)
    found: list[Node] = []
    waiting: set[Node] = set()  # what needs a stored value first
    for node in nodes:
        if any(arg in waiting for arg in node.args):
            waiting.add(node)
        elif node.op in ("fft", "ifft") or (
            neighbours[node] and neighbours[node] * _cost(walk([node])) > RECOMPUTE_LIMIT
        ):
            found.append(node)
            waiting.add(node)
    return found + _by_products(
        roots, [n for n in found if neighbours[n] and n.op != "ifft"], waiting
    )


def _by_products(roots: Sequence[Node], operands: Sequence[Node], waiting: set[Node]) -> list[Node]:
    """The values that would repeat much of the work on `operands` if they were left for later."""
    done = set(walk(operands))
    arrays = (node for node in walk(roots) if node.op == "read" and isinstance(node.data[0], Array))
    later = waiting | dependents(roots, arrays)
    later |= {node for node in walk(roots) if node.op in CONDITIONS or node.spectral}
    skipped = set(operands)
    inputs = [*roots, *(a for n in walk(roots, skipped) if n in later - skipped for a in n.args)]
    return [
        node
        for node in dict.fromkeys(inputs if operands else ())
        if node not in later and _cost(done.intersection(walk([node]))) > RECOMPUTE_LIMIT
    ]


def shared_buffers(actions: Sequence[Action], temporaries: set[str]) -> dict[Action, Action]:
    """Each action, with temporaries that are never alive together given one name."""
    names = [[p.name for p in places([action]) if p.name in temporaries] for action in actions]
    last_use = {name: i for i, used in enumerate(names) for name in used}
    slots: dict[str, int] = {}
    renamed = {}
    for i, action in enumerate(actions):
        slots = {name: slot for name, slot in slots.items() if last_use[name] >= i}
        for name in names[i]:
            if name not in slots:
                slots[name] = next(slot for slot in count() if slot not in slots.values())
        renamed[action] = _renamed(action, {n: f"temporary{slots[n]}" for n in names[i]})
    return renamed


def _renamed(action: Action, names: dict[str, str]) -> Action:
    def new(place: Place) -> Buffer:
        return place._replace(name=names.get(place.name, place.name))  # type: ignore[return-value]

    if not names or isinstance(action, Edge):
        return action
    if isinstance(action, Transform):
        return replace(action, field=new(action.field), spectrum=new(action.spectrum))
    if not isinstance(action, Sweep):
        return replace(action, buffers={new(b): sides for b, sides in action.buffers.items()})
    reads = [n for n in walk(action.values) if n.op in READS and place_of(n).name in names]  # type: ignore[union-attr]
    values = substitute(action.values, {node: read(new(node.data[0])) for node in reads})
    sweep = with_values(action, values)
    return replace(sweep, stores={new(place): value for place, value in sweep.stores.items()})
