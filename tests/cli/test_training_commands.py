"""`generate`, `train`, `evaluate` and `reproduce`, as a user types them."""

import json
import shutil
import signal
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from training_cases import GRID, SENSORS, TINY, TINY_FLAGS, wave_readings, wave_states
from user_files import write_log

import rplpo_fast as rf
from rplpo_fast.cli import main
from rplpo_fast.data.dataset import Dataset
from rplpo_fast.data.outputs import claimed
from rplpo_fast.methods.settings import SETTINGS
from rplpo_fast.studies import reproduce
from rplpo_fast.training.run_folder import RunFolder
from rplpo_fast.training.step import Stepper
from rplpo_fast.workflows import evaluate
from rplpo_fast.workflows.train import train_on_file

SIZE = "--resolution 12 --frames 8 --train 6 --unlabelled 2 --validation 2 --test 2 --device cpu"
QUICK = [*TINY_FLAGS, "--algorithm=paper", "--backend=torch", "--no-progress"]


def command(text, *more):
    return main([*text.split(), *map(str, more)])


def read(path):
    with open(path) as file:
        return json.load(file)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "wave.h5"
    assert command(f"generate wave {SIZE} --out", path) == 0
    return path


@pytest.fixture(autouse=True)
def here(data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(data, tmp_path)


@pytest.fixture
def no_pictures(monkeypatch):
    monkeypatch.setattr(RunFolder, "save_curves", lambda *_: None)
    monkeypatch.setattr(evaluate, "plot_results", lambda *_: None)


def test_train_fills_a_run_folder_and_evaluate_agrees(tmp_path, capsys, request):
    teaching = "--lessons 3 --teacher-epochs 1"
    sizes = [flag for flag in TINY_FLAGS if "multipliers" not in flag]
    assert command(f"train wave.h5 --sensor-stride 2 --noise 0.1 {teaching}", *sizes) == 0
    run, printed = tmp_path / "runs" / "wave-rplpo", capsys.readouterr()
    assert "2/2" in printed.err
    for row in ("model", "persistence", "extrapolation", "ridge", "bicubic", "spline"):
        assert row in printed.out
    files = "checkpoint.pt curves.png forecast.png metrics.json model.pt scores.json states.png"
    assert sorted(path.name for path in run.iterdir()) == files.split()
    request.getfixturevalue("no_pictures")
    assert command("evaluate --device cpu --out again", run) == 0
    for row, scores in read(run / "metrics.json")["test"].items():
        assert read("again/scores.json")[row] == pytest.approx(scores)
    assert command("evaluate --noise 0 --out clean", run) == 0
    errors = [
        read(f"{name}/scores.json")["extrapolation"]["one_step"] for name in ("clean", "again")
    ]
    assert errors[0] < 0.1 * errors[1]


def test_flags_win_over_a_config_file_which_wins_over_the_preset(tmp_path, no_pictures):
    (tmp_path / "run.toml").write_text(
        'data = "wave.h5"\nout = "run"\npreset = "small"\ngamma = 0.5\nseed = 7\n'
        'learning-rate = 0.002\nobserve = ["phi"]\ncuda_graph = false\norder = 2\n'
        'sensor-stride = 2\ntuning-frames = 8\nlearn = ["c"]\n'
        "[set]\nc = 0.5\n[typical]\npsi = [0, 2]\n"
    )
    assert command("train --config run.toml --seed 0", *QUICK) == 0
    settings = read("run/metrics.json")["settings"]
    expected = {"gamma": 0.5, "seed": 0, "learning_rate": 0.002, "schedule": "one-cycle"}
    assert {name: settings[name] for name in expected} == expected and not settings["cuda_graph"]
    model = rf.load("run")
    assert model.solver.order == 2 and model.std[1] == 2
    assert abs(model.solver.equation.coefficients["c"] - 1) < 0.1  # the truth, from a guess of 0.5


def test_a_users_file_and_equation_and_a_run_that_outlives_both(tmp_path, no_pictures, capsys):
    (tmp_path / "my_pde.py").write_text(
        "import rplpo_fast as rf\n@rf.equation\ndef mine(a, b, *, c):\n"
        "    return b, c**2 * rf.laplacian(a)\n"
    )
    np.save("frames.npy", wave_states(10).numpy())
    np.save("later.npy", wave_states(2, seed=1).numpy())
    layout = "--axes trajectory,t,field,x,y"
    physics = "--equation my_pde.py:mine --set c=1 --extent 1 --boundary periodic --dt 0.02"
    assert (
        command(f"train frames.npy -o run {layout} {physics} --unlabelled-data later.npy", *QUICK)
        == 0
    )
    (tmp_path / "my_pde.py").unlink()
    assert command(f"evaluate run later.npy {layout}") == 0
    assert "ridge" in read("run/scores.json")
    (tmp_path / "frames.npy").unlink()
    capsys.readouterr()
    assert command(f"evaluate run later.npy {layout}") == 0
    assert "ridge" not in read("run/scores.json") and "no ridge" in capsys.readouterr().err


def test_a_transformer_is_scored_on_another_layout(no_pictures):
    assert command("train wave.h5 -o run --encoder transformer --sensor-stride 4", *QUICK) == 0
    assert command("evaluate run --sensor-stride 2") == 0
    trained, denser = read("run/metrics.json")["test"], read("run/scores.json")
    assert denser["model"]["epsilon"] < 0.7 * trained["model"]["epsilon"]


def test_a_diverging_run_exits_with_1(no_pictures, capsys):
    assert command("train wave.h5 --learning-rate 1e6", *QUICK) == 1
    assert "diverged in epoch 1" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("generate wave", "wave.h5 exists"),
        ("generate wave -o . --overwrite", "is a folder"),
        ("generate basin --resolution 20000", "the limit is 16"),
        ("train wave.h5 --method fno-star --learn c", "leave out --learn"),
        ("train wave.h5 --method fno --state-labels 1", "fno has no encoder"),
        ("train wave.h5 --irregular 5 --sensor-stride 2", "leave out --sensor-stride"),
        ("train wave.h5 --method pino-star", "takes the sensors for its grid"),
        ("train", "name the data"),
        ("train absent.h5", "absent.h5"),
        ("train wave.h5 --dt 0.1", "leave out --dt"),
        ("train wave.h5 --method fno --gamma 1", "no setting 'gamma'"),
        ("train wave.h5 --labelled 7", "there are 6"),
        ("train wave.h5 --learn nu", "no coefficient 'nu'"),
        ("train wave.h5 --config wave.h5", "not TOML"),
        ("train wave.h5 --config bad.toml", "bad.toml: there is no setting 'epoch'; did you"),
        ("train wave.h5 --multipliers 1,a", "--multipliers must be"),
        ("train wave.h5 --method pinn", "unknown method"),
        ("reproduce rplpo --methods fno pinn", "unknown method"),
        ("evaluate absent", "absent"),
    ],
)
def test_bad_input_gets_one_line(text, message, tmp_path, capsys):
    (tmp_path / "bad.toml").write_text("epoch = 3")
    assert command(text) == 2
    error = capsys.readouterr().err
    assert message in error and error.count("\n") == 1
    assert not (tmp_path / "runs").exists()


def test_reproduce_averages_seeds_and_does_not_train_twice(no_pictures, monkeypatch):
    small = SETTINGS["fno"].PRESETS["small"]
    monkeypatch.setitem(small, "width", TINY["width"])
    monkeypatch.setattr(reproduce, "generate", lambda _: Dataset.load("wave.h5"))
    text = (
        "reproduce rplpo -o table --systems wave --methods fno --preset small --epochs 1 --seeds 2"
    )
    assert command(text) == 0
    runs = [read(f"table/wave-fno-{seed}/metrics.json") for seed in (0, 1)]
    row = read("table/tables.json")["wave"][0]
    assert row["one_step"] == pytest.approx(np.mean([r["test"]["model"]["one_step"] for r in runs]))
    assert row["paper"] == 0.111
    assert command(text) == 0
    assert read("table/wave-fno-0/metrics.json")["epochs"] == runs[0]["epochs"]


USERS = "--axes trajectory,t,field,x,y"
WAVE = "--equation wave --set c=1 --extent 1 --boundary periodic --dt 0.02"


def test_evaluate_never_passes_training_data_off_as_test_data(no_pictures, capsys):
    np.save("frames.npy", wave_states(10).numpy())
    assert command(f"train frames.npy -o run {USERS} {WAVE}", *QUICK, "--device=auto") == 0
    assert command(f"train frames.npy {USERS} {WAVE} --unlabelled-data frames.npy") == 2
    held_out = read("run/metrics.json")["test"]["model"]
    shutil.copy("frames.npy", "copy.npy")
    for text in ("evaluate run", f"evaluate run copy.npy {USERS}"):
        assert command(text) == 0
        assert read("run/scores.json")["model"] == pytest.approx(held_out)
    assert command("evaluate run --trajectories :9") == 2
    np.save("frames.npy", wave_states(10).flip(0).numpy())
    capsys.readouterr()
    assert command("evaluate run") == 2
    assert "not what the run was trained on" in capsys.readouterr().err
    assert command(f"evaluate run frames.npy {USERS}") == 0
    assert "may include frames that the model learned from" in capsys.readouterr().err


def test_another_layout_is_also_tried_on_a_users_frames(no_pictures):
    np.save("frames.npy", wave_states(10).numpy())
    flags = f"{USERS} {WAVE} --encoder transformer --sensor-stride 4"
    assert command(f"train frames.npy -o run {flags}", *QUICK) == 0
    assert command("evaluate run --sensor-stride 2") == 0
    trained, denser = read("run/metrics.json")["test"], read("run/scores.json")
    assert denser["model"]["epsilon"] < 0.7 * trained["model"]["epsilon"]


def test_a_sensor_at_the_far_end_of_a_periodic_axis_is_found_again(no_pictures):
    positions = [[0.1, 0.2], [0.5, 0.7], [1.0, 0.5]]
    readings = rf.Sensors.at(GRID, positions)(wave_states(10)).numpy()
    write_log("log.csv", readings, ["phi", "psi"], 0.02 * np.arange(8), positions)
    assert command(f"train log.csv -o run --shape 12 {WAVE}", *QUICK, "--device=auto") == 0
    assert command("evaluate run") == 0
    trained = read("run/metrics.json")["test"]["model"]
    assert read("run/scores.json")["model"] == pytest.approx(trained)


def test_a_source_as_release_0_2_recorded_it_is_read_again(no_pictures, tmp_path):
    write_log(
        "log.csv",
        wave_readings(10).numpy(),
        ["a", "b"],
        0.02 * np.arange(8),
        SENSORS.positions.tolist(),
    )
    flags = f"--columns phi=b,psi=a --fields psi,phi --frames 1: --shape 12 {WAVE} --device auto"
    assert command("train log.csv -o run", *QUICK, *flags.split()) == 0
    metrics = read("run/metrics.json")
    metrics["source"] |= {"columns": ["phi=b,psi=a"], "fields": "psi,phi"}
    (tmp_path / "run" / "metrics.json").write_text(json.dumps(metrics))
    assert evaluate.evaluate_run("run")["model"] == pytest.approx(metrics["test"]["model"])


def test_flags_toml_and_python_say_the_same(no_pictures, tmp_path):
    np.save("frames.npy", wave_states(10).numpy())
    (tmp_path / "run.toml").write_text(
        """
        data = "frames.npy"
        axes = ["trajectory", "t", "field", "x", "y"]
        trajectories = ":9"
        equation = "wave"
        set = ["c=2"]
        extent = [1, 2]
        origin = -0.5
        dt = 0.02
        boundary = { x = "periodic", y = "wall/dirichlet:5" }
        substeps = 2
        """
    )
    flags = (
        f"frames.npy {USERS} --trajectories :9 --equation wave --set c=1 --extent 1x2 "
        "--origin -0.5 -0.5 --dt 0.02 --boundary x=periodic,y=wall/dirichlet:5 --substeps 2"
    )
    assert command(f"train {flags} -o typed", *QUICK) == 0
    run = train_on_file(
        config="run.toml", set={"c": 1}, backend="torch", progress=False, algorithm="paper", **TINY
    )
    assert run.scores == read("typed/metrics.json")["test"]
    assert run.model.solver.grid == rf.load("typed").solver.grid and run.model.solver.substeps == 2


@pytest.mark.parametrize("method", SETTINGS)
def test_every_method_trains_on_the_device_that_is_found(method, no_pictures):
    sizes = "wave.h5 --sensor-stride 2 --backend auto --width 4 --modes 2 --batch-size 2"
    if method == "assimilation":
        sizes = "wave.h5 --sensor-stride 2 --rank 16 --pieces 4 --iterations 4 --lead 1"
        sizes += " --learn c --tuning-frames 8"
    elif method == "ensemble":
        sizes = "wave.h5 --sensor-stride 2 --members 8 --tuning-frames 8"
    elif method == "pino":
        size = SIZE.replace("--resolution 12", "--resolution 16")  # test_pino.py's kernels
        assert command(f"generate basin {size} --frames 3") == 0
        sizes = "basin.h5 --width 4 --modes 2 --batch-size 1"
    elif method != "fno":
        sizes += " --channels 4 --run-length 2"
        sizes += " --lessons 3 --teacher-epochs 1" if method == "rplpo" else " --multipliers 1"
    assert command(f"train {sizes} --method {method} --preset small --epochs 1 -o run") == 0
    assert np.isfinite(list(read("run/scores.json")["model"].values())).all()


@pytest.mark.parametrize("method", ["assimilation", "rplpo"])
def test_a_mistyped_shape_is_refused_before_anything_is_put_on_it(method, capsys):
    np.save("log.npy", wave_readings().numpy())
    flags = f"--axes trajectory,t,field,sensor --sensor-stride 2 --shape 30000x30000 {WAVE}"
    assert command(f"train log.npy {flags} --method {method}") == 2
    assert "GiB on 30000 × 30000 cells" in capsys.readouterr().err


def test_memory_that_runs_out_all_the_same_gets_one_line(monkeypatch, capsys):
    monkeypatch.setattr(Stepper, "__call__", lambda *_: torch.empty(2**60, dtype=torch.uint8))
    assert command("train wave.h5", *QUICK) == 2
    assert capsys.readouterr().err.startswith("rplpo-fast train: out of memory")


def test_a_file_that_another_command_is_making_is_left_to_it(capsys):
    with claimed(Path("new.h5")):
        assert command(f"generate wave {SIZE} -o new.h5") == 2
    assert "another process" in capsys.readouterr().err


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_command_says_how_to_go_on(number, monkeypatch, capsys, request):
    request.addfinalizer(partial(signal.signal, number, signal.getsignal(number)))
    signal.signal(number, signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL)
    monkeypatch.setattr(Stepper, "__call__", lambda *_: signal.raise_signal(number))
    assert command("train wave.h5", *QUICK) == 130
    assert "--resume" in capsys.readouterr().err
