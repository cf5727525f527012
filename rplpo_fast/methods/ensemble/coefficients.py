"""Unknown numbers in the equation, by the likelihood of the filter's forecasts, with intervals."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from rplpo_fast.methods.ensemble.offsets import doubt_offsets, review_offsets
from rplpo_fast.methods.ensemble.trials import run_trial
from rplpo_fast.methods.ensemble.tuning import Knob, Search, has_few_gauges
from rplpo_fast.methods.ensemble.valleys import knob_of

STEP, OTHERS_STEP = 0.2, 0.4  # of the differences, in parts of a value
STEEP = 40.0  # nats: a step that costs more reaches beyond where the cost is a parabola
FLAT = 1.0  # and one that costs less is lost in the cost's roughness
MOST_CHANGES = 6  # of a step, by a factor of 3
FIRST_ROUNDS, LAST_ROUNDS = 8, 2  # the most of Newton's steps, in the usual and the larger ensemble
LONGEST_MOVE = 1.5  # the differences that one of those may span
PART = 20  # frames, beyond which costs are taken to be independent
RESOLVED = 1e-4  # the least eigenvalue of the slopes' correlations that differences can measure
BIAS_LEFT = 2 / 3  # as a deviation, in parts of what the larger ensemble removed
LEAST_ERROR = 0.01  # of a value: the bias that localising leaves even without noise
CLEAR = 5.0  # standard errors
QUANTILE = 1.645  # for 90%


class Optimum(NamedTuple):
    """Where Newton's step aims each number, and that aim's standard error."""

    aims: np.ndarray
    errors: np.ndarray
    reached: bool


def refine(search: Search, values: list[Tensor]) -> np.ndarray:
    """Move the numbers to their likeliest values. Returns (number, end) of 90% intervals."""
    model, ends = search.model, []
    held = not (model.offset_size.any() or search.settled)
    if held and has_few_gauges(model):  # whose offsets a wrong number can explain away
        restore = model.remember()
        ends += _likeliest(search, values, doubts=True)
        restore()
    ends += _likeliest(search, values, doubts=held and bool(model.offset.any()))
    search.restart()
    review_offsets(search)
    return np.transpose(ends)


def _likeliest(search: Search, values: list[Tensor], doubts: bool) -> list[np.ndarray]:
    """Move the numbers, and return their intervals' ends. If it `doubts`, any offsets may be.

    A small, localised ensemble is biased, and the values that suit it can stand in for the
    numbers: less viscosity fits about as well if the flow starts rougher. So Newton's last steps
    move them all together, under a larger ensemble that reaches further. The intervals allow for
    a further bias of the size that this removes, and for any way that is left to go.
    """
    with _own_values_kept(search.model):
        if doubts:
            doubt_offsets(search.model, search.data)
            search = Search(search.model, search.data.thinned())
        numbers = _descend(search.calibrated(), values)  # while the filter's own values stay behind
        first = _floats(values)
        _enlarge_ensemble(search.model)
        for _ in range(LAST_ROUNDS):
            others = [knob for knob in search.knobs(shaping=False) if knob.is_free(OTHERS_STEP)]
            optimum = _step(search, numbers, [k._replace(pace=OTHERS_STEP) for k in others])
            if optimum.reached:
                break
    found = _floats(values)
    margins = QUANTILE * np.hypot(optimum.errors, BIAS_LEFT * (found - first))
    return [np.fmin(found, optimum.aims) - margins, np.fmax(found, optimum.aims) + margins]


def _descend(search: Search, values: list[Tensor]) -> list[Knob]:
    """Take Newton's steps in the numbers alone. Returns the knobs of the last differences."""
    steps = [STEP] * len(values)
    for done in range(FIRST_ROUNDS):
        steps = [_suited(search, *each) for each in zip(values, steps, strict=True)]
        numbers = list(map(_linear_knob, values, steps))
        before = _floats(values)
        if _step(search, numbers, []).reached and done:
            break
        steps = [step / (1 if done else 2) for step in steps]
        search.restart()
        _carry_on(search, values, _floats(values) - before)
    return numbers


def _carry_on(search: Search, values: list[Tensor], moves: np.ndarray) -> None:
    """Double a move for as long as that gains, since a valley may be many differences long."""

    def move() -> None:
        for value, size in zip(values, moves, strict=True):
            value += size

    while (abs(moves) < abs(_floats(values))).all() and search.attempt(move):
        moves = 2 * moves


def _linear_knob(value: Tensor, step: float) -> Knob:
    """Its differences, unlike a factor's, can span 0."""
    return Knob(value, -math.inf, math.inf, step * abs(float(value)), additive=True)


def _suited(search: Search, value: Tensor, step: float) -> float:
    """A step that the cost is a clear parabola over. The value is brought within it on the way."""
    for _ in range(MOST_CHANGES):
        search.walk(knob_of(value), math.exp(2 * min(step, STEP)))
        sides = _either_side(search, _linear_knob(value, step))
        if sides is None or search.best is None:
            rise = math.inf
        else:
            rise = (sides.mean(0) - search.costs(search.best)).sum()
        if FLAT < rise < STEEP:
            break
        step *= 3 if rise <= FLAT else 1 / 3
    return step


def _step(search: Search, numbers: list[Knob], others: list[Knob]) -> Optimum:
    """Take one of Newton's steps. Only clear evidence changes a sign, such as a viscosity's."""
    knobs, before = numbers + others, _floats([knob.value for knob in numbers])
    moves, errors = np.zeros(len(knobs)), np.full(len(knobs), np.inf)
    pairs = [_either_side(search, knob) for knob in knobs]
    usable = [at for at, pair in enumerate(pairs) if pair is not None]
    if usable and (middle := run_trial(search.model, search.data, None, search.settled)):
        below, above = np.array([pairs[at] for at in usable]).swapaxes(0, 1)
        moves[usable], errors[usable] = _newton(below, search.costs(middle), above)
    for knob, move in zip(knobs, moves, strict=True):
        knob.turn(math.exp(move.clip(-LONGEST_MOVE, LONGEST_MOVE)))
    widths = np.array([knob.pace for knob in numbers])
    moves, errors = (widths * part[: len(numbers)] for part in (moves, errors))
    errors = np.hypot(errors, LEAST_ERROR * before)
    for knob, old, aim, error in zip(numbers, before, before + moves, errors, strict=True):
        if float(knob.value) / old < 1 / 3 and abs(aim) < CLEAR * error:
            knob.value.fill_(old / 3)
    reached = (abs(moves) < np.maximum(errors / 2, widths / 10)).all()
    return Optimum(before + moves, errors, bool(reached))


def _floats(values: list[Tensor]) -> np.ndarray:
    return np.array([float(value) for value in values])


@contextmanager
def _own_values_kept(model: Any) -> Iterator[None]:
    usual, held = model.settings, [value.clone() for value in model.buffers(recurse=False)]
    try:
        yield
    finally:
        model.settings = usual
        for value, old in zip(model.buffers(recurse=False), held, strict=True):
            value.copy_(old)


def _enlarge_ensemble(model: Any) -> None:
    usual, members = model.settings.members, model.most_members()
    model.settings = replace(model.settings, members=members)
    model.localisation *= members / usual


def _either_side(search: Search, knob: Knob) -> np.ndarray | None:
    """Each frame's cost with a knob a step lower, and a step higher."""
    held, trials = knob.value.clone(), []
    for sign in (-1, 1):
        knob.turn(math.exp(sign))
        trials.append(run_trial(search.model, search.data, None, search.settled))
        knob.value.copy_(held)
    costs = [search.costs(trial) for trial in trials if trial]
    return np.array(costs) if len(costs) == 2 else None


def _newton(below: np.ndarray, middle: np.ndarray, above: np.ndarray) -> tuple[np.ndarray, ...]:
    """The move to the least cost, and its standard error, in steps, from (value, frame) costs.

    Each value's curvature is measured, and their correlations are those of the frames' slopes. The
    errors are a sandwich estimate, which holds when the filter's model of the noise does not. They
    are infinite for values that have no effect, or that make up for each other.
    """
    slopes = (above - below) / 2
    own = (slopes**2).sum(1) + 1e-12
    scale = np.sqrt(np.maximum((above + below - 2 * middle).sum(1), own / 4))
    sizes, directions = np.linalg.eigh(slopes @ slopes.T / np.sqrt(own * own[:, None]))
    seen = sizes > RESOLVED
    scaled = directions[:, seen] / scale[:, None]
    inverse = scaled / sizes[seen] @ scaled.T
    count = max(slopes.shape[1] // PART, min(8, slopes.shape[1]))
    parts = np.stack([part.sum(1) for part in np.array_split(slopes, count, 1)], 1)
    sandwich = count * (inverse @ parts).var(1, ddof=1)
    errors = np.sqrt(np.maximum(sandwich, inverse.diagonal()))
    unseen = (directions[:, ~seen] ** 2).sum(1) > 0.01
    return -inverse @ slopes.sum(1), np.where(unseen, np.inf, errors)
