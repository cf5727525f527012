"""Exponential Runge–Kutta substeps. The state stays a spectrum from a frame's start to its end."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

from rplpo_fast.pde.schemes import Exponential
from rplpo_fast.plans.estimate import estimated
from rplpo_fast.plans.planner import Planner, Stores, assign, combine, reads
from rplpo_fast.plans.problem import Problem
from rplpo_fast.plans.substeps import Finish, Substeps
from rplpo_fast.stencil.fourier import Complex, Transformed, paired, parts
from rplpo_fast.stencil.graph import SUBSTEP, ZERO, Node
from rplpo_fast.stencil.linearity import linear_symbol
from rplpo_fast.stencil.program import Buffer, Loop, Statement, counter
from rplpo_fast.stencil.transforms import Transforms

TAYLOR_TERMS = 16  # enough for float64 where |z| < 1

# Puts the coefficients and the time of stage i into some expressions.
Bind = Callable[[Sequence[Node], int], list[Node]]


def phi_functions(z: Complex) -> list[Complex]:
    """φ_0 to φ_3. Near 0, where φ_k+1 = (φ_k − 1/k!) / z would cancel, they come from a series."""
    near = [Complex.of(0.0)]
    for k in range(TAYLOR_TERMS + 3, -1, -1):
        near.insert(0, z * near[0] + 1 / math.factorial(k))
    far = [z.exp()]
    for k in range(3):
        far.append((far[-1] - 1 / math.factorial(k)) / z)
    return [
        series.where(z.squared() < 1, quotient) for series, quotient in zip(near, far, strict=False)
    ]


class Progress(NamedTuple):
    """How far a frame has come, field by field."""

    drift: list[Complex]  # the change of its spectrum
    errors: list[Node]  # estimated for each mode, or none if the steps are not watched


def linear_symbols(problem: Problem) -> list[Complex]:
    """What each field's linear terms multiply its modes by."""
    pairs = zip(problem.fields, problem.parted, strict=True)
    return [linear_symbol(linear, u, problem.space.period) for u, (linear, _) in pairs]


def substep(
    problem: Problem, start: Sequence[Complex], before: Progress, left: Node, bind: Bind
) -> tuple[Progress, list[Node]]:
    """The progress after a substep from the spectra `start`, and the values to watch.

    Those are `Stiffness.during`, then each field's `Estimate`. Some substeps are `left` after it.
    """
    scheme, space = problem.scheme, problem.space
    assert isinstance(scheme, Exponential)
    bases, (h,) = [space.basis(signs) for signs in problem.signs], bind([SUBSTEP], 0)
    nonlinear = problem.filtered([rest for _, rest in problem.parted])
    scaled = [Complex(*bind(symbol.parts, 0)) * h for symbol in linear_symbols(problem)]

    @cache
    def phi(field: int, share: float) -> list[Complex]:
        return phi_functions(scaled[field] * share)

    rows = [scheme.rows(lambda k, c, f=f: phi(f, c)[k]) for f in range(len(start))]  # type: ignore[misc]
    slopes: list[list[Complex]] = []  # by stage and field
    stage, peaks = list(start), []
    for i, share in enumerate([*scheme.times[1:], 1]):
        terms = bind(nonlinear, i)
        held = dict(zip(problem.fields, zip(stage, bases, strict=True), strict=True))
        if before.errors and i == len(scheme.times) - 1:
            peaks = bind(problem.stiffness.during, i)
            held |= dict(
                zip(problem.stiffness.earlier, zip(start, bases, strict=True), strict=True)
            )
        transforms = Transforms(peaks, terms, held)
        peaks = list(map(transforms.field, peaks))
        slopes.append(list(map(transforms.spectrum, terms, bases)))
        change = []
        for f, u in enumerate(start):
            total = (scaled[f] * share * phi(f, share)[1]) * u
            for weight, slope in zip(rows[f][i], slopes, strict=True):
                total += (Complex.of(weight) * h) * slope[f]
            change.append(total)
        stage = [u + own for u, own in zip(start, change, strict=True)]
    after = Progress([old + new for old, new in zip(before.drift, change, strict=True)], [])
    for f, error in enumerate(before.errors):
        ends = slopes[0][f] * h, slopes[-1][f] * h
        estimate = estimated(
            scheme, scaled[f], start[f], ends, change[f], after.drift[f], error, left
        )
        after.errors.append(estimate.error)
        peaks += estimate
    return after, peaks


class ExponentialSteps(Substeps):
    """Taped, they keep each substep's start, and redo its stages on the way back."""

    def __init__(self, p: Planner, frame: str, reversible: bool) -> None:
        super().__init__(p, frame, reversible)
        problem, self.taped = p.problem, reversible and not p.variant.single
        assert isinstance(problem.scheme, Exponential)
        self.times = problem.scheme.times
        self.transforms = [
            Transformed(problem.space.basis(signs), False) for signs in problem.signs
        ]
        self.cells = math.prod(problem.space.period)
        self.first, self.drift = self._spectra("first"), self._spectra("drift")
        self.errors = [buffer._replace(part=0) for buffer in p.buffers("error")] * p.variant.watched
        self.stages = [f"_stage{i}" for i in range(len(self.times))]

    def _spectra(self, name: str, *slot: str) -> list[Buffer]:
        return [part for buffer in self.p.buffers(name, *slot) for part in buffer.parts()]

    def _start(self) -> list[Buffer]:
        """Of substep n."""
        return (
            self.first if self.single else self._spectra("start", *["n", "substeps"] * self.taped)
        )

    def _substep(self, before: Progress) -> tuple[list[Statement], Progress, list[Node]]:
        """The statements that must come first, the progress after it, and the values to watch."""

        def bind(expressions: Sequence[Node], i: int) -> list[Node]:
            return self.p.bound(expressions, self.time(self.times[i]), self.stages[i])

        left = ZERO if self.single else counter("substeps - 1 - n")
        after, peaks = substep(self.p.problem, paired(reads(self._start())), before, left, bind)
        stages = zip(self.times, self.stages, strict=True)
        refresh = [
            s for c, stage in stages for s in self.p.coefficients.refresh(self.time(c), stage)
        ]
        return refresh, after, peaks

    def _load(self) -> list[Statement]:
        fields = zip(self.transforms, self.p.physical("before", self.frame), strict=True)
        stores = assign(self.first, parts([transform.forward(u) for transform, u in fields]))
        cleared = [] if self.single else self.drift + self.errors
        return [self.p.sweep(stores | dict.fromkeys(cleared, ZERO))]

    def _substeps(self) -> tuple[list[Statement], list[Node]]:
        """The statements, and the spectrum of the frame's drift."""
        p = self.p
        drift, errors = (
            [ZERO] * len(kept) if self.single else reads(kept) for kept in (self.drift, self.errors)
        )
        refresh, after, peaks = self._substep(Progress(paired(drift), errors))
        watch = p.sweep({}, p.watch(peaks) if peaks else [])
        if self.single:
            return [*refresh, watch], parts(after.drift)
        start = p.sweep(assign(self._start(), combine((1, reads(self.first)), (1, drift))))
        stores = assign(self.drift + self.errors, parts(after.drift) + after.errors)
        return [Loop("n", "substeps", [start, *refresh, watch.storing(stores)])], drift

    def forward(self, finish: Finish) -> list[Statement]:
        statements, drift = self._substeps()
        spectra = zip(self.transforms, paired(drift), strict=True)
        fields = [transform.inverse(spectrum) / self.cells for transform, spectrum in spectra]
        return [*self._load(), *statements, *self.finished(finish, self.p.sweep({}), fields)]

    def replay(self, cotangent: list[Node]) -> list[Statement]:
        redone = [] if self.single else self._substeps()[0]
        return [*self.seeded(self.p.sweep({}), cotangent), *self._load(), *redone]

    def backward(self, deliver: bool) -> list[Statement]:
        """The cotangent of the frame's drift stays as it is; what it hands the start is summed."""
        p, coefficients = self.p, self.p.coefficients
        given, found = self._spectra("given"), self._spectra("found")
        ends = zip(self.transforms, reads(self.adjoint), strict=True)
        seed = parts([transform.inverse_transposed(x / self.cells) for transform, x in ends])
        so_far = [ZERO for _ in found] if self.single else reads(found)
        refresh, after, _ = self._substep(Progress([Complex(ZERO) for _ in p.fields], []))
        change = parts(after.drift)
        cotangent = combine((1, reads(given)), (1, so_far))
        gradient, sweep = p.pull_back(change, cotangent, reads(self._start()), self.stages)
        body = [s for stage in self.stages for s in coefficients.clear(coefficients.series, stage)]
        body += [*refresh, sweep.storing(assign(found, combine((1, so_far), (1, gradient))))]
        for share, stage in zip(self.times, self.stages, strict=True):
            body += coefficients.scatter(self.time(share), stage)
        first: Stores = assign(given, seed) | ({} if self.single else dict.fromkeys(found, ZERO))
        spectra = zip(self.transforms, paired(reads(found)), strict=True)
        total = combine(
            (1, reads(self.adjoint)), (1, [t.forward_transposed(x) for t, x in spectra])
        )
        last = p.gradient("before", total) if deliver else assign(self.adjoint, total)
        return [
            p.sweep(first),
            *(body if self.single else [Loop("n", "substeps", body, True)]),
            p.sweep(last),
        ]
