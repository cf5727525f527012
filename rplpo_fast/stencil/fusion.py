"""Joining the sweeps between two transforms. They do little arithmetic, so memory is their cost."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from rplpo_fast.stencil.graph import substitute, walk
from rplpo_fast.stencil.program import (
    READS,
    Action,
    Array,
    Fill,
    Loop,
    Statement,
    Sweep,
    When,
    flatten,
    mapped,
    places,
    places_in,
    read,
    with_values,
)


def fused(setup: list[Statement], body: list[Statement]) -> tuple[list[Statement], list[Statement]]:
    """Both, with neighbouring pointwise sweeps joined, and no store that nothing then reads."""
    setup, body = _joined(setup), _joined(body)
    used = {
        place.name
        for action in flatten(setup + body)
        for place in (places_in(action.values) if isinstance(action, Sweep) else places([action]))
    }
    return _joined(_pruned(setup, used)), _joined(_pruned(body, used))


def _joined(statements: Iterable[Statement]) -> list[Statement]:
    joined: list[Statement] = []
    for statement in statements:
        match statement, joined[-1] if joined else None:
            case Loop() as loop, _:
                joined.append(replace(loop, body=_joined(loop.body)))
            case When(condition, body, otherwise), _:
                joined.append(When(condition, _joined(body), _joined(otherwise)))
            case (Fill(buffers=work) | Sweep(values=work), _) if not work:
                continue
            case Sweep() as later, Sweep() as earlier if _can_join(earlier, later):
                known = {read(place): value for place, value in earlier.stores.items()}
                later = with_values(later, substitute(later.values, known))
                joined[-1] = earlier.storing(later.stores, later.totals)
            case _:
                joined.append(statement)
    return joined


def _can_join(earlier: Sweep, later: Sweep) -> bool:
    nodes = walk([*earlier.values, *later.values])
    if (earlier.spectral, earlier.margin) != (later.spectral, later.margin) or any(
        node.op == "stencil" or (node.op in READS and node.data[1]) for node in nodes
    ):
        return False
    # Two arrays may be the same memory, and so may two slots of one buffer.
    return not any(
        isinstance(touched, Array)
        if isinstance(stored, Array)
        else touched.name == stored.name and getattr(touched, "slot", "") != stored.slot
        for stored in earlier.stores
        for touched in places([later])
    )


def _pruned(statements: list[Statement], used: Collection[str]) -> list[Statement]:
    def prune(action: Action) -> Action:
        if not isinstance(action, Sweep):
            return action
        stores = action.stores.items()
        kept = {p: value for p, value in stores if isinstance(p, Array) or p.name in used}
        return replace(action, stores=kept)

    return mapped(statements, prune)
