"""Where cells lie in a field of scratch."""

import math
from collections.abc import Sequence

from rplpo_fast.backends.launch import row_major
from rplpo_fast.stencil.program import Program

CACHE_LINE = 64


class Layout:
    """Each row's first cell starts a cache line, and its last vector has room to run over."""

    def __init__(self, program: Program, itemsize: int) -> None:
        line = CACHE_LINE // itemsize

        def lines(cells: int) -> int:
            return -(-cells // line) * line

        *outer, (width, halo) = zip(program.shape, program.halo, strict=True)
        pitch = lines(max(lines(width) + halo, width + 2 * halo))
        pitch += line * (pitch % (16 * line) == 0)  # or every row would share a few cache sets
        sizes = [*(n + 2 * h for n, h in outer), pitch]
        self.strides = row_major(sizes)
        self.origin = lines(halo) + self.offset(program.halo[:-1])
        volume = math.prod(sizes) + 2 * lines(halo + 1)
        self.volume = volume + line * (volume // line % 2 == 0)  # likewise for the fields

    def offset(self, shift: Sequence[int]) -> int:
        return sum(k * stride for k, stride in zip(shift, self.strides, strict=False))
