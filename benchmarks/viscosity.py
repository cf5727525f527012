"""Burgers' viscosity from 49 noisy sensors, and how often its 90% interval holds the truth.

    python benchmarks/viscosity.py [--seeds 0:10] [--store mine.json]

The flows are solved on a grid twice as fine as the model's. Even seeds guess 100 times too large a
value, and odd ones 100 times too small.
"""

import argparse
import json
import time
from pathlib import Path

import torch

import rplpo_fast as rf
from rplpo_fast.data.random_fields import random_field
from rplpo_fast.methods.catalogue import make_task

TRAJECTORIES, FRAMES, DT = 40, 14, 0.01


def estimate(seed, true=0.01, noise=0.1):
    fine, grid = (rf.Grid((cells, cells), 1.0, "periodic") for cells in (64, 32))
    generator = torch.Generator().manual_seed(seed)
    starts = random_field(fine, TRAJECTORIES, generator).float()[:, None]
    flows = rf.Solver(rf.equations.burgers(nu=true), fine, DT).rollout(starts, FRAMES - 1)
    sensors = rf.Sensors.regular(grid, 5)
    readings = sensors(flows[..., ::2, ::2])
    readings += noise * readings.std() * torch.randn(readings.shape, generator=generator)
    nu = torch.nn.Parameter(torch.tensor(true * (0.01 if seed % 2 else 100)))
    solver, start = rf.Solver(rf.equations.burgers(nu=nu), grid, DT), time.process_time()
    model = make_task(readings, sensors, solver, "rplpo", preset="small", seed=seed).model
    low, high = model.intervals["nu"]  # which are settled before any training
    ratios = {"found": nu.item() / true, "low": low / true, "high": high / true}
    return {"seed": seed, **ratios, "seconds": time.process_time() - start}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", default="0:10")
    parser.add_argument("--store", type=Path)
    options, rows = parser.parse_args(), []
    torch.set_num_threads(1)
    for seed in range(*map(int, options.seeds.split(":"))):
        rows.append({key: round(value, 3) for key, value in estimate(seed).items()})
        print(rows[-1], flush=True)
        if options.store:
            options.store.write_text(json.dumps(rows, indent=1) + "\n")
