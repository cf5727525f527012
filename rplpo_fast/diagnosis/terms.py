"""A term that an equation lacks, or has wrong, found among those that look like the residual."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rplpo_fast.diagnosis.setup import Setup
from rplpo_fast.diagnosis.spelling import PRODUCT, spelled, terms_of
from rplpo_fast.diagnosis.trials import Trial, Trials, rough
from rplpo_fast.diagnosis.windows import Misfit
from rplpo_fast.pde.boundary import AXES
from rplpo_fast.pde.equation import Equation, applied, coefficient_symbol, field_symbol
from rplpo_fast.pde.vocabulary import coordinates, derivative, laplacian, mean, tracing
from rplpo_fast.stencil.graph import ONE, ZERO, Node, add_all
from rplpo_fast.stencil.operations import cos, sin

FITTED, LEAST_LIKENESS = 3, 0.5  # the most terms to fit, and the part of the residual they explain
LONGEST = 80  # characters


class Term(NamedTuple):
    """A tendency of one field, and the advice to add so many times it."""

    field: int
    node: Node
    advice: Callable[[float], str]


def term(trials: Trials, setup: Setup) -> Iterator[Trial]:
    """The value of each trial is an equation, to be added to the loss's."""
    misfit = trials.misfit(setup)
    if misfit is None or misfit.worst == math.inf:
        return
    worst = setup.fields[int((misfit.residual.sum(0) / misfit.change.sum(0)).argmax())]
    with tracing(setup.grid.ndim):
        terms = list(_candidates(setup, worst, misfit))
    likeness = [_likeness(trials, setup, term, misfit) for term in terms]
    for at in sorted(range(len(terms)), key=lambda i: -round(likeness[i][0], 4))[:FITTED]:
        if likeness[at][0] > LEAST_LIKENESS:
            yield (found := _fitted(trials, setup, terms[at], likeness[at][1]))
            if found.residual < trials.enough:
                return


def _candidates(setup: Setup, name: str, misfit: Misfit) -> Iterator[Term]:
    equation, ndim = setup.equation, setup.grid.ndim
    f, where = equation.fields.index(name), f"the tendency of {name}"
    names = {field_symbol(i): field for i, field in enumerate(equation.fields)}
    names |= {coefficient_symbol(i): own for i, own in enumerate(equation.coefficient_names)}
    names |= dict(zip(coordinates(), AXES, strict=False))

    def missing(node: Node, text: str = "") -> Term:
        text = "" if node is ONE else f" * {text or spelled(node, names, PRODUCT)}"
        return Term(f, node, lambda x: f"a missing term: add {x:g}{text} to {where}")

    def own(node: Node, text: str) -> Iterator[Term]:
        def wrong(x: float) -> str:
            remedy = "leave it out" if x == -1 else f"multiply it by {1 + x:g}"
            return f"the term {text} in {where}: {remedy}"

        def centred(x: float) -> str:
            if x == -1:
                return f"a removed mean: subtract rf.mean({text}) from {where}"
            return f"a missing term: add {x:g} * rf.mean({text}) to {where}"

        yield Term(f, node, wrong)
        if not node.uniform:
            yield Term(f, mean(node), centred)

    alike = defaultdict(list)  # but for their axes, as the parts of a Laplacian are
    for node in terms_of(equation.trace(equation.fields, ndim)[f]):
        with suppress(LookupError):
            alike[
                re.sub(r"(?<=rf\.d)[xyz]+", lambda axes: "_" * len(axes[0]), spelled(node, names))
            ].append(node)
    for node in map(add_all, alike.values()):
        if len(text := spelled(node, names)) <= LONGEST:
            yield from own(node, text)
    u = field_symbol(f)
    yield from map(missing, [ONE, *map(field_symbol, range(len(equation.fields))), u**2])
    yield missing(u**3, f"{name}**3")
    yield missing(laplacian(u), f"rf.laplacian({name})")
    yield missing(laplacian(laplacian(u)), f"rf.laplacian(rf.laplacian({name}))")
    for axis in range(ndim):
        slope = derivative(u, axis)
        yield from map(missing, [slope, u * slope, derivative(derivative(u, axis, 2), axis)])
    if all(setup.grid.periodic):
        angle = _strongest_wave(setup, misfit.cells[:, setup.fields.index(name)].mean(0))
        yield from map(missing, [cos(angle), sin(angle)] * (angle is not ZERO))


def _strongest_wave(setup: Setup, residual: Tensor) -> Node:
    """The angle of the wave that a steady forcing would most likely be."""
    grid, sizes = setup.grid, torch.fft.rfftn(residual.permute(setup.axes)).abs()
    peak = map(int, torch.unravel_index(sizes.argmax(), sizes.shape))
    waves = [k - n if 2 * k > n else k for k, n in zip(peak, grid.shape, strict=True)]
    parts = zip(waves, grid.extent, coordinates(), strict=True)
    return add_all(float(f"{2 * math.pi * k / length:.6g}") * x for k, length, x in parts if k)


def _equation(given: Equation, term: Term, weight: str) -> Equation:
    """The term alone, times a new coefficient."""

    def tendencies(*fields: Node, **coefficients: Node) -> list[Node]:
        own = [coefficients[name] for name in given.coefficient_names]
        added = coefficients[weight] * applied([term.node], fields, own)[0]
        return [added if f == term.field else ZERO for f in range(len(fields))]

    names = (*given.coefficient_names, weight)
    return Equation(
        tendencies, fields=given.fields, coefficients=names, name="term", **given.traits
    )


def _weight_name(equation: Equation) -> str:
    return f"weight_{len(equation.coefficient_names)}"


def _likeness(trials: Trials, setup: Setup, term: Term, misfit: Misfit) -> tuple[float, float]:
    """The part of its field's squared residual that a term explains, and the weight that does."""
    weight, f = _weight_name(setup.equation), setup.fields.index(setup.equation.fields[term.field])
    alone = rough(setup).but(
        equation=_equation(setup.equation, term, weight),
        coefficients=setup.coefficients | {weight: 1.0},
    )
    frames = trials.windows.filled[:, : setup.span]
    try:
        effect = trials.windows.residual(alone, frames.mean(1, keepdim=True).expand_as(frames))
    except ValueError:
        return 0, 0
    residual = misfit.cells[:, f].flatten()
    effect = effect[:, f].flatten().double().where(residual != 0, 0)
    along, size = float(residual @ effect), float(effect @ effect)
    if not 0 < size < math.inf:
        return 0, 0
    return along**2 / size / float(residual @ residual), -along / size


def _fitted(trials: Trials, setup: Setup, term: Term, guess: float) -> Trial:
    weight = _weight_name(setup.equation)
    added = _equation(setup.equation, term, weight)
    longer = setup.but(equation=setup.equation + added)

    def weighted(x: float) -> Setup:
        return longer.with_values(**{weight: x})

    def trial(x: float) -> Trial:
        value: Any = added(**{weight: x})
        return trials.run("term", value, term.advice(x), weighted(x))

    return trials.rounded(trials.fit(weighted, [guess]), trial)
