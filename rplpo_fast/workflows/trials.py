"""From a file and its settings to the data of a run, for training and for scoring."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from rplpo_fast.data.dataset import Dataset
from rplpo_fast.data.derived_solvers import changed
from rplpo_fast.data.experiment import Experiment, Trial
from rplpo_fast.data.observed import Observed
from rplpo_fast.data.settings import Ablations
from rplpo_fast.evaluation.forecaster import Forecaster
from rplpo_fast.nn.solver import Solver
from rplpo_fast.pde.grid import Grid
from rplpo_fast.pde.series import Series
from rplpo_fast.readers import read_positions
from rplpo_fast.sensing.sensors import Sensors
from rplpo_fast.training.settings import LoopSettings
from rplpo_fast.workflows import physics
from rplpo_fast.workflows.cases import Case, observe, observe_like
from rplpo_fast.workflows.files import units_of
from rplpo_fast.workflows.settings import Domain, Evaluate, Layout, Source, Train

notes = logging.getLogger(__name__)

HELD_OUT = 0.1  # of a user's file, for the test split and then for validation


def record(request: Train, checksum: int | None = None) -> dict[str, Any]:
    """The request's `Source` as plain data, which hold in any working directory."""
    paths = {
        name: Path(path).absolute() for name, path in request.given("data", "positions").items()
    }
    exact = paths | {"units": units_of(request), "checksum": checksum}
    return Source.take(vars(request) | exact).given()


def for_training(request: Train, settings: Any) -> tuple[Trial, dict[str, Any]]:
    """A data set's own splits, or a user's file with its end held out; and their `record`."""
    path, plan = str(request.data), _experiment(request)
    if request.irregular:
        request.refuse(["sensor_stride", "positions"], "--irregular places the sensors")
    if Dataset.is_dataset(path):
        fixed = [*Layout.names(), *Domain.names(), "unlabelled_data"]
        request.refuse(fixed, f"{path} describes itself")
        dataset = Dataset.load(path)
        dataset.solver = _learning(_with_physics(dataset.solver, request), request)
        return plan.trial(dataset, place_sensors(request, dataset.solver.grid)), record(request)
    Path(path).stat()  # a wrong path comes before any complaint about flags
    case = observe(path, request, settings)
    if request.irregular:
        if case.recording.at_sensors:
            raise ValueError(f"leave out --irregular: {path} has its own sensors")
        case = observe_like(path, request, plan.sensors(case.solver.grid), case.solver)
    splits = _split(case, settings)
    if request.unlabelled_data is not None:
        more = observe_like(request.unlabelled_data, request, case.sensors, case.solver)
        if request.t0 is not None and case.solver.driven:
            raise ValueError("--t0 cannot time two files; store their times in them")
        if more.checksum() == case.checksum():
            raise ValueError("--unlabelled-data must be other than DATA, which holds the test data")
        splits["unlabelled"] = replace(more.observed(), states=None)
    trial = plan.degrade(case.sensors, _learning(case.solver, request), splits)
    return trial, record(request, case.checksum())


def for_model(model: Forecaster, source: Source, trained_on: Source | None = None) -> Trial:
    """A run's own data as its sensors see them or, given what it was `trained_on`, other data.

    A user's file that holds the training data is split as it was then. Any other is all test data.
    """
    path, solver, then = str(source.data), model.solver, trained_on or source
    plan = replace(_experiment(source), state_labels=0, pde_error=0)
    if Dataset.is_dataset(path):
        source.refuse(Layout.names(), f"{path} describes itself")
        dataset = Dataset.load(path)
        for name in ("grid", "dt", "fields"):
            ours, theirs = getattr(solver, name), getattr(dataset.solver, name)
            if ours != theirs:
                raise ValueError(f"{path} has the {name} {theirs}, but the model {ours}")
        dataset.splits.setdefault("train", next(iter(dataset.splits.values())))
        return plan.trial(dataset, model.sensors)
    case = observe_like(path, source, model.sensors, solver)
    if then.checksum == case.checksum() or not (trained_on or then.checksum):
        splits = _split(case, model.settings)
    elif trained_on:
        if then.data and Path(path).resolve() == Path(then.data).resolve():
            notes.warning("These scores may include frames that the model learned from")
        splits = dict.fromkeys(("train", "test"), case.observed())
    else:
        raise ValueError(
            f"what is read from {path} is not what the run was trained on, so its held-out "
            "part is unknown; name the file after the run, to score all that the flags select"
        )
    return plan.degrade(model.sensors, solver, splits)


def place_sensors(options: Train | Evaluate, grid: Grid) -> Sensors:
    """The sensors that the settings put on whole frames."""
    if options.positions is None:
        return _experiment(options).sensors(grid)
    return Sensors.at(grid, read_positions(options.positions)[0])


def _experiment(options: Train | Evaluate | Source) -> Experiment:
    stride = options.sensor_stride or Experiment.stride
    return Experiment(**options.given(*Ablations.names()), stride=stride)


def _split(case: Case, settings: Any) -> dict[str, Observed]:
    frames = settings.history, settings.unused_frames()
    rest, test = case.observed().split(HELD_OUT, *frames)
    validating = isinstance(settings, LoopSettings)  # a search has no best epoch to choose
    train, validation = rest.split(HELD_OUT * validating, *frames)
    splits = {"train": train, "validation": validation, "test": test}
    return {name: split for name, split in splits.items() if split is not None}


def _with_physics(solver: Solver, options: Train) -> Solver:
    """A data set's solver with the settings' equation, coefficients and stepping."""
    equation, stepping = solver.equation, physics.stepping(options)
    if options.equation is not None:
        known, equation = equation.coefficients, physics.load_equation(options.equation)
        equation = equation.on(solver.grid.ndim)
        if len(equation.fields) != len(solver.fields):
            raise ValueError(
                f"{equation.name} needs a field for each of {', '.join(solver.fields)}"
            )
        equation = equation(**{k: v for k, v in known.items() if k in equation.coefficient_names})
    equation = equation(**physics.coefficients(options, equation, solver.grid))
    if options.equation or options.set or stepping:
        stepping.setdefault("substeps", "auto")  # the file's number held for the file's solver
    fields = solver.fields if set(solver.fields) == set(equation.fields) else equation.fields
    return changed(solver, equation, fields=fields, **stepping)


def _learning(solver: Solver, options: Train) -> Solver:
    """The solver with the coefficients of --learn as parameters."""
    names, guesses = options.learn or [], solver.equation.coefficients
    solver.equation.check_names(dict.fromkeys(names))

    def learned(guess: Any) -> Any:
        if isinstance(guess, Series):
            return Series(guess.times, learned(guess.values))
        return torch.nn.Parameter(torch.as_tensor(guess).float())

    return changed(solver, solver.equation(**{name: learned(guesses[name]) for name in names}))
