"""Expressions as a flat list of operations on whole arrays, for a back end to interpret."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from rplpo_fast.stencil.differences import Margin, margins, widest
from rplpo_fast.stencil.graph import Node, walk


class Line(NamedTuple):
    op: str
    args: tuple[int, ...]  # earlier lines
    data: Any  # for a symbol, its place among the inputs
    margin: Margin  # how far beyond the grid the result is needed


class Listing:
    def __init__(self, roots: Sequence[Node], inputs: Sequence[Node], ndim: int) -> None:
        needed = margins(roots, (0,) * ndim)
        place = {node: i for i, node in enumerate(inputs)}
        line = {node: i for i, node in enumerate(walk(roots))}
        self.lines = [
            Line(n.op, tuple(line[arg] for arg in n.args), place.get(n, n.data), needed[n])
            for n in line
        ]
        self.results = [line[root] for root in roots]
        self.radius = widest((0,) * ndim, *needed.values())
