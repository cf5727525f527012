"""The numbers in a set-up, fitted to the frames. Each function tries one kind."""

import math
from collections.abc import Iterator
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from rplpo_fast.diagnosis.choices import as_text
from rplpo_fast.diagnosis.setup import Setup, mapped
from rplpo_fast.diagnosis.trials import Trial, Trials, rough
from rplpo_fast.pde.boundary import AXES, map_values
from rplpo_fast.pde.series import Series

MOST_TOGETHER = 6  # numbers
NEGLIGIBLE = 1e-3  # of the largest of them
NEAR_FRAMES, FAR_TIMES = 2, 48  # that are tried for t0


def dt(trials: Trials, setup: Setup) -> Iterator[Trial]:
    def trial(dt: float) -> Trial:
        advice = f"the time step: use dt={dt:g}, not {setup.dt:g}"
        return trials.run("dt", dt, advice, setup.but(dt=dt))

    if setup.scheme is not None:
        yield trials.rounded(trials.fit(lambda dt: setup.but(dt=dt), [setup.dt]), trial)


def extent(trials: Trials, setup: Setup) -> Iterator[Trial]:
    """One factor for all axes."""
    given = setup.grid.extent

    def sized(length: float) -> Setup:
        lengths = tuple(abs(length) * (own / given[0]) for own in given)
        return setup.but(grid=replace(setup.grid, extent=lengths))

    def trial(length: float) -> Trial:
        lengths = sized(length).grid.extent
        advice = f"the grid's size: use extent={as_text(lengths)}, not {as_text(given)}"
        return trials.run("extent", lengths, advice, sized(length))

    # Derivatives go as powers of the inverse, in which the residual is nearly linear.
    (inverse,) = trials.fit(lambda inverse: sized(1 / (inverse or 1)), [1 / given[0]])
    yield trials.rounded([abs(1 / (inverse or 1))], trial)


def coefficient(trials: Trials, setup: Setup) -> Iterator[Trial]:
    """Each number's value and each array's factor, and then the numbers together."""
    given, least = setup.coefficients, math.inf
    for name in given:
        yield (found := _coefficients(trials, setup, [name]))
        least = min(least, found.residual)
    numbers = [name for name, value in given.items() if isinstance(value, float) and value]
    # A steady equation is met by setting all of them to 0.
    if least > trials.enough and 1 < len(numbers) <= MOST_TOGETHER and setup.scheme is not None:
        found = _coefficients(trials, setup, numbers)
        if found.residual < least / 2:
            yield found


def _coefficients(trials: Trials, setup: Setup, names: list[str]) -> Trial:
    given = [setup.coefficients[name] for name in names]

    def values(*numbers: float) -> dict[str, Any]:
        return {
            name: x if isinstance(old, float) else mapped(old, lambda array, x=x: x * array)  # type: ignore[misc]
            for name, old, x in zip(names, given, numbers, strict=True)
        }

    def trial(*numbers: float) -> Trial:
        parts = (
            f"use {name}={x:g}, not {old:g}"
            if isinstance(old, float)
            else f"multiply {name} by {x:g}"
            for name, old, x in zip(names, given, numbers, strict=True)
        )
        advice = f"{'the coefficients' if names[1:] else 'a coefficient'}: {'; '.join(parts)}"
        new = values(*numbers)
        return trials.run("coefficient", new, advice, setup.with_values(**new))

    start = [old if isinstance(old, float) else 1.0 for old in given]
    return trials.rounded(trials.fit(lambda *x: setup.with_values(**values(*x)), start), trial)


def boundary_values(trials: Trials, setup: Setup) -> Iterator[Trial]:
    """The numbers that the sides are given, all together."""
    grid, given = setup.grid, []

    def note(value: Any) -> Any:
        given.extend([float(value)] if isinstance(value, Real) else [])
        return value

    def held(*numbers: float) -> Setup:
        left = iter(numbers)
        sides = map_values(grid.boundary, lambda x: next(left) if isinstance(x, Real) else x)
        return setup.but(grid=replace(grid, boundary=sides))

    def trial(*numbers: float) -> Trial:
        size = max(map(abs, numbers))
        changed = held(*(x if abs(x) > NEGLIGIBLE * size else 0.0 for x in numbers))
        rules = dict(zip(AXES, changed.grid.boundary, strict=False))
        return trials.run("boundary_values", rules, f"the boundary's values: use {rules}", changed)

    map_values(grid.boundary, note)
    if 0 < len(given) <= MOST_TOGETHER:
        unit = float(trials.windows.filled.std()) or 1.0
        yield trials.rounded(trials.fit(held, given, unit), trial)


def t0(trials: Trials, setup: Setup) -> Iterator[Trial]:
    """One shift for all trajectories, from the best of some near and some far."""
    if not setup.driven:
        return
    first, span = float(setup.t0.min()), trials.windows.frames.shape[1]
    last = float((setup.t0 + setup.dt * (trials.windows.frame + span)).max())
    series = [
        x for x in (*setup.coefficients.values(), *setup.loss.children()) if isinstance(x, Series)
    ]
    low = max((x.knots[0] - first for x in series), default=-FAR_TIMES / 2 * setup.dt)
    high = min((x.knots[-1] - last for x in series), default=FAR_TIMES / 2 * setup.dt)
    shifts = [
        *(setup.dt * np.arange(-NEAR_FRAMES, NEAR_FRAMES + 1)),
        *np.linspace(low, high, FAR_TIMES),
    ]

    def shifted(shift: float) -> Setup:
        return setup.but(t0=setup.t0 + shift)

    def trial(shift: float) -> Trial:
        return trials.run("t0", shift, f"the start time: add {shift:.15g} to t0", shifted(shift))

    start = min(sorted(shifts, key=abs), key=lambda shift: trials.score(rough(shifted(shift))))
    yield trials.rounded(trials.fit(shifted, [start], unit=setup.dt), trial)
