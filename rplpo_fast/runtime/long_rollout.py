"""A rollout of which little is kept: every n-th frame, or what sensors read.

It advances a few frames at a time. For a gradient, only the start of each of about √n segments
stays in memory, and the way back redoes one segment at a time.
"""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from rplpo_fast.plans.tasks import Kind, Step
from rplpo_fast.runtime import BlowUp, evaluate
from rplpo_fast.runtime.request import Numbers, Request
from rplpo_fast.torch_internals import is_transformed

# The frames of one call. They must be enough to hide its cost; a gradient needs four copies.
STRETCH_BYTES, DIFFERENTIATED_STRETCH_BYTES = 2**22, 2**19


def kept_frames(
    request: Request,
    tensors: Sequence[Tensor],
    numbers: Numbers,
    every: int,
    observe: Callable[[Tensor], Tensor],
) -> Tensor:
    """`observe` of every `every`-th frame of a request's rollout. It must not return a view."""
    state, *others = tensors
    differentiated = torch.is_grad_enabled() and any(t.requires_grad for t in tensors)
    budget = DIFFERENTIATED_STRETCH_BYTES if differentiated else STRETCH_BYTES
    stretch = max(1, budget // (state.numel() * state.element_size()))
    segment = stretch * max(1, math.isqrt(request.steps) // stretch)

    def advance(state: Tensor, first: int) -> tuple[Tensor, ...]:
        kept = []
        for start in range(first, min(first + segment, request.steps), stretch):
            steps = min(stretch, request.steps - start)
            frames = _following(request._replace(steps=steps), [state, *others], numbers, start)
            if (wanted := -(start + 1) % every) < steps:
                kept.append(observe(frames[:, wanted::every]))
            state = frames[:, -1].clone() if steps > 1 else frames[:, 0]
        return state, *kept

    kept = [observe(state[:, None])]
    for first in range(0, request.steps, segment):
        # The last segment is the first that the way back needs, and torch.func has no checkpoints.
        if differentiated and first + segment < request.steps and not is_transformed():
            state, *more = checkpoint(
                advance, state, first, use_reentrant=False, preserve_rng_state=False
            )
        else:
            state, *more = advance(state, first)
        kept += more
    return torch.cat(kept, 1)


def _following(request: Request, tensors: list[Tensor], numbers: Numbers, elapsed: int) -> Tensor:
    """The frames after frame `elapsed`, which is the first tensor."""
    (dt, *_, clock, share), later = numbers, [*tensors]
    if request.kinds[-1] == Kind.SCALAR:
        later[-1] = tensors[-1] + elapsed * dt
    numbers = [*numbers[:-2], clock + elapsed * dt, share]
    try:
        if request.steps == 1:  # whose gradient keeps one state, and not two
            return evaluate(request._replace(task=Step()), later, numbers)[:, None]
        return evaluate(request, later, numbers)[:, 1:]
    except BlowUp as error:
        raise error.after(elapsed) from None
