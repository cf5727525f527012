"""States whose rows are not dense in memory, as when time is the last axis.

A kernel reads a dense copy. Its gradient goes back in the caller's order, or autograd would reorder
it with torch's slow copy.
"""

from collections.abc import Sequence
from types import ModuleType

import torch
from torch import Tensor

from rplpo_fast.backends.launch import interleaving
from rplpo_fast.backends.memory import empty_state
from rplpo_fast.plans.tasks import Rollout
from rplpo_fast.runtime.gradients import Arrays, Gradients
from rplpo_fast.runtime.request import Request


def scattered_states(request: Request, tensors: Sequence[Tensor]) -> list[int]:
    """Their places among a call's tensors. A rollout copies its start anyway."""
    count = 0 if isinstance(request.task, Rollout) else len(request.task.states)
    return [
        i
        for i, state in enumerate(tensors[:count])
        if state.shape[-1] > 1 and state.stride(-1) > 1
        if not interleaving(state, request.problem.ndim)
    ]


class AxisOrder:
    """That of one call's scattered states."""

    def __init__(self, request: Request, tensors: Sequence[Tensor], backend: ModuleType) -> None:
        self.names, self.ndim, self.reorder = request.names(), request.problem.ndim, backend.reorder
        self.strides = {
            i: torch.empty_like(tensors[i], device="meta").stride()
            for i in scattered_states(request, tensors)
        }

    def dense(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        return [
            self.reorder(t, empty_state(t, self.ndim)) if i in self.strides else t
            for i, t in enumerate(tensors)
        ]

    def restore(self, gradients: Gradients, arrays: Arrays) -> None:
        """Each goes into the memory of its state's dense copy, which is done with."""
        for i, strides in self.strides.items():
            if (gradient := gradients[i]) is not None:
                target = arrays[self.names[i]].as_strided_(gradient.shape, strides)
                gradients[i] = self.reorder(gradient, target)
