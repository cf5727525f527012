"""A forecast with its coordinates, and the files that hold it."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rplpo_fast.pde.grid import Grid
from rplpo_fast.readers.request import optional_library

FORMAT_VERSION = 1
FORMULA = re.compile(r"^(?=\s*[=+@-])(?!-[\d.]+$)")


@dataclass(frozen=True)
class Forecast:
    """Arrays (trajectory, step, field, ...) in physical units. Step 0 is at the last reading.

    `history` is the latest readings, at `history_times`, and `rejected` flags those that were set
    aside. Only an ensemble gives spreads. `floors` is the (field, *grid) bed under a depth.
    """

    fields: tuple[str, ...]
    grid: Grid
    positions: np.ndarray
    sensor_names: tuple[str, ...]
    trajectory_names: tuple[str, ...]
    times: np.ndarray
    history: np.ndarray
    readings: np.ndarray
    states: np.ndarray
    history_times: np.ndarray
    rejected: np.ndarray
    floors: np.ndarray
    vectors: tuple[tuple[str, ...], ...]
    readings_spread: np.ndarray | None = None
    states_spread: np.ndarray | None = None

    @property
    def steps(self) -> int:
        return self.times.shape[1] - 1

    def at_sensors(self) -> Any:
        places = {axis: ("sensor", p) for axis, p in zip("xyz", self.positions.T, strict=False)}
        return self._dataset(
            self.readings,
            self.readings_spread,
            ["sensor"],
            sensor=list(self.sensor_names),
            **places,
        )

    def on_grid(self) -> Any:
        points = {a: p.numpy() for a, p in zip("xyz", self.grid.coordinates(), strict=False)}
        return self._dataset(self.states, self.states_spread, list(points), **points)

    def _dataset(
        self, values: np.ndarray, spread: np.ndarray | None, place: list[str], **coordinates: Any
    ) -> Any:
        axes = ("trajectory", "step", *place)
        arrays = {"": values} | ({} if spread is None else {"_spread": spread})
        return optional_library("xarray").Dataset(
            {
                name + kind: (axes, array[:, :, index])
                for kind, array in arrays.items()
                for index, name in enumerate(self.fields)
            },
            {
                "trajectory": list(self.trajectory_names),
                "step": np.arange(self.steps + 1),
                "time": (axes[:2], self.times),
                **coordinates,
            },
            {"format": "rplpo-fast forecast", "version": FORMAT_VERSION},
        )


def writers(path: Path) -> dict[Path, Callable[[Forecast, Path], None]]:
    """The files that a forecast named `path` is written to, each with its writer."""
    optional_library("xarray")
    if path.suffix.lower() == ".nc":
        optional_library("netCDF4")
        return {path: _write_netcdf}
    if path.suffix.lower() == ".csv":
        on_grid = path.with_stem(f"{path.stem}_fields")
        return {
            path: lambda forecast, to: _write_csv(forecast, forecast.at_sensors(), to),
            on_grid: lambda forecast, to: _write_csv(forecast, forecast.on_grid(), to),
        }
    raise ValueError(f"{path}: the forecast's name must end in .nc or .csv")


def _write_netcdf(forecast: Forecast, path: Path) -> None:
    names = {name: f"{name}_at_sensors" for name in forecast.at_sensors()}
    names |= {axis: f"sensor_{axis}" for axis in "xyz"[: forecast.grid.ndim]}
    both = forecast.on_grid().assign(forecast.at_sensors().rename(names))
    both.to_netcdf(path, engine="netcdf4")


def _write_csv(forecast: Forecast, dataset: Any, path: Path) -> None:
    for name in {"trajectory", "sensor"} & set(dataset.dims):
        # A spreadsheet would run a name from the user's log that begins like a formula.
        dataset[name] = [FORMULA.sub("'", text) for text in dataset[name].values]
    table = dataset.to_dataframe(dataset[forecast.fields[0]].dims).reset_index()
    keys = ["trajectory", "step", "time", "sensor", *"xyz"[: forecast.grid.ndim]]
    table[[*(key for key in keys if key in table), *dataset]].to_csv(path, index=False)
