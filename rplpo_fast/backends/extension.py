"""The compiled extension in csrc/, which an installation may lack, or have for the host only."""

import importlib
from collections.abc import Callable, Sequence
from functools import cache
from types import ModuleType

import torch
from torch import Tensor

from rplpo_fast.backends.launch import UnavailableError
from rplpo_fast.stencil.program import Fill, Fold
from rplpo_fast.torch_internals import raw_stream

HOST = -1  # in place of a GPU's index


@cache
def load() -> ModuleType:
    try:
        return importlib.import_module("rplpo_fast._walls")
    except ImportError as error:
        raise UnavailableError(
            f"it was not built, which takes a C++ compiler when the package is installed ({error})"
        ) from error


def check(device: torch.device) -> None:
    """Raise `UnavailableError` unless the extension runs on `device`, as a tensor names it."""
    if device.type not in ("cpu", "cuda"):
        raise UnavailableError(f"it has no kernels for {device.type} devices")
    index = HOST if device.type == "cpu" else device.index
    with torch.cuda.device(index if torch.cuda.is_available() else HOST):
        if reason := load().obstacle(index):
            raise UnavailableError(reason)


@cache
def serves(device: torch.device) -> bool:
    try:
        check(device)
    except UnavailableError:
        return False
    return True


def device_and_stream(tensor: Tensor) -> tuple[int, int]:
    """Where work on `tensor` belongs. Launch it within `torch.cuda.device` of that device."""
    device = tensor.get_device()
    return device, 0 if device == HOST else raw_stream(device)


def ghost_update(
    statement: Fill | Fold,
    widths: Sequence[int],
    shape: Sequence[int],
    strides: Sequence[int],
    origin: int,
    volume: int,
    itemsize: int,
) -> Callable[..., None]:
    """A fill or a fold of scratch fields, each `volume` long with its first cell at `origin`.

    It takes (device, stream, address, each, count, fields, offsets): `count` samples `each` apart,
    which field each of the statement's buffers is, and every side's offset.
    """
    pairs = [pair for sides in statement.buffers.values() for pair in sides]
    table = [(side.kind == "edge", side.sign) for pair in pairs for side in pair]
    fold = isinstance(statement, Fold)
    return load().GhostUpdate(fold, shape, strides, widths, origin, volume, itemsize, table)
