"""The CPU back end: generated C++, compiled on first use and run on torch's threads."""

import ctypes
import math
import struct
import threading
from functools import cache

import torch
from torch import Tensor

from rplpo_fast.backends.cpp import compiler
from rplpo_fast.backends.cpp.source import Layout, generate
from rplpo_fast.backends.launch import Launch, array_strides, check_scratch, is_interleaved
from rplpo_fast.stencil.program import Program

CELLS_FOR_THREADS = 4096  # with less work, waking a thread costs more than it saves
CELLS_FOR_TEAMWORK = 4096  # a thread's part of a sample must outweigh a barrier at every stage
KEPT_SCRATCH_BYTES = 2**28

_local = threading.local()


def check() -> None:
    compiler.find_compiler()


def source(program: Program, launch: Launch) -> str:
    return generate(
        program, launch.arrays["before"].element_size(), dict(_bind(program, launch)[2])
    )


def run(program: Program, launch: Launch) -> Tensor:
    """Run `program` and return its totals by (sample, part, total)."""
    dtype = launch.arrays["before"].dtype
    tensors, arguments, interleaved = _bind(program, launch)
    kernel = _kernel(program, dtype.itemsize, interleaved)
    samples = launch.batch * launch.times
    each = kernel.volume * program.scratch_fields(launch.substeps)
    check_scratch(each * dtype.itemsize, launch.substeps)
    threads, together = _share_out(
        samples, kernel.cells, launch.frames * launch.substeps, each * dtype.itemsize
    )
    scratch = _scratch(each * dtype.itemsize * (1 if together else threads))
    allocate = torch.zeros if together else torch.empty  # OpenMP may grant fewer threads
    parts = threads if together else 1
    totals = allocate(samples, parts, program.totals, dtype=dtype, device="cpu")
    header = (threads, together, *launch[2:], scratch.data_ptr(), each, totals.data_ptr())
    kernel.run(kernel.launch.pack(*header, *arguments), kernel.numbers.pack(*launch.numbers))
    del tensors  # copies had to live until here
    return totals


class _Kernel:
    def __init__(self, program: Program, itemsize: int, interleaved: tuple) -> None:
        self.run = compiler.load(generate(program, itemsize, dict(interleaved))).run
        self.run.argtypes, self.run.restype = (ctypes.c_char_p, ctypes.c_char_p), None
        self.volume, self.cells = Layout(program, itemsize).volume, math.prod(program.shape)
        array = 4 + len(program.shape)
        # One spare array, because C++ has no empty ones.
        self.launch = struct.Struct(f"{9 + array * len(program.arrays)}q{8 * array}x")
        self.numbers = struct.Struct(f"{len(program.numbers)}d")


_kernel = cache(_Kernel)


def _bind(program: Program, launch: Launch) -> tuple[list[Tensor], list[int], tuple]:
    """Each array's pointer and strides, copying those whose rows cannot be read as vectors."""
    ndim, width = len(program.shape), program.shape[-1]
    tensors, arguments, interleaved = [], [], []
    for name in program.arrays:
        tensor = launch.arrays[name]
        strides = array_strides(tensor.shape, tensor.stride(), ndim)
        if strides[-1] != 1 and width > 1 and name in program.gridded:
            if strides[-1] and is_interleaved(tensor, ndim):
                interleaved.append((name, strides[-1]))
            else:
                tensor = _with_dense_rows(tensor, width)
                strides = array_strides(tensor.shape, tensor.stride(), ndim)
        tensors.append(tensor)
        arguments.append(tensor.data_ptr())
        arguments += strides
    return tensors, arguments, tuple(interleaved)


def _with_dense_rows(tensor: Tensor, width: int) -> Tensor:
    distinct = tensor[tuple(slice(None if step else 1) for step in tensor.stride())]
    return distinct.expand(*distinct.shape[:-1], width).contiguous()


def _share_out(samples: int, cells: int, steps: int, scratch_bytes: int) -> tuple[int, bool]:
    """How many threads to use, and whether they work together on each sample."""
    threads = torch.get_num_threads() if samples * cells * steps >= CELLS_FOR_THREADS else 1
    team = min(threads, cells // CELLS_FOR_TEAMWORK)
    apart = samples / -(-samples // threads)  # threads kept busy by a sample each
    large = scratch_bytes * threads > TEAMWORK_BYTES
    if team > 1 and (team > 1.2 * apart or (large and team == threads)):
        return team, True
    return min(threads, samples), False


import os

TEAMWORK_BYTES = int(os.environ.get("TEAM", 2**24))


def _scratch(size: int) -> Tensor:
    """Scratch is kept for the thread's next call, because fresh pages cost as much as the work."""
    scratch = getattr(_local, "scratch", None)
    if scratch is None or scratch.numel() < size:
        _local.scratch = scratch = None
        scratch = torch.empty(size, dtype=torch.uint8, device="cpu")
        if size <= KEPT_SCRATCH_BYTES:
            _local.scratch = scratch
    return scratch
