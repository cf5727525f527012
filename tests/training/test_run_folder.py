"""A run's folder is resumed only on the same problem, and is written by one run at a time."""

import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from released.write_examples import fit as fit_released
from training_cases import GRID, tiny, wave_readings, wave_solver, wave_states

import rplpo_fast as rf
from rplpo_fast.data.basin import generate_basin
from rplpo_fast.methods.catalogue import make_task
from rplpo_fast.methods.pino.task import PinoSettings, PinoTask
from rplpo_fast.training.loop import train
from rplpo_fast.training.run_folder import RunFolder, read_metrics

SPEED = 1 + 0.2 * torch.rand(GRID.shape, generator=torch.Generator().manual_seed(0))
POSITIONS = 0.01 + rf.Sensors.regular(GRID, 2).positions
READINGS = wave_readings(400)  # more values than a sample of them would see


@pytest.fixture(autouse=True)
def no_curves(monkeypatch):
    monkeypatch.setattr(RunFolder, "save_curves", lambda *_: None)


def problem(**changes):
    given = {
        "readings": READINGS,
        "sensors": rf.Sensors.at(GRID, POSITIONS),
        "solver": wave_solver(SPEED),
        "validation": wave_readings(2, seed=2),
    }
    return tiny("fno", epochs=1, batch_size=1000, **given | changes)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    rf.fit(**problem(), folder=folder)
    return folder


def with_one(values, change):
    values = values.clone()
    values[-1, -1, 0, -1] += change
    return values


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"solver": wave_solver(-SPEED)}, "another c"),
        ({"solver": wave_solver(SPEED.T)}, "another c"),
        ({"solver": wave_solver(SPEED.roll(1, 0))}, "another c"),
        ({"solver": wave_solver(1.0)}, "c = None"),
        ({"sensors": rf.Sensors.at(GRID, POSITIONS + 0.01)}, "other sensors"),
        ({"readings": READINGS + 0.05}, "phi in the readings"),
        ({"readings": READINGS * 3.28}, "phi in the readings"),
        ({"readings": with_one(READINGS, 0.05)}, "phi in the readings"),
        ({"readings": with_one(READINGS, torch.nan)}, "phi in the readings"),
        ({"readings": READINGS[:-1]}, "phi in the readings"),
        ({"validation": None}, "phi in the validation"),
        ({"unlabelled": wave_readings(2)}, "phi in the unlabelled"),
        ({"transition": torch.nn.Conv2d(8, 2, 1)}, "do not fit the model"),
    ],
)
def test_another_problem_is_not_resumed(run, changes, named):
    before = {path.name: path.read_bytes() for path in run.iterdir()}
    with pytest.raises(ValueError, match=named):
        rf.fit(**problem(**changes), folder=run, resume=True)
    assert {path.name: path.read_bytes() for path in run.iterdir()} == before


def test_the_same_problem_resumes_whatever_its_rounding(run, tmp_path):
    shutil.copytree(run, tmp_path, dirs_exist_ok=True)
    rounded = READINGS * (1 + 3e-7 * torch.randn_like(READINGS))
    again = problem(readings=rounded.double().numpy(), solver=wave_solver(SPEED.double() + 1e-7))
    rf.fit(**again | {"epochs": 2}, folder=tmp_path, resume=True)
    assert len(read_metrics(tmp_path)["epochs"]) == 2


def test_other_state_labels_are_not_resumed(tmp_path):
    rf.fit(**tiny("fno-star", epochs=1, states=wave_states()[:2]), folder=tmp_path)
    with pytest.raises(ValueError, match="phi in the states"):
        rf.fit(**tiny("fno-star", states=wave_states()[:2].mT), folder=tmp_path, resume=True)


def test_a_pino_is_not_resumed_on_other_beds(tmp_path):
    counts = {"train": 2, "unlabelled": 0, "validation": 0, "test": 0}
    basin = generate_basin(resolution=16, frames=2, counts=counts)  # test_pino.py's kernels
    settings = PinoSettings.create(epochs=1, width=2, layers=1, physics_weight=0, device="cpu")
    train(PinoTask(basin, settings), tmp_path)
    basin.splits["train"]["bed"][1, 0, 0] += 0.001
    with pytest.raises(ValueError, match=r"other data \(beds\)"):
        train(PinoTask(basin, settings), tmp_path, resume=True)


@pytest.mark.parametrize("named", ["another source", "other data"])
def test_a_released_checkpoint_is_not_resumed_on_another_problem(named, tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / "released" / "0.2.0.zip", tmp_path)
    data = rf.Dataset.load(tmp_path / "own.h5")
    if named == "other data":
        data.splits["train"]["states"] = data.states("train").flip(0)
    else:
        data.solver.equation.coefficients["source"].neg_()
    data.save(tmp_path / "own.h5")
    with pytest.raises(ValueError, match=named):
        fit_released("rplpo", tmp_path, epochs=2)


def during_epoch(epoch, action):
    """A task that calls `action` while it validates that epoch."""
    task, epochs = make_task(**tiny("fno")), iter(range(1, 3))
    task.validate = lambda: (action() if next(epochs) == epoch else None) or {}
    return task


@pytest.mark.parametrize("switches", [{}, {"resume": True}, {"overwrite": True}])
def test_a_second_run_in_a_folder_is_refused_before_the_first_has_written(switches, tmp_path):
    def start_another():
        with ThreadPoolExecutor(1) as thread, pytest.raises(FileExistsError, match="another proc"):
            thread.submit(rf.fit, **tiny("fno", seed=1), folder=tmp_path, **switches).result()

    train(during_epoch(1, start_another), tmp_path)
    assert read_metrics(tmp_path)["settings"]["seed"] == 0
    assert sorted(os.listdir(tmp_path)) == ["checkpoint.pt", "metrics.json", "model.pt"]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_request_to_stop_ends_training_as_ctrl_c_does(number, tmp_path):
    before = signal.signal(number, signal.SIG_DFL)
    try:
        with pytest.raises(KeyboardInterrupt):
            train(during_epoch(2, lambda: signal.raise_signal(number)), tmp_path)
        assert signal.getsignal(number) == signal.SIG_DFL
    finally:
        signal.signal(number, before)
    assert read_metrics(tmp_path)["status"] == "interrupted"
    assert sorted(os.listdir(tmp_path)) == ["checkpoint.pt", "metrics.json", "model.pt"]


def test_what_a_killed_run_left_is_cleared_and_holds_nothing_up(tmp_path):
    for name in (".model.pt.lock", f".checkpoint.{'0a' * 16}.pt", ".checkpoint.mine.pt"):
        (tmp_path / name).touch()
    rf.fit(**tiny("fno", epochs=1), folder=tmp_path)
    assert [path.name for path in tmp_path.glob(".*")] == [".checkpoint.mine.pt"]
