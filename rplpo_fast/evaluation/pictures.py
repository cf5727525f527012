"""Pictures of training and of results. They use no pyplot, and so no window and no global state."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from rplpo_fast.atomic import atomic_path
from rplpo_fast.data.observed import Observed
from rplpo_fast.grid import Grid

PANEL = (3.6, 2.8)  # inches
SHOWN_SENSORS = 3


def plot_curves(epochs: Sequence[dict[str, Any]], path: str | Path) -> None:
    """Each loss and each validation error against the epoch."""
    figure, panels = _panels(1, 2)
    for panel, group in zip(panels[0], ("losses", "validation"), strict=True):
        for name in dict.fromkeys(name for row in epochs for name in row[group]):
            values = [row[group].get(name) or np.nan for row in epochs]
            panel.plot([row["epoch"] for row in epochs], values, ".-", markersize=3, label=name)
        panel.set(xlabel="epoch", title=group)
        if any(value > 0 for row in epochs for value in row[group].values()):
            panel.set_yscale("log")
            panel.legend(fontsize="small")
    _save(figure, path)


def plot_results(model: Any, data: Observed, steps: int, folder: Path) -> None:
    """Draw a forecaster on the first trajectory: its readings, and its states if known."""
    start, solver = model.history, model.solver
    readings = data.readings[:1, : start + steps]
    steps = readings.shape[1] - start
    forecast = model.forecast(readings[:, :start], steps)
    plot_forecast(readings[0], forecast[0], solver.dt, solver.fields, folder / "forecast.png")
    if data.states is not None:
        states = data.states[0, start - 1], model.reconstruct(readings[:, :start])[0]
        title = f"Reconstructed from {len(model.sensors)} sensors"
        path = folder / "states.png"
        plot_states(*states, solver.grid, solver.fields, path, model.sensors.positions, title)


def plot_states(
    truth: Tensor,
    prediction: Tensor,
    grid: Grid,
    fields: Sequence[str],
    path: str | Path,
    positions: Tensor | None = None,
    title: str = "",
) -> None:
    """Truth, prediction and error of (field, x, y) states, with dots at the sensors' `positions`.

    A 1-D state is drawn as a line, and a 3-D one by its middle plane in z.
    """
    figure, panels = _panels(len(fields), 3)
    figure.suptitle(title)
    states = truth.cpu().numpy(), prediction.cpu().numpy()
    for row, name, true, predicted in zip(panels, fields, *states, strict=True):
        span, error = (np.nanmin(true), np.nanmax(true)), predicted - true
        worst = np.abs(error[np.isfinite(error)]).max(initial=1e-30)
        _draw(row[0], grid, true, f"{name}: truth", span, "viridis")
        _draw(row[1], grid, predicted, f"{name}: prediction", span, "viridis")
        _draw(row[2], grid, error, f"{name}: error", (-worst, worst), "RdBu_r")
        if positions is not None and grid.ndim == 2:
            row[1].plot(*positions.T, "w.", markersize=3, markeredgecolor="k", markeredgewidth=0.3)
    _save(figure, path)


def plot_forecast(
    truth: Tensor, forecast: Tensor, dt: float, fields: Sequence[str], path: str | Path
) -> None:
    """(time, field, sensor) readings at a few sensors, and the forecast of their last frames."""
    count = truth.shape[-1]
    sensors = np.unique(np.linspace(0, count - 1, SHOWN_SENSORS).astype(int))
    figure, panels = _panels(len(fields), len(sensors))
    times = dt * np.arange(len(truth))
    for (field, column), panel in np.ndenumerate(panels):
        sensor = sensors[column]
        panel.plot(times, truth[:, field, sensor].cpu(), "k.-", label="readings")
        panel.plot(times[-len(forecast) :], forecast[:, field, sensor].cpu(), label="forecast")
        panel.set(xlabel="time", title=f"{fields[field]} at sensor {sensor}")
    panels[0, 0].legend(fontsize="small")
    _save(figure, path)


def _draw(
    panel: Axes, grid: Grid, values: np.ndarray, title: str, span: tuple[float, float], colours: str
) -> None:
    x, *others = (points.numpy() for points in grid.coordinates())
    panel.set_title(title)
    if not others:
        panel.plot(x, values)
        return
    plane = values if grid.ndim == 2 else values[:, :, grid.shape[2] // 2]
    image = panel.pcolormesh(x, others[0], plane.T, vmin=span[0], vmax=span[1], cmap=colours)
    panel.set_aspect("equal")
    panel.figure.colorbar(image)


def _panels(rows: int, columns: int) -> tuple[Figure, np.ndarray]:
    figure = Figure(figsize=(PANEL[0] * columns, PANEL[1] * rows), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False)


def _save(figure: Figure, path: str | Path) -> None:
    with atomic_path(path) as draft:
        figure.savefig(draft, dpi=100)
