"""The arrays that a kernel writes gradients to, and their sums for the caller's tensors."""

from collections.abc import Sequence

from torch import Tensor

from rplpo_fast.backends.launch import Kernel
from rplpo_fast.backends.memory import empty_state
from rplpo_fast.plans.tasks import Kind, Reduction, Rollout, Trajectory
from rplpo_fast.runtime.request import Numbers, Request

Arrays = dict[str, Tensor]  # by their names in a program
Gradients = list[Tensor | None]  # one for each of a call's tensors


def spread(seed: Tensor, gradient: Tensor) -> Tensor:
    """The seed of a scalar loss, or of one for each sample, as a factor of a fused gradient."""
    return seed[(..., *[None] * (gradient.dim() - 2))] if seed.dim() else seed


class GradientArrays:
    """A kernel gives each sample its own gradient of a coefficient, even of one that they share."""

    def __init__(
        self,
        request: Request,
        tensors: Sequence[Tensor],
        needs: Sequence[bool],
        times: int,
        in_place: bool,
    ) -> None:
        problem, task, self.in_place = request.problem, request.task, in_place
        given = dict(zip(request.names(), tensors, strict=True))
        self.results = ["grad_" + name for name in given]
        wanted = {name for name, needed in zip(given, needs, strict=False) if needed}
        self.trajectory = isinstance(task, Trajectory) and "before" in wanted
        if self.trajectory:
            wanted.add("after")
        elif isinstance(task, Rollout) and wanted:
            wanted.add("before")  # one stretch of frames hands it to the next
        self.wanted, self.ndim, self.explicit = frozenset(wanted), problem.ndim, problem.explicit
        self.states = [name for name in ("before", "after") if name in wanted]
        self.batch, self.scalars, self.fields = len(tensors[0]), [], {}
        for name, kind, axis in zip(
            problem.coefficient_names, request.kinds, problem.side_axes, strict=True
        ):
            if name in wanted and kind == Kind.SCALAR:
                self.scalars.append(name)
            elif name in wanted:
                knots = given[name].shape[1] if kind == Kind.FIELD_SERIES else 1
                box = problem.shape if axis is None else given[name].shape[2:]
                written_whole = kind == Kind.FIELD and axis is None and name in problem.used_names
                self.fields[name] = (self.batch, times, knots, *box), written_whole
        self.each = task.reduction == Reduction.EACH
        self.by_sample = self.each or any(given[name].dim() for name in self.scalars)

    def allocate(self, arrays: Arrays, like: Tensor | None = None) -> None:
        """`like` gives the first state's geometry, if that array is not the call's."""
        for name in self.states:
            if name == "after" and self.trajectory and not self.explicit:
                arrays["grad_after"] = arrays["grad_before"][:, 1:]
            elif self.in_place:
                arrays["grad_before"] = arrays["before"]
            else:
                arrays["grad_" + name] = empty_state(
                    arrays[name] if like is None else like, self.ndim
                )
        for name, (shape, written_whole) in self.fields.items():
            state = arrays["before"]
            arrays["grad_" + name] = (
                state.new_empty(shape) if written_whole else state.new_zeros(shape)
            )

    def run(
        self, kernel: Kernel, arrays: Arrays, numbers: Numbers
    ) -> tuple[list[Tensor], Gradients, list[float]]:
        """A kernel's totals for the loss, the gradients, and its peaks."""
        if self.by_sample:
            totals, peaks = kernel.by_sample(arrays, numbers)
            sums = [total.reshape(self.batch, -1).sum(1) for total in totals.unbind(2)]
        else:
            sums, peaks = kernel.overall(arrays, numbers)
        for name in reversed(self.scalars):
            total, tensor = sums.pop(), arrays[name]
            if self.by_sample:
                total = total[(..., *[None] * self.ndim)].sum_to_size(tensor.shape)
            arrays["grad_" + name] = (
                total if total.dtype == tensor.dtype else total.to(tensor.dtype)
            )
        for name in self.fields:
            gradient, tensor = arrays["grad_" + name], arrays[name]
            if tensor.dim() < gradient.dim():
                gradient = gradient.sum(1) if gradient.shape[1] > 1 else gradient[:, 0]
                gradient = gradient if tensor.dim() == gradient.dim() else gradient[:, 0]
            arrays["grad_" + name] = gradient.sum_to_size(tensor.shape)
        if self.trajectory and self.explicit:  # pairs run apart, and each frame is in two of them
            arrays["grad_before"][:, -1].zero_()
            arrays["grad_before"][:, 1:].add_(arrays["grad_after"])
        if self.by_sample:
            sums = [total[:, None] if self.each else total.sum() for total in sums]
        return sums, list(map(arrays.get, self.results)), peaks
