"""A filter that learns the gauges' offsets as it goes, for trials.

A slow flow's mean profile, a gauge's offset and a wrong number can each stand in for the others.
With the offsets held at any guess, the others would be found sharply and wrongly.
"""

import math
from typing import Any

import numpy as np
from torch import Generator, Tensor

from rplpo_fast.data.seeds import seed_of
from rplpo_fast.methods.ensemble.analysis import Covariance
from rplpo_fast.methods.ensemble.filter import Block, Filter

MEMBERS_A_GAUGE = 3  # within a taper, as each offset is one more unknown


class FloatingFilter(Filter):
    """Each member has offsets of its own, which readings move. So it serves one stream."""

    def __init__(self, model: Any) -> None:
        needed = MEMBERS_A_GAUGE * int(model.presence.count_nonzero())
        count = min(max(needed, model.settings.members), model.most_members())
        super().__init__(model, _reach(model, count / needed))
        self.count = count
        generator = Generator(self.like.device).manual_seed(seed_of(model.settings.seed) - 1)
        sizes = np.hypot(self.offset, self.variation[:, None]) * ~self.unmeasured[:, None]
        self.shifts = self.normal(sizes.size, generator).T * sizes.ravel()

    def offsets(self) -> np.ndarray:
        return self.offset + self.shifts.mean(0).reshape(self.offset.shape)

    def read(self, members: Tensor) -> np.ndarray:
        seen = super().read(members)
        return seen + self.shifts.reshape(seen.shape) if len(seen) == self.count else seen

    def update(
        self, members: Tensor, inflow: np.ndarray, *others: Any, **named: Any
    ) -> tuple[Tensor, np.ndarray, np.ndarray]:
        both = np.hstack([self.shifts, inflow])
        members, both, cost = super().update(members, both, *others, **named)
        self.shifts, inflow = np.hsplit(both, [self.offset.size])
        return members, inflow, cost

    def localised(self, covariance: Covariance, block: Block) -> Covariance:
        """An offset is moved by the gauges of its own block, by their distance."""
        weights = np.zeros((len(block.gauges), self.offset.size))
        weights[:, block.gauges] = block.taper.between
        covariance.with_inflow[:, : self.offset.size] *= weights
        return super().localised(covariance, block)


def _reach(model: Any, share: float) -> float:
    """The length of a taper that holds a `share` of the gauges."""
    width = model.spacing * (share * len(model.sensors)) ** (1 / model.sensors.grid.ndim)
    return width / math.sqrt(2 * math.pi) if share < 1 else math.inf
