"""Which one change to a set-up would make its frames fit."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from torch import Tensor

from rplpo_fast.diagnosis.pairs import Pairs
from rplpo_fast.diagnosis.report import Report, Suggestion
from rplpo_fast.diagnosis.setup import Setup
from rplpo_fast.pde.boundary import Dirichlet
from rplpo_fast.pde.grid import Grid

GAIN = 3  # a change must divide the residual by this, so that chance is not taken for a cause
NEAR_A_FIT = 0.5
DECISIVE = 0.1  # of the tolerance: nothing else need be tried
DT_ITERATIONS = 4
CALL_VALUES, WORTH_COMPILING = 2**15, 2**22  # in values stepped: a call's overhead, and a compile
RULES = ("periodic", "wall", "outflow", Dirichlet(0.0))
MOST_FIELDS_TO_REORDER = 4


def find_causes(setup: Setup, pairs: Pairs, report: Report) -> tuple[Suggestion, ...]:
    """Return the best change of each kind, if it helps much, with the best first."""
    search, tolerance = _Search(setup, pairs, report), report.tolerance
    # A step that blows up is helped by almost anything, so a cause must also end near a fit.
    to_beat = min(search.score(setup) / GAIN, NEAR_A_FIT)
    helpful: list[Suggestion] = []
    for kind in (
        search.substeps,
        search.dt,
        search.boundary,
        search.axes,
        search.fields,
        search.order,
    ):
        best = min(kind(), key=lambda found: found.residual, default=None)
        if best and best.residual < to_beat:
            helpful.append(best)
            if best.residual < search.enough:
                break
    helpful.sort(key=lambda found: found.residual)
    return tuple(found for found in helpful if found is helpful[0] or found.residual < tolerance)


class _Search:
    def __init__(self, setup: Setup, pairs: Pairs, report: Report) -> None:
        self.setup, self.pairs = setup, pairs
        self.enough = DECISIVE * report.tolerance
        self.stable = report.stable_substeps or pairs.stable_substeps(setup)
        steps = (
            self.stable if setup.substeps == "auto" and not setup.is_implicit else setup.substeps
        )
        work = (pairs.before.numel() + CALL_VALUES) * (steps if isinstance(steps, int) else 1)
        # Another stencil would be compiled anew, which costs more than a short run in plain torch.
        self.variant = setup.but(backend="torch") if work < WORTH_COMPILING else setup

    def score(self, setup: Setup) -> float:
        """The worst field's relative residual; infinite for a set-up that cannot run."""
        try:
            misfit = self.pairs.misfit(setup)
        except ValueError:
            return math.inf
        return float((misfit.residual.sum(0) / misfit.change.sum(0)).max().sqrt())

    def _try(self, kind: str, value: object, advice: str, **changes: object) -> Suggestion:
        base = self.setup if kind in ("dt", "substeps") else self.variant
        return Suggestion(kind, value, advice, self.score(base.but(**changes)))

    def substeps(self) -> Iterator[Suggestion]:
        if not (stable := self.stable):
            return
        implicit = self.setup.is_implicit
        tried = []
        for count in (stable, 2 * stable, 4 * stable):
            advice = (
                f"the number of steps per dt: use {'scheme rk4 with ' * implicit}substeps={count}"
            )
            scheme = "rk4" if implicit else self.setup.scheme
            tried.append(self._try("substeps", count, advice, substeps=count, scheme=scheme))
            if tried[-1].residual < self.enough:
                break
        yield _first_near_best(tried)

    def dt(self) -> Iterator[Suggestion]:
        """Gauss-Newton: a step's end moves with dt as the tendency there."""
        before, after = self.pairs.filled()
        dt = self._time_for(after - before, (before + after) / 2)
        for _ in range(DT_ITERATIONS):
            try:
                dt += self._time_for(
                    self.pairs.residual(self.setup.but(dt=dt), before, after), after
                )
            except ValueError:  # not a positive dt, or not a stable one
                return
        rounded = dict.fromkeys(float(f"{dt:.{digits}g}") for digits in (1, 2, 3, 4))
        advice = f"the time step: use dt={{}}, not {self.setup.dt:g}"
        yield _first_near_best([self._try("dt", dt, advice.format(dt), dt=dt) for dt in rounded])

    def _time_for(self, change: Tensor, state: Tensor) -> float:
        """The time over which the tendency at `state` best gives `change`."""
        unit_step = self.setup.but(scheme="euler", substeps=1, dt=1.0, backend="torch")
        tendency = -self.pairs.residual(unit_step, state, state).where(self.pairs.mask, 0).double()
        along, length = ((tendency * other).flatten(2).sum(2) for other in (change, tendency))
        return float((along / length).nanmedian())

    def boundary(self) -> Iterator[Suggestion]:
        grid = self.setup.grid

        def trial(sides: tuple[Any, ...]) -> Suggestion:
            rules = dict(zip("xyz", sides, strict=False))
            value = sides[0] if all(side == sides[0] for side in sides) else rules
            changed = Grid(grid.shape, grid.extent, rules, grid.origin)
            return self._try("boundary", value, f"the boundary: use {value!r}", grid=changed)

        # The same rule everywhere comes first, then the best rule for one axis after another.
        tried = [trial((rule,) * grid.ndim) for rule in RULES]
        sides = tuple(low if low == high else (low, high) for low, high in grid.boundary)
        for axis in range(grid.ndim if grid.ndim > 1 else 0):
            choices = [(*sides[:axis], rule, *sides[axis + 1 :]) for rule in RULES] + [sides]
            found = [trial(choice) for choice in choices]
            tried.append(_first_near_best(found))
            sides = choices[found.index(tried[-1])]
        yield _first_near_best(tried)

    def axes(self) -> Iterator[Suggestion]:
        grid = self.setup.grid
        for axes in list(itertools.permutations(range(grid.ndim)))[1:]:
            stored = tuple("xyz"[axes.index(axis)] for axis in range(grid.ndim))
            advice = f"the axis order: axes are swapped, and the frames hold ({', '.join(stored)})"
            for turned, note in _turned_grids(grid, axes):
                yield self._try("axes", stored, advice + note, grid=turned, axes=axes)

    def fields(self) -> Iterator[Suggestion]:
        if len(self.setup.fields) <= MOST_FIELDS_TO_REORDER:
            for fields in list(itertools.permutations(self.setup.fields))[1:]:
                advice = f"the order of the fields: the frames hold {','.join(fields)}"
                yield self._try("fields", fields, advice, fields=fields)

    def order(self) -> Iterator[Suggestion]:
        for order in {2, 4, 6} - {self.setup.order}:
            advice = f"the order of the differences: use order={order}"
            yield self._try("order", order, advice, order=order)


def _first_near_best(tried: list[Suggestion]) -> Suggestion:
    """Of candidates listed simplest first, the first that is about as good as any."""
    least = min(found.residual for found in tried)
    return next(found for found in tried if found.residual <= 1.5 * least)


def _turned_grids(grid: Grid, axes: tuple[int, ...]) -> Iterator[tuple[Grid, str]]:
    """The grid for permuted frames. Its extents were meant for x and y, or went with the axes."""
    turned = replace(grid, shape=tuple(grid.shape[axis] for axis in axes))
    yield turned, ""
    extent = tuple(grid.extent[axis] for axis in axes)
    boundary = tuple(grid.boundary[axis] for axis in axes)
    if (extent, boundary) != (grid.extent, grid.boundary):
        note = f", on a grid of extent {extent} with its boundaries exchanged too"
        yield replace(turned, extent=extent, boundary=boundary), note
