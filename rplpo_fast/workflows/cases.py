"""A user's file as a model sees it: readings, the sensors that took them, and a solver."""

import logging
import zlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from rplpo_fast.data.experiment import Experiment
from rplpo_fast.data.observed import Observed, frame_times
from rplpo_fast.methods.memory import check_memory, count_pairs
from rplpo_fast.nn.solver import Solver
from rplpo_fast.readers import Recording
from rplpo_fast.readers.spacing import SAME_STEP
from rplpo_fast.sensing.sensors import Sensors, counted_in_cells
from rplpo_fast.workflows import physics
from rplpo_fast.workflows.clock import first_times, with_start
from rplpo_fast.workflows.files import as_depths, describe, on_axes, read_file, time_step
from rplpo_fast.workflows.grids import make_grid
from rplpo_fast.workflows.settings import Layout, Train

notes = logging.getLogger(__name__)

SAME_PLACE = 0.01  # in cells


@dataclass(frozen=True)
class Case:
    """A file as a model sees it. `readings` has every field, with NaN for what was not measured."""

    readings: Tensor
    sensors: Sensors
    solver: Solver
    #: The full frames, if the file has every field on the grid.
    states: Tensor | None
    recording: Recording
    #: Of each trajectory's first frame, if the solver reads the time.
    t0: Tensor | float

    def observed(self) -> Observed:
        times = frame_times(self.t0, self.readings, self.solver.dt)
        return Observed(self.readings, states=self.states, times=times)

    def checksum(self) -> int:
        """A number that changes with any value that was read, and with their order."""
        return zlib.crc32(self.recording.values.float().contiguous().numpy().data)


def observe(path: str | Path, options: Train, settings: Any) -> Case:
    """Everything that a method with these `settings` needs, if it will fit in memory."""
    equation = physics.load_equation(options.equation)
    recording = read_file(path, options, equation.fields)
    grid = make_grid(options, recording)
    recording, equation = on_axes(recording, equation, grid), equation.on(grid.ndim)
    pairs = count_pairs(recording.values, settings.history)
    check_memory(settings, grid.shape, len(equation.fields), pairs)
    equation = equation(**physics.coefficients(options, equation, grid, recording))
    solver = Solver(equation, grid, time_step(recording), **physics.stepping(options))
    recording = as_depths(recording, options, solver)
    absent = recording.unmeasured
    observed = [name not in absent for name in equation.fields] if absent else None
    if recording.positions is not None:
        options.refuse(["sensor_stride"], f"the sensors of {path} have positions")
        try:
            sensors = Sensors.at(
                grid, recording.positions, observed=observed, names=recording.sensor_names
            )
        except ValueError as error:
            raise ValueError(f"{recording.path}: {error}") from None
    elif options.sensor_stride is None and recording.at_sensors:
        raise ValueError(
            f"{recording.path}: it does not say where its sensors are; "
            "give --positions, or --sensor-stride if they are on a lattice"
        )
    else:
        sensors = Sensors.regular(
            grid, options.sensor_stride or Experiment.stride, observed=observed
        )
    case = _case(recording, sensors, solver, options)
    lacking = f"; no readings of {', '.join(absent)}" if absent else ""
    notes.info(f"{describe(recording, grid)}, {len(sensors)} sensors{lacking}")
    return case


def observe_like(
    path: str | Path, options: Layout, sensors: Sensors, solver: Solver, **overrides: Any
) -> Case:
    """A file matched to a model's fields, time step and sensors. A sensor that it lacks is NaN."""
    recording = read_file(path, options, solver.fields, **overrides)
    recording = as_depths(on_axes(recording, solver.equation, solver.grid), options, solver)
    if recording.dt is not None and abs(recording.dt / solver.dt - 1) > SAME_STEP:
        raise ValueError(
            f"{path}: its frames are {recording.dt:g} apart, but the model's are {solver.dt:g}; "
            "take every n-th with --frames ::n, or give --dt if the file's times are in other units"
        )
    if recording.at_sensors:
        recording = _in_order_of(sensors, recording)
    return _case(recording, sensors, solver, options)


def _in_order_of(sensors: Sensors, recording: Recording) -> Recording:
    if recording.positions is None:
        if recording.sensor_names:
            raise ValueError(f"{recording.path}: it names its sensors; place them with --positions")
        return recording
    if recording.positions.shape[1] != sensors.grid.ndim or np.isnan(recording.positions).any():
        raise ValueError(f"{recording.path}: its positions need {sensors.grid.ndim} coordinates")
    places = counted_in_cells(sensors.grid, torch.from_numpy(recording.positions)).numpy()
    distances, nearest = KDTree(sensors.places.numpy()).query(places, p=np.inf)
    if (strange := distances > SAME_PLACE).any():
        raise ValueError(
            f"{recording.path}: the model has no sensor at "
            f"{recording.positions[strange.argmax()].tolist()}; remove it, or train with it"
        )
    if len(set(nearest)) < len(nearest):  # sensors that share a place cannot be told apart by it
        if len(nearest) != len(sensors) or abs(places - sensors.places.numpy()).max() > SAME_PLACE:
            raise ValueError(f"{recording.path}: two of its sensors are in the same place")
        return recording
    values = recording.values.new_full((*recording.values.shape[:3], len(sensors)), torch.nan)
    values[..., nearest] = recording.values
    known = dict(zip(nearest.tolist(), recording.sensor_names or (), strict=False))
    names = tuple(known.get(index, f"#{index}") for index in range(len(sensors))) if known else None
    return replace(
        recording, values=values, positions=sensors.positions.numpy(), sensor_names=names
    )


def _case(recording: Recording, sensors: Sensors, solver: Solver, options: Layout) -> Case:
    values = recording.values.float()
    expected = (len(sensors),) if recording.at_sensors else sensors.grid.shape
    if values.shape[3:] != expected:
        kind = "sensors" if recording.at_sensors else "cells"
        raise ValueError(
            f"{recording.path}: it has {tuple(values.shape[3:])} {kind}, not {expected}"
        )
    if values.isinf().any():
        raise ValueError(f"{recording.path}: it has infinite values; store NaN for a bad reading")
    t0 = first_times(recording, options.t0, solver.dt) if solver.driven else 0.0
    recording = with_start(recording, options.t0, solver.dt)
    if recording.at_sensors:
        return Case(values.contiguous(), sensors, solver, None, recording, t0)
    states = None if values.isnan().any() else values
    return Case(sensors(values), sensors, solver, states, recording, t0)
