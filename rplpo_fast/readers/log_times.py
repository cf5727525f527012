"""From the times in a log's rows to evenly spaced frames."""

import numpy as np

from .dates import are_day_numbers
from .log_rows import Rows
from .request import Unsuitable
from .spacing import TOLERANCE, as_seconds
from .table import distinct_rows

#: In resampling, a reading within this share of a step stands for a frame beside a gap.
NEAR = 0.1
#: A wait of more than this many of a sensor's usual waits is a gap, which is not bridged.
GAP = 1.5


class Uneven(Unsuitable):
    """A log's times are not on even steps. Resampling may be the remedy."""


def frames_of_rows(rows: Rows, run: np.ndarray) -> tuple[np.ndarray, np.ndarray, float | None]:
    """Return each row's frame, each trajectory's first time, and the time step.

    Times that are a whole number of steps apart leave empty frames between them.
    """
    times = rows.keys.t.to_numpy()
    seconds = as_seconds(times)
    moment, first = distinct_rows(run, seconds) if run.any() else distinct_rows(seconds)
    is_start = np.diff(run[first], prepend=-1) != 0
    waits = np.where(is_start, 0, np.diff(seconds[first], prepend=0))
    if not waits.any():
        return np.zeros_like(moment), times[first[is_start]], None
    step = _usual_step(waits, seconds[first])
    steps = np.round(waits / step)
    if (uneven := np.abs(waits / step - steps) > TOLERANCE).any():
        row = first[uneven.argmax()]
        raise Uneven(
            f"the time steps are uneven: row {rows.row(row)} is at {times[row]}, "
            f"{waits[uneven.argmax()]:.6g} after the time before; correct that row"
        )
    total = np.minimum(steps, 2**31).astype(int).cumsum()
    frames = total - total[is_start][run[first]]
    return frames.take(moment), times[first[is_start]], float(f"{waits.sum() / steps.sum():.12g}")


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


def usual_wait(seconds: np.ndarray, *series: np.ndarray) -> float | None:
    """The time from one reading of a series to its next, rounded as far as its jitter allows."""
    order = np.lexsort((seconds, *series))
    waits = np.diff(seconds[order])
    waits = waits[(waits > 0) & ~np.any([np.diff(key[order]) for key in series], axis=0)]
    if not len(waits):
        return None
    waits = waits[np.abs(waits / np.quantile(waits, 0.5, method="lower") - 1) < GAP - 1]
    mean, doubt = waits.mean(), waits.std() / np.sqrt(len(waits))
    rounded = (float(f"{mean:.{digits}g}") for digits in range(1, 18))
    return next(wait for wait in rounded if abs(wait - mean) <= doubt + 1e-9 * mean)


def interpolated(steps: np.ndarray, readings: np.ndarray, length: int) -> np.ndarray:
    """One series at the frames 0 to `length`, from readings at rising times counted in steps."""
    steps, readings = steps[~np.isnan(readings)], readings[~np.isnan(readings)]
    frames = np.arange(length)
    if not len(steps):
        return np.full(length, np.nan)
    usual = usual_wait(steps) if len(steps) > 2 else None
    after = np.searchsorted(steps, frames)
    before, after = np.maximum(after - 1, 0), np.minimum(after, len(steps) - 1)
    is_bridged = (before < after) & (steps[after] - steps[before] <= max(GAP * (usual or 1), 1))
    nearest = np.where(frames - steps[before] < steps[after] - frames, before, after)
    is_near = np.abs(steps[nearest] - frames) <= NEAR * min(usual or 1, 1)
    beside_gaps = np.where(is_near, readings[nearest], np.nan)
    return np.where(is_bridged, np.interp(frames, steps, readings), beside_gaps)


def refuse_day_numbers(rows: Rows, step: float, remedy: str) -> None:
    """A spreadsheet can save dates as days since 1900: a dt 86,400 times too small."""
    is_calendar = step in (0.125, 0.25, 0.5, 1, 7) or (step < 1 and round(step, 3) != step)
    if is_calendar and not rows.units["t"] and are_day_numbers(rows.keys.t.to_numpy()):
        raise Unsuitable(
            f"its times, such as {rows.keys.t.iloc[0]} in row {rows.row(0)}, look like a "
            f"spreadsheet's day numbers; {remedy}"
        )
