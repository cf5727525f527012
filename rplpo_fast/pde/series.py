"""Values that change in time."""

from datetime import UTC, datetime
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rplpo_fast.pde.held import Holder

LIKELY_DATES = 3e8, 4e9  # in seconds since 1970


class Series(Holder):
    """A coefficient or a boundary value that is linear in time between some samples.

    Each stage of a step sees the value at its own time. A call that reaches outside `times` is an
    error, so nothing is extrapolated.

    Args:
        times: (time,), rising, on the clock of `t0`. They are kept in float64.
        values: (time, ...), where the rest is any shape that the coefficient or boundary value can
            have. A tensor that requires a gradient gets one, and an `nn.Parameter` is among the
            parameters of a module that the series is bound to.

    Raises:
        ValueError: the times do not rise, a value is not finite, or the lengths differ.

    Examples:
        >>> import torch
        >>> import rplpo_fast as rf
        >>> rain = rf.Series([0.0, 10.0], [0.0, 2.0])
        >>> pond = rf.equation(lambda h, *, rain: rain)
        >>> solver = rf.Solver(pond(rain=rain), rf.Grid(4, 1.0, "wall"), dt=10.0)
        >>> solver(torch.zeros(1, 1, 4))
        tensor([[[10., 10., 10., 10.]]])
    """

    values: Tensor
    time_bits: Tensor  # as integers, so that they follow `.cuda()` but not `.float()`

    def __init__(self, times: Any, values: Any) -> None:
        super().__init__()
        if getattr(times, "requires_grad", False):
            raise ValueError("a series' times are fixed, so they cannot be learned; detach them")
        if np.asarray(times.cpu() if isinstance(times, Tensor) else times).dtype.kind in "mMOU":
            raise TypeError("a series' times must be numbers, in the units of dt and t0")
        times, values = (
            x if isinstance(x, Tensor) else torch.tensor(np.array(x, float))
            for x in (times, values)
        )
        times = times.to(values.device, torch.float64, copy=True)
        if times.dim() != 1 or len(times) < 2 or values.shape[:1] != times.shape:
            raise ValueError(
                f"a series needs at least 2 times, and values with time on the first axis; got "
                f"shapes {tuple(times.shape)} and {tuple(values.shape)}"
            )
        if not (times.isfinite().all() and (times.diff() > 0).all()):
            at = int((~(times.diff() > 0) | times[:-1].isinf()).int().argmax())
            raise ValueError(
                f"a series' times must rise, but {times[at]:.15g} is followed by "
                f"{times[at + 1]:.15g}"
            )
        if values.is_complex() or not values.isfinite().all():
            raise ValueError(
                "a series' values must be real and finite; leave out the times of gaps"
            )
        self.hold("values", values if values.is_floating_point() else values.double())
        self.hold("time_bits", times.view(torch.int64))
        self.register_load_state_dict_post_hook(Series._note_times)
        self._note_times()

    @property
    def times(self) -> Tensor:
        """(time,), in float64."""
        return self.time_bits.view(torch.float64)

    def _note_times(self, *_: Any) -> None:
        self.knots: list[float] = self.times.tolist()  # to be looked at without waiting for a GPU

    def extra_repr(self) -> str:
        return f"{self.knots[0]:.15g} to {self.knots[-1]:.15g}, shape={tuple(self.values.shape)}"


def check_coverage(
    series: Series, owner: str, span: tuple[float, float], slack: float, what: str, remedy: str
) -> None:
    """Raise unless `series` has values over the `span` of times that `what` runs through."""
    first, last = series.knots[0], series.knots[-1]
    if not first - slack <= span[0] <= span[1] <= last + slack:
        raise ValueError(
            f"the series of {owner} covers the times {_shown(first, last)}, but {what} from "
            f"{_shown(*span)}; {remedy}"
        )


def _shown(*times: float) -> str:
    """With the dates that they would be, if they look like dates."""
    text = " to ".join(f"{t:.15g}" for t in times)
    if not all(LIKELY_DATES[0] < t < LIKELY_DATES[1] for t in times):
        return text
    dates = (f"{datetime.fromtimestamp(t, UTC):%Y-%m-%d %H:%M:%S}" for t in times)
    return f"{text} ({' to '.join(dates)})"
