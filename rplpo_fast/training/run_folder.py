"""A run's record, and the folder that keeps it."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor

from rplpo_fast.data.outputs import claimed, write_json
from rplpo_fast.data.stored_model import MODEL_FILE, read_stored, write_stored
from rplpo_fast.training.resuming import differences, sketches
from rplpo_fast.training.task import Task

CHECKPOINT_FILE, METRICS_FILE, SCORES_FILE = "checkpoint.pt", "metrics.json", "scores.json"
PICTURES = ("curves.png", "forecast.png", "states.png")
RUN_FILES = (MODEL_FILE, CHECKPOINT_FILE, METRICS_FILE, SCORES_FILE, *PICTURES)


@dataclass
class Record:
    """What training has found so far."""

    epochs: list[dict[str, Any]] = field(default_factory=list)
    first_loss: float | None = None
    best_epoch: int | None = None
    best_error: float = math.inf
    best_weights: dict[str, Tensor] | None = None
    test: dict[str, Any] | None = None  # the finished model's scores


class RunFolder:
    """The files of one task's run."""

    def __init__(self, path: str | Path, task: Task, source: dict[str, Any] | None) -> None:
        self.path, self.task, self.source = Path(path), task, source or {}
        self.sketches = sketches(task)

    @contextmanager
    def opened(self, resume: bool, overwrite: bool) -> Iterator[dict[str, Any] | None]:
        """Hold the folder against other runs, and give the checkpoint to go on from, if any."""
        if resume and overwrite:
            raise ValueError("ask to resume or to overwrite, not both")
        files = [self.path / name for name in RUN_FILES]
        with claimed(*files):
            if resume and (self.path / CHECKPOINT_FILE).exists():
                yield self._matching_checkpoint()
                return
            existing = [file for file in files if file.exists()]
            never_started = resume and len(existing) == 1 and self._has_diverged()
            if existing and not (overwrite or never_started):
                remedy = "overwrite it" if resume else "resume it, overwrite it"
                raise FileExistsError(
                    f"{self.path} already holds a run ({existing[0].name}); "
                    f"ask to {remedy}, or choose another folder"
                )
            for file in existing:
                file.unlink()
            yield None

    def _has_diverged(self) -> bool:
        metrics = read_metrics(self.path)
        return isinstance(metrics, dict) and str(metrics.get("status")).startswith("diverged")

    def _matching_checkpoint(self) -> dict[str, Any]:
        checkpoint = read_stored(self.path / CHECKPOINT_FILE, "checkpoint")
        if "description" not in checkpoint:  # as up to release 0.2.0
            checkpoint["description"] = read_stored(self.path / MODEL_FILE, "model")["description"]
        for difference in differences(self.task, checkpoint, self._has_diverged()):
            raise ValueError(f"{self.path} was trained with {difference}; resume it with the same")
        return checkpoint

    def save_checkpoint(self, record: Record, moments: dict[int, Any]) -> None:
        model = self.task.model
        checkpoint = {
            "settings": model.plain_settings(),
            "description": model.describe(),
            "sketches": self.sketches,
            "weights": model.state_dict(prefix="model."),
            "moments": moments,
            "record": vars(record),
        }
        write_stored(self.path / CHECKPOINT_FILE, "checkpoint", checkpoint)

    def save_results(self, record: Record, status: str) -> None:
        """Write the best model so far, and the metrics."""
        if record.epochs:
            self.task.model.save(self.path / MODEL_FILE, record.best_weights)
        self.save_metrics(record, status)

    def save_metrics(self, record: Record, status: str) -> None:
        metrics = {
            "status": status,
            "settings": self.task.model.plain_settings(),
            "source": self.source,
            "best_epoch": record.best_epoch,
            "epochs": record.epochs,
        }
        scores = {} if record.test is None else {"test": record.test}
        write_json(self.path / METRICS_FILE, metrics | scores)

    def save_curves(self, record: Record) -> None:
        from rplpo_fast.evaluation.pictures import plot_curves  # matplotlib is slow to import

        if record.epochs:
            plot_curves(record.epochs, self.path / PICTURES[0])


def read_metrics(folder: str | Path) -> dict[str, Any]:
    """A run's metrics.json, or nothing if it has none."""
    path = Path(folder) / METRICS_FILE
    return json.loads(path.read_text(encoding="utf-8")) if path.exists() else {}
