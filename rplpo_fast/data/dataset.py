"""Trajectories with the solver that made them, in an HDF5 file that describes itself."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import h5py
import torch
from torch import Tensor

from rplpo_fast.data.description import describe_solver, rebuild_solver
from rplpo_fast.data.outputs import check_version, writing
from rplpo_fast.nn.solver import Solver

FORMAT = "rplpo-fast dataset"
VERSION = 2
NOT_SPLITS = ("grid", "coefficients")


@dataclass
class Dataset:
    """True trajectories with the solver that describes them, which the commands need no flags for.

    Args:
        solver: the equation with its coefficients, the grid and the time between frames.
        splits: arrays by split and name. Training knows "train", "unlabelled", "validation" and
            "test". Each needs "states", (trajectory, time, field, *grid) in physical units.
        attributes: notes of your own, which must suit JSON.

    Examples:
        >>> import tempfile, torch, rplpo_fast as rf
        >>> solver = rf.Solver(rf.equations.burgers(nu=0.01), rf.Grid(16, 1.0, "periodic"), 0.01)
        >>> states = solver.rollout(torch.rand(3, 1, 16), steps=5)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     rf.Dataset(solver, {"train": {"states": states}}).save(f"{folder}/mine.h5")
        ...     rf.Dataset.load(f"{folder}/mine.h5").states("train").shape
        torch.Size([3, 6, 1, 16])
    """

    solver: Solver
    splits: dict[str, dict[str, Tensor]]
    attributes: dict[str, Any] = field(default_factory=dict)

    def states(self, split: str) -> Tensor:
        """A split's trajectories, (trajectory, time, field, *grid). It must be there."""
        if split not in self.splits:
            raise ValueError(f"the data set has no {split} split, only {', '.join(self.splits)}")
        return torch.as_tensor(self.splits[split]["states"])

    def save(self, path: str | Path) -> None:
        """Write or replace an HDF5 file, whole or not at all. The equation is stored as data.

        Raises:
            ValueError: if a split's states do not fit the solver's fields and grid.
            OSError: if the file cannot be written.
        """
        self._check_splits()
        solver, description = self.solver, describe_solver(self.solver)
        axes = "xyz"[: solver.grid.ndim]
        arrays = {
            **self.splits,
            "grid": dict(zip(axes, solver.grid.coordinates(), strict=True)),
            "coefficients": description.pop("tensors"),
        }
        with writing(path) as draft, h5py.File(draft, "w", track_order=True) as file:
            file.attrs.update(
                format=FORMAT,
                version=VERSION,
                axes=["trajectory", "time", "field", *axes],
                fields=list(solver.fields),
                dt=solver.dt,
                solver=json.dumps(description),
                attributes=json.dumps(self.attributes),
            )
            for group, members in arrays.items():
                file.create_group(group)
                for name, values in members.items():
                    is_tensor = isinstance(values, Tensor)  # a list of times must stay in float64
                    file[group][name] = values.numpy(force=True) if is_tensor else values

    def _check_splits(self) -> None:
        frame = (len(self.solver.fields), *self.solver.grid.shape)
        for name, arrays in self.splits.items():
            if name in NOT_SPLITS or "/" in name:
                raise ValueError(f"a split cannot be named {name!r}; use train, test and the like")
            states = arrays.get("states") if isinstance(arrays, Mapping) else None
            if (shape := tuple(getattr(states, "shape", ())))[2:] != frame:
                raise ValueError(
                    f'the {name} split must be {{"states": array}}, shaped (trajectory, time, '
                    f"{', '.join(map(str, frame))}); got {shape or 'no states'}"
                )

    @classmethod
    def load(cls, path: str | Path) -> "Dataset":
        """Read a whole file into memory, on the CPU. Nothing in it is executed.

        Raises:
            ValueError: if it is damaged, is no data set, or is of a newer format.
        """
        with _opened(path) as file:
            splits = {name: _arrays(file[name]) for name in file if name not in NOT_SPLITS}
            return cls(_solver(file), splits, json.loads(file.attrs["attributes"]))

    @staticmethod
    def load_solver(path: str | Path) -> Solver:
        """The file's solver, without reading its trajectories."""
        with _opened(path) as file:
            return _solver(file)

    @staticmethod
    def load_attributes(path: str | Path) -> dict[str, Any]:
        """The file's attributes, without reading its trajectories."""
        with _opened(path) as file:
            return json.loads(file.attrs["attributes"])

    @staticmethod
    def is_dataset(path: str | Path) -> bool:
        """Whether `path` is a readable file in this format, of any version."""
        try:
            with h5py.File(path, "r") as file:
                return str(file.attrs.get("format")) == FORMAT
        except OSError:
            return False


@contextmanager
def _opened(path: str | Path) -> Iterator[h5py.File]:
    Path(path).stat()  # says plainly if there is no such file
    if not Dataset.is_dataset(path):
        raise ValueError(f"{path} is damaged, or is not a data set from `rplpo-fast generate`")
    try:
        with h5py.File(path, "r") as file:
            check_version(path, file.attrs["version"], VERSION)
            yield file
    except (KeyError, OSError, json.JSONDecodeError) as error:
        raise ValueError(f"{path} is damaged: {error}") from error


def _arrays(group: h5py.Group) -> dict[str, Tensor]:
    return {name: torch.as_tensor(values[()]) for name, values in group.items()}


def _solver(file: h5py.File) -> Solver:
    description = json.loads(file.attrs["solver"])
    return rebuild_solver({**description, "tensors": _arrays(file["coefficients"])})
