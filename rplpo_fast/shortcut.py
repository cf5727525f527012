"""Repeating a module's call without checking and planning it again.

On small grids that takes a good part of the time. But a training loop repeats its tensors'
geometry, and most calls come down to one fused call on those very tensors.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rplpo_fast import operators
from rplpo_fast.job import Job
from rplpo_fast.problem import Call

MAX_SHORTCUTS = 64  # for each module


class Shortcut(NamedTuple):
    job: Job
    call: Call
    views: list[tuple[int, torch.Size, Sequence[int]]]  # tensors to reshape, with their strides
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
        if not operators.is_eager():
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
        if shortcut := self.get(key):
            job, call, views, constants = shortcut
            for place, shape, strides in views:
                tensors[place] = tensors[place].as_strided(shape, strides)
            for place, constant in constants:
                tensors.insert(place, constant)
            return operators.run(job, call, tensors)
        seen: list[Any] = []
        operators.watched.calls = seen
        try:
            result = method(states, coefficients, *options)
        finally:
            operators.watched.calls = None
        if len(self) >= MAX_SHORTCUTS:
            self.clear()
        self[key] = _learn(seen, tensors, result)
        return result


def _learn(seen: list[Any], given: list[Tensor], result: Tensor) -> Shortcut | None:
    """A shortcut, if one fused call read the given tensors where they lie and made the result."""
    if len(seen) != 1 or seen[0][-1] is not result:
        return None
    job, call, tensors, _ = seen[0]
    left, views, constants = list(given), [], []
    for place, tensor in enumerate(tensors):
        if left and tensor is left[0]:
            left.pop(0)
        elif left and not left[0].requires_grad and _is_view(tensor, left[0]):
            views.append((len(given) - len(left), tensor.shape, tensor.stride()))
            left.pop(0)
        elif tensor.is_cpu:  # on a GPU, a graph being captured might own it
            constants.append((place, tensor))
        else:
            return None
    return None if left else Shortcut(job, call, views, constants)


def _is_view(tensor: Tensor, of: Tensor) -> bool:
    return tensor.data_ptr() == of.data_ptr() != 0
