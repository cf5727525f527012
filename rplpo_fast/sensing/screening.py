"""Readings that no flow could give, told from a record alone and before any model is fitted."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor

WILD = (
    10.0  # times the furthest that a typical gauge of the field goes from its median, or in a frame
)
WINDOW = 5  # frames, whose median passes over a spike
NAMED = 5  # gauges, in one message


@contextmanager
def allowing_gaps() -> Iterator[None]:
    """Let NumPy give NaN for the statistics of a gauge that has no readings, without a warning."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        yield


def wild_readings(readings: Tensor) -> Tensor:
    """Which of (trajectory, time, field, sensor) readings are spikes, or codes such as -9999.

    A spike leaps far more than the field's gauges do. A code repeats, far beyond their range.
    """
    values = readings.double().cpu().numpy()
    padded = np.pad(values, [(0, 0), (WINDOW // 2,) * 2, (0, 0), (0, 0)], "reflect")
    with allowing_gaps():
        middle = np.nanmedian(values, (0, 1))
        windows = torch.tensor(sliding_window_view(padded, WINDOW, 1))
        course = windows.nanmedian(-1).values.numpy()
        limit = WILD * np.nanmedian(np.nanmax(abs(course - middle), (0, 1)), 1)[:, None]
        leap = (
            WILD
            * np.nanmedian(np.nanmax(abs(np.diff(course, axis=1, prepend=np.nan)), (0, 1)), 1)[
                :, None
            ]
        )
    same = padded[:, 1:] == padded[:, :-1]
    repeated = sliding_window_view(same, 2, 1)[:, 1:-1].any(-1)
    far = (abs(values - middle) > limit) & (limit > 0)
    return torch.from_numpy(far & repeated | (abs(values - course) > leap) & (leap > 0))


def name_readings(
    flags: Tensor, fields: tuple[str, ...], sensors: tuple[str, ...], first: Any = 0
) -> str:
    """Flagged (trajectory, time, field, sensor) readings in words, gauge by gauge.

    Frames are counted from `first`, a number or one for each trajectory.
    """
    gauges, parts = flags.any(0).any(0).nonzero().tolist(), []
    for field, sensor in gauges[:NAMED]:
        trajectories, frames = flags[:, :, field, sensor].nonzero().T.tolist()
        frame = frames[0] + np.broadcast_to(first, len(flags))[trajectories[0]]
        when = f"frame {frame}" + f" of trajectory {trajectories[0]}" * (len(flags) > 1)
        count = f"{len(frames)} readings from {when} on" if len(frames) > 1 else when
        parts.append(f"{fields[field]} at sensor {sensors[sensor]} ({count})")
    return ", ".join(parts) + f" and {len(gauges) - NAMED} more gauges" * (len(gauges) > NAMED)
