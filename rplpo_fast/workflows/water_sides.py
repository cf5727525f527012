"""The levels and the rivers that sides hold, as depths and discharges along them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from rplpo_fast.pde.boundary import AXES, Dirichlet, Rule, named_fields, rule_for
from rplpo_fast.pde.grid import Grid
from rplpo_fast.pde.series import Series
from rplpo_fast.workflows.simulation_settings import Simulate


def over_the_bed(grid: Grid, fields: Sequence[str], bed: Tensor | None, options: Simulate) -> Grid:
    """The grid with --datum and --channel applied to its sides."""
    if bed is None:
        options.refuse(["datum", "channel"], "the equation has no bed")
        return grid
    changed: set[str] = set()

    def side(rule: Rule, axis: int, high: int) -> Rule:
        floor, flow = bed.select(axis, -high), f"q{AXES[axis]}"
        changes: dict[str, Callable[[Any], Tensor]] = {}
        if (datum := options.datum) is not None:
            changes["h"] = lambda level: (level + datum - floor).clamp(min=0)
        if options.channel:  # each part of a section carries what Manning's law gives its depth
            carried = (floor.min() + options.channel - floor).clamp(min=0) ** (5 / 3)
            shares = (1 - 2 * high) * carried / _integral(carried, grid, axis)
            changes[flow] = lambda total: total * shares
        rules = {name: rule_for(rule, name) for name in (*fields, *named_fields(rule))}
        held = {
            name: Dirichlet(_along(own.value, change, floor.dim()))
            for name, change in changes.items()
            if isinstance(own := rules.get(name), Dirichlet)
        }
        changed.update(held)
        return rules | held if held else rule

    sides = [(side(low, a, 0), side(high, a, 1)) for a, (low, high) in enumerate(grid.boundary)]
    if "h" not in changed:
        options.refuse(["datum"], "it applies to a side that holds h, as h=dirichlet:FILE does")
    if not changed - {"h"}:
        options.refuse(["channel"], "it applies to dirichlet:qx=FILE on a side of x, or qy on y")
    return replace(grid, boundary=tuple(sides))


def _integral(values: Tensor, grid: Grid, axis: int) -> Tensor:
    """Over a side of `axis`."""
    for other in (a for a in range(grid.ndim) if a != axis):
        step, has_ends = grid.spacing[other], grid.points == "nodes" and not grid.periodic[other]
        values = torch.trapezoid(values, dx=step, dim=0) if has_ends else step * values.sum(0)
    return values


def _along(value: Any, change: Callable[[Any], Tensor], ndim: int) -> Tensor | Series:
    if isinstance(value, Series):
        return Series(value.times, change(value.values.reshape(-1, *[1] * ndim)))
    if callable(value):
        raise ValueError("--datum and --channel apply to numbers and files, and not to a function")
    return change(value)
