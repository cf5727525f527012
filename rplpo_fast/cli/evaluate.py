"""`rplpo-fast evaluate`: score a trained model beside the cheap baselines, and draw it."""

import argparse
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from tabulate import tabulate

from rplpo_fast.cli import files, trials
from rplpo_fast.cli.flags import Options, given
from rplpo_fast.data.dataset import Dataset
from rplpo_fast.data.experiment import Trial
from rplpo_fast.data.observed import Observed
from rplpo_fast.data.outputs import write_json
from rplpo_fast.evaluation.forecaster import Forecaster
from rplpo_fast.evaluation.pictures import plot_results
from rplpo_fast.evaluation.scores import Scores, evaluate
from rplpo_fast.methods.catalogue import load
from rplpo_fast.training.run_folder import SCORES_FILE, read_metrics

LAYOUT = ("sensor_stride", "irregular", "positions")


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("run", type=Path, help="a run's folder, or its model.pt")
    add("data", nargs="?", help="other data to score on (default: the run's held-out data)")
    add("--split", choices=("test", "validation", "train"), default="test")
    add("--steps", type=int, default=10, help="the longer horizon (default: 10)")
    add("-o", "--out", type=Path, help="the folder for scores and pictures (default: the run's)")
    add("--device", default="auto", help="cpu, cuda, cuda:N or auto")
    trials.add_data_flags(parser)


def run(options: Options) -> None:
    model = load(options.run, options.device)
    folder = options.run if options.run.is_dir() else options.run.parent
    source = read_metrics(folder).get("source", {})
    if not (options.data or source):
        raise ValueError(f"{folder} does not say what it was trained on; name the data to score")
    out = options.out or folder
    if isinstance(model, Forecaster):
        scores = _score_forecaster(model, options, source, out)
    else:
        dataset = Dataset.load(options.data or source["data"])
        scores = report(model, dataset, options.split, out)
    if not scores:
        raise ValueError(
            f"the data have no {options.split} split; name other data or another split"
        )
    show(scores)


def _score_forecaster(
    model: Forecaster, options: Options, source: dict[str, Any], out: Path
) -> Scores:
    """Score on the run's own data with the flags laid over the run's, or on another file."""
    recorded = trials.recorded_options(source)
    if options.data is None:
        vars(recorded).update(given(options, vars(recorded)))
        model = _moved(model, options, recorded)
        trial = trials.for_model(recorded, model)
        return report(model, trial, options.split, out, options.steps)
    model = _moved(model, options, options)
    trial = trials.for_model(recorded, model, options)
    train = _training_split(model, recorded)
    return _score(model, getattr(trial, options.split), train, out, options.steps)


def _training_split(model: Forecaster, recorded: Options) -> Observed | None:
    if recorded.data:
        with suppress(ValueError, OSError):  # the file has gone, or changed
            return trials.for_model(recorded, model).train
    print("The training data are not at hand, so there is no ridge baseline", file=sys.stderr)
    return None


def _moved(model: Forecaster, options: Options, data: Options) -> Forecaster:
    """The model with the sensors of the flags, unless those describe a file of readings."""
    if not given(options, LAYOUT):
        return model
    is_users = not Dataset.is_dataset(data.data)
    if is_users and files.read_file(data.data, data, model.solver.fields, sample=1).at_sensors:
        return model
    placed = trials.placed_sensors(options, model.solver)
    sensors = placed or trials.experiment(options).sensors(model.solver.grid)
    if torch.equal(sensors.places, model.sensors.places):
        return model
    return model.with_sensors(sensors)


def report(model: Any, data: Dataset | Trial, split: str, folder: Path, steps: int = 10) -> Scores:
    """Score a split, if the data have it, and write the scores and the pictures into `folder`."""
    if isinstance(data, Trial):
        return _score(model, getattr(data, split), data.train, folder, steps)
    if split not in data.splits:
        return {}
    scores = model.report(data, split, folder)
    write_json(folder / SCORES_FILE, scores)
    return scores


def _score(
    model: Forecaster, observed: Observed | None, train: Observed | None, folder: Path, steps: int
) -> Scores:
    if observed is None:
        return {}
    scores = evaluate(model, observed, train, steps)
    write_json(folder / SCORES_FILE, scores)
    plot_results(model, observed, steps, folder)
    return scores


def show(scores: Scores) -> None:
    if not scores:
        print("The data were too few to hold out a test split, so there are no scores")
        return
    rows = [{"": name, **row} for name, row in scores.items()]
    print(tabulate(rows, headers="keys", floatfmt=".3g"))
