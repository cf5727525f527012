"""Whether the ensemble's spreads and intervals are honest, on exact solutions.

    python benchmarks/error_bars.py [CASE ...] [--seeds 10] [--store mine.json]

Each seed has its own flow, layout, noise and offsets. Offsets are normal, and six to ten times the
noise. Models have 48 members and one epoch.
"""

import argparse
import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

import rplpo_fast as rf

FIRST_SEED = 100  # earlier ones were used in development


class Problem(NamedTuple):
    """`draw` gives a new flow: a function of places and times, to (time, field, place)."""

    grid: rf.Grid
    dt: float
    equation: Callable
    coefficients: dict
    draw: Callable
    noise: float
    offset: float


@rf.equation
def transport(u, *, speed, nu):
    return nu * rf.laplacian(u) - speed * rf.dx(u)


def ring(random):
    """Three waves that drift slowly round a ring, and decay."""
    speed, nu, k = 0.1, 0.005, 2 * np.pi * np.arange(1, 4)[:, None, None]

    def flow(sizes, phases, x, t):
        waves = 2 * sizes / k * np.cos(k * (x - speed * t) + 7 * phases) * np.exp(-nu * k**2 * t)
        return waves.sum(0)[:, None]

    def draw():
        return partial(flow, *random.random((2, 3, 1, 1)))

    grid = rf.Grid(48, 1.0, "periodic")
    return Problem(grid, 0.03, transport, {"speed": speed, "nu": nu}, draw, 0.003, 0.03)


def rod(random):
    """A rod that warms from one end."""
    nu, k = 0.03, np.pi * np.arange(1, 80)[:, None, None]

    def flow(x, t):
        return (1 - x - (2 / k * np.sin(k * x) * np.exp(-nu * k**2 * (t + 0.15))).sum(0))[:, None]

    grid = rf.Grid(48, 1.0, [(rf.Dirichlet(1.0), rf.Dirichlet(0.0))])
    return Problem(grid, 0.03, transport, {"speed": 0.0, "nu": nu}, lambda: flow, 0.005, 0.03)


def channel(random):
    """Two tides that nobody gave, which come into a channel with a wall at its far end."""
    speed, length = 9.81**0.5, 10.0
    paces, sizes = np.array([[0.25, 0.82], [7e-3, 3e-3]])[..., None, None]

    def flow(phases, x, t):
        inland, turn = paces / speed * (length - x), paces * t + 7 * phases
        depth = 1 + (sizes * np.cos(inland) * np.cos(turn)).sum(0)
        return np.stack([depth, -speed * (sizes * np.sin(inland) * np.sin(turn)).sum(0)], 1)

    def draw():
        return partial(flow, random.random((2, 1, 1)))

    grid = rf.Grid(40, length, [(rf.Incoming(0.0, still=1.0), "wall")])
    return Problem(grid, 0.25, rf.equations.shallow_water, {"g": 9.81}, draw, 2e-4, 2e-3)


def trial(seed, make, gauges=7, frames=100, records=1, offsets=True, guesses=None):
    random, guesses = np.random.default_rng(FIRST_SEED + seed), guesses or {}
    grid, dt, equation, true, draw, noise, offset = make(random)
    places = grid.extent[0] * (np.arange(gauges) + random.uniform(0.2, 0.8, gauges)) / gauges
    times, flows = dt * np.arange(frames)[:, None], [draw() for _ in range(records)]
    readings = np.stack([flow(places, times) for flow in flows])
    readings += offsets * random.normal(0, offset, gauges) + random.normal(0, noise, readings.shape)
    readings[:, :, 1:] = np.nan
    readings = torch.tensor(readings).float()
    numbers = {name: torch.nn.Parameter(torch.tensor(guess)) for name, guess in guesses.items()}
    solver, sensors = rf.Solver(equation(**true | numbers), grid, dt), rf.Sensors.at(grid, places)
    model = rf.fit(readings, sensors, solver, "ensemble", epochs=1, members=48)
    found, later = model.smooth(readings[0], lag=0), (slice(frames // 2, None), 0)
    error = found.mean.numpy() - flows[0](grid.coordinates()[0].numpy(), times)
    row = {"error": rms(error[later]) / noise, "spread": rms(found.spread[later]) / noise}
    for name, value in numbers.items():
        parts = np.array([value.item(), *model.intervals[name]]) / true[name]
        row |= dict(zip(("estimate", "low", "high"), parts, strict=True))
    return {key: float(f"{value:.3g}") for key, value in row.items()}


def rms(values):
    return float(np.sqrt(np.mean(np.asarray(values) ** 2)))


NU, G = {"guesses": {"nu": 0.05}}, {"guesses": {"g": 3.0}}
CASES = {
    "ring": partial(trial, make=ring),
    "ring-40": partial(trial, make=ring, frames=40),
    "ring-3": partial(trial, make=ring, gauges=3),
    "ring-true": partial(trial, make=ring, offsets=False),
    "rod": partial(trial, make=rod),
    "channel": partial(trial, make=channel, gauges=5),
    "nu-40": partial(trial, make=ring, frames=40, **NU),
    "nu-3": partial(trial, make=ring, gauges=3, **NU),
    "nu-brief": partial(trial, make=ring, frames=10, records=2, offsets=False, **NU),
    "g": partial(trial, make=channel, gauges=5, **G),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", default=[*CASES])
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--store", type=Path, help="a JSON file, whose other cases are kept")
    options = parser.parse_args()
    torch.set_num_threads(1)
    for case in options.cases:
        rows = [CASES[case](seed) for seed in range(options.seeds)]
        error, spread = (rms([row[key] for row in rows]) for key in ("error", "spread"))
        line = f"{case}: error {error:.2g} times the noise, spread over error {spread / error:.2f}"
        if "low" in rows[0]:
            held = sum(row["low"] < 1 < row["high"] for row in rows)
            line += f", {held} of {len(rows)} intervals hold the truth"
        print(line, flush=True)
        if options.store:
            stored = json.loads(options.store.read_text()) if options.store.exists() else {}
            options.store.write_text(json.dumps(stored | {case: rows}, indent=1) + "\n")
