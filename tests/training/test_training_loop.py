"""Run folders, resuming, divergence and several processes."""

import json
import math
import os
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import pytest
import torch
from training_cases import GRID, assert_same_weights, tiny, wave_readings, wave_solver

import rplpo_fast as rf
from rplpo_fast.methods.catalogue import make_task
from rplpo_fast.training import loop
from rplpo_fast.training.run_folder import RunFolder
from rplpo_fast.training.settings import LoopSettings
from rplpo_fast.training.step import rate_factor

STAGES = {"base_epochs": 2, "transition_epochs": 1, "encoder_epochs": 1}


@pytest.fixture(autouse=True)
def no_curves(monkeypatch):
    monkeypatch.setattr(RunFolder, "save_curves", lambda *_: None)  # the commands' tests draw them


@rf.equation
def damped(phi, psi, *, c):
    return psi, c**2 * rf.laplacian(phi) - psi


def all_stages(**changes):
    return tiny(**{"unlabelled": wave_readings(3, 5, seed=1), "epochs": 5, **STAGES, **changes})


def metrics(folder):
    return json.loads((folder / "metrics.json").read_text())


def failing_task(epoch, failure, **changes):
    """A task that calls `failure(task)` as that epoch begins."""
    task = make_task(**all_stages(**changes))
    stage = task.stage

    def failing_stage(number):
        if number == epoch:
            failure(task)
        return stage(number)

    task.stage = failing_stage
    return task


def interrupt(task):
    raise KeyboardInterrupt


@pytest.mark.parametrize(("epoch", "saving_share"), [(3, math.inf), (4, 1e-9)])
def test_a_killed_run_resumes_to_the_same_result(epoch, saving_share, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "SAVING_SHARE", saving_share)  # the latest checkpoint, or a stale one
    unbroken = rf.fit(**all_stages(schedule="one-cycle"), folder=tmp_path / "unbroken")
    with pytest.raises(KeyboardInterrupt):
        loop.train(failing_task(epoch, interrupt, schedule="one-cycle"), tmp_path / "killed")
    assert metrics(tmp_path / "killed")["status"] == "interrupted"
    resumed = rf.fit(**all_stages(schedule="one-cycle"), folder=tmp_path / "killed", resume=True)
    assert_same_weights(resumed, unbroken)
    logs = [metrics(tmp_path / name)["epochs"] for name in ("killed", "unbroken")]
    assert [row["losses"] for row in logs[0]] == [row["losses"] for row in logs[1]]


def test_a_run_is_not_overwritten_unasked_nor_resumed_as_another(tmp_path):
    rf.fit(**tiny(epochs=1), folder=tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    before = (tmp_path / "model.pt").read_bytes()
    with pytest.raises(FileExistsError, match="already holds a run"):
        rf.fit(**tiny(), folder=tmp_path)
    for change, message in [
        ({"seed": 1}, "seed = 0, not 1"),
        ({"readings": wave_readings(seed=1)}, "other data"),
        ({"solver": wave_solver(c=1.1)}, "c = 1.0, not 1.1"),
        ({"solver": rf.Solver(wave_solver().equation, GRID, 0.02, order=2)}, "order = 4, not 2"),
        ({"solver": rf.Solver(damped(c=1.0), GRID, 0.02)}, "the equation"),
        ({"learning_rate": 0.5}, "learning_rate"),
    ]:
        with pytest.raises(ValueError, match=message):
            rf.fit(**tiny(**change), folder=tmp_path, resume=True)
    assert (tmp_path / "model.pt").read_bytes() == before
    rf.fit(**tiny(epochs=2), folder=tmp_path, resume=True)
    assert len(metrics(tmp_path)["epochs"]) == 2
    rf.fit(**tiny(epochs=1, seed=1), folder=tmp_path, overwrite=True)
    assert metrics(tmp_path)["settings"]["seed"] == 1 and (tmp_path / "notes.txt").exists()


@pytest.mark.parametrize("name", ["forecast.png", "metrics.json"])
def test_resuming_deletes_no_file_that_only_shares_a_name_with_a_runs(name, tmp_path):
    (tmp_path / name).write_text("[1]")
    with pytest.raises(FileExistsError, match=name):
        rf.fit(**tiny(), folder=tmp_path, resume=True)
    assert (tmp_path / name).read_text() == "[1]"


def test_a_diverging_run_stops_with_the_cause_and_keeps_its_last_good_checkpoint(tmp_path):
    def poison(task):
        task.model.transition.project.bias.data.fill_(math.inf)

    with pytest.raises(loop.Diverged, match=r"epoch 2 \(base\).*not finite.*transition_pde"):
        loop.train(failing_task(1, poison), tmp_path)
    assert metrics(tmp_path)["status"].startswith("diverged")
    assert rf.load(tmp_path).forecast(wave_readings()[:, :4]).isfinite().all()
    gentler = shutil.copytree(tmp_path, tmp_path / "gentler")
    assert_same_weights(
        rf.fit(**all_stages(), folder=tmp_path, resume=True), rf.fit(**all_stages())
    )
    rf.fit(**all_stages(epochs=2, learning_rate=1e-4, clip=1), folder=gentler, resume=True)
    assert metrics(gentler)["epochs"][0] == metrics(tmp_path)["epochs"][0]


def test_a_loss_that_runs_away_without_overflowing_has_diverged_too(tmp_path):
    for _ in range(2):  # a run that never finished an epoch resumes from its start
        with pytest.raises(loop.Diverged, match=r"epoch 1 .*loss grew.*learning_rate"):
            rf.fit(**tiny("fno", learning_rate=100), folder=tmp_path, resume=True)


def test_the_best_epoch_is_kept(tmp_path):
    task, errors = make_task(**tiny(epochs=4)), iter([math.nan, 0.5, 0.7, math.nan])
    task.validate = lambda: {"error": next(errors)}
    loop.train(task, tmp_path)
    assert metrics(tmp_path)["best_epoch"] == 2
    assert metrics(tmp_path)["epochs"][0]["validation"] == {"error": None}
    two_epochs = make_task(**tiny(epochs=2))
    two_epochs.validate = dict
    loop.train(two_epochs)
    assert_same_weights(task.model, two_epochs.model)
    assert_same_weights(rf.load(tmp_path), two_epochs.model)


def test_the_default_rate_halves_every_hundred_epochs():
    factors = [rate_factor(LoopSettings(), epoch / 1000) for epoch in (0, 99.9, 100, 299, 300, 700)]
    assert factors == [1, 1, 1 / 2, 1 / 4, 1 / 8, 1 / 128]


# Batches of 3 runs are shared unevenly, and the last one leaves a process with none.
SHARED = {"dropout": 0.0, "readings": wave_readings(5), "validation": wave_readings(2, seed=2)}
SHARED["solver"] = wave_solver(backend="torch")  # or each process would compile for float64
WORKER = """
import sys
from test_training_loop import SHARED, RunFolder, all_stages, loop, make_task
RunFolder.save_curves = lambda *_: None
for epochs in (3, 5):
    task = make_task(**all_stages(**SHARED, epochs=epochs)).double()
    loop.train(task, sys.argv[1], resume=True)
"""


def test_two_processes_under_torchrun_train_and_resume_as_one_does(tmp_path):
    (tmp_path / "worker.py").write_text(WORKER)
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    launch += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    paths = [*map(str, Path(__file__).parents[:2]), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(paths), "OMP_NUM_THREADS": "1"}
    subprocess.run(
        [*launch, "worker.py", "run"], cwd=tmp_path, env=environment, check=True, timeout=600
    )
    alone = make_task(**all_stages(**SHARED)).double()
    rows = loop.train(alone).epochs
    together = torch.load(tmp_path / "run" / "model.pt")["weights"]
    torch.testing.assert_close(together, alone.model.state_dict(), rtol=0, atol=1e-8)
    for ours, theirs in zip(rows, metrics(tmp_path / "run")["epochs"], strict=True):
        assert ours["losses"] == pytest.approx(theirs["losses"], rel=1e-6)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_captured_step_trains_as_an_eager_one_does():
    data = {"readings": wave_readings(20), "unlabelled": wave_readings(20, seed=1)}
    warnings.filterwarnings("error", "no CUDA graph")
    options = all_stages(**data, device="cuda", dropout=0.0, schedule="one-cycle")
    captured, eager = (rf.fit(**options, cuda_graph=graph) for graph in (True, False))
    history = wave_readings()[:, :4]
    torch.testing.assert_close(
        captured.forecast(history), eager.forecast(history), rtol=0, atol=1e-2
    )
