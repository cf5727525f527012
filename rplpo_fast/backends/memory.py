"""Memory for the kernels to write. On large grids, fresh pages cost as much as the arithmetic."""

import ctypes
import mmap
import threading
from collections.abc import Sequence

import torch
from torch import Tensor

from rplpo_fast.backends.launch import interleaving

KEPT_SCRATCH_BYTES = 2**28
HUGE_PAGE = 2**21

_local = threading.local()
_libc = ctypes.CDLL(None) if hasattr(mmap, "MADV_HUGEPAGE") else None


def empty_state(like: Tensor, ndim: int, shape: Sequence[int] | None = None) -> Tensor:
    """A new tensor that any back end can write, its fields interleaved if those of `like` are."""
    contiguous = like.is_contiguous()
    if contiguous and shape is None:
        state = torch.empty_like(like)
    elif not contiguous and interleaving(like, ndim):
        shape = like.shape if shape is None else shape
        *lead, fields = shape[:-ndim]
        state = like.new_empty((*lead, *shape[-ndim:], fields)).movedim(-1, -ndim - 1)
    else:
        state = like.new_empty(like.shape if shape is None else shape)
    return in_huge_pages(state)


def cpu_scratch(size: int, purpose: str = "kernel") -> Tensor:
    """At least `size` bytes, kept until the calling thread next asks for that purpose."""
    kept = _local.__dict__
    if purpose in kept and kept[purpose][0] >= size:
        return kept[purpose][1]
    kept.pop(purpose, None)
    with torch.inference_mode(False):  # or a later call could not copy into it
        memory = in_huge_pages(torch.empty(size, dtype=torch.uint8, device="cpu"))
    if size <= KEPT_SCRATCH_BYTES:
        kept[purpose] = size, memory
    return memory


def in_huge_pages(tensor: Tensor) -> Tensor:
    """Ask Linux, as NumPy does, to back a large array with pages that fault 512 times less."""
    real = type(tensor) is Tensor  # a fake one has no memory
    if real and tensor.nbytes >= 2 * HUGE_PAGE and _libc and tensor.is_cpu:
        start = tensor.data_ptr() // mmap.PAGESIZE * mmap.PAGESIZE
        _libc.madvise(ctypes.c_void_p(start), ctypes.c_size_t(tensor.nbytes), mmap.MADV_HUGEPAGE)
    return tensor
