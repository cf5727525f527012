"""What is asked of a file, and what comes back."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

MAX_VALUES = 2**31


class Unsuitable(ValueError):
    """The file opened, but does not hold what is needed. `read` adds the file's name."""


@dataclass(frozen=True)
class Request:
    """The arguments of `read`, which describes them."""

    variables: Sequence[str]
    axes: Sequence[str] | None
    columns: Mapping[str, str]
    expect: Sequence[str]
    trajectories: slice
    frames: slice
    dt: float | None
    missing: float | None
    sample: int | None

    def select(self, trajectories: int, frames: int, frame_size: int) -> tuple[range, range]:
        """Choose the trajectories and frames to read, out of so many."""
        chosen = _nonempty(self.trajectories, trajectories, "trajectories")
        span = _nonempty(self.frames, frames, "frames")
        if self.sample is not None:
            budget = max(2, self.sample // frame_size)
            span = span[:budget]
            chosen = chosen[:: math.ceil(len(chosen) / (budget // len(span)))]
        if (size := len(chosen) * len(span) * frame_size) > MAX_VALUES:
            raise Unsuitable(
                f"{size:,} values are more than the {MAX_VALUES:,} that are read at once; "
                "take a part with --trajectories or --frames"
            )
        return chosen, span


def _nonempty(part: slice, count: int, noun: str) -> range:
    chosen = range(count)[part]
    if not chosen or chosen.step < 0:
        raise Unsuitable(f"it holds {count} {noun}, and --{noun} selects none, or runs backwards")
    return chosen


def as_slice(indices: range) -> slice:
    return slice(indices.start, indices.stop, indices.step)


@dataclass(frozen=True, eq=False)
class Recording:
    """Frames or sensor readings from a file, with whatever the file says about them."""

    path: Path
    #: (trajectory, time, field, *space) or (trajectory, time, field, sensor). NaN is a gap.
    values: torch.Tensor
    #: A name for each field, or None where the file gives none.
    fields: tuple[str | None, ...]
    dt: float | None
    #: The step of the file's own times, if it has any, whatever `dt` was given as.
    file_step: float | None
    #: The time of each trajectory's first frame, as numbers or dates, if the file has times.
    start: np.ndarray | None
    #: Which of the file's trajectories and frames these are, and how many of each it has.
    trajectories: range
    frames: range
    available: tuple[int, int]
    #: On a grid: the points of each space axis, where the file has them. Empty for sensors.
    coordinates: tuple[np.ndarray | None, ...] = ()
    #: For sensors: (sensor, axis), where the file has them.
    positions: np.ndarray | None = None
    sensor_names: tuple[str, ...] | None = None
    trajectory_names: tuple[str, ...] | None = None

    @property
    def at_sensors(self) -> bool:
        return not self.coordinates

    def __repr__(self) -> str:
        shape = tuple(self.values.shape)
        return f"Recording({str(self.path)!r}, {shape=}, fields={self.fields}, dt={self.dt})"
