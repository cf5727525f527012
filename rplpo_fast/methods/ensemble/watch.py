"""Judging each frame of readings against its forecast. The arrays are few, so this is NumPy."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

GATE = 5.0  # deviations from the forecast, beyond which a reading is set aside
NEAR = 3.0  # gates: a reading that stays this near is more likely a drifting state than a fault
LASTING = 3  # frames for which it must stay, and on one side, as spikes seldom do
CROWD = 1 / 3  # of the gauges: if so many disagree for two frames, the state is wrong and not they
MEMORY = 0.2  # the weight of the latest frame in each running mean
SLOW_MEMORY, USUAL_BIAS = 0.02, 0.8
USUAL_SURPRISE = 2.5  # which chance alone seldom takes that mean of squared deviations beyond
MOVED = 1.5  # deviations of the forecast, by which it moves while a stuck gauge stands
FINE = 4  # the most patience of a gauge that seldom repeats a value


class Verdict(NamedTuple):
    """`astray` is whether the state must be found again.

    `rejected` flags (field, sensor) readings, and `telling` those whose misfit is the state's.
    """

    rejected: np.ndarray
    astray: bool
    telling: np.ndarray


@dataclass
class Watch:
    """What is remembered of each (field, sensor).

    Attributes:
        last: the latest reading.
        repeats, anchor: how often it has been repeated, and its forecast when it first came.
        stuck: whether that has shown the gauge to be stuck.
        doubted: how many readings in a row were new values outside the gate, with their sign.
        surprise: a running mean of squared misfits, in the forecast's own deviations.
        misfit, change: the same of misfits, and of changes between readings, in their units.
        bias: a slower mean of misfits, in deviations and with their sign.
        datum: what the gauge has come to read above its learned offset.
    """

    last: np.ndarray
    repeats: np.ndarray
    anchor: np.ndarray
    stuck: np.ndarray
    doubted: np.ndarray
    surprise: np.ndarray
    misfit: np.ndarray
    change: np.ndarray
    bias: np.ndarray
    datum: np.ndarray

    @classmethod
    def begin(cls, shape: tuple[int, ...]) -> "Watch":
        zero, no = np.zeros(shape), np.zeros(shape, bool)
        return cls(zero + np.nan, zero, zero, no, zero, zero + 1, zero, zero, zero, zero)

    def find_stuck(
        self,
        reading: np.ndarray,
        forecast: np.ndarray,
        variance: np.ndarray,
        patience: np.ndarray,
        dries: np.ndarray,
    ) -> np.ndarray:
        """A gauge is stuck once it has stood for longer than gauges do, while the flow moved.

        Returns the readings that may be the first of a fault: a repeat or an exact 0, from a gauge
        so fine that it seldom gives one. They are too few to be missed, so they are not used.
        But 0 is an ordinary value in a field that `dries`, and what most gauges do is the flow's.
        """
        zero = reading == 0
        same = (reading == self.last) & ~(zero & dries)
        standing = same | np.isnan(reading)
        self.repeats = (self.repeats + same) * standing
        self.anchor = np.where(standing, self.anchor, forecast)
        moved = (forecast - self.anchor) ** 2 > MOVED**2 * variance
        self.stuck = self.stuck & standing | (self.repeats > patience) & moved
        suspect = (same | zero & ~dries) & (patience <= FINE)
        if 2 * np.count_nonzero(suspect) > np.count_nonzero(~np.isnan(reading)):
            suspect[:] = False
        return suspect

    def judge(
        self,
        reading: np.ndarray,
        misfit: np.ndarray,
        variance: np.ndarray,
        absurd: np.ndarray,
        suspect: np.ndarray,
    ) -> Verdict:
        """`misfit` is the reading less its forecast, and `variance` what is expected of its square.

        A misfit beyond `absurd` is never believed, however many gauges share it. That of a
        `suspect` reading says nothing of the state.
        """
        present = ~np.isnan(reading)
        sound = present & ~self.stuck
        squares, gate = misfit**2 / variance, GATE**2 * np.maximum(self.surprise, 1)
        outside = sound & (squares > gate)
        doubted = outside & (reading != self.last) & (abs(misfit) < absurd)
        telling, run, astray = sound & ~outside, np.zeros(misfit.shape), False
        believed, steady = telling, self.doubted == 0
        if doubted.any():
            again, side = doubted & ~steady, np.sign(misfit)
            astray = bool(again.any() and again.sum() >= CROWD * sound.sum())
            run = np.where(doubted, side + self.doubted * (side * self.doubted > 0), 0)
            believed = telling | again & astray
            lasting = (abs(run) >= LASTING) | again & astray
            telling = telling | lasting & (squares < NEAR**2 * gate)
        telling = telling & ~suspect
        self.surprise = _running(self.surprise, np.minimum(squares, gate), telling)
        self.surprise += MEMORY * ~telling * (1 - self.surprise)
        paired = believed & ~(suspect | np.isnan(self.last))
        self.misfit = _running(self.misfit, misfit**2, paired)
        self.change = _running(self.change, (reading - self.last) ** 2, paired & steady)
        self.last = np.where(present, reading, self.last)
        self.doubted = np.where(present, run * (not astray), self.doubted)
        return Verdict(present & ~believed, astray, telling)

    def follow_datum(self, misfit: np.ndarray, deviation: np.ndarray) -> None:
        """A misfit that never goes away is the gauge's. Left in, it would drive steady currents."""
        self.bias = self.bias + SLOW_MEMORY * (misfit / deviation - self.bias)
        clear = abs(self.bias) > USUAL_BIAS
        self.datum = self.datum + np.where(
            clear, MEMORY / 2 * misfit, -SLOW_MEMORY / 2 * self.datum
        )

    def give_up(self, tolerance: np.ndarray) -> None:
        """Count the flow as lost, until some frames have been forecast well."""
        self.misfit = 4 * np.maximum(tolerance**2, self.change / 2) * (self.misfit > 0)

    def excess(self) -> np.ndarray:
        """By how many times its variance each forecast has lately been too sure."""
        return np.maximum(self.surprise - USUAL_SURPRISE, 0)

    def is_lost(self, tolerance: np.ndarray) -> bool:
        """Whether most gauges are missed by more than `tolerance`, and about as by persistence."""
        failing = self.misfit > np.maximum(tolerance**2, self.change / 2)
        return bool(2 * failing.sum() > np.count_nonzero(self.misfit))


def _running(mean: np.ndarray, latest: np.ndarray, where: np.ndarray) -> np.ndarray:
    return np.where(where, mean + MEMORY * (latest - mean), mean)
