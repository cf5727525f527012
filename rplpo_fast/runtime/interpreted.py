"""A problem's tendency and substeps as ordinary torch operations, which autograd differentiates.

States here are (batch, time, field, *grid), in physical units.
"""

import math
from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor

from rplpo_fast.backends import fourier
from rplpo_fast.backends.plain import Interpreter, Padded
from rplpo_fast.pde.schemes import Exponential, Tableau
from rplpo_fast.plans.exponential import Progress, substep
from rplpo_fast.plans.problem import Closure, Problem
from rplpo_fast.plans.tasks import Kind
from rplpo_fast.runtime.request import Numbers, Request
from rplpo_fast.stencil.differences import around
from rplpo_fast.stencil.edges import lines
from rplpo_fast.stencil.fourier import paired, parts
from rplpo_fast.stencil.ghosts import Sides
from rplpo_fast.stencil.graph import SUBSTEP, TIME, Node, substitute, symbol
from rplpo_fast.stencil.listing import Listing
from rplpo_fast.torch_internals import untraced


def by_field(values: Sequence[float], like: Tensor, ndim: int) -> Tensor:
    """Numbers along a state's field axis. Filled on the device, so graphs can capture it."""
    filled = [torch.full((1,) * ndim, v, dtype=like.dtype, device=like.device) for v in values]
    return torch.stack(filled)


@lru_cache(maxsize=256)
def _watch_listing(problem: Problem, part: str) -> Listing:
    """One of the lists of `Stiffness`, from the fields at two times."""
    states = [*problem.fields, *problem.stiffness.earlier]
    inputs = [*states, *problem.coefficients, TIME, SUBSTEP]
    return Listing(getattr(problem.stiffness, part), inputs, len(states), problem.ndim)


@untraced
@lru_cache(maxsize=256)
def _exponential_listing(problem: Problem, watched: bool) -> Listing:
    """A substep's `Progress` and peaks.

    Its inputs are the spectra, the progress so far, the substeps left, its length, and each stage's
    coefficients and time.
    """
    assert isinstance(problem.scheme, Exponential)
    count = 2 * len(problem.fields)
    modes = [Node("amplitude", data=i) for i in range(2 * count + watched * count // 2)]
    leaves = [*problem.coefficients, TIME]
    stages = [
        {x: symbol(f"stage{i}_{j}") for j, x in enumerate(leaves)}
        for i in range(len(problem.scheme.times))
    ]
    start, before = (
        paired(modes[:count]),
        Progress(paired(modes[count : 2 * count]), modes[2 * count :]),
    )
    left = symbol("left")
    after, peaks = substep(
        problem, start, before, left, lambda roots, i: substitute(roots, stages[i])
    )
    inputs = [*modes, left, SUBSTEP, *(x for stage in stages for x in stage.values())]
    return Listing([*parts(after.drift), *after.errors, *peaks], inputs, len(modes), problem.ndim)


class Interpreted:
    def __init__(self, request: Request, tensors: Sequence[Tensor], numbers: Numbers) -> None:
        self.request, self.problem, self.ndim = request, request.problem, request.problem.ndim
        self.arrays = dict(zip(request.names(), tensors, strict=True))
        self.numbers = dict(zip(self.problem.numbers, numbers, strict=False))
        self.plain = Interpreter(
            self.problem.shape, self.problem.space.period, self.numbers, tensors[0]
        )
        self.timed = self.problem.timed or max(request.kinds) >= Kind.SCALAR_SERIES
        self.times = request.task.timeline(self.problem, tensors[0].shape)[0]
        self.steady: dict[bool, list[Padded]] = {}  # coefficients, by whether autograd records
        self.no_time = self.plain.number(0)

    def lift(self, x: Tensor) -> Tensor:
        """`x` with all of the axes (batch, time, field, *grid)."""
        lead = x.dim() - self.ndim
        index = {0: (None,) * 3, 1: (slice(None), None, None), 2: (slice(None), None)}
        return x[index[lead]] if lead in index else x

    def per_field(self, name: str, like: Tensor) -> Tensor:
        values = [self.numbers[f"{name}{f}"] for f in range(len(self.problem.fields))]
        return by_field(values, like, self.ndim)

    def rescale(self, state: Tensor, power: int) -> Tensor:
        return state * self.per_field("std", state) ** power if self.problem.standardised else state

    def physical(self, state: Tensor) -> Tensor:
        return (
            self.rescale(state, 1) + self.per_field("mean", state)
            if self.problem.standardised
            else state
        )

    def time(self, frame: float, times: int = 0) -> Tensor:
        """By (batch, time), that many frames after each of the first `times`."""
        if not self.timed:
            return self.no_time
        frames = (
            torch.arange(times or self.times, dtype=self.plain.wide, device=self.plain.device)
            + frame
        )
        clock = (
            self.arrays["clock"].reshape(-1, 1) if "clock" in self.arrays else self.numbers["clock"]
        )
        return (clock + self.numbers["dt"] * frames[None])[(..., *[None] * self.ndim)]

    def _coefficient(self, i: int, name: str, time: Tensor) -> Tensor:
        if self.request.kinds[i] <= Kind.NUMBER:
            return self.plain.number(self.numbers[name])
        x = self.arrays[name]
        if self.request.kinds[i] < Kind.SCALAR_SERIES:
            return self.lift(x)[:, :, 0] if x.dim() else x
        knots = self.arrays[name + "_times"].flatten()
        first = (torch.searchsorted(knots, time.contiguous(), right=True) - 1).clamp(
            0, len(knots) - 2
        )
        share = (time - knots[first]) / (knots[first + 1] - knots[first])
        share = torch.where((share - 0.5).abs() < 0.501, share, torch.nan)
        low, high = (torch.take_along_dim(x, at, 1) for at in (first, first + 1))
        return low + share * (high - low)

    def _coefficients(self, time: Tensor) -> list[Padded]:
        """Unless they change in time, every stage shares them."""
        if self.timed or torch.compiler.is_compiling():
            return self._padded_coefficients(time)
        if (recorded := torch.is_grad_enabled()) not in self.steady:
            self.steady[recorded] = self._padded_coefficients(time)
        return self.steady[recorded]

    def _padded_coefficients(self, time: Tensor) -> list[Padded]:
        problem, padded = self.problem, []
        for i, (name, axis) in enumerate(
            zip(problem.coefficient_names, problem.side_axes, strict=True)
        ):
            x = self._coefficient(i, name, time)
            if axis is None:
                padded.append(self._continued(x, i, time))
            elif problem.corners:
                padded.append(Padded(x, lines(axis, problem.radius)))
            else:  # any finite values will do
                margin = lines(axis, problem.radius)
                padded.append(self.plain.pad(x, margin, problem.coefficient_sides))
        return padded

    def _continued(self, x: Tensor, i: int, time: Tensor) -> Padded:
        """A coefficient with its ghost cells."""
        problem, sides = self.problem, self.problem.coefficient_sides
        varies = self.request.kinds[i] in (Kind.FIELD, Kind.FIELD_SERIES)
        if not (varies and i < len(problem.continuations) and problem.continuations[i]):
            return self.plain.pad(x, around(problem.radius), sides)
        closures = list(
            zip(problem.continuations[i], problem.continuation_listings[i], strict=True)
        )
        return self._closed([x.expand(*x.shape[:2], *problem.shape)], [sides], closures, [], time)[
            0
        ]

    def _fields(self, state: Tensor, coefficients: list[Padded], time: Tensor) -> list[Padded]:
        problem = self.problem
        closures = list(zip(problem.closures, problem.closure_listings, strict=True))
        return self._closed(list(state.unbind(2)), problem.sides, closures, coefficients, time)

    def _closed(
        self,
        fields: list[Tensor],
        sides: Sequence[Sides],
        closures: Sequence[tuple[Closure, tuple[list[tuple[int, int]], Listing]]],
        coefficients: list[Padded],
        time: Tensor,
    ) -> list[Padded]:
        """With their ghost cells, axis by axis."""
        plain, radius = self.plain, self.problem.radius
        for axis, width in enumerate(radius):
            given: list[dict[int, Tensor]] = [{} for _ in fields]
            for closure, (cells, listing) in closures:
                if closure.axis == axis:
                    margin = lines(axis, radius)
                    whole = [*(Padded(x, margin) for x in fields), *coefficients]
                    inputs = [self._slab(whole[i], axis, cell) for i, cell in cells]
                    values = plain.evaluate(listing, [*inputs, Padded(time, margin)], margin)
                    for (f, cell), value in zip(closure.cells, values, strict=True):
                        given[f][cell] = value
            fields = [
                plain.extended(x, axis, width, sides[f][axis], given[f])
                for f, x in enumerate(fields)
            ]
        return [Padded(x, around(radius)) for x in fields]

    def _slab(self, x: Padded, axis: int, cell: int) -> Padded:
        values, dim = x.values, axis - self.ndim
        thick = values.dim() and values.shape[dim] > 1
        return Padded(
            values.narrow(dim, x.margin[axis][0] + cell, 1) if thick else values, x.margin
        )

    def _evaluate(
        self, listing: Listing, states: Sequence[Tensor], time: Tensor, h: float
    ) -> list[Tensor]:
        coefficients = self._coefficients(time)
        fields = [x for state in states for x in self._fields(state, coefficients, time)]
        clock = [Padded(x, self.plain.inside) for x in (time, self.plain.number(h))]
        return self.plain.evaluate(listing, [*fields, *coefficients, *clock])

    def tendency(self, state: Tensor, time: Tensor, h: float = 0.0) -> Tensor:
        results = self._evaluate(self.problem.listing, [state], time, h)
        return torch.stack([x.expand_as(state[:, :, 0]) for x in results], 2)

    def unless_pinned(self, value: Tensor, state: Tensor, time: Tensor, sign: float) -> Tensor:
        """`value`, but at nodes that the boundary holds, `sign` times what `state` lacks there."""
        if not self.problem.pins:
            return value
        pinned = torch.zeros(state.shape[2:], dtype=torch.bool, device=state.device)
        for axis, field, cell in self.problem.pins:
            pinned[field].select(axis, cell).fill_(True)
        fields = self._fields(state, self._coefficients(time), time)
        held = torch.stack([self.plain.window(x, self.plain.inside) for x in fields], 2)
        return torch.where(pinned, sign * (held - state), value)

    def _peaks(self, part: str, state: Tensor, earlier: Tensor, time: Tensor, h: float) -> Tensor:
        with torch.no_grad():
            return _largest(
                self._evaluate(_watch_listing(self.problem, part), [state, earlier], time, h)
            )

    def rates(self, state: Tensor, frame: int) -> list[float]:
        return _floats(self._peaks("at_start", state, state, self.time(frame), 0.0))

    def drift(
        self, start: Tensor, frame: int, count: int, watched: bool = False
    ) -> tuple[Tensor, list[float]]:
        """The change of `start` over a frame and, if `watched`, the peaks that a kernel reports."""
        during: list[Tensor] | None = [] if watched else None
        steps = self._runge_kutta if isinstance(self.problem.scheme, Tableau) else self._exponential
        end = self.time(frame + 1)
        drift, slope = steps(start, frame, count, during)
        drift = self.unless_pinned(drift, start, end, 1)
        if not during:
            return drift, []
        outcome = self._peaks("outcome", start + drift, start, end, 0.0)
        change, rate = (x.detach().abs().sum(2).flatten(2).amax(2) for x in (drift, slope))
        tiny = torch.finfo(change.dtype).tiny
        moved = _largest([change, self.numbers["dt"] * rate / (change + tiny)])
        return drift, _floats(torch.cat([outcome, moved, torch.stack(during).amax(0)]))

    def _runge_kutta(
        self, start: Tensor, frame: int, count: int, during: list[Tensor] | None
    ) -> tuple[Tensor, Tensor]:
        """The drift, and the last stage's slope."""
        tableau, h, drift = self.problem.scheme, self.numbers["dt"] / count, None
        assert isinstance(tableau, Tableau)
        for n in range(count):
            state = start if drift is None else start + drift
            slopes: list[Tensor] = []
            for row, share in zip(tableau.a, tableau.times, strict=True):
                stage = _advance(state, h, row, slopes)
                slopes.append(self.tendency(stage, self.time(frame + (n + share) / count), h))
            drift = _advance(drift, h, tableau.b, slopes)
            if during is not None:
                end = stage if tableau.times[-1] == 1 else start + drift
                during.append(
                    self._peaks("during", end, state, self.time(frame + (n + 1) / count), h)
                )
        assert drift is not None
        return drift, slopes[-1]

    def _exponential(
        self, start: Tensor, frame: int, count: int, during: list[Tensor] | None
    ) -> tuple[Tensor, Tensor]:
        """The drift, and no slope: these steps estimate their own error."""
        problem, plain = self.problem, self.plain
        assert isinstance(problem.scheme, Exponential)
        listing, bases = (
            _exponential_listing(problem, during is not None),
            list(map(problem.space.basis, problem.signs)),
        )
        spectra = [
            fourier.forward(u, basis) for u, basis in zip(start.unbind(2), bases, strict=True)
        ]
        first = [part for spectrum in spectra for part in (spectrum.real, spectrum.imag)]
        drift = [torch.zeros_like(part) for part in first]
        errors = [] if during is None else drift[::2]
        for n in range(count):
            modes = [*map(torch.add, first, drift), *drift, *errors]
            inputs = [Padded(x, plain.inside) for x in modes]
            inputs.append(Padded(plain.number(count - 1 - n), plain.inside))
            inputs.append(Padded(plain.number(self.numbers["dt"] / count), plain.inside))
            for share in problem.scheme.times:
                time = self.time(frame + (n + share) / count)
                inputs += *self._coefficients(time), Padded(time, plain.inside)
            results = iter(plain.evaluate(listing, inputs))
            drift, errors = [next(results) for _ in drift], [next(results).detach() for _ in errors]
            if during is not None:
                during.append(_largest(list(results)))
        changes = map(fourier.inverse, map(torch.complex, drift[::2], drift[1::2]), bases)
        change = torch.stack(list(changes), 2) / math.prod(problem.space.period)
        return change, torch.zeros_like(change)


def _largest(values: Sequence[Tensor]) -> Tensor:
    return torch.stack([x.detach().abs().nan_to_num(0, 0).max() for x in values])


def _floats(peaks: Tensor) -> list[float]:
    """Under `vmap`, one count serves all the mapped calls."""
    if (whole := torch.func.debug_unwrap(peaks)).dim() == 1:
        return whole.tolist()
    return [float(torch.func.debug_unwrap(peak).max()) for peak in peaks]


def _advance(
    base: Tensor | None, h: float, weights: Sequence[float], slopes: Sequence[Tensor]
) -> Tensor:
    for weight, slope in zip(weights, slopes, strict=True):
        if weight:
            base = h * weight * slope if base is None else torch.add(base, slope, alpha=h * weight)
    assert base is not None
    return base
