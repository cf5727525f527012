"""Bringing unknown numbers near their best values, from guesses that may be far off.

Under the first guess of the filter's own values, a false explanation may fit better than the true
one: a frozen flow, say, or offsets in place of a profile. So rivals are tuned before they are
compared.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from rplpo_fast.methods.ensemble.model import EnsembleModel
from rplpo_fast.methods.ensemble.offsets import doubt_offsets, float_offsets, hold_offsets, price
from rplpo_fast.methods.ensemble.trials import Stretches
from rplpo_fast.methods.ensemble.tuning import (
    LEAST_GAIN,
    LONGEST_MEMORY,
    Search,
    has_few_gauges,
)
from rplpo_fast.methods.ensemble.valleys import (
    APART,
    TIE,
    brief_search,
    close_in,
    factor_between,
    find_valleys,
    numbers_of,
)

AMPLE = 10.0  # times the first guess of an inflow: with too little, a frozen flow would fit best
TUNING = 3.0  # the factor by which a rival's noise and errors are moved


class Explanation(NamedTuple):
    """`take` gives the model its `numbers`, and all else that goes with them."""

    cost: float
    numbers: np.ndarray
    has_offsets: bool
    take: Callable[[], None]


def approach(model: EnsembleModel, data: Stretches) -> list[np.ndarray]:
    """Move the numbers, and drop the guesses about the flow that would stand in for them.

    Offsets may be the flow's own profile, so they stay only if none would fit worse. Unmeasured
    fields start astir, though records may start with them at rest, so `spin_up` is left at 0 if
    that fits better.

    Returns other values of the numbers that explain the readings about as well.
    """
    model.inflow_error *= AMPLE
    model.inflow_memory.fill_(LONGEST_MEMORY / 2)
    restore, guesses, ties = model.remember(), numbers_of(model), []
    hold_offsets(model, 0 * model.offset)
    starts, lowest = find_valleys(model, data), numbers_of(model)
    # In one record a wrong number can explain offsets away, but not in several.
    if len(data.t0) == 1 or has_few_gauges(model) or float_offsets(model, data):
        restore()
        doubt_offsets(model, data)
        for rank, start in enumerate(find_valleys(model, data)):
            start()
            is_new = rank == 0 and factor_between(numbers_of(model), lowest) > APART
            if float_offsets(model, data) or is_new:
                starts.append(model.remember())
    starts[0]()
    if len(starts) > 1:
        ties = _choose([_tuned(model, data, start) for start in starts], guesses, data)

    def start_at_rest() -> None:
        model.spin_up.zero_()
        close_in(model, data)

    if not model.presence.any(1).all():
        brief_search(model, data).attempt(start_at_rest)
    return ties


def _tuned(model: EnsembleModel, data: Stretches, start: Callable[[], None]) -> Explanation:
    start()
    search = Search(model, data)
    for knob in search.knobs(shaping=False):
        search.walk(knob, TUNING)
    close_in(model, data)
    search.restart()
    fields = int(model.offset_size.count_nonzero())
    cost = search.cost + LEAST_GAIN * fields * price(data)
    return Explanation(cost, numbers_of(model), fields > 0, model.remember())


def _choose(found: list[Explanation], guesses: np.ndarray, data: Stretches) -> list[np.ndarray]:
    """Take the best. Of valleys that tie, take that nearest the guesses, and return the others."""
    found = sorted(found, key=lambda each: each.cost)
    tied = [each for each in found if each.cost <= found[0].cost + TIE * data.scored]
    tied = [each for each in tied if found[0].has_offsets or not each.has_offsets]
    nearest = min((each.numbers for each in tied), key=partial(factor_between, guesses))
    next(each for each in tied if factor_between(each.numbers, nearest) <= APART).take()
    return [each.numbers for each in tied if factor_between(each.numbers, nearest) > APART]
