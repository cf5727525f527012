"""The GPU back end: generated Triton kernels, in a small-grid and a large-grid form."""

import math
import os
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from rplpo_fast.backends import extension
from rplpo_fast.backends import launch as common
from rplpo_fast.backends.launch import (
    Launch,
    UnavailableError,
    addresses,
    array_strides,
    check_scratch,
)
from rplpo_fast.backends.triton import compiler
from rplpo_fast.backends.triton.codegen import LargeGrid, SmallGrid, Source
from rplpo_fast.backends.triton.scaling import scale as scale
from rplpo_fast.backends.triton.transforms import transformer
from rplpo_fast.stencil.numeric import evaluate
from rplpo_fast.stencil.program import Array, Program, Transform, places

# The form follows from the grid alone, so that a new batch size compiles nothing.
SMALL_GRID_CELLS = int(os.environ.get("RPLPO_FAST_SMALL_GRID_CELLS", "10000"))
# The large-grid form takes as many samples at once as keep one substep's scratch in L2.
CHUNK_BYTES = int(os.environ.get("RPLPO_FAST_CHUNK_BYTES", str(24 * 2**20)))
MAX_CHUNK_BYTES = 2**29  # over all substeps, in either form, unless one sample needs more
MAX_CHUNK = 65_535  # CUDA's limit on a grid's second axis

Key = tuple[Program, int, tuple[str, ...], torch.device, bool]  # the arguments of `_source`


def check() -> None:
    if compiler.INTERPRETED:
        return
    if torch.version.hip or not torch.cuda.is_available():
        raise UnavailableError("torch finds no NVIDIA GPU")
    compiler.current_target()


def reorder(source: Tensor, target: Tensor) -> Tensor:
    return target.copy_(source)


def source(program: Program, launch: Launch) -> str:
    return _source(*_key(program, launch)).text()


class Kernel(common.Kernel):
    """Only torch's allocator and the current stream are used, so a CUDA graph can capture a run."""

    def __init__(self, program: Program, launch: Launch) -> None:
        state = launch.arrays["before"]
        if not (state.is_cuda or (compiler.INTERPRETED and state.is_cpu)):
            raise UnavailableError(
                f"the triton back end runs on CUDA tensors, but these are on {state.device}; move "
                f'them, use backend="auto", or set TRITON_INTERPRET=1 to test kernels on the CPU'
            )
        with _surroundings(state):
            self.compiled = _compiled(*_key(program, launch))
        self.program = program
        source, self.samples = self.compiled.source, launch.batch * launch.times
        self.each = source.layout.volume * program.scratch_fields(launch.substeps)
        check_scratch(self.each * state.element_size(), launch.substeps)
        self.chunk = _chunk(source, self.samples, self.each)
        self.counts = launch.times, launch.frames, launch.substeps
        ndim = len(program.shape)
        self.strides = {name: array_strides(launch.arrays[name], ndim) for name in program.arrays}
        setup = {p.name for p in places(program.setup) if isinstance(p, Array)}
        self.setup_varies = any(any(self.strides[name][:2]) for name in setup)

    def run(self, arrays: Mapping[str, Tensor], numbers: Sequence[float]) -> Tensor:
        state, source = arrays["before"], self.compiled.source
        scratch = state.new_empty(self.chunk * self.each)
        allocate = state.new_empty if isinstance(source, SmallGrid) else state.new_zeros
        totals = allocate(self.samples, source.parts, source.program.totals)
        arguments: list[object] = [_pointer(scratch), self.each, _pointer(totals)]
        tensors = [arrays[name] for name in self.strides]
        pointers = tensors if compiler.INTERPRETED else addresses(tensors)
        for pointer, strides in zip(pointers, self.strides.values(), strict=True):
            arguments += (pointer, *strides)
        arguments += self.compiled.uniforms(tuple(numbers))
        where = (*extension.device_and_stream(state), scratch)
        with _surroundings(state):
            for first in range(0, self.samples, self.chunk):
                setup = self.setup_varies or first == 0  # the scratch keeps an earlier chunk's
                count = min(self.chunk, self.samples - first)
                self.compiled.launch(*where, count, setup, *self.counts, first, *arguments)
        return totals


def _surroundings(state: Tensor) -> AbstractContextManager[object]:
    """Triton works on the current device. In its interpreter, idle threads divide by zero."""
    return np.errstate(all="ignore") if compiler.INTERPRETED else torch.cuda.device(state.device)


def _is_small(program: Program) -> bool:
    return math.prod(program.shape) <= SMALL_GRID_CELLS and not program.basis


def _key(program: Program, launch: Launch) -> Key:
    state = launch.arrays["before"]
    return program, 8 * state.element_size(), launch.wide(program), state.device, _is_small(program)


def _source(
    program: Program, bits: int, wide: tuple[str, ...], device: torch.device, small: bool
) -> Source:
    return (
        SmallGrid(program, bits, wide)
        if small
        else LargeGrid(program, bits, wide, extension.serves(device))
    )


class _Compiled:
    """A program, ready to launch on tensors of one type and device."""

    def __init__(self, *key: *Key) -> None:
        check()
        self.source = source = _source(*key)
        names = compiler.load(source.text())
        if not compiler.INTERPRETED:
            compiled = compiler.compile_kernels(source, names, compiler.current_target())
            names |= {name: compiler.Launcher(kernel) for name, kernel in compiled.items()}
        layout = source.layout
        for name, statement in source.tables.items():
            if isinstance(statement, Transform):
                names[name] = transformer(statement, layout)
                continue
            widths = layout.stored(statement.widths)
            geometry = layout.shape, layout.strides, layout.origin, layout.volume
            names[name] = extension.ghost_update(statement, widths, *geometry, source.bits // 8)
        self.launch = names["launch"]
        self.uniforms = lru_cache(maxsize=64)(self._uniforms)

    def _uniforms(self, numbers: tuple[float, ...]) -> list[float]:
        named = dict(zip(self.source.program.numbers, numbers, strict=True))
        return list(map(float, evaluate([node for node, _ in self.source.uniforms], named)))


_compiled = lru_cache(maxsize=512)(_Compiled)


def _chunk(source: Source, samples: int, each: int) -> int:
    """How many samples have scratch at once. The chunks come out as even as they can."""
    itemsize = source.bits // 8
    most = min(MAX_CHUNK, MAX_CHUNK_BYTES // max(each * itemsize, 1))
    if isinstance(source, LargeGrid):
        working = source.layout.volume * source.program.scratch_fields(1) * itemsize
        most = min(most, CHUNK_BYTES // working) if working else most
    return math.ceil(samples / math.ceil(samples / max(most, 1)))


def _pointer(tensor: Tensor) -> Tensor | int:
    """Given an address, a launch need not ask the driver about it."""
    return tensor if compiler.INTERPRETED else tensor.data_ptr()
