"""Which states are likely: a Gaussian whose mean and spectrum are learned from readings."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from rplpo_fast.methods.assimilation.dynamics import Dynamics
from rplpo_fast.methods.modes import Modes

FIRST_NOISE = 0.1
LEAST_NOISE = 3e-4  # below this, float32 cannot hold the sharpest direction beside the flattest
LEAST_VARIANCE = 1e-12
POOLING = 20.0  # a mode's variance leans on its shell's as it would on this many samples
LARGEST_CHANGE = 30.0  # of a variance in one update
NUDGE = 0.02  # a finite difference's size, as a root mean square over the grid
NUDGES_AT_ONCE = 64


class Prior(nn.Module):
    """Standardised states as a mean plus the `rank` largest modes, each with a unit normal weight.

    `windows` are the (lead, frames) of readings that it must explain: `frames` of them, of which
    the first comes `lead` steps after the state.

    Attributes:
        noise: each field's typical misfit, which covers the sensors' errors and the model's.
        axes, curvature: for each window, the eigenvectors (as rows) and eigenvalues of the mean
            Gauss-Newton Hessian of its misfit. They precondition the search.
    """

    mean: Tensor
    variance: Tensor
    active: Tensor
    noise: Tensor
    axes: Tensor
    curvature: Tensor
    shell: Tensor
    tied: Tensor

    def __init__(self, modes: Modes, rank: int, windows: Sequence[tuple[int, int]]) -> None:
        super().__init__()
        self.modes, self.windows = modes, list(windows)
        self.rank = rank = min(rank, len(modes.wavenumber))
        self.register_buffer("mean", torch.zeros(modes.shape))
        self.register_buffer("variance", torch.ones_like(modes.wavenumber))
        self.register_buffer("active", torch.arange(rank))
        self.register_buffer("noise", torch.full(modes.shape[:1], FIRST_NOISE))
        self.register_buffer("axes", torch.eye(rank).repeat(len(windows), 1, 1))
        self.register_buffer("curvature", torch.zeros(len(windows), rank))
        shell = (2 * modes.wavenumber).round().long().view(modes.shape[0], -1)
        self.shells = int(shell.max()) + 1  # for each field, half a wavenumber thick
        shell += self.shells * torch.arange(len(shell))[:, None]
        self.register_buffer("shell", shell.flatten(), persistent=False)
        self.register_buffer("tied", self.shell < 0, persistent=False)  # none, until `tie`

    def tie(self, fields: list[int]) -> None:
        """Give the components of an unmeasured vector one spectrum, the same in all directions.

        Readings of a scalar may show only a flow's divergence. If one component's variance could
        grow at the other's cost, the likeliest flow with that divergence would be full of eddies.
        Its mean stays as it is: epoch by epoch, that would gather eddies to explain any bias.
        """
        shell = self.shell.view(len(self.noise), -1)
        shell[fields] = shell[fields] % self.shells + fields[0] * self.shells
        self.tied.view_as(shell)[fields] = True

    def states(self, weights: Tensor) -> Tensor:
        """The states that (batch, rank) weights stand for."""
        terms = weights * self.variance[self.active].sqrt()
        amplitudes = terms.new_zeros(len(terms), len(self.variance))
        return self.mean + self.modes.states(amplitudes.index_copy(1, self.active, terms))

    def weights(self, states: Tensor) -> Tensor:
        """The weights of the nearest states."""
        amplitudes = self.modes.amplitudes(states - self.mean)
        return amplitudes[:, self.active] / self.variance[self.active].sqrt()

    def update(self, weights: Tensor, certainty: Tensor, noise: Tensor) -> None:
        """Move towards the prior under which some readings are likeliest, by MacKay's rule.

        `weights` are the fits to them, and `certainty` is the part of each weight's variance that
        readings take away. A fit falls short of the truth by that factor, in the mean square.
        """
        active, energy, evidence = self.active, weights.square().sum(0), len(weights) * certainty
        sizes = self._by_shell(torch.ones_like(self.variance), self.shell).clamp(min=1)
        shell_mean = self._by_shell(self.variance, self.shell) / sizes
        variance = (shell_mean * self._shell_change(energy, evidence))[self.shell]
        own = (self.variance[active] * energy + POOLING * variance[active]) / (evidence + POOLING)
        variance[active] = own.where(~self.tied[active], variance[active])
        shift = weights.sum(0) / (len(weights) + POOLING) * ~self.tied[active]
        self.mean.copy_(self.states(shift[None])[0])
        self.noise.copy_(torch.where(noise.isfinite(), noise, self.noise).clamp(min=LEAST_NOISE))
        self.set_variance(variance)

    def _shell_change(self, energy: Tensor, evidence: Tensor) -> Tensor:
        """The factor on each shell's variance. One without active modes follows the one below."""
        shell = self.shell[self.active]
        energy, evidence = self._by_shell(energy, shell), self._by_shell(evidence, shell)
        change = ((energy + 1e-3) / (evidence + 1e-3)).clamp(1 / LARGEST_CHANGE, LARGEST_CHANGE)
        index = torch.arange(self.shells, device=shell.device)
        below = (index * (evidence > 0).view(-1, self.shells)).cummax(1).values
        return change.view(-1, self.shells).gather(1, below).flatten()

    def _by_shell(self, values: Tensor, shell: Tensor) -> Tensor:
        return values.new_zeros(len(self.noise) * self.shells).index_add(0, shell, values)

    def set_variance(self, variance: Tensor) -> None:
        """Take a variance for every mode, and make the largest ones active."""
        self.variance.copy_(variance.clamp(min=LEAST_VARIANCE))
        self.active.copy_(self.variance.argsort(descending=True, stable=True)[: self.rank])

    def linearise(self, dynamics: Dynamics, around: Tensor) -> None:
        """Find each window's curvature around some states."""
        presence = dynamics.model.presence
        frames = max(lead + count for lead, count in self.windows)
        used = presence.flatten() > 0
        scale = (presence.sqrt() / self.noise[:, None]).flatten()[used]
        hessians = around.new_zeros(frames, self.rank, self.rank, dtype=torch.float64)
        for state, t0 in zip(around, dynamics.model.usual_times, strict=False):
            jacobian = (self._jacobian(dynamics, state, frames, t0)[..., used] * scale).double()
            hessians += jacobian @ jacobian.mT / len(around)
        for window, (lead, count) in enumerate(self.windows):
            curvature, axes = torch.linalg.eigh(hessians[lead : lead + count].sum(0))
            self.curvature[window] = curvature.flip(0).clamp(min=0)
            self.axes[window] = axes.T.flip(0)

    def _jacobian(self, dynamics: Dynamics, state: Tensor, frames: int, t0: Tensor) -> Tensor:
        """How readings change with the weights, as (frame, weight, reading)."""
        size = NUDGE * state[0].numel() ** 0.5
        unmoved, changes = dynamics.readings(state[None], 0, frames, t0), []
        for modes in self.active.split(NUDGES_AT_ONCE):
            nudges = size * nn.functional.one_hot(modes, len(self.variance)).to(state)
            moved = state + self.modes.states(nudges)
            changes.append(dynamics.readings(moved, 0, frames, t0) - unmoved)
        slopes = torch.cat(changes).flatten(2).transpose(0, 1).nan_to_num(0, 0, 0) / size
        return slopes * self.variance[self.active, None].sqrt()
