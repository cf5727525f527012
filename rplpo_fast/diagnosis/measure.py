"""A set-up's residuals on all the frames, as a report."""

import math

import torch

from rplpo_fast.diagnosis.frames import Frames
from rplpo_fast.diagnosis.report import Report
from rplpo_fast.diagnosis.setup import Setup
from rplpo_fast.diagnosis.windows import Misfit, Windows, interior, squares
from rplpo_fast.runtime.blow_up import BlowUp
from rplpo_fast.runtime.budget import OverBudget

PATIENCE = 16  # times the substeps that a step's two ends ask for, before it counts as blown up
CHEAP_STEPS = 2**27  # values that a fused kernel steps in no time worth saving


def measure(setup: Setup, source: Frames, tolerance: float) -> Report:
    residual = torch.zeros(source.starts(setup.span), len(setup.fields), dtype=torch.float64)
    change = torch.zeros_like(residual)
    by_cell = torch.zeros(len(setup.fields), *setup.grid.shape, dtype=torch.float64)
    needed, bound, failure, failed_at = 1, 1.0, None, None
    for windows in source.chunks(setup.span):
        own, misfit = setup.for_trajectories(windows.trajectory), None
        if setup.takes_steps and not failure:
            try:
                misfit = _converged(own, windows)
                needed, bound = (
                    max(needed, misfit.substeps.count),
                    max(bound, misfit.substeps.stable),
                )
            except (BlowUp, OverBudget) as error:
                failed_at, cause = _first_failure(setup, windows, error)
                failure = f"from frame {failed_at[1]} of trajectory {failed_at[0]}: {cause}"
        if setup.substeps != "auto" or not setup.takes_steps:
            misfit = windows.misfit(own)
        if misfit is None:
            residual += math.inf
            by_cell += math.inf
            change += 1
            break
        residual.index_add_(0, windows.frame, misfit.residual.cpu())
        change.index_add_(0, windows.frame, misfit.change.cpu())
        by_cell += squares(misfit.cells).sum(0).cpu()
    by_cell /= change.sum(0).view(-1, *[1] * setup.grid.ndim)
    by_field = (residual.sum(0) / change.sum(0)).sqrt()
    inside = interior(setup, setup.grid.shape)
    # Fewer substeps than accuracy asks for are stable if they keep within the bound, and fit.
    enough = math.ceil(min(needed, bound)) if by_field.max() < tolerance else needed
    too_few = setup.takes_steps and setup.substeps != "auto" and int(setup.substeps) < enough
    return Report(
        tolerance,
        by_field=dict(zip(setup.fields, by_field.tolist(), strict=True)),
        by_frame=(residual / change).amax(1).sqrt(),
        by_cell=by_cell.sqrt(),
        edges=float(by_cell[:, ~inside].mean(1).max().sqrt()),
        interior=float(by_cell[:, inside].mean(1).max().sqrt()),
        steady=setup.scheme is None,
        substeps=setup.substeps if setup.takes_steps else None,
        stable_substeps=enough if setup.takes_steps and not failure else None,
        stable=bool(by_field.isfinite().all()) and not (failure or too_few),
        failure=failure,
        failed_at=failed_at,
    )


def _first_failure(
    setup: Setup, windows: Windows, error: ValueError
) -> tuple[tuple[int, int], str]:
    """A trajectory and frame that fail, by bisection, and why. Often the very first does."""
    size = 1
    while len(windows.frame) > 1:
        try:
            _converged(setup.for_trajectories(windows.trajectory[:size]), windows[:size])
            windows = windows[size:]
        except (BlowUp, OverBudget) as own:
            windows, error = windows[:size], own
        size = len(windows.frame) // 2
    cause = str(error).partition(": ")[2] or str(error)
    return (int(windows.trajectory), int(windows.frame)), cause


def _converged(setup: Setup, windows: Windows) -> Misfit:
    """With "auto", which is not let chase a blow-up for long."""
    setup = setup.but(substeps="auto")
    cheap = 0 if setup.backend == "torch" else CHEAP_STEPS // windows.frames[:, 0].numel()
    return windows.misfit(setup, max(PATIENCE * (windows.first_substeps(setup) + 4), cheap))
