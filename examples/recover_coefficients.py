"""Recover a viscosity and a bed from frames: a coefficient that is a parameter gets a gradient."""

import torch

import rplpo_fast as rf
from rplpo_fast.data.random_fields import random_field


def fit(loss_fn, frames, iterations):
    """Minimise the residual of `frames` over the loss's own parameters."""
    optimizer = torch.optim.LBFGS(
        loss_fn.parameters(), max_iter=iterations, line_search_fn="strong_wolfe"
    )
    start = loss_fn.trajectory(frames).item()  # L-BFGS's tolerances suit a loss near 1

    def closure():
        optimizer.zero_grad()
        loss = loss_fn.trajectory(frames) / start
        loss.backward()
        return loss

    optimizer.step(closure)


def recover_viscosity(size, noise):
    grid = rf.Grid((size, size), extent=(1.0, 1.0), boundary="periodic")
    starts = random_field(grid, 4, torch.Generator().manual_seed(0))[:, None]
    frames = rf.Solver(rf.equations.burgers(nu=0.01), grid, dt=0.02).rollout(starts, 10)

    nu = torch.nn.Parameter(torch.tensor(0.001, dtype=torch.float64))
    loss_fn = rf.PDELoss(rf.equations.burgers(nu=nu), grid, dt=0.02, substeps=2)
    fit(loss_fn, frames + noise * torch.randn_like(frames), iterations=20)
    print(f"viscosity: {nu.item():.5f}; the truth is 0.01")
    return nu.item()


def recover_bed(size, noise):
    grid = rf.Grid((size, size), extent=(10.0, 10.0), boundary="wall")
    x, y = torch.meshgrid(*grid.coordinates(), indexing="ij")
    hill = 0.5 * torch.exp(-((x - 6) ** 2 + (y - 4) ** 2) / 4)
    depth = 2 - hill + 0.15 * torch.exp(-((x - 3) ** 2 + (y - 6) ** 2) / 2)
    start = torch.stack([depth, 0 * depth, 0 * depth])[None]
    water = rf.equations.shallow_water(g=9.81)
    frames = rf.Solver(water(bed=hill), grid, dt=0.05).rollout(start, 10)

    bed = torch.nn.Parameter(torch.zeros_like(hill))
    loss_fn = rf.PDELoss(water(bed=bed), grid, dt=0.05, substeps=2)
    fit(loss_fn, frames + noise * torch.randn_like(frames), iterations=200)
    error = (bed - hill).std().item()  # only the bed's slope moves water, so its datum is free
    print(f"bed: RMS error {1000 * error:.2f} mm on a hill of 500 mm")
    return error


def main(size=48, noise=1e-4):
    torch.manual_seed(0)
    return recover_viscosity(size, noise), recover_bed(size, noise)


if __name__ == "__main__":
    main()
