"""Learning an ensemble filter from readings alone. An epoch is one round of the search."""

from functools import partial

import numpy as np
import torch

from rplpo_fast.methods.ensemble.filter import BLOWS_UP
from rplpo_fast.methods.ensemble.first_guess import guess
from rplpo_fast.methods.ensemble.model import EnsembleModel
from rplpo_fast.methods.ensemble.trials import Stretches
from rplpo_fast.methods.ensemble.tuning import Search
from rplpo_fast.methods.sensor_data import SensorData
from rplpo_fast.runtime.blow_up import BlowUp
from rplpo_fast.sensing.screening import allowing_gaps
from rplpo_fast.training.task import SearchTask

FIRST_FACTOR, NARROWING = 3.0, 0.6  # a round's factor is the last one's to this power


class EnsembleTask(SearchTask):
    def __init__(self, model: EnsembleModel, data: SensorData) -> None:
        if data.states is not None:
            raise ValueError("the ensemble learns from readings alone; leave out the full states")
        if any(value.numel() > 1 for value in model.unknowns()):
            raise ValueError(
                "the ensemble learns coefficients that are single numbers; for a field or a "
                'series, use method="assimilation"'
            )
        super().__init__(model, data)
        self.stretches = Stretches.of(
            data.given["readings"], data.times, self.settings.tuning_frames
        )
        self.misfits: np.ndarray | None = None
        with torch.no_grad():
            guess(model, data.given["readings"])

    @torch.no_grad()
    @allowing_gaps()
    def search(self, epoch: int) -> dict[str, float]:
        model, search = self.model, Search(self.model, self.stretches)
        if epoch == 0:
            guessed = model.offset.clone()
            self._try_without_offsets(search)
            for offsets in (0 * guessed, guessed)[: 1 + bool(guessed.any())]:
                search.attempt(partial(self._suit_chaos, offsets))
        search.fit_offsets()
        for knob in search.knobs():
            search.walk(knob, FIRST_FACTOR ** (NARROWING**epoch))
        self._try_without_offsets(search)
        search.fit_offsets()
        search.fit_noises()
        if epoch == 1 and model.solver.equation.vectors and not model.presence.any(1).all():
            search.attempt(model.fading.zero_)
        if search.best is None:
            raise BlowUp(BLOWS_UP)
        self.misfits = misfits = search.best.misfits
        usual = torch.as_tensor(np.sqrt(np.nanmean(misfits**2, (0, 1))))
        model.usual_misfit.copy_(usual.to(model.noise).fmax(model.noise))
        return {
            "loss": self._size(misfits),
            "misfit_over_spread": float(np.sqrt(np.nanmean(misfits**2 / search.best.variances))),
        }

    def _try_without_offsets(self, search: Search) -> None:
        if count := int(self.model.offset.count_nonzero()):
            search.attempt(self.model.offset.zero_, -count)

    def _suit_chaos(self, offsets: torch.Tensor) -> None:
        """The first guess suits waves, whose covariances last and reach far."""
        self.model.offset.copy_(offsets)
        self.model.memory.fill_(1)
        self.model.localisation.fill_(3 * self.model.spacing)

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
