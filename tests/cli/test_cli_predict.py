"""From a user's files through `train` and `evaluate` to `predict`."""

import csv

import numpy as np
import pandas
import pytest
import torch
import xarray
from training_cases import disk_with_room_for
from user_files import WITHOUT_COORDINATES, WRITERS, as_flags, write_log

import rplpo_fast as rf
from rplpo_fast.cli import main

NAMES = ["h", "qx", "qy"]
GRID = rf.Grid((8, 12), (4.0, 6.0), "wall")
POSITIONS = [[0.4, 1.1], [0.9, 5.2], [2.3, 3.0], [3.6, 0.7]]
TIMES = 10 + 0.05 * np.arange(8)
PHYSICS = "--equation shallow_water --set g=9.81 --boundary wall --order 2 --backend torch"
QUICK = (
    "--algorithm paper --epochs 1 --channels 8 --multipliers 1 --blocks 1 --width 4 --modes 2 "
    "--no-progress"
)


def command(*words):
    return main(" ".join(map(str, words)).split())


@pytest.fixture(scope="module")
def frames():
    start = torch.zeros(3, 3, *GRID.shape)
    start[:, 0] = 2 + 0.05 * torch.rand(3, *GRID.shape, generator=torch.Generator().manual_seed(0))
    solver = rf.Solver(rf.equations.shallow_water(g=9.81), GRID, 0.05, order=2, backend="torch")
    return solver.rollout(start, len(TIMES) - 1)


@pytest.fixture(scope="module")
def depths(frames):
    return rf.Sensors.at(GRID, POSITIONS)(frames)[:, :, :1].numpy()


@pytest.fixture(scope="module")
def run(tmp_path_factory, depths):
    """A model of gauges between the cell centres, which measure only depth."""
    folder = tmp_path_factory.mktemp("gauges")
    write_log(folder / "log.csv", depths, ["depth"], TIMES, POSITIONS)
    flags = "--columns h=depth --shape 8x12 --extent 4,6"
    assert command("train", folder / "log.csv", "-o", folder / "run", flags, PHYSICS, QUICK) == 0
    return folder / "run"


@pytest.fixture(autouse=True)
def log(tmp_path, monkeypatch, depths):
    monkeypatch.chdir(tmp_path)
    write_log("log.csv", depths, ["h"], TIMES, POSITIONS, seed=1)


def history(depths):
    latest = torch.full((len(depths), 4, 3, len(POSITIONS)), torch.nan)
    latest[:, :, :1] = torch.tensor(depths[:, -4:])
    return latest


def test_netcdf_holds_what_the_model_gives_with_coordinates(run, depths):
    assert command("predict", run, "log.csv --steps 3 --plot flow.png") == 0
    written, model = xarray.load_dataset("forecast.nc"), rf.load(run, "auto")  # as predict does
    states, readings = model.rollout(history(depths), 3), model.forecast(history(depths), 3)
    for index, name in enumerate(NAMES):
        assert written[name].dims == ("trajectory", "step", "x", "y")
        np.testing.assert_allclose(written[name], states[:, :, index], atol=1e-6)
    np.testing.assert_allclose(written.h_at_sensors[:, 1:], readings[:, :, 0], atol=1e-6)
    assert np.isfinite(written.qx_at_sensors).all()
    np.testing.assert_allclose(written.time, [TIMES[-1] + 0.05 * np.arange(4)] * 3)
    np.testing.assert_allclose(written.y, GRID.coordinates()[1])
    np.testing.assert_allclose(np.transpose([written.sensor_x, written.sensor_y]), POSITIONS)
    assert written.sensor.values.tolist() == ["G0", "G1", "G2", "G3"]


def test_csv_holds_the_same_and_names_stay_text(run, tmp_path):
    (tmp_path / "log.csv").write_text((tmp_path / "log.csv").read_text().replace("G0", "=1+1"))
    assert command("predict", run, "log.csv --steps 2") == 0
    assert command("predict", run, "log.csv --steps 2 --out next.csv") == 0
    written = xarray.load_dataset("forecast.nc")
    fields = pandas.read_csv("next_fields.csv").set_index(["trajectory", "step", "x", "y"])
    np.testing.assert_allclose(fields.to_xarray().qy, written.qy, atol=1e-7)
    again = rf.read("next.csv", expect=NAMES)
    np.testing.assert_allclose(again.values[:, :, 0], written.h_at_sensors, atol=1e-6)
    assert again.sensor_names[0] == "'=1+1"


def test_dates_a_silent_gauge_and_records_that_end_apart(run, depths):
    start = np.datetime64("2024-03-01T10:00:00.000")
    dates = start + np.arange(8) * np.timedelta64(50, "ms")
    gappy = depths[:2].copy()
    gappy[1, -2:] = np.nan
    write_log("dated.csv", gappy[..., 1:], ["h"], dates, POSITIONS[1:])
    assert command("predict", run, "dated.csv --steps 1") == 0
    written = xarray.load_dataset("forecast.nc")
    assert written.time.values[:, 0].tolist() == dates[[7, 5]].astype("M8[ns]").tolist()
    gappy[..., 0] = np.nan
    expected = rf.load(run, "auto").reconstruct(history(gappy[1:, :6]))
    np.testing.assert_allclose(written.h[1, 0], expected[0, 0], atol=1e-5)


def test_named_gauges_are_placed_by_a_list(run):
    pandas.read_csv("log.csv").drop(columns=["x", "y"]).to_csv("named.csv", index=False)
    with open("gauges.csv", "w", newline="") as file:
        rows = [[f"G{index}", *position] for index, position in enumerate(POSITIONS)]
        csv.writer(file).writerows([["sensor", "x", "y"], *rows[::-1]])
    assert command("predict", run, "named.csv") == 2
    assert command("predict", run, "named.csv --positions gauges.csv --out named.nc") == 0
    assert command("predict", run, "log.csv") == 0
    xarray.testing.assert_equal(*map(xarray.load_dataset, ["named.nc", "forecast.nc"]))


def test_nothing_is_overwritten_unasked(run, tmp_path):
    (tmp_path / "next_fields.csv").write_text("mine")
    assert command("predict", run, "log.csv --out next.csv") == 2
    assert (tmp_path / "next_fields.csv").read_text() == "mine"
    assert command("predict", run, "log.csv --out log.csv --overwrite") == 2
    assert command("predict", run, "log.csv --out next.csv --overwrite") == 0
    before = (run / "model.pt").read_bytes()
    assert command("train log.csv -o", run, "--shape 8,12 --extent 4,6", PHYSICS, QUICK) == 2
    assert (run / "model.pt").read_bytes() == before


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--frames :3", "the model needs 4 frames"),
        ("--frames ::2", "are 0.1 apart, but the model's are 0.05"),
        ("--columns x=y,y=x", "the model has no sensor at"),
        ("--steps -1", "--steps must be"),
        ("--steps 100000000", "--steps must be"),
        ("--out next.xls", ".nc or .csv"),
        ("--equation burgers", "was trained on shallow_water"),
        ("--plot log.csv/flow.png", "log.csv"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_no_file(run, tmp_path, capsys, flags, cause):
    assert command("predict", run, "log.csv", flags) == 2
    error = capsys.readouterr().err
    assert cause in error and error.count("\n") == 1
    assert [path.name for path in tmp_path.iterdir()] == ["log.csv"]


@pytest.mark.parametrize("room", [0, 5000])
@pytest.mark.parametrize("out", ["next.nc", "next.csv"])
def test_a_full_disk_gets_one_line_and_leaves_no_file(run, tmp_path, capsys, out, room):
    with disk_with_room_for(room):
        assert command("predict", run, "log.csv --steps 1 --device cpu --out", out) == 2
    error = capsys.readouterr().err
    assert error.count("could not be written") == error.count("\n") == 1
    assert [path.name for path in tmp_path.iterdir()] == ["log.csv"]


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_of_whole_frames_gives_the_same_forecast(run, frames, tmp_path, name):
    points = [axis.numpy() for axis in GRID.coordinates()]
    flags = as_flags(WRITERS[name](tmp_path / name, frames.numpy(), NAMES, TIMES, *points))
    assert command("predict", run, name, *flags, "--steps 1") == 0
    written, model = xarray.load_dataset("forecast.nc"), rf.load(run, "auto")
    expected = model.rollout(model.sensors(frames[:, -4:]), 1)
    np.testing.assert_allclose(written.h, expected[:, :, 0], atol=1e-6)
    assert written.time[0, 0] == pytest.approx(0.35 if name in WITHOUT_COORDINATES else 10.35)


def test_a_tensor_of_lattice_readings_with_a_users_own_equation(frames, tmp_path):
    (tmp_path / "my_pde.py").write_text(
        "import rplpo_fast as rf\n@rf.equation\ndef heat(h):\n    return 0.1 * rf.laplacian(h)\n"
    )
    torch.save(rf.Sensors.regular(GRID, 4)(frames[:, :, :1]).movedim(2, 0), "readings.pt")
    file = "readings.pt --axes field,trajectory,t,sensor"
    physics = "--equation my_pde.py:heat --shape 8 12 --extent 4 6 --boundary wall --dt 0.05"
    assert command("train", file, physics, "--sensor-stride 4 --backend torch -o run", QUICK) == 0
    assert command("evaluate run", file, "--steps 2 --split train") == 0
    (tmp_path / "my_pde.py").unlink()
    assert command("predict run", file) == 0
    assert xarray.load_dataset("forecast.nc").h_at_sensors.shape == (3, 11, 6)


def test_a_folder_of_stations_with_levels_in_centimetres(run, depths, tmp_path):
    (tmp_path / "stations").mkdir()
    places = pandas.DataFrame(POSITIONS, [f"G{index}" for index in range(4)], ["x", "y"])
    places.to_csv("stations/places.csv", index_label="gauge")
    for name, depth in zip(places.index, depths[0, :, 0].T.astype(float), strict=True):
        times = np.append(TIMES, 10.012)
        levels = 100 * (np.interp(times, TIMES, depth) - 2)
        pandas.DataFrame({"time": times, "Level (cm)": levels}).to_csv(f"stations/{name}.csv")
    flags = "--columns h=level --positions stations/places.csv --resample 0.05 --units si --datum 2"
    assert command("predict", run, "stations", flags, "--out stations.nc") == 0
    assert command("predict", run, "log.csv --trajectories 0") == 0
    xarray.testing.assert_allclose(*map(xarray.load_dataset, ["stations.nc", "forecast.nc"]))
