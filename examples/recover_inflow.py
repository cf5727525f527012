"""Recover an unknown inflow and friction from three gauges in a flooding valley.

Gradient descent goes through the whole flood, wetting and drying included. The gauges' readings
come from a grid twice as fine, with 2 mm of noise.
"""

import torch

import rplpo_fast as rf

LENGTH, WIDTH, DURATION, DT = 600.0, 120.0, 900.0, 15.0
GAUGES = [[100.0, 60.0], [300.0, 60.0], [500.0, 60.0]]
TIMES = torch.linspace(0, DURATION, 10)
TRUE_INFLOW, TRUE_MANNING = 0.05 + 0.4 * torch.exp(-(((TIMES - 350) / 160) ** 2)), 0.04


class Valley(torch.nn.Module):
    """It starts dry, and a discharge in m²/s comes in at its head."""

    def __init__(self, cells, inflow, manning):
        super().__init__()
        inlet = rf.Dirichlet({"qx": rf.Series(TIMES, inflow)})
        grid = rf.Grid((5 * cells, cells), (LENGTH, WIDTH), {"x": (inlet, "outflow"), "y": "wall"})
        x, y = (points.float() for points in grid.coordinates())
        self.bed = -0.004 * x[:, None] + (2 * y / WIDTH - 1) ** 2
        self.solver = rf.Solver(rf.equations.flood(bed=self.bed, manning=manning), grid, DT)
        self.gauges = rf.Sensors.at(grid, GAUGES)

    def forward(self):
        """The levels at the gauges, as (time, gauge)."""
        dry = torch.zeros(1, 3, *self.bed.shape)
        readings = self.solver.rollout(dry, round(DURATION / DT), sensors=self.gauges)
        return readings[0, :, 0] + self.gauges.sample(self.bed)


def main(cells=12, iterations=60):
    torch.manual_seed(0)
    readings = Valley(2 * cells, TRUE_INFLOW, TRUE_MANNING)()
    readings += 0.002 * torch.randn_like(readings)

    inflow = torch.nn.Parameter(torch.full_like(TIMES, 0.15))
    manning = torch.nn.Parameter(torch.tensor(0.02))
    valley = Valley(cells, inflow, manning)
    groups = [{"params": [inflow], "lr": 0.04}, {"params": [manning], "lr": 0.004}]
    optimiser = torch.optim.Adam(groups, betas=(0.8, 0.95))
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, iterations)
    for _ in range(iterations):
        optimiser.zero_grad()
        misfit = (valley() - readings).square().mean()
        misfit.backward()
        optimiser.step()
        schedule.step()
        inflow.data.clamp_(min=0.01)  # with none, a dry valley would give it no gradient

    inflow, manning = inflow.detach(), manning.item()
    error = float((inflow - TRUE_INFLOW).norm() / TRUE_INFLOW.norm())
    print(f"Manning's coefficient {manning:.4f} (true {TRUE_MANNING}); inflow within {error:.1%}")
    print(f"The gauges are fitted to {1000 * misfit.sqrt():.1f} mm")
    return manning, error


if __name__ == "__main__":
    main()
