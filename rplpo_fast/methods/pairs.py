"""Learning one step at a time, from pairs of a history and the frame after it."""

from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from rplpo_fast.data.observed import Pieces
from rplpo_fast.evaluation.forecaster import Forecaster, Prediction
from rplpo_fast.evaluation.metrics import misfit, relative_error
from rplpo_fast.methods.sensor_task import SensorData, SensorTask
from rplpo_fast.nn.solver import Solver
from rplpo_fast.sensing.sensors import Sensors
from rplpo_fast.training.settings import SensorSettings, setting
from rplpo_fast.training.task import Stage

LEAST_CHANGE = 1e-4  # in deviations: a field that barely moves must not get a divisor of 0


@dataclass(frozen=True, kw_only=True)
class PairSettings(SensorSettings):
    """The data loss, its batches, and the FNO that takes the step."""

    data_loss: str = setting(
        "relative_l2", "the error at the sensors", choices=("relative_l2", "l2", "l1")
    )
    run_length: int = setting(10, "consecutive pairs that are batched together", at_least=1)
    width: int = setting(32, "the FNO's channels", at_least=1)
    modes: int = setting(12, "the FNO's frequencies on each axis", at_least=1)
    layers: int = setting(4, "the FNO's layers", at_least=1)
    head: int = setting(128, "the width of the FNO's last hidden layer", at_least=1)
    padding: int | None = setting(
        None, "cells that the FNO adds to each axis; by default 9 unless it is periodic", at_least=0
    )

    def fno_options(self) -> dict[str, Any]:
        return {
            name: getattr(self, name) for name in ("width", "modes", "layers", "head", "padding")
        }


class StepModel(Forecaster):
    """Forecasts a step at a time, each from a history that ends with the previous forecast.

    Attributes:
        change: each field's typical change in a step, in standardised units.
    """

    change: Tensor
    measured: Tensor

    def __init__(self, sensors: Sensors, solver: Solver, settings: Any) -> None:
        super().__init__(sensors, solver, settings)
        self.register_buffer("change", torch.ones(len(solver.fields)))
        self.register_buffer("measured", torch.ones(len(solver.fields), 1, dtype=torch.bool))

    def encode(self, history: Tensor) -> Tensor:
        """The full state at the history's last frame."""
        raise NotImplementedError

    def step(self, history: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """The next readings and the next full state, from a history and its encoded state."""
        raise NotImplementedError

    def next_readings(self, history: Tensor) -> Tensor:
        return self.step(history, self.encode(history))[0]

    def predict(self, history: Tensor, steps: int) -> Prediction:
        history = self._as_measured(history)
        readings, states = [history[:, :0]], [self.encode(history)]
        for step in range(steps):
            following, state = self.step(history, self.encode(history) if step else states[0])
            readings.append(following[:, None])
            states.append(state)
            history = self._moved_on(history, readings[-1])
        return Prediction(torch.cat(readings, 1), torch.stack(states, 1))

    def predict_readings(self, history: Tensor, steps: int) -> Tensor:
        history = self._as_measured(history)
        readings = [history[:, :0]]
        for _ in range(steps):
            readings.append(self.next_readings(history)[:, None])
            history = self._moved_on(history, readings[-1])
        return torch.cat(readings, 1)

    def _moved_on(self, history: Tensor, frame: Tensor) -> Tensor:
        return torch.cat([history[:, 1:], self._as_measured(frame)], 1)

    def _as_measured(self, readings: Tensor) -> Tensor:
        """The networks have never seen values of a field that nobody measured."""
        return readings.where(self.measured, torch.nan)


class PairTask(SensorTask):
    """Batches runs of consecutive pairs, in which one pair's target ends the next one's history."""

    Settings: ClassVar[Any] = PairSettings
    VALIDATION_STEPS = (1,)

    def __init__(self, model: StepModel, data: SensorData) -> None:
        super().__init__(model, data)
        change = self.readings.diff(dim=1).square().nanmean((0, 1, 3)).sqrt()
        model.change.copy_(change.nan_to_num(change.nanmean().nan_to_num(1).item()))
        model.change.clamp_(min=LEAST_CHANGE)
        model.measured.copy_(~self.readings.isnan().all((0, 1, 3))[:, None])
        self.runs = self.cut(self.readings, model.history)

    def cut(self, data: Tensor, overlap: int) -> Pieces:
        """Runs of `run_length` samples each, which take `overlap` frames more than that."""
        settings = self.settings
        length = min(settings.run_length, settings.batch_size, data.shape[1] - overlap)
        return Pieces(data, overlap + length, stride=length)

    def runs_per_batch(self, runs: Pieces, overlap: int) -> int:
        return round(self.settings.batch_size / (len(runs.span) - overlap))

    def stage(self, epoch: int) -> Stage:
        batch_size = self.runs_per_batch(self.runs, self.model.history)
        return Stage("base", len(self.runs), batch_size, self.losses)

    def losses(self, index: Tensor, progress: Tensor) -> dict[str, Tensor]:
        raise NotImplementedError

    def histories(self, runs: Tensor) -> Tensor:
        """Every history of every run, as (run × window, history, field, sensor)."""
        return runs.unfold(1, self.model.history, 1).movedim(-1, 2).flatten(0, 1)

    def data_loss(self, prediction: Tensor, runs: Tensor) -> Tensor:
        """The mean error of the readings predicted from all but each run's last history."""
        target = runs[:, self.model.history :].flatten(0, 1)
        if self.settings.data_loss == "relative_l2":
            return relative_error(prediction, target).mean()
        error = misfit(prediction, target)
        return (error.abs() if self.settings.data_loss == "l1" else error.square()).mean()
