"""Running a trained model under other series, and on the clock that it was trained on."""

from pathlib import Path

from rplpo_fast.data.dataset import Dataset
from rplpo_fast.evaluation.forecaster import Forecaster
from rplpo_fast.pde.series import Series
from rplpo_fast.training.run_folder import read_metrics
from rplpo_fast.workflows import physics
from rplpo_fast.workflows.grids import parse_boundary
from rplpo_fast.workflows.settings import Evaluate, Predict


def with_drive(
    model: Forecaster, options: Evaluate | Predict, data: str | Path | None
) -> Forecaster:
    """The model for other `data`, if any, with the series of a data set or of the settings."""
    solver = model.solver
    if not solver.driven:
        options.refuse(["set", "boundary"], "nothing in this model's physics changes in time")
        return model
    if data and Dataset.is_dataset(data):
        known = Dataset.load_solver(data)
        values = known.equation.coefficients.items()
        series = {name: value for name, value in values if isinstance(value, Series)}
        model = model.driven_by(known.grid.boundary, **series)
    elif data and options.t0 is None:
        folder = options.run if options.run.is_dir() else options.run.parent
        if (then := read_metrics(folder).get("source", {}).get("t0")) is not None:
            raise ValueError(
                f"{options.run} was trained with --t0 {then}, so give the time of the first frame "
                f"of {data} on that clock, as --t0"
            )
    boundary = parse_boundary(options.boundary, options) if options.boundary else None
    return model.driven_by(boundary, **physics.coefficients(options, solver.equation, solver.grid))
