"""Train a small network inside the time stepping, so that a coarse grid follows a fine one.

The network sees the coarse state and gives a force, which the solver takes as a coefficient. The
loss is on whole rollouts, so the network learns to live with its own errors.
"""

import torch
from torch import nn

import rplpo_fast as rf

CELLS, REFINEMENT, DT, STEPS = 32, 16, 0.02, 20

forcing = rf.equation(lambda u, *, force: force)


def fine_flows(count):
    """Random waves that steepen into shocks, averaged onto the coarse grid."""
    grid = rf.Grid(CELLS * REFINEMENT, 1.0, "periodic")
    angles = 2 * torch.pi * torch.arange(1, 5)[:, None] * grid.coordinates()[0].float()
    start = 0.25 * torch.randn(count, 1, 8) @ torch.cat([angles.sin(), angles.cos()])
    frames = rf.Solver(rf.equations.shock_burgers, grid, DT).rollout(start, STEPS)
    return frames.unflatten(-1, (CELLS, REFINEMENT)).mean(-1)


class Corrected(nn.Module):
    def __init__(self):
        super().__init__()
        grid = rf.Grid(CELLS, 1.0, "periodic")
        self.solver = rf.Solver(rf.equations.shock_burgers + forcing, grid, DT)
        self.flux = nn.Sequential(
            nn.Conv1d(1, 32, 6, padding="same", padding_mode="circular"),
            nn.GELU(),
            nn.Conv1d(32, 32, 1),
            nn.GELU(),
            nn.Conv1d(32, 1, 1, bias=False),
        )
        nn.init.zeros_(self.flux[-1].weight)  # so that it starts as the plain solver

    def forward(self, state):
        frames = [state]
        for _ in range(STEPS):
            flux = self.flux(frames[-1])[:, 0]  # whose differences conserve the total
            frames.append(self.solver(frames[-1], force=(flux.roll(1, -1) - flux) * CELLS))
        return torch.stack(frames, 1)


def error(model, frames):
    return (model(frames[:, 0]) - frames).norm() / frames.norm()


def main(iterations=600):
    torch.manual_seed(0)
    training, unseen = fine_flows(256), fine_flows(32)
    model = Corrected()
    plain = error(model, unseen).item()
    optimiser = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.01, total_steps=iterations)
    for _ in range(iterations):
        optimiser.zero_grad()
        error(model, training[torch.randint(len(training), (16,))]).backward()
        optimiser.step()
        schedule.step()
    corrected = error(model, unseen).item()
    print(f"Error on unseen flows: {plain:.2%} plain, {corrected:.2%} with the network")
    return plain, corrected


if __name__ == "__main__":
    main()
