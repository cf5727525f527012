"""From the times in a log's rows to evenly spaced frames."""

import numpy as np

from .recording import Unsuitable
from .spacing import TOLERANCE, as_seconds
from .table import Table, distinct_rows


def frames_of_rows(
    table: Table, times: np.ndarray, run: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float | None]:
    """Return each row's frame, each trajectory's earliest row, and the time step.

    Times that are a whole number of steps apart leave empty frames between them.
    """
    seconds = as_seconds(times)
    moment, rows = distinct_rows(run, seconds) if run.any() else distinct_rows(seconds)
    is_start = np.diff(run[rows], prepend=-1) != 0
    waits = np.where(is_start, 0, np.diff(seconds[rows], prepend=0))
    if not waits.any():
        return np.zeros_like(moment), rows[is_start], None
    step = _usual_step(waits, seconds[rows])
    steps = np.round(waits / step)
    if (uneven := np.abs(waits / step - steps) > TOLERANCE).any():
        index = uneven.argmax()
        raise Unsuitable(
            f"the time steps are uneven: row {table.row(rows[index])} is at {times[rows[index]]}, "
            f"{waits[index]:.6g} after the time before, and the usual step is {step:.6g}; "
            "correct that row, or resample the log"
        )
    total = np.minimum(steps, 2**31).astype(int).cumsum()
    frames = total - total[is_start][run[rows]]
    return frames.take(moment), rows[is_start], float(f"{waits.sum() / steps.sum():.12g}")


def _usual_step(waits: np.ndarray, times: np.ndarray) -> float:
    # 0.3 and 0.30000000000000004 are one time, as are 0.3 and its float32 value.
    rounding = np.minimum(1e-6 * np.abs(times), 1e-3 * np.quantile(waits[waits > 0], 0.9))
    real = np.sort(waits[waits > rounding])
    median = real[(len(real) - 1) // 2]
    shortest = real[0]
    # In a short log with gaps, most waits may be multiples of the step. One stray time between
    # two others makes two short waits, so the shortest counts only if it is seen more often.
    if np.sum(real < shortest * (1 + TOLERANCE)) > max(2, len(real) // 4):
        median = shortest
    return float(real[np.abs(real / median - 1) <= TOLERANCE].mean())


def refuse_day_numbers(table: Table, times: np.ndarray, step: float) -> None:
    """A spreadsheet can save dates as days since 1900: a dt 86,400 times too small."""
    if times.dtype.kind != "f" or round(step, 3) == step or step > 1:
        return
    if times.min() > 30_000 and times.max() < 70_000:  # the years 1982 to 2091
        raise Unsuitable(
            f"its times, such as {times[0]} in row {table.row(0)}, look like a spreadsheet's day "
            f"numbers; give the step with --dt ({step * 86_400:.4g} if so, in seconds)"
        )
