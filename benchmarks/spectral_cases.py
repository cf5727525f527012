"""Published spectral losses and rollouts: the call through rplpo_fast, and its peers.

The torch peers are what a careful person writes: real transforms, multipliers made once, and
derivatives of the inner frames only. They take about half the work of PINO's own functions.
"""

import math

import numpy as np
import torch

import rplpo_fast as rf
from rplpo_fast.data.random_fields import random_field
from rplpo_fast.studies.workloads import with_gradients

AS_SCRIPTS = {"order": "spectral", "scheme": "central", "rate": True}
AS_EXPONAX = {"order": "spectral", "scheme": "etdrk2", "dealias": 2 / 3, "substeps": 1}


def smooth_fields(grid, *leading, device="cpu"):
    fields = random_field(grid, math.prod(leading), torch.Generator().manual_seed(0), std=1.0)
    return fields.reshape(*leading, *grid.shape).float().to(device)


def wavenumbers(size, extent, device, half=False):
    """Those of a first derivative, without the Nyquist mode, and of a second."""
    modes = (torch.fft.rfftfreq if half else torch.fft.fftfreq)(size, 1 / size, device=device)
    k = modes * (2 * math.pi / extent)
    return 1j * k * (2 * modes.abs().round() != size), -k * k


class VorticityLoss:
    """PINO's Kolmogorov flow: the mean over samples of ‖residual‖ / ‖forcing‖."""

    def __init__(self, shape, device, batch=2, frames=33, time_last=False):
        self.dt, self.nu, self.shape = 1 / 64, 1 / 500, shape
        self.grid = rf.Grid(shape, 2 * math.pi, "periodic")
        self.forcing = -4 * torch.cos(4 * self.grid.coordinates(device)[1]).float().expand(shape)
        self.forcing = self.forcing.contiguous()
        self.w = smooth_fields(self.grid, batch, frames, device=device)
        if time_last:
            self.w = self.w.movedim(1, -1).contiguous().movedim(-1, 1)
        self.w.requires_grad_()

    def fused(self):
        equation = rf.equations.vorticity(nu=self.nu, forcing=self.forcing)
        loss = rf.PDELoss(equation, self.grid, self.dt, reduction="none", **AS_SCRIPTS)
        size = self.forcing.square().mean().sqrt()
        return with_gradients(
            lambda w: loss.trajectory(w.unsqueeze(2)).sqrt().mean() / size, self.w
        )

    def plain(self, wrap=lambda function: function):
        (dx, dxx), (dy, dyy) = (
            wavenumbers(n, 2 * math.pi, self.w.device, half)
            for n, half in zip(self.shape, (False, True), strict=True)
        )
        dx, laplacian = dx[:, None], dxx[:, None] + dyy
        stream = torch.where(laplacian == 0, 0, -1 / laplacian)
        multipliers = dy * stream, -dx * stream, dx, dy, self.nu * laplacian
        size = self.forcing.square().mean().sqrt()

        def loss(w):
            modes = torch.fft.rfft2(w[:, 1:-1])
            u, v, wx, wy, viscous = (torch.fft.irfft2(m * modes, self.shape) for m in multipliers)
            rate = (w[:, 2:] - w[:, :-2]) / (2 * self.dt)
            residual = rate + u * wx + v * wy - viscous - self.forcing
            return residual.square().mean((1, 2, 3)).sqrt().mean() / size

        return with_gradients(wrap(loss), self.w)


class BurgersLoss:
    """PINO's Burgers loss, at its batch of 20 trajectories of 101 frames."""

    def __init__(self, shape, device):
        self.dt, self.nu, self.grid = 0.01, 0.01, rf.Grid(shape, 1.0, "periodic")
        self.u = smooth_fields(self.grid, 20, 101, device=device)
        # As rough as a network's output. On a fine grid a smooth one's gradient is mostly rounding.
        self.u = (self.u + 1e-3 * torch.randn_like(self.u)).requires_grad_()

    def fused(self):
        equation = rf.equation(lambda u, *, nu: nu * rf.dxx(u) - u * rf.dx(u))
        loss = rf.PDELoss(equation(nu=self.nu), self.grid, self.dt, **AS_SCRIPTS)
        return with_gradients(lambda u: loss.trajectory(u.unsqueeze(2)), self.u)

    def plain(self, wrap=lambda function: function):
        (size,) = self.grid.shape
        dx, dxx = wavenumbers(size, 1.0, self.u.device, half=True)
        multipliers = dx, self.nu * dxx

        def loss(u):
            inner = u[:, 1:-1]
            modes = torch.fft.rfft(inner)
            slope, viscous = (torch.fft.irfft(m * modes, size) for m in multipliers)
            rate = (u[:, 2:] - u[:, :-2]) / (2 * self.dt)
            return (rate + inner * slope - viscous).square().mean()

        return with_gradients(wrap(loss), self.u)


@rf.equation
def exponax_front(u):
    """`flame_front`, but for the mixed fourth derivative that Exponax leaves out in 2-D."""
    axes = [(rf.dx, rf.dxx), (rf.dy, rf.dyy)][: len(rf.spacing())]
    growth = sum(first(u) ** 2 for first, _ in axes) / 2
    return rf.mean(growth) - growth - sum(second(u + second(u)) for _, second in axes)


class Rollout:
    """Frames one dealiased ETDRK2 step apart and, if wanted, the start's gradient."""

    def __init__(self, system, shape, gradient, steps=20):
        self.system, self.gradient, self.steps = system, gradient, steps
        flow = system == "vorticity"
        self.extent, self.dt = (2 * math.pi, 0.005) if flow else (shape[0] * 60 / 160, 0.1)
        self.grid = rf.Grid(shape, self.extent, "periodic")
        batch = 4 if len(shape) > 1 else 64
        self.start = smooth_fields(self.grid, batch, 1).requires_grad_(gradient)
        self.cotangent = smooth_fields(self.grid, batch, steps + 1, 1)

    def fused(self, **options):
        equations = {
            "vorticity": rf.equations.vorticity(nu=0.002, drag=0.1),
            "kuramoto_sivashinsky": exponax_front,
        }
        solver = rf.Solver(equations[self.system], self.grid, self.dt, **AS_EXPONAX | options)

        def call():
            frames = solver.rollout(self.start, self.steps)
            gradients = self.gradient and torch.autograd.grad(frames, self.start, self.cotangent)
            return frames.detach(), *(gradients or ())

        return call

    def exponax(self):
        """Under `jit`, with the batch mapped and the steps scanned."""
        import exponax
        import jax

        problem = self.grid.ndim, self.extent, self.grid.shape[0], self.dt
        if self.system == "vorticity":  # its stream function has the other sign
            stepper = exponax.stepper.NavierStokesVorticity(
                *problem, diffusivity=0.002, drag=-0.1, vorticity_convection_scale=-1.0
            )
        else:
            stepper = exponax.stepper.KuramotoSivashinsky(*problem)
        rollout = jax.vmap(exponax.rollout(stepper, self.steps, include_init=True))

        @jax.jit
        def run(start, cotangent):
            if not self.gradient:
                return (rollout(start),)
            frames, pull_back = jax.vjp(rollout, start)
            return frames, *pull_back(cotangent)

        inputs = [jax.numpy.asarray(x.detach().numpy()) for x in (self.start, self.cotangent)]
        return lambda: jax.block_until_ready(run(*inputs))


def as_tensors(arrays):
    return [torch.from_numpy(np.array(array)) for array in arrays]
