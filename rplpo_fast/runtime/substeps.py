"""Choosing a frame's substeps, so that its step is stable, accurate and finite.

The count that the start asks for is tried first, while the kernel watches how stiff the frame gets.
That is nearly always enough. If not, counts are raised until one is, or until two of them agree.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import TypeVar

import torch
from torch import Tensor

from rplpo_fast.plans.stiffness import POLE, Outcome
from rplpo_fast.runtime import blow_up
from rplpo_fast.runtime.budget import BUDGET
from rplpo_fast.runtime.frame import Frame, unmapped
from rplpo_fast.runtime.step_rule import MAX_SUBSTEPS, TOLERANCE

R = TypeVar("R")
BROKEN, DRY, DEFICIT, SIZE = map(Outcome._fields.index, ("broken", "dry", "deficit", "size"))
GROWTH = 4  # the most that one try multiplies the count by: an unstable try's peaks mean little
ROUNDINGS = 64  # a difference, or a depth below 0, within this many is none


def first_count(frame: Frame, factors: Sequence[float], turning: float) -> tuple[int, bool]:
    """The count to try, and whether the bound vouches for it. If not, measuring costs less."""
    if (count := frame.rule.count(factors, turning)) <= 4:
        return count, True
    (stable, accurate), least = frame.rule.needs(factors, turning), frame.rule.least(factors)
    if frame.rule.stiffness.secants and stable > GROWTH * least + 64:  # as near a root's zero
        stable = least
    elif count <= min(GROWTH * stable + 4, MAX_SUBSTEPS):
        return count, True
    if max(stable, least) > MAX_SUBSTEPS:
        raise blow_up.too_stiff(frame, factors, max(stable, least))
    return math.ceil(max(stable, least, min(accurate, 5))), False  # no period divides 5 and 10


def settle(
    frame: Frame, attempt: Callable[[int], tuple[R, list[float]]], turning: float, solving: bool
) -> tuple[int, R]:
    """The count, and what `attempt` gives with it. A solver's frames must also stay wet."""
    dry, *factors = frame.rates()
    if dry and solving:
        raise blow_up.dry(frame)
    count, vouched = first_count(frame, factors, turning)
    if budget := BUDGET.get():
        budget.stable = frame.rule.needs(factors, turning).stable
        budget.spend(count)
    peaks = None
    for _ in range(frame.rule.tries * vouched):
        if peaks is not None:
            count = _raised(frame, count, factors, turning, peaks)
            if budget:
                budget.spend(count)
        result, peaks = attempt(count)
        if frame.rule.suffices(count, factors, turning, peaks) and _is_sound(frame, count, peaks):
            return count, _wet(frame, result, peaks, solving)
        del result
    try:
        count = _search(frame, count, factors, turning, peaks)
    except blow_up.BlowUp as error:
        error.first_count = count
        raise
    if budget:
        budget.spend(count)
    result, peaks = attempt(count)
    return count, _wet(frame, result, peaks, solving)


def _wet(frame: Frame, result: R, peaks: Sequence[float], solving: bool) -> R:
    if solving and peaks[DRY]:
        raise blow_up.dried(frame)
    if solving and _is_overdrawn(frame, peaks):
        raise blow_up.negative(frame)
    return result


def _is_overdrawn(frame: Frame, peaks: Sequence[float]) -> bool:
    """Whether a nonnegative field ends below 0 by more than rounding."""
    deficit = peaks[DEFICIT]
    return deficit > 0 and deficit > ROUNDINGS * peaks[SIZE] * torch.finfo(frame.start.dtype).eps


def _is_sound(frame: Frame, count: int, peaks: Sequence[float]) -> bool:
    """Whether finite input gave a finite end, with no jump over a pole and no negative depth."""
    if any(peaks[POLE : POLE + 1]) or (_is_overdrawn(frame, peaks) and _starts_nonnegative(frame)):
        return False
    if not peaks[BROKEN] or not _any(finite := frame.has_finite_input()):
        return True
    return not (
        _all(finite)
        or _any(finite & ~frame.by_sample(frame.step(count)[0]).isfinite().flatten(2).all(2))
    )


def _starts_nonnegative(frame: Frame) -> bool:
    problem, numbers = (
        frame.request.problem,
        dict(zip(frame.request.problem.numbers, frame.numbers, strict=False)),
    )
    start = frame.by_sample(frame.start)
    floors = {
        f: -numbers.get(f"mean{f}", 0) / numbers.get(f"std{f}", 1) for f in problem.nonnegative
    }
    return not any(_any(start[:, :, f] < floor) for f, floor in floors.items())


def _raised(
    frame: Frame, count: int, factors: Sequence[float], turning: float, peaks: Sequence[float]
) -> int:
    """The count to try after one that was too low."""
    wanted = 1.15 * frame.rule.wanted(count, factors, turning, peaks) + frame.rule.spare
    return math.ceil(min(max(wanted, count + 1), GROWTH * count, MAX_SUBSTEPS))


def _search(
    frame: Frame,
    count: int,
    factors: Sequence[float],
    turning: float,
    peaks: Sequence[float] | None,
) -> int:
    """`peaks` are those of `count`, if it has been tried."""
    check_defined = cache(partial(blow_up.check_defined, frame))  # slow, so once, and if in doubt
    if peaks is not None:
        if peaks[BROKEN]:
            check_defined()
        if count == MAX_SUBSTEPS:
            raise blow_up.unresolved(frame, factors, peaks, frame.step(count)[0])
        count = _raised(frame, count, factors, turning, peaks)
    coarser: tuple[int, Tensor] | None = None
    while True:
        if budget := BUDGET.get():
            budget.spend(count)
        end, peaks = frame.step(count)
        if peaks[BROKEN]:
            check_defined()
        sound = _is_sound(frame, count, peaks)
        if sound and coarser and _agree(frame, coarser[1], end):
            return coarser[0]
        if sound and frame.rule.wanted(count, factors, turning, peaks) <= count:
            return count
        if count == MAX_SUBSTEPS:
            raise blow_up.unresolved(frame, factors, peaks, end)
        finer = min(count * (2 if sound else GROWTH), MAX_SUBSTEPS)
        # Stages on both sides of a jump cancel, so two counts can agree on the same false rest.
        comparable = sound and not frame.rule.jumps(count, factors, peaks)
        coarser, count = (count, end) if comparable and finer > 1.2 * count else None, finer


def _agree(frame: Frame, coarse: Tensor, fine: Tensor) -> bool:
    """Whether in each sample and field two ends differ by much less than the frame's change."""
    start, coarse, fine = (
        frame.by_sample(x).double().nan_to_num(0, 0, 0) for x in (frame.start, coarse, fine)
    )
    rounding = (
        ROUNDINGS * torch.finfo(frame.start.dtype).eps * fine.norm(dim=3).amax(2, keepdim=True)
    )
    allowed = torch.maximum(TOLERANCE / 4 * (fine - start).norm(dim=3), rounding / 8)
    return _all((fine - coarse).norm(dim=3) <= allowed)


def _any(flags: Tensor) -> bool:
    return bool(unmapped(flags).any())


def _all(flags: Tensor) -> bool:
    return bool(unmapped(flags).all())
