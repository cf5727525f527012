"""Choosing a back end.

A fused back end is a module with five names: `check()` raises `UnavailableError` if it cannot run
here, `Kernel(program, launch)` is a `launch.Kernel`, `source(program, launch)` returns the
generated text, `scale(tensors, factor)` multiplies in place, reading nothing if that is by 1, and
`reorder(source, target)` copies between two orders of axes.
"""

import importlib
import warnings
from functools import cache
from types import ModuleType

import torch

from rplpo_fast.backends.launch import UnavailableError

NAMES = ("auto", "triton", "cpp", "torch")
BY_DEVICE = {"cpu": "cpp", "cuda": "triton"}

_failures: dict[str, str] = {}  # device type -> why "auto" uses plain torch there


@cache
def load(name: str) -> ModuleType:
    try:
        backend = importlib.import_module(f"{__name__}.{name}")
    except ImportError as error:
        raise UnavailableError(f"the {name} back end could not be imported: {error}") from error
    return backend


def choose(name: str, device: str) -> str:
    """The back end that runs a call on a type of device."""
    if name == "cpp" and device != "cpu":
        raise ValueError(f'backend="cpp" runs on the CPU, but the tensors are on {device}')
    if name != "auto":
        return name
    if device not in BY_DEVICE and device != "meta" and not torch.compiler.is_compiling():
        give_up(device, f"there are no fused kernels for {device} devices")
    return "torch" if device in _failures else BY_DEVICE.get(device, "torch")


def give_up(device: str, reason: str) -> None:
    """Send "auto" to plain torch on a type of device from now on, and say so once."""
    if device not in _failures:
        _failures[device] = reason
        warnings.warn(
            f"rplpo_fast is using plain torch, which is far slower: {reason}", stacklevel=2
        )
