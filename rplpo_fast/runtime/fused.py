"""Running a call on a fused back end, forwards and backwards. Autograd is not involved here."""

from collections.abc import Sequence
from itertools import groupby

from torch import Tensor

from rplpo_fast.backends.memory import empty_state
from rplpo_fast.plans.problem import Call
from rplpo_fast.runtime.job import Arrays, Gradients, Job, find_job
from rplpo_fast.runtime.substeps import stable_count

# The value, each frame's substeps and, for a scalar loss, the gradients from the same kernel.
Result = tuple[Tensor, list[int], Gradients | None]


def forward(job: Job, call: Call, tensors: Sequence[Tensor]) -> Result:
    arrays = job.arrays(call, tensors)
    if call.form == "rollout":
        return _roll_out(job, call, arrays)
    substeps = call.substeps or _stable_substeps(job, call, arrays)
    numbers, gradients = (*call.numbers, substeps), None
    if call.head == "field":
        value = arrays["after" if call.form == "step" else "output"] = empty_value(call, tensors[0])
        job.kernel("value", arrays, substeps).sums(arrays, numbers)
    elif call.head == "each":
        totals = job.kernel("value", arrays, substeps).run(arrays, numbers)
        value = totals.view(job.batch, -1, totals.shape[2]).sum(1)
    elif job.differentiates:
        job.allocate_gradients(arrays)
        kernel = job.kernel("gradients", arrays, substeps)
        (value,), gradients = job.differentiate(kernel, arrays, numbers)
    else:
        (value,) = job.kernel("value", arrays, substeps).sums(arrays, numbers)
    return value, [substeps], gradients


def backward(
    job: Job, call: Call, tensors: Sequence[Tensor], value: Tensor, counts: list[int], seed: Tensor
) -> Gradients:
    """The gradients of `sum(seed * value)`; for a scalar loss, those of the loss."""
    arrays, seed = job.arrays(call, tensors), seed.resolve_neg()
    if call.form == "rollout":
        return _roll_back(job, call, arrays, value, counts, seed)
    (substeps,) = counts
    arrays["seed"] = seed[(..., *[None] * call.problem.ndim)] if call.head == "each" else seed
    job.allocate_gradients(arrays)
    kernel = job.kernel("gradients", arrays, substeps, job.frames, seed)
    return job.differentiate(kernel, arrays, (*call.numbers, substeps))[1]


def stable_substeps(call: Call, tensors: Sequence[Tensor]) -> int:
    job = find_job(call, tensors)
    return _stable_substeps(job, call, job.arrays(call, tensors))


def source(call: Call, tensors: Sequence[Tensor], needs: Sequence[bool]) -> str:
    job = find_job(call, tensors, tuple(needs))
    return job.source(job.arrays(call, tensors) | {"output": empty_value(call, tensors[0])})


def empty_value(call: Call, state: Tensor) -> Tensor:
    """An uninitialised result of `call`, whose first tensor is `state`."""
    if call.head != "field":
        return state.new_empty(
            (len(state), len(call.problem.fields)) if call.head == "each" else ()
        )
    if call.form not in ("trajectory", "rollout"):
        return empty_state(state, call.problem.ndim)
    shape = list(state.shape)
    if call.form == "trajectory":
        shape[1] -= 1
    else:
        shape.insert(1, call.steps + 1)
    return empty_state(state, call.problem.ndim, shape)


def _stable_substeps(job: Job, call: Call, arrays: Arrays) -> int:
    return stable_count(call, job.kernel("rates", arrays, 1).maxima(arrays, (*call.numbers, 1)))


def _roll_out(job: Job, call: Call, arrays: Arrays) -> Result:
    value = empty_value(call, arrays["before"])
    value[:, 0] = arrays["before"]
    counts: list[int] = []
    frames = call.steps if call.substeps else 1  # "auto" looks at every frame: peaks can grow
    arrays["after"] = value
    while len(counts) < call.steps:
        arrays["before"], arrays["after"] = arrays["after"], arrays["after"][:, 1:]
        substeps = call.substeps or _stable_substeps(job, call, arrays)
        job.kernel("value", arrays, substeps, frames).sums(arrays, (*call.numbers, substeps))
        counts += [substeps] * frames
    return value, counts, None


def _roll_back(
    job: Job, call: Call, arrays: Arrays, value: Tensor, counts: list[int], seed: Tensor
) -> Gradients:
    """One launch for each stretch of frames with the same number of substeps, the last first."""
    state, end = arrays["before"], len(counts)
    carry = state.new_zeros(call.problem.shape[-1]).expand(state.shape)
    total: Gradients = [None] * (len(job.names) - 1)
    for substeps, stretch in groupby(reversed(counts)):
        frames = len(list(stretch))
        end -= frames
        starts, seeds = value.narrow(1, end, frames), seed.narrow(1, end + 1, frames)
        arrays.update(before=starts, seed=seeds, carry=carry)
        job.allocate_gradients(arrays, like=state)
        kernel = job.kernel("gradients", arrays, substeps, frames, starts, seeds, carry)
        gradients = job.differentiate(kernel, arrays, (*call.numbers, substeps))[1][1:]
        carry = arrays["grad_before"]
        total = [
            g if s is None or g is None else s + g for s, g in zip(total, gradients, strict=True)
        ]
    return [carry.add_(seed[:, 0]), *total]
