"""Turning generated text into kernels, for a GPU or for Triton's interpreter."""

import dataclasses
import hashlib
import linecache
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from rplpo_fast.backends.launch import UnavailableError
from rplpo_fast.backends.triton.codegen import WARP, Source

INTERPRETED: bool = triton.knobs.runtime.interpret
OPTIONS = {"num_stages": 1, "enable_fp_fusion": True}


def current_target() -> GPUTarget:
    """The current GPU. The first call builds Triton's launcher, which takes a C compiler."""
    try:
        return triton.runtime.driver.active.get_current_target()
    except Exception as error:  # Triton has no one type for these
        raise UnavailableError(f"Triton could not reach the GPU: {error}") from error


def load(text: str) -> dict[str, Any]:
    """The names that `text` defines."""
    name = f"<rplpo_fast kernels {hashlib.sha256(text.encode()).hexdigest()[:16]}>"
    linecache.cache[name] = (
        len(text),
        None,
        text.splitlines(True),
        name,
    )  # Triton reads the source
    names: dict[str, Any] = {"__name__": "rplpo_fast_kernels"}
    exec(compile(text, name, "exec"), names)
    if INTERPRETED:
        names["libdevice"] = _INTERPRETED_LIBDEVICE
    return names


def compile_kernels(source: Source, names: dict[str, Any], target: GPUTarget) -> dict[str, Any]:
    """Compile ahead of any launch, with fixed types, so that no argument's value is built in."""
    options = OPTIONS | {"num_warps": source.threads // WARP}
    try:
        return {
            name: triton.compile(ASTSource(names[name], signature), target, options)
            for name, signature in source.kernels.items()
        }
    except Exception as error:  # a cache that cannot be written, or a GPU that is too old
        raise UnavailableError(f"Triton could not compile a kernel: {error}") from error


def _by_numpy(function: Callable[..., Any]) -> Callable[..., Any]:
    def apply(*tensors: Any) -> Any:
        like = max(tensors, key=lambda tensor: len(tensor.shape))
        data = function(*(tensor.handle.data for tensor in tensors))
        return triton.language.tensor(dataclasses.replace(like.handle, data=data), like.type)

    return apply


# The interpreter cannot call CUDA's mathematical library.
_INTERPRETED_LIBDEVICE = SimpleNamespace(
    pow=_by_numpy(np.power),
    **{name: _by_numpy(getattr(np, name)) for name in ("exp", "log", "sin", "cos", "tanh")},
)
