"""Learning an ensemble filter from readings alone. An epoch is one round of the search."""

from collections.abc import Collection
from functools import partial

import numpy as np
import torch

from rplpo_fast.evaluation.forecaster import Forecaster
from rplpo_fast.methods.ensemble.analysis import tensor_like
from rplpo_fast.methods.ensemble.approach import approach
from rplpo_fast.methods.ensemble.coefficients import refine
from rplpo_fast.methods.ensemble.filter import BLOWS_UP
from rplpo_fast.methods.ensemble.first_guess import guess
from rplpo_fast.methods.ensemble.model import EnsembleModel
from rplpo_fast.methods.ensemble.offsets import (
    hold_offsets,
    is_brief,
    review_offsets,
    try_anchoring,
    try_floating,
)
from rplpo_fast.methods.ensemble.trials import Stretches
from rplpo_fast.methods.ensemble.tuning import Search, has_few_gauges
from rplpo_fast.methods.ensemble.valleys import knob_of
from rplpo_fast.methods.scales import coefficient_scale
from rplpo_fast.methods.sensor_data import SensorData, trial_states
from rplpo_fast.methods.settings import EnsembleSettings
from rplpo_fast.runtime.blow_up import BlowUp
from rplpo_fast.sensing.screening import allowing_gaps
from rplpo_fast.training.processes import choose_device
from rplpo_fast.training.task import SearchTask

APPROACHING_FRAMES = 100  # over which a coefficient's order of magnitude is found
LOOKBACK = 0.6  # of the frames in which a reading changes by about its variation
BURSTS = 5.0  # a mean square over the median one; it is 2.2 for a normal distribution
FIRST_FACTOR, NARROWING = 3.0, 0.6  # a round's factor is the last one's to this power


def estimate_coefficients(model: Forecaster, data: SensorData) -> None:
    """For a model of any other method: settle its unknown numbers, and give it their intervals."""
    if not model.unknown_numbers():
        return
    shared = {
        name: getattr(model.settings, name)
        for name in ("seed", "device", "typical", "tuning_frames")
    }
    settings = EnsembleSettings.create(epochs=1, **shared)
    helper = EnsembleModel(model.sensors, model.solver, settings)
    for name in ("mean", "std", "usual_times"):
        helper.get_buffer(name).copy_(model.get_buffer(name))
    helper.to(choose_device(settings.device))
    EnsembleTask(helper, data).search(0)
    model.intervals = helper.cpu().intervals


def ensemble_task(model: EnsembleModel, data: SensorData) -> "EnsembleTask":
    if data.states is not None:
        raise ValueError("the ensemble learns from readings alone; leave out the full states")
    if len(model.unknown_numbers()) < len(model.unknowns()):
        raise ValueError(
            "the ensemble learns coefficients that are single numbers; for a field or a series, "
            'use method="assimilation"'
        )
    return EnsembleTask(model, data)


class EnsembleTask(SearchTask):
    def __init__(self, model: EnsembleModel, data: SensorData) -> None:
        super().__init__(model, data)
        self.stretches = Stretches.of(
            data.given["readings"], data.times, self.settings.tuning_frames
        )
        self.misfits: np.ndarray | None = None
        for value in model.unknown_numbers().values():
            if not value:  # which no factor would move
                scale = coefficient_scale(model, value, trial_states(model, data.readings))
                value.detach().fill_(scale)
        with torch.no_grad():
            guess(model, data.given["readings"])
        self.spin_up = model.spin_up.clone()

    @torch.no_grad()
    @allowing_gaps()
    def search(self, epoch: int) -> dict[str, float]:
        model, numbers = self.model, self.model.unknown_numbers()
        if epoch == 0 and numbers:
            self._approach_numbers()
        search = Search(model, self.stretches)
        if epoch == 0:
            guessed = model.offset.clone()
            if not is_brief(self.stretches):  # or a poor guess of the start would pass for offsets
                review_offsets(search)
            for offsets in (0 * guessed, guessed)[: 1 + bool(guessed.any())]:
                search.attempt(partial(self._suit_chaos, offsets))
            if has_few_gauges(model) and search.best and search.best.boldness:
                self._keep_local()
                search.restart()
            if model.memory == 1 and search.finds_chaos():
                model.lookback.copy_((LOOKBACK * self.spin_up).round())
                hold_offsets(model, model.offset.clone())
                search.restart()
            if model.offset.any() and not (model.offset_size.any() or model.lookback):
                review_offsets(search)
        if model.memory == 1:
            search.start_settled()
        if search.settled:
            review_offsets(search)
        self._walk(search, epoch)
        if try_floating(search) | try_anchoring(search):
            self._walk(search, epoch)
        if search.settled or model.offset.any():
            review_offsets(search)
        search.fit_noises()
        if epoch == 1 and model.solver.equation.vectors and not model.presence.any(1).all():
            search.attempt(model.fading.zero_)
        if numbers and search.best and epoch + 1 == self.settings.epochs:
            for name, ends in zip(numbers, refine(search, [*numbers.values()]), strict=True):
                model.intervals[name] = _span([*ends, *model.intervals.get(name, ())])
            model.spin_up.copy_(self.spin_up)  # a tracker need not start at rest, as records may
            search.restart()
        if search.best and has_few_gauges(model) and self._allow_for_bursts(search.best.misfits):
            search.restart()
        if search.best is None:
            raise BlowUp(BLOWS_UP)
        self.misfits = misfits = search.best.misfits
        usual = torch.as_tensor(np.sqrt(np.nanmean(misfits**2, (0, 1))))
        model.usual_misfit.copy_(usual.to(model.noise).fmax(model.noise))
        return {
            "loss": self._size(misfits),
            "misfit_over_spread": float(np.sqrt(np.nanmean(misfits**2 / search.best.variances))),
        }

    def _walk(self, search: Search, epoch: int) -> None:
        for knob in [*map(knob_of, self.model.unknown_numbers().values()), *search.knobs()]:
            search.walk(knob, FIRST_FACTOR ** (NARROWING**epoch))

    def _approach_numbers(self) -> None:
        model, (readings, t0) = self.model, self.stretches
        if not self.stretches.settling:
            # Too rough a start would pass for a decay. Its own frames show its shape.
            starts = Search(model, Stretches(readings[:, :1], t0))
            starts.walk(starts.start_knobs()[0], FIRST_FACTOR)
        data = self.stretches.first(APPROACHING_FRAMES)
        if model.presence.sum() > self.settings.members:
            # More gauges than members swamp them, and a wrong number would then fit best.
            Search(model, data).attempt(partial(self._suit_chaos, model.offset.clone(), 1))
        if ties := approach(model, data.thinned()):
            spans = map(_span, np.transpose(ties))
            model.intervals = dict(zip(model.unknown_numbers(), spans, strict=True))
        if self.stretches.thinned() is not self.stretches:
            model.offset_size.zero_()

    def _suit_chaos(self, offsets: torch.Tensor, spacings: float = 3) -> None:
        """The first guess suits waves, whose covariances last and reach far."""
        hold_offsets(self.model, offsets)
        self.model.memory.fill_(1)
        self.model.localisation.fill_(spacings * self.model.spacing)

    def _keep_local(self) -> None:
        """Misfits that no spread foresaw, such as a bore's, must not move what nobody sees."""
        model = self.model
        model.localisation.fill_(max(model.spacing / 3, *model.solver.grid.spacing))
        model.model_error *= 3

    def _allow_for_bursts(self, misfits: np.ndarray) -> bool:
        """What surprises a few gauges in bursts does so everywhere. Returns whether anything does.

        The likeliest filter is sure of itself until a gauge is surprised, and stays so away from
        the gauges. So the model error is made at least as large as their misfits.
        """
        model, squares = self.model, misfits**2
        mean, median = np.nanmean(squares, (0, 1, 3)), np.nanmedian(squares, (0, 1, 3))
        if not (bursts := mean > BURSTS * median).any():
            return False
        least = tensor_like(model.noise, np.where(bursts, np.sqrt(mean), 0))
        model.model_error.clamp_(min=least)
        model.noise.clamp_(min=least[:, None] / 3)
        model.error_length.clamp_(min=model.spacing / 8)
        return True

    def _size(self, errors: np.ndarray) -> float:
        """The root mean square, in parts of each field's variation."""
        return float(
            np.sqrt(np.nanmean((errors / self.model.variation.cpu().numpy()[:, None]) ** 2))
        )

    @allowing_gaps()
    def against_trivial(self, validation: dict[str, float]) -> tuple[float, float] | None:
        if self.misfits is None:
            return None
        readings = self.stretches.readings
        rivals = np.diff(readings, axis=1, prepend=np.nan), readings - np.nanmean(readings, (0, 1))
        own, *trivial = (
            self._size((errors + 0 * self.misfits)[:, readings.shape[1] // 2 :])  # once settled
            for errors in (self.misfits, *rivals)
        )
        return own, float(np.nanmin(trivial))


def _span(values: Collection[float]) -> tuple[float, float]:
    return float(min(values)), float(max(values))
