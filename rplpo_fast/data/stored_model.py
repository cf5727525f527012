"""A model that can be stored as plain data, and read back without running code from the file."""

import dataclasses
import pickle
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn

from rplpo_fast.atomic import atomic_path

VERSION = 1
MODEL_FILE = "model.pt"


class TrainedModel(nn.Module):
    """The base of every model that `rf.load` returns."""

    method: str

    def __init__(self, settings: Any) -> None:
        super().__init__()
        self.settings = settings

    def describe(self) -> dict[str, Any]:
        """What `rebuild` needs besides the settings, as plain data and tensors."""
        raise NotImplementedError

    @classmethod
    def rebuild(cls, settings: Any, description: dict[str, Any], **parts: Any) -> Self:
        """An untrained model of the described shape."""
        raise NotImplementedError

    def save(self, path: str | Path, weights: dict[str, Tensor] | None = None) -> None:
        """Write the model, with other `weights` than its own if given, for `rf.load`."""
        contents = {
            "method": self.method,
            "settings": dataclasses.asdict(self.settings),
            "description": self.describe(),
            "weights": self.state_dict() if weights is None else weights,
        }
        write_stored(path, "model", contents)


def write_stored(path: str | Path, kind: str, contents: dict[str, Any]) -> None:
    """Write a model or a checkpoint, marked with its kind and the format's version."""
    with atomic_path(path) as draft, draft.open("wb") as file:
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
    if contents["version"] != VERSION:
        raise ValueError(
            f"{path} has format version {contents['version']}, and this release reads "
            f"version {VERSION}; upgrade rplpo_fast"
        )
    return contents
