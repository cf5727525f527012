"""Training a model on a data set or on a user's file, and scoring it."""

import tomllib
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from rplpo_fast.data.dataset import Dataset
from rplpo_fast.evaluation.scores import Scores
from rplpo_fast.methods.catalogue import as_resumed, make_task
from rplpo_fast.methods.pino.task import PinoTask
from rplpo_fast.methods.settings import SETTINGS, method_settings
from rplpo_fast.settings import refuse_unknown
from rplpo_fast.training.loop import train
from rplpo_fast.training.task import Task
from rplpo_fast.workflows import trials
from rplpo_fast.workflows.evaluate import report_into, score_into
from rplpo_fast.workflows.settings import Physics, Train

WITHOUT_PHYSICS = ("fno", "fno-star")
FOR_ANY_METHOD = ("data", "out", "method", "preset", "config", "resume", "overwrite", "progress")


class Run(NamedTuple):
    """`scores` is empty without test data. Of torchrun's processes, only the first has any."""

    model: Any
    folder: Path
    scores: Scores | None


def train_on_file(data: str | Path | None = None, **options: Any) -> Run:
    """`rplpo-fast train`. The options are those of `Train`, and the method's settings."""
    options = _over_config(options if data is None else options | {"data": data})
    if "data" not in options:
        raise ValueError("name the data, on the command line or as `data` in --config")
    method = options.get("method") or _default_method(options["data"])
    own = SETTINGS[method].names() if method in SETTINGS else []
    request = Train(**{k: options.pop(k) for k in Train.names() if k in options and k not in own})
    folder = request.out or Path("runs") / f"{Path(str(request.data)).stem}-{method}"
    options = as_resumed(options, method, folder) if request.resume else options
    settings = method_settings(method, request.preset, **options)
    task: Task
    if method == "pino":
        unused = [name for name in Train.names() if name not in FOR_ANY_METHOD]
        request.refuse(unused, "pino learns from a data set's full states as they are")
        dataset, source = Dataset.load(str(request.data)), trials.record(request)
        task = PinoTask(dataset, settings)
        score = partial(report_into, folder, task.model, dataset, "test")
    else:
        if method in WITHOUT_PHYSICS:
            request.refuse(["learn"], f"the losses of {method} do not hold the equation")
        trial, source = trials.for_training(request, settings)
        task = make_task(**trial.fit_arguments(), method=method, **vars(settings))
        score = partial(score_into, folder, task.model, trial.test, trial.train)
    switches = {name: getattr(request, name) for name in ("resume", "overwrite", "progress")}
    return Run(task.model, folder, train(task, folder, **switches, source=source, score=score).test)


def _over_config(options: dict[str, Any]) -> dict[str, Any]:
    """The options laid over those of their TOML file. Coefficients are merged by name."""
    if (path := options.get("config")) is None:
        return options
    try:
        with open(path, "rb") as file:
            table = {key.replace("-", "_"): value for key, value in tomllib.load(file).items()}
    except ValueError as error:
        raise ValueError(f"{path}: it is not TOML: {error}") from None
    known = Train.names() + [name for kind in SETTINGS.values() for name in kind.names()]
    refuse_unknown(table, list(dict.fromkeys(known)), f"{path}: there is")
    ours, theirs = (Physics(set=given.get("set")).set or {} for given in (options, table))
    return table | options | {"set": theirs | ours or None}


def _default_method(path: str | Path) -> str:
    is_basin = Dataset.is_dataset(path) and Dataset.load_attributes(path).get("preset") == "basin"
    return "pino" if is_basin else "rplpo"
