"""What the methods that learn from sensor readings share: checked data, units and validation."""

import itertools
import logging
import math
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from rplpo_fast.data.derived_solvers import extended, lenient_rollout
from rplpo_fast.data.observed import Observed, frame_times
from rplpo_fast.evaluation.baselines import persistence
from rplpo_fast.evaluation.forecaster import Forecaster
from rplpo_fast.evaluation.metrics import Forecast, forecast_error, step_name
from rplpo_fast.sensing.interpolation import fill_gaps, kriged
from rplpo_fast.sensing.screening import name_readings, wild_readings
from rplpo_fast.training.task import Arrays

notes = logging.getLogger(__name__)

TRIAL_FRAMES = 64  # frames that are interpolated to learn the flow's speeds and sizes
TRIAL_STEPS = 10
TRIVIAL_HISTORIES = 256
CLOCK_CYCLE = 997  # frames; a prime, so that no round shift of t0 goes unseen
PEAK_MARGIN = 1.25  # sensors miss the peaks between them


class SensorData(Arrays):
    """Checks the data of `rf.fit`, fits the model's units to them, and holds them standardised."""

    readings: Tensor
    unlabelled: Tensor | None
    validation: Tensor | None
    states: Tensor | None
    times: Tensor
    unlabelled_times: Tensor | None
    validation_times: Tensor | None

    def __init__(
        self,
        model: Forecaster,
        readings: Any,
        unlabelled: Any,
        validation: Any,
        states: Any,
        t0: Any = 0.0,
    ) -> None:
        readings = _checked(model, readings, "readings", model.history + 1)
        times = frame_times(t0, readings, model.solver.dt)
        train = Observed(readings, states=_labels(model, states, readings), times=times)
        if isinstance(validation, Real):  # a filter has too few values to fit them to the noise
            part = float(validation) * (not model.sequential)
            train, validation = train.split(part, model.history, model.settings.unused_frames())
        unlabelled = _further(model, unlabelled, "unlabelled", model.history)
        validation = _further(model, validation, "validation", model.history + 1)
        given = {
            "readings": train.readings,
            "unlabelled": unlabelled and unlabelled.readings,
            "validation": validation and validation.readings,
            "states": train.states,
        }
        clocks = {
            "times": model.times_of(train, "the readings"),
            "unlabelled_times": unlabelled and unlabelled.times,
            "validation_times": validation and validation.times,
        }
        model.usual_times.copy_(_spread(clocks["times"][:, :-1], len(model.usual_times)))
        _fit_units(model, train.readings)
        self.given = {name: values for name, values in given.items() if values is not None}
        held = {name: model.standardise(v, v.ndim - 3).float() for name, v in self.given.items()}
        super().__init__(**given | held, **clocks)
        self.clocks = {  # wrapped, since a clock's size would hide a shift
            name: times[:, 0] / model.solver.dt % CLOCK_CYCLE
            for name, times in clocks.items()
            if model.solver.driven and times is not None
        }
        self.fields, self.history = model.solver.fields, model.history

    def as_given(self) -> dict[str, Tensor]:
        return self.clocks | {
            f"{field} in the {name}": of_field
            for name, values in self.given.items()
            for field, of_field in zip(self.fields, values.unbind(2), strict=True)
        }

    @torch.no_grad()
    def substeps(self, model: Forecaster) -> int:
        """A fixed number of substeps for these data, which spares each step the host's decision."""
        if isinstance(model.solver.substeps, int):
            return model.solver.substeps
        states = trial_states(model, PEAK_MARGIN * self.readings)
        return model.solver.stable_substeps(states, **model.clock(len(states)))

    def validation_error(self, forecast: Forecast, steps: int, histories: int) -> dict[str, float]:
        """The error `steps` ahead, or as far as the held-out readings go, if there are any."""
        if (held := self.validation) is None:
            return {}
        steps = min(steps, held.shape[1] - self.history)
        windows = self.history, steps, histories, self.validation_times
        return {step_name(steps): forecast_error(forecast, held, held, *windows)}

    def trivial_errors(self) -> dict[str, float]:
        """The lesser of persistence's and each gauge's mean's, for each horizon of validation."""
        means = self.readings.nanmean((0, 1)).nan_to_num()

        def mean(history: Tensor, steps: int, **_: Any) -> Tensor:
            return means.expand(len(history), steps, -1, -1)

        def last(history: Tensor, steps: int, **_: Any) -> Tensor:
            return persistence(history, steps)

        errors: dict[str, float] = {}
        for steps, forecast in itertools.product((1, TRIAL_STEPS), (mean, last)):
            for name, error in self.validation_error(forecast, steps, TRIVIAL_HISTORIES).items():
                errors[name] = min(error, errors.get(name, math.inf))
        return errors


def trial_states(model: Forecaster, readings: Tensor) -> Tensor:
    """Physical states through some frames of standardised readings, the extreme ones included."""
    frames = fill_gaps(readings).flatten(0, 1)
    even = torch.linspace(0, len(frames) - 1, min(TRIAL_FRAMES, len(frames))).long()
    extreme = torch.cat([frames.amax(2).argmax(0), frames.amin(2).argmin(0)]).cpu()
    states = kriged(model.sensors, frames[torch.cat([even, extreme])])
    ndim = model.sensors.grid.ndim
    return model.floored(model.physical(states, ndim), ndim).to(model.mean.device)


def _spread(times: Tensor, count: int) -> Tensor:
    """Some of the times, in an order in which any first few are spread over all."""
    shares = torch.quasirandom.SobolEngine(1).draw(count)[:, 0]
    return times.flatten()[(shares * times.numel()).long()]


def _further(model: Forecaster, data: Any, name: str, frames: int) -> Observed | None:
    """Readings besides the training's, given bare or as an `Observed`, with their times."""
    if data is None:
        return None
    readings, times = (data.readings, data.times) if isinstance(data, Observed) else (data, None)
    data = Observed(_checked(model, readings, name, frames), times=times)
    return Observed(data.readings, times=model.times_of(data, f"the {name} readings"))


def _checked(model: Forecaster, readings: Any, name: str, frames: int) -> Tensor:
    readings = model.checked(readings, name).cpu()
    if readings.shape[1] < frames:
        raise ValueError(
            f"{name} has {readings.shape[1]} frames, but a history of {model.history} needs "
            f"at least {frames}; give more frames or lower history"
        )
    if readings.isnan().all():
        raise ValueError(f"every value in {name} is missing")
    if (wild := wild_readings(readings)).any():
        named = name_readings(wild, model.solver.fields, model.sensors.names)
        notes.warning(f"Set aside as faulty, from the {name}: {named}")
    return readings.masked_fill(wild, math.nan)


def _labels(model: Forecaster, states: Any, readings: Tensor) -> Tensor | None:
    """States for every trajectory, NaN for those that have none."""
    if states is None:
        return None
    states = torch.as_tensor(states).detach().to(readings)
    shape = (*readings.shape[:3], *model.sensors.grid.shape)
    if states.shape[1:] != shape[1:] or len(states) > len(readings):
        raise ValueError(
            f"expected states shaped {shape}, or for fewer trajectories; got {tuple(states.shape)}"
        )
    return torch.cat([states, states.new_full((shape[0] - len(states), *shape[1:]), torch.nan)])


@torch.no_grad()
def _fit_units(model: Forecaster, readings: Tensor) -> None:
    """Set each field's mean and deviation: from the settings, its readings or the equation."""
    fields, typical = model.solver.fields, model.settings.typical or {}
    for name, values in typical.items():
        if name not in fields or len(values) != 2 or not 0 < values[1] < math.inf:
            raise ValueError(
                f"typical takes a mean and a positive deviation for any of "
                f"{', '.join(fields)}; got {name} = {values}"
            )
    unmeasured = []
    for field, values in enumerate(readings.unbind(2)):
        values = values[~values.isnan()].double()
        if fields[field] in typical:
            model.mean[field], model.std[field] = typical[fields[field]]
        elif len(values):
            model.mean[field], model.std[field] = values.mean(), values.std(correction=0) or 1
        else:
            unmeasured.append(field)
    if not unmeasured or model.sequential:  # which finds their sizes from its own members
        return
    # Those start at 0 and get the size that the equation gives them. Only the spread among the
    # trials counts. What they share is mostly spurious: interpolated depths, for one, are out of
    # balance with a bed that the sensors do not resolve.
    starts = trial_states(model, model.standardise(readings).float())
    frames = lenient_rollout(
        extended(model.solver), starts, TRIAL_STEPS, **model.clock(len(starts))
    )[:, 1:]
    for field in unmeasured:
        model.std[field] = frames[:, :, field].var(0).mean().sqrt()
        if not 0 < model.std[field] < math.inf:
            name = fields[field]
            raise ValueError(
                f"nobody measured {name}, and its size does not follow from the other fields; "
                f"give its mean and deviation in the setting typical, as {name}=MEAN,DEVIATION"
            )
