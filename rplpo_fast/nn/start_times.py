"""Checking `t0`, wherever it is given."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rplpo_fast.torch_internals import can_look_at


def checked_times(t0: Any, count: int, dt: float) -> Tensor:
    """One time, or `count` of them. A tensor stays as it is, and no GPU is waited for."""
    if not isinstance(t0, Tensor) and (torch.compiler.is_compiling() or _are_numbers(t0)):
        t0 = torch.as_tensor(np.array(t0, np.float64), device="cpu")
    if not isinstance(t0, Tensor) or t0.shape not in ((), (1,), (count,)):
        got = f"shape {tuple(t0.shape)}" if isinstance(t0, Tensor) else f"{t0!r:.80}"
        raise ValueError(f"t0 must be a number, or one for each of the {count} samples; got {got}")
    if t0.requires_grad:
        raise ValueError("t0 gets no gradient, so it cannot be learned; detach it")
    latest = float(t0.abs().max()) if t0.is_cpu and can_look_at(t0) else 0.0
    if not math.isfinite(latest):
        raise ValueError(f"t0 must be finite; got {latest} among its times")
    if t0.dtype == torch.float32 and latest > 2**23 * dt:
        raise ValueError(
            f"float32 cannot tell times near {latest:.3g} that are dt={dt:g} apart; make "
            f"t0 in float64, or give it as Python numbers"
        )
    return t0


def _are_numbers(given: Any) -> bool:
    """NumPy would turn text and dates into numbers too."""
    return np.asarray(given).dtype.kind in "iuf"


def start_times(t0: Any, count: int, dt: float = math.inf) -> Tensor:
    """The same as (count,), in float64 on the CPU."""
    t0 = t0.cpu() if isinstance(t0, Tensor) else t0
    return checked_times(t0, count, dt).double().expand(count)
