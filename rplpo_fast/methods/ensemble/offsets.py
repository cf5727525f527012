"""Deciding whether gauges have offsets, and what they are.

They float in trials while `offset_size` is above 0. They are held in a chaotic flow, which would
be lost; if the gauges are too many; and if their first guess does as well.
"""

import math
from functools import partial

import numpy as np
import torch

from rplpo_fast.methods.ensemble.analysis import tensor_like
from rplpo_fast.methods.ensemble.levels import at_level, keep_effects, medians, undoes_levels
from rplpo_fast.methods.ensemble.model import EnsembleModel
from rplpo_fast.methods.ensemble.perturbations import Bounds
from rplpo_fast.methods.ensemble.trials import Stretches, Trial, run_trial
from rplpo_fast.methods.ensemble.tuning import LEAST_GAIN, MOST_MOVES, Search

CLEAR = 0.8  # deviations of a forecast, from which a mean misfit is an offset's
STARTING, LEAP = 8, 9.0  # the frames that show how smooth the start is, and a factor on that
BRIEF = 32  # frames in all


def review_offsets(search: Search) -> None:
    """Bring the offsets up to date with the model's other values, and drop any that gain little."""
    model, data = search.model, search.data
    if model.offset_size.any():
        float_offsets(model, data, search.best)
        search.restart()
    elif not (model.offset.any() or model.lookback or search.settled):
        try_floating(search)
    elif model.lookback or search.settled or not _try_releasing(search):
        _follow_biases(search)
        if not model.offset_effects.any():
            keep_effects(model)
    if model.offset.any():
        numbers = (model.offset_size if model.offset_size.any() else model.offset).count_nonzero()
        search.attempt(partial(hold_offsets, model, 0 * model.offset), -int(numbers))


def try_floating(search: Search) -> bool:
    """Give offsets to a model that has none. Returns whether they gain enough."""
    model, data = search.model, search.data
    if model.lookback or search.settled or model.offset.any():
        return False
    return search.attempt(partial(float_offsets, model, data), price(data), races=False)


def _try_releasing(search: Search) -> bool:
    """Floating offsets also take up the equation's errors, so held ones stay if they do as well."""
    numbers = int(search.data.gauges.sum())
    return search.attempt(partial(float_offsets, search.model, search.data), numbers, races=False)


def is_brief(data: Stretches) -> bool:
    """Whether they are so few frames that a slow wave can pass for offsets."""
    return math.prod(data.readings.shape[:2]) < BRIEF


def price(data: Stretches) -> int:
    """That of having offsets, as so many learned numbers."""
    return 2 * int(data.gauges.sum()) if is_brief(data) else 1


def try_anchoring(search: Search) -> bool:
    """Let the gauges share an offset, in place of an unknown inflow. Returns whether they now do.

    Under such an inflow any level can last, as in a closed basin. The readings then show it too
    faintly for a gain to be trusted, and a short record may be all on one side of a tide.
    """
    model = search.model
    if search.settled or model.anchored.any() or not search.data.settling:
        return False
    fields = undoes_levels(model, search.data.t0[0])

    def anchor() -> bool:
        model.anchored.copy_(fields)
        model.inflow_error.clamp_(max=model.least_noise.where(fields, math.inf))
        return float_offsets(model, search.data)

    numbers = -1 if model.offset.any() else 1
    return bool(fields.any()) and search.attempt(anchor, numbers, races=False)


def doubt_offsets(model: EnsembleModel, data: Stretches) -> None:
    """Let them float, and be as large as the flow or as any gauge's departure from rest."""
    means = np.nanmean(data.readings, (0, 1)) - model.sensors.sample(model.rest).cpu().numpy()
    widest = tensor_like(model.variation, np.nanmax(abs(means), 1))
    model.offset_size.copy_(widest.hypot(model.variation).nan_to_num(0))
    # Too rough a start would leave a smooth flow to the offsets.
    start = Search(model, data.first(STARTING).thinned())
    start.walk(start.start_knobs()[0], LEAP)


def float_offsets(model: EnsembleModel, data: Stretches, trial: Trial | None = None) -> bool:
    """Take those that a floating trial ended with, or a new one. Returns whether it shows any."""
    if not (trial and trial.belief):
        doubt_offsets(model, data)
        trial = run_trial(model, data.thinned())
    if not (trial and (belief := trial.belief)):  # it blew up, which shows nothing
        model.offset_size.zero_()
        return False
    if belief.fit_sizes() <= LEAST_GAIN * len(belief.mean):
        hold_offsets(model, 0 * model.offset)
        return False
    # The other gauges' are what they read above the state, once that is known.
    misfits = (data.readings - trial.expected)[len(data.t0) // 2 :, data.readings.shape[1] // 2 :]
    others = belief.held + np.nan_to_num(np.nanmean(misfits, (0, 1)))
    offsets = np.where(belief.gauges, belief.offsets(), others)
    shared = medians(model, offsets) * (model.anchored == 0).cpu().numpy()
    offsets -= shared[:, None] * np.isfinite(at_level(model, offsets))
    present = (model.presence > 0).cpu().numpy() & (belief.sizes > 0)[:, None]
    hold_offsets(model, tensor_like(model.offset, offsets * present))
    keep_effects(model, belief)
    if data.thinned() is data:
        model.offset_size.copy_(tensor_like(model.offset, belief.sizes))
    return True


def hold_offsets(model: EnsembleModel, offsets: torch.Tensor) -> None:
    """Fix them. The state at rest gives up whatever the median gauge gains."""
    old, new = (medians(model, each.cpu().numpy()) for each in (model.offset, offsets))
    model.rest.copy_(Bounds(model.solver).raised(model.rest[None], old - new)[0])
    model.offset.copy_(offsets)
    model.offset_size.zero_()
    keep_effects(model)


def _follow_biases(search: Search) -> None:
    """Move each gauge's offset by its mean misfit, of which the state has taken up a part."""
    for _ in range(MOST_MOVES):
        changes = 1.25 * _biases(search.best) if search.best else np.zeros(1)
        added = tensor_like(search.model.offset, np.nan_to_num(changes))
        add = partial(search.model.offset.add_, added)
        if not (added.any() and search.attempt(add, np.isfinite(changes).sum())):
            break


def _biases(trial: Trial) -> np.ndarray:
    """Each (field, sensor)'s mean misfit, or 0 in a field where all of them are small."""
    later = slice(trial.misfits.shape[1] // 2, None)
    means, variances = (np.nanmean(x[:, later], (0, 1)) for x in (trial.misfits, trial.variances))
    return means * (np.nanmax(means**2 / variances, 1, keepdims=True) > CLEAR**2)
