"""The files of `simulate`: netCDF that is written as the run goes, and the gauges' table."""

import json
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from rplpo_fast.data.outputs import writing
from rplpo_fast.pde.boundary import AXES
from rplpo_fast.readers.request import optional_library
from rplpo_fast.workflows.forecast_files import FORMULA
from rplpo_fast.workflows.restart import FORMAT
from rplpo_fast.workflows.scenario import Scenario

FORMAT_VERSION = 1
AT_GAUGES = "_at_sensors"


class Recorder:
    """It keeps every n-th frame, and from all frames the gauges' readings and the greatest depth.

    Maps are stored with x last, as GIS programs expect.
    """

    def __init__(self, path: Path, scenario: Scenario, every: int) -> None:
        self.path, self.scenario, self.every, self.done = path, scenario, every, 0
        self.fields, self.grid = scenario.solver.fields, scenario.solver.grid
        self.axes = tuple(AXES[: self.grid.ndim][::-1])
        self.deepest = torch.zeros(self.grid.shape)

    def __enter__(self) -> Self:
        self.file = optional_library("netCDF4").Dataset(self.path, "w")
        return self

    def __exit__(self, failure: Any, *_: Any) -> None:
        with self.file:
            if not failure and self.scenario.bed is not None:
                self._map("max_depth", self.deepest)

    def add(self, frames: Tensor) -> None:
        """The next (time, field, *grid) frames."""
        frames, scenario, first = frames.cpu(), self.scenario, self.done
        if not first:
            self._declare(frames.numpy().dtype)
        kept, place = frames[-first % self.every :: self.every].numpy(), -(-first // self.every)
        for name, values in zip(self.fields, kept.swapaxes(0, 1), strict=True):
            if len(values):
                self.file[name][place : place + len(kept)] = np.moveaxis(values.T, -1, 0)
        self.done += len(frames)
        if scenario.bed is not None:
            self.deepest = self.deepest.maximum(frames[:, self.fields.index("h")].amax(0))
        if scenario.gauges is not None:
            readings = dict(zip(self.fields, scenario.gauges(frames).unbind(1), strict=True))
            if scenario.bed is not None:
                readings["level"] = readings["h"] + scenario.gauges.sample(scenario.bed)
            for name, values in readings.items():
                self.file[name + AT_GAUGES][first : self.done] = values.numpy()

    def _declare(self, dtype: np.dtype) -> None:
        file, scenario = self.file, self.scenario
        equation = scenario.solver.equation.name
        file.setncatts({"format": FORMAT, "version": FORMAT_VERSION})
        file.setncatts({"equation": equation, "points": self.grid.points})
        file.setncatts({"coefficients": json.dumps(scenario.coefficients)})
        times = scenario.t0 + scenario.solver.dt * np.arange(scenario.steps + 1)
        self._times("time", times[:: self.every])
        for axis, points in zip(AXES, self.grid.coordinates(), strict=False):
            self._axis(axis, points.numpy()).axis = axis.upper()
        for name in self.fields:
            file.createVariable(name, dtype, ("time", *self.axes), fill_value=False)
        if scenario.bed is not None:
            self._map("bed", scenario.bed)
        if scenario.gauges is not None:
            self._times("sensor_time", times)
            self._axis("sensor", np.array(scenario.gauge_names))
            for axis, places in zip(AXES, scenario.gauges.positions.T, strict=False):
                file.createVariable(f"sensor_{axis}", "f8", ["sensor"])[:] = places.numpy()
            for name in self.fields + ("level",) * (scenario.bed is not None):
                kind = "f8" if name == "level" else dtype
                file.createVariable(name + AT_GAUGES, kind, ("sensor_time", "sensor"))

    def _axis(self, name: str, values: np.ndarray) -> Any:
        self.file.createDimension(name, len(values))
        variable = self.file.createVariable(name, values.dtype, [name])
        variable[:] = values
        return variable

    def _times(self, name: str, times: np.ndarray) -> None:
        variable = self._axis(name, times)
        if self.scenario.dated:
            variable.units = "seconds since 1970-01-01"

    def _map(self, name: str, values: Tensor) -> None:
        array = values.numpy().T
        self.file.createVariable(name, array.dtype, self.axes)[:] = array


def write_gauges(run: Any, path: Path) -> None:
    """A row for each time and gauge, as `train` and `predict` read a log."""
    names = {f"sensor_{axis}": axis for axis in AXES if f"sensor_{axis}" in run}
    names |= {name: name.removesuffix(AT_GAUGES) for name in run if name.endswith(AT_GAUGES)}
    readings = run[list(names)].rename(names | {"sensor_time": "time"})
    # A spreadsheet would run a name from the user's table that begins like a formula.
    readings["sensor"] = [FORMULA.sub("'", name) for name in readings["sensor"].values]
    if readings["time"].dtype.kind == "f":
        readings["time"] = [float(f"{time:.12g}") for time in readings["time"].values]
    with writing(path) as draft:
        readings.to_dataframe(["time", "sensor"]).to_csv(draft)
