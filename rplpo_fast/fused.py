"""Running a call on a fused back end, forwards and backwards. Autograd is not involved here."""

from collections.abc import Sequence
from functools import cache
from itertools import groupby
from typing import NamedTuple

from torch import Tensor

from rplpo_fast import backends
from rplpo_fast.backends.launch import Launch, empty_state
from rplpo_fast.plans import Variant, plan
from rplpo_fast.problem import Call, Problem
from rplpo_fast.projection import inverse_symbol, spacing_of
from rplpo_fast.stencil.program import Program
from rplpo_fast.substeps import stable_count

Gradients = list[Tensor | None]  # one for each of a call's tensors


class Result(NamedTuple):
    value: Tensor
    substeps: list[int]  # of each frame
    gradients: Gradients | None = None  # a scalar loss gets them in the same kernel


def forward(call: Call, tensors: Sequence[Tensor], needs: Sequence[bool]) -> Result:
    if call.form in ("step", "rollout"):
        return _roll_out(call, tensors)
    run = _Run(call, tensors, needs if call.head == "all" else ())
    substeps = call.substeps or run.stable_substeps()
    if call.head == "field":
        run.arrays["output"] = output = empty_value(call, tensors[0])
        run(substeps)
        return Result(output, [substeps])
    totals, fields = run(substeps), len(call.problem.fields)
    if call.head == "each":
        return Result(totals.view(run.batch, -1, fields).sum(1), [substeps])
    loss = (totals if totals.shape[2] == fields else totals[..., :fields]).sum()
    return Result(loss, [substeps], run.gradients(totals) if run.wanted else None)


def backward(
    call: Call, tensors: Sequence[Tensor], needs: Sequence[bool], result: Result, seed: Tensor
) -> Gradients:
    """The gradients of `sum(seed * result.value)`; for a scalar loss, those of the loss."""
    if call.form in ("step", "rollout"):
        return _roll_back(call, tensors, needs, result, seed)
    run = _Run(call, tensors, needs)
    run.arrays["seed"] = seed[(..., *[None] * call.problem.ndim)] if call.head == "each" else seed
    return run.gradients(run(result.substeps[0]))


def stable_substeps(call: Call, tensors: Sequence[Tensor]) -> int:
    return _Run(call, tensors, ()).stable_substeps()


def source(call: Call, tensors: Sequence[Tensor], needs: Sequence[bool]) -> str:
    run = _Run(call, tensors, needs)
    run.arrays["output"] = empty_value(call, tensors[0])
    return backends.load(call.backend).source(run.program, run.launch(call.substeps or 1))


def empty_value(call: Call, state: Tensor) -> Tensor:
    """An uninitialised result of `call`, whose first tensor is `state`."""
    if call.head != "field":
        return state.new_empty(
            (len(state), len(call.problem.fields)) if call.head == "each" else ()
        )
    shape = list(state.shape)
    if call.form == "trajectory":
        shape[1] -= 1
    elif call.form == "rollout":
        shape.insert(1, call.steps + 1)
    return empty_state(state, call.problem.ndim, shape)


def _roll_out(call: Call, tensors: Sequence[Tensor]) -> Result:
    run, value = _Run(call, tensors, ()), empty_value(call, tensors[0])
    if call.form == "step":
        run.arrays["after"] = value
        substeps = call.substeps or run.stable_substeps()
        run(substeps)
        return Result(value, [substeps])
    value[:, 0] = tensors[0]
    counts: list[int] = []
    run.frames = call.steps if call.substeps else 1  # "auto" looks at every frame: peaks can grow
    while (t := len(counts)) < call.steps:
        run.arrays.update(before=value[:, t:], after=value[:, t + 1 :])
        counts += [call.substeps or run.stable_substeps()] * run.frames
        run(counts[-1])
    return Result(value, counts)


def _roll_back(
    call: Call, tensors: Sequence[Tensor], needs: Sequence[bool], result: Result, seed: Tensor
) -> Gradients:
    """One launch for each stretch of frames with the same number of substeps, the last first."""
    carry, end = tensors[0].new_zeros(call.problem.shape[-1]), len(result.substeps)
    carry = carry.expand(tensors[0].shape)
    total: Gradients = [None] * len(tensors)
    for substeps, stretch in groupby(reversed(result.substeps)):
        run = _Run(call, tensors, (True, *needs[1:]))
        run.frames = len(list(stretch))
        end -= run.frames
        run.arrays.update(carry=carry, seed=seed)
        if call.form == "rollout":
            run.arrays.update(before=result.value[:, end:], seed=seed[:, end + 1 :])
        gradients = run.gradients(run(substeps))
        carry = run.arrays["grad_before"]
        total = [
            g if s is None or g is None else s + g for s, g in zip(total, gradients, strict=True)
        ]
        total[0] = None
    if needs[0]:
        total[0] = carry.add_(seed[:, 0]) if call.form == "rollout" else carry
    return total


@cache
def prepare(
    problem: Problem, form: str, head: str, kinds: str, weighted: bool, needs: tuple[bool, ...]
) -> tuple[list[str], frozenset[str], Program]:
    """The array name of each of a call's tensors, those that get a gradient, and the program."""
    names = ["before", *["after"] * (form == "pair"), *["weight"] * weighted]
    names += [c.data for c, kind in zip(problem.coefficients, kinds, strict=True) if kind != "n"]
    wanted = {name for name, needed in zip(names, needs, strict=False) if needed}
    if form == "trajectory" and "before" in wanted:
        wanted.add("after")
    form = {"trajectory": "pair", "step": "rollout"}.get(form, form)
    variant = Variant(form, head, kinds, weighted, frozenset(wanted))
    return names, variant.gradients, plan(problem, variant)


def rates_program(call: Call) -> Program:
    return prepare(call.problem, "rates", "field", call.kinds, False, ())[2]


class _Run:
    """A call's tensors as a program's arrays."""

    def __init__(self, call: Call, tensors: Sequence[Tensor], needs: Sequence[bool]) -> None:
        self.call, self.tensors = call, tensors
        self.names, self.wanted, self.program = prepare(*call[:1], *call[2:6], tuple(needs))
        self.arrays = arrays = {
            n: t.resolve_neg() for n, t in zip(self.names, tensors, strict=True)
        }
        state, ndim = arrays["before"], call.problem.ndim
        self.batch, self.times, self.frames = state.shape[0], 1, 1
        if call.form == "trajectory":
            arrays.update(before=state[:, :-1], after=state[:, 1:])
            if call.problem.tableau:
                self.times = state.shape[1] - 1
            else:
                self.frames = state.shape[1] - 1
        elif state.dim() == ndim + 3:
            self.times = state.shape[1]
        if call.problem.velocity_axes:
            arrays["inverse_symbol"] = inverse_symbol(call.problem, spacing_of(call), state.dtype)
        for name in self.wanted:
            if name in ("before", "after"):
                arrays["grad_" + name] = self._state_gradient(name)
            elif "grad_" + name in self.program.arrays:
                shape = (self.batch, self.times, 1, *call.problem.shape)
                arrays["grad_" + name] = state.new_empty(shape)

    def _state_gradient(self, name: str) -> Tensor:
        problem, state = self.call.problem, self.arrays[name]
        if self.call.form != "trajectory" or (name == "after" and problem.tableau):
            return empty_state(state, problem.ndim)
        if "grad_frames" not in self.arrays:
            frames = self.tensors[0]
            self.arrays["grad_frames"] = empty_state(frames, problem.ndim)
        whole = self.arrays["grad_frames"]
        return whole[:, :-1] if name == "before" else whole[:, 1:]

    def launch(self, substeps: int) -> Launch:
        numbers = (*self.call.numbers, substeps)
        return Launch(self.arrays, numbers, self.batch, self.times, self.frames, substeps)

    def __call__(self, substeps: int) -> Tensor:
        return backends.load(self.call.backend).run(self.program, self.launch(substeps))

    def stable_substeps(self) -> int:
        totals = backends.load(self.call.backend).run(rates_program(self.call), self.launch(1))
        return stable_count(self.call, totals.amax((0, 1)).tolist())

    def gradients(self, totals: Tensor) -> Gradients:
        gradients: Gradients = []
        slot = len(self.call.problem.fields)
        for name, tensor in zip(self.names, self.tensors, strict=True):
            gradient = self.arrays.get("grad_" + name)
            if name in self.wanted and name not in ("before", "after"):
                if gradient is None:
                    by_sample = totals[..., slot].reshape(self.batch, -1).sum(1)
                    gradient = by_sample[(..., *[None] * self.call.problem.ndim)]
                    slot += 1
                elif tensor.dim() < gradient.dim():
                    gradient = gradient.sum((1, 2)) if self.times > 1 else gradient[:, 0, 0]
                gradient = gradient.sum_to_size(tensor.shape)
            gradients.append(gradient)
        if "grad_frames" in self.arrays:
            gradients[0] = whole = self.arrays["grad_frames"]
            if self.call.problem.tableau:  # pairs run apart, and each frame is in two of them
                whole[:, -1] = 0
                whole[:, 1:] += self.arrays["grad_after"]
        return gradients
