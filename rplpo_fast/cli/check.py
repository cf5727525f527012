"""`rplpo-fast check`: whether a file's frames fit an equation."""

import argparse
from pathlib import Path
from typing import Any

import h5py
import torch

from rplpo_fast.cli import files, physics
from rplpo_fast.cli.grids import make_grid
from rplpo_fast.data.dataset import Dataset
from rplpo_fast.diagnosis import TOLERANCE, check
from rplpo_fast.diagnosis.frames import of_samples
from rplpo_fast.nn.loss import PDELoss
from rplpo_fast.nn.solver import Solver
from rplpo_fast.readers import Recording

SAMPLE = 2**24  # values: 64 MB of float32
DOES_NOT_FIT = 1


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", type=Path, help="true frames of every field on the whole grid")
    add(
        "--tolerance",
        type=float,
        default=TOLERANCE,
        help="exit 1 unless the residual is under this share of the change (default: %(default)s)",
    )
    add("--plot", type=Path, metavar="PICTURE", help="draw where the residual lies")
    add("--mask", metavar="FILE", help="an array over the grid that is 0 in cells to leave out")
    add("--all", action="store_true", help="read all of a large file, in place of a sample")
    files.add_file_flags(parser)
    physics.add_equation_flags(parser)


def run(options: argparse.Namespace) -> int:
    if options.plot:
        from rplpo_fast.cli import drawing  # matplotlib takes a while to import

        drawing.check_picture_path(options.plot)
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
    mask = options.mask and files.read_on_grid(options.mask, loss_fn.grid, recording, "keep")
    mask = None if mask is None else mask.nan_to_num() != 0
    try:
        report = check(loss_fn, recording.values, tolerance=options.tolerance, mask=mask)
    except ValueError as error:
        raise ValueError(f"{options.file}: {error}") from error
    if options.plot:
        drawing.plot_report(report, loss_fn.grid, options.plot)
    print(files.describe(recording, loss_fn.grid), report, sep="\n")
    return 0 if report.ok else DOES_NOT_FIT


def _require_frames(recording: Recording) -> None:
    if recording.at_sensors:
        raise ValueError(f"{recording.path}: it holds sensor readings, and check needs whole grids")
    if len(recording.frames) < 2:
        raise ValueError(f"{recording.path}: check needs at least two frames, and has one")
    if absent := recording.unmeasured:
        raise ValueError(f"{recording.path}: it lacks {', '.join(absent)}; check needs every field")


def _loss(
    options: argparse.Namespace, equation: Any, recording: Recording, known: Solver | None
) -> PDELoss:
    """The loss of the flags. A data set from `generate` fills in those that were not given."""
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


def _split_coefficients(options: argparse.Namespace, equation: Any) -> dict[str, torch.Tensor]:
    """What a data set stores for each trajectory, such as the basin's beds."""
    with h5py.File(options.file, "r") as file:
        split = file[files.states_of(options)].parent
        names = [name for name in equation.coefficient_names if name in split]
        return {name: torch.as_tensor(split[name][()]) for name in names}
