"""From a file and flags to the data of a run, for `train` and `evaluate`."""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from rplpo_fast.cli import physics, problem
from rplpo_fast.cli.flags import add_setting_flags, flag, given
from rplpo_fast.cli.physics import Options
from rplpo_fast.data.dataset import Dataset
from rplpo_fast.data.observed import Observed
from rplpo_fast.readers import read_positions
from rplpo_fast.sensors import Sensors
from rplpo_fast.solver import Solver
from rplpo_fast.training.experiment import Experiment, Trial
from rplpo_fast.training.forecaster import Forecaster

ABLATIONS = {name: rule for name, rule in Experiment.rules().items() if name != "stride"}
HELD_OUT = 0.1  # of a user's file, for the test split and then for validation


def flag_names(*adders: Any) -> list[str]:
    """The options that these functions add to a parser."""
    parser = argparse.ArgumentParser()
    for add in adders:
        add(parser)
    return list(vars(parser.parse_args([])))


def add_data_flags(parser: argparse.ArgumentParser) -> None:
    problem.add_file_flags(parser)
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
    return Options(**{**vars(parser.parse_args([])), "data": None, **source})


def experiment(options: Options) -> Experiment:
    stride = {} if options.sensor_stride is None else {"stride": options.sensor_stride}
    return Experiment(**given(options, ABLATIONS), **stride)


def refuse(options: Options, names: Any, reason: str) -> None:
    """Raise if any of the named flags was given, since it would have no effect."""
    for name in given(options, names):
        raise ValueError(f"leave out {flag(name)}: {reason}")


def for_training(options: Options, history: int) -> Trial:
    """A data set's own splits, or a user's file with its end held out."""
    plan = experiment(options)
    if Dataset.is_dataset(options.data):
        fixed = [*flag_names(problem.add_file_flags), "shape", "extent", "origin", "boundary"]
        refuse(options, [*fixed, "unlabelled_data"], f"{options.data} describes itself")
        dataset = Dataset.load(options.data)
        dataset.solver = _learning(_changed(dataset.solver, options), options)
        return plan.trial(dataset, placed_sensors(options, dataset.solver))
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
        splits["unlabelled"] = Observed(more.readings)
    return plan.degrade(case.sensors, _learning(case.solver, options), splits)


def for_model(options: Options, model: Forecaster, whole: bool = False) -> Trial:
    """The data as a trained model's sensors see them. With `whole`, a user's file is not split."""
    plan, solver = replace(experiment(options), state_labels=0, pde_error=0), model.solver
    if Dataset.is_dataset(options.data):
        refuse(options, flag_names(problem.add_file_flags), f"{options.data} describes itself")
        dataset = Dataset.load(options.data)
        for name in ("grid", "dt", "fields"):
            ours, theirs = getattr(solver, name), getattr(dataset.solver, name)
            if ours != theirs:
                raise ValueError(f"{options.data} has the {name} {theirs}, but the model {ours}")
        dataset.splits.setdefault("train", next(iter(dataset.splits.values())))
        return plan.trial(dataset, model.sensors)
    case = problem.observe_like(options.data, options, model.sensors, solver)
    everything = Observed(case.readings, states=case.states)
    splits = {"train": everything, "test": everything} if whole else _split(case, model.history)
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
        known, equation = equation.coefficients, problem.load_equation(options.equation)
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
