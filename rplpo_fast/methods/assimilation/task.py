"""Learning an assimilator from readings alone, by expectation and maximisation.

An epoch fits states to windows of readings, and moves the priors towards those states. The
optimiser then takes steps on the correction, and on any coefficient that is a field.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from rplpo_fast.data.observed import Windows
from rplpo_fast.data.seeds import seeded
from rplpo_fast.methods.assimilation.descent import Descent
from rplpo_fast.methods.assimilation.first_guess import guess, sensor_offsets, settled
from rplpo_fast.methods.assimilation.model import CORRECTED_STEPS, TRAINING_WINDOW, Assimilator
from rplpo_fast.methods.assimilation.prior import Prior
from rplpo_fast.methods.assimilation.search import OPENING, Fits, Hypothesis, Search
from rplpo_fast.methods.scales import coefficient_scale
from rplpo_fast.methods.sensor_data import SensorData, trial_states
from rplpo_fast.training.task import Losses, Stage, Task

LEAST_STARTS = 8  # trajectories, below which nothing is learned about their starts
LONG_RECORD = 64  # frames, from which a sensor's mean tells its offset
LINEARISED = 4  # states around which the curvature is averaged
PASSES = 2  # of the optimiser over an epoch's windows
REFITS = 3  # iterations that bring a fit up to date with the coefficients
SYSTEMATIC = 0.2  # the part of the misfit that all windows must share for "auto" to correct it
HISTORIES = 32  # for validation and for the residual correction; each costs a search
RIDGE_NOISE = 5e-4  # the residual correction must bear this, which keeps its weights moderate
WILD = 3.0  # deviations: a forecast so far off has failed, and teaches nothing


class PriorTask(Task):
    """Learns the priors, the correction and any field of coefficients."""

    def __init__(self, model: Assimilator, data: SensorData) -> None:
        super().__init__(model, data)
        trajectories, frames = data.readings.shape[:2]
        longest = min(frames, model.window + max(self.settings.lead, model.window))
        anywhere = min(longest, max(model.window, frames // 2) + 1)
        self.starts = Windows(data.readings[:, :longest], longest, times=data.times)
        self.flows = Windows(data.readings, anywhere, times=data.times)
        more = data.unlabelled
        self.histories = (
            None if more is None else Windows(more, model.window, times=data.unlabelled_times)
        )
        model.start.windows[TRAINING_WINDOW] = (0, longest)
        model.flow.windows[TRAINING_WINDOW] = (0, anywhere)
        model.has_start.fill_(trajectories >= LEAST_STARTS and self.settings.start_prior)
        model.presence.copy_((~self.data.readings.isnan()).float().mean((0, 1)))
        departures = data.readings - data.readings.nanmean((0, 1))
        model.reach.copy_(departures.abs().nan_to_num().amax((0, 1)))
        self._tie_unmeasured_vectors()
        trial = trial_states(model, self.data.readings)
        self.scales = [coefficient_scale(model, value, trial) for value in model.unknowns()]

    def _tie_unmeasured_vectors(self) -> None:
        """A component whose size was not given takes the mean of those that were, or of all."""
        model, given = self.model, self.settings.typical or {}
        for vector in model.solver.equation.vectors:
            fields = [model.solver.fields.index(name) for name in vector]
            if not model.presence[fields].any():
                known = [field for field in fields if model.solver.fields[field] in given]
                others = [field for field in fields if field not in known]
                model.std[others] = model.std[known or fields].mean()
                model.flow.tie(fields)
                model.start.tie(fields)

    def parameter_groups(self) -> list[dict[str, Any]]:
        """Coefficients come in any units, so each moves at a rate in proportion to its scale."""
        groups: list[dict[str, Any]] = [{"params": list(self.model.correction.parameters())}]
        for value, scale in zip(self.model.unknowns(), self.scales, strict=True):
            rate = self.settings.learning_rate * scale * (value.numel() > 1)  # numbers are settled
            groups.append({"params": [value], "lr": rate, "weight_decay": 0.0})
        return groups

    @torch.no_grad()
    def stage(self, epoch: int) -> Stage:
        model, settings = self.model, self.settings
        with seeded(settings.seed, epoch):  # every process must learn the same priors
            if epoch == 0:
                self._guess()
            self._learn_from_fits()
        if settings.correction == "auto" and epoch > 0:
            model.corrects |= self._shared_misfit() > SYSTEMATIC
        unknown = model.corrects or any(value.numel() > 1 for value in model.unknowns())
        samples = PASSES * settings.pieces if unknown else settings.batch_size
        return Stage("assimilation", samples, settings.batch_size, self.losses)

    def sources(self) -> list[tuple[Prior, Windows, Windows | None]]:
        """Each prior that is learned, with its windows and any further histories."""
        flow, start = (self.model.flow, self.flows, self.histories), (self.model.start, self.starts)
        return [flow, (*start, None)] if self.model.has_start else [flow]

    def validate(self) -> dict[str, float]:
        return {}

    def _learn_from_fits(self) -> None:
        for source in self.sources():  # the last has the longest windows, which tell the most
            self.fits = self._learn_prior(*source)
        self._refine_offsets()
        self.model.choose_substeps(self.fits.hypothesis.starts(self.fits.points))

    def losses(self, index: Tensor, progress: Tensor) -> Losses:
        """The misfit of fitted states.

        At a best fit, moving the state gains nothing to first order, so the gradient need not pass
        through the search.
        """
        model, (hypothesis, *windows) = self.model, self.fits
        readings, t0, points = (part[index % len(part)] for part in windows)
        with torch.no_grad():
            descent = Fits(hypothesis, readings, t0, points).refitted(model.dynamics(), REFITS)
        sound = descent.misfit.isfinite()
        points = descent.point.where(sound[:, None], 0)
        errors = hypothesis.errors(model.dynamics(learning=True), points, readings, t0)
        squares = (errors * hypothesis.prior.noise[:, None]).square().flatten(1).sum(1)
        misfit = (squares / descent.count.clamp(min=1)).sqrt().mean()
        # In each window's own noise level, so that one failed fit cannot outweigh the rest.
        scale = sound / (descent.level.nan_to_num(1.0) * descent.count.clamp(min=1))
        loss = (errors.square().flatten(1).sum(1) * scale).mean()
        unused = 0 * model.correction.damping.sum()  # the loop needs a gradient in any case
        return {"loss": loss + unused, "misfit": misfit}

    def _guess(self) -> None:
        model, readings, frames = self.model, self.data.readings, self.data.readings.flatten(0, 1)
        trial = trial_states(model, readings)
        model.choose_substeps(model.standardise(trial, model.solver.grid.ndim))
        dynamics = model.dynamics()
        steady = settled(dynamics, frames)
        if readings.shape[1] >= LONG_RECORD:
            model.offset.copy_(sensor_offsets(dynamics, readings, steady))
        guess(model.flow, dynamics, frames, steady)
        guess(model.start, dynamics, readings[:, 0], steady)
        for prior, *_ in self.sources():
            prior.linearise(dynamics, prior.mean[None])

    def _fit(self, hypothesis: Hypothesis, readings: Tensor, t0: Tensor) -> Descent:
        """Fits that cool almost to the end, as a prior would learn what a cold fit gets wrong."""
        model, steps = self.model, min(max(self.settings.iterations // 2, 1), OPENING)
        search = Search(model.dynamics(), [hypothesis], readings, t0, cooling=steps - 2)
        descent = search.descend(steps)
        if not descent.misfit.isfinite().all():
            raise ValueError(
                "the solver blows up from the readings' mean state; check dt, the coefficients and "
                "substeps, and give the setting typical for any field that nobody measured"
            )
        return descent

    def _learn_prior(self, prior: Prior, windows: Windows, more: Windows | None = None) -> Fits:
        """Move a prior towards the fits to some `windows`, and to some `more` of one history."""
        hypothesis, dynamics = Hypothesis(prior, TRAINING_WINDOW), self.model.dynamics()
        readings, t0 = self._draw(windows, self.settings.pieces)
        descent = self._fit(hypothesis, readings, t0)
        starts = hypothesis.starts(descent.point)
        squares = hypothesis.errors(dynamics, descent.point, readings, t0).square().sum((1, 3))
        free = (~readings.isnan()).sum((1, 3)) * (descent.freedom() / descent.count)[:, None]
        noise = prior.noise * (squares / free).nanmedian(0).values.sqrt()
        fits = [(hypothesis, descent)]
        if more is not None:
            short = Hypothesis(prior, 0)
            fits.append((short, self._fit(short, *self._draw(more, self.settings.pieces))))
        weights = torch.cat([fit.point @ source.axes for source, fit in fits])
        certainty = torch.cat([fit.certainty() @ source.axes.square() for source, fit in fits])
        prior.update(weights, certainty.mean(0), noise)
        prior.linearise(dynamics, starts[:LINEARISED])
        return Fits(hypothesis, readings, t0, prior.weights(starts) @ hypothesis.axes.T)

    def _draw(self, windows: Windows, count: int) -> tuple[Tensor, Tensor]:
        """Some windows of readings, and the times at which they begin."""
        index = torch.randperm(len(windows))[:count].to(self.data.readings.device)
        return windows(index), windows.t0(index)

    def _refine_offsets(self) -> None:
        """Move the offsets, where a field has any, by the misfit that is left on average."""
        model, (hypothesis, readings, t0, points) = self.model, self.fits
        fitted = model.dynamics().readings(hypothesis.starts(points), 0, readings.shape[1], t0)
        model.offset += (readings - fitted).nanmean((0, 1)).nan_to_num() * (model.offset != 0)

    def _shared_misfit(self) -> Tensor:
        """The part of the squared misfit that is the same in every window, beyond chance."""
        hypothesis, readings, t0, points = self.fits
        errors = (
            hypothesis.errors(self.model.dynamics(), points, readings, t0).flatten(1).nan_to_num()
        )
        return functional.normalize(errors).mean(0).square().sum() - 1 / len(errors)


class AssimilationTask(PriorTask):
    """The same, and the correction of forecasts."""

    def __init__(self, model: Assimilator, data: SensorData) -> None:
        if data.states is not None:
            raise ValueError("assimilation learns from readings alone; leave out the full states")
        super().__init__(model, data)

    def validate(self) -> dict[str, float]:
        """Ten steps ahead, since one hardly depends on the state between the sensors."""

        def forecast(history: Tensor, steps: int, t0: Tensor) -> Tensor:
            return self.model.predict(history, steps, t0, lenient=True).readings

        return self.data.validation_error(forecast, 10, HISTORIES)

    def _learn_from_fits(self) -> None:
        super()._learn_from_fits()
        self._learn_residual_correction()

    def _learn_residual_correction(self) -> None:
        """Regress the errors of forecasts on the misfits that were left in their histories."""
        model, history = self.model, self.model.window
        after_the_end = (0, 0, 0, 0, 0, CORRECTED_STEPS - 1)
        padded = functional.pad(self.data.readings, after_the_end, value=torch.nan)
        windows, t0 = self._draw(
            Windows(padded, history + CORRECTED_STEPS, times=self.data.times), HISTORIES
        )
        misfits, states, *_ = model.uncorrected(windows[:, :history], CORRECTED_STEPS, t0, True)
        errors = (windows[:, history:] - model.read(states[:, 1:])).double()
        misfits, known = misfits.double(), errors.abs() < WILD
        normal = torch.einsum("bhfs,bifs,bkfs->fkhi", misfits, misfits, known.double())
        moment = torch.einsum("bhfs,bkfs->fkh", misfits, errors.where(known, 0))
        ridge = windows[:, 0, 0].numel() * RIDGE_NOISE**2 * torch.eye(history, device=normal.device)
        weights = torch.linalg.solve(normal + ridge, moment[..., None])[..., 0]
        model.residual_weights[..., -history:] = weights
