"""The baselines are right, the instruments are true, and `rplpo-fast profile` reports them."""

import json
import time

import pytest
import torch
from problems import BASIN, BUILT_IN, BURGERS, LINE, NSWE, SHAPE, assert_agrees, noise

import rplpo_fast as rf
from rplpo_fast.cli import main
from rplpo_fast.studies.memory import peak_memory, peak_memory_with_scratch
from rplpo_fast.studies.plain import PlainLoss
from rplpo_fast.studies.timing import time_together
from rplpo_fast.studies.workloads import SYSTEMS, with_gradients

CPU = torch.device("cpu")
BASELINES = BUILT_IN | {
    "corners": NSWE.but(boundary={"x": (rf.Dirichlet({"u": 0.1}), "outflow"), "y": "wall"}),
    "open": BASIN.but(boundary={"x": "outflow", "y": ("wall", "outflow")}, order=4),
    "harbour": BASIN.but(boundary={"x": "wall", "y": ("wall", "outflow")}),
    "radiating": BUILT_IN["wave"].but(boundary={"x": "outflow", "y": rf.Dirichlet(0.1)}),
    "interior": BURGERS.but(boundary="interior", scheme="rk2", order=2),
    "1-D": LINE.but(scheme="rk5", order=6, substeps=2),
    "3-D": BURGERS.but(shape=(5, 6, 7), extent=(1, 1, 1), boundary=rf.Dirichlet(0.2)),
    "crank_nicolson": BASIN.but(
        scheme="crank_nicolson", coefficients={"g": 9.81, "bed": noise(3, *SHAPE, seed=2)}
    ),
}


@pytest.mark.parametrize("name", BASELINES)
def test_baselines_agree_with_the_reference(name):
    problem = BASELINES[name]
    options = {option: getattr(problem, option) for option in ("substeps", "order", "scheme")}
    plain = PlainLoss(problem.equation(), problem.grid(), problem.dt, **options)
    assert_agrees(plain, problem.loss, *problem.pair(), device=CPU)
    assert_agrees(plain.trajectory, problem.trajectory, problem.frames(3), device=CPU)


def test_candidates_are_warmed_and_then_take_turns(monkeypatch):
    now, order = [0.0], []
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])

    def taking(seconds, name):
        def call():
            now[0] += seconds if name in order else 100
            order.append(name)

        return call

    timings = time_together({"a": taking(1, "a"), "b": taking(3, "b")}, CPU, seconds=0, rounds=3)
    assert "".join(order) == "aabb" + "ab" * 3
    assert [(timing.median, timing.calls) for timing in timings.values()] == [(1, 3), (3, 3)]


def test_peak_memory_counts_what_is_held_at_once(device):
    def call():
        first = torch.empty(2**20, dtype=torch.uint8, device=device)
        for _ in range(3):
            first.clone()

    assert peak_memory(call, device) == 2 * 2**20


def test_the_fused_loss_holds_little_beyond_its_two_gradients(backend, device):
    system = SYSTEMS["nswe"]
    grid = system.grid((256, 256))
    equation, pair = system.bind(grid, device=device), system.pair(grid, 32, device=device)
    loss_fn = rf.PDELoss(equation, grid, system.dt, substeps=1, backend=backend)
    call = with_gradients(loss_fn, *pair)
    call()
    states = peak_memory_with_scratch(call, device) / pair[0].nbytes
    assert (2.01 if device.type == "cpu" else 2) < states <= 3  # only a CPU must have scratch


def test_profile_prints_a_table_and_writes_json_and_a_plot(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["profile", "--sizes", "9x14", "16", "--batch", "2", "--seconds", "0"]) == 0
    assert "9×14" in capsys.readouterr().out
    report = json.loads((tmp_path / "profile.json").read_text())
    assert report["machine"]["torch"] == torch.__version__
    assert [(cost["shape"], cost["implementation"]) for cost in report["costs"]] == [
        (shape, name) for shape in ([9, 14], [16, 16]) for name in ("fused", "plain PyTorch")
    ]
    assert all(0 < cost["error"] < 1e-5 and cost["peak_bytes"] > 0 for cost in report["costs"])
    assert (tmp_path / "profile.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        (["--sizes", "big"], "big"),
        (["--sizes", "8x8x8"], "8x8x8"),
        (["--sizes", "100000"], "--batch"),
        (["--sizes", "0"], "shape"),
        (["--batch", "0"], "--batch"),
        (["--seconds", "inf"], "--seconds"),
        (["--tables", "training", "--sizes", "32x48"], "square"),
    ],
)
def test_profile_refuses_bad_flags(flags, named, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["profile", *flags]) == 2
    assert named in capsys.readouterr().err
    assert not any(tmp_path.iterdir())
