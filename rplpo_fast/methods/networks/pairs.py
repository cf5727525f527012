"""Batches of pairs: a history, and the frame after it."""

from typing import Any, NamedTuple

from torch import Tensor, nn

from rplpo_fast.data.observed import Windows


class Batch(NamedTuple):
    """Runs of consecutive pairs, in which one pair's target ends the next one's history.

    Attributes:
        histories: (run, pair + 1, history, field, sensor). A run's last holds only its last target.
        states: (run × pair, field, *grid) at the pairs' histories, NaN or None where not known.
        times: (run, pair + 1), at which the histories end.
    """

    histories: Tensor
    states: Tensor | None
    times: Tensor

    @property
    def inputs(self) -> Tensor:
        return self.histories[:, :-1].flatten(0, 1)

    @property
    def now(self) -> Tensor:
        return self.times[:, :-1].flatten()

    @property
    def targets(self) -> Tensor:
        return self.histories[:, 1:, -1].flatten(0, 1)


class Pairs(nn.Module):
    """Cuts readings into numbered runs of `run_length` pairs or, without `targets`, histories."""

    def __init__(
        self,
        settings: Any,
        readings: Tensor,
        times: Tensor,
        states: Tensor | None = None,
        targets: bool = True,
    ) -> None:
        super().__init__()
        self.history = settings.history
        overlap = self.history - 1 + targets
        length = min(settings.run_length, settings.batch_size, readings.shape[1] - overlap)
        self.runs_per_batch = round(settings.batch_size / length)
        self.runs = Windows(readings, overlap + length, stride=length)
        self.times = Windows(times, overlap + length, stride=length)
        self.states = None if states is None else Windows(states, overlap + length, stride=length)

    def forward(self, index: Tensor) -> Batch:
        histories = self.runs(index).unfold(1, self.history, 1).movedim(-1, 2)
        times = self.times(index)[:, self.history - 1 :]
        if self.states is None:
            return Batch(histories, None, times)
        return Batch(histories, self.states(index)[:, self.history - 1 : -1].flatten(0, 1), times)
