"""Multiplying gradients by the loss's cotangent, which is nearly always 1 but lies on the GPU."""

from collections.abc import Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor

BLOCK, MOST_BLOCKS = 1024, 1056  # eight for each multiprocessor of an H100


@triton.jit
def _scale_one(values, size, factor, BLOCK: tl.constexpr):  # type: ignore[no-untyped-def]
    first = tl.program_id(0).to(tl.int64) * BLOCK
    while first < size:
        cells = first + tl.arange(0, BLOCK)
        tl.store(values + cells, factor * tl.load(values + cells, cells < size), cells < size)
        first += tl.num_programs(0) * BLOCK


@triton.jit(
    do_not_specialize=["a_size", "b_size"], do_not_specialize_on_alignment=["a", "b", "seed"]
)
def _scale(a, a_size, b, b_size, seed, BLOCK: tl.constexpr):  # type: ignore[no-untyped-def]
    factor = tl.load(seed)
    if factor != 1:
        _scale_one(a, a_size, factor, BLOCK)
        _scale_one(b, b_size, factor, BLOCK)


def scale(tensors: Sequence[Tensor], factor: Tensor) -> None:
    """Two dense tensors in each launch, whose blocks end at once if `factor` is 1."""
    factor = factor.to(tensors[0].device)
    with torch.cuda.device(factor.get_device()):
        for i in range(0, len(tensors), 2):
            a, b = (*tensors[i : i + 2], tensors[i])[:2]
            sizes = a.numel(), b.numel() * (b is not a)
            blocks = min(triton.cdiv(max(sizes), BLOCK), MOST_BLOCKS)
            _scale[blocks,](a, sizes[0], b, sizes[1], factor, BLOCK)
