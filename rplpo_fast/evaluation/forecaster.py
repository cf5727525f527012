"""A model that forecasts from sensor readings, as its user sees it."""

import copy
import logging
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from rplpo_fast.data.derived_solvers import check_covers, redriven
from rplpo_fast.data.description import describe_sensors, rebuild_sensors, rebuild_solver
from rplpo_fast.data.observed import Observed, frame_times
from rplpo_fast.data.stored_model import TrainedModel
from rplpo_fast.nn.arguments import check_steps
from rplpo_fast.nn.module import PREFIX
from rplpo_fast.nn.solver import Solver
from rplpo_fast.nn.start_times import start_times
from rplpo_fast.pde.boundary import BoundarySpec
from rplpo_fast.sensing.screening import name_readings
from rplpo_fast.sensing.sensors import Sensors

notes = logging.getLogger(__name__)

LEAST_SHARE = 1 / 8  # of the usual readings, below which a history is refused
# At a time, which bounds the memory of a large request.
MOST_HISTORIES, MOST_CELLS = 64, 2**18
USUAL_TIMES = 64


class Prediction(NamedTuple):
    """Readings (batch, steps, field, sensor), and states from the history's end on."""

    readings: Tensor
    states: Tensor


class Examined(NamedTuple):
    """A `Prediction`, with what was made of its histories.

    Attributes:
        rejected: (batch, history, field, sensor), the readings that were set aside as faulty.
        unexplained: (batch,), whether no state of the model fits the rest.
    """

    readings: Tensor
    states: Tensor
    rejected: Tensor
    unexplained: Tensor


class Forecaster(TrainedModel):
    """A trained model, as `rf.fit` and `rf.load` return it.

    Its methods take a history of readings, (batch, history, field, sensor) in physical units with
    NaN for gaps, as a tensor or an array. Their results are in physical units too, on the history's
    device and in its floating-point type, without gradients. They raise `ValueError` for a history
    of another shape. The ensemble and assimilation also set faulty readings aside, with a logged
    warning, and raise it for too few readings and for ones that they cannot explain. A subclass
    supplies `predict`.

    Attributes:
        history: the frames in a history.
        sensors, solver: where the readings come from, and the equation with any learned values.
        intervals: for each coefficient that was learned as a single number, a 90% interval.
        method, settings: how it was trained.
        mean, std: each field's, by which the networks' values and the scores are standardised.
    """

    sequential = False  # whether it takes a history of any length, frame by frame
    examines = False  # whether it can tell faulty readings, and those that it cannot explain
    mean: Tensor
    std: Tensor
    usual_times: Tensor

    def __init__(self, sensors: Sensors, solver: Solver, settings: Any) -> None:
        super().__init__(solver, settings)
        self.sensors = copy.deepcopy(sensors)
        self.intervals: dict[str, tuple[float, float]] = {}
        self.history: int = settings.history
        self.register_buffer("mean", torch.zeros(len(solver.fields)))
        self.register_buffer("std", torch.ones(len(solver.fields)))
        times = torch.zeros(USUAL_TIMES, dtype=torch.float64)  # spread over the training data
        self.register_buffer("usual_times", times, persistent=solver.driven)

    def unknowns(self) -> list[nn.Parameter]:
        """The coefficients that are learned."""
        return [value for value in self.solver.parameters() if value.requires_grad]

    def unknown_numbers(self) -> dict[str, nn.Parameter]:
        """Those of them that are single numbers, by name."""
        named = self.solver.named_parameters()
        return {k.removeprefix(PREFIX): v for k, v in named if v.requires_grad and v.numel() == 1}

    def clock(self, t0: Tensor | int) -> dict[str, Tensor]:
        """The solver's keywords for states at `t0`, or for so many at times like the data's."""
        if not self.solver.driven:
            return {}
        return {"t0": t0 if isinstance(t0, Tensor) else self.usual_times.tile(t0)[:t0]}

    def predict(self, history: Tensor, steps: int, t0: Tensor) -> Prediction:
        """From standardised histories that begin at `t0`: `steps` readings, `steps` + 1 states."""
        raise NotImplementedError

    def predict_examined(self, history: Tensor, steps: int, t0: Tensor) -> Examined:
        """`predict` and its verdicts, which a subclass that `examines` supplies."""
        none = torch.zeros_like(history, dtype=torch.bool)
        return Examined(*self.predict(history, steps, t0), none, none[:, 0, 0, 0])

    def predict_readings(self, history: Tensor, steps: int, t0: Tensor) -> Tensor:
        """The readings of `predict`, for a subclass to give at less cost."""
        return self.predict(history, steps, t0).readings

    def forecast(self, history: Any, steps: int = 1, *, t0: Any = None) -> Tensor:
        """Forecast the readings that follow a history.

        Args:
            history: (batch, history, field, sensor).
            steps: how many frames to forecast, each `solver.dt` after the last.
            t0: the time of the history's first frame, a number or (batch,). A solver that reads
                the time, such as one with an `rf.Series`, needs it.

        Returns:
            (batch, steps, field, sensor).

        Examples:
            >>> import rplpo_fast as rf
            >>> data = rf.generate("burgers", counts={"train": 4}, resolution=8)
            >>> trial = rf.Experiment(stride=2).trial(data)
            >>> model = rf.fit(**trial.fit_arguments(), method="fno", width=4, epochs=1)
            >>> model.forecast(trial.train.readings[:, -4:], steps=3).shape
            torch.Size([4, 3, 1, 16])
        """
        if self.examines:
            return self.forecast_with_states(history, steps, t0=t0).readings
        return self._infer(history, steps, t0, lambda *given: [self.predict_readings(*given)])[0]

    def rollout(self, history: Any, steps: int, *, t0: Any = None) -> Tensor:
        """Forecast the state on the whole grid.

        Args:
            history: (batch, history, field, sensor).
            steps: how many frames to forecast.
            t0: as for `forecast`.

        Returns:
            (batch, steps + 1, field, *grid), beginning with the state at the history's last frame.

        Examples:
            >>> import rplpo_fast as rf
            >>> data = rf.generate("burgers", counts={"train": 4}, resolution=8)
            >>> trial = rf.Experiment(stride=2).trial(data)
            >>> model = rf.fit(**trial.fit_arguments(), method="fno", width=4, epochs=1)
            >>> model.rollout(trial.train.readings[:, -4:], steps=3).shape
            torch.Size([4, 4, 1, 8, 8])
        """
        return self.forecast_with_states(history, steps, t0=t0).states

    def forecast_with_states(self, history: Any, steps: int, *, t0: Any = None) -> Prediction:
        """Both `forecast` and `rollout`, with the same arguments, for the cost of one.

        Examples:
            >>> import rplpo_fast as rf
            >>> data = rf.generate("burgers", counts={"train": 4}, resolution=8)
            >>> trial = rf.Experiment(stride=2).trial(data)
            >>> model = rf.fit(**trial.fit_arguments(), method="fno", width=4, epochs=1)
            >>> readings, states = model.forecast_with_states(trial.train.readings[:, -4:], 3)
            >>> readings.shape[1], states.shape[1]
            (3, 4)
        """
        found = self.examine(history, steps, t0=t0)
        if self.examines:
            self.vouch(torch.as_tensor(history), found.rejected, found.unexplained)
        return Prediction(found.readings, found.states)

    def examine(self, history: Any, steps: int = 0, *, t0: Any = None) -> Examined:
        """`forecast_with_states`, with its verdicts as flags and not as warnings and errors.

        Returns:
            `readings` and `states`; `rejected`, (batch, history, field, sensor), the readings that
            were set aside; and `unexplained`, (batch,). The networks flag nothing.

        Examples:
            >>> import rplpo_fast as rf
            >>> data = rf.generate("burgers", counts={"train": 4}, resolution=8)
            >>> trial = rf.Experiment(stride=2).trial(data)
            >>> model = rf.fit(**trial.fit_arguments(), method="ensemble", preset="small")
            >>> history = trial.train.readings[:1].clone()
            >>> history[0, 9, 0, 5] = -9999
            >>> model.examine(history).rejected.nonzero().tolist()
            [[0, 9, 0, 5]]
        """
        return Examined(*self._infer(history, steps, t0, self.predict_examined))

    def usual_readings(self) -> float:
        """How many readings a frame has, as a rule."""
        return len(self.sensors)

    def vouch(self, history: Tensor, rejected: Tensor, unexplained: Tensor, first: Any = 0) -> None:
        """Name rejected readings, counting frames from `first`, and refuse what cannot be used."""
        if rejected.any():
            named = name_readings(rejected, self.solver.fields, self.sensors.names, first)
            notes.warning(f"Set aside as faulty: {named}")
        counts = (history.isfinite() & ~rejected)[:, -self.history :].flatten(1).sum(1)
        usual = self.usual_readings() * min(self.history, history.shape[1])
        which = " of trajectory {}" * (len(history) > 1)
        if counts.min() < LEAST_SHARE * usual:
            raise ValueError(
                f"there are too few readings for a forecast: the last {self.history} frames"
                f"{which.format(int(counts.argmin()))} have {int(counts.min())} sound ones, where "
                f"{usual:.0f} are usual; check the latest rows, their times and their units"
            )
        if unexplained.any():
            which = which.format(int(unexplained.int().argmax()))
            raise ValueError(
                f"the model cannot explain the readings{which}; check that they have the units, "
                "the datum and the sensors' order of its training data, or train it on their like"
            )

    def hindcast(
        self, records: Tensor, times: Tensor, ends: Tensor, steps: int, states: bool = True
    ) -> Prediction:
        """For scoring: predictions from (trajectory, frame) `ends` of records, whatever they hold.

        The states may be left empty if they are not asked for.
        """
        frames = ends[:, 1:] + torch.arange(1 - self.history, 1)
        given = records[ends[:, :1], frames], steps, times[ends[:, 0], frames[:, 0]]
        if states:
            return Prediction(*self._infer(*given, self.predict))
        (readings,) = self._infer(*given, lambda *batch: [self.predict_readings(*batch)])
        return Prediction(readings, readings[:0])

    def reconstruct(self, history: Any, *, t0: Any = None) -> Tensor:
        """Estimate the state on the whole grid, fields that nobody measured included.

        Args:
            history: (batch, history, field, sensor).
            t0: as for `forecast`.

        Returns:
            (batch, field, *grid), at the history's last frame.

        Examples:
            >>> import rplpo_fast as rf
            >>> data = rf.generate("burgers", counts={"train": 4}, resolution=8)
            >>> trial = rf.Experiment(stride=2).trial(data)
            >>> model = rf.fit(**trial.fit_arguments(), method="fno", width=4, epochs=1)
            >>> model.reconstruct(trial.train.readings[:, -4:]).shape
            torch.Size([4, 1, 8, 8])
        """
        return self.rollout(history, 0, t0=t0)[:, 0]

    def with_sensors(self, sensors: Sensors) -> Self:
        """This model reading another layout of sensors on its grid, without training again.

        Raises:
            ValueError: unless it was trained with `encoder="transformer"`.

        Examples:
            >>> import rplpo_fast as rf
            >>> data = rf.generate("burgers", counts={"train": 4}, resolution=8)
            >>> trial = rf.Experiment(stride=2).trial(data)
            >>> settings = {"preset": "small", "encoder": "transformer", "epochs": 1}
            >>> model = rf.fit(**trial.fit_arguments(), method="fno-star", **settings)
            >>> fewer = rf.Sensors.random(data.solver.grid, 9)
            >>> model.with_sensors(fewer).forecast(fewer(data.states("train")[:, :4])).shape
            torch.Size([4, 1, 1, 9])
        """
        raise ValueError("only a model trained with the transformer encoder can change its sensors")

    def driven_by(self, boundary: BoundarySpec | None = None, **coefficients: Any) -> Self:
        """This model under another drive, such as next week's tide, without training again.

        A series that begins within the old one, or a step after its end, goes on from it.

        Args:
            boundary: as for `rf.Grid`: the rules that it was trained with, with other values.
            coefficients: by name, in place of those that are an `rf.Series`.

        Raises:
            ValueError: if anything would change but a series, or a boundary's function.

        Examples:
            >>> import torch, rplpo_fast as rf
            >>> pond = rf.equation(lambda h, *, rain: rain - 0.1 * h)
            >>> grid, rain = rf.Grid(8, 1.0, "wall"), rf.Series([0, 10, 20], [0, 1, 0])
            >>> solver, sensors = rf.Solver(pond(rain=rain), grid, 1.0), rf.Sensors.regular(grid, 2)
            >>> readings = sensors(solver.rollout(torch.rand(1, 1, 8), 20))
            >>> model = rf.fit(readings, sensors, solver, "fno", width=4, epochs=1)
            >>> storm = model.driven_by(rain=rf.Series([0, 10, 20, 30], [0, 1, 0, 2]))
            >>> storm.forecast(readings[:, 17:], steps=10, t0=17.0).shape
            torch.Size([1, 10, 1, 4])
        """
        other = copy.deepcopy(self)
        other.solver = redriven(other.solver, boundary, coefficients).to(self.mean.device)
        return other

    def standardise(self, values: Tensor, space_dims: int = 1) -> Tensor:
        """Physical values, whose field axis has `space_dims` axes after it, standardised."""
        mean, std = self._statistics(values, space_dims)
        return (values - mean) / std

    def physical(self, values: Tensor, space_dims: int = 1) -> Tensor:
        """The inverse of `standardise`."""
        mean, std = self._statistics(values, space_dims)
        return values * std + mean

    def _statistics(self, like: Tensor, space_dims: int) -> tuple[Tensor, Tensor]:
        shape = (-1, *[1] * space_dims)
        return self.mean.to(like).view(shape), self.std.to(like).view(shape)

    @torch.no_grad()
    def _infer(
        self, history: Any, steps: int, t0: Any, predict: Callable[..., Sequence[Tensor]]
    ) -> list[Tensor]:
        """Each of `predict`'s results, in physical units."""
        check_steps(steps)
        history = self.checked(history, "history", "batch")
        if history.shape[1] != self.history and not self.sequential:
            raise ValueError(
                f"a history has {self.history} frames, not {history.shape[1]}; "
                f"pass the latest, as readings[:, -{self.history}:]"
            )
        t0 = self._start_times(t0, len(history), history.shape[1] - 1 + steps).to(self.mean.device)
        was_training = self.training
        self.eval()
        at_once = min(MOST_HISTORIES, math.ceil(MOST_CELLS / math.prod(self.sensors.grid.shape)))
        batches = self.standardise(history).to(self.mean).split(at_once)
        results = [
            [self._given_back(part, history) for part in predict(batch, steps, at)]
            for batch, at in zip(batches, t0.split(at_once), strict=True)
        ]
        self.train(was_training)
        return [torch.cat(parts) for parts in zip(*results, strict=True)]

    def _given_back(self, part: Tensor, history: Tensor) -> Tensor:
        if part.dtype == torch.bool:
            return part.to(history.device)
        values = self.physical(part.to(history), part.ndim - 3)
        return self.floored(values, part.ndim - 3, self.solver.equation.positive)

    def _start_times(self, t0: Any, count: int, steps: int) -> Tensor:
        if t0 is None and self.solver.driven:
            raise ValueError(
                "this model's equation or boundary changes in time, so give t0, the time of the "
                "history's first frame"
            )
        t0 = start_times(0.0 if t0 is None else t0, count, self.solver.dt)
        last = float(t0.max()) + steps * self.solver.dt
        remedy = "check t0, or give the model a longer series with `driven_by`"
        check_covers(self.solver, float(t0.min()), last, "history and forecast run", remedy)
        return t0

    def times_of(self, data: Observed, name: str) -> Tensor:
        """The (trajectory, time) times of some data, once they are known to fit this model."""
        if not self.solver.driven:
            return frame_times(0.0, data.readings, self.solver.dt)
        if (times := data.times) is None:
            raise ValueError(
                f"the equation or boundary changes in time, so give {name} as "
                "rf.Observed(readings, times=...), with the time of each frame"
            )
        even = frame_times(times[:, 0], data.readings, dt := self.solver.dt)
        if (times - even).abs().max() > 0.01 * dt:
            raise ValueError(
                f"the times of {name} must be dt={dt:g} apart, and large ones kept in float64"
            )
        remedy = "check their start time, t0, or give a longer series"
        check_covers(self.solver, float(even.min()), float(even.max()), f"{name} run", remedy)
        return even

    def checked(self, readings: Any, name: str, first_axis: str = "trajectory") -> Tensor:
        """`readings` as a floating-point tensor, once they are known to fit this model."""
        readings = torch.as_tensor(readings).detach()
        fields, count = self.solver.fields, len(self.sensors)
        if readings.ndim != 4 or readings.shape[2:] != (len(fields), count) or not readings.numel():
            raise ValueError(
                f"expected {name} shaped ({first_axis}, time, {len(fields)}, {count}) for the "
                f"fields {', '.join(fields)} at {count} sensors, got {tuple(readings.shape)}; "
                "give NaN for what was not measured"
            )
        if readings.isinf().any():
            raise ValueError(f"there are infinite values in {name}; give NaN for a bad reading")
        return readings.to(torch.promote_types(readings.dtype, torch.float32))

    def describe(self) -> dict[str, Any]:
        return super().describe() | {
            "sensors": describe_sensors(self.sensors),
            "intervals": self.intervals,
        }

    def recall(self, description: dict[str, Any]) -> None:
        self.intervals = description.get("intervals", {})

    @classmethod
    def rebuild(cls, settings: Any, description: dict[str, Any], **parts: Any) -> Self:
        solver = rebuild_solver(description["solver"])
        model = cls(rebuild_sensors(solver.grid, description["sensors"]), solver, settings, **parts)
        model.recall(description)
        return model
