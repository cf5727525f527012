"""The CPU back end: generated C++, compiled on first use and run on torch's threads."""

import ctypes
import math
import struct
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from torch import Tensor

from rplpo_fast.backends import launch as common
from rplpo_fast.backends.cpp import compiler
from rplpo_fast.backends.cpp.codegen import generate
from rplpo_fast.backends.cpp.layout import Layout
from rplpo_fast.backends.cpp.reordering import reorder as reorder
from rplpo_fast.backends.cpp.sharing import share_out
from rplpo_fast.backends.launch import Launch, addresses, array_strides, check_scratch, interleaving
from rplpo_fast.backends.memory import cpu_scratch
from rplpo_fast.stencil.program import Array, Program
from rplpo_fast.torch_internals import OPENMP_POOL

Interleaved = tuple[tuple[str, int], ...]  # arrays with their fields last, and how many


def check() -> None:
    compiler.find_compiler()


def source(program: Program, launch: Launch) -> str:
    layout = Layout(program, launch.arrays["before"].element_size())
    return generate(layout, _interleaved(program, launch), launch.wide(program))


def scale(tensors: Sequence[Tensor], factor: Tensor) -> None:
    if factor.item() != 1:
        for tensor in tensors:
            tensor.mul_(factor)


class Kernel(common.Kernel):
    def __init__(self, program: Program, launch: Launch) -> None:
        itemsize, self.names = launch.arrays["before"].element_size(), program.arrays
        self.program, ndim, self.width = program, len(program.shape), program.shape[-1]
        interleaved = _interleaved(program, launch)
        tensors = [launch.arrays[name] for name in program.arrays]
        self.awkward = [  # arrays whose rows must be copied together first
            i
            for i, (name, t) in enumerate(zip(program.arrays, tensors, strict=True))
            if name in program.gridded and name not in interleaved
            if self.width > 1 and array_strides(t, ndim)[-1] != 1
        ]
        check_scratch(
            Layout(program, itemsize).scratch(launch.substeps) * itemsize, launch.substeps
        )
        parts = program, itemsize, tuple(interleaved.items()), launch.wide(program)
        self.function, self.layout = _compiled(*parts)
        each, sharing = self.layout.scratch(launch.substeps), share_out(self.layout, launch)
        shares, copies = (sharing.threads, 1) if sharing.together else (1, sharing.threads)
        self.totals_shape = launch.batch * launch.times, shares, program.totals
        self.totals_bytes = math.prod(self.totals_shape) * itemsize
        self.scratch_bytes = copies * sharing.bundle * each * itemsize
        self.overall_type = ctypes.c_double * program.totals
        # The order of `Launch` in workers.h.
        strides = [
            step * (t.element_size() // itemsize)
            for t in self._readable(tensors)
            for step in array_strides(t, ndim)
        ]
        counts = launch.batch, launch.times, launch.frames, launch.substeps
        fixed = (*OPENMP_POOL, *sharing, *counts, each, *strides)
        self.fixed = struct.pack(f"{len(fixed)}q", *fixed)
        self.tables = struct.pack(
            "2Q", self.layout.modes.ctypes.data, self.layout.reflections[0].ctypes.data
        )
        self.pack = struct.Struct(
            f"{len(self.fixed)}s{3 + len(tensors)}Q16s{len(program.numbers)}d"
        ).pack

    def run(self, arrays: Mapping[str, Tensor], numbers: Sequence[float]) -> Tensor:
        totals = arrays["before"].new_empty(self.totals_shape)
        self._launch(arrays, numbers, totals.data_ptr(), 0)
        return totals

    def overall(
        self, arrays: Mapping[str, Tensor], numbers: Sequence[float]
    ) -> tuple[list[Tensor], list[float]]:
        """The kernel reduces its own totals, which costs less than reducing a tensor of them."""
        totals, sums = self.overall_type(), self.program.sums
        self._launch(arrays, numbers, 0, ctypes.addressof(totals))
        return [*map(arrays["before"].new_full, [()] * sums, totals)], totals[sums:]

    def _launch(
        self, arrays: Mapping[str, Tensor], numbers: Sequence[float], totals: int, overall: int
    ) -> None:
        tensors: Any = map(arrays.__getitem__, self.names)
        tensors = self._readable([*tensors]) if self.awkward else tensors
        pointers = addresses(tensors)
        scratch = cpu_scratch(self.scratch_bytes + self.totals_bytes)
        start = scratch.data_ptr()
        totals = totals or start + self.scratch_bytes
        self.function(
            self.pack(self.fixed, start, totals, overall, *pointers, self.tables, *numbers)
        )

    def _readable(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        copies = {i: _with_dense_rows(tensors[i], self.width) for i in self.awkward}
        return [copies.get(i, t) for i, t in enumerate(tensors)]


@lru_cache(maxsize=512)
def _compiled(
    program: Program, itemsize: int, interleaved: Interleaved, wide: tuple[str, ...]
) -> tuple[Callable[[bytes], None], Layout]:
    layout = Layout(program, itemsize)
    function = compiler.load(generate(layout, dict(interleaved), wide)).run
    function.argtypes, function.restype = [ctypes.c_char_p], None
    return function, layout


def _interleaved(program: Program, launch: Launch) -> dict[str, int]:
    fixed = {p.name for p in program.places if isinstance(p, Array) and isinstance(p.field, int)}
    names = [name for name in program.arrays if name in fixed and name in program.gridded]
    counts = {name: interleaving(launch.arrays[name], len(program.shape)) for name in names}
    return {name: count for name, count in counts.items() if count}


def _with_dense_rows(tensor: Tensor, width: int) -> Tensor:
    distinct = tensor[tuple(slice(None if step else 1) for step in tensor.stride())]
    return distinct.expand(*distinct.shape[:-1], width).contiguous()
