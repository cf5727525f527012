"""The pictures of `check` and `predict`."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rplpo_fast.cli.forecast import Forecast
from rplpo_fast.diagnosis import Report
from rplpo_fast.grid import Grid

PANEL = (4.2, 3.3)  # inches
MOST_CURVES = 6


def check_picture_path(path: Path | None) -> None:
    """Refuse a picture's name before any work is done for it."""
    if path and path.suffix.lower() not in (".png", ".pdf", ".svg", ".jpg"):
        raise ValueError(f"{path}: a picture's name must end in .png, .pdf, .svg or .jpg")


def draw_report(report: Report, grid: Grid) -> Figure:
    """Where the residual lies: over the frames, and over the grid for each field."""
    figure, (panels,) = _figure(1, 1 + len(report.by_field))
    panels[0].plot(100 * report.by_frame.numpy(), marker=".", label="worst field")
    panels[0].axhline(100 * report.tolerance, color="gray", linestyle="--", label="limit")
    panels[0].set(xlabel="frame", ylabel="residual (% of the change)", yscale="log")
    panels[0].legend()
    for panel, name, cells in zip(panels[1:], report.by_field, report.by_cell, strict=True):
        _draw_field(panel, grid, 100 * cells.numpy(), cmap="magma")
        panel.set_title(f"residual of {name} (% of its change)")
    return figure


def draw_forecast(forecast: Forecast) -> Figure:
    """The first trajectory: each field now and at the last step, and its course at some sensors."""
    figure, rows = _figure(len(forecast.fields), 3)
    for index, (name, panels) in enumerate(zip(forecast.fields, rows, strict=True)):
        states = forecast.states[0, [0, -1], index]
        limits = {"vmin": states.min(), "vmax": states.max()}
        titles = (f"{name}, reconstructed", f"{name}, {forecast.steps} steps ahead")
        for panel, state, title in zip(panels, states, titles, strict=False):
            _draw_field(panel, forecast.grid, state, **limits)
            panel.set_title(title)
            if forecast.grid.ndim == 2:
                panel.scatter(*forecast.positions.T, s=12, c="white", edgecolors="black")
        _draw_courses(panels[2], forecast.history[0, :, index], forecast.readings[0, :, index])
        panels[2].set_title(f"{name} at sensors (dots: readings)")
    return figure


def _figure(rows: int, columns: int) -> tuple[Figure, Any]:
    figure = Figure(figsize=(PANEL[0] * columns, PANEL[1] * rows), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False)


def _draw_field(panel: Axes, grid: Grid, values: np.ndarray, **colours: Any) -> None:
    """A curve in 1-D and a map in 2-D. Of a 3-D field, the middle slice in z."""
    x, *others = (points.numpy() for points in grid.coordinates())
    panel.set_xlabel("x")
    if not others:
        panel.plot(x, values)
        return
    plane = values if grid.ndim == 2 else values[..., grid.shape[2] // 2]
    mesh = panel.pcolormesh(x, others[0], plane.T, rasterized=True, **colours)
    panel.set_ylabel("y" if grid.ndim == 2 else "y, at the middle of z")
    panel.figure.colorbar(mesh, ax=panel)


def _draw_courses(panel: Axes, history: np.ndarray, readings: np.ndarray) -> None:
    count = readings.shape[1]
    for sensor in np.linspace(0, count - 1, min(count, MOST_CURVES)).astype(int):
        (line,) = panel.plot(readings[:, sensor])
        panel.plot(range(1 - len(history), 1), history[:, sensor], ".", color=line.get_color())
    panel.set_xlabel("steps ahead")
