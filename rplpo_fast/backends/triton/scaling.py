"""Multiplying gradients by the loss's cotangent, which is nearly always 1 but lies on the GPU."""

from collections.abc import Sequence
from functools import cache

import torch
import triton
import triton.language as tl
from torch import Tensor

from rplpo_fast.backends.triton import compiler
from rplpo_fast.backends.triton.codegen import Header
from rplpo_fast.backends.triton.launcher import Interpreted, OnGpu

BLOCK, THREADS = 2048, 256
MOST_BLOCKS = 528  # four for each multiprocessor of an H100
_BLOCK = tl.constexpr(BLOCK)


@triton.jit
def _scale_one(values, size, factor):  # type: ignore[no-untyped-def]
    first = tl.program_id(1).to(tl.int64) * _BLOCK
    while first < size:
        cells = first + tl.arange(0, _BLOCK)
        tl.store(values + cells, factor * tl.load(values + cells, cells < size), cells < size)
        first += tl.num_programs(1) * _BLOCK


@triton.jit
def _scale(a, a_size, b, b_size, seed):  # type: ignore[no-untyped-def]
    factor = tl.load(seed)
    if factor != 1:
        _scale_one(a, a_size, factor)
        _scale_one(b, b_size, factor)


@cache
def _launcher(device: torch.device, *dtypes: torch.dtype) -> Interpreted | OnGpu:
    a, b, seed = (f"*fp{8 * dtype.itemsize}" for dtype in dtypes)
    types = {"a": a, "a_size": "i64", "b": b, "b_size": "i64", "seed": seed}
    entry = compiler.ready(_scale, Header(types, THREADS), device)
    return compiler.Launcher({"scale": entry}, types, device)


def scale(tensors: Sequence[Tensor], factor: Tensor) -> None:
    """Two dense tensors in each launch, whose blocks end at once if `factor` is 1."""
    device = tensors[0].device
    if factor.device != device or factor.is_neg():
        factor = factor.to(device).resolve_neg()
    for i in range(0, len(tensors), 2):
        a, b = (*tensors[i : i + 2], tensors[i])[:2]
        launcher = _launcher(device, a.dtype, b.dtype, factor.dtype)
        launcher.run(_launch, launcher, a, b, factor)


def _launch(launcher: Interpreted | OnGpu, a: Tensor, b: Tensor, seed: Tensor) -> None:
    given = launcher.given
    given.a_size, given.b_size = sizes = a.numel(), b.numel() * (b is not a)
    launcher.set_tensors((a, b, seed))
    launcher.set_count(min(-(-max(sizes) // BLOCK), MOST_BLOCKS))
    launcher.start.scale()
