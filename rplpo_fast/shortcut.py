"""Repeating a loss call on the CPU without checking and planning it again.

On small grids that bookkeeping takes as long as the kernel. All of it follows from the tensors'
geometry, which a training loop repeats, so it is done once and later calls pass only pointers.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from rplpo_fast import fused, operators
from rplpo_fast.backends import cpp
from rplpo_fast.backends.launch import UnavailableError
from rplpo_fast.module import Coefficients
from rplpo_fast.problem import Call
from rplpo_fast.stencil.program import Program
from rplpo_fast.substeps import stable_count

MAX_SHORTCUTS = 64  # for each module
_CPU = torch.device("cpu")

# (before, after, mask, coefficients) -> the checked call, and views of those tensors for it
Check = Callable[[Tensor, Tensor, Tensor | None, Coefficients], tuple[Call, Sequence[Tensor]]]


class Shortcuts(dict[tuple[Any, ...], "_Shortcut | None"]):
    """A module's shortcuts, by all that a call's plan depends on. Numbers may change freely."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Shortcuts, ()  # they hold native code, so a copy starts empty

    def loss(
        self, check: Check, before: Tensor, after: Tensor, mask: Tensor | None, values: Coefficients
    ) -> Tensor | None:
        """The mean loss, or None if the call must go the long way."""
        geometries = [
            (x.shape, x.stride(), x.dtype, x.is_cpu, x.requires_grad, x.is_neg())
            if isinstance(x, Tensor)
            else type(x)
            for x in (before, after, mask, *values)
        ]
        key = (torch.is_grad_enabled(), torch.get_num_threads(), *geometries)
        try:
            shortcut = self[key]
        except KeyError:
            if len(self) >= MAX_SHORTCUTS:
                self.clear()
            shortcut = self[key] = _learn(check, before, after, mask, values)
        if shortcut is None:
            return None
        inputs, count = _tensors(before, after, mask, values), before.numel()
        if mask is not None:
            count = max(count // mask.numel() * int(mask.count_nonzero()), 1)
        given = [value if isinstance(value, float) else 0.0 for value in values]
        loss = shortcut(inputs, [*shortcut.constants, *given, 1 / count])
        return None if mask is not None and math.isnan(loss.item()) else loss  # missing values


def _tensors(
    before: Tensor, after: Tensor, mask: Tensor | None, values: Coefficients
) -> list[Tensor]:
    weight = [] if mask is None else [mask.to(before.dtype)]
    return [before, after, *weight, *[value for value in values if not isinstance(value, float)]]


def _learn(
    check: Check, before: Tensor, after: Tensor, mask: Tensor | None, values: Coefficients
) -> "_Shortcut | None":
    """A shortcut, if the C++ kernel can read the caller's tensors where they lie."""
    call, _ = check(before, after, mask, values)
    if call.backend != "cpp" or (mask is not None and mask.dtype != torch.bool):
        return None

    def view(inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        rest = iter(inputs[2:])
        weight = next(rest) if call.weighted else None
        given: Coefficients = [0.0 if kind == "n" else next(rest) for kind in kinds]
        return check(inputs[0], inputs[1], weight, given)[1]

    inputs, kinds = _tensors(before, after, mask, values), call.kinds[: len(values)]
    in_place = [t.resolve_neg().data_ptr() for t in view(inputs)] == [t.data_ptr() for t in inputs]
    if not in_place or any(t.requires_grad and t.dim() for t in inputs[2:]):
        return None
    shortcut = _Shortcut(call, inputs, view)
    try:
        return None if shortcut.loss.prepared(1).awkward else shortcut
    except UnavailableError:
        return None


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
    ) -> list[float]:
        prepared = self.by_substeps.get(substeps)
        if prepared is None:
            prepared = self.by_substeps[substeps] = self.prepared(substeps)
        return prepared.reduce([tensors[i].data_ptr() for i in self.places], (*numbers, substeps))


class _Shortcut:
    def __init__(
        self,
        call: Call,
        inputs: Sequence[Tensor],
        view: Callable[[Sequence[Tensor]], Sequence[Tensor]],
    ) -> None:
        self.call, self.view, self.fields = call, view, len(call.problem.fields)
        self.constants = call.numbers[: len(call.problem.constants)]
        needs = tuple(t.requires_grad and torch.is_grad_enabled() for t in inputs)
        self.wanted = [i for i, needed in enumerate(needs) if needed]
        self.wanted_states = [i for i in self.wanted if i < 2]
        names, _, program = fused.prepare(*call[:1], *call[2:6], needs)
        tensors = list(view(inputs))
        if not call.substeps:
            self.rates = _Kernel(fused.rates_program(call), names, tensors)
        for i in self.wanted_states:
            gradient = torch.empty_like(inputs[i], memory_format=torch.contiguous_format)
            names = [*names, "grad_" + names[i]]
            tensors.append(view([gradient, gradient, *inputs[2:]])[0])
        self.loss = _Kernel(program, names, tensors)

    def __call__(self, inputs: Sequence[Tensor], numbers: Sequence[float]) -> Tensor:
        if self.wanted:
            return _apply(self, numbers, *inputs)
        return self.run(inputs, numbers)[0]

    def run(self, inputs: Sequence[Tensor], numbers: Sequence[float]) -> list[Tensor]:
        """The loss, then the gradients."""
        substeps = self.call.substeps or stable_count(self.call, self.rates(inputs, numbers, 1))
        dense, dtype = torch.contiguous_format, self.loss.dtype
        gradients = [torch.empty_like(inputs[i], memory_format=dense) for i in self.wanted_states]
        totals = self.loss([*inputs, *gradients], numbers, substeps)
        loss, *scalars = [
            torch.scalar_tensor(total, dtype=dtype, device=_CPU)
            for total in (sum(totals[: self.fields]), *totals[self.fields :])
        ]
        return [loss, *gradients, *scalars]


class _Repeated(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, shortcut: _Shortcut, numbers: Sequence[float], *inputs: Tensor) -> Tensor:
        loss, *gradients = shortcut.run(inputs, numbers)
        ctx.held = [shortcut, numbers, gradients]
        ctx.save_for_backward(*inputs)
        return loss

    @staticmethod
    def backward(ctx: Any, seed: Tensor) -> tuple[Tensor | None, ...]:
        (shortcut, numbers, gradients), inputs = ctx.held, ctx.saved_tensors
        if gradients is None or operators.is_differentiated(seed):

            def the_long_way(aliases: Sequence[Tensor]) -> Tensor:
                call = shortcut.call._replace(numbers=numbers)
                return operators.evaluate(call, shortcut.view(aliases))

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


# `Function.apply` without its Python wrapper, which only serves `torch.func`.
_apply = super(torch.autograd.Function, _Repeated).apply  # type: ignore[misc]
