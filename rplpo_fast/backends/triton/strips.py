"""Taking a sample that is too large for the cache in overlapping strips of rows.

A strip runs as a shorter grid. What it assumes beyond a cut end is wrong, and the error moves
inwards with each stencil. So its outer rows give no results, and its neighbours cover them.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from rplpo_fast.backends.launch import Launch
from rplpo_fast.backends.triton.copies import overwritten
from rplpo_fast.backends.triton.passes import Layout, passes, row
from rplpo_fast.stencil.graph import walk
from rplpo_fast.stencil.program import (
    Array,
    Edge,
    Fold,
    Loop,
    Program,
    Statement,
    Sweep,
    When,
    written,
)

TILE_ROWS = 32  # a window is a multiple of this
MOST_WORK = 1.25  # over that without strips
FAR = 2**30


class Strip(NamedTuple):
    top: int = 0  # the row of the grid that is the window's first
    low: int = -FAR  # the rows of the window that give results, ghost rows included
    high: int = FAR


def cut(program: Program, launch: Launch, most_rows: int) -> tuple[int, list[Strip]]:
    """The rows of a window and its places, or 0 and one place if strips would not pay."""
    size, whole = program.shape[0], (0, [Strip()])
    if not TILE_ROWS <= most_rows < size or not _can_be_cut(program, launch):
        return whole
    most_rows -= most_rows % TILE_ROWS
    # The window follows from one substep, so that few counts compile kernels of their own.
    least = _overlap(program, {"frames": 1, "substeps": 1}, most_rows)
    if 2 * least >= most_rows:
        return whole
    owned = math.ceil(size / math.ceil(size / (most_rows - 2 * least)))
    window = math.ceil((owned + 2 * least) / TILE_ROWS) * TILE_ROWS
    overlap = _overlap(program, {"frames": launch.frames, "substeps": launch.substeps}, window)
    owned = window - 2 * overlap
    if owned <= 2 * program.halo[0] or math.ceil(size / owned) * window > MOST_WORK * size:
        return whole
    strips = []
    for first in range(0, size, owned):
        top, last = first - overlap, min(first + owned, size)
        if not program.periodic[0]:  # the window's ends are then the grid's, and its ghosts count
            top = min(max(top, 0), size - window)
            first, last = first or -FAR, last if last < size else FAR
        strips.append(Strip(top % size, first - top, last - top))
    return window, strips


def _can_be_cut(program: Program, launch: Launch) -> bool:
    """No result may come from both ends of the first axis at once, nor be read by a later strip."""
    ends = (action for action in program.actions if isinstance(action, Edge) and action.axis == 0)
    both = any(end.totals or any(isinstance(p, Array) for p in written(end)) for end in ends)
    return len(program.shape) == 2 and not (both or program.basis or overwritten(program, launch))


def _overlap(program: Program, counts: Mapping[str, int], enough: int) -> int:
    """How many rows at a cut end go wrong. It stops counting at `enough`."""
    layout = Layout(program)
    reads = {
        action: {
            (node.data[0].name, abs(row(node)))
            for work in passes(action, layout)
            for node in walk(work.values)
            if node.op == "read"
        }
        for action in program.actions
        if isinstance(action, Sweep | Edge)
    }

    def after(statements: Iterable[Statement], wrong: Counter[str]) -> Counter[str]:
        for statement in statements:
            match statement:
                case Loop(_, count, body):
                    for _ in range(counts[count]):
                        wrong, earlier = after(body, wrong), wrong
                        if wrong == earlier or max(wrong.values()) >= enough:
                            break
                case When(_, body, otherwise):
                    wrong = after(body, wrong) | after(otherwise, wrong)
                case Fold(buffers, widths) if widths[0]:
                    wrong = wrong | Counter({buffer.name: widths[0] + 1 for buffer in buffers})
                case Edge(stores, axis=0):
                    for target in stores:
                        rows = min(row(target) + 1, layout.size - row(target))
                        wrong = wrong | Counter[str]({target.data[0].name: rows})
                case Sweep() | Edge():
                    rows = max((wrong[name] + k for name, k in reads[statement]), default=0)
                    names = ["totals", *(place.name for place in written(statement))]
                    wrong = wrong | Counter({name: rows for name in names})
        return wrong

    return max(after(program.setup + program.body, Counter()).values(), default=0)
