"""Testing whether a file's frames fit an equation."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import h5py
import torch

from rplpo_fast.data.dataset import Dataset
from rplpo_fast.diagnosis import Report, check
from rplpo_fast.diagnosis.setup import of_samples
from rplpo_fast.nn.loss import PDELoss, SteadyLoss
from rplpo_fast.nn.solver import Solver
from rplpo_fast.nn.start_times import start_times
from rplpo_fast.pde.grid import Grid
from rplpo_fast.readers import Recording
from rplpo_fast.workflows import files, physics
from rplpo_fast.workflows.clock import first_times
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
    if recording.at_sensors:
        raise ValueError(f"{recording.path}: it holds sensor readings, and check needs whole grids")
    grid = make_grid(options, recording, known.grid if known else None)
    recording = files.on_axes(recording, equation, grid)
    _require_frames(recording, options)
    loss_fn = _loss(options, equation, grid, recording, known)
    recording = files.as_depths(recording, options, loss_fn)
    mask = None
    if options.mask:
        mask = files.read_on_grid(options.mask, loss_fn.grid, recording, "keep").nan_to_num() != 0
    frames = recording.values[:, -1] if options.steady else recording.values
    clock = {"t0": _start_times(options, recording, known)} if loss_fn.driven else {}
    try:
        report = check(loss_fn, frames, tolerance=options.tolerance, mask=mask, **clock)
    except ValueError as error:
        raise ValueError(f"{options.file}: {error}") from error
    if options.plot:
        from rplpo_fast.workflows.drawing import plot_report  # matplotlib is slow to import

        plot_report(report, loss_fn.grid, options.plot)
    notes.info(files.describe(recording, loss_fn.grid))
    return report


def _require_frames(recording: Recording, options: Check) -> None:
    if len(recording.frames) < 2 and not options.steady:
        raise ValueError(
            f"{recording.path}: check needs at least two frames, and has one; "
            "for steady states, give --steady"
        )
    if absent := recording.unmeasured:
        raise ValueError(f"{recording.path}: it lacks {', '.join(absent)}; check needs every field")


def _loss(
    options: Check, equation: Any, grid: Grid, recording: Recording, known: Solver | None
) -> PDELoss | SteadyLoss:
    """The loss of the settings. A data set from `generate` fills in those that were not given."""
    stepping = physics.stepping(options)
    values = physics.coefficients(options, equation, grid, recording)
    if known:
        stepping = {"order": known.order, "dealias": known.dealias} | stepping
        values = _of_split(options, equation.coefficient_names) | values
    values = of_samples(values, list(recording.trajectories), recording.available[0], grid.ndim)
    if options.steady:
        options.refuse(["scheme", "substeps"], "a steady state takes no steps")
        return SteadyLoss(equation(**values), grid, **stepping)
    same_scheme = known and stepping.setdefault("scheme", known.scheme) == known.scheme
    if known and same_scheme and recording.dt == known.dt:
        stepping.setdefault("substeps", known.substeps)
    return PDELoss(equation(**values), grid, files.time_step(recording), **stepping)


def _start_times(options: Check, recording: Recording, known: Solver | None) -> torch.Tensor:
    """Those of the first frames that are checked."""
    t0: Any = options.t0
    if known and t0 is None and (stored := _of_split(options, ["t0"])):
        t0 = start_times(stored["t0"], recording.available[0])[list(recording.trajectories)]
    dt = recording.dt or 0.0
    return first_times(recording, t0, dt) + options.steady * (len(recording.frames) - 1) * dt


def _of_split(options: Check, names: Sequence[str]) -> dict[str, torch.Tensor]:
    """What a data set stores for each trajectory, such as the basin's beds."""
    with h5py.File(options.file, "r") as file:
        split = file[files.states_of(options)].parent
        return {name: torch.as_tensor(split[name][()]) for name in names if name in split}
