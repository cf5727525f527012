"""The losses of the upwind equations under default options, beside plain PyTorch.

Run with a case's name, it prints the seconds that a new process spends on its first gradient.
"""

import sys
from functools import partial
from pathlib import Path

import torch

import rplpo_fast as rf
from rplpo_fast.studies.timing import seconds_per_call
from rplpo_fast.studies.workloads import System, with_gradients

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import finite_volumes as plain


@rf.equation
def weno_burgers(u):
    return rf.conservation_law(lambda axis, v: v**2 / 2, u, reconstruction="weno5")


DT = 0.001  # one substep
SYSTEMS = {
    "flood": System(rf.equations.flood, (1, 0, 0), "bed", dt=DT),
    "euler": System(rf.equations.euler, (1, 0, 0, 2.5), dt=DT),
    "weno5": System(weno_burgers, (0,), dt=DT),
}


def losses(name, shape, boundary, batch, device):
    """The fused loss, the plain one, and the states before and after."""
    system = SYSTEMS[name]
    grid = system.grid(shape, boundary)
    equation = system.bind(grid, device=device)
    tendency = {"flood": plain.flood, "euler": plain.euler, "weno5": plain.weno_burgers}[name]
    tendency = partial(tendency, spacing=grid.spacing, boundary=boundary)
    if name == "flood":
        tendency = partial(tendency, bed=equation.coefficients["bed"][None], substep=DT)
    step = plain.ssprk3 if name == "weno5" else plain.ssprk2

    def plain_loss(before, after):
        return (after - step(tendency, before, DT)).square().mean()

    return rf.PDELoss(equation, grid, DT), plain_loss, system.pair(grid, batch, device=device)


if __name__ == "__main__":
    cpu = torch.device("cpu")
    torch.ones(1, requires_grad=True).sum().backward()  # torch's own start-up

    def first_gradient():
        fused, _, pair = losses(sys.argv[1], (64, 64), "wall", 2, cpu)
        with_gradients(fused, *pair)()

    print(seconds_per_call(first_gradient, cpu))
