"""Copying between two orders of a tensor's axes. Torch's own copy goes number by number."""

import ctypes
import math
from collections.abc import Callable, Sequence
from functools import cache, lru_cache

import numpy as np
import torch
from torch import Tensor

from rplpo_fast.backends.cpp import compiler
from rplpo_fast.backends.cpp.headers import header, vectors
from rplpo_fast.backends.launch import addresses
from rplpo_fast.torch_internals import OPENMP_POOL

LONG_SIDE = 4096  # a sheet's side takes in no more axes once it is this long
NUMBERS_FOR_THREADS = 2**16


def reorder(source: Tensor, target: Tensor) -> Tensor:
    """`target.copy_(source)`, for tensors of one shape and type."""
    tables = _tables(source.shape, source.stride(), target.stride())
    if not tables:
        return target.copy_(source)
    shared = all(OPENMP_POOL) and source.numel() >= NUMBERS_FOR_THREADS
    threads = torch.get_num_threads() if shared else 1
    sizes, starts = map(len, tables[1:]), (table.ctypes.data for table in tables)
    copy = OPENMP_POOL[0], threads, *sizes, *starts, *addresses([source, target]), 0
    _kernel(source.element_size())((ctypes.c_int64 * len(copy))(*copy))  # a `Copy` in reordering.h
    return target


@cache
def _kernel(itemsize: int) -> Callable[..., None]:
    headers = map(header, ("shuffles.h", "reordering.h"))
    return compiler.load("\n".join([vectors(itemsize), *headers])).run


@lru_cache(maxsize=64)
def _tables(shape: Sequence[int], source: Sequence[int], target: Sequence[int]) -> list[np.ndarray]:
    """Those of a `Copy`, or none unless the two tensors are dense along different axes."""
    left = [axis for axis, size in enumerate(shape) if size > 1]
    row: list[int] = []  # the axes that a sheet's row runs along, the slowest first
    column: list[int] = []

    def length(axes: Sequence[int]) -> int:
        return math.prod(shape[axis] for axis in axes)

    def grow(side: list[int], strides: Sequence[int]) -> bool:
        axis = next((axis for axis in left if strides[axis] == length(side)), None)
        if axis is None or length(side) >= LONG_SIDE:
            return False
        left.remove(axis)
        side.insert(0, axis)
        return True

    def offsets(axes: Sequence[int], strides: Sequence[int]) -> np.ndarray:
        steps = (strides[axis] * np.arange(shape[axis], dtype=np.int64) for axis in axes)
        return np.ravel(sum(np.ix_(*steps), np.int64(0)))

    sides = [(row, source), (column, target)]
    while any(grow(*side) for side in sorted(sides, key=lambda side: length(side[0]))):
        pass
    parts = (left, source), (left, target), (column, source), (row, target)
    return [offsets(*part) for part in parts] if row and column else []
