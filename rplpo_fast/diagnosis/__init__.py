"""Whether a loss is set up right, judged on frames that are known to be true."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from rplpo_fast.diagnosis.causes import find_causes
from rplpo_fast.diagnosis.frames import Frames
from rplpo_fast.diagnosis.report import Report, Suggestion
from rplpo_fast.diagnosis.setup import Setup
from rplpo_fast.nn.loss import PDELoss

__all__ = ["Report", "Suggestion", "check"]

TOLERANCE = 0.05
TRIAL_PAIRS, TRIAL_VALUES = 4, 2**17  # of the sample on which other set-ups are tried
STANDS_OUT = 3


@torch.no_grad()
def check(
    loss_fn: PDELoss,
    frames: Any,
    *,
    tolerance: float = TOLERANCE,
    mask: Any = None,
    **coefficients: Any,
) -> Report:
    """Measure how well true frames fit a loss and, if badly, look for the cause.

    Args:
        frames: (trajectory, time, field, *space), or one trajectory without the first axis, in the
            layout and units that `loss_fn.trajectory` takes.
        tolerance: the frames fit if each field's residual is under this share of its change.
        mask, coefficients: as in a call of the loss.

    Returns:
        A report that prints itself, and is true if the frames fit.
    """
    if not isinstance(loss_fn, PDELoss):
        raise TypeError(f"loss_fn must be an rf.PDELoss; got a {type(loss_fn).__name__}")
    if not tolerance > 0:
        raise ValueError(f"tolerance must be a positive share, such as 0.05, not {tolerance}")
    source, setup = Frames(loss_fn, frames, mask, coefficients), Setup.of(loss_fn)
    report = _measure(setup, source, tolerance)
    # A wrong boundary can hide in a large grid, and any fault behind a few violent frames.
    edges_stand_out = report.edges > max(tolerance, STANDS_OUT * report.interior)
    if report.ok and report.stable and report.median < tolerance and not edges_stand_out:
        return report
    # Where most frames fit, the cause shows only in those that do not.
    frame = int(report.by_frame.argmax()) if report.median < tolerance else None
    sample = source.sample(TRIAL_PAIRS, TRIAL_VALUES, frame)
    return replace(report, suggestions=find_causes(setup, sample, report))


def _measure(setup: Setup, source: Frames, tolerance: float) -> Report:
    residual = torch.zeros(source.steps, len(setup.fields), dtype=torch.float64)
    change = torch.zeros_like(residual)
    by_cell = torch.zeros(len(setup.fields), *setup.grid.shape, dtype=torch.float64)
    needed = []
    for pairs in source.chunks():
        needed.append(pairs.stable_substeps(setup))
        # Where "auto" gives up, one step still shows how far off the set-up is.
        gives_up = needed[-1] is None and setup.substeps == "auto"
        misfit = pairs.misfit(setup.but(substeps=1) if gives_up else setup)
        residual.index_add_(0, pairs.frame, misfit.residual.cpu())
        change.index_add_(0, pairs.frame, misfit.change.cpu())
        by_cell += misfit.cells.sum(0).cpu()
    by_cell /= change.sum(0).view(-1, *[1] * setup.grid.ndim)
    by_field = (residual.sum(0) / change.sum(0)).sqrt()
    inside = _interior(setup.grid.shape, setup.order // 2)
    return Report(
        tolerance,
        by_field=dict(zip(setup.fields, by_field.tolist(), strict=True)),
        by_frame=(residual / change).amax(1).sqrt(),
        by_cell=by_cell.sqrt(),
        edges=float(by_cell[:, ~inside].mean(1).max().sqrt()),
        interior=float(by_cell[:, inside].mean(1).max().sqrt()),
        substeps=None if setup.is_implicit else setup.substeps,
        stable_substeps=None if None in needed else max(filter(None, needed)),
    )


def _interior(shape: tuple[int, ...], radius: int) -> Tensor:
    """The cells that are two stencil radii from every side, or the middle of a narrower grid."""
    inside = torch.zeros(shape, dtype=torch.bool)
    widths = [min(2 * radius, (size - 1) // 2) for size in shape]
    inside[tuple(slice(w, size - w) for w, size in zip(widths, shape, strict=True))] = True
    return inside
