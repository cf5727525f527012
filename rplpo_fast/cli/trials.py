"""From a file and flags to the data of a run, for `train` and `evaluate`."""

import argparse
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from rplpo_fast.cli import files, physics, problem
from rplpo_fast.cli.flags import Options, add_setting_flags, flag_names, given, refuse
from rplpo_fast.data.dataset import Dataset
from rplpo_fast.data.experiment import Experiment, Trial
from rplpo_fast.data.observed import Observed
from rplpo_fast.evaluation.forecaster import Forecaster
from rplpo_fast.nn.solver import Solver
from rplpo_fast.readers import read_positions
from rplpo_fast.sensing.sensors import Sensors

ABLATIONS = {
    name: rule
    for name, rule in Experiment.__dataclass_fields__.items()
    if name not in ("stride", "PRESETS")
}
HELD_OUT = 0.1  # of a user's file, for the test split and then for validation


def add_data_flags(parser: argparse.ArgumentParser) -> None:
    files.add_file_flags(parser)
    problem.add_sensor_flags(parser)
    add_setting_flags(parser, "ablations of the data", ABLATIONS)


def source(options: Options) -> dict[str, Any]:
    """What `evaluate` needs to read the same data again. It names no code to run."""
    values = given(options, ["data", *flag_names(add_data_flags)])
    paths = {
        name: str(Path(values[name]).absolute()) for name in given(options, ["data", "positions"])
    }
    return values | paths


def recorded_options(source: dict[str, Any]) -> Options:
    """The inverse of `source`."""
    parser = argparse.ArgumentParser()
    add_data_flags(parser)
    return Options(**{**vars(parser.parse_args([])), "data": None, "checksum": None, **source})


def experiment(options: Options) -> Experiment:
    stride = {} if options.sensor_stride is None else {"stride": options.sensor_stride}
    return Experiment(**given(options, ABLATIONS), **stride)


def for_training(options: Options, history: int) -> tuple[Trial, dict[str, Any]]:
    """A data set's own splits, or a user's file with its end held out; and their `source`."""
    plan = experiment(options)
    if plan.irregular is not None:
        refuse(options, ["sensor_stride", "positions"], "--irregular places the sensors")
    if Dataset.is_dataset(options.data):
        fixed = [*flag_names(files.add_file_flags), "shape", "extent", "origin", "boundary"]
        refuse(options, [*fixed, "unlabelled_data"], f"{options.data} describes itself")
        dataset = Dataset.load(options.data)
        dataset.solver = _learning(_changed(dataset.solver, options), options)
        return plan.trial(dataset, placed_sensors(options, dataset.solver)), source(options)
    Path(options.data).stat()  # a wrong path comes before any complaint about flags
    case = problem.observe(options.data, options)
    if plan.irregular is not None:
        if case.recording.at_sensors:
            raise ValueError(f"leave out --irregular: {options.data} has its own sensors")
        case = problem.observe_like(
            options.data, options, plan.sensors(case.solver.grid), case.solver
        )
    splits = _split(case, history)
    if options.unlabelled_data is not None:
        more = problem.observe_like(options.unlabelled_data, options, case.sensors, case.solver)
        if more.checksum() == case.checksum():
            raise ValueError("--unlabelled-data must be other than DATA, which holds the test data")
        splits["unlabelled"] = Observed(more.readings)
    trial = plan.degrade(case.sensors, _learning(case.solver, options), splits)
    return trial, source(options) | {"checksum": case.checksum()}


def for_model(recorded: Options, model: Forecaster, other: Options | None = None) -> Trial:
    """A run's `recorded` data, or `other` data, as its model's sensors see them.

    A user's file that holds the training data is split as it was then. Any other is all test data.
    """
    options = other or recorded
    plan, solver = replace(experiment(options), state_labels=0, pde_error=0), model.solver
    if Dataset.is_dataset(options.data):
        refuse(options, flag_names(files.add_file_flags), f"{options.data} describes itself")
        dataset = Dataset.load(options.data)
        for name in ("grid", "dt", "fields"):
            ours, theirs = getattr(solver, name), getattr(dataset.solver, name)
            if ours != theirs:
                raise ValueError(f"{options.data} has the {name} {theirs}, but the model {ours}")
        dataset.splits.setdefault("train", next(iter(dataset.splits.values())))
        return plan.trial(dataset, model.sensors)
    case = problem.observe_like(options.data, options, model.sensors, solver)
    if recorded.checksum == case.checksum() or not (other or recorded.checksum):
        splits = _split(case, model.history)
    elif other:
        if recorded.data and Path(other.data).resolve() == Path(recorded.data).resolve():
            print("These scores may include frames that the model learned from", file=sys.stderr)
        splits = dict.fromkeys(("train", "test"), Observed(case.readings, states=case.states))
    else:
        raise ValueError(
            f"what is read from {options.data} is not what the run was trained on, so its held-out "
            "part is unknown; name the file after the run, to score all that the flags select"
        )
    return plan.degrade(model.sensors, solver, splits)


def placed_sensors(options: Options, solver: Solver) -> Sensors | None:
    """The sensors of --positions, if it was given."""
    if options.positions is None:
        return None
    return Sensors.at(solver.grid, read_positions(options.positions)[0])


def _split(case: problem.Case, history: int) -> dict[str, Observed]:
    rest, test = Observed(case.readings, states=case.states).split(HELD_OUT, history)
    train, validation = rest.split(HELD_OUT, history)
    splits = {"train": train, "validation": validation, "test": test}
    return {name: split for name, split in splits.items() if split is not None}


def _changed(solver: Solver, options: Options) -> Solver:
    """A data set's solver with the flags' equation, coefficients and stepping."""
    equation, stepping = solver.equation, physics.stepping(options)
    if options.equation is not None:
        known, equation = equation.coefficients, physics.load_equation(options.equation)
        if len(equation.fields) != len(solver.fields):
            raise ValueError(
                f"{equation.name} needs a field for each of {', '.join(solver.fields)}"
            )
        equation = equation(**{k: v for k, v in known.items() if k in equation.coefficient_names})
    equation = equation(**physics.coefficients(options, equation, solver.grid))
    if options.equation or options.set or stepping:
        stepping.setdefault("substeps", "auto")  # the file's number held for the file's solver
    fields = solver.fields if set(solver.fields) == set(equation.fields) else equation.fields
    return Solver(
        equation, solver.grid, solver.dt, **{**solver.options, "fields": fields, **stepping}
    )


def _learning(solver: Solver, options: Options) -> Solver:
    """The solver with the coefficients of --learn as parameters."""
    solver.equation.check_names(dict.fromkeys(options.learn))
    guesses = solver.equation.coefficients
    learned = {
        name: torch.nn.Parameter(torch.as_tensor(guesses[name]).float()) for name in options.learn
    }
    return Solver(solver.equation(**learned), solver.grid, solver.dt, **solver.options)
