"""Central differences as a careful person writes them in plain PyTorch."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import torch
from torch import Tensor

from rplpo_fast.pde.grid import Grid

# By order: the weights of the neighbours 1, 2, ... cells away.
FIRST = {2: (1 / 2,), 4: (2 / 3, -1 / 12), 6: (3 / 4, -3 / 20, 1 / 60)}
SECOND = {2: (1.0,), 4: (4 / 3, -1 / 12), 6: (3 / 2, -3 / 20, 1 / 90)}


class Differences:
    """Differences of (..., x, y) tensors: by `torch.roll` on an axis without ghost cells, and by
    slicing a padded tensor on one with them. Each form is the faster where it is used.

    Derivatives take padded tensors and give unpadded ones, so they nest only without ghost cells.
    """

    def __init__(self, grid: Grid, order: int) -> None:
        self.order, self.radius = order, order // 2
        self.axes = range(-grid.ndim, 0)
        self.shape, self.spacing = grid.shape, grid.spacing
        self.blind: dict[int, Tensor] = {}  # by axis, the cells that see no differences along it
        self.ghost_rules = {
            axis: rules
            for axis, rules in zip(self.axes, grid.boundary, strict=True)
            if rules[0] not in ("periodic", "interior")
        }

    def pad(self, values: Tensor, odd: bool = False) -> Tensor:
        """Add ghost cells that mirror the others, with a change of sign if `odd`."""
        for axis in self.ghost_rules:
            below, above = (
                values.narrow(axis, i, self.radius).flip(axis) for i in (0, -self.radius)
            )
            values = torch.cat([-below, values, -above] if odd else [below, values, above], axis)
        return values

    def seen(self, term: Any, *axes: int) -> Any:
        """0 in the cells that are blind along any of some axes."""
        for cells in (self.blind[axis] for axis in axes if axis in self.blind):
            term = torch.where(cells.to(term.device), 0, term)
        return term

    def inner(self, f: Tensor) -> Tensor:
        """A padded tensor without its ghost cells."""
        return self._neighbour(f, self.axes[0], 0)

    def first(self, f: Tensor, axis: int) -> Tensor:
        """The first derivative along an axis."""
        terms = (
            (w / self.spacing[axis], self._neighbour(f, axis, k) - self._neighbour(f, axis, -k))
            for k, w in enumerate(FIRST[self.order], 1)
        )
        return self.seen(_combine(terms), axis)

    def x(self, f: Tensor, odd: bool = False) -> Tensor:
        """The first derivative along x. Only `WallDifferences` needs to know if `f` is `odd`."""
        return self.first(f, self.axes[0])

    def y(self, f: Tensor, odd: bool = False) -> Tensor:
        """The first derivative along y."""
        return self.first(f, self.axes[1])

    def divergence(self, along_x: Tensor, along_y: Tensor) -> Tensor:
        """The divergence of a flux in 2-D."""
        return self.x(along_x) + self.y(along_y)

    def laplacian(self, f: Tensor) -> Tensor:
        """The sum of the second derivatives."""
        if self.blind:
            return _combine((1.0, self.seen(self._second(f, [axis]), axis)) for axis in self.axes)
        return self._second(f, self.axes)

    def _second(self, f: Tensor, axes: Iterable[int]) -> Tensor:
        rings = [
            (weight / self.spacing[axis] ** 2, axis, k)
            for axis in axes
            for k, weight in enumerate(SECOND[self.order], 1)
        ]
        centre = (-2 * sum(weight for weight, _, _ in rings), self.inner(f))
        around = [
            (weight, self._neighbour(f, axis, k) + self._neighbour(f, axis, -k))
            for weight, axis, k in rings
        ]
        return _combine([centre, *around])

    def _neighbour(self, f: Tensor, axis: int, offset: int) -> Tensor:
        for padded in self.ghost_rules:
            start = self.radius + (offset if padded == axis else 0)
            f = f.narrow(padded, start, self.shape[padded])
        return f if offset == 0 or axis in self.ghost_rules else f.roll(-offset, axis)


class WallDifferences(Differences):
    """First differences between four walls, padding each operand along one axis only.

    That compiles to faster code than padding the fields, but each operand's parity must be given.
    """

    def __init__(self, grid: Grid, order: int) -> None:
        walls, bare = ("wall", "wall"), ("periodic", "periodic")
        super().__init__(replace(grid, boundary=(bare, bare)), order)
        self.along_x = Differences(replace(grid, boundary=(walls, bare)), order)
        self.along_y = Differences(replace(grid, boundary=(bare, walls)), order)

    def x(self, f: Tensor, odd: bool = False) -> Tensor:
        return self.along_x.x(self.along_x.pad(f, odd))

    def y(self, f: Tensor, odd: bool = False) -> Tensor:
        return self.along_y.y(self.along_y.pad(f, odd))


def each(operator: Callable[..., Tensor], *operands: Sequence[Tensor]) -> Sequence[Tensor]:
    """`map(operator, *operands)` over 2-D fields.

    Stacking them is slower eagerly, but lets torch.compile store fluxes and vectorise its loops.
    """
    if not torch.compiler.is_compiling():
        return list(map(operator, *operands))
    return operator(*[torch.stack(list(fields), -3) for fields in operands]).unbind(-3)


def _combine(terms: Iterable[tuple[float, Tensor]]) -> Tensor:
    (weight, first), *rest = terms
    return reduce(lambda total, term: total.add(term[1], alpha=term[0]), rest, weight * first)
