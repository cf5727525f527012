"""One clock for a file's frames and for the series that drive them. Dates are Unix seconds."""

import math
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

import numpy as np
from torch import Tensor

from rplpo_fast.nn.start_times import start_times
from rplpo_fast.readers import Recording
from rplpo_fast.readers.spacing import SAME_STEP, later


def on_clock(times: Any) -> np.ndarray:
    """Numbers, durations or dates, in float64."""
    if times.dtype.kind in "mM":
        times = (times - np.zeros((), times.dtype)) / np.timedelta64(1, "s")
    return np.asarray(times, np.float64)


def parse_time(given: float | str) -> float:
    """The value of --t0. A date without a time zone is in UTC, as a log's is."""
    if not isinstance(given, str):
        return given
    try:
        date = datetime.fromisoformat(given)
    except ValueError:
        raise ValueError(
            f"--t0 takes a number, or a date such as 2024-05-06T12:00, not {given}"
        ) from None
    return date.replace(tzinfo=date.tzinfo or UTC).timestamp()


def with_start(recording: Recording, t0: float | str | None, dt: float) -> Recording:
    """The recording on the clock of --t0, if it has none of its own."""
    if t0 is None or recording.start is not None:
        return recording
    start = first_times(recording, t0, dt).numpy()
    dated = later(np.zeros(len(start), "datetime64[us]"), start)
    return replace(recording, start=dated if isinstance(t0, str) else start)


def first_times(recording: Recording, t0: float | str | Tensor | None, dt: float) -> Tensor:
    """The time of each trajectory's first frame that was read. `t0` is that of the file's first."""
    if t0 is None and recording.start is not None:
        start, step = on_clock(recording.start), recording.file_step or dt
        if start.any() and not math.isclose(step, dt, rel_tol=SAME_STEP):
            raise ValueError(
                f"{recording.path}: --dt replaces its own times, so give the time of its first "
                "frame too, as --t0"
            )
        return start_times(start, len(recording.values))
    first = t0 if isinstance(t0, Tensor) else parse_time(t0 or 0.0)
    skipped = recording.frames.start / recording.frames.step
    return start_times(first + skipped * dt, len(recording.values))
