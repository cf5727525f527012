"""Port PINO's training for Burgers' equation: its loss, and its FNO.

An FNO maps a starting state to all 101 frames of its trajectory, and learns from the equation and
the start alone. `original` is the usual recipe, with the FNO of `pip install neuraloperator` and a
hand-written loss. `ported` is the same model and the same loss from rplpo_fast.
"""

import math
import time
from importlib.util import find_spec

import torch
from torch.nn.functional import mse_loss

import rplpo_fast as rf

NU, WIDTH, MODES, BATCH = 0.01, 32, 12, 4


@rf.equation
def burgers(u):
    return NU * rf.dxx(u) - u * rf.dx(u)


def ported(frames, points):
    """The model, from and to (batch, 1, time, x), and the loss of what it gives."""
    model = rf.models.FNO(1, 1, (frames, points), periodic=(False, True), width=WIDTH, modes=MODES)
    grid, dt = rf.Grid(points, 1.0, "periodic"), 1 / (frames - 1)
    loss = rf.PDELoss(burgers, grid, dt, order="spectral", scheme="central", rate=True)
    return model, lambda u: loss.trajectory(u.transpose(1, 2))


def original(frames, points):
    """The same layers, modes, padding and position channels."""
    from neuralop.models import FNO

    model = FNO(
        (2 * MODES, 2 * MODES - 2),  # it counts negative frequencies too
        in_channels=4,
        out_channels=1,
        hidden_channels=WIDTH,
        lifting_channel_ratio=0,
        projection_channel_ratio=4,
        positional_embedding=None,
        use_channel_mlp=False,
        domain_padding=[4 / frames, 0],  # on both sides
    )
    t, x = torch.linspace(-1, 1, frames)[:, None], 2 * math.pi * torch.arange(points) / points
    position = torch.stack(torch.broadcast_tensors(t, x.sin(), x.cos()))
    model.register_forward_pre_hook(
        lambda _, inputs: torch.cat([*inputs, position.expand(len(inputs[0]), -1, -1, -1)], 1)
    )
    ik = 2j * math.pi * torch.arange(points // 2 + 1)

    def loss(u):
        inner = u[:, :, 1:-1]
        modes = torch.fft.rfft(inner)
        ux, uxx = torch.fft.irfft(ik * modes), torch.fft.irfft(ik * ik * modes)
        ut = (u[:, :, 2:] - u[:, :, :-2]) * (frames - 1) / 2
        return (ut + inner * ux - NU * uxx).square().mean()

    return model, loss


def random_starts(count, points):
    """(count, 1, x), with no mean, and amplitudes that fall as 1 / (k² + 25)."""
    k = 2 * math.pi * torch.arange(points // 2 + 1)
    modes = 25 / (k**2 + 25) * (k > 0) * torch.randn(count, 1, len(k), dtype=torch.complex64)
    return torch.fft.irfft(modes, norm="forward")


def train(recipe, steps, frames=101, points=128, seed=0):
    """The seconds that training takes, and the mean relative error on 32 new trajectories."""
    torch.manual_seed(seed)
    tests, starts = random_starts(32, points), random_starts(steps * BATCH, points)
    grid, dt = rf.Grid(points, 1.0, "periodic"), 1 / (frames - 1)
    solver = rf.Solver(burgers, grid, dt, order="spectral", scheme="etdrk4", dealias=2 / 3)
    truth = solver.rollout(tests, frames - 1).transpose(1, 2)

    model, pde_loss = recipe(frames, points)
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, steps, pct_start=0.1)

    def predict(start):
        return model(start[:, :, None].expand(-1, -1, frames, -1))

    began = time.perf_counter()
    for start in starts.split(BATCH):
        u = predict(start)
        loss = pde_loss(u) + 10 * mse_loss(u[:, :, 0], start)
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
    seconds = time.perf_counter() - began
    with torch.no_grad():
        errors = (predict(tests) - truth).flatten(1).norm(dim=1) / truth.flatten(1).norm(dim=1)
    return seconds, errors.mean().item()


def main(steps=200, **sizes):
    errors = {}
    for recipe in [ported, original] if find_spec("neuralop") else [ported]:
        seconds, errors[recipe.__name__] = train(recipe, steps, **sizes)
        print(f"{recipe.__name__:8}  {seconds:5.1f} s  test error {errors[recipe.__name__]:.1%}")
    return errors


if __name__ == "__main__":
    main()
