"""What all pictures are made of. There is no pyplot, and so no window and no global state."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from rplpo_fast.data.outputs import writing
from rplpo_fast.pde.grid import Grid

PANEL = (3.9, 3.1)  # inches
MOST_ARROWS, MOST_NAMES = 16, 25
SIGNED = 0.1  # of a field's range, on each side of 0
DRY = 1e-3  # of the greatest depth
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
    mesh = panel.pcolormesh(x, others[0], plane(values), cmap=colours, clim=span, rasterized=True)
    panel.set_ylabel("y" if grid.ndim == 2 else "y, at the middle of z")
    if max(grid.extent[:2]) <= MOST_STRETCH * min(grid.extent[:2]):
        panel.set_aspect("equal")
    panel.figure.colorbar(mesh, ax=panel)


def plane(values: np.ndarray) -> np.ndarray:
    """What a map shows of a 2-D or 3-D field, with y first."""
    return (values if values.ndim == 2 else values[..., values.shape[2] // 2]).T


def scale(values: np.ndarray) -> tuple[tuple[float, float], str]:
    """The span and colours for some values: diverging about 0 if they are well on both sides."""
    finite = values[np.isfinite(values)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
    if min(-low, high) > SIGNED * (high - low):
        return (-max(-low, high), max(-low, high)), "RdBu_r"
    return (low, high), "viridis"


def surface(name: str, values: np.ndarray, floor: np.ndarray) -> tuple[str, np.ndarray]:
    """A field's title and (..., *grid) values. A depth over a bed becomes its wet surface."""
    if not np.ptp(floor):
        return name, values
    return f"surface of {name}", np.where(values > DRY * np.nanmax(values), values + floor, np.nan)


def arrows(panel: Axes, grid: Grid, vector: np.ndarray, title: str, largest: float) -> None:
    """A (2, x, y) vector as arrows over its size. One of size `largest` reaches the next arrow."""
    field(panel, grid, np.hypot(*vector), title, (0, largest), "Blues")
    stride = -(-max(grid.shape) // MOST_ARROWS)
    some = slice(stride // 2, None, stride)
    x, y = (points.numpy()[some] for points in grid.coordinates())
    length = (largest or 1) / (1.5 * stride * min(grid.spacing))
    panel.quiver(
        x, y, *vector[:, some, some].swapaxes(1, 2), angles="xy", scale_units="xy", scale=length
    )


def clock_along_x(panel: Axes, times: np.ndarray) -> None:
    if times.dtype.kind == "M":
        panel.xaxis.set_major_locator(ticks := AutoDateLocator(minticks=2, maxticks=6))
        panel.xaxis.set_major_formatter(ConciseDateFormatter(ticks))
    else:
        panel.set_xlabel("time")


def sensors(panel: Axes, grid: Grid, positions: np.ndarray, names: Sequence[str] = ()) -> None:
    """Mark (sensor, axis) positions on a map, or along the foot of a curve, and name a few."""
    if len(names) <= MOST_NAMES and grid.ndim < 3:
        place = "data" if grid.ndim == 2 else ("data", "axes fraction")
        for name, at in zip(names, positions, strict=False):
            text: Any = {"xytext": (2, 3), "textcoords": "offset points", "fontsize": "x-small"}
            panel.annotate(
                name, (at[0], at[-1] * (grid.ndim - 1)), xycoords=place, parse_math=False, **text
            )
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
