"""Testing whether a file's frames fit an equation."""

import logging
from pathlib import Path
from typing import Any

import h5py
import torch

from rplpo_fast.data.dataset import Dataset
from rplpo_fast.diagnosis import Report, check
from rplpo_fast.diagnosis.frames import of_samples
from rplpo_fast.nn.loss import PDELoss
from rplpo_fast.nn.solver import Solver
from rplpo_fast.readers import Recording
from rplpo_fast.workflows import files, physics
from rplpo_fast.workflows.grids import make_grid
from rplpo_fast.workflows.settings import Check

notes = logging.getLogger(__name__)

SAMPLE = 2**24  # values: 64 MB of float32


def check_file(file: str | Path, **keywords: Any) -> Report:
    """`rplpo-fast check`. Returns what `rf.check` does."""
    options = Check.create(file=file, **keywords)
    known = Dataset.load_solver(options.file) if Dataset.is_dataset(options.file) else None
    if options.equation:
        equation = physics.load_equation(options.equation)
    elif known:
        equation = known.equation
    else:
        raise ValueError(
            f"{options.file}: no data set from `generate` is there, so give --equation"
        )
    sample = None if options.all else SAMPLE
    recording = files.read_file(options.file, options, equation.fields, sample=sample)
    _require_frames(recording)
    loss_fn = _loss(options, equation, recording, known)
    recording = files.as_depths(recording, options, loss_fn)
    mask = None
    if options.mask:
        mask = files.read_on_grid(options.mask, loss_fn.grid, recording, "keep").nan_to_num() != 0
    try:
        report = check(loss_fn, recording.values, tolerance=options.tolerance, mask=mask)
    except ValueError as error:
        raise ValueError(f"{options.file}: {error}") from error
    if options.plot:
        from rplpo_fast.workflows.drawing import plot_report  # matplotlib is slow to import

        plot_report(report, loss_fn.grid, options.plot)
    notes.info(files.describe(recording, loss_fn.grid))
    return report


def _require_frames(recording: Recording) -> None:
    if recording.at_sensors:
        raise ValueError(f"{recording.path}: it holds sensor readings, and check needs whole grids")
    if len(recording.frames) < 2:
        raise ValueError(f"{recording.path}: check needs at least two frames, and has one")
    if absent := recording.unmeasured:
        raise ValueError(f"{recording.path}: it lacks {', '.join(absent)}; check needs every field")


def _loss(options: Check, equation: Any, recording: Recording, known: Solver | None) -> PDELoss:
    """The loss of the settings. A data set from `generate` fills in those that were not given."""
    grid = make_grid(options, recording, known.grid if known else None)
    stepping = physics.stepping(options)
    values = physics.coefficients(options, equation, grid, recording)
    if known:
        stepping = {"scheme": known.scheme, "order": known.order} | stepping
        if stepping["scheme"] == known.scheme and recording.dt == known.dt:
            stepping.setdefault("substeps", known.substeps)
        values = _split_coefficients(options, equation) | values
    values = of_samples(values, list(recording.trajectories), recording.available[0], grid.ndim)
    return PDELoss(equation(**values), grid, files.time_step(recording), **stepping)


def _split_coefficients(options: Check, equation: Any) -> dict[str, torch.Tensor]:
    """What a data set stores for each trajectory, such as the basin's beds."""
    with h5py.File(options.file, "r") as file:
        split = file[files.states_of(options)].parent
        names = [name for name in equation.coefficient_names if name in split]
        return {name: torch.as_tensor(split[name][()]) for name in names}
