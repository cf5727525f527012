"""A picture or an animation of a run, drawn from the file that `simulate` wrote."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import animation
from matplotlib.axes import Axes

from rplpo_fast.data.outputs import writing
from rplpo_fast.evaluation import draw
from rplpo_fast.pde.boundary import AXES
from rplpo_fast.pde.grid import Grid
from rplpo_fast.workflows.simulation_files import AT_GAUGES

WRITERS = {".gif": "pillow", ".mp4": "ffmpeg"}
MOST_FRAMES, FRAMES_A_SECOND = 100, 10
MOST_CURVES = 8

Show = Callable[[np.ndarray], object]  # puts other values in a panel


def check_format(path: Path) -> None:
    if (writer := WRITERS.get(path.suffix.lower())) and not animation.writers.is_available(writer):
        raise ValueError(f"{path}: writing it needs {writer}, which is not installed; use .gif")


def draw_run(run: Any, grid: Grid, path: Path) -> None:
    """Water's surface and its greatest depth, or else each field, and then the gauges.

    A picture shows the last frame.
    """
    water, writer = "bed" in run, WRITERS.get(path.suffix.lower())
    names = ["h"] if water else [name for name in run if "time" in run[name].dims]
    count = run.sizes["time"]
    shown = np.unique(np.linspace(count - 1, 0, MOST_FRAMES if writer else 1).round().astype(int))
    figure, (panels,) = draw.new_figure(1, len(names) + water + ("sensor" in run))
    if water:
        shows = [_water(panels[0], run, grid, shown)]
        draw.field(panels[1], grid, _values(run["max_depth"]), "greatest depth", colours="Blues")
    else:
        shows = [_field(p, run[name], grid, shown) for p, name in zip(panels, names, strict=False)]
    for panel in panels[: len(names) + water]:
        panel.locator_params("x", nbins=3)  # a survey's eastings are long
    cursor = None
    if "sensor" in run:
        places = [run[f"sensor_{axis}"].values for axis in AXES[: grid.ndim]]
        draw.sensors(panels[0], grid, np.stack(places, 1))
        _gauges(panels[-1], run, "level" if water else names[0])
        cursor = panels[-1].axvline(run["time"].values[0], color="gray") if writer else None

    def show(frame: int) -> None:
        time = run["time"].values[frame]
        text = f"t = {time:g}" if time.dtype.kind == "f" else np.datetime_as_string(time, "s")
        for panel, name, put in zip(panels, names, shows, strict=False):
            put(_values(run[name][frame]))
            panel.set_title(f"{'level' if water else name}, {text}")
        if cursor:
            cursor.set_xdata([time])

    show(shown[-1])
    if not writer:
        return draw.save(figure, path)
    figure.draw_without_rendering()
    figure.set_layout_engine("none")  # or the panels would move with their titles
    movie = animation.writers[writer](fps=FRAMES_A_SECOND)
    with writing(path) as draft, movie.saving(figure, draft, figure.dpi):
        for frame in shown:
            show(frame)
            movie.grab_frame()


def _values(variable: Any) -> np.ndarray:
    """With x first."""
    return variable.values.T


def _span(frames: Any) -> tuple[float, float]:
    ends = [end for x in map(np.ma.compressed, frames) if x.size for end in (x.min(), x.max())]
    return min(ends, default=0.0), max(ends, default=0.0)


def _putter(panel: Axes, grid: Grid) -> Show:
    """For what was last drawn in a panel."""
    if grid.ndim == 1:
        return panel.lines[-1].set_ydata
    mesh = panel.collections[-1]
    return lambda x: mesh.set_array(draw.plane(x))


def _field(panel: Axes, variable: Any, grid: Grid, shown: np.ndarray) -> Show:
    draw.field(panel, grid, _values(variable[0]), "", _span(_values(variable[t]) for t in shown))
    return _putter(panel, grid)


def _water(panel: Axes, run: Any, grid: Grid, shown: np.ndarray) -> Show:
    """The surface where it is wet, over the bed in grey."""
    bed, thin = _values(run["bed"]), draw.DRY * float(run["max_depth"].max())
    points = [x.numpy() for x in grid.coordinates()]

    def surface(depth: np.ndarray) -> np.ndarray:
        return np.ma.masked_where(depth <= thin, bed + depth)

    if grid.ndim == 1:
        panel.fill_between(points[0], bed.min(), bed, color="0.75")
    else:
        low, high = bed.min(), bed.max()
        panel.pcolormesh(*points, bed.T, cmap="gray", vmin=2 * low - high, rasterized=True)
    span = _span(surface(_values(run["h"][t])) for t in shown)
    draw.field(panel, grid, surface(_values(run["h"][0])), "", span)
    put = _putter(panel, grid)
    return lambda depth: put(surface(depth))


def _gauges(panel: Axes, run: Any, name: str) -> None:
    readings, labels = run[name + AT_GAUGES].values, run["sensor"].values[:MOST_CURVES]
    curves = panel.plot(run["sensor_time"].values, readings[:, :MOST_CURVES])
    legend = panel.legend(curves, labels, fontsize="small")
    for text in legend.get_texts():
        text.set_parse_math(False)  # a user's names stay text
    panel.set(title=f"{name} at the gauges", xlabel="t")
    panel.tick_params("x", labelrotation=30 * (run["sensor_time"].dtype.kind == "M"))
