"""A run's record, and the folder that keeps it."""

import dataclasses
import json
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from rplpo_fast.atomic import atomic_path
from rplpo_fast.data.description import rebuild_solver, solver_changes
from rplpo_fast.data.stored_model import MODEL_FILE, read_stored, write_stored
from rplpo_fast.training.task import Task

CHECKPOINT_FILE = "checkpoint.pt"
METRICS_FILE = "metrics.json"
CURVES_FILE = "curves.png"
SCORES_FILE = "scores.json"
PICTURES = (CURVES_FILE, "forecast.png", "states.png")
RUN_FILES = (MODEL_FILE, CHECKPOINT_FILE, METRICS_FILE, SCORES_FILE, *PICTURES)
MAY_CHANGE = ("epochs", "device", "cuda_graph")  # when a run is resumed
REMEDIES = ("learning_rate", "clip")  # and when it has diverged


@dataclass
class Record:
    """What training has found so far."""

    epochs: list[dict[str, Any]] = field(default_factory=list)
    first_loss: float | None = None
    best_epoch: int | None = None
    best_error: float = math.inf
    best_weights: dict[str, Tensor] | None = None


class RunFolder:
    """The files of one task's run."""

    def __init__(self, path: str | Path, task: Task, source: dict[str, Any] | None) -> None:
        self.path, self.task, self.source = Path(path), task, source
        self.settings = {"method": task.model.method, **dataclasses.asdict(task.settings)}
        self.fingerprint = task.fingerprint()

    def open(self, resume: bool, overwrite: bool) -> dict[str, Any] | None:
        """Claim the folder, and return the checkpoint to go on from, if there is one."""
        if resume and overwrite:
            raise ValueError("ask to resume or to overwrite, not both")
        if resume and (self.path / CHECKPOINT_FILE).exists():
            return self._matching_checkpoint()
        existing = [self.path / name for name in RUN_FILES if (self.path / name).exists()]
        never_started = resume and len(existing) == 1 and self._has_diverged()
        if existing and not (overwrite or never_started):
            remedy = "overwrite it" if resume else "resume it, overwrite it"
            raise FileExistsError(
                f"{self.path} already holds a run ({existing[0].name}); "
                f"ask to {remedy}, or choose another folder"
            )
        for file in existing:
            file.unlink()
        self.path.mkdir(parents=True, exist_ok=True)
        return None

    def _has_diverged(self) -> bool:
        metrics = read_metrics(self.path) if (self.path / METRICS_FILE).exists() else None
        return isinstance(metrics, dict) and str(metrics.get("status")).startswith("diverged")

    def _matching_checkpoint(self) -> dict[str, Any]:
        checkpoint = read_stored(self.path / CHECKPOINT_FILE, "checkpoint")
        for name, stored, value in self._changes(checkpoint["settings"]):
            raise ValueError(
                f"{self.path} was trained with {name} = {stored!r}, not {value!r}; "
                "resume it with the same settings"
            )
        ours, theirs = self.fingerprint, checkpoint["fingerprint"]
        if len(ours) != len(theirs) or not np.allclose(ours, theirs, rtol=1e-3, atol=1e-2):
            raise ValueError(
                f"{self.path} was trained on other data, sensors or coefficients; "
                "resume it with the same"
            )
        return checkpoint

    def _changes(self, settings: dict[str, Any]) -> Iterator[tuple[str, Any, Any]]:
        """Each setting, or part of the solver, that is not as it was: its name, then and now."""
        free = MAY_CHANGE + REMEDIES if self._has_diverged() else MAY_CHANGE
        # A setting that is newer than the run had its default there.
        then = dataclasses.asdict(type(self.task.settings)()) | settings
        for name, value in self.settings.items():
            if name not in free and then[name] != value:
                yield name, then[name], value
        if (self.path / MODEL_FILE).exists():
            stored = read_stored(self.path / MODEL_FILE, "model")["description"]["solver"]
            yield from solver_changes(rebuild_solver(stored), self.task.model.solver)

    def save_checkpoint(self, record: Record, moments: dict[int, Any]) -> None:
        checkpoint = {
            "settings": self.settings,
            "fingerprint": self.fingerprint,
            "weights": self.task.state_dict(),
            "moments": moments,
            "record": vars(record),
        }
        write_stored(self.path / CHECKPOINT_FILE, "checkpoint", checkpoint)

    def save_results(self, record: Record, status: str) -> None:
        """Write the best model so far, and the metrics."""
        if record.epochs:
            self.task.model.save(self.path / MODEL_FILE, record.best_weights)
        metrics = {
            "status": status,
            "settings": self.settings,
            "source": self.source or {},
            "best_epoch": record.best_epoch,
            "epochs": record.epochs,
        }
        write_json(self.path / METRICS_FILE, metrics)

    def save_curves(self, record: Record) -> None:
        from rplpo_fast.evaluation.pictures import plot_curves  # matplotlib is slow to import

        if record.epochs:
            plot_curves(record.epochs, self.path / CURVES_FILE)


def write_json(path: Path, contents: Any) -> None:
    """Write strict JSON, in which a number that is not finite is null."""
    strict = json.loads(json.dumps(contents), parse_constant=lambda _: None)
    with atomic_path(path) as draft:
        draft.write_text(json.dumps(strict, indent=1) + "\n", encoding="utf-8")


def read_metrics(folder: str | Path) -> dict[str, Any]:
    return json.loads((Path(folder) / METRICS_FILE).read_text(encoding="utf-8"))
