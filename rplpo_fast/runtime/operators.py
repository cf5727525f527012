"""A fused call as registered torch operators, for `torch.compile` and other tracers."""

from collections.abc import Sequence
from itertools import compress
from typing import Any

import torch
from torch import Tensor

from rplpo_fast.backends.memory import empty_state
from rplpo_fast.plans.problem import PROBLEMS
from rplpo_fast.plans.tasks import TASKS, Kind, Reduction, Rollout
from rplpo_fast.runtime.autograd import is_differentiated, pull_back_unfused
from rplpo_fast.runtime.axis_order import scattered_states
from rplpo_fast.runtime.call import prepare
from rplpo_fast.runtime.gradients import Gradients, spread
from rplpo_fast.runtime.request import Numbers, Request

INPUTS = "Tensor[] tensors, bool[] needs, float[] numbers"
REQUEST = (
    "str problem, str task, int reduction, bool weighted, int[] kinds, str backend, int substeps, "
    "int steps"
)


def apply(
    request: Request, tensors: Sequence[Tensor], numbers: Numbers, needs: Sequence[bool]
) -> Tensor:
    problem, task, kinds, *rest = request
    parts = (
        problem.key,
        task.name,
        int(task.reduction),
        task.weighted,
        [int(k) for k in kinds],
        *rest,
    )
    operator = _forward_op if request.substeps else _forward_waiting_op
    return operator(list(tensors), list(needs), list(numbers), *parts)[0]


def _request(
    problem: str, task: str, reduction: int, weighted: bool, kinds: list[int], *rest: Any
) -> Request:
    return Request(
        PROBLEMS[problem],
        TASKS[task](Reduction(reduction), weighted),
        tuple(map(Kind, kinds)),
        *rest,
    )


def _present(gradients: Gradients | None) -> list[Tensor]:
    return [g for g in gradients or [] if g is not None]


def _forward(
    tensors: list[Tensor], needs: list[bool], numbers: Numbers, *parts: Any
) -> list[Tensor]:
    """The value, any fused gradients, and each frame's substeps if they were chosen."""
    request = _request(*parts)
    value, counts, gradients = prepare(request, tensors, tuple(needs)).forward(tensors, numbers)
    chosen = [] if request.substeps else [torch.tensor(counts, dtype=torch.int64, device="cpu")]
    return [value, *_present(gradients), *chosen]


def _fake_forward(
    tensors: list[Tensor], needs: list[bool], numbers: Numbers, *parts: Any
) -> list[Tensor]:
    request = _request(*parts)
    gradients = _empty_gradients(request, tensors, needs) if request.fuses_gradients(needs) else []
    chosen = (
        [] if request.substeps else [torch.empty(request.steps, dtype=torch.int64, device="cpu")]
    )
    return [request.empty_result(tensors[0]), *gradients, *chosen]


def _counts(request: Request, chosen: Tensor | None) -> list[int]:
    return [request.substeps] * request.steps if chosen is None else chosen.tolist()


def _backward(
    tensors: list[Tensor],
    needs: list[bool],
    numbers: Numbers,
    value: Any,
    chosen: Any,
    seed: Tensor,
    *parts: Any,
) -> list[Tensor]:
    request = _request(*parts)
    gradients = prepare(request, tensors, tuple(needs)).backward(
        tensors, numbers, value, _counts(request, chosen), seed
    )
    return _present(list(compress(gradients, needs)))


def _fake_backward(tensors: list[Tensor], needs: list[bool], *arguments: Any) -> list[Tensor]:
    return _empty_gradients(_request(*arguments[4:]), tensors, needs)


def _empty_gradients(request: Request, tensors: list[Tensor], needs: list[bool]) -> list[Tensor]:
    states, scattered = len(request.task.states), scattered_states(request, tensors)

    def empty(i: int, like: Tensor) -> Tensor:
        if i in scattered:
            return torch.empty_like(like)
        return empty_state(like, request.problem.ndim) if i < states else like.new_empty(like.shape)

    return [empty(i, like) for i, like in compress(enumerate(tensors), needs)]


def _save(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    tensors, ctx.needs, ctx.numbers, *ctx.parts = inputs
    request, (value, *others) = _request(*ctx.parts), output
    ctx.mark_non_differentiable(*others)
    ctx.set_materialize_grads(False)
    chosen = None if request.substeps else others.pop()
    ctx.save_for_backward(
        value if isinstance(request.task, Rollout) else None, chosen, *tensors, *others
    )


def _differentiate(ctx: Any, seeds: list[Tensor]) -> tuple[Any, ...]:
    request, needs, numbers, seed = _request(*ctx.parts), ctx.needs, ctx.numbers, seeds[0]
    frames, chosen, *saved = ctx.saved_tensors
    tensors, rest = saved[: len(needs)], [None] * (2 + len(ctx.parts))
    if is_differentiated(seed):
        return pull_back_unfused(
            request, tensors, numbers, _counts(request, chosen), needs, seed
        ), *rest
    if request.fuses_gradients(needs):
        found = iter([spread(seed, gradient) * gradient for gradient in saved[len(needs) :]])
    else:
        operator = _backward_op if request.substeps else _backward_waiting_op
        found = iter(operator(tensors, needs, numbers, frames, chosen, seed, *ctx.parts))
    return [next(found) if needed else None for needed in needs], *rest


def _register(suffix: str, tags: list[torch.Tag]) -> tuple[Any, Any]:
    def operator(name: str, function: Any, fake: Any, more: str = "") -> Any:
        schema = f"({INPUTS}, {more}{REQUEST}) -> Tensor[]"
        made = torch.library.custom_op(
            f"rplpo_fast::{name}{suffix}", function, mutates_args=(), schema=schema, tags=tags
        )
        made.register_fake(fake)
        return made

    forward = operator("forward", _forward, _fake_forward)
    forward.register_autograd(_differentiate, setup_context=_save)
    return forward, operator(
        "backward", _backward, _fake_backward, "Tensor? value, Tensor? counts, Tensor seed, "
    )


_forward_op, _backward_op = _register("", [])
# Choosing substeps waits for a GPU, so these stay out of the graphs that the compiler captures.
_forward_waiting_op, _backward_waiting_op = _register("_auto", [torch.Tag.cudagraph_unsafe])
