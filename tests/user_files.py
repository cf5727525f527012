"""Frames and readings, saved in each of the ways that users have them."""

import csv

import h5py
import numpy as np
import scipy.io
import torch
import xarray


def _pdebench(path, frames, names, t, x, y):
    with h5py.File(path, "w") as file:
        for index, trajectory in enumerate(frames):
            group = file.create_group(f"{index:04d}")
            group["data"] = trajectory.transpose(0, 2, 3, 1)
            group["grid/t"], group["grid/x"], group["grid/y"] = t, x, y
    return {}


def _pdebench_arrays(path, frames, names, t, x, y):
    with h5py.File(path, "w") as file:
        for index, name in enumerate(names):
            file[name] = frames[:, :, index]
        file["t-coordinate"] = np.append(t, 2 * t[-1] - t[-2])
        file["x-coordinate"], file["y-coordinate"] = x, y
    return {"variables": names}


def _well(path, frames, names, t, x, y):
    with h5py.File(path, "w") as file:
        file["t0_fields/height"] = frames[:, :, 0]
        file["t1_fields/flow"] = np.moveaxis(frames[:, :, 1:], 2, -1)
        file["dimensions/time"], file["dimensions/x"], file["dimensions/y"] = t, x, y
        file["dimensions"].attrs["spatial_dims"] = ["x", "y"]
    return {"variables": ["t0_fields/height", "flow"]}


def _netcdf(path, frames, names, t, x, y, **options):
    """As a map is stored: y before x, and from north to south."""
    maps = frames.transpose(2, 0, 1, 4, 3)[..., ::-1, :]
    fields = {n: (("run", "time", "y", "x"), m) for n, m in zip(names, maps, strict=True)}
    xarray.Dataset(fields, {"time": t, "x": x, "y": y[::-1]}).to_netcdf(path, **options)
    return {"variables": names}


def _netcdf_classic(*arguments):
    return _netcdf(*arguments, format="NETCDF3_CLASSIC")


def _matlab(path, frames, names, t, x, y):
    scipy.io.savemat(path, {"u": frames.transpose(0, 2, 3, 4, 1) + 0j, "t": t, "x": x, "y": y})
    return {"axes": "batch,field,x,y,t"}


def _matlab_hdf5(path, frames, names, t, x, y):
    stored = np.zeros(frames.shape, [("real", frames.dtype), ("imag", frames.dtype)])
    stored["real"] = frames
    with h5py.File(path, "w", userblock_size=512) as file:
        file["u"] = stored.transpose(0, 2, 3, 4, 1).T
        file["t"], file["x"], file["y"] = t[None], x[:, None], y[None]
    with open(path, "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    return {"axes": "batch,field,x,y,t"}


def _npz(path, frames, names, t, x, y):
    np.savez_compressed(
        path, **dict(zip(names, np.moveaxis(frames, 2, 0), strict=True)), t=t, x=x, y=y
    )
    return {"variables": names, "axes": "batch,t,x,y"}


def _npy(path, frames, *_):
    np.save(path, frames.astype(frames.dtype.newbyteorder()))
    return {"axes": "batch,t,field,x,y"}


def _torch(path, frames, *_):
    torch.save(torch.tensor(frames).movedim(2, 0), path)
    return {"axes": "field,trajectory,t,x,y"}


#: By file name. Each writer returns the arguments that `read` then needs.
WRITERS = {
    "pdebench.h5": _pdebench,
    "pdebench_arrays.hdf5": _pdebench_arrays,
    "well.hdf5": _well,
    "maps.nc": _netcdf,
    "classic.nc": _netcdf_classic,
    "old.mat": _matlab,
    "new.mat": _matlab_hdf5,
    "arrays.npz": _npz,
    "array.npy": _npy,
    "tensor.pt": _torch,
}
WITHOUT_COORDINATES = ("array.npy", "tensor.pt")


def as_flags(arguments):
    flags = [f"--variable={name}" for name in arguments.get("variables", ())]
    return [*flags, f"--axes={arguments['axes']}"] if "axes" in arguments else flags


def write_log(path, readings, names, times, positions, seed=0):
    """Save (trajectory, time, field, sensor) readings as a CSV file with shuffled rows."""
    rows = [
        [run, times[frame], f"G{sensor}", *positions[sensor], *readings[run, frame, :, sensor]]
        for run, frame, sensor in np.ndindex(readings[:, :, 0].shape)
    ]
    with open(path, "w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["run", "time", "sensor", *"xyz"[: len(positions[0])], *names])
        writer.writerows(rows[i] for i in np.random.default_rng(seed).permutation(len(rows)))
