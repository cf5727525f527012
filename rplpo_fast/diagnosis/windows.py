"""Runs of consecutive frames, and a set-up's residuals on them."""

import math
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from rplpo_fast.diagnosis.setup import Setup
from rplpo_fast.nn.weights import fill_missing
from rplpo_fast.runtime.budget import Budget, OverBudget, at_most

ROUNDING = 100  # a change within this many roundings is no change
SLOW = 1e-3  # of the largest field's values: a larger change is never taken for rounding
NUDGE, BUMP = 0.05, 0.1
WORST = 100  # times the size of its terms: the most that a steady field's residual counts as


class Misfit(NamedTuple):
    """Residuals (window, field, *space), and the (window, field) mean squares to compare with."""

    cells: Tensor
    change: Tensor
    substeps: Budget

    @property
    def residual(self) -> Tensor:
        return mean_squares(self.cells)

    @property
    def worst(self) -> float:
        """The worst field's relative residual, over all the windows."""
        return float((self.residual.sum(0) / self.change.sum(0)).nan_to_num(math.inf).max().sqrt())


@dataclass(frozen=True)
class Windows:
    """Physical frames (window, time, field, *space), with each window's mask and first frame."""

    frames: Tensor
    mask: Tensor
    trajectory: Tensor
    frame: Tensor

    def __getitem__(self, part: slice) -> "Windows":
        return Windows(self.frames[part], self.mask[part], self.trajectory[part], self.frame[part])

    @cached_property
    def filled(self) -> Tensor:
        """The frames, with a typical value in each masked cell that has none."""
        if self.mask.all():
            return self.frames
        return fill_missing(self.frames, ~self.mask[:, None], self.frames.ndim - 3)

    def residual(self, setup: Setup, frames: Tensor) -> Tensor:
        """That of each window's first frames. It is 0 at any points beyond the set-up's grid."""
        frames = frames[:, : setup.span].permute(0, 1, 2, *(3 + axis for axis in setup.axes))
        spare = [size - n for size, n in zip(frames.shape[3:], setup.grid.shape, strict=True)]
        for axis, n in enumerate(setup.grid.shape):
            frames = frames.narrow(3 + axis, 0, n)
        given = dict(setup.coefficients)
        if setup.driven:
            given["t0"] = (setup.t0 + setup.dt * self.frame.double()).to(frames.device)
        if setup.scheme is None:
            residual = setup.loss.residual(frames[:, 0], **given)
        else:
            residual = setup.loss.residual(frames, **given)[:, 0]
        residual = functional.pad(residual, [width for n in spare[::-1] for width in (0, n)])
        return residual.permute(0, 1, *(2 + setup.axes.index(a) for a in range(len(spare))))

    def first_substeps(self, setup: Setup) -> int:
        """The most that the first and last frames ask for, before any step is taken."""
        counts: list[int] = []
        for frames in self.filled, self.filled.flip(1):
            with at_most(0) as budget, suppress(ValueError if counts else OverBudget):
                self.residual(setup, frames)
            counts.append(budget.count)
        return max(counts)

    def misfit(
        self, setup: Setup, most_substeps: float = math.inf, change: Tensor | None = None
    ) -> Misfit:
        """`change` is what to compare with, if that is known."""
        with at_most(most_substeps) as budget:
            residual = self.residual(setup, self.filled)
        with at_most(2 * most_substeps):
            counted = self._counted(setup, residual, budget.count)
            cells = residual.where(counted, 0).double()
            change = self._change(setup, cells, counted) if change is None else change
        return Misfit(cells, change, budget)

    def _counted(self, setup: Setup, residual: Tensor, substeps: int) -> Tensor:
        """The cells in the mask whose stencils reach no missing value and no "interior" edge."""
        counted = self.mask
        if setup.takes_steps and setup.substeps == "auto":
            setup = setup.but(substeps=substeps)
        if any("interior" in sides for sides in setup.grid.boundary):
            counted = counted & self.residual(setup, self.filled * torch.nan).isnan()
        if not self.frames.isfinite().all():
            raw = self.residual(setup, self.frames)
            counted = counted & (raw.isfinite() | ~residual.isfinite())
        if not counted.any():
            raise ValueError("the mask leaves no cell whose stencils reach only known values")
        return counted

    def _change(self, setup: Setup, residual: Tensor, counted: Tensor) -> Tensor:
        """Each field's change or, where it has none to speak of, the size of its terms."""
        frames, error = self.filled[:, : setup.span], mean_squares(residual)
        eps = torch.finfo(frames.dtype).eps
        values = mean_squares(frames[:, 0].where(counted, 0))
        step = (frames[:, -1] - frames[:, 0]) / max(setup.span - 1, 1)
        change, least = mean_squares(step.where(counted, 0)), values * (ROUNDING * eps) ** 2
        timeless = [setup.span == 1 or name in setup.equation.constraints for name in setup.fields]
        still = torch.tensor(timeless, device=change.device).expand_as(change)
        change, least = change * ~still, least * ~still

        def response(nudge: Tensor, cells: Tensor = counted) -> Tensor:
            moved = self.residual(setup, frames + nudge) - residual
            size = mean_squares(moved.where(cells, 0)).nan_to_num(0, 0)
            return size * counted.double().mean() / cells.double().mean().clamp(min=1e-9)

        slow = change <= SLOW**2 * values.amax(1, keepdim=True)
        if (slow & (error > SLOW**2 * torch.maximum(change, least))).any():
            # One field's rounding shows in the others' residuals, as a lake's depth in its flow.
            draws = torch.rand(frames.shape[2:], generator=torch.Generator().manual_seed(0))
            rounding = response(frames * (eps * (2 * draws.to(frames) - 1)))
            least = least + slow * ROUNDING**2 * rounding
            still = still | (slow & (change <= least))
        if (still & (error > SLOW**2 * least)).any():
            inside = counted & interior(setup, frames.shape[3:], wraps=True).to(counted.device)
            terms = [response(nudge, inside) / NUDGE**2 for nudge in _nudges(frames)]
            size = reduce(torch.maximum, terms, error.nan_to_num(0, 0) / WORST**2)
            change = change.where(~still, size)
        return torch.maximum(change, least).clamp(min=1e-300)


def _nudges(frames: Tensor) -> list[Tensor]:
    """Each field's variation made smaller, which moves the residual by the terms that it is in.

    A bump is for an equation such as Laplace's, whose only terms shrink together.
    """
    space = tuple(range(3, frames.ndim))
    variation = NUDGE * (frames.mean(space, keepdim=True) - frames)
    chosen = torch.eye(frames.shape[2]).to(frames).view(frames.shape[2], -1, *[1] * len(space))
    arches = [torch.hann_window(frames.shape[axis]).to(frames) for axis in space]
    bump = math.prod(torch.meshgrid(*arches, indexing="ij"))
    return [*(variation * field for field in chosen), BUMP * bump * variation]


def interior(setup: Setup, shape: tuple[int, ...], wraps: bool = False) -> Tensor:
    """The cells that are `order` from every side, or the middle of a narrower grid.

    With `wraps`, periodic axes have no sides.
    """
    inside, width = torch.zeros(shape, dtype=torch.bool), setup.order
    periodic = [wraps and setup.grid.periodic[setup.axes.index(a)] for a in range(len(shape))]
    widths = [
        0 if whole else min(width if isinstance(width, int) else 4, (size - 1) // 2)
        for size, whole in zip(shape, periodic, strict=True)
    ]
    inside[tuple(slice(w, size - w) for w, size in zip(widths, shape, strict=True))] = True
    return inside


def squares(values: Tensor) -> Tensor:
    """Squares in float64, in which a step that blew up counts as infinite."""
    return values.double().square().nan_to_num(math.inf, math.inf)


def mean_squares(values: Tensor) -> Tensor:
    return squares(values).flatten(2).mean(2)
