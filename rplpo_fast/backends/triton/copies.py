"""Reading a caller's arrays where they lie.

A plan copies them into scratch, which has ghost cells. Here a periodic grid has none, so the copy
of a dense array would be the same again, for a pass and its share of the cache.
"""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace

from rplpo_fast.backends.launch import Launch
from rplpo_fast.stencil.graph import substitute
from rplpo_fast.stencil.program import (
    Action,
    Array,
    Buffer,
    Fill,
    Program,
    Sweep,
    mapped,
    places_in,
    read,
    with_values,
    written,
)


def overwritten(program: Program, launch: Launch) -> set[str]:
    """The arrays that the program reads, and whose memory it may also write."""
    memory = {name: launch.arrays[name].untyped_storage().data_ptr() for name in program.arrays}
    results = (place for action in program.actions for place in written(action))
    changed = {memory[place.name] for place in results if isinstance(place, Array)}
    values = (value for action in program.actions for value in getattr(action, "values", ()))
    inputs = {place.name for place in places_in(values) if isinstance(place, Array)}
    return {name for name in inputs if memory[name] in changed}


def without_copies(program: Program, arrays: Collection[str]) -> Program:
    """`program`, reading `arrays` in place of any buffers that only ever hold a copy of them."""
    if not arrays:
        return program
    writers = Counter(p for x in program.actions if not isinstance(x, Fill) for p in written(x))
    copies = {
        read(place): value
        for sweep in program.sweeps
        for place, value in sweep.stores.items()
        if isinstance(place, Buffer) and place.depth == "1" and writers[place] == 1
        if value.op == "read" and isinstance(value.data[0], Array) and value.data[0].name in arrays
    }

    def direct(action: Action) -> Action:
        if isinstance(action, Fill):
            return Fill({})
        if not isinstance(action, Sweep):
            return action
        stores = {place: x for place, x in action.stores.items() if read(place) not in copies}
        sweep = replace(action, stores=stores)
        return with_values(sweep, substitute(sweep.values, copies))

    return replace(program, setup=mapped(program.setup, direct), body=mapped(program.body, direct))
