"""Pictures of training and of results."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rplpo_fast.data.floors import floors
from rplpo_fast.data.observed import Observed
from rplpo_fast.evaluation import draw
from rplpo_fast.evaluation.replay import Replay
from rplpo_fast.nn.solver import Solver

SHOWN_SENSORS = 3


def plot_curves(epochs: Sequence[dict[str, Any]], path: str | Path) -> None:
    """Each loss and each validation error against the epoch."""
    figure, panels = draw.new_figure(1, 2)
    for panel, group in zip(panels[0], ("losses", "validation"), strict=True):
        for name in dict.fromkeys(name for row in epochs for name in row[group]):
            values = [row[group].get(name) or np.nan for row in epochs]
            panel.plot([row["epoch"] for row in epochs], values, ".-", markersize=3, label=name)
        panel.set(xlabel="epoch", title=group)
        draw.count_along_x(panel)
        if any(value > 0 for row in epochs for value in row[group].values()):
            draw.log_scale(panel)
            panel.legend(fontsize="small")
    draw.save(figure, path)


def plot_results(
    model: Any, data: Observed, steps: int, folder: Path, train: Observed | None = None
) -> None:
    """Draw a forecaster on the first trajectory: its readings, and its states if known."""
    start, replay = model.history, Replay(model, data, train)
    readings = replay.readings[0, : start + steps]
    found = replay.predict(torch.tensor([[0, start - 1]]), len(readings) - start)
    times = (replay.times if data.times is None else data.times)[0, : len(readings)]
    plot_forecast(readings, found.readings[0], times, model, folder / "forecast.png")
    if data.states is not None:
        states = data.states[0, start - 1], found.states[0, 0]
        title = f"Reconstructed from {len(model.sensors)} sensors"
        plot_states(*states, model.solver, folder / "states.png", model.sensors.positions, title)


def plot_states(
    truth: Tensor,
    prediction: Tensor,
    solver: Solver,
    path: str | Path,
    positions: Tensor | None = None,
    title: str = "",
) -> None:
    """Truth, prediction and error of (field, x, y) states, with dots at the sensors' `positions`.

    A 1-D state is drawn as a line, and a 3-D one by its middle plane in z.
    """
    grid = solver.grid
    figure, panels = draw.new_figure(len(solver.fields), 3)
    figure.suptitle(title)
    pairs = torch.stack([truth.cpu(), prediction.cpu()], 1).numpy()
    for row, field, pair, floor in zip(panels, solver.fields, pairs, floors(solver), strict=True):
        name, (true, predicted) = draw.surface(field, pair, floor.numpy())
        error = pair[1] - pair[0]
        worst = np.abs(error[np.isfinite(error)]).max(initial=1e-30)
        draw.field(row[0], grid, true, f"{name}: truth", *draw.scale(true))
        draw.field(row[1], grid, predicted, f"{name}: prediction", *draw.scale(true))
        draw.field(row[2], grid, error, f"{name}: error", (-worst, worst), "RdBu_r")
        if positions is not None:
            draw.sensors(row[0], grid, positions.numpy())
    draw.save(figure, path)


def plot_forecast(
    truth: Tensor, forecast: Tensor, times: Tensor, model: Any, path: str | Path
) -> None:
    """(time, field, sensor) readings at a few sensors, and the forecast of their last frames."""
    fields, names = model.solver.fields, model.sensors.names
    sensors = np.unique(np.linspace(0, len(names) - 1, SHOWN_SENSORS).astype(int))
    figure, panels = draw.new_figure(len(fields), len(sensors))
    for (field, column), panel in np.ndenumerate(panels):
        sensor = sensors[column]
        panel.plot(times, truth[:, field, sensor].cpu(), "k.-", label="readings")
        panel.plot(
            times[-len(forecast) :], forecast[:, field, sensor].cpu(), ".-", label="forecast"
        )
        panel.set_xlabel("time")
        panel.set_title(f"{fields[field]} at sensor {names[sensor]}", parse_math=False)
    panels[0, 0].legend(fontsize="small")
    draw.save(figure, path)


def plot_scenario(
    predicted: Tensor, truth: Tensor, residual: Tensor, solver: Solver, path: str | Path
) -> None:
    """A scenario's last frame: its true and predicted change, the error and the residual."""
    states = {
        "true change": truth[-1] - truth[0],
        "predicted change": predicted[-1] - truth[0],
        "error": predicted[-1] - truth[-1],
        "scaled residual": residual,
    }
    figure, panels = draw.new_figure(len(solver.fields), len(states))
    for column, (title, state) in zip(panels.T, states.items(), strict=True):
        # The prediction shares the truth's colours.
        limits = (states["true change"] if "change" in title else state).abs().amax((1, 2)).tolist()
        for panel, name, values, limit in zip(column, solver.fields, state, limits, strict=True):
            span = (-limit, limit)
            draw.field(panel, solver.grid, values.numpy(), f"{name}: {title}", span, "RdBu_r")
    draw.save(figure, path)
