import numpy as np
import pytest
import scipy.io
import torch
import xarray
from user_files import WITHOUT_COORDINATES, WRITERS, as_flags, write_log

import rplpo_fast as rf
from rplpo_fast.cli import main
from rplpo_fast.workflows import grids
from rplpo_fast.workflows.settings import Domain

NAMES = ["h", "qx", "qy"]
GRID = rf.Grid((12, 10), (6.0, 4.0), {"x": "wall", "y": "periodic"}, origin=(-3.0, 1.0))
X, Y = (points.numpy() for points in GRID.coordinates())
BED = 0.1 * np.cos(X)[:, None] + 0 * Y
OWN_EQUATION = """
import rplpo_fast as rf

@rf.equation
def heat(u, *, kappa):
    return kappa * rf.laplacian(u)
"""


@pytest.fixture(scope="module")
def frames():
    start = torch.zeros(2, 3, *GRID.shape, dtype=torch.float64)
    bumps = np.exp(-(X[:, None] ** 2)) * np.sin(np.pi * Y / 2)
    start[:, 0] = torch.tensor(1 - BED + np.multiply.outer([0.1, 0.2], bumps))
    equation = rf.equations.shallow_water(g=9.81, bed=torch.tensor(BED))
    return rf.Solver(equation, GRID, 0.02, backend="torch").rollout(start, 3).numpy()


@pytest.fixture
def check(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(*words):
        status = main(["check", *" ".join(words).split(), "--backend=torch"])
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def basin(check, tmp_path, frames):
    """Save the frames under a name, and return the flags that check them."""

    def save(name):
        arguments = WRITERS[name](tmp_path / name, frames, NAMES, 0.02 * np.arange(4), X, Y)
        np.save("bed.npy", BED)
        return " ".join(
            [
                name,
                *as_flags(arguments),
                "--equation shallow_water --set g=9.81,bed=bed.npy --boundary x=wall,y=periodic",
                "--extent 6 4 --dt 0.02" * (name in WITHOUT_COORDINATES),
            ]
        )

    return save


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_fits(check, basin, name):
    status, out, _ = check(basin(name), "--tolerance 1e-6")
    assert status == 0 and "dt 0.02, 12 × 10 cells over 6 × 4" in out


def test_a_flag_overrides_the_file_and_the_residual_is_drawn(check, basin, tmp_path):
    status, out, _ = check(basin("maps.nc"), "--dt 0.01 --plot where.png")
    assert status == 1 and "use dt=0.02" in out
    assert (tmp_path / "where.png").read_bytes().startswith(b"\x89PNG")


def test_a_users_own_equation_on_a_matlab_file_with_time_last(check, tmp_path):
    (tmp_path / "my_pde.py").write_text(OWN_EQUATION)
    x, t = np.arange(64) / 4, 0.1 * np.arange(9)
    solution = np.sin(np.pi * x / 4)[:, None] * np.exp(-0.1 * (np.pi / 4) ** 2 * t)
    scipy.io.savemat("heat.mat", {"usol": solution + 0j, "x": x, "t": t})
    flags = "heat.mat --variable usol --axes x,t --equation my_pde.py:heat --set kappa=0.1"
    assert check(flags, "--extent 16 --boundary periodic --dt 0.1")[0] == 0
    assert check(flags, "--extent 16 --boundary periodic --dt 0.05")[0] == 1


def test_coefficients_by_trajectory_follow_the_selection(check, basin):
    flags = basin("pdebench.h5")
    np.save("g.npy", [1.0, 9.81])
    assert check(flags, "--set g=g.npy --trajectories 1")[0] == 0
    assert check(flags, "--set g=g.npy --trajectories 0")[0] == 1


def test_a_mask_leaves_out_cells_without_values(check, basin, frames):
    flags = basin("array.npy") + " --order 2 --scheme euler --tolerance 0.5"
    holed = frames.copy()
    holed[..., 0, 0] = np.nan
    np.save("array.npy", holed)
    np.save("wet.npy", np.isfinite(holed[0, 0, 0]))
    assert check(flags)[0] == 2
    assert check(flags, "--mask wet.npy")[0] == 0


def test_a_generated_data_set_needs_no_flags(check):
    counts = "--train 1 --validation 1 --test 2 --unlabelled 1"
    assert main(f"generate basin -o data.h5 --resolution 24 --frames 3 {counts}".split()) == 0
    assert check("data.h5 --tolerance 0.5")[0] == 0
    assert check("data.h5 --tolerance 0.5 --set g=1")[0] == 1


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--equation nonsense", "--equation must be my_pde.py:name or one of"),
        ("--equation absent.py:heat", "absent.py: there is no such file"),
        ("--equation my_pde.py:cold", "no @rf.equation named 'cold'; it has heat"),
        ("--equation broken.py:heat", "broken.py, line 2: NameError"),
        ("--equation burgers", "it holds 3 fields"),
        ("--fields h,_,_", "it lacks qx, qy"),
        ("--set gravity=1", "no coefficient 'gravity'"),
        ("--set g", "NAME=VALUE"),
        ("--set g=nan", "finite"),
        ("--set g=1O", "1O"),
        ("--extent 1,2,3", "--extent takes one number"),
        ("--shape 8", "its frames are (12, 10)"),
        ("--boundary open", "'open'"),
        ("--boundary dirichlet", "dirichlet:0"),
        ("--dt 0", "positive"),
        ("--frames 2", "at least two frames"),
        ("--frames a:b", "START:STOP:STEP"),
        ("--substeps many", "substeps"),
        ("--plot where.doc", ".png"),
    ],
)
def test_bad_input_gets_one_line_and_status_two(check, basin, tmp_path, flags, cause):
    (tmp_path / "my_pde.py").write_text(OWN_EQUATION)
    (tmp_path / "broken.py").write_text("\nheat = undefined\n")
    status, out, error = check(basin("pdebench.h5"), flags)
    assert (status, out, error.count("\n")) == (2, "", 1) and cause in error


def test_what_the_file_does_not_say_is_asked_for(check, frames):
    np.save("u.npy", frames[0, :, 0])
    flags = "u.npy --equation burgers --set nu=1"
    for flag, value in [("--axes", "t,x,y"), ("--boundary", "wall"), ("--extent", 1), ("--dt", 1)]:
        status, _, error = check(flags)
        assert status == 2 and flag in error
        flags += f" {flag} {value}"
    write_log("log.csv", frames[:, :, :1, 0, :2], ["u"], range(4), [[0, 0], [1, 1]])
    assert "sensor readings" in check("log.csv --equation burgers")[2]


def test_the_grid_has_the_file_s_own_points(basin):
    basin("maps.nc")
    options = Domain(boundary="x=wall,y=periodic")
    assert grids.make_grid(options, rf.read("maps.nc", variables="h")) == GRID


def test_boundaries_by_axis_side_and_field():
    assert grids.parse_boundary("x=outflow/dirichlet:-1.5,y=dirichlet:u=0:v=1") == {
        "x": ("outflow", rf.Dirichlet(-1.5)),
        "y": rf.Dirichlet({"u": 0, "v": 1}),
    }


def test_a_map_of_levels_in_feet_with_its_bed(check, frames):
    def as_map(array, unit):
        axes = ("run", "time", "lat", "lon")[-array.ndim :]
        return axes, array.swapaxes(-1, -2)[..., ::-1, :] / 0.3048, {"units": unit}

    fields = {"h": as_map(frames[:, :, 0] + BED - 1, "ft"), "bed": as_map(BED, "ft")}
    fields |= {name: as_map(frames[:, :, 1 + i], "ft m/s") for i, name in enumerate(NAMES[1:])}
    xarray.Dataset(fields, {"time": 0.02 * np.arange(4), "lat": Y[::-1], "lon": X}).to_netcdf(
        "m.nc"
    )
    flags = "m.nc --equation shallow_water --set bed=m.nc:bed --boundary x=wall,y=periodic"
    for cause, remedy in [("h in ft", "--units si"), ("degrees", "--extent 6 4")]:
        assert cause in check(flags)[2]
        flags += f" {remedy}"
    status, out, _ = check(flags, "--datum 1 --tolerance 1e-4")
    assert status == 0 and "h in m" in out


def test_a_bed_from_an_esri_grid(check, basin):
    header = "ncols 12\nnrows 10\nxllcorner -3\nyllcenter 1\ndx 0.5\ndy 0.4"
    np.savetxt("bed.asc", 100 * BED.T[::-1], header=header, comments="")
    assert check(basin("maps.nc"), "--set bed=bed.asc --units bed=cm --tolerance 1e-6")[0] == 0


def test_every_rule_and_kind_of_value_has_a_spelling(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in").mkdir()
    (tmp_path / "in/sea.csv").write_text("t,level,flow\n0,1,5\n2,,6\n4,3,7\n")
    (tmp_path / "my.py").write_text("def ramp(t, x, y):\n    return t * y\n")
    np.save("profile.npy", [1.0, 2.0, 3.0])
    level, flow = rf.Series([0, 4], [1, 3]), rf.Series([0, 2, 4], [5, 6, 7])
    spellings = {
        "neumann:1e+3/robin:1:0.5:in/sea.csv:flow": (rf.Neumann(1e3), rf.Robin(1, 0.5, flow)),
        "incoming:in/sea.csv:level:still=2/wall": (rf.Incoming(level, still=2), "wall"),
        "neumann:u=in/sea.csv:flow:v=profile.npy": rf.Neumann({"u": flow, "v": [1, 2, 3]}),
        "x=h=dirichlet:in/sea.csv:level+qx=outflow/qx=wall,y=periodic": {
            "x": ({"h": rf.Dirichlet(level), "qx": "outflow"}, {"qx": "wall"}),
            "y": "periodic",
        },
    }
    for text, boundary in spellings.items():
        assert grids.parse_boundary(text) == boundary
    assert grids.parse_boundary("dirichlet:my.py:ramp").value(2, 0, 3) == 6
    for text, cause in {
        "robin:1:2": "robin:A:B:VALUE",
        "incoming:1:still=deep": "still=LEVEL",
        "dirichlet:in/sea.csv": "name one, as in in/sea.csv:level",
        "dirichlet:tide.csv": "neither a number nor a file",
        "dirichlet:my.py": "my.py:NAME",
        "wall/open": "no rule 'wall/open'",
    }.items():
        with pytest.raises(ValueError, match=cause):
            grids.parse_boundary(text)
