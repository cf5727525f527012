"""Write a tiny example of each kind of file, with the results that go with it, into an archive.

Run it once for each release, with that release's code: `python write_examples.py 0.2.0.zip`.
`test_released_files.py` opens every archive in this folder. Never write an old one again.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import torch

import rplpo_fast as rf
from rplpo_fast.data.basin import generate_basin
from rplpo_fast.methods.catalogue import as_resumed
from rplpo_fast.methods.pino.task import PinoTask
from rplpo_fast.methods.settings import PinoSettings
from rplpo_fast.training.loop import train

FEW = {"train": 3, "unlabelled": 1, "validation": 1, "test": 1}
FNO = {"width": 2, "modes": 2, "layers": 2, "head": 2, "learning_rate": 0.02, "device": "cpu"}
NETWORKS = {**FNO, "channels": 2, "multipliers": (1,), "blocks": 1, "dropout": 0.0}
TUNING = {"base_epochs": 1, "transition_epochs": 1, "encoder_epochs": 1}
SEARCH = {"rank": 12, "pieces": 4, "iterations": 20, "lead": 1, "device": "cpu"}
#: By name: the data set, the method and its settings.
RUNS = {
    "rplpo": ("own", "rplpo", NETWORKS | TUNING),
    "transformer": ("own", "rplpo", NETWORKS | {"encoder": "transformer"}),
    "pidl": ("own", "pidl", NETWORKS),
    "fno-star": ("own", "fno-star", NETWORKS),
    "pino-star": ("own", "pino-star", NETWORKS),
    "fno": ("nswe", "fno", FNO),
    "assimilation": ("own", "assimilation", SEARCH),
    "pino": ("basin", "pino", FNO),
}
RESUMABLE = ("rplpo", "assimilation", "pino")


@rf.equation
def reaction(u, v, *, nu, source):
    return nu * rf.laplacian(u) - u * v + source, rf.where(u > 1, rf.sin(u), 0) - rf.dx(v) / 4


def own_data():
    """A user's equation, with a coefficient field and every kind of stored boundary."""
    sides = {"x": "periodic", "y": ("wall", rf.Dirichlet({"u": 1.0}))}
    grid = rf.Grid((6, 5), (3.0, 2.0), sides, origin=(-1.0, 0.5))
    equation = reaction(nu=0.05, source=torch.rand(grid.shape))
    solver = rf.Solver(equation, grid, 0.1, scheme="rk2", order=2, substeps=1, backend="torch")
    states = solver.rollout(1 + torch.rand(6, 2, *grid.shape) / 2, 5).split(list(FEW.values()))
    return rf.Dataset(solver, {name: {"states": s} for name, s in zip(FEW, states, strict=True)})


def fit(name, folder, epochs):
    """Train a run in `folder`, or go on with it."""
    data, method, settings = RUNS[name]
    dataset = rf.Dataset.load(folder / f"{data}.h5")
    if method == "pino":
        settings = as_resumed(settings, method, folder / name)
        task = PinoTask(dataset, PinoSettings.create(epochs=epochs, **settings))
        train(task, folder / name, resume=True)
        return task.model
    given = rf.Experiment(stride=2).trial(dataset).fit_arguments()
    solver = dataset.solver
    options = solver.options | {"backend": "torch"}
    given["solver"] = rf.Solver(solver.equation, solver.grid, solver.dt, **options)
    return rf.fit(
        **given, method=method, folder=folder / name, resume=True, epochs=epochs, **settings
    )


def results(name, folder, model):
    """What a run's model makes of its test data."""
    test = rf.Dataset.load(folder / f"{RUNS[name][0]}.h5").splits["test"]
    if name == "pino":
        return [model.rollout(test["states"][:, 0], test["bed"])]
    history = model.sensors(test["states"])[:, :4]
    return [model.forecast(history, 2), model.rollout(history, 2)]


def write(folder):
    torch.manual_seed(0)
    datasets = {
        "own": own_data(),
        "nswe": rf.generate("nswe", counts=FEW, resolution=6, frames=6),
        "basin": generate_basin(counts=FEW, resolution=6, frames=3),
    }
    expected = {}
    for name, dataset in datasets.items():
        dataset.save(folder / f"{name}.h5")
        step = dataset.solver(dataset.states("train")[:, 0])
        expected[name] = {"splits": dataset.splits, "step": step}
    for name in RUNS:
        expected[name] = results(name, folder, fit(name, folder, 1))
        (folder / name / "curves.png").unlink()
        if name not in RESUMABLE:
            (folder / name / "checkpoint.pt").unlink()
    with tempfile.TemporaryDirectory() as other:
        copy = Path(shutil.copytree(folder, other, dirs_exist_ok=True))
        for name in RESUMABLE:
            expected[f"{name} resumed"] = results(name, copy, fit(name, copy, 3))
    torch.save(expected, folder / "expected.pt")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        write(Path(scratch))
        shutil.make_archive(sys.argv[1].removesuffix(".zip"), "zip", scratch)
