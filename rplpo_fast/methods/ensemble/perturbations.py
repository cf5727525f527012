"""Smooth random changes to an ensemble, and keeping any change within what an equation allows."""

import math

import numpy as np
import torch
from torch import Generator, Tensor

from rplpo_fast.methods.ensemble.analysis import tensor_like
from rplpo_fast.methods.modes import waves_along
from rplpo_fast.nn.solver import Solver

STEEPNESS = 4.0  # a wave's variance is (1 + (wavenumber × length)²) to minus this power
REACH = 3.0  # so waves beyond this over the length have under a ten-thousandth of the longest's
MOST_WAVES = 256  # along an axis


class RandomFields:
    """Draws fields of variance 1 that are smooth over `length` and meet the grid's boundaries.

    Their spectrum is Matérn's, which tends to a Gaussian as its `steepness` grows.
    """

    def __init__(
        self,
        solver: Solver,
        fields: list[int],
        length: float,
        like: Tensor,
        steepness: float = STEEPNESS,
    ) -> None:
        by_axis, squares = [], torch.zeros(len(fields), dtype=torch.float64)
        for axis, extent in enumerate(solver.grid.extent):
            most = min(math.ceil(REACH * extent / (math.pi * length)) + 1, MOST_WAVES)
            by_field = [waves_along(solver, solver.fields[field], axis, most) for field in fields]
            waves, counts = map(torch.stack, zip(*by_field, strict=True))
            by_axis.append(waves.to(like))
            scaled = 2 * math.pi * length / extent * counts
            squares = squares[..., None] + scaled.view(len(fields), *[1] * axis, -1) ** 2
        self.waves = list(zip(*by_axis, strict=True))
        spectrum = (1 + squares * STEEPNESS / steepness) ** -steepness
        spectrum /= spectrum.sum(tuple(range(1, spectrum.ndim)), keepdim=True)
        self.amplitudes = (spectrum * math.prod(solver.grid.shape)).sqrt().to(like)

    def __call__(self, count: int, generator: Generator) -> Tensor:
        """(member, field, *grid), whose mean over the members is 0."""
        sizes = self.amplitudes
        draws = sizes.new_empty(count, *sizes.shape).normal_(generator=generator)
        draws.sub_(draws.sum(0), alpha=1 / count).mul_(sizes)
        if len(self.waves) == 1:
            return _summed(draws, self.waves[0])
        return torch.stack(list(map(_summed, draws.unbind(1), self.waves)), 1)


def _summed(amplitudes: Tensor, waves: tuple[Tensor, ...]) -> Tensor:
    """The sums of each axis's (wave, point) waves, by amplitudes that have those axes last."""
    for axis, along in enumerate(waves[:-1], -len(waves)):
        amplitudes = (amplitudes.movedim(axis, -1) @ along).movedim(-1, axis)
    return amplitudes @ waves[-1]


class Bounds:
    """Keeps depths from going negative, and thin water from being given a flow it cannot carry."""

    def __init__(self, solver: Solver) -> None:
        equation, index = solver.equation, solver.fields.index
        self.positive = [index(name) for name in equation.positive]
        self.nonnegative = [index(name) for name in equation.nonnegative]
        carried = equation.vectors if len(self.nonnegative) == 1 else ()
        self.flow = [index(name) for vector in carried for name in vector]

    def limit(self, old: Tensor, new: Tensor) -> Tensor:
        """Mend `new` (member, field, *grid) states in place. They were changed from `old`."""
        for field in self.positive:
            new[:, field].clamp_(min=old[:, field] / 2)
        for field in self.nonnegative:
            depth = new[:, field].clamp_(min=0)
            if self.flow:
                moved = (depth - old[:, field]).abs().amax(0)
                share = (depth / (old[:, field] / 2 + moved)).nan_to_num_(0).clamp_(max=1)
                for component in self.flow:
                    new[:, component] *= share
        return new

    def wet(self, members: Tensor) -> Tensor:
        """1, but 0 where a field that cannot be negative is 0."""
        flags = torch.ones_like(members)
        flags[:, self.nonnegative] = (members[:, self.nonnegative] > 0).to(flags)
        return flags

    def raised(self, old: Tensor, rises: np.ndarray) -> Tensor:
        """`old` with each field's level higher by one of the `rises`. A dry cell stays dry."""
        by_field = tensor_like(old, rises).view(-1, *[1] * (old.ndim - 2))
        return self.limit(old, old + by_field * self.wet(old))

    def added(self, old: Tensor, fields: list[int], changes: Tensor) -> Tensor:
        """`old` with random `changes` to some fields. A dry cell stays dry."""
        if len(fields) == old.shape[1] and not (self.positive or self.nonnegative):
            return old + changes
        new = old.clone(memory_format=torch.contiguous_format)
        for at, field in enumerate(fields):
            change = changes[:, at]
            if field in self.positive or field in self.nonnegative:
                most = old[:, field] / 2
                change = change.clamp(-most, most)
            new[:, field] += change
        return new
