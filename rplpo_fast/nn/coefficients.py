"""Coefficients, boundary values and start times, as the tensors that a request takes."""

import math
import numbers
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from rplpo_fast.nn.arguments import check_device, fits, refuse_column
from rplpo_fast.nn.start_times import checked_times
from rplpo_fast.pde.boundary import AXES
from rplpo_fast.pde.series import Series, check_coverage
from rplpo_fast.plans.problem import Problem
from rplpo_fast.plans.tasks import Kind
from rplpo_fast.runtime.call import Recent
from rplpo_fast.runtime.capture import refuse_in_graph
from rplpo_fast.torch_internals import can_look_at

Coefficient = float | Tensor | Series
Placed = tuple[Kind, Tensor, Tensor]

# Views of a series' own memory, by what they were made for. Making one takes a kernel's time.
_VIEWS: WeakKeyDictionary[Series, Recent[Placed]] = WeakKeyDictionary()


def as_coefficient(value: Any, name: str) -> Coefficient:
    """A number as a float, and anything with axes as a tensor."""
    if isinstance(value, Series) or (isinstance(value, Tensor) and not value.is_complex()):
        return value
    if isinstance(value, numbers.Real):
        return float(value)
    if isinstance(value, (np.ndarray, list, tuple)):
        return torch.tensor(np.array(value, dtype=np.float64))
    raise TypeError(
        f"coefficient {name} must be a real number, a tensor or an rf.Series; got {value!r:.80}"
    )


def as_start_time(t0: Any, state: Tensor, ndim: int, dt: float) -> float | Tensor:
    if isinstance(t0, numbers.Real) and (torch.compiler.is_compiling() or math.isfinite(t0)):
        return float(t0)
    times = checked_times(t0, len(state), dt)
    return _beside(state, times, torch.float64).reshape(-1, *[1] * ndim)


def _beside(state: Tensor, value: Tensor, dtype: torch.dtype) -> Tensor:
    if value.is_cpu and not state.is_cpu:
        remedy = "beforehand, move the module, and any tensor or Series of a call, with .to(device)"
        refuse_in_graph(state, "copying a coefficient or t0 from the CPU", remedy)
    return value.to(state.device, dtype)


def _scalar(value: Tensor, state: Tensor) -> Tensor:
    """One in float64 stays so, as a Python number does, until it meets the state."""
    return _beside(state, value, value.dtype if value.dtype == torch.float64 else state.dtype)


def _shaped(
    sizes: Sequence[int], name: str, state: Tensor, shape: tuple[int, ...], channels_last: bool
) -> tuple[int, ...]:
    """A coefficient's sizes as (batch, *grid)."""
    ndim, batch = len(shape), len(state)
    if len(sizes) == 0 or (
        len(sizes) == 1 and (ndim > 1 or sizes[0] == 1) and sizes[0] in (1, batch)
    ):
        return math.prod(sizes), *[1] * ndim
    refuse_column(sizes, f"coefficient {name}", ndim, batch)
    own = list(sizes)
    if len(own) == ndim + 2 and own[-1 if channels_last else 1] == 1:  # as a network emits a field
        del own[-1 if channels_last else 1]
    if len(own) in (max(ndim, 2), ndim + 1) and fits(own, (batch, *shape)):
        return (1, *own)[-ndim - 1 :]
    axes = ", ".join(f"{axis}={n}" for axis, n in zip(AXES, shape, strict=False))
    forms = f"(batch={batch},), ({axes})" if ndim > 1 else f"(batch={batch}, 1), (1, {axes})"
    raise ValueError(
        f"coefficient {name} must be a number or have shape {forms} or (batch={batch}, {axes}), "
        f"where any axis may have size 1; got {tuple(sizes)}. Values by time go in an rf.Series"
    )


def place_tensor(
    value: Tensor, name: str, state: Tensor, shape: tuple[int, ...], channels_last: bool
) -> tuple[Kind, Tensor]:
    """A coefficient's kind, and the tensor with the ranks and type that a request takes."""
    sizes = value.shape
    if not sizes:
        return Kind.SCALAR, _scalar(value, state)
    check_device(value, "coefficient " + name, state)
    if sizes == shape and len(shape) > 1 and shape[-1] > 1 and value.dtype == state.dtype:
        return Kind.FIELD, value
    full = _shaped(sizes, name, state, shape, channels_last)
    value = value if sizes == full else value.reshape(full)
    return (
        (Kind.SCALAR, _scalar(value, state))
        if math.prod(full[1:]) == 1
        else (Kind.FIELD, value.to(state.dtype))
    )


def _side_shaped(
    sizes: Sequence[int], state: Tensor, shape: tuple[int, ...], axis: int
) -> tuple[int, ...]:
    """A boundary value's sizes as (batch, *grid), with 1 across the side."""
    side, batch = [n for a, n in enumerate(shape) if a != axis], len(state)
    own = list(sizes)
    if len(own) < len(side) or (not side and own[1:] == [1]):  # one value for each sample
        own = [math.prod(own), *[1] * len(side)]
    elif len(side) > 1:
        refuse_column(own, "a boundary value", len(side), batch)
    if len(own) > len(shape) or not fits(own, (batch, *side)):
        each = ", ".join(["batch", *["1"] * len(side)]) if side else "batch,"
        raise ValueError(
            f"a value on a side of {AXES[axis]} must have the side's shape {tuple(side)}, that "
            f"with batch={batch} first, or ({each}) for one value for each sample; "
            f"got {tuple(sizes)}"
        )
    own = [1, *own][-len(shape) :]
    return *own[: 1 + axis], 1, *own[1 + axis :]


def _along_side(values: Tensor, problem: Problem, axis: int, dtype: torch.dtype) -> Tensor:
    """(batch, time, *grid) values, dense along a side and continued over earlier axes' ghosts."""
    box = [1 if a == axis else n for a, n in enumerate(problem.shape)]
    if values.dtype != dtype or list(values.shape[2:]) != box:
        values = values.to(dtype).expand(*values.shape[:2], *box)
    for a, width in enumerate(problem.corner_widths[:axis]):
        dim, size = 2 + a, box[a]
        if width and problem.periodic[a]:
            values = torch.cat(
                [values.narrow(dim, size - width, width), values, values.narrow(dim, 0, width)], dim
            )
        elif width:  # in a straight line
            steps = torch.arange(1, width + 1, dtype=dtype, device=values.device).view(
                -1, *[1] * (len(box) - 1 - a)
            )
            first, second, last_but_one, last = (
                values.narrow(dim, i, 1) for i in (0, 1, size - 2, size - 1)
            )
            values = torch.cat(
                [
                    first + steps.flip(0) * (first - second),
                    values,
                    last + steps * (last - last_but_one),
                ],
                dim,
            )
    return values.contiguous()


def place_side(value: Tensor, state: Tensor, problem: Problem, axis: int) -> tuple[Kind, Tensor]:
    if not value.dim():
        return Kind.SCALAR, _scalar(value, state)
    check_device(value, "a boundary value", state)
    batch, *box = _side_shaped(value.shape, state, problem.shape, axis)
    if math.prod(box) == 1:
        return Kind.SCALAR, _scalar(value.reshape(batch, *box), state)
    return Kind.FIELD, _along_side(value.reshape(batch, 1, *box), problem, axis, state.dtype)


def place_series(
    series: Series,
    name: str,
    state: Tensor,
    problem: Problem,
    axis: int | None,
    span: tuple[float, float] | None,
) -> Placed:
    """Its kind, its (batch, time, *grid) values and its times. `span` is the call's, if known."""
    values, knots, whole = series.values, series.knots, slice(None)
    place = partial(_placed, series, name, state, problem, axis)
    if not span:
        return place(whole)
    slack = 1e-6 * min(knots[1] - knots[0], knots[-1] - knots[-2]) + 4 * math.ulp(span[1])
    check_coverage(
        series, name, span, slack, "this call runs", "extend it, or give the call its t0"
    )
    views = None
    if not values.requires_grad and can_look_at(values):
        views = _VIEWS.get(series) or _VIEWS.setdefault(series, Recent(16))
        inferring = torch.is_inference_mode_enabled()  # whose views autograd would refuse
        key = problem.key, axis, len(state), state.dtype, state.device, inferring
        if (found := views.get(key)) and _is_view(found, series):
            return found
    first = min(max(bisect_right(knots, span[0]) - 1, 0), len(knots) - 2)
    window = slice(first, max(bisect_left(knots, span[1]) + 1, first + 2))
    if views is not None and _is_view(place(slice(2)), series):
        return views.add(key, place(whole))
    return place(window)  # a copy, or a gradient, of the rest would cost time


def _is_view(placed: Placed, series: Series) -> bool:
    own = series.values.data_ptr(), series.time_bits.data_ptr()
    return (placed[1].data_ptr(), placed[2].data_ptr()) == own


def _placed(
    series: Series, name: str, state: Tensor, problem: Problem, axis: int | None, window: slice
) -> Placed:
    values, shape = series.values[window], problem.shape
    times = _beside(state, series.times[window], torch.float64).view(1, -1, *[1] * len(shape))
    if values.dim() > 1:
        check_device(values, f"the series of {name}", state)
    sizes = tuple(values.shape[1:])
    if axis is not None:
        full = _side_shaped(sizes, state, shape, axis)
    else:
        full = (1, *shape) if sizes == shape else _shaped(sizes, name, state, shape, False)
    values = values.reshape(-1, *full).movedim(0, 1)
    learned = values.requires_grad and torch.is_grad_enabled()
    if math.prod(full[1:]) == 1 and not learned:  # a gradient is summed cell by cell
        return Kind.SCALAR_SERIES, _scalar(values, state), times
    values = values.to(state.device, state.dtype)
    placed = values if axis is None else _along_side(values, problem, axis, state.dtype)
    return Kind.FIELD_SERIES, placed, times
