"""The ghost cells of a cell-centred grid, as a careful person writes them in plain PyTorch."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rplpo_fast.pde.boundary import Dirichlet, Incoming, Neumann, Robin, rule_for
from rplpo_fast.pde.equation import Equation
from rplpo_fast.pde.grid import Grid
from rplpo_fast.pde.series import Series

Ghosts = dict[str, list[Tensor]]  # by field, from the side outwards
Cell = Callable[[int], Tensor]  # counted inwards from a side

# The fields that diffuse, and so take a cubic, where that is not all of them.
DIFFUSING = {
    "wave": ("phi",),
    "artificial_compressibility": ("u", "v"),
    "rplpo_shallow_water": ("u", "v"),
    "linear_shallow_water": (),
    "shallow_water": (),
}
LINEAR = ("wave", "linear_shallow_water", "advection_diffusion")


def at_time(given: Any, time: float) -> Any:
    """A series' value, or anything else as it is."""
    if not isinstance(given, Series):
        return given
    knots = given.knots
    first = min(sum(knot <= time for knot in knots), len(knots) - 1) - 1
    share = (time - knots[first]) / (knots[first + 1] - knots[first])
    return torch.lerp(given.values[first], given.values[first + 1], share)


class Sides:
    """Pads an equation's fields. A boundary's function is written with torch's functions."""

    def __init__(self, equation: Equation, grid: Grid, order: int) -> None:
        self.equation, self.grid, self.radius = equation, grid, order // 2
        self.cubic = DIFFUSING.get(equation.name, equation.fields) if order > 2 else ()
        self.shallow = equation.name.endswith("shallow_water")
        self.points = grid.coordinates()

    def pad(self, fields: Sequence[Tensor], time: float) -> list[Tensor]:
        """The fields with their ghost cells. Corners are never read."""
        named, ndim = dict(zip(self.equation.fields, fields, strict=True)), self.grid.ndim
        for axis, (rule, _) in enumerate(self.grid.boundary):
            if rule not in ("periodic", "interior"):
                low, high = (_Side(self, named, axis, end, time).ghosts() for end in (0, 1))
                named = {
                    name: torch.cat([*low[name][::-1], values, *high[name]], axis - ndim)
                    for name, values in named.items()
                }
        return list(named.values())

    def mouths(self) -> dict[int, Tensor]:
        """By axis from the last, the cells of shallow water that see no differences along it."""
        sides = self.grid.boundary
        opened = [[x == "outflow" or isinstance(x, Incoming) for x in p] for p in sides]
        found = {}
        for axis, rules in enumerate(sides if self.shallow else ()):
            if "outflow" in rules and np.sum(opened) <= 2:
                cells = torch.zeros(self.grid.shape[axis], dtype=torch.bool)
                cells[0], cells[-1] = (rule == "outflow" for rule in rules)
                found[-1 - axis] = cells if axis else cells[:, None]
        return found


class _Side:
    def __init__(
        self, sides: Sides, fields: Mapping[str, Tensor], axis: int, high: int, time: float
    ) -> None:
        self.sides, self.fields, self.axis, self.high, self.time = sides, fields, axis, high, time
        self.equation, self.grid = sides.equation, sides.grid
        self.rule, self.step = self.grid.boundary[axis][high], self.grid.spacing[axis]
        self.depths, self.like = range(1, sides.radius + 1), next(iter(fields.values()))

    def ghosts(self) -> Ghosts:
        if self.rule != "outflow" and not isinstance(self.rule, Incoming):
            return {name: self._ruled(name) for name in self.fields}
        copies = {name: [self._cells(name)(0)] * len(self.depths) for name in self.fields}
        wave = self._value(self.rule.value) if isinstance(self.rule, Incoming) else None
        if self.equation.name == "wave":
            return copies | self._radiated(0 if wave is None else wave)
        return copies | self._characteristic(wave) if self.sides.shallow else copies

    def _cells(self, name: str) -> Cell:
        """Of a field, or of a coefficient."""
        values: Any = self.fields[name] if name in self.fields else self.equation.coefficients[name]
        dim = self.axis - self.grid.ndim
        if not isinstance(values, Tensor):
            return lambda _: values
        values = values if name in self.fields else self._widened(values)
        return lambda cell: values.narrow(dim, -1 - cell if self.high else cell, 1)

    def _widened(self, values: Tensor) -> Tensor:
        """To the width that the earlier axes have with their ghost cells."""
        for dim in range(-self.grid.ndim, self.axis - self.grid.ndim):
            if width := (self.like.shape[dim] - self.grid.shape[dim]) // 2:
                edge = values.narrow(dim, 0, width)
                values = torch.cat([edge, values, edge], dim)
        return values

    def _value(self, given: Any) -> Any:
        if isinstance(given, Series):
            given = at_time(given, self.time)
        elif callable(given):
            along = [x.to(self.like) for a, x in enumerate(self.sides.points) if a != self.axis]
            place: list[Any] = list(torch.meshgrid(*along, indexing="ij"))
            place.insert(self.axis, self.high * self.grid.extent[self.axis])
            given = given(self.time, *place)
        if not isinstance(given, Tensor) or not given.dim():
            return given
        return self._widened(given.to(self.like).unsqueeze(self.axis - self.grid.ndim))

    def _ruled(self, name: str) -> list[Tensor]:
        rule, u = rule_for(self.rule, name), self._cells(name)
        if rule == "outflow":
            return [u(0)] * len(self.depths)
        if not isinstance(rule, Dirichlet | Neumann | Robin):
            across = any(vector[self.axis] == name for vector in self.equation.vectors)
            return [-u(k - 1) if across else u(k - 1) for k in self.depths]
        value, held = self._value(rule.value), isinstance(rule, Dirichlet)
        a, b = (rule.a, rule.b) if isinstance(rule, Robin) else (float(held), float(not held))
        if name not in self.sides.cubic:
            gains = {k: 1 / (a / 2 + b / ((2 * k - 1) * self.step)) for k in self.depths}
            return [u(k - 1) + gain * (value - a * u(k - 1)) for k, gain in gains.items()]
        face, b = value / a if a else 0, b / self.step
        if b:  # the cubic's outward slope is 46/15 face - 15/4 u0 + 5/6 u1 - 3/20 u2
            face = (value + b * (15 / 4 * u(0) - 5 / 6 * u(1) + 3 / 20 * u(2))) / (a + b * 46 / 15)
        points, ghosts = (0, 0.5, 1.5, 2.5), []
        for k in self.depths:
            ghost = _through(points, [face, u(0), u(1), u(2)], 0.5 - k)
            if a and self.equation.name not in LINEAR:
                room = (k - 0.5) * (k + 3.5) * ((u(2) - u(1)).abs() + (u(3) - u(2)).abs())
                ghost = ghost.clamp(face - room, face + room)
            ghosts.append(ghost)
        return ghosts

    def _radiated(self, wave: Any) -> Ghosts:
        phi, psi, speed = map(self._cells, ("phi", "psi", "c"))
        slope = (2 * wave - _through(range(3), list(map(psi, range(3))), -0.5)) / speed(0)
        return {"phi": [phi(k - 1) + (2 * k - 1) * self.step * slope for k in self.depths]}

    def _characteristic(self, wave: Any) -> Ghosts:
        given, vector = self.equation.coefficients, self.equation.vectors[0]
        normal, tangent, outward = vector[self.axis], vector[1 - self.axis], 2 * self.high - 1
        h, q, along = map(self._cells, ("h", normal, tangent))
        terrain = next((name for name in ("bed", "bottom") if name in given), None)
        raised, sign = self._cells(terrain) if terrain else None, 1 if terrain == "bed" else -1
        cells, whole = range(len(self.depths) + 1), bool(self.equation.positive)
        beds = [sign * raised(j) if raised else 0 for j in cells]
        speed = (given["g"] * (h(0) if whole else 1 / given.get("depth", 1))) ** 0.5
        drift = outward * q(0) / h(0) if whole and wave is None else 0
        velocities = self.equation.name == "rplpo_shallow_water"
        deeper = [(1 + (beds[0] - x) / h(0)).clamp(0.5, 2) if velocities else 1 for x in beds]
        leaving, entering = (
            [outward * q(j) * deeper[j] - (drift + way * speed) * (h(j) + beds[j]) for j in cells]
            for way in (-1, 1)
        )
        ghosts: Ghosts = {"h": [], normal: [], **({tangent: []} if whole and wave is None else {})}
        for k in self.depths:
            out, back = _through(cells, leaving, -k), entering[k]
            if wave is not None:
                back = -2 * speed * (2 * wave + getattr(self.rule, "still", 0)) - entering[k - 1]
            level = (out - back) / (2 * speed)
            ghosts[normal].append(outward * (out + (drift - speed) * level) / deeper[k - 1])
            level = torch.maximum(level, h(0) / 2 + beds[0]) if whole else level
            ghosts["h"].append(level - beds[k - 1])
            if tangent in ghosts:
                carried = along(k) + along(0) / h(0) * (ghosts["h"][-1] - h(k))
                ghosts[tangent].append(torch.where(torch.as_tensor(drift) < 0, carried, along(0)))
        return ghosts


def _through(points: Sequence[float], values: Sequence[Any], x: float) -> Any:
    """Lagrange's polynomial."""
    total = 0
    for point, value in zip(points, values, strict=True):
        weight = 1.0
        for other in points:
            weight *= (x - other) / (point - other) if other != point else 1
        total = total + weight * value
    return total
