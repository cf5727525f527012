"""Spelling stencils out, as reads at offsets."""

from collections import Counter
from collections.abc import Sequence
from functools import cache
from itertools import zip_longest

from rplpo_fast.stencil.differences import tap_terms, weighted_sum
from rplpo_fast.stencil.graph import Node, Taps, walk
from rplpo_fast.stencil.program import read

Shift = tuple[int, ...]


def expand(roots: Sequence[Node], ndim: int) -> list[Node]:
    uses = Counter(arg for node in walk(roots) for arg in node.args)

    @cache
    def at(node: Node, shift: Shift) -> Node:
        if node.uniform or node.spectral:
            return node
        if node.op == "read":
            place, offset = node.data
            return read(place, tuple(map(sum, zip_longest(shift, offset, fillvalue=0))))
        if node.op == "index":
            return node + shift[node.data]
        if taps_of(node):
            return weighted_sum(terms(node, shift))
        return Node(node.op, tuple([at(arg, shift) for arg in node.args]))

    @cache
    def taps_of(node: Node) -> Taps | None:
        """The taps of a stencil, or of a sum of like ones, which can share their weights."""
        if node.op in ("add", "sub") and taps_of(node.args[0]) == taps_of(node.args[1]):
            return taps_of(node.args[0]) if all(uses[arg] == 1 for arg in node.args) else None
        return node.data[1] if node.op == "stencil" else None

    def terms(node: Node, shift: Shift) -> list[tuple[float, Node]]:
        if node.op != "stencil":
            pairs = zip(*(terms(arg, shift) for arg in node.args), strict=True)
            return [(w, Node(node.op, (a, b))) for (w, a), (_, b) in pairs]
        axis, taps = node.data
        low, high = shift[:axis], shift[axis + 1 :]
        return tap_terms(taps, lambda k: at(node.args[0], (*low, shift[axis] + k, *high)))

    return [at(root, (0,) * ndim) for root in roots]
