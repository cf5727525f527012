"""Scanning unknown numbers for the valleys of the cost."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.signal import find_peaks
from torch import Tensor

from rplpo_fast.data.derived_solvers import extended
from rplpo_fast.methods.ensemble.model import EnsembleModel
from rplpo_fast.methods.ensemble.trials import Stretches
from rplpo_fast.methods.ensemble.tuning import (
    Knob,
    Search,
)

LEAP, MOST_LEAPS = 2**0.5, 16  # a factor, and how many of them a guess may be off
# The next four are in nats a reading.
RIDGE = 2.0  # a scan ends so far above its best, as no valley lies behind a higher ridge
RISE = 0.1  # or so far, where it has come to take many substeps
DIP = 0.02  # the least depth of a valley
TIE = 0.2  # a smaller lead may be due only to better values of the noise
APART = 2.0  # a factor between two valleys
MOST_SCANS = 3  # of each number, whose valley may show only once the others are near theirs
SCANNED = 60  # frames, which show a valley. Telling a false one takes gauges withheld for longer


class Dip(NamedTuple):
    """A valley of a scan, and how far it lies below the ridges beside it."""

    depth: float
    cost: float
    numbers: np.ndarray


def knob_of(value: Tensor) -> Knob:
    return Knob(value, -math.inf, math.inf, pace=0.5)


def numbers_of(model: EnsembleModel) -> np.ndarray:
    return np.array([float(value) for value in model.unknown_numbers().values()])


def find_valleys(model: EnsembleModel, data: Stretches) -> list[Callable[[], None]]:
    """Leave the model in the lowest valley. Returns functions that put it there, and in rivals.

    Each number is scanned, and several also together: a nearly steady flow shows only their ratios.
    Several keep their signs at first, or a diffusivity below 0 would make up for a growth rate.
    """
    values: list[Tensor] = [*model.unknown_numbers().values()]
    several, guesses = len(values) > 1, [value.clone() for value in values]
    dips = []
    for done in range(MOST_SCANS if several else 1):
        search = brief_search(model, data)
        before, signs = search.cost, [1, -1] if done or not several else [1]
        for value, guess in zip(values, guesses, strict=True):
            dips += _scan(search, [value], [guess], signs)
        if several:
            dips += _scan(search, values, [value.clone() for value in values], [1])
        close_in(model, data)
        if done and search.cost == before:
            break
    valleys = [model.remember()]
    for numbers in _rivals(dips, numbers_of(model), search, np.array(list(map(float, guesses)))):
        valleys[0]()
        for value, number in zip(values, numbers, strict=True):
            value.fill_(number)
        close_in(model, data)
        valleys.append(model.remember())
    valleys[0]()
    return valleys


def _rivals(
    dips: list[Dip], found: np.ndarray, search: Search, guesses: np.ndarray
) -> Iterator[np.ndarray]:
    """The numbers of the deepest other valley, and of the one that is nearest the guesses."""
    dips = [dip for dip in dips if dip.cost < search.cost + 2 * TIE * search.data.scored]
    for rank in (lambda dip: -dip.depth), (lambda dip: factor_between(dip.numbers, guesses)):
        if dips := [dip for dip in dips if factor_between(dip.numbers, found) > APART]:
            yield (found := min(dips, key=rank).numbers)


def _scan(
    search: Search, values: list[Tensor], starts: list[Tensor], signs: list[int]
) -> list[Dip]:
    """A speed's cost has a narrow valley below false ones, so all smaller values are tried.

    Larger ones, and those of the other sign, take ever more substeps. They are tried up to a ridge.
    """
    model, tried = search.model, {}

    @contextmanager
    def scaled(factor: float) -> Iterator[None]:
        restore = model.remember()
        _set(values, [start * factor for start in starts])
        yield
        restore()

    def cost_at(factor: float) -> float:
        search.attempt(partial(_set, values, [start * factor for start in starts]))
        with scaled(factor):
            tried[factor] = search.latest, numbers_of(model)
        return search.latest

    def ridge_at(factor: float) -> float:
        """No wave that readings could follow crosses the grid in a frame."""
        clock = {"t0": search.data.t0[0]} if model.solver.driven else {}
        with scaled(factor):
            substeps = extended(model.solver).stable_substeps(model.rest[None], **clock)
        ridge = RIDGE if factor > 0 else RIDGE / 4  # a negative viscosity blows up only slowly
        return (ridge if substeps < max(model.rest.shape[1:]) else RISE) * search.data.scored

    at_start, *_, near_zero = (cost_at(LEAP**-count) for count in range(MOST_LEAPS + 1))
    for sign in signs:
        first, last = (1, at_start) if sign > 0 else (-MOST_LEAPS, near_zero)
        for count in range(first, MOST_LEAPS + 1):
            cost = cost_at(factor := sign * LEAP**count)
            rises = search.best and cost >= last
            if rises and (cost == math.inf or cost >= search.cost + ridge_at(factor)):
                break
            last = cost
    heights, numbers = zip(*(tried[factor] for factor in sorted(tried)), strict=True)
    places, shapes = find_peaks(np.negative(heights), prominence=DIP * search.data.scored)
    found = zip(shapes["prominences"], places, strict=True)
    return [Dip(depth, heights[at], numbers[at]) for depth, at in found]


def factor_between(first: np.ndarray | float, second: np.ndarray | float) -> float:
    """The largest between two sets of numbers. Signs do not count, as they may well be squared."""
    return float(np.exp(np.abs(np.log(np.abs(first / second))).max()))


def close_in(model: EnsembleModel, data: Stretches) -> None:
    search = brief_search(model, data)
    for factor in LEAP, LEAP**0.5, LEAP**0.25:
        for value in model.unknown_numbers().values():
            search.walk(knob_of(value), factor)


def brief_search(model: EnsembleModel, data: Stretches) -> Search:
    return Search(model, data.first(SCANNED), calibrates=True)


def _set(values: list[Tensor], news: list[Tensor]) -> None:
    for value, new in zip(values, news, strict=True):
        value.copy_(new)
