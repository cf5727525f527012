"""A model that can be stored as plain data, and read back without running code from the file."""

import dataclasses
import pickle
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn

from rplpo_fast.data.description import describe_solver
from rplpo_fast.data.outputs import check_version, writing
from rplpo_fast.nn.solver import Solver

VERSION = 2
MODEL_FILE = "model.pt"


class TrainedModel(nn.Module):
    """The base of every model that `rf.load` returns."""

    def __init__(self, solver: Solver, settings: Any) -> None:
        super().__init__()
        self.solver, self.settings = solver, settings
        self.method: str = settings.method

    def plain_settings(self) -> dict[str, Any]:
        return {"method": self.method, **dataclasses.asdict(self.settings)}

    def floored(self, values: Tensor, space_dims: int, also: Sequence[str] = ()) -> Tensor:
        """Physical values, with none below 0 in the equation's nonnegative fields or in `also`."""
        if not (names := {*self.solver.equation.nonnegative, *also}):
            return values
        fields = zip(self.solver.fields, values.unbind(axis := -1 - space_dims), strict=True)
        return torch.stack([x.clamp(min=0) if name in names else x for name, x in fields], axis)

    def describe(self) -> dict[str, Any]:
        """What `rebuild` needs besides the settings, as plain data and tensors."""
        return {"solver": describe_solver(self.solver)}

    def recall(self, description: dict[str, Any]) -> None:
        """Take what was learned, but is no weight, from a stored description."""

    @classmethod
    def rebuild(cls, settings: Any, description: dict[str, Any], **parts: Any) -> Self:
        """An untrained model of the described shape."""
        raise NotImplementedError

    def save(self, path: str | Path, weights: dict[str, Tensor] | None = None) -> None:
        """Write the model to one file for `rf.load`, with its equation, grid and sensors.

        Args:
            path: the file, which is replaced whole or not at all.
            weights: a `state_dict` to store in place of the model's own.

        Raises:
            OSError: if the file cannot be written.

        Examples:
            >>> import tempfile, rplpo_fast as rf
            >>> data = rf.generate("burgers", counts={"train": 4}, resolution=8)
            >>> given = rf.Experiment(stride=2).trial(data).fit_arguments()
            >>> with tempfile.TemporaryDirectory() as folder:
            ...     rf.fit(**given, method="fno", width=4, epochs=1).save(f"{folder}/mine.pt")
            ...     rf.load(f"{folder}/mine.pt").method
            'fno'
        """
        contents = {
            "method": self.method,
            "settings": dataclasses.asdict(self.settings),
            "description": self.describe(),
            "weights": self.state_dict() if weights is None else weights,
        }
        write_stored(path, "model", contents)

    def load_weights(self, weights: dict[str, Tensor], origin: object, prefix: str = "") -> None:
        """Take those of the stored `weights` whose names begin with `prefix`."""
        own = {key[len(prefix) :]: weights[key] for key in weights if key.startswith(prefix)}
        try:
            self.load_state_dict(own)
        except RuntimeError as error:
            raise ValueError(
                f"the weights in {origin} do not fit the model; if it was trained with your own "
                "networks, pass modules of the same shape as encoder= or transition="
            ) from error


def write_stored(path: str | Path, kind: str, contents: dict[str, Any]) -> None:
    """Write a model or a checkpoint, marked with its kind and the format's version."""
    with writing(path) as draft, draft.open("wb") as file:
        torch.save({"format": f"rplpo-fast {kind}", "version": VERSION, **contents}, file)


def read_stored(path: str | Path, kind: str) -> dict[str, Any]:
    """Read what `write_stored` wrote, onto the CPU."""
    with open(path, "rb") as file:
        try:
            contents = torch.load(file, map_location="cpu", weights_only=True)
        except (RuntimeError, pickle.UnpicklingError, EOFError, OSError, LookupError) as error:
            raise ValueError(f"{path} is damaged, or is not a {kind} of rplpo-fast") from error
    if not isinstance(contents, dict) or contents.get("format") != f"rplpo-fast {kind}":
        raise ValueError(f"{path} is not a {kind} of rplpo-fast")
    check_version(path, contents["version"], VERSION)
    return contents
