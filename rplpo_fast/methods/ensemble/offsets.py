"""The changes to the gauges' offsets that a search tries."""

from functools import partial

import numpy as np
import torch

from rplpo_fast.methods.ensemble.analysis import tensor_like
from rplpo_fast.methods.ensemble.filter import Filter
from rplpo_fast.methods.ensemble.model import EnsembleModel
from rplpo_fast.methods.ensemble.trials import Trial
from rplpo_fast.methods.ensemble.tuning import MOST_MOVES, Search

CLEAR = 0.8  # deviations of a forecast, from which a mean misfit is an offset's
DRIFT = 0.01  # of a change of level, in a frame: with more, the equation or a side undoes it


def try_floating_offsets(search: Search) -> None:
    """Those that a filter learns as it goes. The first guess takes in a slow flow's profile."""
    if search.data.settling and (trial := search.floating().best):
        own, shared = _changes(search.model, trial)
        _try_adding(search, own)
        t0 = search.data.t0[0]
        search.attempt(partial(share_offset, search.model, np.nan_to_num(shared), t0), len(shared))


def keep_offsets(floating: Search) -> None:
    """Give the model those that the best trial ended with, but for the part that they share."""
    if floating.best:
        own, _ = _changes(floating.model, floating.best)
        floating.model.offset += tensor_like(floating.model.offset, np.nan_to_num(own))


def try_without_offsets(search: Search) -> None:
    if count := int(search.model.offset.count_nonzero()):
        search.attempt(search.model.offset.zero_, -count)


def fit_offsets(search: Search) -> None:
    """Move each gauge's offset by its mean misfit, of which the state has taken up a part."""
    for _ in range(MOST_MOVES * bool(search.data.settling)):
        if not (search.best and _try_adding(search, 1.25 * _biases(search.best))):
            break


def share_offset(model: EnsembleModel, shared: np.ndarray, time: float) -> bool:
    """Move some of each field's level from the state to its gauges. Returns whether any moved.

    It moves only where another level would not last. In a closed basin one would, and the readings
    show it too faintly for a gain to be trusted.
    """
    steps, rest = Filter(model), model.rest[None]
    both = torch.cat([rest, steps.bounds.raised(rest, -shared)])
    drift = (steps.step(both, time) - both).diff(dim=0)[0].flatten(1).abs().amax(1)
    shared = shared * (drift.cpu().numpy() > DRIFT * abs(shared))
    model.offset += tensor_like(model.offset, shared[:, None]) * (model.presence > 0)
    model.rest.copy_(steps.bounds.raised(rest, -shared)[0])
    return bool(shared.any())


def _changes(model: EnsembleModel, trial: Trial) -> tuple[np.ndarray, np.ndarray]:
    """Those to a floating trial's offsets: each gauge's own, and each field's median gauge's.

    Few equations can tell the second from the flow's level, and under the others it drifts.
    """
    present = model.presence.cpu().numpy() > 0
    old, new = np.where(present, [model.offset.cpu().numpy(), trial.offsets], np.nan)
    shared = np.nanmedian(new, 1) - np.nanmedian(old, 1)
    return new - old - shared[:, None], shared


def _try_adding(search: Search, changes: np.ndarray) -> bool:
    """They are (field, sensor), and NaN for a gauge that has no readings."""
    added = tensor_like(search.model.offset, np.nan_to_num(changes))
    count = np.isfinite(changes).sum()
    return bool(added.any()) and search.attempt(partial(search.model.offset.add_, added), count)


def _biases(trial: Trial) -> np.ndarray:
    """Each (field, sensor)'s mean misfit, or 0 in a field where all of them are small."""
    later = slice(trial.misfits.shape[1] // 2, None)
    means, variances = (np.nanmean(x[:, later], (0, 1)) for x in (trial.misfits, trial.variances))
    return means * (np.nanmax(means**2 / variances, 1, keepdims=True) > CLEAR**2)
