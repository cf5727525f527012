"""Unknown numbers in the equation, by the likelihood of the filter's forecasts, with intervals."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rplpo_fast.methods.ensemble.trials import Trial, run_trial
from rplpo_fast.methods.ensemble.tuning import Knob, Search

LEAP, MOST_LEAPS = 4.0, 5  # a factor, and how many of them a guess may be off
FLAT = 0.01  # nats a reading: a leap that loses less has not passed the best value
STEP, OTHERS_STEP = 0.2, 0.4  # of the differences, in the logarithm
STEEP = 40.0  # nats: a step that costs more reaches beyond where the cost is a parabola
ROUNDS, LONGEST_MOVE = 2, 1.5  # Newton's steps, and the differences that one may span
LARGER, MOST_VALUES = 3, 2**24  # times the members and their localisation, and their most values
PART = 20  # frames, beyond which costs are taken to be independent
BIAS_LEFT = 2 / 3  # as a deviation, in parts of what the larger ensemble removed
LEAST_ERROR = 0.01  # in the logarithm: the bias that localising leaves even without noise
QUANTILE = 1.645  # for 90%


def approach(search: Search, value: Tensor) -> None:
    """Bring a number near its best value, from a guess that may be far off or of the wrong sign."""
    guess = value.clone()
    for sign, leap in ((1, 1 / LEAP), (1, LEAP), (-1, 1)):
        if not torch.equal(value, guess):
            return
        for count in range(1, 1 + (MOST_LEAPS if sign > 0 else 1)):
            search.attempt(lambda by=sign * leap**count: value.copy_(guess * by))  # type: ignore[misc]
            if search.best and search.latest > search.cost + FLAT * search.readings:
                break


def knob_of(value: Tensor) -> Knob:
    return Knob(value, -math.inf, math.inf, pace=0.5)


def refine(search: Search, values: list[Tensor]) -> list[tuple[float, float]]:
    """Move the numbers to their likeliest values, and return a 90% interval for each.

    A small, localised ensemble is biased, and the values that suit it can stand in for the
    numbers: less viscosity fits about as well if the flow starts rougher. So Newton's last steps
    move them all together, under a larger ensemble that reaches further. The intervals allow for
    a further bias of the size that this removes.
    """
    steps, count = [_short_enough(search, value, STEP) for value in values], len(values)
    _step(search, values, steps)
    search.restart()
    steps = [_short_enough(search, x, step / 2) for x, step in zip(values, steps, strict=True)]
    _step(search, values, steps)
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
    search.restart()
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
        found[:, usable] = np.array(_newton(below, _costs(search, middle), above))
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


def _costs(search: Search, trial: Trial) -> np.ndarray:
    return trial.costs[:, search.data.settling :].ravel()


def _either_side(search: Search, value: Tensor, step: float) -> list[np.ndarray] | None:
    """Each frame's cost with a value a step lower, and a step higher."""
    held, trials = value.clone(), []
    for sign in (-1, 1):
        value.copy_(held * math.exp(sign * step))
        trials.append(run_trial(search.model, search.data, None, search.settled))
    value.copy_(held)
    costs = [_costs(search, trial) for trial in trials if trial]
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
