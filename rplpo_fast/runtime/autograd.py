"""A fused call as an `autograd.Function`, which costs the least in eager code."""

from collections.abc import Sequence
from itertools import compress
from typing import Any

import torch
from torch import Tensor

from rplpo_fast.runtime.call import Call, RolloutCall, prepare
from rplpo_fast.runtime.gradients import Gradients, spread
from rplpo_fast.runtime.request import Numbers, Request
from rplpo_fast.runtime.unfused import Unfused
from rplpo_fast.torch_internals import bare_apply, is_batched, is_transformed


def is_differentiated(seed: Tensor) -> bool:
    """Whether a backward pass is itself being differentiated or mapped.

    Gradients saved by a kernel would then drop the second-order terms without a word.
    """
    return torch.is_grad_enabled() or is_batched(seed) or is_transformed()


def pull_back_unfused(
    request: Request,
    tensors: Sequence[Tensor],
    numbers: Numbers,
    counts: list[int],
    needs: Sequence[bool],
    seed: Tensor,
) -> Gradients:
    """Within a backward pass, a call's gradients by running it again under autograd."""
    with torch.enable_grad():
        # Aliases, or a path from one input to another would be counted here and by the caller.
        inputs = [t.view_as(t) for t in tensors]
        value = Unfused(request, inputs, numbers, counts).value()
    if not value.requires_grad:
        return [None] * len(tensors)
    wanted, again = list(compress(inputs, needs)), torch.is_grad_enabled()
    found = iter(torch.autograd.grad(value, wanted, seed, create_graph=again, allow_unused=True))
    return [next(found) if needed else None for needed in needs]


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: Call, numbers: Numbers, *tensors: Tensor) -> Tensor:
        value, counts, gradients = call.forward(tensors, numbers)
        ctx.held = [call, numbers, counts, gradients]
        ctx.save_for_backward(*tensors, value if type(call) is RolloutCall else None)
        return value

    @staticmethod
    def backward(ctx: Any, seed: Tensor) -> tuple[Tensor | None, ...]:
        *tensors, value = ctx.saved_tensors
        call, numbers, counts, gradients = ctx.held
        if is_differentiated(seed):
            needs = ctx.needs_input_grad[2:]
            return (
                None,
                None,
                *pull_back_unfused(call.request, tensors, numbers, counts, needs, seed),
            )
        ctx.held[3] = None  # they are scaled in place and handed over; a second pass redoes them
        if gradients is None:
            call = prepare(call.request, tensors, ctx.needs_input_grad[2:])  # hooks may copy them
            gradients = call.backward(tensors, numbers, value, counts, seed)
        present = [g for g in gradients if g is not None]
        if call.fuses_gradients and seed.dim():
            for gradient in present:
                gradient.mul_(spread(seed, gradient))
        elif call.fuses_gradients:
            call.backend.scale(present, seed)
        return None, None, *gradients


apply = bare_apply(_Fused)
