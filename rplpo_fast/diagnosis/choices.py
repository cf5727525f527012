"""The choices in a set-up that could have been made otherwise. Each function tries one kind."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from rplpo_fast.diagnosis.setup import Setup, mapped
from rplpo_fast.diagnosis.trials import Trial, Trials, simplest
from rplpo_fast.pde.boundary import AXES, Dirichlet
from rplpo_fast.pde.grid import Grid
from rplpo_fast.pde.space import SPECTRAL
from rplpo_fast.readers.recording import SAME_END

RULES = ("periodic", "wall", "outflow", Dirichlet(0.0))
ORDERS = (2, 4, 6, SPECTRAL)
MOST_FIELDS_TO_REORDER = 4
STEP_ERRORS = 0.2  # more than "auto" could be off by


def substeps(trials: Trials, setup: Setup) -> Iterator[Trial]:
    """What "auto" takes, and more, since it allows an error of 2%."""
    if setup.scheme is None:
        return
    if setup.takes_steps and setup.substeps == "auto" and trials.score(setup) > STEP_ERRORS:
        return
    scheme = setup.scheme if setup.takes_steps else setup.loss.equation.scheme or "rk4"
    if (auto := trials.misfit(setup.but(scheme=scheme, substeps="auto"))) is None:
        return
    needed = max(auto.substeps.count, trials.substeps if scheme == setup.scheme else 1)
    for count in needed, 2 * needed, 4 * needed:
        other = f'scheme="{scheme}" with ' * (scheme != setup.scheme)
        advice = f"the number of steps per dt: use {other}substeps={count}"
        yield (
            found := trials.run("substeps", count, advice, setup.but(scheme=scheme, substeps=count))
        )
        if found.residual < trials.enough:
            return


def scheme(trials: Trials, setup: Setup) -> Iterator[Trial]:
    """Those for stiff equations. One that takes no steps averages noise, so it comes last."""
    if setup.scheme is None:
        return
    auto = ' with substeps="auto"' * (setup.substeps != "auto")
    stepless = ("crank_nicolson", "central") if trials.score(setup) > 1 else ()
    for name in "etdrk2", "etdrk4", *stepless:
        changed = setup.but(scheme=name, substeps="auto")
        if name != setup.scheme and changed.span <= trials.windows.frames.shape[1]:
            found = trials.run("scheme", name, f'the scheme: use scheme="{name}"{auto}', changed)
            yield found
            if found.residual < trials.tolerance / 2:
                return


def order(trials: Trials, setup: Setup) -> Iterator[Trial]:
    for order in ORDERS:
        if order != setup.order:
            advice = f"the order of the differences: use order={order!r}".replace("'", '"')
            yield trials.run("order", order, advice, setup.but(order=order))


def dealias(trials: Trials, setup: Setup) -> Iterator[Trial]:
    if all(setup.grid.periodic):
        share, text = (None, "None") if setup.dealias else (2 / 3, "2/3")
        advice = f"the dealiasing: use dealias={text}"
        yield trials.run("dealias", share, advice, setup.but(dealias=share))


def points(trials: Trials, setup: Setup) -> Iterator[Trial]:
    """Nodes for cells or the reverse, in the same box or else at the same places."""
    grid, other = setup.grid, "cells" if setup.grid.points == "nodes" else "nodes"
    if all(grid.periodic) or min(grid.shape) < 2:
        return
    boxed = replace(grid, points=other)
    sizes = zip(grid.extent, grid.spacing, boxed.spacing, strict=True)
    shifts = zip(grid.origin, grid.spacing, grid.inset, boxed.inset, strict=True)
    placed = replace(
        boxed,
        extent=tuple(length * old / new for length, old, new in sizes),
        origin=tuple(start + step * (old - new) for start, step, old, new in shifts),
    )
    advice = f'where the points lie: use points="{other}"'
    box = f", with extent={as_text(placed.extent)} and origin={as_text(placed.origin)}"
    yield trials.run("points", other, advice, setup.but(grid=boxed))
    yield trials.run("points", other, advice + box, setup.but(grid=placed))


def ends(trials: Trials, setup: Setup) -> Iterator[Trial]:
    """A periodic axis's last point left out, where it repeats the first."""
    grid, frames, repeated = setup.grid, trials.windows.filled, []
    for axis, stored in enumerate(setup.axes):
        if grid.periodic[axis] and frames.shape[3 + stored] == grid.shape[axis] > 2:
            first, before, last = (frames.select(3 + stored, i) for i in (0, -2, -1))
            repeated += [axis] * bool((last - first).norm() < SAME_END * (last - before).norm())
    if not repeated:
        return
    shape = tuple(n - (axis in repeated) for axis, n in enumerate(grid.shape))

    def cut(values: Any) -> Any:
        return values[..., *map(slice, shape)] if values.dim() >= max(grid.ndim, 2) else values

    names = tuple(AXES[axis] for axis in repeated)
    advice = (
        f"a repeated end: the last point along {' and '.join(names)} is the first; leave it out"
    )
    coefficients = {name: mapped(value, cut) for name, value in setup.coefficients.items()}
    shorter = setup.but(grid=replace(grid, shape=shape), coefficients=coefficients)
    yield trials.run("ends", names, advice, shorter)


def boundary(trials: Trials, setup: Setup) -> Iterator[Trial]:
    """The same rule everywhere, then the best for one axis after another, and for each side."""
    grid = setup.grid

    def trial(sides: tuple[Any, ...]) -> Trial:
        rules: Any = dict(zip(AXES, sides, strict=False))
        value = sides[0] if all(side == sides[0] for side in sides) else rules
        value = rules if isinstance(value, tuple) else value
        changed = setup.but(grid=replace(grid, boundary=rules))
        return trials.run("boundary", value, f"the boundary: use {value!r}", changed)

    uniform = [trial((rule,) * grid.ndim) for rule in RULES]
    yield from uniform
    if simplest(uniform).residual < trials.enough:
        return
    sides: tuple[Any, ...] = tuple(
        low if low == high else (low, high) for low, high in grid.boundary
    )
    for axis, end in itertools.product(range(grid.ndim), (None, 0, 1)):
        pair = sides[axis] if isinstance(sides[axis], tuple) else (sides[axis],) * 2
        if end is not None and "periodic" in pair:
            continue
        rules = RULES if end is None else [(pair[0], r) if end else (r, pair[1]) for r in RULES[1:]]
        choices = [sides] + [(*sides[:axis], rule, *sides[axis + 1 :]) for rule in rules]
        found = [trial(choice) for choice in choices]
        yield (best := simplest(found))
        if best.residual < trials.enough:
            return
        sides = next(c for c, trial in zip(choices, found, strict=True) if trial is best)


def axes(trials: Trials, setup: Setup) -> Iterator[Trial]:
    grid = setup.grid
    if setup.axes != tuple(range(grid.ndim)):
        return
    for axes in list(itertools.permutations(setup.axes))[1:]:
        stored = tuple(AXES[axes.index(axis)] for axis in range(grid.ndim))
        advice = f"the axis order: axes are swapped, and the frames hold ({', '.join(stored)})"
        for turned, note in _turned_grids(grid, axes):
            yield trials.run("axes", stored, advice + note, setup.but(grid=turned, axes=axes))


def _turned_grids(grid: Grid, axes: tuple[int, ...]) -> Iterator[tuple[Grid, str]]:
    """The grid for permuted frames. Its extents were meant for x and y, or went with the axes."""
    turned = replace(grid, shape=tuple(grid.shape[axis] for axis in axes))
    yield turned, ""
    extent = tuple(grid.extent[axis] for axis in axes)
    boundary = tuple(grid.boundary[axis] for axis in axes)
    if (extent, boundary) != (grid.extent, grid.boundary):
        note = f", on a grid of extent {extent} with its boundaries exchanged too"
        yield replace(turned, extent=extent, boundary=boundary), note


def fields(trials: Trials, setup: Setup) -> Iterator[Trial]:
    if len(setup.fields) <= MOST_FIELDS_TO_REORDER:
        for fields in list(itertools.permutations(setup.fields))[1:]:
            advice = f"the order of the fields: the frames hold {','.join(fields)}"
            yield trials.run("fields", fields, advice, setup.but(fields=fields))


def as_text(by_axis: tuple[float, ...]) -> str:
    texts = [f"{round(x, 12) + 0.0:.10g}" for x in by_axis]
    return texts[0] if len(set(texts)) == 1 else f"({', '.join(texts)})"
