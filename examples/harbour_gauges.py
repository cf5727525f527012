"""From a CSV log of tide gauges in a harbour to the flow everywhere, with its uncertainty.

    python examples/harbour_gauges.py [FOLDER] [--small]

The script stands in for the sea: it simulates a harbour and writes what the gauges would have
logged. Then it runs the commands of docs/tutorial.md, and compares with the true flow.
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

EXTENT, DEPTH, DT = (2400.0, 1600.0), 10.0, 20.0  # metres and seconds
START = pandas.Timestamp("2024-05-06 06:00")
NOISE, LOST = 0.003, 0.05
AHEAD = 6
FINER = 2  # the truth is solved on a finer grid than the model's, as nature is


def tide(seconds: np.ndarray) -> np.ndarray:
    """The wave that comes in. Its reflection doubles it in the harbour."""
    return 0.3 * np.sin(2 * np.pi * seconds / 44714)


def swell(seconds: np.ndarray) -> np.ndarray:
    """Long waves with periods of 2 to 12 minutes, which no tide table has."""
    generator = np.random.default_rng(0)
    cycles = seconds[:, None] / generator.uniform(120, 720, 30) + generator.random(30)
    return 0.005 * np.sin(2 * np.pi * cycles).sum(1) * np.tanh(seconds / 300)


def simulate(shape: tuple[int, ...], frames: int) -> tuple[rf.Grid, torch.Tensor, torch.Tensor]:
    """A harbour with a shoal, open to the west. Returns the grid, the bed and the frames."""
    seconds = np.arange(0, DT * frames, DT / 4)
    sea = rf.Incoming(rf.Series(seconds, tide(seconds) + swell(seconds)), still=0.0)
    grid = rf.Grid(shape, EXTENT, {"x": (sea, "wall"), "y": "wall"})
    x, y = torch.meshgrid(*grid.coordinates(), indexing="ij")
    bed = 5 * torch.exp(-((x - 1400) ** 2 + (y - 500) ** 2) / (2 * 350**2)) - DEPTH
    solver = rf.Solver(rf.equations.shallow_water(bed=bed), grid, DT)
    return grid, bed, solver.rollout(torch.stack([-bed, 0 * x, 0 * x])[None], frames - 1)[0]


def dates(seconds: np.ndarray) -> pandas.DatetimeIndex:
    return START + pandas.to_timedelta(seconds, "s")


def log_gauges(grid: rf.Grid, surface: torch.Tensor) -> pandas.DataFrame:
    """Nine gauges, with noise and lost readings. One spikes, and another sticks."""
    generator = np.random.default_rng(0)
    lattice = (np.indices((3, 3)).reshape(2, -1).T + 0.5) * EXTENT / 3
    positions = (lattice + generator.uniform(-200, 200, lattice.shape)).round()
    level = generator.normal(rf.Sensors.at(grid, positions)(surface).numpy(), NOISE).round(3)
    level[-4, 3], level[-20:, 6] = 1.2, level[-20, 6]
    frame, gauge = np.indices(level.shape).reshape(2, -1)
    columns = {"time": dates(frame * DT), "gauge": [f"G{index + 1}" for index in gauge]}
    columns |= {"x": positions[gauge, 0], "y": positions[gauge, 1], "level": level.ravel()}
    return pandas.DataFrame(columns)[generator.random(level.size) > LOST]


def coarsen(values: torch.Tensor) -> np.ndarray:
    return torch.nn.functional.avg_pool2d(values, FINER).numpy()


def rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(values**2)))


def run(command: str) -> None:
    print(f"$ rplpo-fast {command}")
    if status := cli.main(command.split()):
        raise SystemExit(status)


def main(folder: Path, small: bool = False) -> pandas.DataFrame:
    """Work in a new folder, and return each field's errors."""
    shape, logged = ((12, 8), 120) if small else ((24, 16), 360)
    grid, bed, frames = simulate(tuple(FINER * cells for cells in shape), logged + AHEAD)
    folder.mkdir(parents=True)  # it must be new, so that nothing in it is replaced
    with contextlib.chdir(folder):
        log_gauges(grid, frames[:logged, 0] + bed).to_csv("gauges.csv", index=False)
        np.save("bed.npy", coarsen(bed[None])[0])
        seconds = np.arange(0, 86400, 600)
        table = pandas.DataFrame({"time": dates(seconds), "level": tide(seconds).round(4)})
        table.to_csv("tide.csv", index=False)
        run(
            "train gauges.csv --columns h=level --datum 0 --equation shallow_water "
            f"--set bed=bed.npy --shape {shape[0]} {shape[1]} --extent 2400 1600 "
            "--boundary x=incoming:tide.csv:still=0/wall,y=wall "
            f"--method ensemble --out run {'--preset small' * small}"
        )
        run(
            f"predict run gauges.csv --columns h=level --datum 0 --steps {AHEAD} "
            "--out flow.nc --plot flow.png"
        )
        forecast = xarray.load_dataset("flow.nc").isel(trajectory=0)
    truth, rows = coarsen(frames), {}
    for index, name in enumerate(("h", "qx", "qy")):
        flow = truth[:, index]
        error, spread = (
            forecast[name].values - flow[-AHEAD - 1 :],
            forecast[f"{name}_spread"].values,
        )
        rows[name] = {
            "waves": rms(flow[-40:] - flow[-40:].mean(0)),
            "error now": rms(error[0]),
            "spread now": rms(spread[0]),
            "error ahead": rms(error[-1]),
            "spread ahead": rms(spread[-1]),
        }
    print((errors := pandas.DataFrame(rows).T).to_string(float_format="{:.3f}".format))
    return errors


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", nargs="?", type=Path, default="harbour", help="a new folder")
    parser.add_argument("--small", action="store_true", help="a coarse grid and a short log")
    main(**vars(parser.parse_args()))
