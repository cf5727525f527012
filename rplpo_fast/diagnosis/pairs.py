"""Pairs of consecutive frames, and a set-up's residuals on them."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rplpo_fast.diagnosis.setup import Setup
from rplpo_fast.nn.weights import fill_missing

ROUNDING = 100  # a change within this many roundings of a field's values is no change


class Misfit(NamedTuple):
    """Squared residuals (pair, field, *space), and the (pair, field) means to compare them with."""

    cells: Tensor
    change: Tensor

    @property
    def residual(self) -> Tensor:
        return self.cells.flatten(2).mean(2)


@dataclass(frozen=True)
class Pairs:
    """Physical frames (pair, field, *space), with each pair's coefficients, mask and frame."""

    before: Tensor
    after: Tensor
    coefficients: dict[str, Any]
    mask: Tensor
    frame: Tensor

    def residual(self, setup: Setup, before: Tensor, after: Tensor) -> Tensor:
        order = (0, 1, *(2 + axis for axis in setup.axes))
        back = [order.index(axis) for axis in range(len(order))]
        states = before.permute(order), after.permute(order)
        return setup.loss.residual(*states, **self.coefficients).permute(back)

    def filled(self) -> tuple[Tensor, Tensor]:
        """The frames, with a typical value in each masked cell that has none."""
        if self.mask.all():
            return self.before, self.after
        ndim = self.before.ndim - 2
        return fill_missing(self.before, ~self.mask, ndim), fill_missing(
            self.after, ~self.mask, ndim
        )

    def stable_substeps(self, setup: Setup) -> int | None:
        """The explicit steps per dt that the states need, or None if too many are."""
        loss = (setup.but(scheme="rk4") if setup.is_implicit else setup).loss
        try:
            return loss.stable_substeps(self.filled()[0], **self.coefficients)
        except ValueError:
            return None

    def misfit(self, setup: Setup) -> Misfit:
        before, after = self.filled()
        residual = self.residual(setup, before, after)
        counted = self._counted(setup, residual)
        change = _mean_squares((after - before).where(counted, 0))
        for name in setup.equation.constraints:
            change[:, setup.fields.index(name)] = self._terms(setup)[:, setup.fields.index(name)]
        size = _mean_squares(before.where(counted, 0)) + change.amax(1, keepdim=True)
        least = (size * (ROUNDING * torch.finfo(before.dtype).eps) ** 2).clamp(min=1e-300)
        return Misfit(_squares(residual.where(counted, 0)), torch.maximum(change, least))

    def _counted(self, setup: Setup, residual: Tensor) -> Tensor:
        """The cells in the mask whose stencils reach no missing value and no "interior" edge."""
        counted, (before, after) = self.mask, self.filled()
        if any("interior" in sides for sides in setup.grid.boundary):
            counted = counted & self.residual(setup, before, after + torch.nan).isnan()
        if not (self.before.isfinite().all() and self.after.isfinite().all()):
            if setup.substeps == "auto" and not setup.is_implicit:
                setup = setup.but(substeps=self.stable_substeps(setup))
            raw = self.residual(setup, self.before, self.after)
            counted = counted & (raw.isfinite() | ~residual.isfinite())
        if not counted.any():
            raise ValueError("the mask leaves no cell whose stencils reach only known values")
        return counted

    def _terms(self, setup: Setup) -> Tensor:
        """A constraint has no change to be compared with, so its largest term stands in."""
        before, after = self.filled()
        without = [after.index_fill(1, f, 0) for f in torch.arange(after.shape[1]).to(after.device)]
        residuals = (self.residual(setup, before, part).where(self.mask, 0) for part in without)
        return torch.stack([*map(_mean_squares, residuals)]).amax(0)


def _squares(values: Tensor) -> Tensor:
    """Squares in float64, in which a step that blew up counts as infinite."""
    return values.double().square().nan_to_num(math.inf, math.inf)


def _mean_squares(values: Tensor) -> Tensor:
    return _squares(values).flatten(2).mean(2)
