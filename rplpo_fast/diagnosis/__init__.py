"""Whether a loss is set up right, judged on frames that are known to be true."""

from dataclasses import replace
from typing import Any

import torch

from rplpo_fast.diagnosis.causes import find_better_numbers, find_causes
from rplpo_fast.diagnosis.frames import Frames
from rplpo_fast.diagnosis.measure import measure
from rplpo_fast.diagnosis.report import Report, Suggestion
from rplpo_fast.diagnosis.setup import Setup
from rplpo_fast.diagnosis.trials import Trials
from rplpo_fast.nn.loss import PDELoss, SteadyLoss

__all__ = ["Report", "Suggestion", "check"]

TOLERANCE = 0.05
STANDS_OUT = 3
CLOSE_FIT = 0.2  # of the tolerance


@torch.no_grad()
def check(
    loss_fn: PDELoss | SteadyLoss,
    frames: Any,
    *,
    tolerance: float = TOLERANCE,
    mask: Any = None,
    **coefficients: Any,
) -> Report:
    """Measure how well true frames fit a loss and, if badly, look for the cause.

    It tries other schemes, orders, boundaries and kinds of grid, fits dt, the extent, the start
    time and the coefficients, and looks for a missing or wrong term.

    Args:
        loss_fn: an `rf.PDELoss` or an `rf.SteadyLoss`.
        frames: (trajectory, time, field, *grid), or for a steady loss (batch, field, *grid), in the
            layout and units that the loss takes. The first axis may be left out.
        tolerance: the frames fit if each field's residual is under this share of its change, or
            of its terms if it does not change.
        mask: the cells that count, as in a call of the loss.
        coefficients: by name, and `t0`, the time of each trajectory's first frame.

    Returns:
        A report that prints itself, and is true if the frames fit.

    Raises:
        ValueError: a shape is wrong, a coefficient is missing, or an unmasked value is NaN.

    Examples:
        >>> import torch, rplpo_fast as rf
        >>> grid = rf.Grid(64, extent=2 * torch.pi, boundary="periodic")
        >>> start = grid.coordinates()[0].sin()[None, None]
        >>> frames = rf.Solver(rf.equations.burgers(nu=0.1), grid, 0.05).rollout(start, 8)
        >>> report = rf.check(rf.PDELoss(rf.equations.burgers(nu=0.3), grid, 0.05), frames)
        >>> report.ok, report.suggestions[0].advice
        (False, 'a coefficient: use nu=0.1, not 0.3')
    """
    if not isinstance(loss_fn, PDELoss | SteadyLoss):
        kind = type(loss_fn).__name__
        raise TypeError(f"loss_fn must be an rf.PDELoss or an rf.SteadyLoss; got a {kind}")
    if not tolerance > 0:
        raise ValueError(f"tolerance must be a positive share, such as 0.05, not {tolerance}")
    source = Frames(loss_fn, frames, mask)
    setup = Setup.of(loss_fn, coefficients, source.values)
    if (length := source.values.shape[1]) < setup.span:
        least = "two" if setup.span == 2 else setup.span
        raise ValueError(f"at least {least} frames are needed; got {length}")
    report = measure(setup, source, tolerance)
    # A wrong boundary can hide in a large grid, and any fault behind a few violent frames.
    edges_stand_out = report.edges > max(tolerance, STANDS_OUT * report.interior)
    sound = report.ok and report.stable and report.median < tolerance and not edges_stand_out
    if sound and report.residual < CLOSE_FIT * tolerance:
        return report
    # Where most frames fit, the cause shows only in those that do not.
    frame = int(report.by_frame.argmax()) if report.median < tolerance and not sound else None
    sample = source.sample(min(length, 3), frame, report.failed_at)
    setup = setup.for_trajectories(sample.trajectory)
    trials = Trials(setup, sample, tolerance, report.stable_substeps or 1)
    if sound:
        return replace(report, suggestions=find_better_numbers(trials, setup))
    return replace(report, suggestions=find_causes(trials, setup, must_run=not report.stable))
