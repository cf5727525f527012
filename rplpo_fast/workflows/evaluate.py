"""Scoring a trained model beside the cheap baselines, and drawing it."""

import logging
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from rplpo_fast.data.dataset import Dataset
from rplpo_fast.data.observed import Observed
from rplpo_fast.data.outputs import write_json
from rplpo_fast.evaluation.forecaster import Forecaster
from rplpo_fast.evaluation.pictures import plot_results
from rplpo_fast.evaluation.scores import Scores, evaluate
from rplpo_fast.methods.catalogue import load
from rplpo_fast.training.run_folder import SCORES_FILE, read_metrics
from rplpo_fast.workflows import files, trials
from rplpo_fast.workflows.drives import with_drive
from rplpo_fast.workflows.settings import Evaluate, Source

notes = logging.getLogger(__name__)


def evaluate_run(run: str | Path, data: str | Path | None = None, **options: Any) -> Scores:
    """`rplpo-fast evaluate`: on `data`, or on the run's own with the options laid over its."""
    request = Evaluate.create(run=run, data=data, **options)
    model = load(request.run, request.device)
    folder = request.run if request.run.is_dir() else request.run.parent
    recorded = read_metrics(folder).get("source", {})
    if not (data or recorded):
        raise ValueError(f"{folder} does not say what it was trained on; name the data to score")
    options |= {"units": files.units_of(request)} if "units" in options else {}
    source = Source.take({**options, "data": data} if data else recorded | options)
    out = request.out or folder
    if isinstance(model, Forecaster):
        model, then = _with_sensors(model, request, source), Source.take(dict(recorded))
        train = _training_split(model, then) if data else None
        model = with_drive(model, request, data)
        trial = trials.for_model(model, source, then if data else None)
        train = train if data else trial.train
        scores = score_into(out, model, getattr(trial, request.split), train, request.steps)
    else:
        scores = report_into(out, model, Dataset.load(str(source.data)), request.split)
    if not scores:
        raise ValueError(f"the data have no {request.split} split; name other data or another")
    return scores


def score_into(
    folder: Path, model: Forecaster, test: Observed | None, train: Observed | None, steps: int = 10
) -> Scores:
    """Score a forecaster, if there are data, and write the scores and pictures into `folder`."""
    if test is None:
        return {}
    write_json(folder / SCORES_FILE, scores := evaluate(model, test, train, steps))
    plot_results(model, test, steps, folder, train)
    return scores


def report_into(folder: Path, model: Any, dataset: Dataset, split: str) -> Scores:
    """The same for a model of full states."""
    if split not in dataset.splits:
        return {}
    write_json(folder / SCORES_FILE, scores := model.report(dataset, split, folder))
    return scores


def _training_split(model: Forecaster, recorded: Source) -> Observed | None:
    if recorded.data:
        with suppress(ValueError, OSError):  # the file has gone, or changed
            return trials.for_model(model, recorded).train
    notes.warning("The training data are not at hand, so there is no ridge baseline")
    return None


def _with_sensors(model: Forecaster, request: Evaluate, source: Source) -> Forecaster:
    """The model with the sensors of the request, unless those describe a file of readings."""
    if not request.given("sensor_stride", "irregular", "positions"):
        return model
    path, fields = str(source.data), model.solver.fields
    if not Dataset.is_dataset(path) and files.read_file(path, source, fields, sample=1).at_sensors:
        return model
    sensors = trials.place_sensors(request, model.solver.grid)
    return (
        model if torch.equal(sensors.places, model.sensors.places) else model.with_sensors(sensors)
    )
