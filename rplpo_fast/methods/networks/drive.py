"""What a changing boundary or forcing does to a step, which no network could know from a state."""

import torch
from torch import Tensor, nn

from rplpo_fast.data.derived_solvers import changed
from rplpo_fast.evaluation.forecaster import Forecaster


class Drive(nn.Module):
    """How the solver's step of a typical state, at some time, differs from its usual step.

    Added to a network's step, it leaves the network a map that does not depend on the time:
    exactly so for a linear equation with an additive drive.
    """

    state: Tensor
    usual_step: Tensor

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.register_buffer("state", torch.zeros(shape))
        self.register_buffer("usual_step", torch.zeros(shape))
        self.substeps: int | str = "auto"

    @torch.no_grad()
    def fit(self, model: Forecaster, states: Tensor, substeps: int) -> None:
        """Take the mean of physical `states`, and fixed `substeps` for training."""
        self.state.copy_(states.mean(0))
        self.substeps = substeps
        self.usual_step.copy_(self._step(model, model.usual_times).mean(0))

    @torch.no_grad()
    def forward(self, model: Forecaster, t0: Tensor) -> Tensor:
        """The standardised (batch, field, *grid) change, in the steps that begin at `t0`."""
        change = self._step(model, t0) - self.usual_step
        return change / model.std.view(-1, *[1] * model.solver.grid.ndim)

    def _step(self, model: Forecaster, t0: Tensor) -> Tensor:
        solver = changed(model.solver, substeps=self.substeps) if self.training else model.solver
        return solver(self.state.expand(len(t0), *self.state.shape), t0=t0)
