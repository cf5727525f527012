"""`rplpo-fast train`: train a model on a data set or on a user's file, and score it."""

import argparse
import sys
from pathlib import Path
from typing import Any

from rplpo_fast.cli import physics, trials
from rplpo_fast.cli.evaluate import report, show
from rplpo_fast.cli.flags import Options, add_setting_flags, apply_config, flag_names, given, refuse
from rplpo_fast.data.dataset import Dataset
from rplpo_fast.methods.catalogue import make_task
from rplpo_fast.methods.pino.task import PinoTask
from rplpo_fast.methods.settings import SETTINGS
from rplpo_fast.training import processes
from rplpo_fast.training.loop import Diverged, train
from rplpo_fast.training.run_folder import read_metrics

DIVERGED = 1
WITHOUT_PHYSICS = ("fno", "fno-star")


def setting_rules() -> dict[str, Any]:
    """Every method's settings. Where two share a name, the first one's help is shown."""
    rules: dict[str, Any] = {}
    for method in SETTINGS:
        for name in SETTINGS[method].names():
            rules.setdefault(name, SETTINGS[method].__dataclass_fields__[name])
    return {name: rule for name, rule in rules.items() if name not in trials.ABLATIONS}


def configure(parser: argparse.ArgumentParser) -> None:
    add, switch = parser.add_argument, argparse.BooleanOptionalAction
    add("data", nargs="?", help="a data set from `generate`, or your own frames or readings")
    add("-o", "--out", type=Path, help="the run's folder (default: runs/DATA-METHOD)")
    add("--method", choices=SETTINGS, help="default: rplpo, or pino on the basin")
    add("--preset", help="full (the default), or small for a few minutes on a CPU")
    add("--config", type=Path, metavar="FILE", help="a TOML file of flags; those typed here win")
    add("--resume", action=switch, help="go on from the folder's checkpoint")
    add("--overwrite", action=switch, help="replace the run in the folder")
    add("--progress", action=switch, help="show a progress bar (the default)")
    _add_sensor_method_flags(parser)
    add_setting_flags(parser, "settings (each method takes its own)", setting_rules())


def _add_sensor_method_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--unlabelled-data", metavar="FILE", help="further histories, laid out like DATA")
    add("--learn", action="append", default=[], metavar="NAME", help="a coefficient to learn")
    physics.add_equation_flags(parser)
    trials.add_data_flags(parser)


def run(options: Options) -> int:
    if options.config is not None:
        apply_config(options, options.config, configure)
    if options.data is None:
        raise ValueError("name the data, on the command line or as `data` in --config")
    try:
        folder, scores = train_and_score(options)
    except Diverged as error:
        print(f"rplpo-fast train: diverged {error}", file=sys.stderr)
        return DIVERGED
    except KeyboardInterrupt:
        print("To go on from the last checkpoint, repeat this with --resume", file=sys.stderr)
        raise
    if processes.rank() == 0:
        show(scores)
        print(f"The run is in {folder}")
    return 0


def train_and_score(options: Options) -> tuple[Path, dict[str, dict[str, float]]]:
    """Train as the options say. Returns the run's folder, and in the first process its scores."""
    method = options.method or _default_method(options.data)
    folder = options.out or Path("runs") / f"{Path(options.data).stem}-{method}"
    task, data, source = _prepare(options, method)
    switches = {name: bool(getattr(options, name)) for name in ("resume", "overwrite")}
    progress = options.progress is not False
    train(
        task,
        folder,
        **switches,
        progress=progress,
        source=source,
        score=lambda: report(task.model, data, "test", folder),
    )
    if processes.rank() != 0:
        return folder, {}
    scores = read_metrics(folder)["test"]
    for name in options.learn:
        if (value := task.model.solver.equation.coefficients[name]).numel() == 1:
            print(f"Learned {name} = {value.item():.6g}")
    return folder, scores


def _default_method(path: str) -> str:
    if Dataset.is_dataset(path) and Dataset.load_attributes(path).get("preset") == "basin":
        return "pino"
    return "rplpo"


def _prepare(options: Options, method: str) -> tuple[Any, Any, dict[str, Any]]:
    """The task, the data that its model is scored on, and where those came from."""
    kind: Any = SETTINGS[method]
    values = given(options, setting_rules())
    if method != "pino":
        history = kind.create(options.preset, **values).history
        if method in WITHOUT_PHYSICS:
            refuse(options, ["learn"], f"the losses of {method} do not hold the equation")
        trial, source = trials.for_training(options, history)
        task = make_task(**trial.fit_arguments(), method=method, preset=options.preset, **values)
        return task, trial, source
    own = kind.names()
    unused = [name for name in flag_names(_add_sensor_method_flags) if name not in own]
    refuse(options, unused, f"{method} learns from a data set's full states as they are")
    settings = kind.create(options.preset, **values | given(options, own))
    dataset = Dataset.load(options.data)
    return PinoTask(dataset, settings), dataset, trials.source(options)
