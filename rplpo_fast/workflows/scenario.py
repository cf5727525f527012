"""What `simulate` runs: the solver, the start, the clock and the gauges that its settings give."""

import logging
import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rplpo_fast.data.floors import elevation
from rplpo_fast.data.recorded import on_grid
from rplpo_fast.nn.solver import Solver
from rplpo_fast.pde.boundary import AXES
from rplpo_fast.pde.equation import Equation
from rplpo_fast.pde.grid import Grid
from rplpo_fast.pde.series import Series
from rplpo_fast.readers import Field, Recording, read, read_field, read_positions
from rplpo_fast.readers.units import Units
from rplpo_fast.sensing.sensors import Sensors
from rplpo_fast.training.processes import choose_device
from rplpo_fast.workflows import files, physics
from rplpo_fast.workflows.clock import on_clock, parse_time
from rplpo_fast.workflows.grids import for_each_axis, make_grid, parse_boundary
from rplpo_fast.workflows.restart import earlier_run, going_on
from rplpo_fast.workflows.simulation_settings import Simulate
from rplpo_fast.workflows.values import file_and_name
from rplpo_fast.workflows.water_sides import over_the_bed

notes = logging.getLogger(__name__)

MAX_STEPS = 10**7
DEFAULT_STEPS = 100
FAR_FROM_ZERO = 1e8  # three years of seconds. A start beyond that, either way, is a date


@dataclass(frozen=True)
class Scenario:
    solver: Solver
    start: Tensor  # (1, field, *grid)
    t0: float
    steps: int
    dated: bool  # whether its times are dates
    bed: Tensor | None  # an elevation over the grid in float64, if the equation is of water
    gauges: Sensors | None
    gauge_names: tuple[str, ...]
    coefficients: dict[str, float | str]  # as --set gave them


def prepare(options: Simulate) -> Scenario:
    equation = physics.load_equation(options.equation or "flood")
    dtype = torch.float64 if options.double else torch.float32
    given = _read_start(options, equation)
    options = going_on(options, equation)
    survey = _read_bed(options, equation)
    grid = _grid(options, given, survey)
    values = physics.coefficients(options, equation, grid, given)
    if survey:
        like = given if survey.values.shape == grid.shape else None  # neither is then interpolated
        values["bed"] = _on_grid(survey, grid, options.bed, like).to(dtype).expand(1, *grid.shape)
    equation = equation(**values).on(grid.ndim)
    floor = elevation(equation, grid)
    bed = None if floor is None else floor[0]
    grid = over_the_bed(grid, equation.fields, bed, options)
    start = _start(options, equation, grid, given, bed).to(choose_device(options.device), dtype)
    stepping = physics.stepping(options)
    t0, dt, steps = _clock(options, given, Solver(equation, grid, 1.0, **stepping))
    solver = Solver(equation, grid, dt, **stepping).to(start.device)
    gauges, names = _gauges(options, grid)
    dated = abs(t0) > FAR_FROM_ZERO
    return Scenario(solver, start[None], t0, steps, dated, bed, gauges, names, options.set or {})


def _read_start(options: Simulate, equation: Equation) -> Recording | None:
    if not options.start:
        own = files.units_of(options)
        if isinstance(own, dict) and (unused := own.keys() - {"t", *AXES}):
            raise ValueError(f"--units names {min(unused)}, which is in none of the files given")
        return None
    how: dict[str, Any] = options.given("axes", "fields") | {
        "variables": options.variable or (),
        "units": _units(options, options.start),
        "missing": options.missing_value,
        "frames": slice(options.frame, options.frame + 1 or None),
        "trajectories": slice(1),
    }
    given = read(options.start, expect=equation.fields, **how)
    if given.at_sensors:
        raise ValueError(f"{given.path}: it holds sensor readings, and a start needs whole grids")
    return given


def _read_map(options: Simulate, name: str) -> Field:
    """That of --bed or --level."""
    file, variable = file_and_name(getattr(options, name))
    units = _units(options, file, name)
    return read_field(file, variable, units=units, missing=options.missing_value)


def _units(options: Simulate, file: str | Path, coefficient: str | None = None) -> Units:
    """An earlier run is in the solver's units, so the same flags must not convert it again."""
    return "keep" if earlier_run(file) else files.units_of(options, coefficient)


def _read_bed(options: Simulate, equation: Equation) -> Field | None:
    if not options.bed:
        options.refuse(["gaps"], "it fills those of --bed")
        return None
    if "bed" not in equation.coefficient_names or "bed" in (options.set or {}):
        raise ValueError(f"leave out --bed: {equation.name} has no bed, or --set gives it")
    survey = _read_map(options, "bed")
    missing = np.isnan(survey.values)
    if missing.any():
        if options.gaps is None:
            raise ValueError(
                f"{options.bed}: {missing.sum():,} cells have no value; give their elevation as "
                "--gaps, which is high for land that stays dry"
            )
        survey.values[missing] = options.gaps
    return survey


def _grid(options: Simulate, given: Recording | None, survey: Field | None) -> Grid:
    """That of the start or else of the bed, with any other --shape."""
    if survey and not (given and any(x is not None for x in given.coordinates)):
        values = torch.from_numpy(survey.values)[None, None, None]
        points = tuple(survey.coordinates.get(axis) for axis in AXES[: values.dim() - 3])
        one, path = range(1), Path(options.bed or "")
        given = Recording(path, values, ("bed",), None, None, None, one, one, (1, 1), points)
    if not given:
        if not (options.shape and options.extent and options.boundary):
            raise ValueError("give a START or --bed, or else --shape, --extent and --boundary")
        ndim = max(len(options.shape), len(options.extent))
        boundary = parse_boundary(options.boundary, options)
        return Grid(
            boundary=boundary, points=options.points or "cells", **for_each_axis(options, ndim)
        )
    own = make_grid(replace(options, shape=None), given)
    grid = replace(own, shape=for_each_axis(options, own.ndim).get("shape", own.shape))
    if grid.shape == own.shape:
        _check_placing(given, grid)
    return grid


def _check_placing(given: Recording, grid: Grid) -> None:
    """A file of the grid's own shape is not interpolated, whatever its coordinates say."""
    axes = zip(given.coordinates, grid.coordinates(), grid.spacing, strict=True)
    known = [(x, at.numpy(), step) for x, at, step in axes if x is not None and len(x) == len(at)]
    if not any(abs(x - at).max() > step for x, at, step in known):
        return
    if all(x[0] - step <= at[0] and at[-1] <= x[-1] + step for x, at, step in known):
        raise ValueError(
            f"{given.path}: --origin and --extent lie inside it. To cut that window, give a "
            f"--shape other than its own {grid.shape}; if its lengths are in another unit, --units"
        )
    notes.warning(
        f"{given.path}: the whole of it is laid over --origin and --extent, in place of its "
        "coordinates"
    )


def _on_grid(field: Field, grid: Grid, name: object, like: Recording | None = None) -> Tensor:
    try:
        values = on_grid(field, grid, like).double()
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None
    return _covering(values, grid, name)


def _covering(values: Tensor, grid: Grid, name: object) -> Tensor:
    sizes = zip(values.shape, grid.shape, strict=False)
    if values.dim() != grid.ndim or any(size not in (1, n) for size, n in sizes):
        raise ValueError(
            f"{name}: its shape is {tuple(values.shape)} and the grid's {grid.shape}, and it has "
            "no coordinates to interpolate by"
        )
    if not values.isfinite().all():
        raise ValueError(f"{name}: it must be finite, with no gaps")
    return values.expand(grid.shape)


def _start(
    options: Simulate, equation: Equation, grid: Grid, given: Recording | None, bed: Tensor | None
) -> Tensor:
    """A vector that is not given is at rest, and land is dry unless a level covers it."""
    fields: dict[str, Tensor] = {}
    if given:
        points = dict(zip(AXES, given.coordinates, strict=False))
        for name, values in zip(given.fields, given.values[0, 0], strict=True):
            if name in equation.fields and name not in given.unmeasured:
                fields[name] = _on_grid(Field(values.numpy(), points), grid, given.path)
    if (level := options.level) is not None:
        if bed is None or "h" in fields:
            raise ValueError(
                "leave out --level: it gives the depth h over a bed, if START does not"
            )
        if isinstance(level, str):
            surface = _read_map(options, "level")
            surface.values[np.isnan(surface.values)] = float(bed.min()) - 1  # dry land
            fields["h"] = _on_grid(surface, grid, level) - bed
        else:
            fields["h"] = level - bed
        fields["h"] = fields["h"].clamp(min=0)
    optional = {*equation.nonnegative, *(name for vector in equation.vectors for name in vector)}
    if lacking := [name for name in equation.fields if name not in {*fields, *optional}]:
        remedy = ", or give --level" * (bed is not None and "h" in lacking)
        raise ValueError(f"{equation.name} needs a START file with {', '.join(lacking)}{remedy}")
    for name in equation.nonnegative:
        if name in fields and fields[name].min() < 0:
            raise ValueError(
                f"{options.start}: {name} is as low as {fields[name].min():.3g}, but it is a "
                "depth; give a surface's elevation as --level"
            )
    zero = torch.zeros(grid.shape, dtype=torch.float64)
    return torch.stack([fields.get(name, zero) for name in equation.fields])


def _clock(options: Simulate, given: Recording | None, solver: Solver) -> tuple[float, float, int]:
    """t0, dt and the steps. By default a run lasts for as long as all its series do."""
    series = [module.knots for module in solver.modules() if isinstance(module, Series)]
    first = max((times[0] for times in series), default=-math.inf)
    last = min((times[-1] for times in series), default=math.inf)
    if options.t0 is not None:
        t0 = parse_time(options.t0)
    elif given and given.start is not None:
        t0 = float(on_clock(given.start)[0])
    else:
        t0 = first if series else 0.0
    duration = last - t0 if options.duration is None else options.duration
    if duration == math.inf:
        raise ValueError("give --duration, the time to simulate")
    if series and not first <= t0 < t0 + duration * (1 - 1e-9) <= last:
        raise ValueError(
            f"the series run from {first:.12g} to {last:.12g}, and do not cover {duration:.12g} "
            f"from {t0:.12g}; see --t0 and --duration"
        )
    dt = duration / DEFAULT_STEPS if options.dt is None else options.dt
    if not 0 < dt <= duration or duration / dt > MAX_STEPS:
        raise ValueError(
            f"the duration must be from 1 to {MAX_STEPS:,} times --dt; got {duration:g} and {dt:g}"
        )
    steps = math.floor(duration / dt + 1e-6)
    if (stored := steps - steps % options.every) < duration / dt - 1e-6:
        notes.warning(
            f"the last stored frame is {stored * dt:g} after the start, not {duration:g}; to store "
            "the end, make the duration a multiple of --dt times --every"
        )
    return t0, dt, steps


def _gauges(options: Simulate, grid: Grid) -> tuple[Sensors | None, tuple[str, ...]]:
    if not options.gauges:
        return None, ()
    positions, names = read_positions(options.gauges, units=options.units)
    try:
        gauges = Sensors.at(grid, positions)
    except ValueError as error:
        raise ValueError(f"{options.gauges}: {error}") from None
    return gauges, names or tuple(map(str, range(len(positions))))
