"""Draw the README's picture: turbulence, a flood, a gradient, and chaos tracked from sensors."""

import math
import sys

import torch
from matplotlib.figure import Figure

import rplpo_fast as rf


def turbulence(panel, size):
    grid = rf.Grid((size, size), 2 * math.pi, "periodic")
    _, y = torch.meshgrid(*grid.coordinates(), indexing="ij")
    equation = rf.equations.vorticity(nu=2e-3, drag=0.1, forcing=-4 * (4 * y).cos().float())
    solver = rf.Solver(equation, grid, dt=0.02, order="spectral", scheme="etdrk4", dealias=2 / 3)
    w = solver.rollout(torch.randn(1, 1, size, size), 400, every=400)[0, -1, 0]
    show(panel, w, "Spectral steps: turbulence", cmap="RdBu_r", vmin=-15, vmax=15)


def flood(panel, beside, size):
    grid = rf.Grid((size, size), 200.0, {"x": ("wall", "outflow"), "y": "wall"})
    x, y = torch.meshgrid(*(points.float() for points in grid.coordinates()), indexing="ij")
    hills = [(95, 80, 16), (130, 135, 13), (150, 50, 11)]
    bed = -0.01 * x + sum(4 * (-((x - a) ** 2 + (y - b) ** 2) / r**2).exp() for a, b, r in hills)
    depth = torch.where(x**2 + (y - 100) ** 2 < 55**2, 4 - bed, 0)
    start = torch.stack([depth, 0 * depth, 0 * depth])[None]
    solver = rf.Solver(rf.equations.flood(bed=bed), grid, dt=1.0)
    friction = torch.full(grid.shape, 0.03, requires_grad=True)
    h = solver.rollout(start, 30, every=30, manning=friction)[0, -1, 0]
    town = (-((x - 140) ** 2 + (y - 92) ** 2) / 12**2).exp()
    (town * h).sum().backward()

    show(panel, bed, "", cmap="YlOrBr", vmin=-4, vmax=8)
    show(
        panel,
        h.where(h > 0.01, torch.nan),
        "Floods: a dam break on dry land",
        cmap="Blues",
        vmin=-0.3,
    )
    most = friction.grad.abs().quantile(0.995)
    show(
        beside,
        friction.grad,
        "Gradients: what friction does to a town",
        cmap="PuOr_r",
        vmin=-most,
        vmax=most,
    )
    for own in panel, beside:
        own.contour(town.T, [0.3], colors="k", linewidths=1)


def tracking(panel, frames):
    grid = rf.Grid(128, 32 * math.pi, "periodic")
    options = {"order": "spectral", "scheme": "etdrk4"}
    solver = rf.Solver(rf.equations.kuramoto_sivashinsky, grid, dt=1.0, **options)
    truth = solver.rollout(torch.randn(1, 1, 128), 100 + frames)[:, 100:]
    sensors = rf.Sensors.regular(grid, 8)
    readings = sensors(truth) + 0.1 * torch.randn_like(sensors(truth))
    tracker = rf.fit(readings, sensors, solver, method="ensemble", preset="small").track()
    for reading in readings[0]:
        estimate = tracker.update(reading)
    x, mean, spread = grid.coordinates()[0], estimate.mean[0], estimate.spread[0]
    panel.fill_between(x, mean - 2 * spread, mean + 2 * spread, alpha=0.5, label="estimate")
    panel.plot(x, truth[0, -1, 0], "k", linewidth=0.8, label="truth")
    panel.plot(
        sensors.sample(x), readings[0, -1, 0], "o", color="C3", markersize=4, label="readings"
    )
    panel.set(title="Tracking: chaos from 16 sensors", xticks=[], yticks=[], ylim=(-4.2, 3.4))
    panel.legend(loc="lower center", ncols=3, frameon=False, columnspacing=0.8, handlelength=1)
    panel.set_box_aspect(1)
    return ((mean - truth[0, -1, 0]).norm() / truth[0, -1, 0].norm()).item()


def show(panel, field, title, **colours):
    panel.imshow(field.detach().T, origin="lower", **colours)
    panel.set(title=title, xticks=[], yticks=[])


def main(path="gallery.png", size=160, frames=150):
    torch.manual_seed(0)
    figure = Figure(figsize=(13.6, 3.8), dpi=85, layout="constrained")
    panels = figure.subplots(1, 4)
    turbulence(panels[0], size)
    flood(panels[1], panels[2], size)
    error = tracking(panels[3], frames)
    figure.savefig(path)
    return error


if __name__ == "__main__":
    main(*sys.argv[1:])
