"""The ensemble filter's accuracy, with default settings, on data that our solver did not make.

    python benchmarks/tracking.py [CASE ...] [--seeds 10] [--fits 10] [--store mine.json]
    python benchmarks/tracking.py beach monai --beach FOLDER --monai FOLDER

A twin's model is fitted to its first 400 frames and scored on the rest. docs/results.md says where
the laboratory data are published.
"""

import argparse
import json
import time
from functools import cache
from pathlib import Path

import numpy as np
import torch
import twins

import rplpo_fast as rf

FITTED = 400
TWINS = {
    "ks": twins.kuramoto,
    "ks-random": lambda seed: twins.kuramoto(seed, "random"),
    "basin": twins.basin,
    "gusts": lambda seed: twins.basin(seed, gusts=1.0),
}
FAULTY_GAUGE = 5


def rms(values):
    return float(values.square().nanmean().sqrt())


def fit(readings, sensors, solver, **settings):
    start = time.process_time()
    model = rf.fit(readings[None], sensors, solver, method="ensemble", **settings)
    return model, time.process_time() - start


@cache
def fitted(name, seed):
    twin = TWINS[name](seed)
    return fit(twin.readings[:FITTED], twin.sensors, twin.solver, seed=seed)


def errors(model, twin, readings, seed, lag=0):
    """The state's errors: of a basin in parts of its waves, and its discharges together."""
    found = model.smooth(readings, lag=lag, seed=seed)
    error, spread = (found.mean - twin.truth)[FITTED:], found.spread[FITTED:]
    waves, row = (twin.truth - twin.truth.mean(0))[FITTED:], {}
    for name, part in (
        {"u": [0]} if len(twin.solver.fields) == 1 else {"h": [0], "q": [1, 2]}
    ).items():
        row[name] = rms(error[:, part]) / (1 if name == "u" else rms(waves[:, part]))
        row[f"spread over error, {name}"] = rms(spread[:, part]) / rms(error[:, part])
    return row | {"rejected": int(found.rejected[FITTED:].sum())}


def twin_rows(name, options):
    for seed in range(options.seeds):
        fit_seed = seed if name == "ks-random" else seed % options.fits  # each has its own layout
        (model, seconds), twin = fitted(name, fit_seed), TWINS[name](seed)
        row = {"seed": seed, "seconds to fit": seconds} | errors(model, twin, twin.readings, seed)
        if options.smooth and not seed:
            smoothed = errors(model, twin, twin.readings, seed, lag=16)
            row |= {f"smoothed {key}": value for key, value in smoothed.items()}
        yield row


def spoiled(readings, fault, seed):
    """One gauge's readings after the fitted frames, with a fault."""
    readings, random = readings.clone(), torch.Generator().manual_seed(seed)
    gauge = readings[FITTED:, 0, FAULTY_GAUGE]
    if fault == "spiking":  # a tenth of its readings are off by 1 to 10 times its variation
        size = gauge.std() * 10 ** torch.rand(len(gauge), generator=random)
        size *= torch.randn(len(gauge), generator=random).sign()
        gauge += size * (torch.rand(len(gauge), generator=random) < 0.1)
    elif fault == "dropping out":  # it reads 0 for 10 frames in every 50
        gauge[torch.arange(len(gauge)) % 50 < 10] = 0
    elif fault == "stuck":
        gauge[:] = gauge[0].item()
    elif fault == "removed":
        gauge[:] = torch.nan
    return readings


def fault_rows(name, options):
    """Each error over that with sound gauges. A gauge that is "removed" is one known to be bad."""
    for seed in range(options.seeds):
        (model, _), twin = fitted(name, seed % options.fits), TWINS[name](seed)
        found = {
            fault: next(
                iter(errors(model, twin, spoiled(twin.readings, fault, seed), seed).values())
            )
            for fault in ("none", "spiking", "dropping out", "stuck", "removed")
        }
        sound = found.pop("none")
        yield {"seed": seed} | {fault: error / sound for fault, error in found.items()}


def left_out(solver, places, levels, gauge, scored, options):
    """Errors in mm at a gauge that the model never sees, beside interpolation of the others."""
    everywhere = rf.Sensors.at(solver.grid, places)
    bed = everywhere.sample(solver.equation.coefficients["bed"]).flatten()
    others = [at for at in range(len(places)) if at != gauge]
    readings = torch.full((len(levels), len(solver.fields), len(others)), torch.nan)
    readings[:, 0] = (levels - bed)[:, others]
    along = places[:, -1]
    between = torch.tensor([np.interp(along[gauge], along[others], row[others]) for row in levels])
    truth, sensors = levels[scored, gauge], rf.Sensors.at(solver.grid, places[others])
    models = [
        fit(readings, sensors, solver, seed=seed, preset=options.preset)
        for seed in range(options.fits)
    ]
    for seed in range(options.seeds):
        model, seconds = models[seed % options.fits]
        row = {"seed": seed, "gauge": gauge, "seconds to fit": seconds, "signal": 1e3 * rms(truth)}
        for name, lag in {"tracked": 0, "smoothed": 16}.items():
            if lag and (seed or not options.smooth):
                continue
            found = model.smooth(readings, lag=lag, seed=seed)
            mean, spread = (everywhere.sample(x)[scored, 0, gauge] for x in found[:2])
            error = rms(mean + bed[gauge] - truth)
            spread = rms(spread.hypot(model.noise[0].median()))
            row |= {name: 1e3 * error, f"spread over error, {name}": spread / error}
            row["rejected"] = int(found.rejected.sum())
        yield row | {"interpolated": 1e3 * rms(between[scored] - truth)}


def beach(folder):
    """The flume, its gauges G4 to G10, and their levels."""
    rows = (line.split() for line in (folder / "ts3a.txt").read_text().splitlines())
    table = np.array([row for row in rows if len(row) == 8 and row[0][0].isdigit()], float)
    corners = np.cumsum([0, 15.04, 4.36, 2.93, 0.9])
    heights = np.cumsum([-0.218, 0, 4.36 / 53, 2.93 / 150, 0.9 / 13])
    grid = rf.Grid(232, corners[-1], {"x": ("outflow", "wall")})
    bed = torch.tensor(np.interp(grid.coordinates()[0], corners, heights)).float()
    places = corners[-1] - np.array([10.59, 8.19, 6.01, 3.83, 2.37, 0.9, 0.43])
    solver = rf.Solver(rf.equations.shallow_water(bed=bed[None]), grid, 0.05)
    return solver, places[:, None], torch.tensor(table[:, 1:]).float()


def monai(folder, shape=(49, 31)):
    """The valley on cells of 11 cm, with an open side whose inflow is not given."""
    heights = np.loadtxt(folder / "Benchmark_2_Bathymetry.asc", skiprows=6)[::-1].T
    bed = torch.nn.functional.adaptive_avg_pool2d(torch.tensor(heights.copy())[None], shape)[0]
    grid = rf.Grid(shape, (5.488, 3.402), {"x": (rf.Incoming(0.0, still=0.0), "wall"), "y": "wall"})
    solver = rf.Solver(rf.equations.flood(bed=bed.float(), manning=0.01), grid, 0.05)
    levels = np.loadtxt(folder / "output_ch5-7-9.txt", skiprows=1)[:451, 1:] / 100
    places = np.array([[4.521, y] for y in (1.196, 1.696, 2.196)])
    return solver, places, torch.tensor(levels).float()


def rows_of(case, options):
    if case == "beach":
        return left_out(*beach(options.beach), 4, slice(None), options)
    if case == "monai":
        valley = monai(options.monai)
        return (row for at in range(3) for row in left_out(*valley, at, slice(200, None), options))
    name, _, faults = case.partition(":")
    return (fault_rows if faults else twin_rows)(name, options)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", default=[*TWINS, "ks:faults", "basin:faults"])
    parser.add_argument("--seeds", type=int, default=10, help="of the noise and the ensemble")
    parser.add_argument("--fits", type=int, default=10, help="how many of them are fitted anew")
    parser.add_argument("--smooth", action="store_true", help="also smooth, for the first seed")
    parser.add_argument("--preset", default="full", help="for the laboratory data")
    parser.add_argument("--beach", type=Path, help="the folder that holds ts3a.txt")
    parser.add_argument("--monai", type=Path, help="the folder of the bathymetry and the gauges")
    parser.add_argument("--store", type=Path, help="a JSON file, whose other cases are kept")
    options = parser.parse_args()
    options.fits = min(options.fits, options.seeds)
    torch.set_num_threads(1)
    for case in options.cases:
        rows = []
        for row in rows_of(case, options):
            rows.append({key: float(f"{value:.3g}") for key, value in row.items()})
            print(case, rows[-1], flush=True)
        if options.store:
            stored = json.loads(options.store.read_text()) if options.store.exists() else {}
            options.store.write_text(json.dumps(stored | {case: rows}, indent=1) + "\n")
