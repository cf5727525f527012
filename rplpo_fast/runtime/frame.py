"""One frame's step, as the choice of substeps and the account of a blow-up see it."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from rplpo_fast.plans.tasks import Kind, Trajectory
from rplpo_fast.runtime.exponential_rule import exponential_rule
from rplpo_fast.runtime.request import Numbers, Request
from rplpo_fast.runtime.step_rule import StepRule

KINK_MARGIN = 6  # a kink costs any scheme its order
CELLS_SAMPLED = 64  # of a series of fields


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
    arrays = dict(zip(request.names(), tensors, strict=True))
    clock = _array(arrays["clock"]).ravel() if "clock" in arrays else np.array([numbers[-2]])
    dt, times = numbers[0], request.task.timeline(request.problem, tensors[0].shape)[0]
    starts = (
        dt * np.arange(request.steps)[:, None] + np.add.outer(clock, dt * np.arange(times)).ravel()
    )
    bends = np.zeros(starts.shape)
    for name in (name.removesuffix("_times") for name in arrays if name.endswith("_times")):
        knots, given = _array(arrays[name + "_times"]).ravel(), arrays[name].movedim(1, 0)
        stride = max(1, given[0].numel() // CELLS_SAMPLED) | 1
        values = _array(given.flatten(1)[:, ::stride])
        kinks = np.abs(np.diff(np.diff(values, axis=0) / np.diff(knots)[:, None], axis=0)).max(1)
        so_far = np.r_[0, kinks.cumsum()] / (np.ptp(values, axis=0).max() or 1)
        first, last = (
            np.searchsorted(knots[1:-1], starts + share * dt) for share in (1e-3, 1 - 1e-3)
        )
        bends += so_far[last] - so_far[first]
    return (KINK_MARGIN * np.sqrt(dt * bends.max(1))).tolist()


def _array(tensor: Tensor) -> np.ndarray:
    return np.array(unmapped(tensor.detach()).tolist())


def unmapped(tensor: Tensor) -> Tensor:
    """Under `vmap`, the values of all the mapped calls, which one count then serves."""
    return torch.func.debug_unwrap(tensor)
