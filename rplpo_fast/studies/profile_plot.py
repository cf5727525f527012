"""The picture of a profile: time and memory against the size of the grid."""

import math
from collections.abc import Sequence
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, NullLocator, StrMethodFormatter

from rplpo_fast.evaluation.draw import save
from rplpo_fast.studies.loss_cost import Cost


def plot_costs(costs: Sequence[Cost], title: str, path: Path) -> None:
    """Draw a line for each implementation; the bands around the times are their quartiles."""
    figure = Figure(figsize=(10, 4.2), dpi=130, layout="constrained")
    figure.suptitle(title)
    time, memory = figure.subplots(1, 2)
    for name in dict.fromkeys(cost.implementation for cost in costs):
        line = [cost for cost in costs if cost.implementation == name]
        line.sort(key=lambda cost: math.prod(cost.shape))
        cells = [math.prod(cost.shape) for cost in line]
        time.plot(cells, [1e3 * cost.seconds.median for cost in line], "o-", label=name)
        low, high = ([1e3 * getattr(cost.seconds, q) for cost in line] for q in ("low", "high"))
        time.fill_between(cells, low, high, alpha=0.2)
        memory.plot(cells, [cost.peak_bytes / 1e6 for cost in line], "o-")
    ticks = {math.prod(cost.shape): "×".join(map(str, cost.shape)) for cost in costs}
    _label(time, "time (ms)", ticks)
    _label(memory, "peak extra memory (MB)", ticks)
    time.legend()
    save(figure, path)


def _label(axes: Axes, quantity: str, ticks: dict[int, str]) -> None:
    axes.set(xscale="log", yscale="log", xlabel="grid", ylabel=quantity)
    axes.set_xticks(list(ticks), list(ticks.values()))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 3)))
    axes.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axes.yaxis.set_minor_formatter(NullFormatter())
    axes.grid(alpha=0.3)
