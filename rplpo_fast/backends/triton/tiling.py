"""Sharing a box of cells among tiles, and a tile's cells among threads."""

import math
from collections.abc import Sequence

from rplpo_fast.backends.launch import row_major

INDICES = "ijk"


class Tiling:
    """Tiles are runs of cells in memory's order, or else bricks, if the box is several across.

    A brick reads fewer cells beyond itself than a run does, but leaves threads idle at the edges.
    """

    def __init__(self, box: Sequence[range], threads: int, brick: Sequence[int] = ()) -> None:
        self.box, self.threads = box, threads
        sizes = [len(cells) for cells in box]
        fits = brick and all(size >= 4 * side for size, side in zip(sizes, brick, strict=True))
        self.brick = brick if fits else ()
        if self.brick:
            self.counts = [-(-size // side) for size, side in zip(sizes, brick, strict=True)]
            self.tiles = math.prod(self.counts)
            ragged = [axis for axis, size in enumerate(sizes) if size % brick[axis]]
        else:
            self.counts = sizes
            self.tiles = -(-math.prod(sizes) // threads)
            ragged = [0] if math.prod(sizes) % threads else []
        self.inside = " & ".join(f"({INDICES[axis]} < {box[axis].stop})" for axis in ragged)

    def lines(self) -> list[str]:
        """Code that gives each thread of `tile` its cell, and `live` if some may have none."""
        lines = [f"lane = tl.arange(0, {self.threads})"]
        if self.brick:
            parts = _digits("tile", self.counts), self.brick, _digits("lane", self.brick)
            indices = ["{} * {} + {}".format(*part) for part in zip(*parts, strict=True)]
        else:
            lines.append(f"rank = tile * {self.threads} + lane")
            indices = _digits("rank", self.counts)
        for name, index, cells in zip(INDICES, indices, self.box, strict=False):
            lines.append(f"{name} = {index}" + (f" - {-cells.start}" if cells.start else ""))
        return lines + ([f"live = {self.inside}"] if self.inside else [])


def _digits(value: str, bases: Sequence[int]) -> list[str]:
    """`value` in a mixed radix. The first digit runs on past its base."""
    return [
        value + (f" // {place}" if place > 1 else "") + (f" % {base}" if axis else "")
        for axis, (base, place) in enumerate(zip(bases, row_major(bases), strict=True))
    ]
