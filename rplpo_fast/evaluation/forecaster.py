"""A model that forecasts from sensor readings, as its user sees it."""

import copy
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from rplpo_fast.data.description import (
    describe_sensors,
    describe_solver,
    rebuild_sensors,
    rebuild_solver,
)
from rplpo_fast.data.stored_model import TrainedModel
from rplpo_fast.nn.arguments import check_steps
from rplpo_fast.nn.solver import Solver
from rplpo_fast.sensing.sensors import Sensors

# At a time, which bounds the memory of a large request.
MOST_HISTORIES, MOST_CELLS = 64, 2**18


class Prediction(NamedTuple):
    """Readings (batch, steps, field, sensor), and states from the history's end on."""

    readings: Tensor
    states: Tensor


class Forecaster(TrainedModel):
    """Forecasts and reconstructs in physical units. A subclass supplies `predict`.

    A history is (batch, history, field, sensor), with NaN for missing readings. Results come on
    its device and in its floating-point type.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, sensors: Sensors, solver: Solver, settings: Any) -> None:
        super().__init__(settings)
        self.sensors = copy.deepcopy(sensors)
        self.solver = solver
        self.history: int = settings.history
        self.register_buffer("mean", torch.zeros(len(solver.fields)))
        self.register_buffer("std", torch.ones(len(solver.fields)))

    def predict(self, history: Tensor, steps: int) -> Prediction:
        """From a standardised history: `steps` readings, and `steps` + 1 states."""
        raise NotImplementedError

    def predict_readings(self, history: Tensor, steps: int) -> Tensor:
        """The readings of `predict`, for a subclass to give at less cost."""
        return self.predict(history, steps).readings

    def forecast(self, history: Any, steps: int = 1) -> Tensor:
        """The next readings, as (batch, steps, field, sensor)."""
        return self._infer(history, steps, lambda *given: [self.predict_readings(*given)])[0]

    def rollout(self, history: Any, steps: int) -> Tensor:
        """Full states from the history's last frame on, as (batch, steps + 1, field, x, y)."""
        return self.forecast_with_states(history, steps).states

    def forecast_with_states(self, history: Any, steps: int) -> Prediction:
        """What `forecast` and `rollout` give, for the cost of one."""
        return Prediction(*self._infer(history, steps, self.predict))

    def reconstruct(self, history: Any) -> Tensor:
        """The full state at the history's last frame, as (batch, field, x, y)."""
        return self.rollout(history, 0)[:, 0]

    def standardise(self, values: Tensor, space_dims: int = 1) -> Tensor:
        """Physical values, whose field axis has `space_dims` axes after it, standardised."""
        mean, std = self._statistics(values, space_dims)
        return (values - mean) / std

    def physical(self, values: Tensor, space_dims: int = 1) -> Tensor:
        """The inverse of `standardise`."""
        mean, std = self._statistics(values, space_dims)
        return values * std + mean

    def _statistics(self, like: Tensor, space_dims: int) -> tuple[Tensor, Tensor]:
        shape = (-1, *[1] * space_dims)
        return self.mean.to(like).view(shape), self.std.to(like).view(shape)

    @torch.no_grad()
    def _infer(
        self, history: Any, steps: int, predict: Callable[[Tensor, int], Sequence[Tensor]]
    ) -> list[Tensor]:
        """Each of `predict`'s results, in physical units."""
        check_steps(steps)
        history = self.checked(history, "history", "batch")
        if history.shape[1] != self.history:
            raise ValueError(
                f"a history has {self.history} frames, not {history.shape[1]}; "
                f"pass the latest, as readings[:, -{self.history}:]"
            )
        was_training = self.training
        self.eval()
        at_once = min(MOST_HISTORIES, math.ceil(MOST_CELLS / math.prod(self.sensors.grid.shape)))
        batches = self.standardise(history).to(self.mean).split(at_once)
        results = [
            [self.physical(part.to(history), part.ndim - 3) for part in predict(batch, steps)]
            for batch in batches
        ]
        self.train(was_training)
        return [torch.cat(parts) for parts in zip(*results, strict=True)]

    def checked(self, readings: Any, name: str, first_axis: str = "trajectory") -> Tensor:
        """`readings` as a floating-point tensor, once they are known to fit this model."""
        readings = torch.as_tensor(readings).detach()
        fields, count = self.solver.fields, len(self.sensors)
        if readings.ndim != 4 or readings.shape[2:] != (len(fields), count) or not readings.numel():
            raise ValueError(
                f"expected {name} shaped ({first_axis}, time, {len(fields)}, {count}) for the "
                f"fields {', '.join(fields)} at {count} sensors, got {tuple(readings.shape)}; "
                "give NaN for what was not measured"
            )
        if readings.isinf().any():
            raise ValueError(f"there are infinite values in {name}; give NaN for a bad reading")
        return readings.to(torch.promote_types(readings.dtype, torch.float32))

    def describe(self) -> dict[str, Any]:
        return {"solver": describe_solver(self.solver), "sensors": describe_sensors(self.sensors)}

    @classmethod
    def rebuild(cls, settings: Any, description: dict[str, Any], **parts: Any) -> Self:
        solver = rebuild_solver(description["solver"])
        return cls(rebuild_sensors(solver.grid, description["sensors"]), solver, settings, **parts)
