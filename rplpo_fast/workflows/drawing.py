"""The pictures of `check` and `predict`."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rplpo_fast.diagnosis import Report
from rplpo_fast.evaluation import draw
from rplpo_fast.pde.grid import Grid
from rplpo_fast.sensing.sensors import Sensors
from rplpo_fast.workflows.clock import on_clock
from rplpo_fast.workflows.forecast_files import Forecast

MOST_CURVES = 4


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
    """The first trajectory: each field now and at the last step, its spread, and some gauges.

    A vector on a plane takes one row, as arrows.
    """
    fields, grid = forecast.fields, forecast.grid
    vectors = [v for v in forecast.vectors if len(set(v)) == grid.ndim == 2]
    shown = [(name,) for name in fields if not any(name in v for v in vectors)] + vectors
    figure, rows = draw.new_figure(len(shown), 3 + (forecast.states_spread is not None))
    when = [_spelled(time) for time in forecast.times[0, [0, -1]]]
    for names, panels in zip(shown, rows, strict=True):
        at = [fields.index(name) for name in names]
        states = forecast.states[0, [0, -1]][:, at]
        name, values = draw.surface(", ".join(names), states[:, 0], forecast.floors[at[0]])
        titles = f"{name}\nat {when[0]}", f"{forecast.steps} steps ahead\nat {when[1]}"
        for panel, state, value, title in zip(panels, states, values, titles, strict=False):
            if len(at) > 1:
                draw.arrows(panel, grid, state, title, np.linalg.norm(states, axis=1).max())
            else:
                draw.field(panel, grid, value, title, *draw.scale(values))
        draw.sensors(panels[0], grid, forecast.positions, forecast.sensor_names * (len(at) == 1))
        if forecast.states_spread is not None:
            spread = np.linalg.norm(forecast.states_spread[0, 0, at], axis=0)
            draw.field(panels[2], grid, spread, f"spread\nat {when[0]}", (0, spread.max()), "magma")
        _draw_courses(panels[-1], forecast, at[0])
    return figure


def _spelled(time: Any) -> str:
    if isinstance(time, np.datetime64):
        return str(np.datetime_as_string(time, "auto")).replace("T", " ")
    return f"t = {float(on_clock(np.asarray(time))):.10g}"


def _draw_courses(panel: Axes, forecast: Forecast, field: int) -> None:
    """Readings as dots, and the forecast with two spreads on either side."""
    below = Sensors.at(forecast.grid, forecast.positions).sample(forecast.floors[field]).numpy()
    past, ahead = (
        times[0] if times.dtype.kind == "M" else on_clock(times[0])
        for times in (forecast.history_times, forecast.times)
    )
    for sensor in np.linspace(0, len(below) - 1, min(len(below), MOST_CURVES)).astype(int):
        course, seen = (
            x[0, :, field, sensor] + below[sensor] for x in (forecast.readings, forecast.history)
        )
        (line,) = panel.plot(ahead, course, label=forecast.sensor_names[sensor].replace("$", r"\$"))
        colour, rejected = line.get_color(), forecast.rejected[0, :, field, sensor]
        panel.plot(past[~rejected], seen[~rejected], ".", color=colour)
        foot: Any = {"transform": panel.get_xaxis_transform(), "color": colour}
        panel.plot(past[rejected], 0.03 * rejected[rejected], "x", **foot)
        if forecast.readings_spread is not None:
            band = 2 * forecast.readings_spread[0, :, field, sensor]
            panel.fill_between(ahead, course - band, course + band, color=colour, alpha=0.2, lw=0)
    name = "surface of " * bool(np.ptp(forecast.floors[field])) + forecast.fields[field]
    panel.set_title(f"{name} at sensors\n(dots: readings; ×: set aside)")
    panel.legend(fontsize="x-small", ncols=2)
    draw.clock_along_x(panel, ahead)
