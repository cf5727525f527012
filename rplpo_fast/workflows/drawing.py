"""The pictures of `check` and `predict`."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rplpo_fast.diagnosis import Report
from rplpo_fast.evaluation import draw
from rplpo_fast.pde.grid import Grid
from rplpo_fast.workflows.forecast_files import Forecast

MOST_CURVES = 6


def plot_report(report: Report, grid: Grid, path: Path) -> None:
    """Where the residual lies: over the frames, and over the grid for each field."""
    figure, (panels,) = draw.new_figure(1, 1 + len(report.by_field))
    panels[0].plot(100 * report.by_frame.numpy(), marker=".", label="worst field")
    panels[0].axhline(100 * report.tolerance, color="gray", linestyle="--", label="limit")
    panels[0].set(xlabel="frame", ylabel="residual (% of the change)")
    draw.log_scale(panels[0])
    draw.count_along_x(panels[0])
    panels[0].legend()
    for panel, name, cells in zip(panels[1:], report.by_field, report.by_cell, strict=True):
        title = f"residual of {name} (% of its change)"
        draw.field(panel, grid, 100 * cells.numpy(), title, colours="magma")
    draw.save(figure, path)


def draw_forecast(forecast: Forecast) -> Figure:
    """The first trajectory: each field now and at the last step, and its course at some sensors."""
    figure, rows = draw.new_figure(len(forecast.fields), 3)
    for index, (name, panels) in enumerate(zip(forecast.fields, rows, strict=True)):
        states = forecast.states[0, [0, -1], index]
        titles = (f"{name}, reconstructed", f"{name}, {forecast.steps} steps ahead")
        for panel, state, title in zip(panels, states, titles, strict=False):
            draw.field(panel, forecast.grid, state, title, (states.min(), states.max()))
        draw.sensors(panels[0], forecast.grid, forecast.positions)
        _draw_courses(panels[2], forecast.history[0, :, index], forecast.readings[0, :, index])
        panels[2].set_title(f"{name} at sensors (dots: readings)")
    return figure


def _draw_courses(panel: Axes, history: np.ndarray, readings: np.ndarray) -> None:
    count = readings.shape[1]
    for sensor in np.linspace(0, count - 1, min(count, MOST_CURVES)).astype(int):
        (line,) = panel.plot(readings[:, sensor])
        panel.plot(range(1 - len(history), 1), history[:, sensor], ".", color=line.get_color())
    panel.set_xlabel("steps ahead")
    draw.count_along_x(panel)
