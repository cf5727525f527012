"""The CPU back end: generated C++, compiled on first use and run on torch's threads."""

import ctypes
import math
import struct
from collections.abc import Callable, Sequence
from functools import cache, lru_cache

import torch
from torch import Tensor

from rplpo_fast.backends.cpp import compiler, memory
from rplpo_fast.backends.cpp.codegen import generate
from rplpo_fast.backends.cpp.layout import Layout
from rplpo_fast.backends.launch import Launch, array_strides, check_scratch, interleaving
from rplpo_fast.stencil.program import Program

CELLS_FOR_THREADS = 4096  # with less work, waking a thread costs more than it saves
CELLS_FOR_TEAMWORK = 4096  # a thread's part of a sample must outweigh a barrier at every stage
TEAMWORK_BYTES = 2**24  # beyond this, a scratch for each thread would overflow the shared cache

Geometry = tuple[Sequence[int], Sequence[int]]  # a tensor's shape and strides
Interleaved = tuple[tuple[str, int], ...]  # arrays with their fields last, and how many


def check() -> None:
    compiler.find_compiler()


def source(program: Program, launch: Launch) -> str:
    geometries = [(launch.arrays[n].shape, launch.arrays[n].stride()) for n in program.arrays]
    interleaved = _interleaved(program, geometries)
    return generate(program, launch.arrays["before"].element_size(), dict(interleaved))


def run(program: Program, launch: Launch) -> Tensor:
    """Run `program` and return its totals by (sample, part, total)."""
    arrays = launch.arrays
    state, tensors = arrays["before"], [arrays[name] for name in program.arrays]
    geometries = [(t.shape, t.stride()) for t in tensors]
    call = _prepare(program, state.dtype, torch.get_num_threads(), launch[2:], *geometries)
    if call.awkward:
        dense = {name: _with_dense_rows(arrays[name], program.shape[-1]) for name in call.awkward}
        return run(program, launch._replace(arrays=arrays | dense))
    return call.run([t.data_ptr() for t in tensors], launch.numbers)


class Prepared:
    """All that a run needs but pointers and values. `awkward` arrays must be copied first."""

    def __init__(
        self,
        program: Program,
        dtype: torch.dtype,
        threads: int,
        counts: tuple[int, int, int, int],
        *geometries: Geometry,
    ) -> None:
        batch, times, frames, substeps = counts
        interleaved = _interleaved(program, geometries)
        strides = [array_strides(*geometry, len(program.shape)) for geometry in geometries]
        self.awkward = [
            name
            for name, steps in zip(program.arrays, strides, strict=True)
            if steps[-1] != 1 and program.shape[-1] > 1
            if name in program.gridded and name not in dict(interleaved)
        ]
        if self.awkward:
            return
        each = Layout(program, dtype.itemsize).volume * program.scratch_fields(substeps)
        size, cells = each * dtype.itemsize, math.prod(program.shape)
        check_scratch(size, substeps)
        if not _POOL[0] or batch * times * cells * frames * substeps < CELLS_FOR_THREADS:
            threads = 1
        threads, together = _share_out(threads, batch * times, cells, size)
        self.scratch_bytes = size * (1 if together else threads)
        sizes = [math.prod(shape) * dtype.itemsize for shape, _ in geometries]
        self.large_outputs = [
            (i, sizes[i])
            for i, name in enumerate(program.arrays)
            if name in program.outputs and sizes[i] > memory.HUGE_PAGE
        ]
        parts = threads if together else 1
        self.totals = torch.empty(batch * times, parts, program.totals, dtype=dtype, device="cpu")
        self.overall = ctypes.c_double * program.totals
        # The order of `Launch` in workers.h.
        fixed = (*_POOL, threads, together, *counts, each, *(s for steps in strides for s in steps))
        self.fixed = struct.pack(f"{len(fixed)}q", *fixed)
        self.pack = struct.Struct(
            f"{len(self.fixed)}s{3 + len(strides)}Q{len(program.numbers)}d"
        ).pack
        self.kernel = _kernel(program, dtype.itemsize, interleaved)

    def run(self, pointers: Sequence[int], numbers: Sequence[float]) -> Tensor:
        """The totals by (sample, part, total)."""
        totals = torch.empty_like(self.totals)
        scratch = memory.scratch(self.scratch_bytes)
        self._launch(scratch.data_ptr(), totals.data_ptr(), 0, pointers, numbers)
        return totals

    def reduce(self, pointers: Sequence[int], numbers: Sequence[float]) -> list[float]:
        """The totals of all samples together, which costs less than reducing a tensor of them."""
        overall, scratch = self.overall(), memory.scratch(self.scratch_bytes + self.totals.nbytes)
        start = scratch.data_ptr()
        self._launch(
            start, start + self.scratch_bytes, ctypes.addressof(overall), pointers, numbers
        )
        return overall[:]

    def _launch(
        self,
        scratch: int,
        totals: int,
        overall: int,
        pointers: Sequence[int],
        numbers: Sequence[float],
    ) -> None:
        if 0 in pointers:
            raise TypeError('a tensor has no memory of its own to read; use backend="torch" for it')
        for i, size in self.large_outputs:
            memory.prefer_huge_pages(pointers[i], size)
        self.kernel(self.pack(self.fixed, scratch, totals, overall, *pointers, *numbers))


_prepare = lru_cache(maxsize=1024)(Prepared)


@cache
def _kernel(program: Program, itemsize: int, interleaved: Interleaved) -> Callable[[bytes], None]:
    kernel = compiler.load(generate(program, itemsize, dict(interleaved))).run
    kernel.argtypes, kernel.restype = [ctypes.c_char_p], None
    return kernel


def _interleaved(program: Program, geometries: Sequence[Geometry]) -> Interleaved:
    counts = (interleaving(*geometry, len(program.shape)) for geometry in geometries)
    named = zip(program.arrays, counts, strict=True)
    return tuple((name, count) for name, count in named if count and name in program.gridded)


def _with_dense_rows(tensor: Tensor, width: int) -> Tensor:
    distinct = tensor[tuple(slice(None if step else 1) for step in tensor.stride())]
    return distinct.expand(*distinct.shape[:-1], width).contiguous()


def _share_out(threads: int, samples: int, cells: int, scratch_bytes: int) -> tuple[int, bool]:
    """How many threads to use, and whether they work together on each sample."""
    team = min(threads, cells // CELLS_FOR_TEAMWORK)
    apart = samples / -(-samples // threads)  # threads kept busy by a sample each
    large = scratch_bytes * threads > TEAMWORK_BYTES
    if team > 1 and (team > 1.2 * apart or (large and 2 * team > threads)):
        return team, True
    return min(threads, samples), False


def _find_pool() -> list[int]:
    """The addresses that `Pool` in workers.h lists, or zeros if torch has no OpenMP."""
    names = ("GOMP_parallel", "GOMP_barrier", "omp_get_thread_num", "omp_get_num_threads")
    torch_library = ctypes.CDLL(torch._C.__file__)  # a look-up covers what it links to
    if not all(hasattr(torch_library, name) for name in names):
        return [0] * len(names)
    return [ctypes.cast(torch_library[name], ctypes.c_void_p).value or 0 for name in names]


_POOL = _find_pool()
