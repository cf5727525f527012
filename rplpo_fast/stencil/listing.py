"""Expressions as a flat list of operations on whole arrays, for a back end to interpret."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from rplpo_fast.stencil.differences import around, margins, widest
from rplpo_fast.stencil.graph import Node, dependents, rewrite, symbol, walk
from rplpo_fast.stencil.rewrites import shielded
from rplpo_fast.stencil.transforms import with_transforms


class Line(NamedTuple):
    op: str
    args: tuple[int, ...]  # earlier lines
    data: Any  # for an input, its place among them
    margin: tuple[tuple[int, int], ...]  # how far beyond the grid the result is needed
    moving: bool  # it depends on the state
    spectral: bool
    fixed: bool  # it depends on no input
    rounded: bool  # it is fixed, and wanted only in the state's precision


class Listing:
    """`roots` from some inputs, of which the first `moving` hold the state."""

    def __init__(
        self, roots: Sequence[Node], inputs: Sequence[Node], moving: int, ndim: int
    ) -> None:
        leaves = [symbol(f"input{i}") if x.args else x for i, x in enumerate(inputs)]
        roots = rewrite(roots, replacements=dict(zip(inputs, leaves, strict=True)))
        roots, inside = with_transforms(shielded(roots)), around((0,) * ndim)
        needed, active = margins(roots, inside), dependents(roots, leaves[:moving])
        varying = dependents(roots, leaves)
        wide = {arg for node in needed if node not in active for arg in node.args}
        place = {node: i for i, node in enumerate(leaves)}
        line = {node: i for i, node in enumerate(walk(roots))}
        self.lines = [
            Line(
                "input" if node in place else node.op,
                tuple(line[arg] for arg in node.args),
                place.get(node, node.data),
                needed[node],
                node in active,
                node.spectral,
                node not in varying,
                node not in varying and node not in wide,
            )
            for node in line
        ]
        self.results = [line[root] for root in roots]
        self.margin = widest(inside, *needed.values())
