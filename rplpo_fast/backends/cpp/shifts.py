"""Which of a sweep's neighbours along a row to load, and which to shuffle from aligned vectors.

A 512-bit load that is not aligned spans two cache lines and takes twice as long. A shuffle spares
that, but takes a turn from the arithmetic, so it pays only while the loads are the bottleneck.
"""

from collections import defaultdict
from collections.abc import Sequence

from rplpo_fast.stencil.graph import Node, walk

LOADS_PER_OPERATION = 0.42  # that take the same time, as measured on Zen 4


def worth_shuffling(values: Sequence[Node]) -> set[Node]:
    nodes = [node for node in walk(values) if not node.uniform]
    # The reads on one side of a cell all come from the same two vectors.
    sides: defaultdict[tuple[object, ...], list[Node]] = defaultdict(list)
    for node in nodes:
        if node.op == "read" and any(node.data[1][-1:]):
            place, (*row, cells) = node.data
            sides[cells < 0, place, *row].append(node)
    reads = sum(node.op == "read" for node in nodes)
    loads, operations = reads + sum(map(len, sides.values())), len(nodes) - reads
    chosen: set[Node] = set()
    for side in sorted(sides.values(), key=lambda side: side[0].data[1][-1] < 0):
        if loads > LOADS_PER_OPERATION * (operations + len(chosen) + len(side)):
            chosen.update(side)
            loads -= 2 * len(side) - 1
    return chosen
