"""Central differences as a careful person writes them in plain PyTorch."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import reduce

import torch
from torch import Tensor

from rplpo_fast.pde.boundary import Dirichlet, Rule, rule_for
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
        self.ghost_rules = {
            axis: rules
            for axis, rules in zip(self.axes, grid.boundary, strict=True)
            if rules[0] not in ("periodic", "interior")
        }

    def pad(self, values: Tensor, field: str | None = None, normal_to: int | None = None) -> Tensor:
        """Add the ghost cells of a field, or of a coefficient if no field is named."""
        for axis, (low, high) in self.ghost_rules.items():
            near = values.narrow(axis, 0, self.radius)
            far = values.narrow(axis, -self.radius, self.radius)
            odd = axis == normal_to
            below = _ghosts(near.flip(axis), values.narrow(axis, 0, 1), low, field, odd)
            above = _ghosts(far.flip(axis), values.narrow(axis, -1, 1), high, field, odd)
            values = torch.cat([below, values, above], axis)
        return values

    def inner(self, f: Tensor) -> Tensor:
        """A padded tensor without its ghost cells."""
        return self._neighbour(f, self.axes[0], 0)

    def first(self, f: Tensor, axis: int) -> Tensor:
        """The first derivative along an axis."""
        return _combine(
            (
                weight / self.spacing[axis],
                self._neighbour(f, axis, k) - self._neighbour(f, axis, -k),
            )
            for k, weight in enumerate(FIRST[self.order], 1)
        )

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
        rings = [
            (weight / self.spacing[axis] ** 2, axis, k)
            for axis in self.axes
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
        return self.along_x.x(self.along_x.pad(f, "operand", -2 if odd else None))

    def y(self, f: Tensor, odd: bool = False) -> Tensor:
        return self.along_y.y(self.along_y.pad(f, "operand", -1 if odd else None))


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


def _ghosts(mirror: Tensor, edge: Tensor, rule: Rule, field: str | None, odd: bool) -> Tensor:
    if field is None:
        return mirror
    if rule == "outflow":
        return edge.expand_as(mirror)
    if isinstance(own := rule_for(rule, field), Dirichlet):
        assert isinstance(own.value, int | float)
        return 2 * own.value - mirror
    return -mirror if odd else mirror
