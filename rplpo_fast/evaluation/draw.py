"""What all pictures are made of. There is no pyplot, and so no window and no global state."""

from pathlib import Path

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rplpo_fast.data.outputs import writing
from rplpo_fast.pde.grid import Grid

PANEL = (3.9, 3.1)  # inches
MOST_STRETCH = 4  # a longer domain is not drawn to scale, or it would be a sliver


def new_figure(rows: int, columns: int) -> tuple[Figure, np.ndarray]:
    figure = Figure(figsize=(PANEL[0] * columns, PANEL[1] * rows), dpi=100, layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False)


def save(figure: Figure, path: str | Path) -> None:
    with writing(path) as draft:
        figure.savefig(draft)


def field(
    panel: Axes,
    grid: Grid,
    values: np.ndarray,
    title: str,
    span: tuple[float, float] | None = None,
    colours: str = "viridis",
) -> None:
    """A curve in 1-D and a map in 2-D. Of a 3-D field, the middle slice in z."""
    x, *others = (points.numpy() for points in grid.coordinates())
    panel.set(title=title, xlabel="x")
    if not others:
        panel.plot(x, values)
        if span:  # so that panels with one span can be compared
            panel.update_datalim([(x[0], end) for end in span])
        return
    plane = values if grid.ndim == 2 else values[..., grid.shape[2] // 2]
    mesh = panel.pcolormesh(x, others[0], plane.T, cmap=colours, clim=span, rasterized=True)
    panel.set_ylabel("y" if grid.ndim == 2 else "y, at the middle of z")
    if max(grid.extent[:2]) <= MOST_STRETCH * min(grid.extent[:2]):
        panel.set_aspect("equal")
    panel.figure.colorbar(mesh, ax=panel)


def sensors(panel: Axes, grid: Grid, positions: np.ndarray) -> None:
    """Mark (sensor, axis) positions on a map, or along the foot of a curve."""
    if grid.ndim == 1:
        foot = panel.get_xaxis_transform()
        panel.plot(
            positions, np.zeros(len(positions)), "k^", markersize=4, transform=foot, clip_on=False
        )
    elif grid.ndim == 2:
        size = min(12, 600 / len(positions))  # many would hide the map
        x, y = positions.T
        panel.scatter(x, y, s=size, c="white", edgecolors="black", linewidths=size / 20)


def count_along_x(panel: Axes) -> None:
    panel.xaxis.set_major_locator(ticker.MaxNLocator("auto", integer=True, min_n_ticks=1))


def log_scale(panel: Axes) -> None:
    """A logarithmic y axis that reads 0.2 for 2 × 10⁻¹."""
    panel.set_yscale("log")
    low, high = panel.get_ylim()
    if high < 30 * low:
        subs = range(2, 10) if high < 4 * low else (2, 5)
        panel.yaxis.set_minor_locator(ticker.LogLocator(subs=subs))
        panel.yaxis.set_major_formatter("{x:g}")
        panel.yaxis.set_minor_formatter("{x:g}")
