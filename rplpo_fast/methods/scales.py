"""How large a change of an unknown coefficient has to be to matter."""

import math

import torch
from torch import Tensor

from rplpo_fast.data.derived_solvers import extended, lenient_rollout
from rplpo_fast.evaluation.forecaster import Forecaster

PROBES, PROBED_FRAMES = 8, 10
NOTICEABLE = 0.1  # deviations, by which a change of a coefficient's least scale moves states


@torch.enable_grad()
def coefficient_scale(model: Forecaster, value: Tensor, states: Tensor) -> float:
    """The size of a guess or, if that is more, of a change that shows in physical `states`."""
    size = float(value.detach().abs().mean())
    solver = extended(model.solver, learning=True)
    last = lenient_rollout(solver, states, PROBED_FRAMES, **model.clock(len(states)))[:, -1]
    last = model.standardise(last, model.solver.grid.ndim)
    probes = torch.randn(PROBES, *last.shape).to(last) / math.sqrt(PROBES * last.numel())
    slopes = [torch.autograd.grad(last, value, probe, retain_graph=True)[0] for probe in probes]
    least = float(NOTICEABLE / torch.stack(slopes).norm())
    return max(size, least) if math.isfinite(least) else size or 1.0
