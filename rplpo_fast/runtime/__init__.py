"""Running a problem on tensors: prepared calls, autograd and the choice of substeps."""

from collections.abc import Sequence

import torch
from torch import Tensor

from rplpo_fast.runtime import autograd, operators
from rplpo_fast.runtime.blow_up import BlowUp
from rplpo_fast.runtime.call import prepare
from rplpo_fast.runtime.request import Numbers, Request
from rplpo_fast.runtime.unfused import Unfused
from rplpo_fast.torch_internals import is_traced, is_transformed, untraced


def evaluate(request: Request, tensors: Sequence[Tensor], numbers: Numbers) -> Tensor:
    """The request's result, differentiable in any way that torch offers."""
    if request.backend == "torch" or is_transformed():
        return Unfused(request, tensors, numbers).value()
    needs = tuple([t.requires_grad for t in tensors]) if torch.is_grad_enabled() else ()
    if is_traced():
        return operators.apply(request, tensors, numbers, needs)
    call = prepare(request, tensors, needs)
    if call.differentiates:
        return autograd.apply(call, numbers, *tensors)
    return call.forward(tensors, numbers).value


def is_direct(request: Request) -> bool:
    """Whether a bare `Call` may serve it now."""
    return not (request.backend == "torch" or is_transformed() or is_traced())


@untraced
def chosen_substeps(
    request: Request, tensors: Sequence[Tensor], numbers: Numbers, or_first: bool = False
) -> int:
    """The count that "auto" takes for a request to `Step`, or else the first that it tries."""
    tensors = [tensor.detach() for tensor in tensors]
    try:
        if request.backend == "torch" or is_transformed():
            unfused = Unfused(request, tensors, numbers)
            unfused.settle(unfused.lift(tensors[0]), 0, solving=False)
            return unfused.counts[0]
        return prepare(request, tensors).forward(tensors, numbers, solving=False).counts[0]
    except BlowUp as error:
        if or_first and error.first_count:
            return error.first_count
        raise


def source(request: Request, tensors: Sequence[Tensor], numbers: Numbers) -> str:
    """The code that gives a loss, and the gradients of its states and learned coefficients."""
    if request.backend == "torch":
        return "\n".join(map(str, request.problem.listing.lines))
    needs = tuple(i < len(request.task.states) or t.requires_grad for i, t in enumerate(tensors))
    return prepare(request, tensors, needs).source(tensors)
