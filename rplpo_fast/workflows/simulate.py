"""Running an equation from files, into files."""

import logging
import math
import shutil
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from tqdm.auto import tqdm

from rplpo_fast.data.outputs import claimed, writing
from rplpo_fast.readers.request import optional_library
from rplpo_fast.runtime import BlowUp
from rplpo_fast.workflows.scenario import Scenario, prepare
from rplpo_fast.workflows.simulation_files import Recorder, write_gauges
from rplpo_fast.workflows.simulation_settings import Simulate

notes = logging.getLogger(__name__)

STRETCH_BYTES, STRETCH_STEPS = 2**22, 16  # of one rollout: enough to hide the cost of writing it


def simulate(start: str | Path | None = None, **keywords: Any) -> list[Path]:
    """`rplpo-fast simulate`: run an equation, by default a flood, from files and into files.

    Args:
        start: a file of the fields to start from, if the bed and `level` do not give them.
        keywords: the command's flags, such as `bed="valley.asc"` and `boundary="wall"`.

    Returns:
        The files that it wrote.

    Raises:
        ValueError: a file or a setting is unsuitable, or the run blows up.
        OSError: a file cannot be read or written.
    """
    options = Simulate.create(start=start, **keywords)
    for library in "netCDF4", "xarray":
        optional_library(library)
    table = options.out.with_name(f"{options.out.stem}_gauges.csv")
    paths = [options.out, *[table] * bool(options.gauges), *filter(None, [options.plot])]
    if options.plot:
        from rplpo_fast.workflows import simulation_pictures  # matplotlib is slow to import

        simulation_pictures.check_format(options.plot)
    with claimed(*paths, overwrite=options.overwrite):
        scenario = prepare(options)
        _check_room(scenario, options)
        notes.info(_describe(scenario))
        with ExitStack() as closing:
            draft = closing.enter_context(writing(options.out))
            recorder = closing.enter_context(Recorder(draft, scenario, options.every))
            for frames in _stretches(scenario, options.progress):
                recorder.add(frames)
        with optional_library("xarray").open_dataset(options.out, decode_timedelta=False) as run:
            if options.gauges:
                write_gauges(run, table)
            if options.plot:
                simulation_pictures.draw_run(run, scenario.solver.grid, options.plot)
    return paths


@torch.no_grad()
def _stretches(scenario: Scenario, progress: bool) -> Iterator[Tensor]:
    """The start and then all the frames, a few at a time, as (time, field, *grid)."""
    solver, state = scenario.solver, scenario.start
    most = min(max(1, STRETCH_BYTES // state.nbytes), STRETCH_STEPS)
    yield state
    with tqdm(total=scenario.steps, unit="step", disable=not progress) as bar:
        for done in range(0, scenario.steps, most):
            steps = min(most, scenario.steps - done)
            try:
                frames = solver.rollout(state, steps, t0=scenario.t0 + done * solver.dt)[0, 1:]
            except BlowUp as error:
                raise error.after(done) from None
            except RuntimeError as error:  # which the open file would put down to a full disk
                raise ValueError(f"the solver stopped after step {done}: {error}") from error
            if not frames[-1].isfinite().all():
                raise ValueError(f"the run blew up by step {done + steps}; use --substeps auto")
            state = frames[-1:]
            yield frames
            bar.update(steps)


def _check_room(scenario: Scenario, options: Simulate) -> None:
    needed = (scenario.steps // options.every + 2) * scenario.start.nbytes
    if needed > (free := shutil.disk_usage(options.out.parent).free):
        raise ValueError(
            f"{options.out} would take {needed / 1e9:.3g} GB, and {free / 1e9:.3g} GB are free; "
            f"give --every {math.ceil(2 * options.every * needed / free)} or more"
        )


def _describe(scenario: Scenario) -> str:
    """What the settings were taken to mean, so that a misreading shows."""
    solver, grid = scenario.solver, scenario.solver.grid
    shape, extent, origin = (
        joint.join(f"{x:.8g}" for x in values)
        for joint, values in ((" × ", grid.shape), (" × ", grid.extent), (", ", grid.origin))
    )
    text = (
        f"{solver.equation.name} on {shape} {grid.points} over {extent} from ({origin}); "
        f"{scenario.steps} steps of {solver.dt:g}"
    )
    if scenario.bed is None:
        return text
    wet = (scenario.start[0, solver.fields.index("h")] > 0).float().mean()
    return f"{text}; bed from {scenario.bed.min():.4g} to {scenario.bed.max():.4g}, {wet:.0%} wet"
