"""Launching kernels that share one set of named arguments, on a GPU or in Triton's interpreter."""

import ctypes
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from ctypes import byref, c_void_p
from functools import cache, lru_cache, partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rplpo_fast.backends.launch import addresses
from rplpo_fast.backends.triton.tiling import WARP
from rplpo_fast.torch_internals import raw_stream

NUMBERS = {
    "i32": ctypes.c_int32,
    "i64": ctypes.c_int64,
    "fp32": ctypes.c_float,
    "fp64": ctypes.c_double,
}
CONFIGURATION = np.dtype(  # CUlaunchConfig
    [
        *[("grid", "u4", 3), ("block", "u4", 3), ("shared", "u4")],
        *[("stream", "u8"), ("attributes", "u8"), ("attribute_count", "u4")],
    ],
    align=True,
)
HIDDEN_POINTERS = 2  # Triton appends these to a kernel's arguments, for memory that ours never use


class Entry(NamedTuple):
    """A kernel whose grid is (tiles, count)."""

    kernel: Any
    arguments: Sequence[str]
    tiles: int


class Interpreted:
    """The work that is `run` sets `given`'s attributes and the count, and calls `start.name()`."""

    def __init__(
        self, entries: Mapping[str, Entry], types: Mapping[str, str], device: torch.device
    ) -> None:
        self.given: Any = SimpleNamespace()
        self.pointers = _pointers(types)
        self.start = SimpleNamespace(**{k: partial(self._start, *e) for k, e in entries.items()})

    def _start(self, kernel: Any, arguments: Sequence[str], tiles: int) -> None:
        kernel[tiles, self.count](*(getattr(self.given, name) for name in arguments))

    def run(self, work: Callable[..., None], *arguments: object) -> None:
        with np.errstate(all="ignore"):  # a branch that is not taken may divide by zero
            work(*arguments)

    def set_count(self, count: int) -> None:
        self.count = count

    def set_tensors(self, tensors: Iterable[Tensor]) -> None:
        """One for each pointer among the types, in their order."""
        vars(self.given).update(zip(self.pointers, tensors, strict=True))


class OnGpu:
    """The same through CUDA's driver, which copies a kernel's arguments from `given` at its launch.

    Triton's launcher would convert each of them every time, which takes several times as long, and
    a large grid or a rollout takes hundreds of launches.
    """

    def __init__(
        self, entries: Mapping[str, Entry], types: Mapping[str, str], device: torch.device
    ) -> None:
        self.entries = entries  # a kernel is unloaded when it is freed
        self.given = _record(tuple(types.items()))()
        self.pointers: Any = (c_void_p * len(_pointers(types))).from_buffer(self.given)
        self.device, self.lock, self.answer = device.index, threading.Lock(), (c_void_p * 1)()
        self.context: int | None = -1  # the device's, once it has been seen
        configurations = np.zeros(len(entries), CONFIGURATION)
        self.counts, self.streams = configurations["grid"][:, 1], configurations["stream"]
        self.start = SimpleNamespace()
        for i, (name, entry) in enumerate(entries.items()):
            setattr(self.start, name, self._prepared(entry, configurations[i : i + 1]))

    def _prepared(self, entry: Entry, configuration: np.ndarray) -> Callable[[], None]:
        kernel, arguments, tiles = entry
        block = WARP * kernel.metadata.num_warps, 1, 1
        configuration[0] = (tiles, 1, 1), block, kernel.metadata.shared, 0, 0, 0
        record, first = type(self.given), ctypes.addressof(self.given)
        names = [*arguments, *["null"] * HIDDEN_POINTERS]
        places = (c_void_p * len(names))(*(first + getattr(record, x).offset for x in names))
        how, function = c_void_p(configuration.ctypes.data), c_void_p(kernel.function)
        return partial(_driver().cuLaunchKernelEx, how, function, places, None)

    def run(self, work: Callable[..., None], *arguments: object) -> None:
        with self.lock:
            self.streams.fill(raw_stream(self.device))
            if self._current_context() == self.context:
                return work(*arguments)
            with torch.cuda.device(self.device):
                if not self._current_context():  # as in a new thread, such as autograd's
                    _enter_primary_context(self.device)
                self.context = self._current_context()
                return work(*arguments)

    def _current_context(self) -> int | None:
        _driver().cuCtxGetCurrent(self.answer)
        return self.answer[0]

    def set_count(self, count: int) -> None:
        self.counts.fill(count)

    def set_tensors(self, tensors: Iterable[Tensor]) -> None:
        self.pointers[:] = addresses(tensors)


def _pointers(types: Mapping[str, str]) -> list[str]:
    return [name for name, kind in types.items() if kind not in NUMBERS]


@lru_cache(maxsize=512)
def _record(types: tuple[tuple[str, str], ...]) -> type[ctypes.Structure]:
    """The pointers come first, so that all can be set at once."""
    pointers = [(name, c_void_p) for name in (*_pointers(dict(types)), "null")]
    numbers = [(name, NUMBERS[kind]) for name, kind in types if kind in NUMBERS]
    return type("Given", (ctypes.Structure,), {"_fields_": [*pointers, *numbers]})


def _enter_primary_context(index: int) -> None:
    """That which torch and Triton use."""
    _driver().cuDeviceGet(byref(device := ctypes.c_int()), index)
    _driver().cuDevicePrimaryCtxRetain(byref(context := c_void_p()), device)
    _driver().cuCtxSetCurrent(context)


@cache
def _driver() -> ctypes.CDLL:
    driver = ctypes.CDLL("libcuda.so.1")

    def check(code: int, *call: object) -> None:
        if code:
            driver.cuGetErrorString(code, byref(text := ctypes.c_char_p()))
            raise RuntimeError(f"CUDA error {code}: {(text.value or b'unknown').decode()}")

    contexts = "cuDeviceGet", "cuDevicePrimaryCtxRetain", "cuCtxGetCurrent", "cuCtxSetCurrent"
    for name in "cuLaunchKernelEx", *contexts:
        getattr(driver, name).errcheck = check
    return driver
