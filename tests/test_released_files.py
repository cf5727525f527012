"""Data sets, models and checkpoints that released versions wrote still open, whole."""

import shutil
from pathlib import Path

import pytest
import torch
from released.write_examples import RESUMABLE, RUNS, fit, results

import rplpo_fast as rf
from rplpo_fast.training.run_folder import RunFolder, read_metrics

ARCHIVES = sorted((Path(__file__).parent / "released").glob("*.zip"))
SEARCHES = "assimilation"


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.stem)
def folder(request, tmp_path, monkeypatch):
    monkeypatch.setattr(RunFolder, "save_curves", lambda *_: None)
    shutil.unpack_archive(request.param, tmp_path)
    return tmp_path


def expected(folder, name):
    return torch.load(folder / "expected.pt", weights_only=True)[name]


def assert_same_results(found, stored):
    torch.testing.assert_close(found, stored, rtol=1e-4, atol=1e-5)


def assert_stored_weights(model, run):
    stored = torch.load(run / "model.pt", weights_only=True)["weights"]
    loaded = {key: model.state_dict()[key] for key in stored}
    torch.testing.assert_close(loaded, stored, rtol=0, atol=0, equal_nan=True)


def resumed(name, folder):
    """The model after two more epochs than the checkpoint's one."""
    before, unchanged = read_metrics(folder / name)["epochs"], folder / "unchanged"
    shutil.copytree(folder / name, unchanged)
    assert_stored_weights(fit(name, folder, epochs=1), unchanged)
    model = fit(name, folder, epochs=3)
    first, *later = read_metrics(folder / name)["epochs"]
    assert [first] == before and len(later) == 2
    return model


@pytest.mark.parametrize("name", ["own", "nswe", "basin"])
def test_a_data_set_has_its_arrays_and_its_solver(folder, name):
    dataset, stored = rf.Dataset.load(folder / f"{name}.h5"), expected(folder, name)
    torch.testing.assert_close(dataset.splits, stored["splits"], rtol=0, atol=0)
    given = dataset.solver
    solver = rf.Solver(given.equation, given.grid, given.dt, **given.options | {"backend": "torch"})
    torch.testing.assert_close(solver(dataset.states("train")[:, 0]), stored["step"])
    assert dataset.attributes.get("preset", "own") == name


@pytest.mark.parametrize("name", [name for name in RUNS if name != SEARCHES])
def test_a_network_gives_the_forecasts_that_it_gave(folder, name):
    model = rf.load(folder / name)
    assert model.method == RUNS[name][1]
    assert_stored_weights(model, folder / name)
    assert_same_results(results(name, folder, model), expected(folder, name))


@pytest.mark.parametrize("name", [name for name in RESUMABLE if name != SEARCHES])
def test_a_networks_checkpoint_goes_on_as_it_would_have(folder, name):
    found = results(name, folder, resumed(name, folder))
    assert_same_results(found, expected(folder, f"{name} resumed"))


def test_an_assimilator_keeps_what_it_learned_and_learns_on(folder):
    """A release may improve the search, so answers may move, by little beside their error."""
    model, stored = rf.load(folder / SEARCHES), expected(folder, SEARCHES)
    assert_stored_weights(model, folder / SEARCHES)
    states = rf.Dataset.load(folder / "own.h5").states("test")
    truths = model.sensors(states[:, 4:]), states[:, 3:]
    for ours, theirs, truth in zip(results(SEARCHES, folder, model), stored, truths, strict=True):
        assert (ours - theirs).norm() < (theirs - truth).norm() / 4
    forecast, _ = results(SEARCHES, folder, resumed(SEARCHES, folder))
    assert (forecast - truths[0]).norm() < (stored[0] - truths[0]).norm()
