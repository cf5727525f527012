"""Turning generated text into kernels, for a GPU or for Triton's interpreter."""

import dataclasses
import hashlib
import linecache
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import numpy as np
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from rplpo_fast.backends.launch import UnavailableError
from rplpo_fast.backends.triton.codegen import WARP, Source
from rplpo_fast.stencil.operations import OPERATIONS

INTERPRETED: bool = triton.knobs.runtime.interpret
OPTIONS = {"num_stages": 1, "enable_fp_fusion": True}


@contextmanager
def _attempt(task: str) -> Iterator[None]:
    """No C compiler, a cache that cannot be written, too old a GPU: each has its own exception."""
    try:
        yield
    except Exception as error:
        raise UnavailableError(f"Triton could not {task}: {error}") from error


def current_target() -> GPUTarget:
    with _attempt("reach the GPU"):
        return triton.runtime.driver.active.get_current_target()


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


def compile_kernels(source: Source, names: dict[str, Any], target: GPUTarget) -> dict[str, Any]:
    """Compile ahead of any launch, with fixed types, so that no argument's value is built in."""
    options = OPTIONS | {"num_warps": source.threads // WARP}
    with _attempt("compile a kernel"):
        return {
            name: triton.compile(ASTSource(names[name], signature), target, options)
            for name, signature in source.kernels.items()
        }


class Launcher(dict[tuple[int, int, int], Callable[..., None]]):
    """A compiled kernel on the current GPU, called as `launcher[grid](*arguments, stream=stream)`.

    That is the kernel's own interface, less the hooks for Triton's profiler. They double the host's
    time, and a large grid takes a hundred launches.
    """

    def __init__(self, kernel: Any) -> None:
        with _attempt("load a kernel"):
            self.kernel, self.run = kernel, kernel.run

    def __missing__(self, grid: tuple[int, int, int]) -> Callable[..., None]:
        run, fixed = self.run, (self.kernel.function, self.kernel.packed_metadata, None, None, None)
        self[grid] = lambda *arguments, stream: run(*grid, stream, *fixed, *arguments)
        return self[grid]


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
