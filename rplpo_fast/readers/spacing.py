"""Even spacing, in time or space."""

from typing import Any, Literal

import numpy as np

#: How far from its place a point may be, in steps: enough for rounded and float32 values.
TOLERANCE = 0.02
#: Two time steps are the same if they differ by this share.
SAME_STEP = 1e-3


def as_seconds(times: np.ndarray, origin: Any = None) -> np.ndarray:
    """Turn dates and durations into seconds from `origin` or the earliest. Numbers stay."""
    if times.dtype.kind in "mM":
        return (times - (times.min() if origin is None else origin)) / np.timedelta64(1, "s")
    return times


def later(times: np.ndarray, offsets: np.ndarray | float) -> np.ndarray:
    """Add offsets to times, as seconds if those are dates."""
    if times.dtype.kind in "mM":
        return times + np.round(np.multiply(offsets, 1e6)).astype("timedelta64[us]")
    return times + offsets


def first_uneven(points: np.ndarray) -> int | None:
    """Return the index of the first point that is not a usual step from the one before."""
    steps = np.diff(points.astype(float))
    usual = np.sort(steps)[(len(steps) - 1) // 2]
    uneven = ~(np.abs(steps - usual) < TOLERANCE * abs(usual))
    return int(uneven.argmax()) + 1 if uneven.any() else None


def mean_step(points: np.ndarray) -> float:
    """Return the step of evenly spaced points, without the noise of their storage type."""
    step = (float(points[-1]) - float(points[0])) / (len(points) - 1)
    return float(f"{step:.7g}" if points.dtype == np.float32 else f"{step:.14g}")


def placement(points: np.ndarray | None, length: float) -> Literal["nodes", "cells"] | None:
    """Nodes span a whole axis, and cell centres one step less."""
    if points is None or len(points) < 2 or first_uneven(points) is not None:
        return None
    spare = length / mean_step(points) - (len(points) - 1)
    return "nodes" if abs(spare) < 0.25 else "cells" if abs(spare - 1) < 0.25 else None
