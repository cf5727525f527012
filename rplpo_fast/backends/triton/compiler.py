"""Turning generated text into kernels, for a GPU or for Triton's interpreter."""

import dataclasses
import hashlib
import linecache
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from rplpo_fast.backends.launch import UnavailableError
from rplpo_fast.backends.triton.codegen import Header
from rplpo_fast.backends.triton.launcher import Entry, Interpreted, OnGpu
from rplpo_fast.backends.triton.tiling import WARP
from rplpo_fast.stencil.operations import OPERATIONS

INTERPRETED: bool = triton.knobs.runtime.interpret
OPTIONS = {"num_stages": 1, "enable_fp_fusion": True}
_compiling = threading.Lock()  # Python 3.11's `ast.parse` fails if threads overlap in it
Launcher: type[Interpreted | OnGpu] = Interpreted if INTERPRETED else OnGpu


@contextmanager
def _attempt(task: str) -> Iterator[None]:
    """No C compiler, a cache that cannot be written, too old a GPU: each has its own exception."""
    try:
        yield
    except Exception as error:
        raise UnavailableError(f"Triton could not {task}: {error}") from error


class Gpu(NamedTuple):
    target: GPUTarget
    multiprocessors: int


H100 = Gpu(GPUTarget("cuda", 90, WARP), 132)


def current_target() -> GPUTarget:
    with _attempt("reach the GPU"):
        return triton.runtime.driver.active.get_current_target()


@cache
def gpu(device: torch.device) -> Gpu:
    """What runs the kernels for tensors on `device`. The interpreter passes for an H100."""
    if INTERPRETED and device.type in ("cpu", "cuda"):
        return H100
    if device.type != "cuda":
        raise UnavailableError(
            f"the triton back end runs on CUDA tensors, but these are on {device}; move "
            f'them, use backend="auto", or set TRITON_INTERPRET=1 to test kernels on the CPU'
        )
    with torch.cuda.device(device):
        return Gpu(current_target(), torch.cuda.get_device_properties(device).multi_processor_count)


def load(text: str) -> dict[str, Any]:
    """The names that `text` defines."""
    name = f"<rplpo_fast kernels {hashlib.sha256(text.encode()).hexdigest()[:16]}>"
    # Triton reads a kernel's source as a traceback would.
    linecache.cache[name] = (len(text), None, text.splitlines(True), name)
    names: dict[str, Any] = {"__name__": "rplpo_fast_kernels"}
    exec(compile(text, name, "exec"), names)
    if INTERPRETED:
        names["libdevice"] = _INTERPRETED_LIBDEVICE
    return names


def compile_kernel(function: Any, header: Header, target: GPUTarget) -> Any:
    """Compile ahead of any launch, with fixed types, so that no argument's value is built in."""
    options = OPTIONS | {"num_warps": header.threads // WARP, "maxnreg": header.registers}
    with _compiling, _attempt("compile a kernel"):
        return triton.compile(ASTSource(function, header.types), target, options)


def ready(function: Any, header: Header, device: torch.device) -> Entry:
    """`function` as a kernel that `Launcher` can start on `device`."""
    kernel = function if INTERPRETED else _loaded(function, header, device)
    return Entry(kernel, [*header.types], header.tiles)


def _loaded(function: Any, header: Header, device: torch.device) -> Any:
    kernel = compile_kernel(function, header, gpu(device).target)
    with _attempt("load a kernel"), torch.cuda.device(device):
        if kernel.metadata.global_scratch_size or kernel.metadata.profile_scratch_size:
            raise ValueError("it is instrumented for a profiler or a sanitizer of Triton's")
        _ = kernel.run  # which loads it
    return kernel


def _by_numpy(function: Callable[..., Any]) -> Callable[..., Any]:
    def apply(*tensors: Any) -> Any:
        like = max(tensors, key=lambda tensor: len(tensor.shape))
        data = function(*(tensor.handle.data for tensor in tensors))
        return triton.language.tensor(dataclasses.replace(like.handle, data=data), like.type)

    return apply


# The interpreter cannot call CUDA's mathematical library.
_INTERPRETED_LIBDEVICE = SimpleNamespace(
    **{
        op: _by_numpy(getattr(np, row.alias or op))
        for op, row in OPERATIONS.items()
        if not row.triton
    }
)
