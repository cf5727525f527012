"""A call as ordinary torch operations around a tendency, which autograd differentiates.

With the plain back end's tendency this is the reference, and serves double backward and
`torch.func`. States here are (batch, time, field, *grid), in physical units.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from rplpo_fast.backends import plain
from rplpo_fast.plans.problem import Call
from rplpo_fast.plans.projection import gradient_directions, project, spacing_of
from rplpo_fast.runtime.substeps import stable_count
from rplpo_fast.stencil.listing import Listing


class Unfused:
    """`counts` fixes each frame's number of substeps, to repeat a fused call."""

    def __init__(self, call: Call, tensors: Sequence[Tensor], counts: Sequence[int] = ()) -> None:
        self.call, self.problem, self.counts = call, call.problem, counts
        self.states, self.weight, self.coefficient_tensors = call.unpack(tensors)
        self.numbers = dict(zip(call.problem.numbers, call.numbers, strict=True))
        self.directions = None
        if self.problem.velocity_axes:
            self.directions = gradient_directions(self.problem, spacing_of(call), tensors[0])

    def value(self) -> Tensor:
        call, given = self.call, self.states[0]
        state = self._lift(given)
        if call.form in ("step", "rollout"):
            frames = [state]
            for t in range(call.steps):
                drift = self.drift(self.physical(frames[-1]), t)
                frames.append(frames[-1] + self._rescale(drift, -1))
            return torch.cat(frames, 1) if call.form == "rollout" else frames[1][:, 0]
        residual = (
            self.tendency(self.physical(state)) if call.form == "instant" else self.residual()
        )
        if call.head == "field":
            return residual if given.dim() == residual.dim() else residual[:, 0]
        squares = residual.square()
        if self.weight is not None:
            weight = self._lift(self.weight)
            squares = weight * torch.where(weight != 0, residual, 0).square() + self._missing()
        sums = squares.flatten(3).sum((1, 3))
        each = self.numbers["share"] * sums * self._by_field("importance", sums).flatten()
        return each if call.head == "each" else each.sum()

    def _missing(self) -> Tensor:
        """0, or NaN if a mask would hide a non-finite value that the stencils read."""
        read = [*self.states[: 1 if self.problem.tableau else 2], *self.coefficient_tensors]
        return torch.stack([(x - x).detach().sum() for x in read]).sum()

    def residual(self) -> Tensor:
        frames = torch.stack(list(self.states), 1) if self.call.form == "pair" else self.states[0]
        change = self._rescale(frames[:, 1:] - frames[:, :-1], 1)
        if self.problem.tableau:
            return change - self.drift(self.physical(self.starts()), 0)
        slopes = self.tendency(self.physical(frames))
        return change - self.numbers["dt"] / 2 * (slopes[:, :-1] + slopes[:, 1:])

    def starts(self) -> Tensor:
        """The states that steps begin at."""
        first = self.states[0]
        return first[:, :-1] if self.call.form == "trajectory" else self._lift(first)

    def drift(self, start: Tensor, frame: int) -> Tensor:
        """The change of `start` over one frame."""
        assert self.problem.tableau
        count = self.counts[frame] if self.counts else self.call.substeps
        count = count or self.stable_substeps(start)
        h, tableau = self.numbers["dt"] / count, self.problem.tableau
        drift = None
        for _ in range(count):
            state = start if drift is None else start + drift
            slopes: list[Tensor] = []
            for row in tableau.a:
                slopes.append(self.tendency(_advance(state, h, row, slopes)))
            drift = _advance(drift, h, tableau.b, slopes)
        assert drift is not None
        return drift

    def tendency(self, state: Tensor) -> Tensor:
        slope = self.unprojected(state)
        return slope if self.directions is None else project(slope, self.directions)

    def unprojected(self, state: Tensor) -> Tensor:
        field = state[:, :, 0]
        results = self._evaluate(self.problem.listing, state)
        return torch.stack(
            [(x if x.dim() else x.to(field.device)).expand_as(field) for x in results], 2
        )

    def stable_substeps(self, state: Tensor) -> int:
        with torch.no_grad():
            sizes = [x.abs() for x in self._evaluate(self.problem.factor_listing, state)]
            largest = [x.nan_to_num(0, 0).max() for x in sizes]
        # Under vmap, one count serves all the mapped calls.
        return stable_count(self.call, [float(torch.func.debug_unwrap(x).max()) for x in largest])

    def physical(self, state: Tensor) -> Tensor:
        if not self.problem.standardised:
            return state
        return self._rescale(state, 1) + self._by_field("mean", state)

    def _rescale(self, state: Tensor, power: int) -> Tensor:
        return state * self._by_field("std", state) ** power if self.problem.standardised else state

    def _by_field(self, name: str, like: Tensor) -> Tensor:
        values = [self.numbers[f"{name}{f}"] for f in range(len(self.problem.fields))]
        return by_field(values, like, self.problem.ndim)

    def _lift(self, x: Tensor) -> Tensor:
        """`x` with all of the axes (batch, time, field, *grid)."""
        lead = x.dim() - self.problem.ndim
        index = {0: (None,) * 3, 1: (slice(None), None, None), 2: (slice(None), None)}
        return x[index[lead]] if lead in index else x

    def _evaluate(self, listing: Listing, state: Tensor) -> list[Tensor]:
        tensors, inputs = list(self.coefficient_tensors), list(state.unbind(2))
        for i, kind in enumerate(self.call.kinds):
            if kind == "n":
                number = self.call.numbers[len(self.problem.constants) + i]
                inputs.append(torch.tensor(number, dtype=torch.float64, device="cpu"))
            else:
                x = tensors.pop(0)
                inputs.append(self._lift(x)[:, :, 0] if x.dim() else x)
        return plain.evaluate(listing, inputs, self.problem.sides, self.numbers, self.problem.shape)


def by_field(values: Sequence[float], like: Tensor, ndim: int) -> Tensor:
    """Numbers along a state's field axis. Filled on the device, so graphs can capture it."""
    filled = [torch.full((1,) * ndim, v, dtype=like.dtype, device=like.device) for v in values]
    return torch.stack(filled)


def _advance(
    base: Tensor | None, h: float, weights: Sequence[float], slopes: Sequence[Tensor]
) -> Tensor:
    for weight, slope in zip(weights, slopes, strict=True):
        if weight:
            base = h * weight * slope if base is None else torch.add(base, slope, alpha=h * weight)
    assert base is not None
    return base
