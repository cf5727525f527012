"""The tables of the two source works. Every run goes on from whatever is in its folder."""

import logging
import statistics
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from rplpo_fast.data.basin import generate_basin
from rplpo_fast.data.dataset import Dataset
from rplpo_fast.data.generate import generate
from rplpo_fast.data.outputs import write_json
from rplpo_fast.evaluation.scores import Scores
from rplpo_fast.methods.settings import method_settings
from rplpo_fast.studies.settings import Reproduce
from rplpo_fast.training import processes
from rplpo_fast.training.loop import Diverged
from rplpo_fast.workflows.train import train_on_file

notes = logging.getLogger(__name__)

Rows = list[dict[str, Any]]
Variants = dict[str, dict[str, Any]]

PAPER_METHODS = ("pidl", "fno", "fno-star", "pino-star", "rplpo")
NAMED: Variants = {"rplpo": {"algorithm": "paper"}, "taught": {"algorithm": "taught"}}
# Table 1 of the RPLPO paper, one-step errors, on its own unpublished data.
PAPER = {
    "burgers": (0.143, 0.0168, 0.0169, 0.0635, 0.0137),
    "wave": (1.28, 0.111, 0.0358, 1.01, 0.0264),
    "nse": (0.645, 0.106, 0.0168, 0.470, 0.0134),
    "lswe": (7.60, 0.0792, 0.0475, 7.60, 0.0244),
    "nswe": (0.234, 0.101, 0.0641, 0.232, 0.0350),
}
PINO_TABLES: dict[str, Variants] = {
    "All labels, test scenarios": {
        "FNO": {"physics_weight": 0.0, "unlabelled": 0},
        "PINO": {"unlabelled": 0},
    },
    "14 labels, test scenarios": {
        "FNO": {"labelled": 14, "physics_weight": 0.0, "unlabelled": 0},
        "PINO": {"labelled": 14, "unlabelled": 0},
        "PINO + unlabelled": {"labelled": 14},
        "The same, with the source's residual": {"labelled": 14, "residual": "source"},
    },
}
WEIGHTS: Variants = {
    f"λ = {weight:g}": {"physics_weight": weight, "unlabelled": 0}
    for weight in (0.0, 0.03, 0.3, 1.0, 3.0, 6.0, 20.0)
}


def reproduce(source: str, **keywords: Any) -> dict[str, Rows]:
    """`rplpo-fast reproduce`. Returns the tables by title, in the first of torchrun's processes."""
    options = Reproduce.create(source=source, **keywords)
    folder = options.out or Path("runs") / source
    tables = (_pino_tables if source == "pino" else _rplpo_tables)(folder, options)
    if processes.rank() != 0:
        return {}
    write_json(folder / "tables.json", tables)
    return tables


def _rplpo_tables(folder: Path, options: Reproduce) -> dict[str, Rows]:
    def run(data: Path, name: str, seed: int) -> Scores:
        out = folder / f"{data.stem}-{name}-{seed}"
        return _train(data, out, options, seed=seed, **NAMED.get(name, {"method": name}))[1]

    variants = {name: {"name": name} for name in options.methods or PAPER_METHODS}
    for name in variants.keys() - NAMED.keys():
        method_settings(name)  # a wrong name is refused before hours of training
    tables = {}
    for system in options.systems or PAPER:
        data = _stored(folder / f"{system}.h5", partial(generate, system))
        tables[system] = _table(variants, options.seeds, partial(run, data))
        published = dict(zip(PAPER_METHODS, PAPER.get(system, ()), strict=False))
        for row in tables[system][: len(variants)]:
            row["paper"] = published.get(row[""])
    return tables


def _pino_tables(folder: Path, options: Reproduce) -> dict[str, Rows]:
    options.refuse(["systems", "methods"], "the PINO's table has one system and one method")
    dataset = Dataset.load(data := _stored(folder / "basin.h5", generate_basin))

    def run(split: str, seed: int, **variant: Any) -> Scores:
        labelled = variant.get("labelled", len(dataset.states("train")))
        unlabelled = variant.get("unlabelled", len(dataset.states("unlabelled")))
        chosen = method_settings("pino", **variant)
        loss = f"{chosen.residual}{chosen.physics_weight:g}"
        out = folder / f"scenarios{labelled}+{unlabelled}-{loss}-seed{seed}"
        model, scores = _train(data, out, options, seed=seed, **variant)
        return model.report(dataset, split) if scores and split != "test" else scores

    tables = {k: _table(v, options.seeds, partial(run, "test")) for k, v in PINO_TABLES.items()}
    weights = _table(WEIGHTS, 1, partial(run, "validation"))
    return tables | {"The physics weight, validation scenarios, one seed": weights}


def _stored(path: Path, make: Callable[[], Dataset]) -> Path:
    if not path.exists():
        make().save(path)
    return path


def _train(data: Path, out: Path, options: Reproduce, **settings: Any) -> tuple[Any, Scores]:
    """Train one run, or finish it. One that diverges is reported and has no scores."""
    shared = options.given("preset", "epochs", "device")
    try:
        model, _, scores = train_on_file(data, out=out, resume=True, **shared, **settings)
    except Diverged as error:
        notes.warning(f"{out} diverged {error}")
        return None, {}
    return model, scores or {}


def _as_in_the_papers(scores: Scores) -> Scores:
    """Without the columns for single fields."""
    return {name: {k: v for k, v in row.items() if " " not in k} for name, row in scores.items()}


def _table(variants: Variants, seeds: int, run: Callable[..., Scores]) -> Rows:
    """For each variant the means over the seeds, with the first error's spread; then baselines."""
    rows: Rows = []
    baselines: Scores = {}
    for name, variant in variants.items():
        runs = (run(seed=seed, **variant) for seed in range(seeds))
        finished = [_as_in_the_papers(scores) for scores in runs if scores]
        ours = [scores.pop("model") for scores in finished]
        columns = {key: [scores[key] for scores in ours] for key in (ours or [{}])[0]}
        row = {key: statistics.fmean(values) for key, values in columns.items()}
        if len(ours) > 1 and "h_error" in row:
            row["h_error_std"] = statistics.stdev(columns["h_error"])
        elif len(ours) > 1:
            row["one_step_range"] = max(columns["one_step"]) - min(columns["one_step"])
        rows.append({"": name, **row, "runs": len(ours)})
        baselines = finished[0] if finished else baselines
    return rows + [{"": name, **row} for name, row in baselines.items()]
