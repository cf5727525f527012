"""A call's tensors as the arrays of its programs, and the kernels that run those.

On small grids, working this out takes as long as the kernel. All of it follows from the tensors'
geometry, which a training loop repeats, so it is done once.
"""

from collections.abc import Hashable, Sequence

import torch
from torch import Tensor

from rplpo_fast import backends
from rplpo_fast.backends.launch import Kernel, Launch
from rplpo_fast.backends.memory import empty_state
from rplpo_fast.plans import Variant, plan
from rplpo_fast.plans.problem import Call
from rplpo_fast.plans.projection import inverse_symbol, spacing_of

MAX_JOBS = 1024
STATES = ("before", "after")

Arrays = dict[str, Tensor]  # by their names in a program
Gradients = list[Tensor | None]  # one for each of a call's tensors

jobs: dict[Hashable, "Job"] = {}


def find_job(call: Call, tensors: Sequence[Tensor], needs: tuple[bool, ...] = ()) -> "Job":
    """`needs` says which tensors get a gradient, if any does."""
    state, geometries = tensors[0], [(t.shape, t.stride(), t.is_neg()) for t in tensors]
    setting = state.dtype, state.device, torch.get_num_threads()
    key = (call.structure(), needs, setting, *geometries)
    job = jobs.get(key)
    if job is None:
        if len(jobs) >= MAX_JOBS:
            jobs.clear()
        job = jobs[key] = Job(call, tensors, needs)
    return job


class Job:
    """Serves the calls that differ only in their numbers and in where their tensors lie."""

    def __init__(self, call: Call, tensors: Sequence[Tensor], needs: Sequence[bool]) -> None:
        problem, state = call.problem, tensors[0]
        self.backend, self.problem, self.form = backends.load(call.backend), problem, call.form
        kinds = {c.data: kind for c, kind in zip(problem.coefficients, call.kinds, strict=True)}
        self.names = ["before", *["after"] * (call.form == "pair"), *["weight"] * call.weighted]
        self.names += [name for name, kind in kinds.items() if kind != "n"]
        self.gradient_names = ["grad_" + name for name in self.names]
        self.negated = any(t.is_neg() for t in tensors)
        self.batch, self.times, self.frames = len(state), 1, 1
        if call.form == "trajectory":  # explicit pairs run apart; implicit ones share tendencies
            pairs = state.shape[1] - 1
            self.times, self.frames = (pairs, 1) if problem.tableau else (1, pairs)
        elif state.dim() == problem.ndim + 3:
            self.times = state.shape[1]
        wanted = {name for name, needed in zip(self.names, needs, strict=False) if needed}
        if call.form == "trajectory" and "before" in wanted:
            wanted.add("after")
        elif call.form == "rollout" and wanted:
            wanted.add("before")  # one stretch of frames hands it to the next
        self.states = [name for name in STATES if name in wanted]
        self.fields = [name for name in kinds if name in wanted and kinds[name] == "f"]
        self.scalars = [name for name in kinds if name in wanted and kinds[name] == "s"]
        self.by_sample = any(tensors[self.names.index(name)].dim() for name in self.scalars)
        form = "pair" if call.form == "trajectory" else call.form
        value = Variant(form, call.head, call.kinds, call.weighted, call.substeps == 1)
        self.variants = {
            "rates": Variant("rates", "field", call.kinds),
            "value": value._replace(form="rollout") if form == "step" else value,
            "gradients": value._replace(gradients=frozenset(wanted)),
        }
        self.differentiates = bool(wanted)
        self.kernels: dict[Hashable, Kernel] = {}

    def arrays(self, call: Call, tensors: Sequence[Tensor]) -> Arrays:
        tensors = [t.resolve_neg() for t in tensors] if self.negated else tensors
        arrays = dict(zip(self.names, tensors, strict=True))
        if self.form == "trajectory":
            arrays["after"] = tensors[0][:, 1:]
        if self.problem.velocity_axes:
            symbol = inverse_symbol(self.problem, spacing_of(call), tensors[0].dtype)
            arrays["inverse_symbol"] = symbol
        return arrays

    def kernel(
        self, role: str, arrays: Arrays, substeps: int, frames: int = 0, *others: Tensor
    ) -> Kernel:
        """`others` are the arrays whose geometry does not follow from the call's tensors."""
        layouts = tuple([(t.shape, t.stride()) for t in others]) if others else ()
        key = role, substeps, frames, layouts
        kernel = self.kernels.get(key)
        if kernel is None:
            launch = Launch(arrays, self.batch, self.times, frames or self.frames, substeps)
            program = plan(self.problem, self.variants[role])
            kernel = self.kernels[key] = self.backend.Kernel(program, launch)
        return kernel

    def source(self, arrays: Arrays) -> str:
        self.allocate_gradients(arrays)
        program = plan(self.problem, self.variants["gradients" if self.differentiates else "value"])
        return self.backend.source(program, Launch(arrays, self.batch, self.times, self.frames, 1))

    def allocate_gradients(self, arrays: Arrays, like: Tensor | None = None) -> None:
        """`like` gives the first state's geometry, if that array is not the call's."""
        for name in self.states:
            if name == "after" and self.form == "trajectory" and not self.problem.tableau:
                arrays["grad_after"] = arrays["grad_before"][:, 1:]
            else:
                state = arrays[name] if like is None else like
                arrays["grad_" + name] = empty_state(state, self.problem.ndim)
        for name in self.fields:
            shape = (self.batch, self.times, 1, *self.problem.shape)
            arrays["grad_" + name] = arrays["before"].new_empty(shape)

    def differentiate(
        self, kernel: Kernel, arrays: Arrays, numbers: Sequence[float]
    ) -> tuple[list[Tensor], Gradients]:
        """Run a kernel of gradients, and return its totals for the loss, and the gradients."""
        if self.by_sample:
            totals = kernel.run(arrays, numbers)
            sums = [t.reshape(self.batch, -1).sum(1) for t in totals.unbind(2)]
            for name in reversed(self.scalars):
                each = sums.pop()[(..., *[None] * self.problem.ndim)]
                arrays["grad_" + name] = each.sum_to_size(arrays[name].shape)
            sums = [each.sum() for each in sums]
        else:
            sums = kernel.sums(arrays, numbers)
            for name in reversed(self.scalars):
                arrays["grad_" + name] = sums.pop()
        for name in self.fields:
            gradient, tensor = arrays["grad_" + name], arrays[name]
            if tensor.dim() < gradient.dim():
                gradient = gradient.sum((1, 2)) if self.times > 1 else gradient[:, 0, 0]
            arrays["grad_" + name] = gradient.sum_to_size(tensor.shape)
        if self.form == "trajectory" and self.states and self.problem.tableau:
            # Pairs run apart, and each frame is in two of them.
            arrays["grad_before"][:, -1].zero_()
            arrays["grad_before"][:, 1:].add_(arrays["grad_after"])
        return sums, list(map(arrays.get, self.gradient_names))
