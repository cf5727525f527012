"""Transforms between kernels: cuFFT, through torch, on views of the scratch."""

from collections.abc import Callable

import torch
from torch import Tensor

from rplpo_fast.backends import fourier
from rplpo_fast.backends.launch import row_major
from rplpo_fast.backends.triton.passes import Layout
from rplpo_fast.stencil.program import Transform


def transformer(statement: Transform, layout: Layout) -> Callable[..., None]:
    """It takes the scratch, `count` samples `each` apart, and which fields the two buffers are."""
    mode_strides = [2 * stride for stride in row_major(layout.modes)]

    def transform(scratch: Tensor, each: int, count: int, field: int, spectrum: int) -> None:
        first = field * layout.volume + layout.origin
        cells = scratch.as_strided((count, *layout.shape), (each, *layout.strides), first)
        parts = scratch.as_strided(
            (count, *layout.modes, 2), (each, *mode_strides, 1), spectrum * layout.volume
        )
        if statement.inverse:
            cells.copy_(fourier.inverse(torch.view_as_complex(parts), statement.basis))
        else:
            fourier.forward(cells, statement.basis, out=torch.view_as_complex(parts))

    return transform
