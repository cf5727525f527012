"""Forecasts and reconstructions that need no network. Any model should be read beside them."""

import math
from collections.abc import Callable
from functools import partial, reduce

import torch
from torch import Tensor

from rplpo_fast.data.observed import Windows
from rplpo_fast.evaluation.metrics import forecast_error
from rplpo_fast.sensing import interpolation
from rplpo_fast.sensing.interpolation import fill_gaps
from rplpo_fast.sensing.sensors import Sensors

PENALTIES = [10.0**power for power in range(-12, 2)]  # over the features' mean square
MOST_FEATURES = 5000  # of a history, past which ridge regression is no longer cheap
MOST_PAIRS = 20_000
TRIAL_HISTORIES = 256


def _repeat(advance: Callable[[Tensor], Tensor], history: Tensor, steps: int) -> Tensor:
    """Forecast by feeding each step's result back into the history."""
    frames = list(fill_gaps(history).double().unbind(1))
    for _ in range(steps):
        frames.append(advance(torch.stack(frames[-history.shape[1] :], 1)))
    return torch.stack(frames[history.shape[1] :], 1)


def extrapolation(history: Tensor, steps: int, degree: int = 3) -> Tensor:
    """Extend the polynomial in time through each sensor's latest readings."""
    points = min(degree + 1, history.shape[1])
    weights = {back: -((-1) ** back) * math.comb(points, back) for back in range(1, points + 1)}

    def advance(frames: Tensor) -> Tensor:
        return torch.stack([weight * frames[:, -back] for back, weight in weights.items()]).sum(0)

    return _repeat(advance, history, steps)


persistence = partial(extrapolation, degree=0)


class Ridge:
    """A linear map from a history to the next change, fitted to standardised readings.

    The penalty is chosen for each horizon, by how well a fit to `readings` forecasts `held_out`.
    """

    def __init__(self, readings: Tensor, held_out: Tensor, history: int) -> None:
        self.held_out, self.history = held_out, history
        windows = Windows(readings, history + 1)
        index = windows.spread(MOST_PAIRS)
        histories = fill_gaps(windows(index)[:, :-1]).double()
        following = Windows(fill_gaps(readings), history + 1)(index)[:, -1]
        features, changes = self._features(histories), (following - histories[:, -1]).flatten(1)
        self.scale = features.square().sum() / features.shape[1]
        # The smaller of the two Gram matrices gives the same fit, and its size costs a cube.
        if len(features) < features.shape[1]:
            self.spectrum, by_pair = torch.linalg.eigh(features @ features.T)
            self.basis, self.projected = features.T @ by_pair, by_pair.T @ changes
        else:
            self.spectrum, self.basis = torch.linalg.eigh(features.T @ features)
            self.projected = self.basis.T @ (features.T @ changes)
        self.chosen: dict[int, list[Tensor]] = {}

    def __call__(self, history: Tensor, steps: int) -> Tensor:
        if steps not in self.chosen:
            fits = (self._weights(penalty) for penalty in PENALTIES)
            self.chosen[steps] = min(fits, key=partial(self._trial_error, steps=steps))
        return self._forecast(self.chosen[steps], history, steps)

    @staticmethod
    def _features(histories: Tensor) -> Tensor:
        return torch.nn.functional.pad(histories.flatten(1), (0, 1), value=1.0)

    def _weights(self, penalty: float) -> list[Tensor]:
        """The map, left as two factors where those are the smaller."""
        amounts = self.projected / (self.spectrum.clamp(min=0) + penalty * self.scale)[:, None]
        return [self.basis, amounts] if len(amounts) < amounts.shape[1] else [self.basis @ amounts]

    def _forecast(self, weights: list[Tensor], history: Tensor, steps: int) -> Tensor:
        def advance(frames: Tensor) -> Tensor:
            change = reduce(torch.matmul, weights, self._features(frames))
            return frames[:, -1] + change.view_as(frames[:, -1])

        return _repeat(advance, history, steps)

    def _trial_error(self, weights: list[Tensor], steps: int) -> float:
        data, forecast = self.held_out, partial(self._forecast, weights)
        steps = min(steps, data.shape[1] - self.history)
        error = forecast_error(forecast, data, data, self.history, steps, TRIAL_HISTORIES)
        return math.inf if math.isnan(error) else error


def interpolations(sensors: Sensors) -> dict[str, Callable[[Tensor], Tensor]]:
    """The ways from (..., sensor) to (..., x, y) that suit this layout, by name."""
    ways: dict[str, Callable[[Tensor], Tensor]] = {
        "nearest": partial(interpolation.nearest, sensors)
    }
    if sensors.lattice is not None and sensors.grid.ndim == 2:
        # As images, which is how the RPLPO paper's Table 9 enlarges them.
        for mode in ("nearest", "bilinear", "bicubic"):
            ways[mode] = partial(interpolation.resized, sensors, mode=mode)
    if sensors.lattice is not None:
        ways["spline"] = partial(interpolation.spline, sensors)
    return {**ways, "kriging": partial(interpolation.kriged, sensors)}
