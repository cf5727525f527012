"""Which stored values can share a buffer."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import count

from rplpo_fast.stencil.graph import substitute, walk
from rplpo_fast.stencil.program import (
    READS,
    Action,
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
