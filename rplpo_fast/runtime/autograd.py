"""Calls as differentiable torch operations.

Eagerly a call is an `autograd.Function`, which costs the least. Under `torch.compile` it is the
operator `rplpo_fast::forward`. Both wrap the same two functions of `fused`.
"""

import threading
from collections.abc import Sequence
from itertools import compress
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from rplpo_fast.backends.memory import empty_state
from rplpo_fast.plans.problem import PROBLEMS, Call
from rplpo_fast.plans.projection import MAX_DENSE_CELLS
from rplpo_fast.runtime import fused
from rplpo_fast.runtime.job import Gradients, Job, find_job
from rplpo_fast.runtime.unfused import Unfused


class _Watched(threading.local):
    calls: list[Any] | None = None  # a list gets each eager (job, call, tensors, result)


watched = _Watched()


def evaluate(call: Call, tensors: Sequence[Tensor]) -> Tensor:
    if call.backend == "torch" or is_transformed():
        return Unfused(call, tensors).value()
    if call.problem.velocity_axes and is_projected_by_fft(call):
        return _Projected(call, tensors).value()
    return _fused(call, tensors)


def stable_substeps(call: Call, tensors: Sequence[Tensor]) -> int:
    if call.backend == "torch" or is_transformed():
        unfused = Unfused(call, tensors)
        return unfused.stable_substeps(unfused.physical(unfused.starts()))
    if watched.calls is not None:
        watched.calls.append((None, call, tensors, None))
    return fused.stable_substeps(call, tensors)


def run(job: Job, call: Call, tensors: Sequence[Tensor]) -> Tensor:
    if job.differentiates:
        return _apply(job, call, *tensors)
    return fused.forward(job, call, tensors)[0]


def is_projected_by_fft(call: Call) -> bool:
    dense = call.backend == "cpp" and max(call.problem.shape) <= MAX_DENSE_CELLS
    return bool(call.problem.velocity_axes) and not dense


def is_transformed() -> bool:
    """Whether `torch.func` or forward-mode differentiation is at work."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def is_traced() -> bool:
    """Whether something records or fakes torch operations, and so cannot see a bare kernel."""
    return (
        torch.compiler.is_compiling()
        or torch._C._len_torch_dispatch_stack() > 0
        or torch._C._is_tracing()
    )


def is_eager() -> bool:
    return not (is_traced() or is_transformed())


def _fused(call: Call, tensors: Sequence[Tensor]) -> Tensor:
    needs = [t.requires_grad for t in tensors] if torch.is_grad_enabled() else []
    if is_traced():
        return _forward_op(list(tensors), needs, call.problem.key, *call[1:])[0]
    job = find_job(call, tensors, tuple(needs))
    value = run(job, call, tensors)
    if watched.calls is not None:
        watched.calls.append((job, call, tensors, value))
    return value


class _Projected(Unfused):
    """An incompressible flow: fused tendencies, with an FFT projection after each."""

    def unprojected(self, state: Tensor) -> Tensor:
        return _fused(self._instant(), [state, *self.coefficient_tensors])

    def stable_substeps(self, state: Tensor) -> int:
        return fused.stable_substeps(self._instant(), [state, *self.coefficient_tensors])

    def _instant(self) -> Call:
        """The call for the tendency of a state that is in physical units already."""
        neutral = {"mean": 0.0, "std": 1.0}
        numbers = [neutral.get(name.rstrip("0123456789"), x) for name, x in self.numbers.items()]
        problem, backend, kinds = self.problem.unprojected, self.call.backend, self.call.kinds
        return Call(problem, backend, "instant", "field", kinds, False, numbers, 1, 1)


def is_differentiated(seed: Tensor) -> bool:
    """Whether a backward pass is itself being differentiated or mapped.

    Gradients saved by a kernel would then drop the second-order terms without a word.
    """
    return (
        torch.is_grad_enabled()
        or torch._C._functorch.is_legacy_batchedtensor(seed)
        or is_transformed()
    )


def _pull_back_unfused(
    call: Call, counts: list[int], tensors: Sequence[Tensor], needs: Sequence[bool], seed: Tensor
) -> Gradients:
    """Within a backward pass, the call's gradients by running it again under autograd."""
    with torch.enable_grad():
        # Aliases, or a path from one input to another would be counted here and by the caller.
        inputs = [t.view_as(t) for t in tensors]
        value = Unfused(call, inputs, counts).value()
    if not value.requires_grad:
        return [None] * len(tensors)
    wanted, again = list(compress(inputs, needs)), torch.is_grad_enabled()
    found = iter(torch.autograd.grad(value, wanted, seed, create_graph=again, allow_unused=True))
    return [next(found) if needed else None for needed in needs]


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, job: Job, call: Call, *tensors: Tensor) -> Tensor:
        value, counts, gradients = fused.forward(job, call, tensors)
        ctx.held = [call, counts, gradients]
        ctx.save_for_backward(value if call.form == "rollout" else None, *tensors)
        return value

    @staticmethod
    def backward(ctx: Any, seed: Tensor) -> tuple[Tensor | None, ...]:
        value, *tensors = ctx.saved_tensors
        call, counts, gradients = ctx.held
        if is_differentiated(seed):
            needs = ctx.needs_input_grad[2:]
            return None, None, *_pull_back_unfused(call, counts, tensors, needs, seed)
        ctx.held[2] = None  # they are scaled in place and handed over; a second pass redoes them
        if gradients is None:
            job = find_job(call, tensors, ctx.needs_input_grad[2:])  # hooks may have copied them
            gradients = fused.backward(job, call, tensors, value, counts, seed)
        if call.head == "all" and not (seed.is_cpu and seed.item() == 1):
            torch._foreach_mul_(_present(gradients), seed)
        return None, None, *gradients


# `Function.apply` without its Python wrapper, which only serves `torch.func`.
_apply = super(torch.autograd.Function, _Fused).apply  # type: ignore[misc]


_CALL = (
    "str problem, str backend, str form, str head, str kinds, bool weighted, float[] numbers, "
    "int substeps, int steps"
)


def _call(problem: str, *rest: Any) -> Call:
    return Call(PROBLEMS[problem], *rest)


def _present(gradients: Gradients | None) -> list[Tensor]:
    return [g for g in gradients or [] if g is not None]


@torch.library.custom_op(
    "rplpo_fast::forward",
    mutates_args=(),
    schema=f"(Tensor[] tensors, bool[] needs, {_CALL}) -> Tensor[]",
)
def _forward_op(tensors: list[Tensor], needs: list[bool], *parts: Any) -> list[Tensor]:
    """The value, each frame's substeps and, for a scalar loss, the gradients that are needed."""
    call = _call(*parts)
    job = find_job(call, tensors, tuple(needs))
    value, substeps, gradients = fused.forward(job, call, tensors)
    return [value, torch.tensor(substeps, dtype=torch.int64, device="cpu"), *_present(gradients)]


@torch.library.custom_op(
    "rplpo_fast::backward",
    mutates_args=(),
    schema=f"(Tensor[] tensors, bool[] needs, Tensor? value, Tensor counts, Tensor seed, {_CALL})"
    " -> Tensor[]",
)
def _backward_op(
    tensors: list[Tensor], needs: list[bool], value: Any, counts: Tensor, seed: Tensor, *parts: Any
) -> list[Tensor]:
    call = _call(*parts)
    job = find_job(call, tensors, tuple(needs))
    gradients = fused.backward(job, call, tensors, value, counts.tolist(), seed)
    return _present(list(compress(gradients, needs)))


def _empty_gradients(call: Call, tensors: list[Tensor], needs: list[bool]) -> list[Tensor]:
    states = len(call.unpack(tensors)[0])
    return [
        empty_state(t, call.problem.ndim) if i < states else t.new_empty(t.shape)
        for i, (t, needed) in enumerate(zip(tensors, needs, strict=False))
        if needed
    ]


@_forward_op.register_fake
def _(tensors: list[Tensor], needs: list[bool], *arguments: Any) -> list[Tensor]:
    call = _call(*arguments)
    counts = torch.empty(call.steps, dtype=torch.int64, device="cpu")
    gradients = _empty_gradients(call, tensors, needs) if call.head == "all" else []
    return [fused.empty_value(call, tensors[0]), counts, *gradients]


@_backward_op.register_fake
def _(tensors: list[Tensor], needs: list[bool], *arguments: Any) -> list[Tensor]:
    return _empty_gradients(_call(*arguments[3:]), tensors, needs)


def _save(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    tensors, ctx.needs, *ctx.call = inputs
    value, counts, *gradients = output
    ctx.mark_non_differentiable(counts, *gradients)
    ctx.set_materialize_grads(False)
    frames = value if _call(*ctx.call).form == "rollout" else None
    ctx.save_for_backward(frames, counts, *tensors, *gradients)


def _differentiate(ctx: Any, seeds: list[Tensor]) -> tuple[Any, ...]:
    call, needs, seed = _call(*ctx.call), ctx.needs, seeds[0]
    frames, counts, *saved = ctx.saved_tensors
    tensors, rest = saved[: len(needs)], [None] * (1 + len(ctx.call))
    if is_differentiated(seed):
        return _pull_back_unfused(call, counts.tolist(), tensors, needs, seed), *rest
    if call.head == "all":
        found = iter([seed * gradient for gradient in saved[len(needs) :]])
    else:
        found = iter(_backward_op(tensors, needs, frames, counts, seed, *ctx.call))
    return [next(found) if needed else None for needed in needs], *rest


_forward_op.register_autograd(_differentiate, setup_context=_save)
