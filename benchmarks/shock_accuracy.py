"""Print the upwind equations' errors against exact solutions, and their rates of convergence."""

import sys
from pathlib import Path

import numpy as np
import torch
from shock_cases import weno_burgers
from tabulate import tabulate

import rplpo_fast as rf

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from exact_flows import Bowl, Bump, dam_break, shock_tube

flood = rf.equations.flood


def first_field(equation, grid, start, duration, steps):
    solver = rf.Solver(equation, grid, duration / steps)
    return solver.rollout(torch.tensor(np.array(start))[None], steps, every=steps)[0, -1, 0]


def dam(n, downstream):
    grid = rf.Grid(n, 10.0, "outflow", origin=-5.0)
    x = grid.coordinates()[0].numpy()
    start, end = (dam_break(x, t, 1.0, downstream) for t in (1e-9, 0.6))
    return first_field(flood, grid, start, 0.6, 10), end[0]


def bowl(n):
    exact, grid = Bowl(), rf.Grid((n, n), 4.0, "wall", origin=-2.0)
    x, y = np.meshgrid(*grid.coordinates(), indexing="ij")
    equation, start = flood(bed=torch.tensor(exact.bed(x, y))), exact.state(x, y, 0)
    return first_field(equation, grid, start, exact.period, 50), start[0]


def bump(n):
    exact = Bump()
    outlet = {"h": rf.Dirichlet(exact.tailwater), "qx": "outflow"}
    grid = rf.Grid(n, 25.0, {"x": (rf.Dirichlet({"qx": exact.discharge}), outlet)})
    x = grid.coordinates()[0].numpy()
    equation, start = flood(bed=torch.tensor(exact.bed(x))[None]), exact.tailwater - exact.bed(x)
    return first_field(equation, grid, [start, 0 * x], 400, 40), exact.depth(x)


def tube(n):
    grid = rf.Grid(n, 1.0, "outflow", origin=-0.5)
    x = grid.coordinates()[0].numpy()
    (density, _, pressure), end = (shock_tube(x, t) for t in (1e-9, 0.2))
    return first_field(rf.equations.euler, grid, [density, 0 * x, pressure / 0.4], 0.2, 10), end[0]


def smooth(n):
    grid = rf.Grid(n, 2 * np.pi, "periodic")
    x = grid.coordinates()[0]
    slope = rf.Solver(weno_burgers, grid, 1.0).tendency(2 + x.sin()[None, None])
    return slope[0, 0], (-(2 + x.sin()) * x.cos()).numpy()


CASES = {
    "Ritter's dam break onto a dry bed": (lambda n: dam(n, 0.0), 100),
    "Stoker's dam break, 10 to 1": (lambda n: dam(n, 0.1), 100),
    "Thacker's bowl, one period": (bowl, 60),
    "Steady jump behind a bump": (bump, 100),
    "Sod's tube": (tube, 100),
    "WENO5, tendency of a sine": (smooth, 64),
}

if __name__ == "__main__":
    rows = []
    for name, (solve, cells) in CASES.items():
        pairs = (solve(n) for n in (cells, 2 * cells, 4 * cells))
        errors = [np.abs(ours.numpy() - exact).sum() / np.abs(exact).sum() for ours, exact in pairs]
        rows.append([name, cells, *errors, np.log2(errors[0] / errors[2]) / 2])
    print(tabulate(rows, ["relative L1 error", "n", "n", "2n", "4n", "rate"], floatfmt=".2g"))
