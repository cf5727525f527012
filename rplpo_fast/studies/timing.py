"""Timing rival implementations side by side."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch

Call = Callable[[], object]

TURN_SECONDS = 0.02  # long enough to refill the caches that the last candidate emptied
GLIBC_LARGEST_THRESHOLD = 31 * 2**20


@dataclass(frozen=True)
class Timing:
    """Seconds per call: the median and the quartiles on either side of it."""

    median: float
    low: float
    high: float
    calls: int


def time_together(
    candidates: Mapping[str, Call],
    device: torch.device,
    seconds: float = 1.0,
    rounds: int = 5,
    warm: bool = False,
) -> dict[str, Timing]:
    """Time the candidates in turns, so that a machine's changing load falls on all alike.

    Each is first called to compile and warm it, unless all are `warm` and slow enough to be timed
    singly. The turns then go on for `seconds` in all, and for at least `rounds` rounds.
    """
    _settle_allocator()
    repeats = {
        name: 1 if warm else _calls_per_turn(call, device) for name, call in candidates.items()
    }
    turns: dict[str, list[float]] = {name: [] for name in candidates}
    deadline, done = time.perf_counter() + seconds, 0
    while done < rounds or time.perf_counter() < deadline:
        for name, call in candidates.items():
            turns[name].append(seconds_per_call(call, device, repeats[name]))
        done += 1
    return {name: summarise(turns[name], done * repeats[name]) for name in candidates}


def seconds_per_call(call: Call, device: torch.device, repeats: int = 1) -> float:
    """Call back to back, as a training loop does, and wait for the device only at the ends."""
    _synchronise(device)
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    _synchronise(device)
    return (time.perf_counter() - start) / repeats


def _settle_allocator() -> None:
    """Free one large block, as any training process soon does.

    Until then glibc hands freed pages back to the system, and faulting them in again can double
    the time of plain PyTorch on small grids, which would flatter the fused kernels.
    """
    torch.empty(GLIBC_LARGEST_THRESHOLD, dtype=torch.uint8)


def _calls_per_turn(call: Call, device: torch.device) -> int:
    call()
    repeats = round(TURN_SECONDS / seconds_per_call(call, device))
    if repeats > 1:  # a lone call is slower than one of many
        repeats = round(TURN_SECONDS / seconds_per_call(call, device, repeats))
    return max(1, repeats)


def summarise(turns: Sequence[float], calls: int) -> Timing:
    median, low, high = np.quantile(turns, [0.5, 0.25, 0.75]).tolist()
    return Timing(median, low, high, calls)


def _synchronise(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)
