"""Every private name of torch's that the package relies on. Look here first after an upgrade."""

import ctypes
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.autograd import forward_ad

F = TypeVar("F", bound=Callable[..., Any])


def is_transformed() -> bool:
    """Whether `torch.func` or forward-mode differentiation is at work."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def is_traced() -> bool:
    """Whether something records or fakes torch operations, and so cannot see a bare kernel."""
    return (
        torch.compiler.is_compiling()
        or torch._C._len_torch_dispatch_stack() > 0
        or torch._C._is_tracing()
    )


def can_look_at(tensor: Tensor) -> bool:
    """Whether values can be read now, as they cannot while a call is traced or captured."""
    if is_traced() or is_transformed() or tensor.is_meta:
        return False
    return not (tensor.is_cuda and torch.cuda.is_current_stream_capturing())


def can_keep(like: Tensor) -> bool:
    """Whether a tensor that is made now beside `like` could serve any later call."""
    return like.is_cpu and can_look_at(like) and not torch.is_inference_mode_enabled()


def untraced(function: F) -> F:
    """`torch.compiler.disable`, without the second that importing the compiler takes."""

    @wraps(function)
    def call(*arguments: Any, **named: Any) -> Any:
        own = torch.compiler.disable(function) if torch.compiler.is_compiling() else function
        return own(*arguments, **named)

    return call  # type: ignore[return-value]


def is_batched(tensor: Tensor) -> bool:
    """Whether `tensor` is one of the cotangents that `is_grads_batched` maps over."""
    return torch._C._functorch.is_legacy_batchedtensor(tensor)


def bare_apply(function: type[torch.autograd.Function]) -> Callable[..., Any]:
    """`function.apply` without its Python wrapper, which only serves `torch.func`."""
    return super(torch.autograd.Function, function).apply  # type: ignore[misc]


def raw_stream(device: int) -> int:
    """A GPU's current stream. `torch.cuda.current_stream` costs as much as a launch."""
    return torch._C._cuda_getCurrentRawStream(device)


def _openmp_pool() -> list[int]:
    """The addresses that `Pool` in workers.h lists, or zeros if torch has no OpenMP."""
    names = ("GOMP_parallel", "omp_get_thread_num", "omp_get_num_threads")
    library = ctypes.CDLL(torch._C.__file__)  # a look-up covers what it links to
    if not all(hasattr(library, name) for name in names):
        return [0] * len(names)
    return [ctypes.cast(library[name], ctypes.c_void_p).value or 0 for name in names]


OPENMP_POOL = _openmp_pool()
