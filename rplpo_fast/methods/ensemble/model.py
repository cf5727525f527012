"""What an ensemble filter has learned, and the ways to use it."""

import math
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rplpo_fast.data.stored_model import read_stored
from rplpo_fast.evaluation.forecaster import Examined, Forecaster, Prediction
from rplpo_fast.methods.ensemble.filter import Filter
from rplpo_fast.methods.ensemble.tracker import MAX_VALUES, ONE_GAUGE, Estimate, Tracker
from rplpo_fast.nn.solver import Solver
from rplpo_fast.nn.start_times import start_times
from rplpo_fast.sensing.sensors import Sensors

SCALARS = (
    "error_length",
    "inflow_length",
    "inflow_memory",
    "start_length",
    "start_steepness",
    "localisation",
    "relaxation",
    "memory",
    "fading",
    "lookback",
    "spin_up",
)
BY_FIELD = (
    "model_error",
    "inflow_error",
    "variation",
    "start_size",
    "least_noise",
    "offset_size",
    "anchored",
)
BY_GAUGE = ("noise", "offset", "presence", "patience", "usual_misfit")
EFFECTS = 8  # patterns, which stand for all errors of the state that are due to the offsets
LARGER, MOST_VALUES = 3, 2**24  # times the members, and the most values of so many


class EnsembleModel(Forecaster):
    """What `rf.fit(..., method="ensemble")` returns. `track` follows a stream of readings with it.

    Its `forecast`, `rollout` and `reconstruct` take a history of any length. Everything that it
    has learned is in physical units.

    Attributes:
        noise, offset: (field, sensor), each gauge's random error, and what it reads over the state.
        offset_size: (field,), the deviation of the offsets' prior, or 0 if they were not given one.
        anchored: (field,), whether a side or the equation shows an offset that all gauges share.
        offset_effects: (pattern, field, *grid), independent errors that theirs leave in the state.
        model_error: (field,), the size of the random change that each frame adds to each member.
        inflow_error: (field,), that of the change in what comes in at any side that is not a wall.
        inflow_memory, inflow_length: the frames that this lasts, and its length along the side.
        error_length, start_length: how smooth those changes are, and the members at the start.
        start_size, start_steepness: the latter's size by field, and how fast their spectrum falls.
        relaxation: the inflation, as the part of an update's loss of spread that is left undone.
        localisation: the deviation of the Gaussian that weighs a reading's effect by distance.
        memory: the frames over which covariances are averaged; 1 takes the present one alone.
        lookback: the most frames that are solved again after an update, while the spread is wide.
        fading: the part of a steady current that is lost in a frame, if no gauge measures it.
        rest, variation: the state that a tracker starts from, and each field's departure from it.
        least_noise: (field,), what rounding alone gives, in the gauges or in the members.
        spin_up: the steps in which fields that nobody measured get their spread at the start.
        presence: (field, sensor), the part of the frames that had a reading.
        patience: (field, sensor), the most repeats of one value that are not suspicious.
        usual_misfit: (field, sensor), the root mean square error of a forecast one step ahead.
    """

    sequential = examines = True
    noise: Tensor
    offset: Tensor
    offset_size: Tensor
    anchored: Tensor
    offset_effects: Tensor
    model_error: Tensor
    inflow_error: Tensor
    inflow_length: Tensor
    inflow_memory: Tensor
    error_length: Tensor
    start_size: Tensor
    start_length: Tensor
    start_steepness: Tensor
    relaxation: Tensor
    localisation: Tensor
    memory: Tensor
    fading: Tensor
    lookback: Tensor
    rest: Tensor
    variation: Tensor
    least_noise: Tensor
    spin_up: Tensor
    presence: Tensor
    patience: Tensor
    usual_misfit: Tensor

    def __init__(self, sensors: Sensors, solver: Solver, settings: Any, **parts: nn.Module) -> None:
        super().__init__(sensors, solver, settings)
        if parts:
            raise ValueError(
                f"the ensemble has no network to replace; leave out {', '.join(parts)}"
            )
        grid, fields = solver.grid, len(solver.fields)
        shapes = {SCALARS: (), BY_FIELD: (fields,), BY_GAUGE: (fields, len(sensors))}
        for names, shape in shapes.items():
            for name in names:
                self.register_buffer(name, torch.zeros(shape))
        self.register_buffer("rest", torch.zeros(fields, *grid.shape))
        self.register_buffer("offset_effects", torch.zeros(EFFECTS, fields, *grid.shape))
        #: The distance between sensors, were they spread evenly.
        self.spacing: float = (math.prod(grid.extent) / len(sensors)) ** (1 / grid.ndim)

    def track(self, t0: float | None = None, seed: int = 0) -> Tracker:
        """A new tracker, which knows nothing yet of the flow.

        Args:
            t0: the time of the first reading. A solver that reads the time needs it.
            seed: of the ensemble's random draws.

        Examples:
            See `rf.Tracker`.
        """
        if t0 is None and self.solver.driven:
            raise ValueError(
                "this model's equation or boundary changes in time, so give t0, the time of the "
                "first reading"
            )
        return Tracker(Filter(self), float(start_times(t0 or 0.0, 1)), seed)

    def resume(self, path: str | Path) -> Tracker:
        """The tracker that `Tracker.save` wrote, to go on as if it had never stopped.

        Raises:
            ValueError: if the file is damaged, or is of another model.
        """
        return Tracker.restored(self, read_stored(path, "tracker"), path)

    def smooth(
        self, readings: Any, t0: float | None = None, lag: int = 16, seed: int = 0
    ) -> Estimate:
        """The states of a past record, each given the `lag` frames after it as well.

        Args:
            readings: (time, field, sensor).
            t0, seed: as for `track`.
            lag: 0 gives what a tracker gives. Time and memory grow in proportion.

        Returns:
            An `Estimate` whose parts have time as a first axis.

        Raises:
            ValueError: for another shape, or more than 2²⁸ values.
        """
        record = torch.as_tensor(readings)
        if record.ndim != 3 or not len(record) or not (isinstance(lag, int) and lag >= 0):
            raise ValueError(
                "give one record, (time, field, sensor), and a whole lag of 0 or more; "
                f"got {tuple(record.shape)} and {lag!r}"
            )
        held = max(len(record), min(lag, len(record)) * self.settings.members)
        if held * self.rest.numel() > MAX_VALUES:
            raise ValueError(
                f"smoothing holds at most {MAX_VALUES:,} values; shorten the record or the lag"
            )
        states: list[tuple[Tensor, Tensor]] = []
        tracker, flags = self.track(t0, seed), []
        tracker.lag = lag
        for reading in record:
            flags.append((torch.as_tensor(tracker.take(reading)), torch.tensor(tracker.lost)))
            window = [tracker.ensemble, *tracker.earlier][: len(flags)]
            done = window[::-1] if len(flags) == len(record) else window[lag:]
            states += map(tracker.on_grid, done)
        parts = *zip(*states, strict=True), *zip(*flags, strict=True)
        return Estimate(*(torch.stack(part).to(self.rest.device) for part in parts))

    def usual_readings(self) -> float:
        return float(self.presence.sum())

    def vouch(self, history: Tensor, rejected: Tensor, unexplained: Tensor, first: Any = 0) -> None:
        alone = self.gauge_count() == 1
        super().vouch(history, rejected, unexplained & (not alone), first)
        if unexplained.any():
            raise ValueError(f"the model cannot explain the readings, or {ONE_GAUGE}")

    def gauge_count(self) -> int:
        """The places that had readings in training."""
        return int(self.presence.any(0).sum())

    def remember(self) -> Callable[[], None]:
        """A function that gives back the present learned values, the unknown numbers too."""
        held = [*self.buffers(recurse=False), *self.unknowns()]
        before = [value.clone() for value in held]

        def restore() -> None:
            for value, old in zip(held, before, strict=True):
                value.copy_(old)

        return restore

    def most_members(self) -> int:
        """The size of ensemble that a few trials in training can afford."""
        usual = self.settings.members
        return min(LARGER * usual, max(MOST_VALUES // self.rest.numel(), usual))

    def predict(self, history: Tensor, steps: int, t0: Tensor) -> Prediction:
        return Prediction(*self.predict_examined(history, steps, t0)[:2])

    def predict_examined(self, history: Tensor, steps: int, t0: Tensor) -> Examined:
        found = []
        for record, start in zip(self.physical(history.double()), t0.tolist(), strict=True):
            tracker = self.track(start)
            rejected = torch.tensor(np.array([tracker.take(reading) for reading in record]))
            readings, states = self._ahead(tracker, steps)
            parts = self.standardise(readings), self.standardise(states, states.ndim - 2)
            found.append((*parts, rejected, torch.tensor(tracker.lost)))
        return Examined(*map(torch.stack, zip(*found, strict=True)))

    def hindcast(
        self, records: Tensor, times: Tensor, ends: Tensor, steps: int, states: bool = True
    ) -> Prediction:
        """One tracker runs through each record, so each prediction has all that came before."""
        found, current = [], -1
        for trajectory, frame in ends.tolist():  # which are in order
            if trajectory != current:
                tracker, current = self.track(float(times[trajectory, 0])), trajectory
            for reading in records[trajectory, tracker.frames : frame + 1]:
                tracker.take(reading)
            ahead = self._ahead(tracker, steps)
            found.append((ahead.readings, ahead.states if states else ahead.states[:0]))
        return Prediction(*(torch.stack(part).to(records) for part in zip(*found, strict=True)))

    def _ahead(self, tracker: Tracker, steps: int) -> Prediction:
        outlook = tracker.run_on(steps)
        return Prediction(
            outlook.readings, torch.cat([tracker.ensemble.mean(0)[None], outlook.mean])
        )

    def fingerprint(self) -> int:
        """A number that changes with anything that was learned, but not with the drive."""
        learned = [getattr(self, name) for name in (*SCALARS, *BY_FIELD, *BY_GAUGE, "rest")]
        values = torch.cat([part.flatten().float() for part in learned]).cpu()
        return zlib.crc32(values.numpy().data, self.settings.members)
