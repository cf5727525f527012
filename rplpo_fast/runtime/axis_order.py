"""States whose rows are not dense in memory, as when time is the last axis.

A kernel reads a dense copy. Its gradient goes back in the caller's order, or autograd would reorder
it with torch's slow copy.
"""

from collections.abc import Sequence
from types import ModuleType

import torch
from torch import Tensor

from rplpo_fast.backends.launch import interleaving
from rplpo_fast.backends.memory import cpu_scratch, empty_state, in_huge_pages
from rplpo_fast.plans.tasks import Rollout, Trajectory
from rplpo_fast.runtime.gradients import Gradients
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
    """That of one call's scattered states.

    A residual that takes no steps has done with a frame by the time it has the frame's gradient.
    So it works `in_place`, on a copy that stays in the cache from call to call.
    """

    def __init__(self, request: Request, tensors: Sequence[Tensor], backend: ModuleType) -> None:
        self.ndim, self.reorder = request.problem.ndim, backend.reorder
        self.places = scattered_states(request, tensors)
        stepless = isinstance(request.task, Trajectory) and not request.problem.explicit
        self.in_place = stepless and request.backend == "cpp"

    def dense(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        return [
            self.reorder(t, self._room(t)) if i in self.places else t for i, t in enumerate(tensors)
        ]

    def _room(self, state: Tensor) -> Tensor:
        if not self.in_place:
            return empty_state(state, self.ndim)
        memory = cpu_scratch(state.nbytes, "frames")[: state.nbytes]
        return memory.view(state.dtype).view(state.shape)

    def restore(self, gradients: Gradients, tensors: Sequence[Tensor]) -> None:
        for i in self.places:
            if (gradient := gradients[i]) is not None:
                gradients[i] = self.reorder(gradient, in_huge_pages(torch.empty_like(tensors[i])))
