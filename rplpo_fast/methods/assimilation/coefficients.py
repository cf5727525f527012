"""Bringing unknown coefficients within the optimiser's reach, however far off their guesses are."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from rplpo_fast.data.derived_solvers import extended, lenient_rollout
from rplpo_fast.methods.assimilation.descent import Descent
from rplpo_fast.methods.assimilation.model import Assimilator
from rplpo_fast.methods.assimilation.search import Fits

PROBES, PROBED_FRAMES = 8, 10
NOTICEABLE = 0.1  # deviations, by which a change of a coefficient's least scale moves states
FIRST_LEAP, SHORTEST_LEAP = 0.25, 0.03  # of a coefficient's scale
MOST_LEAPS = 30  # for each coefficient
REFITS = 8  # iterations that bring a fit up to date after a leap
LEAST_GAIN = 0.25  # nats for each window, below which a leap is not taken


@torch.enable_grad()
def coefficient_scale(model: Assimilator, value: Tensor, states: Tensor) -> float:
    """The size of a guess or, if that is more, of a change that shows in physical `states`."""
    size = float(value.detach().abs().mean())
    solver = extended(model.solver, learning=True)
    last = lenient_rollout(solver, states, PROBED_FRAMES, **model.clock(len(states)))[:, -1]
    last = model.standardise(last, model.solver.grid.ndim)
    probes = torch.randn(PROBES, *last.shape).to(last) / math.sqrt(PROBES * last.numel())
    slopes = [torch.autograd.grad(last, value, probe, retain_graph=True)[0] for probe in probes]
    least = float(NOTICEABLE / torch.stack(slopes).norm())
    return max(size, least) if math.isfinite(least) else size or 1.0


def approach(model: Assimilator, scales: Sequence[float], fits: Fits) -> None:
    """Move each unknown number by leaps that double while the fit gains, and else shrink.

    Left far off, it would be made up for by the priors and the correction, and then stay there.
    """

    def refit(value: Tensor, trial: Tensor) -> Descent:
        value.copy_(trial)
        return fits.refitted(model.dynamics(), REFITS)

    leaps = [FIRST_LEAP * (value.numel() == 1) for value in model.unknowns()]
    for _ in range(MOST_LEAPS):
        for at, value in enumerate(model.unknowns()):
            if leaps[at] < SHORTEST_LEAP:
                continue
            trials = [value + sign * leaps[at] * scales[at] for sign in (0, -1, 1)]
            found = [refit(value, trial) for trial in trials]
            costs = torch.stack([fit.negative_log_evidence().mean() for fit in found])
            costs[0] -= LEAST_GAIN
            best = int(costs.argmin())
            value.copy_(trials[best])
            fits = fits._replace(points=found[best].point)
            leaps[at] *= 2 if best else 1 / 3
