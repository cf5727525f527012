"""Sharing a box of cells among tiles, and a tile's cells among threads."""

import math
from collections.abc import Sequence

from rplpo_fast.backends.launch import row_major

INDICES = "ijk"
WARP = 32


class Tiling:
    """Tiles are runs of cells in memory's order, or else bricks, if the box is several across.

    A brick reads fewer cells beyond itself than a run does, but leaves threads idle at the edges.
    Each thread has a stack of cells in `rows` rows, which share addresses, loads and products.
    """

    def __init__(
        self, box: Sequence[range], threads: int, brick: Sequence[int] = (), rows: int = 1
    ) -> None:
        self.box, self.threads, self.rows = box, threads, rows
        sizes = [-(-len(box[0]) // rows), *map(len, box[1:])]
        fits = brick and all(size >= 4 * side for size, side in zip(sizes, brick, strict=True))
        self.brick = brick if fits else ()
        if self.brick:
            self.counts = [-(-size // side) for size, side in zip(sizes, brick, strict=True)]
            self.tiles = math.prod(self.counts)
            self.ragged = {axis for axis, size in enumerate(sizes) if size % brick[axis]}
        else:
            self.counts = sizes
            self.tiles = -(-math.prod(sizes) // threads)
            self.ragged = {0} if math.prod(sizes) % threads else set()
        self.ragged |= {0} if len(box[0]) % rows else set()

    def lines(self) -> list[str]:
        """Code that gives each thread of `tile` its first cell.

        One that would pass the box's end moves back onto others' cells, so loads need no mask.
        """
        lines = [f"lane = tl.arange(0, {self.threads})"]
        if self.brick:
            parts = _digits("tile", self.counts), self.brick, _digits("lane", self.brick)
            indices = ["{} * {} + {}".format(*part) for part in zip(*parts, strict=True)]
        else:
            lines.append(f"rank = tile * {self.threads} + lane")
            indices = _digits("rank", self.counts)
        for axis, (name, index, cells) in enumerate(zip(INDICES, indices, self.box, strict=False)):
            height = 1 if axis else self.rows
            index = f"({index}) * {height}" if height > 1 else index
            index += f" - {-cells.start}" if cells.start else ""
            if axis in self.ragged:
                lines.append(f"own_{name} = {index}")
                index = f"tl.minimum(own_{name}, {cells.stop - height})"
            lines.append(f"{name} = {index}")
        return lines

    def conditions(self, row: int) -> list[str]:
        """What must hold for the cell in a row of a thread's stack to be the thread's own."""
        moved = [row if len(self.box[0]) % self.rows else 0, 0, 0]
        return [f"({INDICES[a]} + {moved[a]} >= own_{INDICES[a]})" for a in sorted(self.ragged)]


def _digits(value: str, bases: Sequence[int]) -> list[str]:
    """`value` in a mixed radix. The first digit runs on past its base."""
    return [
        value + (f" // {place}" if place > 1 else "") + (f" % {base}" if axis else "")
        for axis, (base, place) in enumerate(zip(bases, row_major(bases), strict=True))
    ]
