"""The commands on a rod whose end follows a dated series, stored on nodes."""

import numpy as np
import pandas
import pytest
import torch
import xarray
from scipy.integrate import solve_ivp

import rplpo_fast as rf
from rplpo_fast.cli import main

X, FRAMES, STEP = np.linspace(0, 2, 13), 60, 600.0
KNOTS = 3 * STEP * np.arange(30)
AIR = np.random.default_rng(0).normal(size=len(KNOTS))
NOON = np.datetime64("2024-05-06T12:00")
ROD = "--equation advection_diffusion --set nu=2e-5 --order 2 --backend torch"
ENDS = "--boundary dirichlet:{}/wall"
QUICK = "--method assimilation --epochs 1 --rank 8 --pieces 8 --iterations 6 --history 2"


def dates(seconds):
    return NOON + seconds.astype("timedelta64[s]")


@pytest.fixture(scope="module")
def truth():
    """(time, x), for 20 frames beyond the files."""

    def tendency(t, u):
        return 2e-5 * np.diff(np.r_[np.interp(t, KNOTS, AIR), u, u[-2]], 2) / X[1] ** 2

    times = STEP * np.arange(FRAMES + 20)
    inside = solve_ivp(tendency, times[[0, -1]], np.cos(X[1:]), t_eval=times, rtol=1e-7).y.T
    return np.c_[np.interp(times, KNOTS, AIR), inside]


@pytest.fixture(scope="module")
def folder(tmp_path_factory, truth):
    folder, times = tmp_path_factory.mktemp("rod"), dates(STEP * np.arange(FRAMES))
    air = pandas.DataFrame({"date": dates(KNOTS), "air": AIR})
    air[:21].to_csv(folder / "air.csv", index=False)
    air[15:].to_csv(folder / "next.csv", index=False)
    pandas.DataFrame({"t (min)": KNOTS / 60, "air": AIR}).to_csv(folder / "plain.csv", index=False)
    frames = {"u": (("time", "x"), truth[:FRAMES])}
    xarray.Dataset(frames, {"time": times, "x": X}).to_netcdf(folder / "rod.nc")
    log = pandas.DataFrame({"date": times} | {f"G{i}": truth[:FRAMES, i] for i in (1, 3, 6, 12)})
    log.to_csv(folder / "log.csv", index=False)
    places = {"sensor": list(log)[1:], "x": X[[1, 3, 6, 12]]}
    pandas.DataFrame(places).to_csv(folder / "places.csv", index=False)
    np.save(folder / "rod.npy", truth[:FRAMES])
    return folder


@pytest.fixture
def command(folder, monkeypatch, capsys):
    monkeypatch.chdir(folder)

    def run(*words):
        return main(" ".join(words).split()), "".join(capsys.readouterr())

    return run


def test_check_matches_dates_and_tells_nodes_by_the_extent(command):
    flags = f"check rod.nc {ROD} {ENDS.format('air.csv')} --tolerance 0.02"
    status, out = command(flags, "--extent 2 --frames 31:")
    assert status == 0 and "13 nodes over 2" in out
    status, out = command(flags)
    assert status == 1 and 'use points="nodes", with extent=2 and origin=0' in out
    assert command(flags, "--points nodes")[0] == 0


def test_t0_puts_a_file_on_a_series_clock(command):
    in_minutes = f"check rod.nc {ROD} {ENDS.format('plain.csv')} --extent 2 --frames 7::1"
    assert "--units si" in command(in_minutes)[1]
    assert "covers the times 0 to 52200" in command(in_minutes, "--units si")[1]
    assert command(in_minutes, "--units si --t0 0")[0] == 0
    bare = f"check rod.npy --axes t,x --dt 600 --extent 2 --points nodes {ROD} --frames 7:40"
    assert command(bare, ENDS.format("air.csv"), "--t0 2024-05-06T14:00+02:00")[0] == 0
    assert "add -600 to t0" in command(bare, ENDS.format("air.csv"), "--t0 2024-05-06T12:10")[1]
    assert "--t0 takes" in command(bare, ENDS.format("air.csv"), "--t0 noon")[1]


def test_a_log_is_forecast_under_the_next_series(command, truth):
    log, grid = "log.csv --fields u --positions places.csv", "--shape 13 --extent 2 --points nodes"
    assert command("train", log, "-o run", grid, ROD, ENDS.format("air.csv"), QUICK)[0] == 0
    status, out = command("predict run", log)
    assert (
        status == 2
        and "(2024-05-06 12:00:00 to 2024-05-06 22:00:00)" in out
        and "--boundary" in out
    )
    assert command("predict run", log, "--steps 20", ENDS.format("next.csv"))[0] == 0
    with xarray.open_dataset("forecast.nc") as forecast:
        assert forecast.time[0, 1] == dates(np.array(STEP * FRAMES))
        np.testing.assert_allclose(forecast.x, X)
        np.testing.assert_allclose(forecast.u[0, -1], truth[-1], atol=0.03)
    assert command("evaluate run")[0] == 0
    assert "may differ only" in command("predict run", log, "--boundary wall --overwrite")[1]


def test_a_file_without_times_needs_t0_to_be_forecast(command, truth):
    data = "rod.npy --axes t,x --dt 600 --units si"
    physics = f"--extent 2 --points nodes {ROD} {ENDS.format('plain.csv')} --sensor-stride 2"
    assert command("train", data, "-o bare", physics, QUICK)[0] == 0
    assert "--t0" in command("predict bare", data, "-o bare.nc")[1]
    assert command("predict bare", data, "-o bare.nc --t0 1970-01-01 --steps 20")[0] == 0
    with xarray.open_dataset("bare.nc") as forecast:
        assert forecast.time[0, 0] == np.datetime64("1970-01-01T09:50")
        np.testing.assert_allclose(forecast.u[0, -1], truth[-1], atol=0.03)


def test_a_driven_data_set_describes_itself(command, truth):
    grid = rf.Grid(13, 2.0, {"x": (rf.Dirichlet(rf.Series(KNOTS, AIR)), "wall")}, points="nodes")
    solver = rf.Solver(rf.equations.advection_diffusion(nu=2e-5), grid, STEP, order=2)
    pieces = torch.tensor(truth).float().view(4, 20, 1, 13)
    t0 = 20 * STEP * torch.arange(4.0)
    splits = {
        "train": {"states": pieces[:2], "t0": t0[:2]},
        "test": {"states": pieces[2:], "t0": t0[2:]},
    }
    rf.Dataset(solver, splits).save("rod.h5")
    assert command("check rod.h5 --backend torch --trajectories 1 --frames 4:")[0] == 0
    assert command("train rod.h5 -o set --backend torch --sensor-stride 2", QUICK)[0] == 0
    scores = pandas.read_json("set/scores.json")
    assert scores["model"]["step_10"] < 0.05


def test_a_coefficient_follows_a_column_with_gaps(command):
    t = np.arange(6.0)
    np.save("pond.npy", np.tile(t[:, None] ** 2 / 200, 8))
    pandas.DataFrame({"t": [0, 2, 5], "sun": 1, "rain": [0, None, 5]}).to_csv(
        "sky.csv", index=False
    )
    with open("pond.py", "w") as file:
        file.write("import rplpo_fast as rf\npond = rf.equation(lambda h, *, rain: rain)")
    flags = "check pond.npy --axes t,x --dt 1 --extent 1 --boundary wall --backend torch"
    flags += " --equation pond.py:pond --set rain=sky.csv:rain"
    assert "multiply rain by 0.01" in command(flags)[1]
    assert command(flags, "--units rain=cm/s")[0] == 0


def test_steady_states_with_a_coefficient_for_each(command):
    a = np.array([1.0, 4.0])[:, None] + 0 * X
    np.savez("darcy.npz", p=X * (2 - X) / 2 / a, a=a)
    flags = "check darcy.npz --variable p --axes sample,x --equation darcy --extent 2"
    flags += " --set permeability=darcy.npz:a --boundary dirichlet:0 --backend torch"
    assert "--steady" in command(flags)[1]
    assert 'points="nodes"' in command(flags, "--steady --plot steady.png")[1]
    assert command(flags, "--steady --points nodes")[0] == 0


def test_spectral_steps_on_a_file_that_repeats_its_end(command):
    x, t = np.linspace(0, 2 * np.pi, 17), 0.1 * np.arange(4)[:, None]
    wave = np.exp(-0.1 * 16 * t) * np.sin(4 * x + 1)
    xarray.Dataset({"u": (("t", "x"), wave)}, {"t": t[:, 0], "x": x}).to_netcdf("ring.nc")
    flags = "check ring.nc --equation advection_diffusion --set nu=0.1 --boundary periodic"
    flags += " --backend torch --scheme etdrk2 --order spectral --tolerance 1e-9 --dealias"
    status, out = command(flags, "2/3")
    assert status == 0 and "16 cells over 6.28319" in out
    assert "--dealias takes" in command(flags, "2/0")[1]


def test_an_equation_for_any_axes_takes_one(command):
    lake = {"h": (("t", "x"), np.ones((2, 13))), "qx": (("t", "x"), np.zeros((2, 13)))}
    xarray.Dataset(lake, {"t": [0, 0.1], "x": X}).to_netcdf("lake.nc")
    flags = "--equation flood --boundary incoming:0:still=1/wall --extent 2 --backend torch"
    assert command("check lake.nc", flags)[0] == 0
