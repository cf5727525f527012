"""What gauges' offsets leave open of the state: its level, above all."""

import numpy as np
import torch

from rplpo_fast.methods.ensemble.analysis import tensor_like
from rplpo_fast.methods.ensemble.filter import Filter
from rplpo_fast.methods.ensemble.floating import Belief
from rplpo_fast.methods.ensemble.model import EnsembleModel
from rplpo_fast.methods.ensemble.perturbations import Bounds

DRIFT = 0.01  # of a change of level, in a frame: with more, the equation or a side undoes it
MEDIANS_ERROR = 2.0  # median absolute deviations, over the root of the number of normal draws


def keep_effects(model: EnsembleModel, belief: Belief | None = None) -> None:
    """Store the largest of the state's errors that are due to the offsets', to stand for all."""
    effects = torch.cat([_level_errors(model), *([belief.effects()] if belief else [])]).flatten(1)
    kept = model.offset_effects.flatten(1).zero_()
    axes = torch.linalg.eigh(effects.double() @ effects.double().T)[1].T[-len(kept) :]
    largest = axes.to(effects) @ effects
    kept[: len(largest)] = largest * (effects.norm(dim=0) / largest.norm(dim=0)).nan_to_num(0, 0)


def _level_errors(model: EnsembleModel) -> torch.Tensor:
    """(field, field, *grid). Where any level would last, the state has that of the median gauge."""
    offsets = at_level(model, model.offset.cpu().numpy())
    deviations = abs(offsets - medians(model, offsets)[:, None])
    scatter = np.nanquantile(deviations, 0.5, 1, method="higher")  # as the median's own is 0
    sizes = np.nan_to_num(MEDIANS_ERROR * scatter / np.sqrt(np.isfinite(offsets).sum(1)))
    errors = tensor_like(model.rest, sizes) * (model.anchored == 0)
    wet = Bounds(model.solver).wet(model.rest[None])
    return errors.diag().view(len(errors), -1, *[1] * (wet.ndim - 2)) * wet


def undoes_levels(model: EnsembleModel, time: float) -> torch.Tensor:
    """(field,) of bool: whether the equation or a side would not let another level last."""
    steps, rest, rises = Filter(model), model.rest[None], model.variation.cpu().numpy()
    states = torch.cat([rest, *(steps.bounds.raised(rest, rise) for rise in np.diag(rises))])
    changes = steps.step(states, time) - states
    drifts = (changes[1:] - changes[0]).flatten(2).diagonal().T
    # At a shore the water only moves, so a row of cells must lose as much too.
    lost = drifts.mean(1).abs() * max(rest.shape[2:])
    return (drifts.abs().amax(1).minimum(lost) > DRIFT * model.variation) & model.presence.any(1)


def medians(model: EnsembleModel, offsets: np.ndarray) -> np.ndarray:
    return np.nan_to_num(np.nanmedian(at_level(model, offsets), 1))


def at_level(model: EnsembleModel, offsets: np.ndarray) -> np.ndarray:
    """With NaN for the gauges that do not show the level at rest: absent ones, and dry ones."""
    wet = model.sensors.sample(Bounds(model.solver).wet(model.rest[None])[0])
    return np.where((wet * model.presence).cpu().numpy() > 0, offsets, np.nan)
