"""Swap the fused loss into an ordinary training loop: the same curve in less time.

A small network learns to step the shallow-water equations from the PDE loss alone.
"""

import time

import torch
from torch import nn

import rplpo_fast as rf
from rplpo_fast.data.random_fields import random_field
from rplpo_fast.studies.plain import PlainLoss


def train(loss_fn, states, steps):
    """The loop does not know which loss it has. Gives its curve and the seconds taken."""
    torch.manual_seed(0)
    network = nn.Sequential(
        nn.Conv2d(3, 16, 3, padding=1, padding_mode="circular"), nn.GELU(), nn.Conv2d(16, 3, 1)
    )
    optimizer = torch.optim.Adam(network.parameters(), lr=3e-3)
    loss_fn(states[:32], states[:32].clone().requires_grad_())  # compile before the clock starts
    curve, start = [], time.perf_counter()
    for _ in range(steps):
        before = states[torch.randint(len(states), (32,))]
        loss = loss_fn(before, before + 0.1 * network(before))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        curve.append(loss.item())
    return curve, time.perf_counter() - start


def main(size=32, steps=300):
    grid = rf.Grid((size, size), extent=(1.0, 1.0), boundary="periodic")
    equation = rf.equations.rplpo_shallow_water(g=1.0, nu=0.002)
    waves = random_field(grid, 3 * 256, torch.Generator().manual_seed(0), std=0.1)
    states = waves.view(256, 3, size, size).float() + torch.tensor([0, 0, 1]).view(3, 1, 1)

    plain, plain_seconds = train(PlainLoss(equation, grid, dt=0.01), states, steps)  # torch.roll
    fused, fused_seconds = train(rf.PDELoss(equation, grid, dt=0.01, substeps=1), states, steps)

    print("step  plain loss  fused loss")
    for step in range(0, steps, max(1, steps // 10)):
        print(f"{step:4}  {plain[step]:.4e}  {fused[step]:.4e}")
    print(f"time  {plain_seconds:8.2f} s  {fused_seconds:8.2f} s")
    return plain, fused


if __name__ == "__main__":
    main()
