"""Checking what callers pass, before any native code sees it."""

import math
import numbers
import warnings
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import permutations
from typing import Any

import torch
from torch import Tensor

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
    elif (order := _permutation(got, len(lead), own)) is not None:
        advice = f"If its axes are only in another order, pass {name}.permute{order}"
    elif len(fields) == 1 and (order := _permutation(got, len(lead), shape)) is not None:
        turned = f".permute{order}" * (order != tuple(range(len(got))))
        place = -1 if last else len(lead)
        advice = f"If it lacks only the field's axis, pass {name}{turned}.unsqueeze({place})"
    expected = ", ".join([*lead, *map(str, own)])
    return ValueError(
        f"{name} must have shape ({expected}), for the fields {tuple(fields)} on a grid of "
        f"{tuple(shape)}; got {tuple(got)}. {advice}"
    )


def _permutation(got: Sequence[int], lead: int, wanted: Sequence[int]) -> tuple[int, ...] | None:
    """The order of axes, with the batch left first, that ends in the `wanted` sizes."""
    orders = permutations(range(1, len(got))) if len(got) == lead + len(wanted) else ()
    return next(((0, *o) for o in orders if [got[a] for a in o[lead - 1 :]] == list(wanted)), None)


def check_steps(steps: Any, every: Any = 1) -> None:
    if not isinstance(steps, numbers.Integral) or steps < 0:
        raise ValueError(f"steps must be a whole number, 0 or more; got {steps!r}")
    if not isinstance(every, numbers.Integral) or every < 1 or int(steps) % int(every):
        raise ValueError(f"every must be a whole number that divides steps={steps}; got {every!r}")


def check_device(tensor: Tensor, name: str, state: Tensor) -> None:
    if tensor.device != state.device:
        raise ValueError(
            f"{name} is on {tensor.device} but the state is on {state.device}; move it, or the "
            f"module that holds it, with .to({str(state.device)!r})"
        )


def refuse_column(sizes: Sequence[int], name: str, ndim: int, batch: int) -> None:
    """(batch, 1) is how a value for each sample is spelled on a grid with an axis fewer."""
    if len(sizes) == ndim > 1 and sizes[0] == batch > 1 and math.prod(sizes[1:]) == 1:
        raise ValueError(
            f"{name} of shape {tuple(sizes)} could vary by sample or along the first axis; give it "
            f"the shape {(*sizes, 1)} for one value for each sample, or {(1, *sizes)} for the axis"
            + (
                f". For samples, ({sizes[0]},) will do too"
                if name.startswith("coefficient")
                else ""
            )
        )


def fits(sizes: Sequence[int], full: Sequence[int]) -> bool:
    """Whether `sizes` broadcasts to `full`."""
    return all(size in (1, n) for size, n in zip(sizes[::-1], full[::-1], strict=False))


def standardisation(options: Mapping[str, Any], fields: Sequence[str]) -> dict[str, list[float]]:
    """A module's mean and std, by field."""
    return {
        "mean": per_field(options["mean"], "mean", fields, 0, positive=False),
        "std": per_field(options["std"], "std", fields, 1),
    }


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
