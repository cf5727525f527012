"""Readings that no flow could give, told from a record alone and before any model is fitted."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import maximum_filter1d
from torch import Tensor

WILD = 10.0  # times the furthest that the gauges go from their medians, or in a frame
WINDOW = 5  # frames, whose median passes over a spike
NEARBY = 21  # frames, in which a real peak has its flanks
OFTEN = 0.9  # the quantile of a gauge's moves that a few faults do not reach
NAMED = 5  # gauges, in one message


@contextmanager
def allowing_gaps() -> Iterator[None]:
    """Let NumPy give NaN for the statistics of a gauge that has no readings, without a warning."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        yield


def closed_up(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(trajectory, time, ...) values with each gauge's gaps moved to its end, and their frames."""
    frames = np.isnan(values).argsort(1, kind="stable")
    return np.take_along_axis(values, frames, 1), frames


def wild_readings(readings: Tensor) -> Tensor:
    """Which of (trajectory, time, field, sensor) readings are spikes, or codes such as -9999.

    Gauges differ: one beside a source may move a thousand times as far as the others. So a
    reading is wild only if neither the other gauges nor its own neighbours come near it.
    """
    values = readings.double().cpu().numpy()
    with allowing_gaps():
        codes = _codes(values)
        return torch.from_numpy(codes | _spikes(np.where(codes, np.nan, values)))


def _codes(values: np.ndarray) -> np.ndarray:
    """Values that repeat far beyond a typical gauge's range, with no readings on the way there."""
    distance = abs(values - np.nanmedian(values, (0, 1)))
    limit = WILD * _typical_most(_course(distance))
    far = ((distance > limit) & (limit > 0))[:, 1:] & (values[:, 1:] == values[:, :-1])
    codes = np.zeros(values.shape, bool)
    for field, sensor in np.argwhere(far.any((0, 1))):
        own = values[..., field, sensor]
        alone = _alone(own, np.unique(own[:, 1:][far[..., field, sensor]]))
        codes[..., field, sensor] = np.isin(own, alone)
    return codes


def _alone(readings: np.ndarray, doubted: np.ndarray) -> np.ndarray:
    """The `doubted` values of one gauge to which no chain of near values leads from its others."""
    known = np.unique(readings[~np.isnan(readings)])
    coarse = WILD * np.diff(known).min() if len(known) > 2 else 0  # its values are all apart
    while len(doubted):
        gaps = abs(doubted[:, None] - np.setdiff1d(known, doubted)).min(1, initial=np.inf)
        near = gaps <= np.maximum(abs(doubted - np.nanmedian(readings)) / 2, coarse)
        if not near.any():
            break
        doubted = doubted[~near]
    return doubted


def _spikes(values: np.ndarray) -> np.ndarray:
    """Leaps far beyond a typical gauge's largest, the liveliest's usual and those about then.

    Gaps are closed up, or a spike between two would be its own course.
    """
    values, frames = closed_up(values)
    times = np.where(np.isnan(values), np.nan, frames)
    apart = np.fmax(np.nanmax(abs(_windows(times) - times[..., None]), -1) / (WINDOW // 2), 1)
    course = np.where(np.isnan(values), np.nan, _course(values))
    moves = abs(np.diff(course, axis=1, prepend=np.nan)) / apart
    liveliest = np.nanmax(np.nanquantile(moves, OFTEN, (0, 1)), 1, keepdims=True)
    usual = np.fmax(_typical_most(moves), liveliest)
    nearby = maximum_filter1d(np.nan_to_num(moves), NEARBY, 1)
    spikes = (abs(values - course) / apart > WILD * np.maximum(usual, nearby)) & (usual > 0)
    return np.take_along_axis(spikes, frames.argsort(1), 1)


def _course(values: np.ndarray) -> np.ndarray:
    return torch.tensor(_windows(values)).nanmedian(-1).values.numpy()


def _windows(values: np.ndarray) -> np.ndarray:
    padded = np.pad(values, [(0, 0), (WINDOW // 2,) * 2, (0, 0), (0, 0)], "reflect")
    return sliding_window_view(padded, WINDOW, 1)


def _typical_most(values: np.ndarray) -> np.ndarray:
    """(field, 1): the median of its gauges' largest values."""
    return np.nanmedian(np.nanmax(values, (0, 1)), 1, keepdims=True)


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
