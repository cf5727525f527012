"""Unknown numbers in the equation, by the likelihood of the filter's forecasts, with intervals."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from torch import Tensor

from rplpo_fast.methods.ensemble.trials import run_trial
from rplpo_fast.methods.ensemble.tuning import Knob, Search

LEAP, MOST_LEAPS = 2**0.5, 16  # a factor, and how many of them a guess may be off
RIDGE = 0.5  # nats a reading: the most between two valleys
STEP, OTHERS_STEP = 0.2, 0.4  # of the differences, in the logarithm
STEEP = 40.0  # nats: a step that costs more reaches beyond where the cost is a parabola
ROUNDS, LONGEST_MOVE = 2, 1.5  # Newton's steps, and the differences that one may span
LARGER, MOST_VALUES = 3, 2**24  # times the members and their localisation, and their most values
PART = 20  # frames, beyond which costs are taken to be independent
BIAS_LEFT = 2 / 3  # as a deviation, in parts of what the larger ensemble removed
LEAST_ERROR = 0.01  # in the logarithm: the bias that localising leaves even without noise
QUANTILE = 1.645  # for 90%


def approach(search: Search, values: list[Tensor]) -> None:
    """Bring numbers near their best values, from guesses that may be far off or of the wrong sign.

    Unmeasured fields start astir. Where short records start with them at rest, a slower equation
    would make up for that, so the model's `spin_up` is left at 0 if that fits better.
    """
    search, model = search.calibrated(), search.model
    for value in values:
        _scan(search, value)
    _close_in(search, values)

    def start_at_rest() -> None:
        model.spin_up.zero_()
        _close_in(search.calibrated(), values)

    if not (search.data.settling or model.presence.any(1).all()):
        search.attempt(start_at_rest)


def _scan(search: Search, value: Tensor) -> None:
    """A speed's cost has a narrow valley below false ones, so all smaller values are tried.

    Larger ones, and those of the other sign, take ever more substeps. They are tried up to a ridge.
    """
    guess, first = value.clone(), search.cost

    def cost_at(count: int, sign: int = 1) -> float:
        search.attempt(partial(value.copy_, guess * sign * LEAP**count))
        return search.latest

    near_zero = [cost_at(-count) for count in range(1, MOST_LEAPS + 1)][-1]
    for sign, start, foot in (1, 1, first), (-1, -MOST_LEAPS, near_zero):
        for count in range(start, MOST_LEAPS + 1):
            cost = cost_at(count, sign)
            if search.best and cost >= max(foot, search.cost + RIDGE * search.readings):
                break


def _close_in(search: Search, values: list[Tensor]) -> None:
    for factor in LEAP, LEAP**0.5, LEAP**0.25:
        for value in values:
            search.walk(knob_of(value), factor)


def knob_of(value: Tensor) -> Knob:
    return Knob(value, -math.inf, math.inf, pace=0.5)


def refine(search: Search, values: list[Tensor]) -> list[tuple[float, float]]:
    """Move the numbers to their likeliest values, and return a 90% interval for each.

    A small, localised ensemble is biased, and the values that suit it can stand in for the
    numbers: less viscosity fits about as well if the flow starts rougher. So Newton's last steps
    move them all together, under a larger ensemble that reaches further. The intervals allow for
    a further bias of the size that this removes.
    """
    rough, count = search.calibrated(), len(values)  # while the filter's own values stay behind
    steps = [_short_enough(rough, value, STEP) for value in values]
    _step(rough, values, steps)
    rough.restart()
    steps = [_short_enough(rough, x, step / 2) for x, step in zip(values, steps, strict=True)]
    _step(rough, values, steps)
    first = np.array([float(value) for value in values])
    with _larger_ensemble(search.model):
        for _ in range(ROUNDS):
            others = [knob for knob in search.knobs(shaping=False) if knob.is_free(OTHERS_STEP)]
            moved = [*values, *(knob.value for knob in others)]
            moves, errors = _step(search, moved, steps + [OTHERS_STEP] * len(others))[:, :count]
            errors = np.hypot(errors, LEAST_ERROR)
            for knob in others:
                knob.turn(1)  # back within its limits
            if (abs(moves) < np.maximum(errors / 2, 0.1 * np.array(steps))).all():
                break
    deviations = np.hypot(errors, BIAS_LEFT * np.log([float(value) for value in values] / first))
    factors = np.exp(np.minimum(QUANTILE * deviations, 50)).tolist()
    ends = [(float(x) / by, float(x) * by) for x, by in zip(values, factors, strict=True)]
    return [(min(pair), max(pair)) for pair in ends]


def _step(search: Search, values: list[Tensor], steps: list[float]) -> np.ndarray:
    """Take one of Newton's steps. Returns the moves and their errors, in the logarithm."""
    found = np.array([[0, np.inf]] * len(values)).T
    pairs = [_either_side(search, *each) for each in zip(values, steps, strict=True)]
    usable = [at for at, pair in enumerate(pairs) if pair is not None]
    if usable and (middle := run_trial(search.model, search.data, None, search.settled)):
        below, above = np.array([pairs[at] for at in usable]).swapaxes(0, 1)
        found[:, usable] = np.array(_newton(below, search.costs(middle), above))
    for value, move, step in zip(values, found[0], steps, strict=True):
        value *= math.exp(step * move.clip(-LONGEST_MOVE, LONGEST_MOVE))
    return found * steps


@contextmanager
def _larger_ensemble(model: Any) -> Iterator[None]:
    """Afterwards all of the filter's own values are as they were."""
    usual, held = model.settings, [value.clone() for value in model.buffers(recurse=False)]
    affordable = max(MOST_VALUES // model.rest.numel(), usual.members)
    model.settings = replace(usual, members=min(LARGER * usual.members, affordable))
    model.localisation *= model.settings.members / usual.members
    try:
        yield
    finally:
        model.settings = usual
        for value, old in zip(model.buffers(recurse=False), held, strict=True):
            value.copy_(old)


def _either_side(search: Search, value: Tensor, step: float) -> list[np.ndarray] | None:
    """Each frame's cost with a value a step lower, and a step higher."""
    held, trials = value.clone(), []
    for sign in (-1, 1):
        value.copy_(held * math.exp(sign * step))
        trials.append(run_trial(search.model, search.data, None, search.settled))
    value.copy_(held)
    costs = [search.costs(trial) for trial in trials if trial]
    return costs if len(costs) == 2 else None


def _short_enough(search: Search, value: Tensor, step: float) -> float:
    """A step that the cost is a parabola over. The value is brought within it on the way."""
    for _ in range(6):
        search.walk(knob_of(value), math.exp(2 * step))
        if search.latest < search.cost + 2 * STEEP:
            break
        step /= 3
    return step


def _newton(below: np.ndarray, middle: np.ndarray, above: np.ndarray) -> tuple[np.ndarray, ...]:
    """The move to the least cost, and its standard error, in steps, from (value, frame) costs.

    Each value's curvature is measured, and their correlations are those of the frames' slopes. The
    errors are a sandwich estimate, which holds when the filter's model of the noise does not.
    """
    slopes = (above - below) / 2
    products = slopes @ slopes.T + 1e-12 * np.eye(len(slopes))
    own = products.diagonal()
    scale = np.sqrt(np.maximum((above + below - 2 * middle).sum(1), own / 4) / own)
    inverse = np.linalg.pinv(products * scale * scale[:, None], hermitian=True)
    count = max(slopes.shape[1] // PART, min(8, slopes.shape[1]))
    parts = np.stack([part.sum(1) for part in np.array_split(slopes, count, 1)], 1)
    sandwich = count * (inverse @ parts).var(1, ddof=1)
    return -inverse @ slopes.sum(1), np.sqrt(np.maximum(sandwich, inverse.diagonal()))
