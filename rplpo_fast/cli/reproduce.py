"""`rplpo-fast reproduce`: train and score every method of a published table. It resumes itself."""

import argparse
import statistics
from pathlib import Path
from typing import Any

from tabulate import tabulate

from rplpo_fast.cli import train
from rplpo_fast.cli.flags import given, refuse
from rplpo_fast.data.generate import generate
from rplpo_fast.data.outputs import write_json
from rplpo_fast.data.presets import PRESETS
from rplpo_fast.evaluation.scores import Scores
from rplpo_fast.methods.settings import SETTINGS
from rplpo_fast.studies.pino_tables import reproduce_chapter
from rplpo_fast.training import processes
from rplpo_fast.training.loop import Diverged

Tables = dict[str, list[dict[str, Any]]]
PAPER_METHODS = ("pidl", "fno", "fno-star", "pino-star", "rplpo")
# Table 1 of the paper, one-step errors, on its own unpublished data.
PAPER = {
    "burgers": (0.143, 0.0168, 0.0169, 0.0635, 0.0137),
    "wave": (1.28, 0.111, 0.0358, 1.01, 0.0264),
    "nse": (0.645, 0.106, 0.0168, 0.470, 0.0134),
    "lswe": (7.60, 0.0792, 0.0475, 7.60, 0.0244),
    "nswe": (0.234, 0.101, 0.0641, 0.232, 0.0350),
}


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", choices=("rplpo", "pino"), help="the RPLPO paper, or the shallow-water PINO")
    add("-o", "--out", type=Path, help="the folder of data, runs and tables (default: runs/SOURCE)")
    add("--preset", default="full", choices=("full", "small"))
    add("--seeds", type=int, default=3, help="runs to average (default: 3)")
    add("--epochs", type=int, help="in place of the preset's")
    add("--device", help="cpu, cuda, cuda:N or auto")
    add("--systems", nargs="+", choices=PRESETS, help="for rplpo (default: the paper's five)")
    add("--methods", nargs="+", choices=SETTINGS, help="for rplpo (default: the paper's five)")


def run(options: argparse.Namespace) -> None:
    if options.seeds < 1:
        raise ValueError(f"--seeds must be at least 1, not {options.seeds}")
    folder = options.out or Path("runs") / options.source
    if options.source == "pino":
        refuse(options, ["systems", "methods"], "the PINO's table has one system and one method")
        settings = given(options, ["preset", "seeds", "epochs", "device"])
        tables = reproduce_chapter(folder, progress=True, **settings)
    else:
        tables = {name: _system_table(name, folder, options) for name in options.systems or PAPER}
    if processes.rank() == 0:
        write_json(folder / "tables.json", tables)
        for title, rows in tables.items():
            print(f"\n{title}\n{tabulate(rows, headers='keys', floatfmt='.3g')}")


def _system_table(system: str, folder: Path, options: argparse.Namespace) -> list[dict[str, Any]]:
    data = folder / f"{system}.h5"
    if not data.exists():
        generate(system).save(data)
    published = dict(zip(PAPER_METHODS, PAPER.get(system, ()), strict=False))
    rows = []
    baselines: Scores = {}
    for method in options.methods or PAPER_METHODS:
        runs = [_scores(data, method, seed, options) for seed in range(options.seeds)]
        finished = [scores for scores in runs if scores]
        row = _summary([scores.pop("model") for scores in finished])
        rows.append({"": method, **row, "runs": len(finished), "paper": published.get(method)})
        baselines = finished[0] if finished else baselines
    return rows + [{"": name, **row} for name, row in baselines.items()]


def _scores(data: Path, method: str, seed: int, options: argparse.Namespace) -> Scores:
    """Train one run, or finish it. One that diverges is reported and has no scores."""
    folder = data.with_name(f"{data.stem}-{method}-{seed}")
    parser = argparse.ArgumentParser()
    train.configure(parser)
    arguments = parser.parse_args([])
    vars(arguments).update(given(options, ["preset", "epochs", "device"]))
    vars(arguments).update(data=data, method=method, seed=seed, out=folder, resume=True)
    try:
        return train.train_and_score(arguments)[1]
    except Diverged as error:
        print(f"{folder} diverged {error}")
        return {}


def _summary(runs: list[dict[str, float]]) -> dict[str, float]:
    """Each column's mean, and the spread of the one-step error."""
    means = {name: statistics.fmean(run[name] for run in runs) for name in (runs or [{}])[0]}
    if len(runs) > 1:
        errors = [run["one_step"] for run in runs]
        means["one_step_range"] = max(errors) - min(errors)
    return means
