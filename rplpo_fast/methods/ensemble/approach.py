"""Bringing unknown numbers near their best values, from guesses that may be far off."""

import math
from functools import partial

from torch import Tensor

from rplpo_fast.methods.ensemble.offsets import doubt_offsets, float_offsets, hold_offsets
from rplpo_fast.methods.ensemble.tuning import Knob, Search, has_few_gauges

LEAP, MOST_LEAPS = 2**0.5, 16  # a factor, and how many of them a guess may be off
RIDGE = 0.5  # nats a reading: the most between two valleys
AMPLE = 10.0  # times the first guess of an inflow: with too little, a frozen flow would fit best
MOST_SCANS = 3  # of each number, whose valley may show only once the others are near theirs


def approach(search: Search, values: list[Tensor]) -> None:
    """Move the numbers, and drop the guesses about the flow that would stand in for them.

    The model's offsets may be the flow's own mean profile, so they are 0 unless floating ones fit
    better. Unmeasured fields start astir, though records may start with them at rest, so `spin_up`
    is left at 0 if that fits better.
    """
    model, guesses = search.model, [value.clone() for value in values]
    model.inflow_error *= AMPLE
    guessed = model.offset.clone()
    hold_offsets(model, 0 * guessed)
    search = search.calibrated()
    _find(search, values, guesses)

    def find_with_offsets() -> bool:
        if not (float_offsets(model, search.data) or has_few_gauges(model)):
            return False  # though among a few, a wrong number may have explained them away
        hold_offsets(model, guessed)
        doubt_offsets(model, search.data)
        _find(floating := search.calibrated(), values, guesses)
        return float_offsets(model, search.data, floating.best)

    search.attempt(find_with_offsets)

    def start_at_rest() -> None:
        model.spin_up.zero_()
        _close_in(search.calibrated(), values)

    if not model.presence.any(1).all():
        search.attempt(start_at_rest)


def knob_of(value: Tensor) -> Knob:
    return Knob(value, -math.inf, math.inf, pace=0.5)


def _find(search: Search, values: list[Tensor], guesses: list[Tensor]) -> None:
    """Scan each number, and several also together: a nearly steady flow shows only their ratios.

    Several keep their signs at first, or a diffusivity below 0 would make up for a growth rate.
    """
    several = len(values) > 1
    for done in range(MOST_SCANS if several else 1):
        before, signs = search.cost, [1, -1] if done or not several else [1]
        for value, guess in zip(values, guesses, strict=True):
            _scan(search, [value], [guess], signs)
        if several:
            _scan(search, values, [value.clone() for value in values], [1])
        settled = done and search.cost == before
        _close_in(search, values)
        if settled:
            break


def _scan(search: Search, values: list[Tensor], starts: list[Tensor], signs: list[int]) -> None:
    """A speed's cost has a narrow valley below false ones, so all smaller values are tried.

    Larger ones, and those of the other sign, take ever more substeps. They are tried up to a ridge.
    """

    def cost_at(count: int, sign: int = 1) -> float:
        search.attempt(partial(_set, values, [start * sign * LEAP**count for start in starts]))
        return search.latest

    at_start, *_, near_zero = (cost_at(-count) for count in range(MOST_LEAPS + 1))
    for sign in signs:
        first, last = (1, at_start) if sign > 0 else (-MOST_LEAPS, near_zero)
        for count in range(first, MOST_LEAPS + 1):
            cost = cost_at(count, sign)
            if search.best and cost >= max(last, search.cost + RIDGE * search.readings):
                break
            last = cost


def _close_in(search: Search, values: list[Tensor]) -> None:
    for factor in LEAP, LEAP**0.5, LEAP**0.25:
        for value in values:
            search.walk(knob_of(value), factor)


def _set(values: list[Tensor], news: list[Tensor]) -> None:
    for value, new in zip(values, news, strict=True):
        value.copy_(new)
