"""The time for one update, beside DAPPER's LETKF at an equal error (`pip install dapper`).

    python benchmarks/tracking_speed.py [--store mine.json]

Both follow Kuramoto–Sivashinsky from a sensor at every eighth point, with two ETDRK4 steps between
readings. DAPPER gets the true noise, a start beside the truth and hand-tuned settings, and is
spared its statistics. The ensemble learns its settings and starts from nothing.
"""

import argparse
import json
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch
import twins
from dapper.da_methods.ensemble import local_analyses, post_process
from dapper.mods.KS import Model
from dapper.tools.localization import nd_Id_localization
from dapper.tools.matrices import CovMat

import rplpo_fast as rf

FITTED, FRAMES, NOISE = 400, 700, 0.13
SIZES = (128, 1024)  # points, on a length in proportion


def letkf(twin, members, radius, inflation, batch):
    """`batch` cells share a local analysis. DAPPER's own settings for this equation have 4."""
    size, cells = twin.truth.shape[-1], twin.sensors.cells[:, 0].numpy()
    step, localiser = Model(0.5, size // 4, size).step, nd_Id_localization((size,), (batch,), cells)
    noise = CovMat(NOISE**2 * np.ones(len(cells)), "diag")
    np.random.seed(0)
    states = twin.truth[FITTED - 101].numpy() + 0.1 * np.random.normal(size=(members, size))

    def update(reading):
        nonlocal states
        states = step(step(states, 0, 0.5), 0, 0.5)
        batches, taper = localiser(radius, "x2y", "GC")
        states, _ = local_analyses(states, states[:, cells], noise, reading[0], batches, taper)
        states = post_process(states, inflation, False)
        return states.mean(0)

    return update, FITTED - 100


def ensemble(twin, members):
    fitted = twin.readings[None, :FITTED], twin.sensors, twin.solver
    tracker = rf.fit(*fitted, method="ensemble", members=members, device="cpu").track()
    return lambda reading: tracker.update(reading).mean[0].numpy(), 0


def measure(twin, update, first):
    errors, seconds, readings = [], [], twin.readings.double().numpy()
    for frame in range(first, FRAMES):
        start = time.perf_counter()
        mean = update(readings[frame])
        seconds.append(time.perf_counter() - start)
        errors.append(mean - twin.truth[frame, 0].numpy())
    rmse = np.sqrt(np.mean(np.square(errors[FITTED - first :])))
    return {"rmse": round(float(rmse), 4), "ms": round(1e3 * float(np.median(seconds)), 3)}


RIVALS = {
    **{f"ensemble, {count} members": partial(ensemble, members=count) for count in (100, 32)},
    **{
        f"LETKF, 24 members, batches of {batch}": partial(
            letkf, members=24, radius=30, inflation=1.02, batch=batch
        )
        for batch in (4, 16, 64, 128)
    },
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--store", type=Path)
    options = parser.parse_args()
    torch.set_num_threads(1)
    rows = {}
    for size in SIZES:
        twin = twins.kuramoto(0, length=size * np.pi / 4, cells=size, gauges=size // 8)
        for name, make in RIVALS.items():
            label = f"{size} points: {name}"
            rows[label] = measure(twin, *make(twin))
            print(label, rows[label], flush=True)
    if options.store:
        options.store.write_text(json.dumps(rows, indent=1) + "\n")
