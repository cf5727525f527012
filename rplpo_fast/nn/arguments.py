"""Checking what callers pass, before any native code sees it."""

import math
import numbers
import warnings
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rplpo_fast.pde.boundary import AXES

PerField = float | Sequence[float] | Mapping[str, float] | Tensor


def computable(tensor: Any, name: str) -> Tensor:
    """`tensor` in float32 or float64."""
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name} must be a torch.Tensor; got a {type(tensor).__name__}")
    if tensor.dtype in (torch.float32, torch.float64):
        return tensor
    if tensor.dtype not in (torch.float16, torch.bfloat16):
        raise TypeError(
            f"{name} must be float32 or float64; got {tensor.dtype}. Call .float() on it"
        )
    if not torch.compiler.is_compiling():
        _warn_of_half_precision()
    return tensor.float()


@cache
def _warn_of_half_precision() -> None:
    warnings.warn(
        "a state arrived in half precision. It is computed in float32, but its rounding alone can "
        "outweigh the residual: have the model's last layer emit float32",
        stacklevel=2,
    )


def shape_error(
    name: str,
    got: Sequence[int],
    lead: Sequence[str],
    fields: Sequence[str],
    shape: Sequence[int],
    last: bool,
) -> ValueError:
    own = [*shape, len(fields)] if last else [len(fields), *shape]
    other = [len(fields), *shape] if last else [*shape, len(fields)]
    advice = "Change the tensor, or the grid's shape"
    if list(got[len(lead) :]) == other:
        advice = f"For that layout pass channels_last={not last}"
    elif list(got[len(lead) - 1 :]) == own:
        advice = "Add the missing axis, as in state[None]"
    expected = ", ".join([*lead, *map(str, own)])
    return ValueError(
        f"{name} must have shape ({expected}), for the fields {tuple(fields)} on a grid of "
        f"{tuple(shape)}; got {tuple(got)}. {advice}"
    )


def check_steps(steps: Any) -> None:
    if not isinstance(steps, numbers.Integral) or steps < 0:
        raise ValueError(f"steps must be a whole number, 0 or more; got {steps!r}")


def check_device(tensor: Tensor, name: str, state: Tensor) -> None:
    if tensor.device != state.device:
        raise ValueError(
            f"{name} is on {tensor.device} but the state is on {state.device}; move it, or the "
            f"module that holds it, with .to({str(state.device)!r})"
        )


def as_coefficient(value: Any, name: str) -> float | Tensor:
    """A number as a float, and anything with axes as a tensor."""
    if isinstance(value, numbers.Real):
        return float(value)
    if isinstance(value, (np.ndarray, list, tuple)):
        value = torch.tensor(np.array(value, dtype=np.float64))
    if not isinstance(value, Tensor) or value.is_complex():
        raise TypeError(f"coefficient {name} must be a real number or tensor; got {value!r:.80}")
    return value


def place_coefficient(
    value: Tensor, name: str, state: Tensor, shape: tuple[int, ...]
) -> tuple[str, Tensor]:
    """A coefficient's kind, and the tensor with the ranks and type that a `Call` takes."""
    sizes, ndim = value.shape, len(shape)
    if not sizes:
        return "s", value.to(state.device, state.dtype)
    check_device(value, "coefficient " + name, state)
    if sizes == shape and ndim > 1 and value.dtype == state.dtype:
        return "f", value
    batch = len(state)
    if len(sizes) == 1 and (ndim > 1 or sizes[0] == 1) and sizes[0] in (1, batch):
        return "s", value.to(state.dtype).view(-1, *[1] * ndim)
    if len(sizes) in (max(ndim, 2), ndim + 1) and fits(sizes, (batch, *shape)):
        kind = "s" if all(size == 1 for size in sizes[-ndim:]) else "f"
        return kind, value if value.dtype == state.dtype else value.to(state.dtype)
    axes = ", ".join(f"{axis}={n}" for axis, n in zip(AXES, shape, strict=False))
    forms = f"(batch={batch},), ({axes})" if ndim > 1 else f"(batch={batch}, 1), (1, {axes})"
    raise ValueError(
        f"coefficient {name} must be a number or have shape {forms} or (batch={batch}, {axes}), "
        f"where any axis may have size 1; got {tuple(sizes)}"
    )


def fits(sizes: Sequence[int], full: Sequence[int]) -> bool:
    """Whether `sizes` broadcasts to `full`."""
    return all(size in (1, n) for size, n in zip(sizes[::-1], full[::-1], strict=False))


def per_field(
    given: PerField | None, name: str, fields: Sequence[str], default: float, positive: bool = True
) -> list[float]:
    """One float for each field, from one for all, a sequence or a dict by name."""
    if getattr(given, "requires_grad", False):
        raise ValueError(
            f"{name} is fixed when the module is made, so it cannot be learned; detach it"
        )
    if isinstance(given, Mapping):
        known = set(given) <= set(fields)
        values = [float(given.get(field, default)) for field in fields] if known else []
    else:
        given = default if given is None else given
        values = torch.as_tensor(given, dtype=torch.float64, device="cpu").flatten().tolist()
        values = values * len(fields) if len(values) == 1 else values
    if len(values) != len(fields) or not all(
        math.isfinite(v) and (v > 0 or not positive) for v in values
    ):
        kind = "positive" if positive else "finite"
        raise ValueError(
            f"{name} must give a {kind} number for each of {tuple(fields)}; got {given!r}"
        )
    return values
