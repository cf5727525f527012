"""Generating, training, forecasting and each command, on sizes never tuned to. Run with --sweep."""

import itertools
import subprocess
import sys
import tempfile
import time
from functools import partial

import numpy as np
import pytest
import torch

import rplpo_fast as rf
from rplpo_fast.data.basin import generate_basin
from rplpo_fast.data.observed import Windows
from rplpo_fast.data.random_fields import random_field
from rplpo_fast.methods.catalogue import make_task
from rplpo_fast.methods.pino.task import PinoTask
from rplpo_fast.methods.settings import SETTINGS, PinoSettings
from rplpo_fast.studies.memory import peak_memory
from rplpo_fast.studies.plain import PlainSolver
from rplpo_fast.studies.plain_models import PlainFNO
from rplpo_fast.studies.timing import time_together
from rplpo_fast.studies.training_cost import nswe, training_step, twin_tasks
from rplpo_fast.workflows.simulate import simulate

ONLY_TRAIN = {"unlabelled": 0, "validation": 0, "test": 0}
SMALL = {"preset": "small", "run_length": 7, "batch_size": 21}


pytestmark = pytest.mark.usefixtures("only_on_request")


def generation(device, preset="nswe", size=32, count=23):
    counts = {"train": count, **ONLY_TRAIN}
    return partial(rf.generate, preset, counts=counts, resolution=size, device=device)


@pytest.mark.parametrize(("preset", "size", "count"), [("nswe", 37, 23), ("burgers", 131, 3)])
def test_generate(compare, device, preset, size, count):
    """The peer only solves: it is handed the starts and the number of substeps."""
    ours = generation(device, preset, size, count)
    dataset = ours()
    solver, starts = dataset.solver.to(device), dataset.states("train")[:, 0].double().to(device)
    plain = PlainSolver(solver.equation, solver.grid, solver.dt, solver.substeps)
    compare(ours, {"plain": torch.no_grad()(lambda: plain.rollout(starts, 13))})


@pytest.mark.parametrize(
    ("method", "size", "dtype"),
    [
        ("rplpo", 13, torch.float32),
        ("rplpo", 37, torch.float32),
        ("rplpo", 19, torch.float64),
        ("pidl", 23, torch.float32),
        ("fno-star", 29, torch.float32),
        ("pino-star", 29, torch.float32),
        ("fno", 29, torch.float32),
    ],
    ids=str,
)
def test_train(compare, device, method, size, dtype):
    tasks = twin_tasks(nswe(size), method, device, **SMALL)
    ours, plain = (training_step(task.to(dtype)) for task in tasks)
    compare(ours, {"plain": plain})


def test_train_pino(compare, device):
    """The peer has FFT layers, but keeps the fused losses."""
    counts = {**ONLY_TRAIN, "train": 3, "unlabelled": 3}
    basin = generate_basin(resolution=37, counts=counts, refinement=1)
    ours, plain = (
        PinoTask(basin, PinoSettings.create("small", residual="source")) for _ in range(2)
    )
    plain.model.fno = PlainFNO(plain.model.fno)
    compare(training_step(ours.to(device)), {"plain": training_step(plain.to(device))})


@pytest.mark.parametrize(("method", "histories"), [("rplpo", 1), ("rplpo", 11), ("fno", 11)])
def test_forecast(compare, device, method, histories):
    tasks = twin_tasks(nswe(37), method, device, **SMALL)
    windows = Windows(tasks[0].data.readings, 4)
    history = tasks[0].model.physical(windows(torch.arange(histories, device=device)))
    ours, plain = (partial(task.model.eval().forecast, history, 3) for task in tasks)
    compare(ours, {"plain": plain})


def waves(shape=(32, 32), count=3, frames=14, boundary="periodic"):
    """A solver, its sensors and true frames, on a grid of any shape."""
    grid = rf.Grid(shape, [size / 32 for size in shape], boundary)
    solver = rf.Solver(rf.equations.wave(c=1.0), grid, 0.01, substeps=1)
    phi = random_field(grid, count, torch.Generator().manual_seed(0)).float()
    states = solver.rollout(torch.stack([phi, 0 * phi], 1), frames - 1)
    return solver, rf.Sensors.regular(grid, 5), states


def wave_task(device, method="rplpo", batch_size=5, settings=None, **data):
    solver, sensors, states = waves(**data)
    options = {"preset": "small", "validation": None, "batch_size": batch_size, **(settings or {})}
    options |= SETTINGS[method].PUBLISHED
    return make_task(sensors(states), sensors, solver, method, **options).to(device), states


def training(device, **options):
    return training_step(wave_task(device, **options)[0])


@pytest.mark.parametrize(
    ("shape", "boundary"),
    [((37, 29), "wall"), ((1021,), "periodic"), ((11, 13, 7), "periodic")],
    ids=str,
)
def test_train_on_other_grids(record, device, shape, boundary):
    """These have no plain peer, so a cell's cost is set beside that on the usual 32² grid."""
    calls = {"usual": training(device), "other": training(device, shape=shape, boundary=boundary)}
    times = time_together(calls, device)
    ratio = times["other"].median / times["usual"].median
    record("time for a cell over that at 32²", ratio * 32**2 / np.prod(shape))


def forecasting(device, histories=4, steps=3):
    task, states = wave_task(device, count=histories, frames=5)
    return partial(task.model.forecast, task.model.sensors(states[:, :4]), steps)


def scoring(device, **data):
    task, states = wave_task(device, "fno", **data)
    observed = rf.Observed(task.model.sensors(states), states=states)
    return partial(rf.evaluate, task.model, observed, observed)


def checking(device, **data):
    solver, _, states = waves(**data)
    return partial(rf.check, rf.PDELoss(solver.equation, solver.grid, solver.dt), states.to(device))


def tracking(device, shape=(32, 32), sensors=12, members=20):
    solver, _, states = waves(shape, count=1, frames=30)
    gauges = rf.Sensors.random(solver.grid, sensors)
    readings = gauges(states)
    options = {"members": members, "epochs": 1, "device": str(device)}
    tracker = rf.fit(readings, gauges, solver, method="ensemble", **options).track()
    stream = itertools.cycle([*readings[0], *readings[0].flip(0)])
    return lambda: tracker.update(next(stream))


def simulating(device, shape=(60, 50), duration=4.0):
    """A flood runs up a beach, from a file and into one."""
    folder = tempfile.TemporaryDirectory()  # which lasts as long as the call below
    header = f"ncols {shape[0]}\nnrows {shape[1]}\nxllcorner 0\nyllcorner 0\ncellsize 2"
    bed = np.broadcast_to(np.linspace(-2, 1, shape[0]), shape[::-1])
    np.savetxt(f"{folder.name}/bed.asc", bed, header=header, comments="")
    boundary = "x=h=dirichlet:2.5+qx=outflow+qy=outflow/wall,y=wall"
    options = {"boundary": boundary, "level": 0, "dt": 0.2, "duration": duration}
    options |= {"device": str(device), "overwrite": True, "progress": False}
    return lambda: simulate(bed=f"{folder.name}/bed.asc", out=f"{folder.name}/run.nc", **options)


TENFOLD = {"shape": (101, 103)}
GROWTH = {
    # Among more trajectories of nswe there is a steeper one, and all then take more substeps.
    "generate, trajectories": (partial(generation, preset="nse"), {"count": 230}),
    "train, batch": (partial(training, count=5), {"batch_size": 50}),
    "train, cells": (training, TENFOLD),
    "train, cells with two more levels": (
        partial(training, settings={"multipliers": (1, 2, 2, 2)}),
        TENFOLD,
    ),
    "forecast, histories": (forecasting, {"histories": 40}),
    "forecast, steps": (forecasting, {"steps": 30}),
    "evaluate, trajectories": (scoring, {"count": 30}),
    "evaluate, cells": (scoring, TENFOLD),
    "check, frames": (partial(checking, count=10), {"frames": 131}),
    "track, cells": (tracking, TENFOLD),
    "track, sensors": (tracking, {"sensors": 120}),
    "track, members": (tracking, {"members": 200}),
    "simulate, cells": (simulating, {"shape": (200, 150)}),
    "simulate, steps": (simulating, {"duration": 40.0}),
}


@pytest.mark.parametrize("name", GROWTH)
def test_growth(record, device, name):
    build, tenfold = GROWTH[name]
    calls = {"usual": build(device), "large": build(device, **tenfold)}
    times = time_together(calls, device, rounds=3)
    peaks = {size: peak_memory(call, device) for size, call in calls.items()}
    record("time for ten times the work", times["large"].median / times["usual"].median)
    record("memory for ten times the work", peaks["large"] / peaks["usual"])


COMMANDS = [
    "--help",
    "info",
    "profile --sizes 13 --seconds 0",
    "generate wave --resolution 31 --train 3 --unlabelled 0 --validation 1 --test 1",
    "check wave.h5",
    "train --help",
    "train wave.h5 -o run --preset small --epochs 1 --algorithm paper",
    "evaluate run",
    "predict run wave.h5",
]


def test_commands(record, tmp_path):
    """Each at a small size, where starting up is most of the time."""

    def seconds(*arguments):
        start = time.perf_counter()
        subprocess.run([sys.executable, *arguments], cwd=tmp_path, check=True, capture_output=True)
        return time.perf_counter() - start

    record("import torch: seconds", seconds("-c", "import torch"))
    for command in COMMANDS:
        name = command if "--help" in command else command.split()[0]
        record(f"{name}: seconds", seconds("-m", "rplpo_fast", *command.split()))
