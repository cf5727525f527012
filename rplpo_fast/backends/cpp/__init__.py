"""The CPU back end: generated C++, compiled on first use and run on torch's threads."""

import ctypes
import math
import struct
from collections.abc import Callable, Mapping, Sequence
from functools import cache

from torch import Tensor

from rplpo_fast.backends import launch as common
from rplpo_fast.backends.cpp import compiler
from rplpo_fast.backends.cpp.codegen import generate
from rplpo_fast.backends.cpp.layout import Layout
from rplpo_fast.backends.cpp.sharing import POOL, share_out
from rplpo_fast.backends.launch import Launch, addresses, array_strides, check_scratch, interleaving
from rplpo_fast.backends.memory import cpu_scratch
from rplpo_fast.stencil.program import Program

Interleaved = tuple[tuple[str, int], ...]  # arrays with their fields last, and how many


def check() -> None:
    compiler.find_compiler()


def source(program: Program, launch: Launch) -> str:
    return generate(program, launch.arrays["before"].element_size(), _interleaved(program, launch))


class Kernel(common.Kernel):
    def __init__(self, program: Program, launch: Launch) -> None:
        dtype, self.names = launch.arrays["before"].dtype, program.arrays
        ndim, self.width = len(program.shape), program.shape[-1]
        interleaved = _interleaved(program, launch)
        tensors = [launch.arrays[name] for name in program.arrays]
        self.awkward = [  # arrays whose rows must be copied together first
            i
            for i, (name, t) in enumerate(zip(program.arrays, tensors, strict=True))
            if name in program.gridded and name not in interleaved
            if self.width > 1 and array_strides(t, ndim)[-1] != 1
        ]
        each = Layout(program, dtype.itemsize).volume * program.scratch_fields(launch.substeps)
        check_scratch(each * dtype.itemsize, launch.substeps)
        sharing = share_out(program, launch, dtype.itemsize)
        parts, copies = (sharing.threads, 1) if sharing.together else (1, sharing.threads)
        self.totals_shape = launch.batch * launch.times, parts, program.totals
        self.totals_bytes = math.prod(self.totals_shape) * dtype.itemsize
        self.scratch_bytes = copies * sharing.bundle * each * dtype.itemsize
        self.overall = ctypes.c_double * program.totals
        # The order of `Launch` in workers.h.
        strides = [step for t in self._readable(tensors) for step in array_strides(t, ndim)]
        counts = launch.batch, launch.times, launch.frames, launch.substeps
        fixed = (*POOL, *sharing, *counts, each, *strides)
        self.fixed = struct.pack(f"{len(fixed)}q", *fixed)
        layout = f"{len(self.fixed)}s{3 + len(tensors)}Q{len(program.numbers)}d"
        self.pack = struct.Struct(layout).pack
        self.function = _compiled(program, dtype.itemsize, tuple(interleaved.items()))

    def run(self, arrays: Mapping[str, Tensor], numbers: Sequence[float]) -> Tensor:
        totals = arrays["before"].new_empty(self.totals_shape)
        self._launch(arrays, numbers, totals.data_ptr(), 0)
        return totals

    def sums(self, arrays: Mapping[str, Tensor], numbers: Sequence[float]) -> list[Tensor]:
        return [arrays["before"].new_full((), total) for total in self._overall(arrays, numbers)]

    def _overall(self, arrays: Mapping[str, Tensor], numbers: Sequence[float]) -> list[float]:
        """The kernel reduces its own totals, which costs less than reducing a tensor of them."""
        overall = self.overall()
        self._launch(arrays, numbers, 0, ctypes.addressof(overall))
        return overall[:]

    maxima = _overall

    def _launch(
        self, arrays: Mapping[str, Tensor], numbers: Sequence[float], totals: int, overall: int
    ) -> None:
        tensors = [arrays[name] for name in self.names]
        tensors = self._readable(tensors) if self.awkward else tensors
        pointers = addresses(tensors)
        scratch = cpu_scratch(self.scratch_bytes + self.totals_bytes)
        start = scratch.data_ptr()
        totals = totals or start + self.scratch_bytes
        self.function(self.pack(self.fixed, start, totals, overall, *pointers, *numbers))

    def _readable(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        copies = {i: _with_dense_rows(tensors[i], self.width) for i in self.awkward}
        return [copies.get(i, t) for i, t in enumerate(tensors)]


@cache
def _compiled(program: Program, itemsize: int, interleaved: Interleaved) -> Callable[[bytes], None]:
    function = compiler.load(generate(program, itemsize, dict(interleaved))).run
    function.argtypes, function.restype = [ctypes.c_char_p], None
    return function


def _interleaved(program: Program, launch: Launch) -> dict[str, int]:
    counts = {n: interleaving(launch.arrays[n], len(program.shape)) for n in program.arrays}
    return {name: count for name, count in counts.items() if count and name in program.gridded}


def _with_dense_rows(tensor: Tensor, width: int) -> Tensor:
    distinct = tensor[tuple(slice(None if step else 1) for step in tensor.stride())]
    return distinct.expand(*distinct.shape[:-1], width).contiguous()
