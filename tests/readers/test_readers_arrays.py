import os
import sys

import h5py
import numpy as np
import pytest
import scipy.io
import torch
import xarray
from user_files import WITHOUT_COORDINATES, WRITERS

from rplpo_fast.readers import read, read_field

FRAMES = np.random.default_rng(0).normal(size=(4, 5, 3, 6, 7)).astype(np.float32)
NAMES = ["h", "qx", "qy"]
T, X, Y = (1 + 0.1 * np.arange(5)).astype(np.float32), 0.5 * np.arange(6), 2.0 * np.arange(7) - 3
each_format = pytest.mark.parametrize("name", WRITERS)


def save(path):
    return WRITERS[path.name](path, FRAMES, NAMES, T, X, Y)


def refusal(path, **arguments):
    with pytest.raises(ValueError) as caught:
        read(path, **arguments)
    message = str(caught.value)
    assert message.startswith(f"{path}: ") and "\n" not in message
    return message


@each_format
def test_every_format_gives_the_same_frames(tmp_path, name):
    recording = read(tmp_path / name, expect=NAMES, **save(tmp_path / name))
    np.testing.assert_array_equal(recording.values, FRAMES)
    assert recording.fields == tuple(NAMES)
    if name in WITHOUT_COORDINATES:
        assert recording.dt is None and recording.coordinates == (None, None)
    else:
        assert recording.dt == pytest.approx(0.1, rel=1e-6)
        assert [points.tolist() for points in recording.coordinates] == [X.tolist(), Y.tolist()]


@each_format
def test_a_part_is_read_and_dt_overrides_the_file(tmp_path, name):
    part = {"trajectories": slice(1, None, 2), "frames": slice(-4, None, 2)}
    recording = read(tmp_path / name, dt=0.25, **part, **save(tmp_path / name))
    np.testing.assert_array_equal(recording.values, FRAMES[1::2, -4::2])
    assert (recording.dt, recording.available) == (0.5, (4, 5))


@each_format
@pytest.mark.parametrize("damage", ["empty", "half", "end", "mislabelled"])
def test_a_damaged_file_gets_one_line(tmp_path, name, damage):
    path = tmp_path / name
    arguments = save(path)
    content = path.read_bytes()
    damaged = {"empty": b"", "half": content[: len(content) // 2], "end": content[:-20]}
    path.write_bytes(damaged.get(damage, b"time,x,h\n0,1,2\n" * 20))
    assert any(
        cause in refusal(path, **arguments) for cause in ("empty", "damaged", "plain tensors")
    )


def test_only_the_chosen_trajectories_are_touched(tmp_path):
    path = tmp_path / "pdebench.h5"
    save(path)
    with h5py.File(path, "a") as file:
        del file["0003/data"]
    np.testing.assert_array_equal(read(path, trajectories=slice(3)).values, FRAMES[:3])
    assert "0003/data" in refusal(path)


def test_a_sample_is_spread_over_the_file_and_keeps_a_pair(tmp_path):
    path = tmp_path / "pdebench.h5"
    save(path)
    np.testing.assert_array_equal(read(path, sample=FRAMES[:2].size).values, FRAMES[::2])
    np.testing.assert_array_equal(read(path, sample=1).values, FRAMES[:1, :2])


def test_a_huge_array_is_refused_before_it_is_read(tmp_path):
    with h5py.File(tmp_path / "huge.h5", "w") as file:
        file.create_dataset("u", (10**4, 10**4, 10**4), "f4", chunks=True)
    assert "--trajectories" in refusal(tmp_path / "huge.h5", axes="batch,t,x")


@pytest.mark.parametrize(
    ("name", "config", "width"),
    [("a.h5", "", 7), ("a.h5", "name: 2D_diff-react", 6), ("2D_diff-react_NA_NA.h5", "", 6)],
)
def test_pdebench_diffusion_reaction_has_y_first(tmp_path, name, config, width):
    frames = FRAMES[0, ..., :width]
    with h5py.File(tmp_path / name, "w") as file:
        file["0000/data"] = frames.transpose(0, 3, 2, 1)
        file["0000/grid/t"], file["0000/grid/x"], file["0000/grid/y"] = T, X, Y[:width]
        file["0000"].attrs["config"] = config
    np.testing.assert_array_equal(read(tmp_path / name).values[0], frames)


def test_axes_override_pdebench_s_own(tmp_path):
    save(tmp_path / "pdebench.h5")
    values = read(tmp_path / "pdebench.h5", axes="t,y,x,field").values
    np.testing.assert_array_equal(values.mT, FRAMES)


@pytest.mark.parametrize("axes", ["batch,t,x,y", "batch,t,x,y,field"])
def test_scalars_and_vectors_share_one_axes_flag(tmp_path, axes):
    path = tmp_path / "well.hdf5"
    np.testing.assert_array_equal(read(path, axes=axes, **save(path)).values, FRAMES)


def test_axes_follow_from_lengths_only_if_those_differ(tmp_path):
    path = tmp_path / "u.mat"
    scipy.io.savemat(path, {"usol": FRAMES[0, :, 0, :, 0].T, "t": T, "x": X})
    np.testing.assert_array_equal(read(path).values[0, :, 0], FRAMES[0, :, 0, :, 0])
    scipy.io.savemat(path, {"usol": np.eye(5), "t": T, "x": X[:5]})
    assert "(5, 5)" in refusal(path) and "--axes" in refusal(path)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({}, "name the fields, in order, with --variable"),
        ({"variables": "depth"}, r"no single variable 'depth'; it holds h (4, 5, 6, 7)"),
        ({"variables": "h"}, "--axes"),
        ({"variables": "h", "axes": "t,x,y"}, "h has 4 axes"),
        ({"variables": "h", "axes": "t,x,x,y"}, "each axis once"),
        ({"variables": "h", "axes": "b,t,x,y", "frames": slice(9, 12)}, "5 frames"),
        ({"variables": "h", "axes": "b,t,x,y", "fields": ["a", "b"]}, "1 field (h)"),
        ({"variables": "h", "axes": "b,t,x,y", "expect": ["u", "v"]}, "--fields"),
        ({"variables": NAMES, "axes": "b,t,x,y", "expect": ["u", "v", "h"]}, "--fields"),
    ],
)
def test_a_refusal_names_the_flag_that_settles_it(tmp_path, arguments, cause):
    save(tmp_path / "arrays.npz")
    assert cause in refusal(tmp_path / "arrays.npz", **arguments)


def test_fields_are_matched_by_name_and_absent_ones_are_nan(tmp_path):
    save(tmp_path / "maps.nc")
    values = read(tmp_path / "maps.nc", expect=["qy", "salt", "h"]).values
    np.testing.assert_array_equal(values[:, :, [0, 2]], FRAMES[:, :, [2, 0]])
    assert values[:, :, 1].isnan().all()
    save(tmp_path / "pdebench.h5")
    values = read(tmp_path / "pdebench.h5", fields=["v", "_", "u"], expect=["u", "v"]).values
    np.testing.assert_array_equal(values, FRAMES[:, :, [2, 0]])


def test_uneven_times_name_the_frame(tmp_path):
    np.savez(tmp_path / "u.npz", u=np.ones((5, 6)), t=[0, 1, 2, 3.5, 4.5], x=X)
    assert "frame 3 is at 3.5" in refusal(tmp_path / "u.npz")
    assert read(tmp_path / "u.npz", frames=slice(3)).dt == 1


def test_stations_in_netcdf_have_positions_dates_and_gaps(tmp_path):
    times = np.datetime64("2024-03-01") + np.arange(3) * np.timedelta64(10, "m")
    depth = np.array([[1, 2, -9999.0], [4, np.nan, 6]])
    places = {"time": times, "x": ("station", [1.5, 2.5]), "y": ("station", [3.0, 0.5])}
    xarray.Dataset({"h": (("station", "time"), depth)}, places).to_netcdf(tmp_path / "s.nc")
    recording = read(tmp_path / "s.nc", missing=-9999)
    np.testing.assert_array_equal(recording.values[0, :, 0], [[1, 4], [2, np.nan], [np.nan, 6]])
    assert recording.positions.tolist() == [[1.5, 3.0], [2.5, 0.5]]
    assert recording.at_sensors and recording.dt == 600 and recording.start[0] == times[0]


def test_a_coefficient_field_is_turned_like_the_frames(tmp_path):
    save(tmp_path / "maps.nc")
    np.testing.assert_array_equal(read_field(tmp_path / "maps.nc", "qx").values, FRAMES[:, :, 1])


class Trap:
    def __init__(self, folder):
        self.folder = str(folder)

    def __reduce__(self):
        return os.mkdir, (self.folder,)


@pytest.mark.parametrize("name", ["trap.pt", "trap.npy", "trap.npz"])
def test_reading_runs_no_code(tmp_path, name):
    path, trap = tmp_path / name, Trap(tmp_path / "sprung")
    if path.suffix == ".pt":
        torch.save(trap, path)
    else:
        (np.save if path.suffix == ".npy" else np.savez)(path, np.array([[trap, trap]] * 2))
    refusal(path, axes="t,x")
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize(("name", "library"), [("a.nc", "netCDF4"), ("a.csv", "pandas")])
def test_a_missing_library_says_how_to_install_it(tmp_path, monkeypatch, name, library):
    (tmp_path / name).write_text("t,x,h")
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(ImportError, match=r"pip install 'rplpo_fast\[files\]'"):
        read(tmp_path / name)
