"""The patch encoder: a linear estimate of the state, corrected around each sensor."""

import math
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from rplpo_fast.models.arguments import check_batch, check_positive, periodic_axes
from rplpo_fast.models.gated import LEAST_SPREAD, Anomaly, GatedNetwork
from rplpo_fast.models.interpolation import CHANGE_GAIN, Interpolation
from rplpo_fast.models.layers import in_full_precision, to_whole_patches

SMALLEST_PATCH = 4
MOST_READINGS, MOST_WEIGHTS = 4096, 2**25  # of a history, and of the linear estimate
RIDGE = 1e-3  # the linear estimate must bear this much noise
ROUNDING = 1e-6  # of standardised readings


class PatchEncoder(nn.Module):
    """Kriging and a linear map of the whole history, corrected by a network on patches of the grid.

    Maps standardised readings (batch, history, field, sensor) to the state at the history's last
    frame, (batch, field, *shape). Fill gaps first: the readings must not hold NaN.

    A patch is as large as the sensors are apart. So the network has about one point for each
    sensor, where it reads that sensor's own history before anything is interpolated.

    Args:
        fields, history, shape, cells, periodic: as for `UNetEncoder`.
        width, blocks: the network's channels, and its convolutions.
        dropout: the part that each gate drops in training.

    Examples:
        >>> import torch
        >>> from rplpo_fast.models import PatchEncoder
        >>> cells = torch.tensor([[2, 3], [9, 12], [14, 5]])
        >>> PatchEncoder(3, 4, (16, 16), cells)(torch.randn(8, 4, 3, 3)).shape
        torch.Size([8, 3, 16, 16])
    """

    slots: Tensor
    usual: Tensor
    linear: Tensor
    intercept: Tensor
    whitening: Tensor
    remainder: Tensor

    def __init__(
        self,
        fields: int,
        history: int,
        shape: Sequence[int],
        cells: Tensor,
        *,
        periodic: bool | Sequence[bool] = True,
        width: int = 96,
        blocks: int = 4,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        check_positive(fields=fields, history=history, width=width, blocks=blocks)
        periodic = periodic_axes(shape, periodic)
        self.interpolation = Interpolation(shape, cells, periodic, learned=False)
        self.patches = patches = Patches(shape, len(cells))
        self.anomaly = Anomaly(fields, shape)
        readings, values = history * fields * len(cells), fields * math.prod(shape)
        regressors = readings if readings <= min(MOST_READINGS, MOST_WEIGHTS // values) else 0
        self.register_buffer("slots", patches.slots(cells), persistent=False)
        self.register_buffer("usual", torch.zeros(history, fields, len(cells)))
        self.register_buffer("linear", torch.zeros(regressors, values))
        self.register_buffer("intercept", torch.zeros(values))
        self.register_buffer("whitening", _differences(history, fields))
        self.register_buffer("remainder", torch.full_like(self.anomaly.spread, 0.3))
        self.of_readings = nn.Linear(self.slots.shape[-1] * history * fields, width)
        self.of_estimate = nn.Linear(fields * patches.cells, width)
        self.network = GatedNetwork(patches.counts, periodic, width, blocks, dropout)
        self.correction = nn.Linear(width, fields * patches.cells)
        for weight in self.correction.parameters():
            weight.data.zero_()

    def forward(self, readings: Tensor) -> Tensor:
        check_batch(readings, self.usual.shape, "history, field, sensor")
        with torch.autocast(readings.device.type, enabled=False):
            estimate = self.estimate(readings)
            # High differences have long tails.
            own = (self._by_sensor(readings) @ self.whitening).asinh()
        own = functional.pad(own, (0, 0, 0, 1))[:, self.slots].flatten(-2)
        x = self.of_readings(own) + self.of_estimate(self.patches.cut(self.anomaly(estimate)))
        correction = self.patches.join(in_full_precision(self.correction, self.network(x)))
        return estimate.addcmul(self.remainder, correction)

    def estimate(self, readings: Tensor) -> Tensor:
        """The part of the state that is linear in the readings."""
        kriged = self.interpolation(readings[:, -1])
        regressors = (readings - self.usual).flatten(1)[:, : len(self.linear)]
        return kriged + torch.addmm(self.intercept, regressors, self.linear).view_as(kriged)

    @torch.no_grad()
    def fit(self, batches: Iterable[tuple[Tensor, Tensor]]) -> None:
        """Fit the linear map by ridge regression, and all scales, to batches of (readings, states).

        Without this the encoder starts from kriging alone. Above 4,096 readings in a history, or
        2²⁵ weights, there is no linear map, and only the mean state and the scales are fitted.
        """
        count = 0
        gram = moments = squares = self.usual.new_zeros((), dtype=torch.float64)
        for readings, states in batches:
            if not count:
                self._fit_scales(readings, states)
            x = (readings - self.usual).flatten(1)[:, : len(self.linear)].double()
            x = functional.pad(x, (0, 1), value=1.0)
            y = (states - self.interpolation(readings[:, -1])).flatten(1).double()
            count, squares = count + len(x), squares + y.square().sum(0)
            gram, moments = gram + x.T @ x, moments + x.T @ y
        ridge = count * RIDGE**2 * torch.eye(len(self.linear) + 1).to(x)
        weights = torch.linalg.solve(gram + ridge, moments)
        self.linear.copy_(weights[:-1])
        self.intercept.copy_(weights[-1])
        left = (squares - (weights * moments).sum(0)).view(len(self.remainder), -1).mean(1) / count
        self.remainder.copy_(left.clamp(min=LEAST_SPREAD**2).sqrt().view_as(self.remainder))

    def _fit_scales(self, readings: Tensor, states: Tensor) -> None:
        self.anomaly.fit(states)
        self.usual.copy_(readings.mean(0))
        own = self._by_sensor(readings).flatten(0, 1).double()
        identity = torch.eye(own.shape[1]).to(own)
        # Frame by frame from the latest, what the later ones do not foretell: much as differences.
        factor = torch.linalg.cholesky(own.T @ own / len(own) + ROUNDING**2 * identity)
        self.whitening.copy_(torch.linalg.solve_triangular(factor, identity, upper=False).T)

    def _by_sensor(self, readings: Tensor) -> Tensor:
        """(batch, sensor, history × field), the latest frame first."""
        return (readings - self.usual).flip(1).flatten(1, 2).mT


class Patches:
    """Equal blocks that cover a grid. On a lattice of so many `sensors`, all look alike."""

    def __init__(self, shape: Sequence[int], sensors: int) -> None:
        spacing = math.ceil((math.prod(shape) / sensors) ** (1 / len(shape)) - 1e-6)
        side = spacing * math.ceil(SMALLEST_PATCH / spacing)
        self.sides = [min(side, size) for size in shape]
        self.overhang = to_whole_patches(shape, self.sides)
        self.counts = [math.ceil(size / side) for size in shape]
        self.cells = math.prod(self.sides)

    def slots(self, cells: Tensor) -> Tensor:
        """(*counts, slot): each patch's sensors, and then the number after the last sensor's."""
        places = torch.as_tensor(cells).cpu().clamp(min=0).long() // torch.tensor(self.sides)
        strides = [math.prod(self.counts[axis + 1 :]) for axis in range(len(self.counts))]
        patch, sensors = (places * torch.tensor(strides)).sum(1).sort(stable=True)
        slot = torch.arange(len(patch)) - torch.searchsorted(patch, patch)
        slots = torch.full((math.prod(self.counts), int(slot.max()) + 1), len(patch))
        slots[patch, slot] = sensors
        return slots.unflatten(0, self.counts)

    def cut(self, states: Tensor) -> Tensor:
        """From (batch, field, *shape) to (batch, *counts, field × cell)."""
        states = functional.pad(states, self.overhang)
        for axis, side in enumerate(self.sides, start=2):
            states = states.unfold(axis, side, side)
        return states.movedim(1, len(self.sides) + 1).flatten(len(self.sides) + 1)

    def join(self, patches: Tensor) -> Tensor:
        """The inverse of `cut`."""
        ndim = len(self.sides)
        order = [own for axis in range(1, ndim + 1) for own in (axis, axis + ndim + 1)]
        states = patches.unflatten(-1, (-1, *self.sides)).permute(0, ndim + 1, *order)
        sizes = (count * side for count, side in zip(self.counts, self.sides, strict=True))
        states = states.reshape(len(states), -1, *sizes)
        return functional.pad(states, [-cells for cells in self.overhang])


def _differences(history: int, fields: int) -> Tensor:
    """The map from a sensor's frames, latest first, to the latest and the changes up to it."""
    matrix = torch.eye(history * fields)
    matrix[:, fields:] = CHANGE_GAIN * (matrix[:, :-fields] - matrix[:, fields:])
    return matrix
