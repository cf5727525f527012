"""Reading users' files, beside each format's own library; `check` on a large file; the import."""

import subprocess
import sys
import time

import h5py
import numpy as np
import pandas
import pytest
import scipy.io
import torch
import xarray

import rplpo_fast as rf

SHAPE = (32, 32, 128, 128)  # trajectory, t, x, y: 64 MB of float32
AXES = {"axes": "trajectory,t,x,y"}


def save_groups(path, frames, trajectories):
    """PDEBench's layout. `frames` is one trajectory, (t, x, y)."""
    with h5py.File(path, "w") as file:
        for index in range(trajectories):
            group = file.create_group(f"{index:04d}")
            group["data"] = frames[..., None]
            for name, size in zip("txy", frames.shape, strict=True):
                group[f"grid/{name}"] = np.arange(size) / (100 if name == "t" else size)


def hdf5(path, values):
    def library():
        with h5py.File(path) as file:
            return file["u"][()]

    with h5py.File(path, "w") as file:
        file["u"] = values
    return library, AXES


def pdebench(path, values):
    def library():
        stack = np.empty((*SHAPE, 1), np.float32)
        with h5py.File(path) as file:
            for target, name in zip(stack, file, strict=True):
                file[f"{name}/data"].read_direct(target)
        return stack

    save_groups(path, values[0], len(values))
    return library, {}


def npy(path, values):
    np.save(path, values)
    return lambda: np.load(path), AXES


def npz(path, values):
    np.savez(path, u=values)
    return lambda: np.load(path)["u"], AXES


def tensor(path, values):
    torch.save(torch.from_numpy(values), path)
    return lambda: torch.load(path, weights_only=True), AXES


def matlab(path, values):
    scipy.io.savemat(path, {"u": values})
    return lambda: scipy.io.loadmat(path), AXES


def netcdf(path, values):
    xarray.Dataset({"u": (("run", "time", "x", "y"), values)}).to_netcdf(path)
    return lambda: xarray.load_dataset(path), {}


@pytest.mark.parametrize(
    ("save", "suffix"),
    [
        pytest.param(save, suffix, id=save.__name__)
        for save, suffix in [
            (hdf5, ".h5"),
            (pdebench, ".h5"),
            (npy, ".npy"),
            (npz, ".npz"),
            (tensor, ".pt"),
            (matlab, ".mat"),
            (netcdf, ".nc"),
        ]
    ],
)
def test_read(compare, tmp_path, save, suffix):
    path = tmp_path / f"frames{suffix}"
    library, arguments = save(path, np.random.default_rng(0).random(SHAPE, np.float32))
    compare(lambda: rf.read(path, **arguments), {"library": library}, limits={"library": 1.5})


@pytest.mark.parametrize("rows", ["in order", "shuffled"])
def test_read_million_row_log(compare, keep, tmp_path, rows):
    generator = np.random.default_rng(0)
    index = np.arange(10**6) if rows == "in order" else generator.permutation(10**6)
    frame, sensor = np.divmod(index, 50)
    x, y = generator.uniform(0, 10, (2, 50)).round(3)[:, sensor]
    readings = dict(zip("uvh", generator.normal(size=(3, 10**6)).round(5), strict=True))
    names = np.char.add("G", sensor.astype(str))
    path = tmp_path / "log.csv"
    columns = {"time": frame / 20, "sensor": names, "x": x, "y": y, **readings}
    pandas.DataFrame(columns).to_csv(path, index=False)
    start = time.perf_counter()
    rf.read(path)
    keep("seconds", time.perf_counter() - start, at_most=3)
    table = {"index": "time", "columns": "sensor", "values": list(readings)}
    peers = {
        "read_csv": lambda: pandas.read_csv(path),
        "read_csv and pivot": lambda: pandas.read_csv(path).pivot(**table),
    }
    compare(lambda: rf.read(path), peers, limits=dict.fromkeys(peers, 1.5))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("nu", [0.01, 0.0], ids=["fits", "looks for the cause"])
def test_check_on_two_gigabytes(record, tmp_path, nu):
    grid = rf.Grid((128, 128), 1.0, "periodic")
    x, y = torch.meshgrid(*grid.coordinates(), indexing="ij")
    start = (0.1 * torch.sin(2 * torch.pi * (x + 2 * y))).float()[None, None]
    frames = rf.Solver(rf.equations.burgers(nu=0.01), grid, 0.01).rollout(start, 99)
    path = tmp_path / "large.h5"
    save_groups(path, frames[0, :, 0].numpy(), 330)
    flags = ["check", path, "--equation=burgers", f"--set=nu={nu}", "--boundary=periodic"]
    script = (
        "import re, sys; from rplpo_fast.cli import main; status = main(sys.argv[1:]);"
        r"print(status, re.search(r'VmHWM:\s*(\d+)', open('/proc/self/status').read())[1])"
    )
    try:
        assert path.stat().st_size > 2**31
        output = subprocess.check_output([sys.executable, "-c", script, *flags], text=True)
    finally:
        path.unlink()
    status, kilobytes = map(int, output.split()[-2:])
    assert status == (0 if nu else 1)
    record("peak GB of the process", kilobytes * 1024 / 1e9, at_most=1)


def test_import(record):
    script = (
        "import time, torch; start = time.perf_counter(); import rplpo_fast as rf; rf.PDELoss;"
        "print(time.perf_counter() - start)"
    )
    seconds = [float(subprocess.check_output([sys.executable, "-c", script])) for _ in range(3)]
    record("seconds after torch's", sorted(seconds)[1], at_most=0.3)
