"""One frame's step, as the choice of substeps and the account of a blow-up see it."""

from bisect import bisect
from collections.abc import Sequence
from functools import cached_property
from math import ceil, inf, log2

import numpy as np
import torch
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

from rplpo_fast.plans.tasks import Kind, Trajectory
from rplpo_fast.runtime.capture import refuse_in_graph
from rplpo_fast.runtime.exponential_rule import exponential_rule
from rplpo_fast.runtime.request import Numbers, Request
from rplpo_fast.runtime.step_rule import StepRule

QUIET = 20  # where a series is so many times smaller than its range, its own size counts
KINK_MARGIN = 6  # a kink costs any scheme its order
AUTO = 'substeps="auto"', "give substeps a number, such as stable_substeps(state) beforehand"
_BENDS = WeakTensorKeyDictionary()  # a long record takes far longer to look through than a step


class Frame:
    """A subclass steps on one back end. `elapsed` frames have passed since the call began."""

    def __init__(
        self,
        request: Request,
        rule: StepRule,
        tensors: Sequence[Tensor],
        numbers: Numbers,
        elapsed: int = 0,
    ) -> None:
        refuse_in_graph(tensors[0], *AUTO)
        rule = exponential_rule(request, tensors, numbers) if rule.exponential else rule
        self.request, self.rule, self.tensors, self.numbers = request, rule, tensors, numbers
        self.elapsed = elapsed

    def rates(self) -> list[float]:
        """The peaks of `Stiffness.at_start`."""
        raise NotImplementedError

    def step(self, count: int) -> tuple[Tensor, list[float]]:
        """The states that `count` substeps lead to, and the peaks that were watched."""
        raise NotImplementedError

    @cached_property
    def start(self) -> Tensor:
        first = self.tensors[0].detach()
        return first[:, :-1] if isinstance(self.request.task, Trajectory) else first

    def by_sample(self, state: Tensor) -> Tensor:
        """(batch, time, field, cell)."""
        ndim = self.request.problem.ndim
        return (state if state.dim() == ndim + 3 else state[:, None]).flatten(3)

    def has_finite_input(self) -> Tensor:
        """By (batch, time)."""
        finite, ndim = (
            self.by_sample(self.start).isfinite().flatten(2).all(2),
            self.request.problem.ndim,
        )
        for tensor in self.request.coefficients(self.tensors):
            own = tensor.isfinite()
            finite = finite & (
                own.flatten(1).all(1, keepdim=True) if own.dim() > ndim else own.all()
            )
        return finite


def series_turning(request: Request, tensors: Sequence[Tensor], numbers: Numbers) -> list[float]:
    """For each of a call's frames, about how far its series turn, in radians."""
    if max(request.kinds) < Kind.SCALAR_SERIES:
        return [0.0] * request.steps
    refuse_in_graph(tensors[0], *AUTO)
    arrays = dict(zip(request.names(), tensors, strict=True))
    dt, times = numbers[0], request.task.timeline(request.problem, tensors[0].shape)[0]
    starts = _array(arrays["clock"]).ravel().tolist() if "clock" in arrays else [numbers[-2]]
    starts = [start + dt * frame for start in starts for frame in range(times)]
    names = (name.removesuffix("_times") for name in arrays if name.endswith("_times"))
    tables = [_bends(arrays[name], arrays[name + "_times"]) for name in names]

    def bend(start: float) -> float:
        early, late = start + 1e-3 * dt, start + (1 - 1e-3) * dt
        return sum(sums[bisect(knots, late)] - sums[bisect(knots, early)] for knots, sums in tables)

    bends = (max(bend(start + dt * step) for start in starts) for step in range(request.steps))
    # Rounded up to few values, each of which takes a while to find a count for.
    return [KINK_MARGIN * 2 ** (ceil(2 * log2(dt * x)) / 4) if 0 < x < inf else 0.0 for x in bends]


def _bends(values: Tensor, times: Tensor) -> tuple[list[float], list[float]]:
    """A series' inner times, and the changes of slope up to each, as shares of its size."""
    version = [None if x.is_inference() else x._version for x in (values, times)]
    if (known := _BENDS.get(values)) and known[0] == version:
        return known[1]
    knots, by_time = _array(times).ravel(), values.detach().movedim(1, 0).flatten(1)
    slopes = by_time.diff(dim=0) / times.flatten().diff()[:, None].to(by_time)
    kinks = _array(slopes.diff(dim=0).abs().amax(1))
    sizes, spread = _array(by_time.abs().amax(1)), _array((by_time.amax(0) - by_time.amin(0)).max())
    nearby = np.max([sizes[:-2], sizes[1:-1], sizes[2:]], 0)
    scales = np.minimum(spread, QUIET * nearby)
    sums = np.r_[0, (kinks / np.where(scales > 0, scales, 1)).cumsum()]
    _BENDS[values] = version, (knots[1:-1].tolist(), sums.tolist())
    return _BENDS[values][1]


def _array(tensor: Tensor) -> np.ndarray:
    return np.array(unmapped(tensor.detach()).tolist())


def unmapped(tensor: Tensor) -> Tensor:
    """Under `vmap`, the values of all the mapped calls, which one count then serves."""
    return torch.func.debug_unwrap(tensor)
