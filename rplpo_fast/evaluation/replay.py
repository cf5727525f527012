"""A model's predictions from chosen frames of test data."""

import torch
from torch import Tensor

from rplpo_fast.data.observed import Observed, Windows, frame_times
from rplpo_fast.evaluation.forecaster import Forecaster, Prediction

LEAD_IN = 100  # frames before the test data, in which a sequential model settles
MOST_TRACKED = 128  # predictions by such a model, each of which runs a whole ensemble


class Replay:
    """Histories are named by their `ends`: (case, 2), a trajectory and its latest frame."""

    def __init__(self, model: Forecaster, test: Observed, train: Observed | None = None) -> None:
        self.model, self.readings = model, model.checked(test.readings, "the test readings").cpu()
        self.times = model.times_of(test, "the test readings")
        self.before = self.readings[:, :0]
        if model.sequential and train is not None and _follows(test, train, model.solver.dt):
            self.before = train.readings[:, -LEAD_IN:].to(self.readings)

    def ends(self, steps: int, most: int) -> Tensor:
        """Those of all histories that have so many frames after them, or of a fixed draw."""
        history, sequential = self.model.history, self.model.sequential
        windows = Windows(self.readings, history + steps)
        count = len(windows.starts)
        if (
            sequential and count < MOST_TRACKED
        ):  # whole trajectories, since each must be run through
            index = torch.arange(min(len(windows), most, MOST_TRACKED))
        else:
            index = windows.spread(min(most, MOST_TRACKED) if sequential else most)
        return torch.stack([index // count, index % count + history - 1], 1)

    def histories(self, ends: Tensor) -> Tensor:
        return self.readings[ends[:, :1], ends[:, 1:] + torch.arange(1 - self.model.history, 1)]

    def predict(
        self, ends: Tensor, steps: int, states: bool = True, without: int | None = None
    ) -> Prediction:
        """The model's, in physical units, and if asked `without` one sensor's readings."""
        records, lead = torch.cat([self.before, self.readings], 1), self.before.shape[1]
        if without is not None:
            records[..., without] = torch.nan
        dt = self.model.solver.dt
        times = frame_times(self.times[:, 0] - lead * dt, records, dt)
        return self.model.hindcast(records, times, ends + torch.tensor([0, lead]), steps, states)


def _follows(test: Observed, train: Observed, dt: float) -> bool:
    if test.times is None or train.times is None or len(test.times) != len(train.times):
        return False
    return bool(((test.times[:, 0] - train.times[:, -1]) / dt - 1).abs().max() < 0.01)
