"""Repeating a module's call without checking and planning it again.

On small grids that takes a good part of the time. But a training loop repeats its tensors'
geometry, and most calls come down to one fused call on those very tensors.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from operator import methodcaller
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rplpo_fast.plans.problem import Call
from rplpo_fast.runtime import autograd
from rplpo_fast.runtime.job import Job

MAX_SHORTCUTS = 64  # for each module

View = Callable[[Tensor], Tensor]


class Shortcut(NamedTuple):
    job: Job
    call: Call
    views: list[tuple[int, View]]  # what is done first to some of the caller's tensors
    constants: list[tuple[int, Tensor]]  # what the module adds to the caller's tensors, and where


class Shortcuts(dict[Hashable, Shortcut | None]):
    """A module's shortcuts, by all that a call depends on but the contents of its tensors."""

    def run(
        self,
        method: Callable[..., Tensor],
        states: Sequence[Tensor],
        coefficients: Mapping[str, Any],
        *options: Hashable,
    ) -> Tensor:
        """`method(states, coefficients, *options)`."""
        if not autograd.is_eager():
            return method(states, coefficients, *options)
        tensors = [*states, *[x for x in coefficients.values() if type(x) is not float]]
        try:
            kinds = [
                (t.shape, t.stride(), t.dtype, t.device, t.requires_grad, t.is_neg())
                for t in tensors
            ]
        except AttributeError:  # the method will say what is wrong
            return method(states, coefficients, *options)
        numbers = [x if type(x) is float else None for x in coefficients.values()]
        modes = torch.is_grad_enabled(), torch.get_num_threads()
        key = (method.__name__, options, modes, *numbers, *kinds)
        try:
            shortcut = self[key]
        except KeyError:
            if len(self) >= MAX_SHORTCUTS:
                self.clear()
            result, self[key] = _learn(lambda: method(states, coefficients, *options), tensors)
            return result
        if shortcut is None:
            return method(states, coefficients, *options)
        job, call, views, constants = shortcut
        for place, view in views:
            tensors[place] = view(tensors[place])
        for place, constant in constants:
            tensors.insert(place, constant)
        return autograd.run(job, call, tensors)


def _learn(compute: Callable[[], Tensor], given: list[Tensor]) -> tuple[Tensor, Shortcut | None]:
    """The result, and a shortcut if one fused call made it from the tensors where they lie."""
    seen: list[Any] = []
    autograd.watched.calls = seen
    try:
        result = compute()
    finally:
        autograd.watched.calls = None
    if len(seen) != 1 or seen[0][-1] is not result:
        return result, None
    job, call, tensors, _ = seen[0]
    left, views, constants = list(given), [], []
    for place, tensor in enumerate(tensors):
        if left and tensor is left[0]:
            left.pop(0)
        elif left and (view := _find_view(tensor, left[0])):
            views.append((len(given) - len(left), view))
            left.pop(0)
        elif tensor.is_cpu:  # on a GPU, a graph being captured might own it
            constants.append((place, tensor))
        else:
            return result, None
    return result, None if left else Shortcut(job, call, views, constants)


def _find_view(tensor: Tensor, of: Tensor) -> View | None:
    """What makes `tensor` from `of`, if that is a view whose gradient is cheap."""
    if not tensor.data_ptr() == of.data_ptr() != 0:
        return None
    if not of.requires_grad:
        return methodcaller("as_strided", tensor.shape, tensor.stride())
    for axis in range(of.dim() - 1):  # fields that came last
        moved = of.movedim(-1, axis)
        if (moved.shape, moved.stride()) == (tensor.shape, tensor.stride()):
            return methodcaller("movedim", -1, axis)
    return None
