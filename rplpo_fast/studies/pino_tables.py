"""The chapter's three tables: the physics weight, plenty of labels, and scarce labels."""

import statistics
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rplpo_fast.data.basin import generate_basin
from rplpo_fast.data.dataset import Dataset
from rplpo_fast.methods.pino.task import PinoTask
from rplpo_fast.methods.settings import PinoSettings
from rplpo_fast.training.loop import train

WEIGHTS = (0.0, 0.003, 0.03, 0.3, 1.0, 3.0)
PLENTY: dict[str, dict[str, Any]] = {
    "FNO": {"physics_weight": 0.0, "unlabelled": 0},
    "PINO": {"unlabelled": 0},
}
SCARCE: dict[str, dict[str, Any]] = {
    "FNO": {"labelled": 14, "physics_weight": 0.0, "unlabelled": 0},
    "PINO": {"labelled": 14, "unlabelled": 0},
    "PINO + unlabelled": {"labelled": 14},
}

Row = dict[str, str | float]


def reproduce_chapter(
    folder: str | Path, *, seeds: int = 3, progress: bool = False, **settings: Any
) -> dict[str, list[Row]]:
    """Train every run of the tables in `folder`, going on from whatever is there already."""
    path = Path(folder) / "basin.h5"
    if not path.exists():
        generate_basin().save(path)
    study = Study(path, settings, progress)
    weights = {f"λ = {weight:g}": {"physics_weight": weight, "unlabelled": 0} for weight in WEIGHTS}
    return {
        "All labels, test scenarios": study.table(PLENTY, "test", seeds),
        "14 labels, test scenarios": study.table(SCARCE, "test", seeds),
        "The physics weight, validation scenarios, one seed": study.table(weights, "validation", 1),
    }


class Study:
    """Runs that share `settings`, each in a folder beside the `data` file."""

    def __init__(self, data: Path, settings: Mapping[str, Any], progress: bool = False) -> None:
        self.data, self.dataset = data.absolute(), Dataset.load(data)
        self.settings, self.progress = settings, progress

    def table(self, variants: Mapping[str, Mapping[str, Any]], split: str, seeds: int) -> list[Row]:
        """A row of means over the seeds for each variant of the settings, then the baselines."""
        rows = []
        for name, variant in variants.items():
            reports = [self.report({**variant, "seed": seed}, split) for seed in range(seeds)]
            rows.append(_summary(name, [report.pop("model") for report in reports]))
        return rows + [_summary(name, [metrics]) for name, metrics in reports[0].items()]

    def report(self, variant: Mapping[str, Any], split: str) -> dict[str, dict[str, float]]:
        """Train one run, or finish it, and score it."""
        settings = PinoSettings.create(**{**self.settings, **variant})
        task = PinoTask(self.dataset, settings)
        counts = f"{len(task.data.beds)}+{len(task.data.unlabelled_beds)}"
        name = f"scenarios{counts}-weight{settings.physics_weight:g}-seed{settings.seed}"
        folder = self.data.with_name(name)
        train(task, folder, resume=True, progress=self.progress, source={"data": str(self.data)})
        return task.model.report(self.dataset, split)


def _summary(name: str, runs: list[dict[str, float]]) -> Row:
    """Each column's mean, and the depth error's standard deviation over the runs."""
    row: Row = {"": name, **{key: statistics.fmean(run[key] for run in runs) for key in runs[0]}}
    if len(runs) > 1:
        row["h_error_std"] = statistics.stdev(run["h_error"] for run in runs)
    return row
