import numpy as np
import pandas
import pytest
import torch
import xarray
from PIL import Image

import rplpo_fast as rf
from rplpo_fast.cli import main
from rplpo_fast.workflows.scenario import prepare
from rplpo_fast.workflows.simulation_settings import Simulate
from rplpo_fast.workflows.values import series_in

X, Y = 100 + 2 * (np.arange(10) + 0.5), 50 + 2 * (np.arange(6) + 0.5)
BED = np.add.outer(0.1 * (X - 115), 0.02 * (Y - 50))  # a beach
TIDE = "--boundary x=h=dirichlet:tide.csv+qx=outflow+qy=outflow/wall,y=wall --datum 0"
BEACH = "--bed bed.asc --level 0 --boundary wall --duration 0.2 --dt 0.1"


def write_grid(path, values):
    header = "ncols 10\nnrows 6\nxllcorner 100\nyllcorner 50\ncellsize 2\nNODATA_value -9999"
    np.savetxt(path, values.T[::-1], header=header, comments="")


@pytest.fixture
def simulate(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_grid("bed.asc", BED)
    (tmp_path / "tide.csv").write_text("time,level\n0,0\n0.5,0.2\n1.2,0.1\n")
    (tmp_path / "gauges.csv").write_text("sensor,x,y\n=pier,103,53\n$buoy{$,106,56\n")

    def run(words, status=0):
        assert main(["simulate", *words.split(), "--backend=torch", "--no-progress"]) == status
        return "".join(capsys.readouterr())

    return run


def test_a_tide_on_a_surveyed_beach_is_the_solvers(simulate):
    said = simulate(
        f"--bed bed.asc --level 0 {TIDE} --set manning=0.03 --dt 0.06 --every 3 --double "
        "--gauges gauges.csv --plot end.png"
    )
    assert "10 × 6 cells over 20 × 12 from (100, 50); 20 steps of 0.06" in said
    depths = rf.Series([0, 0.5, 1.2], np.subtract.outer([0, 0.2, 0.1], BED[0]))
    sea = {"h": rf.Dirichlet(depths), "qx": "outflow", "qy": "outflow"}
    grid = rf.Grid((10, 6), (20.0, 12.0), {"x": (sea, "wall"), "y": "wall"})
    equation = rf.equations.flood(bed=torch.tensor(BED), manning=0.03)
    start = torch.tensor(np.stack([np.maximum(-BED, 0), 0 * BED, 0 * BED]))[None]
    frames = rf.Solver(equation, grid, 0.06, backend="torch").rollout(start, 20)[0].numpy()
    with xarray.open_dataset("simulation.nc") as run:
        assert np.allclose(run.time, 0.18 * np.arange(7)) and np.allclose(run.x, X)
        assert np.allclose(run.qx.transpose("time", "x", "y"), frames[::3, 1], atol=1e-12)
        assert np.allclose(run.max_depth.T, frames[:, 0].max(0)) and np.allclose(run.bed.T, BED)
    pier = pandas.read_csv("simulation_gauges.csv").query('sensor == "\'=pier"')
    assert np.allclose(pier.level, frames[:, 0, 1, 1] + BED[1, 1]) and pier.level.max() > 0.05
    log = rf.read("simulation_gauges.csv", expect=("h", "qx", "qy"))
    assert log.values.shape == (1, 21, 3, 2) and log.dt == pytest.approx(0.06)
    assert Image.open("end.png").width > 900


def test_a_run_goes_on_from_an_earlier_one_and_fits_its_equation(simulate):
    common = f"{TIDE} --dt 0.1 --double"
    simulate(f"--bed bed.asc --level 0 --set manning=0.3 {common} --duration 0.6 -o whole.nc")
    simulate(f"whole.nc --frame 3 {common} --duration 0.3 -o rest.nc")
    with xarray.open_dataset("whole.nc") as whole, xarray.open_dataset("rest.nc") as rest:
        assert np.allclose(rest.time, whole.time[3:]) and np.allclose(rest.h, whole.h[3:])
    simulate(
        "rest.nc --set manning=0 --bed bed.asc --boundary wall --duration 0.2 --dt 0.1 --double"
    )
    words = "simulation.nc --equation flood --boundary wall --set bed=bed.asc --backend torch"
    assert main(["check", *words.split(), "--tolerance=1e-6"]) == 0


def test_a_run_that_goes_on_needs_its_maps_again(simulate):
    write_grid("rough.asc", 0 * BED + 0.1)
    simulate(f"{BEACH} --set manning=rough.asc -o first.nc")
    rest = "first.nc --boundary wall --duration 0.1 --dt 0.1"
    assert "was run with --set manning=rough.asc" in simulate(rest, status=2)
    simulate(f"{rest} --set manning=rough.asc")


def test_a_run_that_goes_on_needs_its_moving_bed_again(simulate, tmp_path):
    (tmp_path / "rise.csv").write_text("time,bed\n0,-2\n1,-1\n")
    simulate(f"{BEACH} -o first.nc")
    rest = "--boundary wall --duration 0.1 --dt 0.1"
    simulate(f"first.nc {rest} --set bed=rise.csv -o second.nc")
    assert "was run with --set bed=rise.csv" in simulate(f"second.nc {rest}", status=2)


def test_a_surface_with_gaps_is_dry_there_and_an_old_date_stays_one(simulate):
    write_grid("level.asc", np.where(BED < -1.3, 9999, np.where(BED > -0.2, -9999, 0)))
    simulate(f"{BEACH} --level level.asc --missing-value 9999 --t0 1953-01-31T18:00")
    with xarray.open_dataset("simulation.nc") as run:
        assert np.allclose(run.h[0].T, np.where((BED < -1.3) | (BED > -0.2), 0, -BED))
        assert run.time.values[0] == np.datetime64("1953-01-31T18:00")


def test_a_survey_in_feet_keeps_its_gaps_and_its_gauges(simulate):
    write_grid("bed.asc", np.where(BED < -1.3, -999, BED))
    feet = "--units bed=ft,x=ft,y=ft --missing-value -999"
    assert "--gaps" in simulate(f"{BEACH} {feet}", status=2)
    simulate(f"{BEACH} {feet} --gaps 5 --gauges gauges.csv")
    with xarray.open_dataset("simulation.nc") as run:
        assert np.allclose(run.bed.T, np.where(BED < -1.3, 5, 0.3048 * BED))
        assert np.allclose(run.x, 0.3048 * X) and np.allclose(run.sensor_y, [16.1544, 17.0688])
    again = "simulation.nc --boundary wall --duration 0.1 --dt 0.1 --missing-value -999 -o next.nc"
    assert "no gaps" in simulate(f"{again} --set bed=bed.asc {feet}", status=2)
    assert "runs from 101 to 119" in simulate(f"{again} --bed bed.asc --gaps 5", status=2)
    said = simulate(f"{again} --bed bed.asc {feet} --gaps 5")
    assert "to 5," in said and "over 6.096 × 3.6576" in said  # the run is not converted twice


def test_a_stretched_survey_and_an_end_that_is_not_stored_are_told(simulate):
    assert "To cut that window" in simulate(f"{BEACH} --origin 104 52 --extent 12 6", status=2)
    said = simulate(f"{BEACH} --origin 0 0 --extent 12 6 --duration 0.3 --every 2")
    assert "the whole of it is laid over" in said and "0.2 after the start, not 0.3" in said
    said = simulate(f"{BEACH} --origin 104 52 --extent 12 6 --shape 6 3 --every 2 --overwrite")
    assert "laid over" not in said and "after the start" not in said


def test_the_solvers_failure_is_not_put_down_to_the_disk(simulate, monkeypatch):
    def fail(*_, **__):
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr(rf.Solver, "rollout", fail)
    assert "the solver stopped after step 0: CUDA out of memory" in simulate(BEACH, status=2)


def test_a_dated_hydrograph_fills_a_dry_window_of_the_survey(simulate, tmp_path):
    (tmp_path / "inflow.csv").write_text("date,q\n2024-05-06 12:00:00,0\n2024-05-06 12:00:02,0.5\n")
    simulate(
        "--bed bed.asc --origin 104 52 --extent 12 6 --shape 8 4 --dt 1 --plot run.gif "
        "--boundary x=dirichlet:qx=inflow.csv/wall,y=wall --gauges gauges.csv",
        status=2,
    )
    assert not list(tmp_path.glob("*simulation*"))  # a gauge lies outside
    simulate(
        "--bed bed.asc --origin 104 52 --extent 12 6 --shape 8 4 --dt 1 --plot run.gif "
        "--boundary x=dirichlet:qx=inflow.csv/wall,y=wall"
    )
    with xarray.open_dataset("simulation.nc") as run:
        assert run.time.values[-1] == np.datetime64("2024-05-06T12:00:02")
        assert float(run.bed[0, 0]) == pytest.approx(0.1 * -10.25 + 0.02 * 2.75)
        assert 1.5**2 * float(run.h[-1].sum()) == pytest.approx(0.5 * 6, rel=1e-5)
    assert Image.open("run.gif").n_frames == 3


def test_a_rivers_whole_inflow_enters_by_its_channel(simulate):
    river = "--boundary x=wall,y=wall/dirichlet:qy=3 --channel 0.5"
    simulate(f"--bed bed.asc {river} --duration 0.1 --dt 0.1")
    with xarray.open_dataset("simulation.nc") as run:
        assert 4 * float(run.h[-1].sum()) == pytest.approx(0.3, rel=1e-5)
        assert run.h[-1, -1, 0] > run.h[-1, -1, 2] > 0 == run.h[-1, -1, 4:].max()


@pytest.mark.parametrize("points", ["cells", "nodes"])
def test_a_channel_shares_out_the_inflow_and_keeps_the_other_rules(points):
    sides = "x=dirichlet:qx=6/dirichlet:0,y=wall"
    box = {"shape": (8, 5), "extent": (8.0, 4.0), "points": points, "duration": 1.0}
    scenario = prepare(Simulate.create(boundary=sides, channel=1.0, backend="torch", **box))
    (inlet, outlet), _ = scenario.solver.grid.boundary
    assert np.allclose(inlet["qx"].value, 6 / 4) and outlet["h"] == rf.Dirichlet(0)


def test_a_coefficients_series_keeps_its_zeros(tmp_path):
    (path := tmp_path / "log.csv").write_text("time,value\n0,1\n1,0\n2,1\n")
    options = Simulate.create(missing_value=0)
    assert series_in(str(path), "rain", options).knots == [0, 1, 2]
    assert series_in(str(path), "boundary", options).knots == [0, 2]


def test_a_hydrographs_gap_marks_and_whole_discharge_are_noticed(simulate, tmp_path):
    (tmp_path / "inflow.csv").write_text("time,q (cfs)\n0,10\n0.1,-9999\n0.2,10\n")
    river = "--bed bed.asc --boundary x=dirichlet:qx=inflow.csv/wall,y=wall --dt 0.2 --units si"
    assert "q has the value -9999, which looks like a gap" in simulate(river, status=2)
    assert "unless you give --channel" in simulate(f"{river} --missing-value -9999")
    assert "--channel" not in simulate(f"{river} --missing-value -9999 --channel 1 --overwrite")
    with xarray.open_dataset("simulation.nc") as run:
        assert 4 * float(run.h[-1].sum()) == pytest.approx(2 * 0.3048**3, rel=1e-5)


def test_any_equation_runs_in_one_dimension(simulate):
    x = (np.arange(32) + 0.5) / 32
    xarray.Dataset({"u": ("x", np.where(x < 0.25, 1.0, 0.0))}, {"x": x}).to_netcdf("step.nc")
    simulate(
        "step.nc --equation shock_burgers --boundary outflow --duration 0.5 --dt 0.25 --plot u.gif"
    )
    with xarray.open_dataset("simulation.nc") as run:
        assert float(run.u[-1].mean()) == pytest.approx(0.5, abs=1e-5)
    simulate(
        "--shape 16 --extent 8 --level 1 --boundary wall --duration 1 --dt 1 -o a.nc --plot a.png"
    )


def test_cells_without_a_value_need_an_elevation(simulate):
    write_grid("bed.asc", np.where(BED < -1.3, -9999, BED))
    assert "--gaps" in simulate(BEACH, status=2)
    simulate(f"{BEACH} --gaps 5")
    with xarray.open_dataset("simulation.nc") as run:
        assert float(run.bed[0, 0]) == 5 and float(run.max_depth[0, 0]) == 0
    assert "--overwrite" in simulate(f"{BEACH} --gaps 5", status=2)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--duration 1", "--shape, --extent and --boundary"),
        ("--bed bed.asc --duration 1", "give --boundary"),
        ("--bed bed.asc --boundary wall", "give --duration"),
        (f"--bed bed.asc {TIDE} --duration 5", "run from 0 to 1.2"),
        (f"{BEACH} --dt 0", "times --dt"),
        (f"{BEACH} --dt 1e-9", "times --dt"),
        (f"{BEACH} --dt 1e-7 --shape 2000 2000", "give --every"),
        (f"{BEACH} --origin 0 0 --shape 4 4", "does not cover"),
        (f"{BEACH} --equation euler", "has no bed"),
        (f"{BEACH} --datum 2", "leave out --datum"),
        (f"--bed bed.asc {TIDE} --channel 1", "leave out --channel"),
        (f"{BEACH} --shape 4 4 4", "--shape takes one number"),
        (f"{BEACH} --units h=ft", "--units names h"),
        (f"{BEACH} -o run.csv", ".nc"),
        (f"{BEACH} --plot run.avi", ".gif"),
        ("bed.asc --fields h --boundary wall --duration 1", "--level"),
        ("--equation euler --shape 8 --extent 1 --boundary wall --duration 1", "rho, energy"),
        ("--bed bed.asc --level 0 --boundary wall --duration 1e7", "cannot be stepped"),
    ],
)
def test_mistakes_are_named_and_leave_no_file(simulate, tmp_path, words, message):
    assert message in simulate(words, status=2)
    assert not list(tmp_path.glob("*.nc"))
