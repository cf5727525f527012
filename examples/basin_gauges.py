"""From a CSV log of depth gauges in a walled basin to the flow everywhere, and a forecast.

    python examples/basin_gauges.py [FOLDER] [--small]

The script stands in for a laboratory: it simulates a sloshing basin and writes what the gauges
would have logged. Then it trains an assimilator on the log, and compares with the true flow.
"""

import argparse
import contextlib
from pathlib import Path

import numpy as np
import pandas
import torch
import xarray

import rplpo_fast as rf
from rplpo_fast import cli

LENGTH, DEPTH, GRAVITY, DT = 10.0, 2.0, 9.81, 0.1  # metres and seconds
NOISE, LOST = 0.0005, 0.05
AHEAD = 10
FINER = 2  # the truth is solved on a finer grid than the model's, as nature is


def simulate(cells: int, frames: int) -> tuple[rf.Grid, torch.Tensor, torch.Tensor]:
    """Water let go from a few humps, over a mound. Returns the grid, the bed and the frames."""
    grid = rf.Grid((cells, cells), LENGTH, "wall")
    x, y = torch.meshgrid(*grid.coordinates(), indexing="ij")

    def hump(height: float, at: tuple[float, float], width: float) -> torch.Tensor:
        return height * torch.exp(-((x - at[0]) ** 2 + (y - at[1]) ** 2) / (2 * width**2))

    bed = hump(0.5, (6, 4), 1.5)
    surface = hump(0.05, (3, 6.5), 1.3) + hump(-0.03, (7, 7), 1.2) + hump(0.03, (5, 2), 1.4)
    start = torch.stack([DEPTH + surface - bed, 0 * x, 0 * x])
    solver = rf.Solver(rf.equations.shallow_water(g=GRAVITY, bed=bed), grid, DT)
    return grid, bed, solver.rollout(start[None], frames - 1)[0]


def log_gauges(grid: rf.Grid, frames: torch.Tensor) -> pandas.DataFrame:
    """Sixteen gauges, none on a cell centre, with noise and lost readings."""
    generator = np.random.default_rng(0)
    lattice = (np.indices((4, 4)).reshape(2, -1).T + 0.5) * LENGTH / 4
    positions = (lattice + generator.uniform(-0.8, 0.8, lattice.shape)).round(2)
    depth = rf.Sensors.at(grid, positions)(frames)[:, 0].numpy()
    frame, gauge = np.indices(depth.shape).reshape(2, -1)
    columns = {
        "time": (frame * DT).round(3),
        "gauge": [f"G{index + 1}" for index in gauge],
        "x": positions[gauge, 0],
        "y": positions[gauge, 1],
        "depth": generator.normal(depth.ravel(), NOISE).round(4),
    }
    return pandas.DataFrame(columns)[generator.random(depth.size) > LOST]


def coarsen(values: torch.Tensor) -> np.ndarray:
    return torch.nn.functional.avg_pool2d(values, FINER).numpy()


def compare(found: np.ndarray, true: np.ndarray) -> dict[str, float]:
    """Errors of (step, x, y) departures from rest, over the size of the true ones."""
    error, size = found - true, np.linalg.norm(true, axis=(1, 2)).mean()
    return {
        "now": np.linalg.norm(error[0]) / size,
        f"{AHEAD} steps ahead": np.linalg.norm(error[-1]) / size,
        "moving part": np.linalg.norm(error - error.mean(0)) / np.linalg.norm(true - true.mean(0)),
    }


def run(command: str) -> None:
    print(f"$ rplpo-fast {command}")
    if status := cli.main(command.split()):
        raise SystemExit(status)


def main(folder: Path, small: bool = False) -> dict[str, dict[str, float]]:
    """Work in a new folder, and return each field's errors."""
    cells, logged, settings = (12, 100, "--preset small --epochs 2") if small else (24, 200, "")
    grid, bed, frames = simulate(FINER * cells, logged + AHEAD)
    bed, truth = coarsen(bed[None])[0], coarsen(frames[logged - 1 :])
    folder.mkdir(parents=True)  # it must be new, so that nothing in it is replaced
    with contextlib.chdir(folder):
        log_gauges(grid, frames[:logged]).to_csv("gauges.csv", index=False)
        np.save("bed.npy", bed)
        run(
            "train gauges.csv --columns h=depth --equation shallow_water --set g=9.81 "
            f"--set bed=bed.npy --shape {cells} --extent 10 --boundary wall "
            f"--method assimilation --history 16 --out run {settings}"
        )
        run("predict run gauges.csv --columns h=depth --steps 10 --out flow.nc --plot flow.png")
        forecast = xarray.load_dataset("flow.nc").isel(trajectory=0)
    rest = {"h": (truth[0, 0] + bed).mean() - bed, "qx": 0, "qy": 0}
    errors = {
        name: compare(forecast[name].values - level, truth[:, index] - level)
        for index, (name, level) in enumerate(rest.items())
    }
    print(pandas.DataFrame(errors).T.to_string(float_format="{:.0%}".format))
    return errors


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", nargs="?", type=Path, default="basin", help="a new folder")
    parser.add_argument("--small", action="store_true", help="a coarse grid and a short log")
    main(**vars(parser.parse_args()))
