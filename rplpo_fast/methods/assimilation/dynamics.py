"""The solver in a model's units, with terms that can be learned where the equation is inexact."""

from typing import Any

import torch
from torch import Tensor, nn

from rplpo_fast.data.derived_solvers import changed, extended, lenient_rollout, with_added_terms
from rplpo_fast.methods.modes import Modes
from rplpo_fast.nn.solver import Solver
from rplpo_fast.pde.equation import Equation
from rplpo_fast.pde.vocabulary import laplacian
from rplpo_fast.stencil.graph import Node

TERMS = ("source", "damping", "diffusion")
# What a weight of 1 does in one frame, to a standardised field and with lengths in cells.
SOURCE, DAMPING, DIFFUSION = 0.1, 0.01, 0.1


class Correction(nn.Module):
    """Adds source(x, y) - damping (field - its mean) + diffusion Δfield to each field's tendency.

    The source's waves are scaled down above `resolved`, which the sensors cannot tell apart.
    A nonnegative field gets none: they would wet dry land, or draw on it.
    """

    envelope: Tensor
    free: Tensor

    def __init__(self, solver: Solver, resolved: float) -> None:
        super().__init__()
        self.fields, self.dt, self.cell = solver.fields, solver.dt, min(solver.grid.spacing)
        self.modes = Modes(solver)
        envelope = 1 / (1 + (self.modes.wavenumber / resolved) ** 4)
        envelope *= (len(envelope) / envelope.square().sum()).sqrt()
        self.register_buffer("envelope", envelope, persistent=False)
        free = [field not in solver.equation.nonnegative for field in self.fields]
        self.register_buffer("free", torch.tensor(free), persistent=False)
        self.source = nn.Parameter(torch.zeros_like(envelope))
        self.damping = nn.Parameter(torch.zeros(len(self.fields)))
        self.diffusion = nn.Parameter(torch.zeros(len(self.fields)))

    def forward(self, mean: Tensor, std: Tensor) -> dict[str, Tensor]:
        """The added coefficients of `corrected`, in physical units."""
        sources = SOURCE / self.dt * self.modes.states((self.envelope * self.source)[None])
        dampings = DAMPING / self.dt * self.damping
        diffusions = DIFFUSION * self.cell**2 / self.dt * self.diffusion
        coefficients: dict[str, Tensor] = {}
        for at, field in enumerate(self.fields):
            terms = sources[:, at] * std[at] + dampings[at] * mean[at], dampings[at], diffusions[at]
            coefficients |= dict(
                zip(_names(field), (self.free[at] * x for x in terms), strict=True)
            )
        return coefficients


def corrected(equation: Equation) -> Equation:
    """The equation with a source, a damping and a diffusion for each field, all unbound."""

    def add(tendency: Node, field: Node, source: Node, damping: Node, diffusion: Node) -> Node:
        return tendency + source - damping * field + diffusion * laplacian(field)

    return with_added_terms(equation, add, [_names(field) for field in equation.fields])


def _names(field: str) -> list[str]:
    return [f"learned_{term}_of_{field}" for term in TERMS]


def _projection(solver: Solver) -> Solver:
    """A solver whose tendency is the state itself, less its divergence."""
    given = solver.equation
    same = Equation(lambda *fields: fields, fields=given.fields, name="projection", **given.traits)
    return changed(solver, same)


class Dynamics:
    """Rolls standardised states out, with the coefficients that a model has at this moment.

    Gradients reach the coefficients only if `learning`: the search has no use for them.
    Training is `lenient`, since it must go on when one of its states blows up.
    `t0` is the time of each start. Without it, they are trials at times like the training data's.
    """

    def __init__(
        self, model: Any, substeps: int | str, learning: bool = False, lenient: bool = False
    ) -> None:
        given, self.model = extended(model.solver, learning), model
        self.rollout: Any = lenient_rollout if lenient else Solver.rollout
        equation, coefficients = given.equation, given.equation.coefficients
        if model.corrects:
            equation = corrected(equation)
            coefficients = coefficients | model.correction(model.mean, model.std)
        self.coefficients = {
            name: value.detach() if isinstance(value, Tensor) and not learning else value
            for name, value in coefficients.items()
        }
        self.solver = changed(given, equation, substeps=substeps)
        self.projection = _projection(given) if equation.incompressible else None

    def states(self, starts: Tensor, first: int, count: int, t0: Tensor | None = None) -> Tensor:
        """`count` frames, from the one that comes `first` steps after `starts`."""
        return self.model.standardise(self._frames(starts, first, count, t0), self.solver.grid.ndim)

    def readings(self, starts: Tensor, first: int, count: int, t0: Tensor) -> Tensor:
        """The same frames at the sensors."""
        readings = self.model.sensors.sample(self._frames(starts, first, count, t0))
        return self.model.standardise(readings) + self.model.offset

    def _frames(self, starts: Tensor, first: int, count: int, t0: Tensor | None) -> Tensor:
        solver, clock = self.solver, self.model.clock(len(starts) if t0 is None else t0)
        # A sum of smooth waves dips below 0 on dry land.
        starts = self.model.floored(self.model.physical(starts, solver.grid.ndim), solver.grid.ndim)
        if self.projection is not None:
            starts = self.projection.tendency(starts, **clock)
        return self.rollout(solver, starts, first + count - 1, **self.coefficients, **clock)[
            :, first:
        ]
