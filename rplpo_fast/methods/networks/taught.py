"""RPLPO's default training: the solver teaches, and the paper's stages then adapt to the data."""

import dataclasses
import logging
import math
from typing import Any

from rplpo_fast.methods.networks.lessons import Lessons
from rplpo_fast.methods.networks.models import TaughtModel
from rplpo_fast.methods.networks.tasks import StepTask, papers_phases
from rplpo_fast.methods.networks.teacher import CannotTeach, Teacher
from rplpo_fast.methods.sensor_data import TRIAL_STEPS, SensorData
from rplpo_fast.training.step import rate_factor
from rplpo_fast.training.task import Stage

notes = logging.getLogger(__name__)

ROLLOUTS = 64  # of validation


class TaughtTask(StepTask):
    """If the equation cannot teach, every epoch goes to the paper's stages."""

    def __init__(self, model: TaughtModel, data: SensorData) -> None:
        super().__init__(model, data, *papers_phases(model, data))
        self.teacher = Teacher(model, data)
        self.lessons: Lessons | None = None
        known = [readings for readings in (data.readings, data.unlabelled) if readings is not None]
        model.expects_gaps = any(model.present_only(part).isnan().any() for part in known)

    def parameter_groups(self) -> list[dict[str, Any]]:
        """A field of coefficients moves in proportion to its scale, as it did for the teacher."""
        scales = dict(zip(self.model.unknowns(), self.teacher.task.scales, strict=True))
        weights, *unknown = super().parameter_groups()
        for group in unknown:
            group.setdefault("lr", self.settings.learning_rate * scales.get(group["params"][0], 0))
        return [weights, *unknown]

    def stage(self, epoch: int) -> Stage:
        if self.lessons is None:
            return super().stage(epoch)
        settings, taught = self.settings, self.settings.taught_epochs()
        if epoch < taught:
            self.lessons.renew()
            stage = Stage("taught", self.lessons.samples, settings.batch_size, self.lessons.losses)
            first, last, peak = 0, taught, 1.0
        else:
            stage = super().stage(epoch - taught)
            first, last, peak = taught, settings.epochs, settings.adaptation

        def rate(progress: float) -> float:
            done, epochs = progress * settings.epochs - first, last - first
            return peak * rate_factor(settings, done / epochs, epochs)

        return dataclasses.replace(stage, rate=rate, waits=self.model.expects_gaps)

    def prepare(self, resumed: bool, show: bool) -> None:
        model, equation = self.model, self.model.solver.equation
        try:
            if model.taught or not resumed:
                self.teacher.learn(show)
                self.lessons = Lessons(model, self.teacher)
                equation = self.teacher.equation(equation)
        except CannotTeach as reason:
            notes.warning(
                f"The solver cannot teach, so only the readings and the PDE losses will: {reason}. "
                "Check the equation, its coefficients, dt and the units"
            )
        if self.lessons is not None and not resumed:
            self.lessons.set_up_model(show)
        self.with_pde(equation).to(model.mean.device)

    def validate(self) -> dict[str, float]:
        """One step ahead hardly shows the state between the sensors, so ten count as much."""
        errors = super().validate()
        errors |= self.data.validation_error(self.model.predict_readings, TRIAL_STEPS, ROLLOUTS)
        return errors and {"forecast": math.prod(errors.values()) ** (1 / len(errors)), **errors}
