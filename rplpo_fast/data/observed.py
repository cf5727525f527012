"""Trajectories as sensors see them, and the windows that they are cut into."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from rplpo_fast.nn.start_times import start_times


@dataclass(frozen=True)
class Observed:
    """One split of the data as `rf.evaluate` takes it: in physical units, NaN where not known.

    Indexing it selects the same trajectories and frames of all its arrays.

    Args:
        readings: (trajectory, time, field, sensor), as a model gets them.
        clean: the same without noise or gaps, if known. Forecasts are then scored against these.
        states: (trajectory, time, field, *grid), if known. Reconstructions are then scored too.
        times: of the frames, (time,) or (trajectory, time), on the clock of the solver's `t0`. A
            solver with a series, or anything else that reads the time, needs them.

    Examples:
        >>> import torch, rplpo_fast as rf
        >>> record = rf.Observed(torch.rand(1, 100, 3, 16))
        >>> train, test = record.split(0.2, history=4)
        >>> train.readings.shape[1], test.readings.shape[1]
        (80, 20)
    """

    readings: Tensor
    clean: Tensor | None = None
    states: Tensor | None = None
    times: Tensor | None = None

    def __post_init__(self) -> None:
        if self.times is None:
            return
        times, shape = torch.as_tensor(self.times, dtype=torch.float64), self.readings.shape[:2]
        if times.shape not in (shape, shape[1:]) or not times.isfinite().all():
            raise ValueError(
                f"times must be finite, and shaped {tuple(shape[1:])} or {tuple(shape)} like the "
                f"readings; got {tuple(times.shape)}"
            )
        object.__setattr__(self, "times", times.cpu().expand(shape))

    def __getitem__(self, index: Any) -> "Observed":
        return Observed(**{k: v[index] for k, v in vars(self).items() if v is not None})

    def split(
        self, fraction: float, history: int, shared: int = 0
    ) -> "tuple[Observed, Observed | None]":
        """Hold out the last trajectories or, where they are too few, the end of each.

        Args:
            fraction: the part to hold out, at least 0 and below 1.
            history: the frames that a forecast starts from.
            shared: how many of a held-out end's first frames may also be in the rest, because
                they are only ever a history's.

        Returns:
            The rest and the held-out part, which is None if the data cannot spare a history and
            one frame after it.
        """
        if not 0 <= fraction < 1:
            raise ValueError(f"the part held out must be at least 0 and below 1, not {fraction}")
        trajectories, frames = self.readings.shape[:2]
        held = round(trajectories * fraction)
        if 0 < held < trajectories:
            return self[:-held], self[-held:]
        own = history - shared + 1
        tail = max(math.ceil(frames * fraction), own)
        if fraction and own <= frames / 3 and frames - tail > history:
            return self[:, :-tail], self[:, -tail - shared :]
        return self, None


def frame_times(t0: Any, frames: Tensor, dt: float) -> Tensor:
    """The (trajectory, time) times of frames that start at `t0`."""
    return start_times(t0, len(frames), dt)[:, None] + dt * torch.arange(frames.shape[1]).double()


class Windows(nn.Module):
    """Runs of `frames` consecutive frames of (trajectory, time, ...) data, `stride` apart.

    The last window of a trajectory ends at its last frame, so that no frame is left out.
    """

    data: Tensor
    starts: Tensor
    span: Tensor
    times: Tensor

    def __init__(
        self, data: Tensor, frames: int, stride: int = 1, times: Tensor | None = None
    ) -> None:
        super().__init__()
        last = data.shape[1] - frames
        if last < 0:
            raise ValueError(f"{frames} frames are needed, but trajectories have {data.shape[1]}")
        starts = torch.tensor([*range(0, last, stride), last], device=data.device)
        self.register_buffer("data", data, persistent=False)
        self.register_buffer("starts", starts, persistent=False)
        self.register_buffer("span", torch.arange(frames, device=data.device), persistent=False)
        times = torch.zeros(data.shape[:2], dtype=torch.float64) if times is None else times
        self.register_buffer("times", times.to(data.device)[:, starts].flatten(), persistent=False)

    def __len__(self) -> int:
        return len(self.data) * len(self.starts)

    def forward(self, index: Tensor) -> Tensor:
        """The windows numbered `index`, as (batch, frames, ...)."""
        trajectory, window = index // len(self.starts), index % len(self.starts)
        return self.data[trajectory[:, None], self.starts[window, None] + self.span]

    def t0(self, index: Tensor) -> Tensor:
        """The times of those windows' first frames."""
        return self.times[index]

    def spread(self, most: int) -> Tensor:
        """The numbers of all the windows, or of a fixed draw of `most` of them, in order."""
        drawn = torch.randperm(len(self), generator=torch.Generator().manual_seed(0))[:most]
        return drawn.sort().values.to(self.data.device)
