"""What every fused back end is handed, and the layout of a sample's scratch."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

MAX_SCRATCH_BYTES = 2**34
MAX_INTERLEAVED = 8  # fields on the last axis that a kernel unpacks in registers


class Launch(NamedTuple):
    """One run of a program over `batch * times` samples."""

    arrays: dict[str, Tensor]  # of one dtype and device, "before" among them; ranks as in `Call`
    numbers: Sequence[float]  # in the order of `Program.numbers`
    batch: int
    times: int
    frames: int
    substeps: int


class UnavailableError(RuntimeError, OSError):
    """A back end cannot run here. The message says why."""


@lru_cache(maxsize=4096)
def array_strides(shape: Sequence[int], strides: Sequence[int], ndim: int) -> tuple[int, ...]:
    """A tensor's strides by (batch, time, field, *grid): 0 on each axis that it broadcasts."""
    steps = [stride if size > 1 else 0 for size, stride in zip(shape, strides, strict=True)]
    if len(steps) < ndim:
        return (0,) * (3 + ndim)
    lead = steps[:-ndim]
    batch = lead[0] if lead else 0
    time = lead[1] if len(lead) == 3 else 0
    field = lead[-1] if len(lead) >= 2 else 0
    return (batch, time, field, *steps[-ndim:])


def interleaving(shape: Sequence[int], strides: Sequence[int], ndim: int) -> int:
    """How many fields lie side by side in each cell of a dense row, or 0 if they do not."""
    axis = -ndim - 1
    if len(shape) < ndim + 2 or strides[axis] != 1:
        return 0
    return shape[axis] if 1 < strides[-1] == shape[axis] <= MAX_INTERLEAVED else 0


def empty_state(like: Tensor, ndim: int, shape: Sequence[int] | None = None) -> Tensor:
    """A new tensor that any back end can write, its fields interleaved if those of `like` are."""
    if like.is_contiguous() or not interleaving(like.shape, like.stride(), ndim):
        if shape is None:
            return torch.empty_like(like, memory_format=torch.contiguous_format)
        return like.new_empty(shape)
    shape = like.shape if shape is None else shape
    *lead, fields = shape[:-ndim]
    return like.new_empty((*lead, *shape[-ndim:], fields)).movedim(-1, -ndim - 1)


def row_major(sizes: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(sizes[axis + 1 :]) for axis in range(len(sizes)))


def check_scratch(size: int, substeps: int) -> None:
    if size > MAX_SCRATCH_BYTES:
        raise ValueError(
            f"one sample with {substeps} substeps needs {size / 2**30:.0f} GiB of scratch, above "
            f"the limit of {MAX_SCRATCH_BYTES // 2**30} GiB; use a smaller dt or a coarser grid"
        )
