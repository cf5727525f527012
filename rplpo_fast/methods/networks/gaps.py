"""Filling a history's gaps with the values that its other readings make likeliest."""

import math

import torch
from torch import Tensor, nn

from rplpo_fast.models.patches import MOST_READINGS, RIDGE
from rplpo_fast.sensing.interpolation import fill_gaps

VALUES_AT_ONCE = 2**24


class Gaps(nn.Module):
    """A Gaussian over (history, field, sensor), and the conditional mean of what is missing.

    A taught encoder reads high differences in time, which a gap filled along time would ruin.
    Histories that are too large for a covariance are filled that way all the same, and so are
    those of a layout that it was not fitted to.
    """

    mean: Tensor
    precision: Tensor

    def __init__(self, shape: tuple[int, int, int]) -> None:
        super().__init__()
        size = math.prod(shape) if math.prod(shape) <= MOST_READINGS else 0
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("precision", torch.eye(size, dtype=torch.float64))

    def fit(self, histories: Tensor) -> None:
        """Learn from histories that have no gaps."""
        self.mean.copy_(histories.mean(0))
        x = (histories - self.mean).flatten(1)[:, : len(self.precision)].double()
        covariance = x.T @ x / len(x) + RIDGE**2 * torch.eye(x.shape[1]).to(x)
        self.precision.copy_(torch.linalg.inv(covariance))

    def forward(self, histories: Tensor) -> Tensor:
        most = int(histories.isnan().flatten(1).sum(1).max())
        if not most:
            return histories
        if not (len(self.precision) and self.mean.any()):
            return self.mean + fill_gaps(histories - self.mean)
        parts = histories.split(math.ceil(VALUES_AT_ONCE / most**2))
        return torch.cat([self._conditioned(part, most) for part in parts])

    def _conditioned(self, histories: Tensor, most: int) -> Tensor:
        x, precision = (histories - self.mean).flatten(1).double(), self.precision.double()
        gaps = x.isnan().byte().topk(most).indices  # and known readings, where gaps are fewer
        missing = x.isnan().gather(1, gaps)
        system = precision[gaps[:, :, None], gaps[:, None]]
        system = system.where(missing[:, :, None] & missing[:, None], torch.eye(most).to(x))
        pull = (x.nan_to_num() @ precision).gather(1, gaps)
        filled = x.scatter(1, gaps, -torch.linalg.solve(system, pull)).view_as(histories)
        return histories.where(~histories.isnan(), self.mean + filled.to(histories))
