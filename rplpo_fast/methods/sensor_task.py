"""What the methods that learn from sensor readings share: units, data and validation."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from rplpo_fast.data.observed import Observed
from rplpo_fast.evaluation.forecaster import Forecaster
from rplpo_fast.evaluation.metrics import forecast_error, step_name
from rplpo_fast.sensing import interpolation
from rplpo_fast.training.settings import SensorSettings
from rplpo_fast.training.task import Task, summary

TRIAL_FRAMES = 64  # frames that are interpolated to learn the flow's speeds and sizes
TRIAL_STEPS = 10
PEAK_MARGIN = 1.25  # sensors miss the peaks between them


@dataclass(frozen=True)
class SensorData:
    """Checked training data, in physical units."""

    train: Observed
    unlabelled: Tensor | None = None
    validation: Tensor | None = None


class SensorTask(Task):
    """Fits the model's units to the data, and holds the data in those units."""

    Settings: ClassVar[Any] = SensorSettings
    VALIDATION_STEPS: ClassVar[tuple[int, ...]] = (1, 10)  # the first selects the best epoch
    VALIDATION_HISTORIES: ClassVar[int] = 512

    readings: Tensor
    unlabelled: Tensor | None
    validation: Tensor | None
    states: Tensor | None

    def __init__(self, model: Forecaster, data: SensorData) -> None:
        super().__init__(model, model.settings)
        self._fit_units(data.train.readings.cpu())
        self._hold("readings", data.train.readings, 1)
        self._hold("unlabelled", data.unlabelled, 1)
        self._hold("validation", data.validation, 1)
        self._hold("states", data.train.states, model.sensors.grid.ndim)

    def _hold(self, name: str, values: Tensor | None, space_dims: int) -> None:
        if values is not None:
            values = self.model.standardise(values.cpu(), space_dims).float()
        self.register_buffer(name, values, persistent=False)

    def _fit_units(self, readings: Tensor) -> None:
        """Set each field's mean and deviation: from its readings, the settings or the equation."""
        model, typical = self.model, self.settings.typical or {}
        fields = list(model.solver.fields)
        for name, values in typical.items():
            if name not in fields or len(values) != 2 or not values[1] > 0:
                raise ValueError(
                    f"typical takes a mean and a positive deviation for any of "
                    f"{', '.join(fields)}; got {name} = {values}"
                )
        unknown = []
        for field, values in enumerate(readings.unbind(2)):
            values = values[~values.isnan()].double()
            if fields[field] in typical:
                model.mean[field], model.std[field] = typical[fields[field]]
            elif len(values):
                model.mean[field], model.std[field] = values.mean(), values.std(correction=0) or 1
            else:
                unknown.append(field)
        if unknown:
            self._estimate_units(unknown, model.standardise(readings).float())

    @torch.no_grad()
    def _estimate_units(self, fields: list[int], readings: Tensor) -> None:
        """Size unmeasured fields by what the equation makes of the others, starting them at 0.

        Only the spread among the trials counts. What they share is mostly spurious: interpolated
        depths, for one, are out of balance with a bed that the sensors do not resolve.
        """
        model = self.model
        frames = model.solver.rollout(self._trial_states(readings), TRIAL_STEPS)[:, 1:]
        for field in fields:
            std = frames[:, :, field].var(0).mean().sqrt()
            if not 0 < std < math.inf:
                name = model.solver.fields[field]
                raise ValueError(
                    f"nobody measured {name}, and its size does not follow from the other fields; "
                    f"give its mean and deviation in the setting typical, as {name}=MEAN,DEVIATION"
                )
            model.std[field] = std

    def _trial_states(self, readings: Tensor, stretch: float = 1.0) -> Tensor:
        """Physical states, on the solver's device, from some frames and from the most extreme."""
        frames = interpolation.fill_gaps(readings).flatten(0, 1)
        even = torch.linspace(0, len(frames) - 1, min(TRIAL_FRAMES, len(frames))).long()
        extreme = torch.cat([frames.amax(2).argmax(0), frames.amin(2).argmin(0)]).cpu()
        sensors = self.model.sensors
        states = interpolation.kriged(sensors, stretch * frames[torch.cat([even, extreme])])
        return self.model.physical(states, sensors.grid.ndim).to(self.model.mean.device)

    @torch.no_grad()
    def substeps(self) -> int:
        """A fixed number of substeps for these data, which spares each step the host's decision."""
        solver = self.model.solver
        if isinstance(solver.substeps, int):
            return solver.substeps
        return solver.stable_substeps(self._trial_states(self.readings, PEAK_MARGIN))

    def parameter_groups(self) -> list[dict[str, Any]]:
        """Unknown coefficients have physical values, which weight decay must not pull to 0."""
        coefficients = list(self.model.solver.parameters())
        weights = [w for w in self.parameters() if all(w is not other for other in coefficients)]
        return [{"params": weights}, {"params": coefficients, "weight_decay": 0.0}]

    def fingerprint(self) -> list[float]:
        solver = self.model.solver
        given = [
            torch.as_tensor(value)
            for value in solver.equation.coefficients.values()
            if not isinstance(value, torch.nn.Parameter)
        ]
        sizes = [torch.tensor(solver.dt), torch.tensor(solver.grid.spacing), *given]
        # Logarithms, because a viscosity can double and stay below any absolute tolerance.
        logarithms = [size.double().abs().clamp(min=1e-30).log().mean() for size in sizes]
        extra = [self.model.sensors.cells, *logarithms]
        return super().fingerprint() + [summary(values) for values in extra]

    def validate(self) -> dict[str, float]:
        readings, history = self.validation, self.model.history
        if readings is None:
            return {}
        forecast = self.model.predict_readings
        horizons = [min(steps, readings.shape[1] - history) for steps in self.VALIDATION_STEPS]
        return {
            step_name(steps): forecast_error(
                forecast, readings, readings, history, steps, self.VALIDATION_HISTORIES
            )
            for steps in dict.fromkeys(horizons)
        }
