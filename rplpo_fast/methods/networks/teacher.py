"""The solver as a teacher: what the readings show of the flow, turned into solved trajectories."""

import copy
import math
from typing import Any

import torch
from torch import Tensor

from rplpo_fast.data.observed import Windows
from rplpo_fast.methods.assimilation.dynamics import Dynamics, corrected
from rplpo_fast.methods.assimilation.model import TRAINING_WINDOW, Assimilator
from rplpo_fast.methods.assimilation.prior import Prior
from rplpo_fast.methods.assimilation.search import Fits, Hypothesis
from rplpo_fast.methods.assimilation.task import PriorTask
from rplpo_fast.methods.sensor_data import SensorData
from rplpo_fast.methods.settings import AssimilationSettings
from rplpo_fast.pde.equation import Equation
from rplpo_fast.training.loop import Diverged, train

SEARCH = {"rank": 512, "pieces": 64, "iterations": 40}
LONGEST_WINDOW = 8  # of a history's frames; the priors are fitted to up to 10 more
LONGEST_TRAJECTORY = 128  # frames that are solved from a start; longer records are joined anywhere
FLOW_FRAMES = 12  # that are then solved, besides a history
EXAMPLES = 128  # fitted states, of which the drawn ones are variations
VARIED_STARTS = 0.25  # the part that are, where starts are simple enough for a Gaussian
UNEXPLAINED = 0.25  # of the readings' variance in time, beyond which the equation cannot teach
LEAST_NOISE = 0.1  # of the fits' misfit, which stands for what the equation lacks
HIGHEST_DIFFERENCE = 6
RUNAWAY = 5.0  # times the usual peak, beyond which a trajectory has blown up


class CannotTeach(Exception):
    """The equation does not explain the readings. The message says how that showed."""


class _OnePrior(PriorTask):
    """Assimilation's training, of only the prior that trajectories will be drawn from."""

    title = "teacher"

    def __init__(self, model: Assimilator, data: SensorData) -> None:
        super().__init__(model, data)
        self.from_start = bool(model.has_start) and data.readings.shape[1] <= LONGEST_TRAJECTORY
        model.has_start.fill_(self.from_start)

    def sources(self) -> list[tuple[Prior, Windows, Windows | None]]:
        return super().sources()[-1:]

    def examples(self) -> Fits:
        ((prior, windows, _),) = self.sources()
        hypothesis, drawn = Hypothesis(prior, TRAINING_WINDOW), self._draw(windows, EXAMPLES)
        return Fits(hypothesis, *drawn, self._fit(hypothesis, *drawn).point)


class Teacher:
    """Learns from readings how states are distributed, and then solves as many as are wanted.

    It is no part of the model: a run that is resumed learns the same teacher again.

    Attributes:
        frames: those of a trajectory in which a history may lie.
        noise: each field's, in standardised readings.
    """

    def __init__(self, student: Any, data: SensorData) -> None:
        given = student.settings
        shared = {name: getattr(given, name) for name in ("history", "typical", "seed", "device")}
        settings = AssimilationSettings.create(
            "full", epochs=given.teacher_epochs, window=LONGEST_WINDOW, **shared, **SEARCH
        )
        # Its own copy of any unknown coefficients, which a checkpoint would move.
        solver = copy.deepcopy(student.solver) if student.unknowns() else student.solver
        self.model = model = Assimilator(student.sensors, solver, settings)
        for name in ("mean", "std", "usual_times"):
            model.get_buffer(name).copy_(student.get_buffer(name))
        self.task, self.data = _OnePrior(model, data), data
        student.std.copy_(model.std)  # in which an unmeasured vector's components may share a size
        if data.states is not None:
            data.states = student.standardise(data.given["states"], solver.grid.ndim).float()
        recorded = data.readings.shape[1]
        self.frames = min(
            recorded, recorded if self.task.from_start else model.history + FLOW_FRAMES
        )

    def learn(self, show: bool) -> None:
        """Fit the prior, the noise and any correction of the equation, or raise `CannotTeach`."""
        try:
            train(self.task, progress=show)
            with torch.no_grad():
                self._take(self.task.examples())
        except (ValueError, Diverged) as error:
            raise CannotTeach(f"no state could be fitted to the readings ({error})") from error

    def _take(self, fits: Fits) -> None:
        hypothesis, readings, self.times, points = fits
        self.prior, self.examples = hypothesis.prior, hypothesis.starts(points)
        self.dynamics = Dynamics(self.model, self.data.substeps(self.model))
        fitted = self.dynamics.readings(self.examples, 0, readings.shape[1], self.times)
        white, misfit = white_noise(self.data.readings), self.prior.noise
        self.noise = white.nan_to_num(math.inf).clamp(LEAST_NOISE * misfit, misfit)
        left = _variance_in_time(readings - fitted) - white.nan_to_num().square()
        if (share := float(left.nansum() / _variance_in_time(readings).nansum())) > UNEXPLAINED:
            raise CannotTeach(
                f"the equation leaves {min(share, 1):.0%} of the readings' changes unexplained"
            )

    def equation(self, given: Equation) -> Equation:
        """The given equation, with the terms that it was found to lack."""
        if not self.model.corrects:
            return given
        added = self.model.correction(self.model.mean, self.model.std)
        return corrected(given)(**given.coefficients, **{k: v.detach() for k, v in added.items()})

    @torch.no_grad()
    def solve(self, count: int, frames: int) -> tuple[Tensor, Tensor]:
        """New standardised (count, frames, field, *grid) trajectories, and their start times.

        Each start lies between a fitted state and a draw from the prior, at the prior's distance
        from the mean. The first has the shapes that a Gaussian lacks, and the second is never twice
        the same.
        """
        prior, device = self.prior, self.examples.device
        picks = torch.randint(len(self.examples), (count,), device=device)
        varied = VARIED_STARTS if self.task.from_start else 1.0
        shares = torch.rand(count, *[1] * prior.mean.ndim, device=device) / varied
        angle = math.pi / 2 * shares.clamp(max=1)
        amplitudes = torch.randn(count, len(prior.variance), device=device) * prior.variance.sqrt()
        starts = prior.mean + angle.cos() * (self.examples[picks] - prior.mean)
        starts += angle.sin() * prior.modes.states(amplitudes)
        t0 = self.times[picks]
        if self.model.solver.driven:  # its series need cover no more than the data
            t0 = t0.clamp(max=self.data.times.max() - (frames - 1) * self.model.solver.dt)
        states = self.dynamics.states(starts, 0, frames, t0)
        peaks = states.flatten(1).abs().amax(1).nan_to_num(math.inf, math.inf)
        sound = (peaks < RUNAWAY * peaks.quantile(0.25, interpolation="lower")).nonzero()[:, 0]
        if not len(sound):
            raise CannotTeach("the solver blows up from states like those of the readings")
        kept = sound[torch.arange(count, device=device) % len(sound)]
        return states[kept], t0[kept]


def white_noise(readings: Tensor) -> Tensor:
    """Each field's deviation of noise that differs from frame to frame, or a bound on it.

    High differences in time take a smooth signal away, and multiply such noise by a known factor.
    """
    order = min(HIGHEST_DIFFERENCE, readings.shape[1] - 1)
    sizes = readings.diff(order, dim=1).abs().movedim(2, 0).flatten(1).nanmedian(1).values
    return sizes / 0.6745 / math.sqrt(math.comb(2 * order, order))  # a Gaussian's median size


def _variance_in_time(windows: Tensor) -> Tensor:
    """Each field's, in the median window, so that a failed fit does not count."""
    variances = (windows - windows.nanmean(1, keepdim=True)).square().nanmean((1, 3))
    return variances.nanmedian(0).values
