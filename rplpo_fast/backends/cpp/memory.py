"""Scratch for the kernels. On large grids, fresh pages cost as much as the arithmetic."""

import ctypes
import mmap
import threading

import torch
from torch import Tensor

KEPT_SCRATCH_BYTES = 2**28
HUGE_PAGE = 2**21

_local = threading.local()


def scratch(size: int) -> Tensor:
    """At least `size` bytes, kept for the calling thread's next kernel."""
    if getattr(_local, "size", -1) >= size:
        return _local.scratch
    _local.scratch, _local.size = None, -1
    memory = torch.empty(size, dtype=torch.uint8, device="cpu")
    prefer_huge_pages(memory.data_ptr(), size)
    if size <= KEPT_SCRATCH_BYTES:
        _local.scratch, _local.size = memory, size
    return memory


def prefer_huge_pages(address: int, size: int) -> None:
    """Ask Linux, as NumPy does, to back a large array with pages that fault 512 times less."""
    if size >= 2 * HUGE_PAGE and hasattr(mmap, "MADV_HUGEPAGE"):
        start = address - address % mmap.PAGESIZE
        madvise = ctypes.CDLL(None).madvise
        madvise(ctypes.c_void_p(start), ctypes.c_size_t(size), mmap.MADV_HUGEPAGE)
