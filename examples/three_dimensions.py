"""Your own equation in 3-D: fill in a missing frame of Allen–Cahn phase separation.

The frames on either side are known. The guess between them is moved until the PDE holds.
"""

import torch

import rplpo_fast as rf
from rplpo_fast.data.random_fields import random_field


@rf.equation
def allen_cahn(u, *, width):
    return width * rf.laplacian(u) + u - u**3


def main(size=48, iterations=20):
    grid = rf.Grid((size,) * 3, extent=(1.0, 1.0, 1.0), boundary="wall")
    equation, dt = allen_cahn(width=1e-3), 0.5
    start = random_field(grid, 1, torch.Generator().manual_seed(0), std=0.5).float()[None]
    first, missing, last = rf.Solver(equation, grid, dt).rollout(start, 2).unbind(1)

    loss_fn = rf.PDELoss(equation, grid, dt, reduction="sum")
    guess = ((first + last) / 2).requires_grad_()
    optimizer = torch.optim.LBFGS([guess], max_iter=iterations)

    def closure():
        optimizer.zero_grad()
        loss = loss_fn.trajectory(torch.stack([first, guess, last], 1))
        loss.backward()
        return loss

    def error():
        return ((guess - missing).norm() / missing.norm()).item()

    interpolated = error()
    optimizer.step(closure)
    print(f"relative error: {interpolated:.1e} interpolated, {error():.1e} with the PDE loss")
    return interpolated, error()


if __name__ == "__main__":
    main()
