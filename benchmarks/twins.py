"""Flows to track whose truth is known, solved in NumPy by other methods than the package's."""

from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from scipy.interpolate import RegularGridInterpolator

import rplpo_fast as rf

GRAVITY = 9.81


class Twin(NamedTuple):
    """`readings` are (time, field, sensor); `truth` (time, field, *grid) on the model's grid."""

    solver: rf.Solver
    sensors: rf.Sensors
    readings: torch.Tensor
    truth: torch.Tensor


@cache
def flame(length, cells, frames, seed):
    """Kuramoto–Sivashinsky at unit steps, by an integrating factor on twice the model's points."""
    points, step = 2 * cells, 1 / 8
    k = 2 * np.pi * np.fft.rfftfreq(points, length / points)
    half = np.exp((k**2 - k**4) * step / 2)

    def steepening(modes):
        return -0.5j * step * k * np.fft.rfft(np.fft.irfft(modes) ** 2)

    modes = np.fft.rfft(0.1 * np.random.default_rng(seed).normal(size=points)) * (k > 0)
    states = []
    for _ in range(300 + frames):
        for _ in range(8):
            first = steepening(modes)
            second = steepening(half * (modes + first / 2))
            third = steepening(half * modes + second / 2)
            fourth = steepening(half**2 * modes + half * third)
            modes = half**2 * (modes + first / 6) + half * (second + third) / 3 + fourth / 6
        states.append(np.fft.irfft(modes)[::2])
    return torch.tensor(np.array(states[300:]), dtype=torch.float32)[:, None]


def kuramoto(seed, layout="regular", length=32 * np.pi, cells=128, gauges=16, noise=0.13):
    grid = rf.Grid(cells, length, "periodic")
    equation = rf.equations.kuramoto_sivashinsky
    solver = rf.Solver(equation, grid, 1.0, order="spectral", scheme="etdrk4", substeps=2)
    sensors = rf.Sensors.regular(grid, cells // gauges)
    if layout == "random":
        sensors = rf.Sensors.random(grid, gauges, seed=seed)
    truth = flame(length, cells, 1200, seed)
    errors = np.random.default_rng([seed, 1]).normal(0, noise, (len(truth), 1, gauges))
    return Twin(solver, sensors, sensors(truth) + torch.tensor(errors).float(), truth)


def sloshing(bed, surface, side, gusts, seed, skipped=600, frames=700):
    """Surface and discharges every 0.1 s on a staggered grid, under gusts of air pressure."""
    cells, step, random = len(bed), 0.01, np.random.default_rng(seed)
    width, drag = side / cells, 0.03 * gusts
    waves = np.cos(np.pi * np.arange(5)[:, None] * (np.arange(cells) + 0.5) / cells)
    u, v = np.zeros((cells + 1, cells)), np.zeros((cells, cells + 1))
    weather, keeps, states = np.zeros((5, 5)), np.exp(-0.2), []

    def discharges():
        depth = np.pad(2 + surface - bed, 1, "edge")
        return u * (depth[1:] + depth[:-1])[:, 1:-1] / 2, v * (depth[:, 1:] + depth[:, :-1])[
            1:-1
        ] / 2

    def fall():
        qx, qy = discharges()
        return step / 2 * (np.diff(qx, axis=0) + np.diff(qy, axis=1)) / width

    for _ in range(skipped + frames):
        weather = keeps * weather + np.sqrt(1 - keeps**2) * random.normal(size=(5, 5))
        pressure = 0.003 * gusts * waves.T @ weather @ waves
        for _ in range(10):
            surface = surface - fall()
            kinetic = (u[1:] ** 2 + u[:-1] ** 2 + v[:, 1:] ** 2 + v[:, :-1] ** 2) / 4
            head = GRAVITY * surface + pressure + kinetic
            u[1:-1] -= step * (np.diff(head, axis=0) / width + drag * u[1:-1])
            v[:, 1:-1] -= step * (np.diff(head, axis=1) / width + drag * v[:, 1:-1])
            surface = surface - fall()
        qx, qy = discharges()
        states.append([surface, (qx[1:] + qx[:-1]) / 2, (qy[:, 1:] + qy[:, :-1]) / 2])
    return np.array(states[skipped:])


MOUND = (0.5, 6, 4, 1.5)  # a hump's height, x, y and width
HUMPS = ((0.05, 3, 6.5, 1.3), (-0.03, 7, 7, 1.2), (0.03, 5, 2, 1.4))


@cache
def _basin_flow(gusts, mound, humps, side, fine):
    centres = (np.arange(fine) + 0.5) * side / fine
    x, y = np.meshgrid(centres, centres, indexing="ij")

    def hump(height, at_x, at_y, width):
        return height * np.exp(-((x - at_x) ** 2 + (y - at_y) ** 2) / (2 * width**2))

    bed = hump(*mound)
    return centres, bed, sloshing(bed, sum(hump(*each) for each in humps), side, gusts, 0)


def basin(seed, gusts=0.0, mound=MOUND, humps=HUMPS, side=10.0, cells=24, across=4, noise=5e-4):
    """Depth gauges in a walled basin, whose truth has three times the model's cells a side."""
    centres, bed, flow = _basin_flow(gusts, mound, humps, side, 3 * cells)

    def coarse(values):
        return torch.tensor(values.reshape(*values.shape[:-2], cells, 3, cells, 3).mean((-3, -1)))

    lattice = (np.indices((across, across)).reshape(2, -1).T + 0.5) * side / across
    places = (lattice + np.random.default_rng(0).uniform(-0.8, 0.8, lattice.shape)).round(2)
    depth = RegularGridInterpolator((centres, centres), (2 + flow[:, 0] - bed).transpose(1, 2, 0))
    readings = np.full((len(flow), 3, len(places)), np.nan)
    readings[:, 0] = np.random.default_rng([seed, 1]).normal(depth(places).T, noise)
    grid, truth = rf.Grid((cells, cells), side, "wall"), coarse(flow)
    truth[:, 0] += 2 - coarse(bed)
    solver = rf.Solver(rf.equations.shallow_water(g=GRAVITY, bed=coarse(bed).float()), grid, 0.1)
    return Twin(solver, rf.Sensors.at(grid, places), torch.tensor(readings).float(), truth.float())
