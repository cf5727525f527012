"""A request as ordinary torch operations: the reference, and the path for second derivatives."""

from collections.abc import Sequence

import torch
from torch import Tensor

from rplpo_fast.pde.schemes import Multistep
from rplpo_fast.plans.tasks import Pair, Reduction, Rollout, Step, Tendency
from rplpo_fast.runtime.frame import Frame, series_turning
from rplpo_fast.runtime.interpreted import Interpreted
from rplpo_fast.runtime.request import Numbers, Request
from rplpo_fast.runtime.step_rule import step_rule
from rplpo_fast.runtime.substeps import settle
from rplpo_fast.torch_internals import untraced


class Unfused(Interpreted):
    """`counts` fixes each frame's substeps, to repeat a fused call. Those it chooses are added."""

    def __init__(
        self,
        request: Request,
        tensors: Sequence[Tensor],
        numbers: Numbers,
        counts: Sequence[int] = (),
    ) -> None:
        super().__init__(request.resolved(), tensors, numbers)
        self.tensors, self.given, self.counts = tensors, numbers, list(counts)

    def value(self) -> Tensor:
        task, given = self.request.task, self.tensors[0]
        state = self.lift(given)
        if isinstance(task, Step | Rollout):
            frames = [state]
            for t in range(self.request.steps):
                frames.append(
                    self._floored(frames[-1] + self.rescale(self._drift(frames[-1], t), -1))
                )
            return torch.cat(frames, 1) if isinstance(task, Rollout) else frames[1].view_as(given)
        residual = (
            self._tendency(self.physical(state)) if isinstance(task, Tendency) else self._residual()
        )
        if task.reduction == Reduction.NONE:
            return residual if given.dim() == residual.dim() else residual[:, 0]
        residual = residual * self.per_field("gain", residual)
        squares = residual.square()
        if task.weighted:
            weight = self.lift(self.arrays["weight"])
            squares = weight * torch.where(weight != 0, residual, 0).square() + self._missing()
        each = self.numbers["share"] * self.request.share(given) * squares.flatten(3).sum((1, 3))
        return each if task.reduction == Reduction.EACH else each.sum()

    def _floored(self, state: Tensor) -> Tensor:
        """Without the rounding that takes a nonnegative field below 0, which has no gradient."""
        if not self.problem.nonnegative:
            return state
        fields = list(state.unbind(2))
        for f in self.problem.nonnegative:
            floor = -self.numbers.get(f"mean{f}", 0.0) / self.numbers.get(f"std{f}", 1.0)
            fields[f] = fields[f] + (floor - fields[f].detach()).clamp(min=0)
        return torch.stack(fields, 2)

    def _missing(self) -> Tensor:
        """0, or NaN if a mask would hide a non-finite value that the stencils read."""
        states = self.tensors[: 1 if self.problem.explicit else len(self.request.task.states)]
        read = [*states, *self.request.coefficients(self.tensors)]
        return torch.stack([(x - x).detach().sum().to(states[0].dtype) for x in read]).sum()

    def _tendency(self, state: Tensor) -> Tensor:
        time = self.time(0)
        return self.unless_pinned(
            self.tendency(state, time), state, time, self.problem.scheme is None
        )

    def _residual(self) -> Tensor:
        scheme, pair = self.problem.scheme, isinstance(self.request.task, Pair)
        frames = torch.stack(list(self.tensors[:2]), 1) if pair else self.tensors[0]
        if not isinstance(scheme, Multistep):
            return self.rescale(frames[:, 1:] - frames[:, :-1], 1) - self._drift(frames[:, :-1], 0)
        count, physical = frames.shape[1] - scheme.span + 1, self.physical(frames)
        used = [j for j, weight in enumerate(scheme.b) if weight]
        needed = physical[:, used[0] : used[-1] + count]
        slopes = self.tendency(needed, self.time(used[0], needed.shape[1]))
        change = sum(a * frames[:, j : j + count] for j, a in enumerate(scheme.a) if a)
        flow = sum(scheme.b[j] * slopes[:, j - used[0] : j - used[0] + count] for j in used)
        residual = self.rescale(change, 1) - self.numbers["dt"] * flow  # type: ignore[arg-type]
        return self.unless_pinned(
            residual, physical[:, -count:], self.time(scheme.span - 1, count), -1
        )

    def _drift(self, state: Tensor, frame: int) -> Tensor:
        count = self.request.substeps or (self.counts[frame] if frame < len(self.counts) else 0)
        if count:
            return self.drift(self.physical(state), frame, count)[0]
        return self.settle(state, frame, isinstance(self.request.task, Step | Rollout))

    @untraced
    def settle(self, state: Tensor, elapsed: int, solving: bool) -> Tensor:
        request, numbers = self.request, self.given
        if not elapsed:
            self.turning = series_turning(request, self.tensors, numbers)
        rule = step_rule(self.problem, numbers)
        tensors = [state, *self.tensors[1:]] if isinstance(request.task, Rollout) else self.tensors
        frame = _PlainFrame(request, rule, tensors, numbers, elapsed)
        frame.plain, start = self, self.physical(state)
        count, drift = settle(
            frame, lambda n: self.drift(start, elapsed, n, True), self.turning[elapsed], solving
        )
        self.counts.append(count)
        return drift


class _PlainFrame(Frame):
    plain: Interpreted

    def rates(self) -> list[float]:
        return self.plain.rates(self.plain.physical(self.plain.lift(self.start)), self.elapsed)

    def step(self, count: int) -> tuple[Tensor, list[float]]:
        plain, start = self.plain, self.plain.lift(self.start)
        with torch.no_grad():
            drift, peaks = plain.drift(plain.physical(start), self.elapsed, count, True)
        return start + plain.rescale(drift, -1), peaks
