"""A request, prepared for tensors of one geometry on a fused back end. No autograd is involved.

On small grids, preparing takes as long as the kernel. But a training loop repeats its geometry.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from itertools import groupby
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

from rplpo_fast import backends
from rplpo_fast.backends.launch import Kernel, Launch
from rplpo_fast.plans import plan
from rplpo_fast.plans.stiffness import Outcome
from rplpo_fast.plans.tasks import Kind, Rates, Reduction, Rollout, Step, Trajectory, Variant
from rplpo_fast.runtime.axis_order import AxisOrder, scattered_states
from rplpo_fast.runtime.frame import Frame, series_turning
from rplpo_fast.runtime.gradients import Arrays, GradientArrays, Gradients
from rplpo_fast.runtime.request import Numbers, Request
from rplpo_fast.runtime.step_rule import step_rule
from rplpo_fast.runtime.substeps import first_count, settle

V = TypeVar("V")


class Recent(dict[Hashable, V]):
    """A cache that starts afresh when it is full, which costs a hit nothing."""

    def __init__(self, limit: int) -> None:
        self.limit = limit

    def add(self, key: Hashable, value: V) -> V:
        if len(self) >= self.limit:
            self.clear()
        self[key] = value
        return value


calls: Recent["Call"] = Recent(1024)


def geometry(t: Tensor) -> Hashable:
    return t.shape, t.stride(), t.dtype, t.is_neg()


def prepare(request: Request, tensors: Sequence[Tensor], needs: tuple[bool, ...] = ()) -> "Call":
    """`needs` says which tensors get a gradient, if any does."""
    key = (request, needs, tensors[0].device, torch.get_num_threads(), *map(geometry, tensors))
    return calls.get(key) or calls.add(
        key, (RolloutCall if isinstance(request.task, Rollout) else Call)(request, tensors, needs)
    )


class Result(NamedTuple):
    value: Tensor
    counts: list[int]  # each frame's substeps
    gradients: Gradients | None  # if the same kernel gave them


class Call:
    """Serves the calls that differ only in their numbers and in where their tensors lie."""

    def __init__(self, request: Request, tensors: Sequence[Tensor], needs: Sequence[bool]) -> None:
        self.request = request = request.resolved()
        problem, task, state = request.problem, request.task, tensors[0]
        self.backend, self.problem, self.task = backends.load(request.backend), problem, task
        self.names, self.share = request.names(), request.share(state)
        self.trajectory = isinstance(task, Trajectory)
        self.negated = any(t.is_neg() for t in tensors)
        scattered = scattered_states(request, tensors)
        self.order = AxisOrder(request, tensors, self.backend) if scattered else None
        in_place = bool(self.order and self.order.in_place)
        self.batch, (self.times, self.frames) = len(state), task.timeline(problem, state.shape)
        self.gradients = GradientArrays(request, tensors, needs, self.times, in_place)
        self.differentiates = bool(self.gradients.wanted)
        self.solving = isinstance(task, Step | Rollout)
        own = Variant(Step() if self.solving else task, request.kinds, request.substeps == 1)
        back = own._replace(task=task, gradients=self.gradients.wanted)
        self.fuses_gradients = request.fuses_gradients(needs)
        self.variants = {
            "rates": Variant(Rates(), request.kinds),
            "forward": (back if self.fuses_gradients else own)._replace(
                watched=not request.substeps
            ),
            "backward": back,
        }
        self.kernels: Recent[Kernel] = Recent(64)
        # The last numbers and their rates, for a linear equation whose rates read no tensor.
        self.known_rates: tuple[Numbers, list[float]] = (), []

    def arrays(self, tensors: Sequence[Tensor]) -> Arrays:
        tensors = [t.resolve_neg() for t in tensors] if self.negated else tensors
        tensors = self.order.dense(tensors) if self.order else tensors
        arrays = dict(zip(self.names, tensors))  # noqa: B905 (the keyword doubles its cost)
        if self.trajectory:
            arrays["after"] = tensors[0][:, 1:]
        return arrays

    def kernel(
        self, role: str, arrays: Arrays, substeps: int, frames: int = 0, *others: Tensor
    ) -> Kernel:
        """`others` are the arrays whose geometry does not follow from the call's tensors."""
        key = (
            role,
            substeps,
            frames,
            tuple([(t.shape, t.stride()) for t in others]) if others else (),
        )
        if kernel := self.kernels.get(key):
            return kernel
        launch = Launch(arrays, self.batch, self.times, frames or self.frames, substeps)
        return self.kernels.add(
            key, self.backend.Kernel(plan(self.problem, self.variants[role]), launch)
        )

    def numbers(self, given: Numbers, substeps: int, elapsed: int = 0) -> Numbers:
        return *given[:-1], given[-1] * self.share, elapsed, substeps

    def forward(self, tensors: Sequence[Tensor], numbers: Numbers, solving: bool = True) -> Result:
        """Unless `solving`, a step may end with dry cells."""
        arrays, count = self.arrays(tensors), self.request.substeps
        if count:
            (value, gradients), _ = self.attempt(arrays, numbers, count)
        else:
            frame = _FusedFrame(self, arrays, tensors, numbers)
            (turning,) = series_turning(self.request, tensors, numbers)
            attempt = partial(self.attempt, arrays, numbers)
            count, (value, gradients) = settle(frame, attempt, turning, solving and self.solving)
        if self.order and gradients:
            self.order.restore(gradients, tensors)
        return Result(value, [count], gradients)

    def attempt(
        self, arrays: Arrays, given: Numbers, substeps: int, elapsed: int = 0
    ) -> tuple[tuple[Tensor, Gradients | None], list[float]]:
        """The value and any gradients with a number of substeps, and the peaks if it is watched."""
        numbers, reduction = self.numbers(given, substeps, elapsed), self.task.reduction
        if self.fuses_gradients:
            if self.gradients.each:
                arrays["seed"] = arrays["before"].new_ones(())
            self.gradients.allocate(arrays)
            (value,), gradients, peaks = self.gradients.run(
                self.kernel("forward", arrays, substeps), arrays, numbers
            )
            return (value, gradients), peaks
        if reduction == Reduction.NONE:
            value = arrays["after" if self.solving else "output"] = self.request.empty_result(
                arrays["before"]
            )
            return (value, None), self.kernel("forward", arrays, substeps).overall(arrays, numbers)[
                1
            ]
        if reduction == Reduction.EACH:
            sums, peaks = self.kernel("forward", arrays, substeps).by_sample(arrays, numbers)
            return (sums.reshape(self.batch, -1, sums.shape[2]).sum(1), None), peaks
        (value,), peaks = self.kernel("forward", arrays, substeps).overall(arrays, numbers)
        return (value, None), peaks

    def backward(
        self,
        tensors: Sequence[Tensor],
        numbers: Numbers,
        value: Tensor,
        counts: list[int],
        seed: Tensor,
    ) -> Gradients:
        """The gradients of `sum(seed * value)`; if they are fused, of `sum(value)`."""
        arrays, seed, (substeps,) = self.arrays(tensors), seed.resolve_neg(), counts
        each = self.task.reduction == Reduction.EACH
        seed = torch.ones_like(seed) if each and self.fuses_gradients else seed
        arrays["seed"] = seed[(..., *[None] * self.problem.ndim)] if each else seed
        self.gradients.allocate(arrays)
        kernel = self.kernel("backward", arrays, substeps, self.frames, seed)
        gradients = self.gradients.run(kernel, arrays, self.numbers(numbers, substeps))[1]
        if self.order:
            self.order.restore(gradients, tensors)
        return gradients

    def with_gradients(
        self, tensors: Sequence[Tensor], numbers: Numbers, seed: Tensor | None
    ) -> tuple[Tensor, Gradients]:
        """The value, and the gradients of `sum(seed * value)`. A loss takes no seed."""
        value, counts, gradients = self.forward(tensors, numbers)
        if gradients is None:
            seed = torch.ones_like(value) if seed is None else seed.detach()
            gradients = self.backward(tensors, numbers, value, counts, seed)
        return value, gradients

    def source(self, tensors: Sequence[Tensor]) -> str:
        arrays = self.arrays(tensors)
        self.gradients.allocate(arrays)
        launch = Launch(arrays, self.batch, self.times, self.frames, 1)
        return self.backend.source(plan(self.problem, self.variants["forward"]), launch)


class RolloutCall(Call):
    def forward(self, tensors: Sequence[Tensor], numbers: Numbers, solving: bool = True) -> Result:
        arrays, steps = self.arrays(tensors), self.request.steps
        value = self.request.empty_result(arrays["before"])
        value[:, 0] = arrays["before"].detach()

        def advance(first: int, frames: int, substeps: int) -> tuple[None, list[float]]:
            arrays["before"], arrays["after"] = value[:, first:], value[:, first + 1 :]
            kernel = self.kernel("forward", arrays, substeps, frames)
            return None, kernel.overall(arrays, self.numbers(numbers, substeps, first))[1]

        def frame(t: int) -> Frame:
            arrays["before"] = value[:, t]
            return _FusedFrame(self, arrays, [arrays["before"], *tensors[1:]], numbers, t)

        if count := self.request.substeps:
            advance(0, steps, count)
            return Result(value, [count] * steps, None)
        turnings = series_turning(self.request, tensors, numbers)
        steady = step_rule(self.problem, numbers).steady
        counts = self._at_once(frame(0), turnings, advance) if steady else []
        for t in range(len(counts), steps):
            counts.append(settle(frame(t), partial(advance, t, 1), turnings[t], solving)[0])
        return Result(value, counts, None)

    def _at_once(
        self,
        start: Frame,
        turnings: list[float],
        advance: Callable[[int, int, int], tuple[None, list[float]]],
    ) -> list[int]:
        """Step the frames whose counts the start already tells, for as long as all goes well."""
        dry, *factors = start.rates()
        tries = {turning: first_count(start, factors, turning) for turning in set(turnings)}
        counts: list[int] = []
        for (count, vouched), group in groupby(turnings, tries.__getitem__):
            stretch = list(group)
            if dry or not vouched:
                break
            peaks = advance(len(counts), len(stretch), count)[1]
            outcome = Outcome(*peaks)
            if outcome.broken or outcome.dry or outcome.deficit:
                break
            if not start.rule.suffices(count, factors, max(stretch), peaks):
                break
            counts += [count] * len(stretch)
        return counts

    def backward(
        self,
        tensors: Sequence[Tensor],
        numbers: Numbers,
        value: Tensor,
        counts: list[int],
        seed: Tensor,
    ) -> Gradients:
        """One launch for each stretch of frames with the same substeps, the last first."""
        arrays, seed, end = self.arrays(tensors), seed.resolve_neg(), len(counts)
        state = arrays["before"]
        carry = state.new_zeros(self.problem.shape[-1]).expand(state.shape)
        total: Gradients = [None] * (len(self.names) - 1)
        for substeps, stretch in groupby(reversed(counts)):
            frames = len(list(stretch))
            end -= frames
            starts, seeds = value.narrow(1, end, frames), seed.narrow(1, end + 1, frames)
            arrays.update(before=starts, seed=seeds, carry=carry)
            self.gradients.allocate(arrays, like=state)
            kernel = self.kernel("backward", arrays, substeps, frames, starts, seeds, carry)
            gradients = self.gradients.run(kernel, arrays, self.numbers(numbers, substeps, end))[1][
                1:
            ]
            carry = arrays["grad_before"]
            total = [
                g if s is None or g is None else s + g
                for s, g in zip(total, gradients, strict=True)
            ]
        return [carry.add_(seed[:, 0]), *total]


class _FusedFrame(Frame):
    def __init__(
        self,
        call: Call,
        arrays: Arrays,
        tensors: Sequence[Tensor],
        numbers: Numbers,
        elapsed: int = 0,
    ) -> None:
        super().__init__(call.request, step_rule(call.problem, numbers), tensors, numbers, elapsed)
        self.call, self.arrays = call, arrays

    def rates(self) -> list[float]:
        call, arrays = self.call, self.arrays
        given, rates = call.known_rates
        if given == self.numbers:
            return rates
        numbers = call.numbers(self.numbers, 1, self.elapsed)
        _, rates = call.kernel("rates", arrays, 1).overall(arrays, numbers)
        if (
            self.rule.steady
            and not call.problem.positive
            and max(self.request.kinds) <= Kind.NUMBER
        ):
            call.known_rates = self.numbers, rates
        return rates

    def step(self, count: int) -> tuple[Tensor, list[float]]:
        tensors = [self.start, *self.request.coefficients(self.tensors)]
        call = prepare(self.request._replace(task=Step(), steps=1), tensors)
        (end, _), peaks = call.attempt(call.arrays(tensors), self.numbers, count, self.elapsed)
        return end, peaks
