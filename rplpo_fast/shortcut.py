"""Repeating a loss call on the CPU without checking and planning it again.

On small grids that bookkeeping takes as long as the kernel. All of it follows from the tensors'
geometry, which a training loop repeats, so it is done once and later calls pass only pointers.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch import Tensor

from rplpo_fast import fused, operators
from rplpo_fast.backends import cpp
from rplpo_fast.problem import Call
from rplpo_fast.stencil.program import Program
from rplpo_fast.substeps import stable_count

MAX_SHORTCUTS = 64  # for each module

# The call, and views of the callers' tensors (before, after, ...) in the form that it takes.
View = Callable[[Sequence[Tensor]], tuple[Call, Sequence[Tensor]]]


def signature(inputs: Sequence[Any]) -> Hashable:
    """What a shortcut depends on. Numbers may change freely."""
    geometries = [
        (x.shape, x.stride(), x.dtype, x.is_cpu, x.requires_grad, x.is_neg())
        if isinstance(x, Tensor)
        else type(x)
        for x in inputs
    ]
    return torch.is_grad_enabled(), torch.get_num_threads(), *geometries


class Shortcuts(dict[Hashable, "Shortcut | None"]):
    """A module's shortcuts by signature. They hold native code, so a copy starts empty."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Shortcuts, ()

    def learn(self, key: Hashable, inputs: Sequence[Tensor], view: View) -> None:
        if len(self) >= MAX_SHORTCUTS:
            self.clear()
        self[key] = None
        call, tensors = view(inputs)
        as_they_are = [t.resolve_neg().data_ptr() for t in tensors] == [
            t.data_ptr() for t in inputs
        ]
        if call.backend == "cpp" and as_they_are and not any(t.requires_grad for t in inputs[2:]):
            shortcut = Shortcut(call, inputs, view)
            self[key] = None if shortcut.loss.prepared(1).awkward else shortcut


class _Kernel:
    """A program whose arrays are some of a list of tensors."""

    def __init__(self, program: Program, names: list[str], tensors: Sequence[Tensor]) -> None:
        self.program, self.dtype, self.batch = program, tensors[0].dtype, len(tensors[0])
        self.places = [names.index(name) for name in program.arrays]
        self.geometries = [(tensors[i].shape, tensors[i].stride()) for i in self.places]
        self.by_substeps: dict[int, cpp.Prepared] = {}

    def prepared(self, substeps: int) -> cpp.Prepared:
        counts = self.batch, 1, 1, substeps
        threads = torch.get_num_threads()
        return cpp.Prepared(self.program, self.dtype, threads, counts, *self.geometries)

    def __call__(
        self, tensors: Sequence[Tensor], numbers: Sequence[float], substeps: int
    ) -> Tensor:
        prepared = self.by_substeps.get(substeps)
        if prepared is None:
            prepared = self.by_substeps[substeps] = self.prepared(substeps)
        return prepared.run([tensors[i].data_ptr() for i in self.places], (*numbers, substeps))


class Shortcut:
    def __init__(self, call: Call, inputs: Sequence[Tensor], view: View) -> None:
        self.call, self.view = call, view
        needs = tuple(t.requires_grad and torch.is_grad_enabled() for t in inputs)
        self.wanted = [i for i, needed in enumerate(needs) if needed]
        names, _, program = fused.prepare(*call[:1], *call[2:6], needs)
        tensors = list(view(inputs)[1])
        if not call.substeps:
            self.rates = _Kernel(fused.rates_program(call), names, tensors)
        for i, gradient in zip(self.wanted, self.empty_gradients(inputs), strict=True):
            names = [*names, "grad_" + names[i]]
            tensors.append(view([gradient, gradient, *inputs[2:]])[1][0])
        self.loss = _Kernel(program, names, tensors)

    def empty_gradients(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        dense = torch.contiguous_format
        return [torch.empty_like(inputs[i], memory_format=dense) for i in self.wanted]

    def __call__(self, inputs: Sequence[Tensor], numbers: Sequence[float]) -> Tensor:
        if self.wanted:
            return _Repeated.apply(self, numbers, *inputs)
        return self.run(inputs, numbers)[0]

    def run(
        self, inputs: Sequence[Tensor], numbers: Sequence[float]
    ) -> tuple[Tensor, list[Tensor]]:
        substeps = self.call.substeps or stable_count(
            self.call, fused.largest(self.rates(inputs, numbers, 1))
        )
        gradients = self.empty_gradients(inputs)
        return self.loss([*inputs, *gradients], numbers, substeps).sum(), gradients


class _Repeated(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, shortcut: Shortcut, numbers: Sequence[float], *inputs: Tensor) -> Tensor:
        loss, gradients = shortcut.run(inputs, numbers)
        ctx.held = [shortcut, numbers, gradients]
        ctx.save_for_backward(*inputs)
        return loss

    @staticmethod
    def backward(ctx: Any, seed: Tensor) -> tuple[Tensor | None, ...]:
        (shortcut, numbers, gradients), inputs = ctx.held, ctx.saved_tensors
        if gradients is None or operators.is_differentiated(seed):

            def the_long_way(aliases: Sequence[Tensor]) -> Tensor:
                call, tensors = shortcut.view(aliases)
                return operators.evaluate(call._replace(numbers=numbers), tensors)

            return (
                None,
                None,
                *operators.pull_back(the_long_way, inputs, ctx.needs_input_grad[2:], seed),
            )
        ctx.held[2] = None
        operators.scale(gradients, seed)
        result: list[Tensor | None] = [None] * (2 + len(inputs))
        for i, gradient in zip(shortcut.wanted, gradients, strict=True):
            result[2 + i] = gradient
        return tuple(result)
