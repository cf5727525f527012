"""Saying why a frame has no finite step, and what would give it one."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from rplpo_fast.pde.schemes import SCHEMES
from rplpo_fast.plans.discretise import undiagonalised
from rplpo_fast.plans.stiffness import Outcome
from rplpo_fast.plans.tasks import Rollout, Step
from rplpo_fast.runtime.frame import Frame, unmapped
from rplpo_fast.runtime.interpreted import Interpreted
from rplpo_fast.runtime.step_rule import HUGE, MAX_SUBSTEPS, step_rule

THIN = 1e-2  # of the greatest depth
OUTLIER = 1e3  # times the size of nearly all other values
ROUGH = 1.0  # a jump's second difference is as large as its first
FLOOD = "rf.equations.flood captures shocks and dry land"


class BlowUp(ValueError):
    """With `substeps="auto"`, finite input has no finite, accurate step.

    The message names the frame, the likely cause and what to change. The causes are "shock",
    "dry cell", "stiffness", "blow-up" and "undefined".

    Attributes:
        frame: the one that the step starts from.
        cause: one of those five.

    Examples:
        >>> import torch
        >>> import rplpo_fast as rf
        >>> solver = rf.Solver(rf.equation(lambda u: u**2), rf.Grid(4, 1.0, "wall"), dt=0.4)
        >>> try:
        ...     solver.rollout(torch.ones(1, 1, 4), 5)  # u = 1 / (1 - t)
        ... except rf.BlowUp as error:
        ...     print(error.frame, error.cause)
        2 blow-up
    """

    first_count = 0  # the substeps that the frame's start asked for, if that many were allowed

    def __init__(self, message: str, frame: int = 0, cause: str = "blow-up") -> None:
        super().__init__(message)
        self.frame, self.cause = frame, cause

    def after(self, elapsed: int) -> "BlowUp":
        """The same error, with its frame counted from `elapsed` frames earlier."""
        frame = self.frame + elapsed
        message = str(self).replace(f"from frame {self.frame} ", f"from frame {frame} ", 1)
        return BlowUp(message, frame, self.cause)


def _error(frame: Frame, culprits: Tensor, cause: str, text: str) -> BlowUp:
    """`culprits` is largest at the (batch, time) to name."""
    sample, time = divmod(
        int(unmapped(culprits).double().argmax()) % culprits.numel(), culprits.shape[1]
    )
    name, at = frame.request.problem.name, frame.elapsed + time
    return BlowUp(f"{name} cannot be stepped from frame {at} of sample {sample}: {text}", at, cause)


def _interpreted(frame: Frame) -> Interpreted:
    return Interpreted(frame.request, [x.detach() for x in frame.tensors], frame.numbers)


def _physical(frame: Frame, state: Tensor) -> Tensor:
    """(batch, time, field, *grid)."""
    plain = _interpreted(frame)
    return plain.physical(plain.lift(state))


def _without_steps(frame: Frame) -> str:
    solving = isinstance(frame.request.task, Step | Rollout)
    return (
        "" if solving else '. A loss with scheme="crank_nicolson" takes no steps, and stays finite'
    )


def check_defined(frame: Frame) -> None:
    plain = _interpreted(frame)
    slope = plain.tendency(_physical(frame, frame.start), plain.time(frame.elapsed))
    undefined = frame.has_finite_input() & ~slope.isfinite().flatten(2).all(2)
    if unmapped(undefined).any():
        text = (
            "its tendency there is not finite, as when a root or a logarithm meets a negative "
            "value, a divisor is 0 or a term overflows. Guard the argument, as in "
            "rf.sqrt(rf.maximum(u, 0))"
        )
        raise _error(frame, undefined, "undefined", text)


def _depths(frame: Frame) -> Tensor:
    problem = frame.request.problem
    return _physical(frame, frame.start)[:, :, list(problem.positive)].flatten(2)


def _named(frame: Frame, fields: Sequence[int]) -> str:
    return " or ".join(frame.request.problem.field_names[f] for f in fields)


def _for_water(frame: Frame) -> str:
    return f"; {FLOOD}" if "shallow_water" in frame.request.problem.name else ""


def dry(frame: Frame) -> BlowUp:
    return _shallowest(frame, "dry cell", "it has a dry cell", _without_steps(frame))


def _shallowest(frame: Frame, cause: str, what: str, remedy: str = "") -> BlowUp:
    names = _named(frame, frame.request.problem.positive)
    text = f"{what}, where {names} is 0 or nearly so and the equation does not hold"
    depths = _depths(frame).nan_to_num(HUGE).amin(2)
    return _error(frame, -depths, cause, text + _for_water(frame) + remedy)


def dried(frame: Frame) -> BlowUp:
    """For a frame that began wet."""
    state = _physical(frame, frame.start)[:, :, list(frame.request.problem.positive)]
    bends, rises = (
        sum(
            state.diff(n, dim).abs().flatten(2).amax(2)
            for dim in range(3, state.dim())
            if state.shape[dim] > 2
        )
        for n in (2, 1)
    )
    if isinstance(bends, Tensor) and unmapped(bends >= ROUGH * rises).any():
        return _shallowest(frame, "shock", "a shock has rung until it left a dry cell")
    return _shallowest(frame, "dry cell", "it runs into a dry cell")


def negative(frame: Frame) -> BlowUp:
    fields = list(frame.request.problem.nonnegative)
    least = _physical(frame, frame.start)[:, :, fields].flatten(2).nan_to_num(0).amin(2)
    text = (
        f"{_named(frame, fields)} starts as low as {float(unmapped(least).min()):.3g}, and must "
        f"not be negative. Dry land is 0, as (level - bed).clamp(min=0) gives"
    )
    return _error(frame, -least, "dry cell", text)


def _is_thin(frame: Frame) -> bool:
    depths = _depths(frame)
    return bool(depths.numel() and unmapped(depths.amin(2) <= THIN * depths.amax(2)).any())


def too_stiff(frame: Frame, factors: Sequence[float], needed: float) -> BlowUp:
    sizes = frame.by_sample(frame.start).abs().nan_to_num(0, 0)
    if frame.elapsed:
        return unresolved(frame, factors, (), frame.start)
    if _is_thin(frame):
        return dry(frame)
    text = f"it is too stiff, and needs {needed:.3g} substeps where the limit is {MAX_SUBSTEPS:,}. "
    largest, usual = float(unmapped(sizes).max()), float(unmapped(sizes).flatten().median())
    if largest > OUTLIER * usual > 0:
        text += f"If values as large as {largest:.3g} stand for missing data, make them NaN. "
    if _is_linearly_stiff(frame):
        text += 'Use scheme="etdrk2" or "etdrk4", which take its linear terms exactly'
    else:
        text += (
            f"Use frames that are at most {frame.numbers[0] * MAX_SUBSTEPS / needed / 2:.2g} apart"
        )
    return _error(frame, sizes.flatten(2).amax(2), "stiffness", text)


def _is_linearly_stiff(frame: Frame) -> bool:
    request = frame.request
    request = request._replace(problem=request.problem.but(scheme=SCHEMES["etdrk2"])).resolved()
    if frame.rule.exponential or undiagonalised(request.problem):
        return False
    plain = Interpreted(request, frame.tensors, frame.numbers)
    factors = plain.rates(_physical(frame, frame.start), frame.elapsed)[1:]
    rule = step_rule(request.problem, frame.numbers)
    return rule.needs(factors, 0).stable < MAX_SUBSTEPS / 10


def unresolved(
    frame: Frame, factors: Sequence[float], peaks: Sequence[float], end: Tensor
) -> BlowUp:
    """No count gave a step that could be trusted. The terms that grew most say why."""
    if _is_thin(frame) and not frame.elapsed:
        return dry(frame)
    rule = frame.rule
    grown = np.minimum(rule.grown(factors, peaks), HUGE) * np.isin(
        range(len(factors)), rule.stiffness.moving
    )
    local, transport, total = (
        (gains @ grown).sum() for gains in (rule.local, rule.transport, rule.gains[0])
    )
    culprits = (
        frame.by_sample(end)
        .abs()
        .nan_to_num(np.inf)
        .flatten(2)
        .amax(2)
        .where(frame.has_finite_input(), 0)
    )
    if peaks and (outcome := Outcome.among(peaks)).deficit and not outcome.broken:
        names = _named(frame, frame.request.problem.nonnegative)
        text = (
            f"a sink takes {names} below 0. Make it fade as a cell empties, as in "
            f"rate * rf.minimum({names} / 1e-3, 1)"
        )
        return _error(frame, -frame.by_sample(end).flatten(2).amin(2), "dry cell", text)
    if peaks and not Outcome.among(peaks).broken and rule.jumps(MAX_SUBSTEPS, factors, peaks):
        text = (
            "a source jumps back and forth, as dry friction does at rest. Smooth its switch, as "
            "with rf.tanh(u / small) for rf.sign(u)"
        )
        return _error(frame, culprits, "stiffness", text + _without_steps(frame))
    if transport > max(local, total - local - transport) / 4:
        remedy = _for_water(frame) or "; add viscosity, or write it with rf.conservation_law"
        text = f"a shock has probably formed, which central differences cannot hold{remedy}"
        return _error(frame, culprits, "shock", text + _without_steps(frame))
    if total > 2 * local:
        text = (
            f"it grows too stiff for {MAX_SUBSTEPS:,} substeps within the frame, or diffuses "
            f"backwards. If its diffusivity stays positive, use a smaller dt"
        )
        return _error(frame, culprits, "stiffness", text + _without_steps(frame))
    text = (
        f"even with {MAX_SUBSTEPS:,} substeps the solution leaves the range in which it is finite, "
        f"so this is probably a true blow-up. Check the signs of its terms and coefficients"
    )
    return _error(frame, culprits, "blow-up", text + _without_steps(frame))
