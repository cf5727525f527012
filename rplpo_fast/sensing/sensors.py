"""Where a grid is observed, and the readings that a state gives there."""

import itertools
import math
from collections.abc import Sequence
from numbers import Integral
from typing import Any, Self

import torch
from torch import Tensor, nn

from rplpo_fast.pde.grid import Grid

ON_POINT = 1e-4  # in cells: coordinates rounded in a file still name the point that they meant


class Sensors(nn.Module):
    """Fixed sensors on a grid. Calling it maps states (..., field, *grid) to (..., field, sensor).

    Make them with `regular`, `random` or `at`, or from cell indices. The call is differentiable.

    Args:
        grid: the grid of the states that they read.
        cell_indices: (sensor, axis) integers, or one index into the flattened grid for each.
        observed: a flag for each field. One that nobody measures reads as NaN.
        names: one for each sensor, for messages and pictures. By default they are numbered.

    Attributes:
        positions: (sensor, axis) coordinates, in float64.
        places: the same counted in cells from the first grid point.
        cells: (sensor, axis) indices of each sensor's nearest grid point.
        lattice: the layout's shape, if the sensors form a lattice listed last axis fastest.

    Raises:
        ValueError: if there is no sensor, or one lies outside the grid.

    Examples:
        >>> import torch, rplpo_fast as rf
        >>> sensors = rf.Sensors(rf.Grid((4, 4), 1.0, "wall"), [[0, 1], [3, 3]], observed=[1, 0])
        >>> sensors(torch.arange(32.0).view(2, 4, 4))
        tensor([[ 1., 15.],
                [nan, nan]])
    """

    corners: Tensor
    weights: Tensor
    pinned_sensors: Tensor
    pinned_cells: Tensor
    unmeasured: Tensor | None

    def __init__(
        self,
        grid: Grid,
        cell_indices: Any,
        *,
        observed: Sequence[bool] | None = None,
        names: Sequence[str] | None = None,
    ) -> None:
        super().__init__()
        self.grid = grid
        self.observed = None if observed is None else tuple(map(bool, observed))
        if self.observed is not None and not any(self.observed):
            raise ValueError("`observed` must be True for at least one field")
        unmeasured = None if observed is None else ~torch.tensor(self.observed)[:, None]
        self.register_buffer("unmeasured", unmeasured, persistent=False)
        self._place(_checked_cells(grid, cell_indices).double(), names)

    @classmethod
    def regular(cls, grid: Grid, stride: int | Sequence[int] = 5, **options: Any) -> Self:
        """A sensor on every `stride`-th point of each axis, from the first.

        Args:
            stride: one number, or one for each axis.
            **options: `observed`.

        Examples:
            >>> import rplpo_fast as rf
            >>> rf.Sensors.regular(rf.Grid((32, 32), 1.0, "periodic"), stride=5).lattice
            (7, 7)
        """
        strides: Any = [stride] * grid.ndim if isinstance(stride, Integral) else stride
        if len(strides) != grid.ndim or min(strides) < 1:
            raise ValueError(f"stride must be at least 1, once or for each axis; got {stride}")
        axes = [range(0, size, step) for size, step in zip(grid.shape, strides, strict=True)]
        return cls(grid, list(itertools.product(*axes)), **options)

    @classmethod
    def random(cls, grid: Grid, count: int, seed: int = 0, **options: Any) -> Self:
        """Sensors on `count` different cells, drawn at random from `seed`.

        Examples:
            >>> import rplpo_fast as rf
            >>> rf.Sensors.random(rf.Grid((32, 32), 1.0, "periodic"), 9).positions.shape
            torch.Size([9, 2])
        """
        cells = math.prod(grid.shape)
        if not 1 <= count <= cells:
            raise ValueError(f"the grid has room for 1 to {cells} sensors, not {count}")
        drawn = torch.randperm(cells, generator=torch.Generator().manual_seed(seed))
        return cls(grid, drawn[:count].sort().values, **options)

    @classmethod
    def at(cls, grid: Grid, positions: Any, **options: Any) -> Self:
        """Sensors at coordinates, such as surveyed gauges. Between points they read multilinearly.

        Args:
            positions: (sensor, axis), in the units of the grid's origin and extent.
            **options: `observed` and `names`.

        Examples:
            >>> import torch, rplpo_fast as rf
            >>> gauge = rf.Sensors.at(rf.Grid(4, 8.0, "wall"), [2.0])  # between 1.0 and 3.0
            >>> gauge(torch.tensor([[10.0, 20.0, 30.0, 40.0]]))
            tensor([[15.]])
        """
        names = options.pop("names", None)
        sensors = cls(grid, [0], **options)
        sensors._place(counted_in_cells(grid, _checked_points(grid, positions)), names)
        return sensors

    def _place(self, places: Tensor, names: Sequence[str] | None) -> None:
        """Build the look-up tables from (sensor, axis) positions counted in cells."""
        self.places, self.names = (
            places,
            tuple(map(str, range(len(places)) if names is None else names)),
        )
        if len(self.names) != len(places):
            raise ValueError(f"there are {len(places)} sensors, but {len(self.names)} names")
        self.positions = _first_point(self.grid) + places * _per_axis(self.grid.spacing)
        self.cells = _inside(self.grid, places.round().long())
        self.lattice = _lattice(places)
        on_point = (places == places.round()).all(1)
        corners, weights = _surroundings(self.grid, places)
        if on_point.all():
            corners, weights = corners[:, :1], weights[:, :1]
        pinned = on_point.nonzero()[:, 0]
        self.register_buffer("corners", corners, persistent=False)
        self.register_buffer("weights", weights, persistent=False)
        self.register_buffer("pinned_sensors", pinned, persistent=False)
        self.register_buffer("pinned_cells", corners[pinned, 0], persistent=False)

    def __len__(self) -> int:
        return len(self.positions)

    def extra_repr(self) -> str:
        return f"{len(self)} on {self.grid.shape}"

    def lie_on(self, grid: Grid) -> bool:
        """Whether a grid has the same points as theirs, whatever values its sides are given."""
        parts = ("shape", "extent", "origin", "periodic", "inset")
        return all(getattr(self.grid, part) == getattr(grid, part) for part in parts)

    def forward(self, states: Any) -> Tensor:
        readings = self.sample(states)
        if self.unmeasured is None:
            return readings
        if readings.shape[-2:-1] != self.unmeasured.shape[:1]:
            raise ValueError(
                f"`observed` has {len(self.unmeasured)} flags, one for each field, "
                f"but the states have shape {tuple(states.shape)}"
            )
        return readings.masked_fill(self.unmeasured.to(readings.device), math.nan)

    def sample(self, values: Any) -> Tensor:
        """Values (..., x, y) at the sensors, (..., sensor), whether they are measured or not."""
        values = torch.as_tensor(values)
        if tuple(values.shape[-self.grid.ndim :]) != self.grid.shape:
            raise ValueError(
                f"expected a shape that ends in the grid's {self.grid.shape}, "
                f"got {tuple(values.shape)}"
            )
        around = values.flatten(-self.grid.ndim)[..., self.corners.to(values.device)]
        if not around.is_floating_point():  # or the weights would be rounded to 0
            around = around.to(torch.get_default_dtype())
        return (around * self.weights.to(around)).sum(-1)

    def overwrite(self, states: Tensor, readings: Tensor) -> Tensor:
        """`states` with each reading that lies on a grid point written there, without gradient."""
        cells = self.pinned_cells.to(states.device)
        known = readings.detach()[..., self.pinned_sensors.to(states.device)].to(states.dtype)
        flat = states.flatten(-self.grid.ndim)
        values = torch.where(known.isnan(), flat[..., cells], known)
        return flat.index_copy(-1, cells, values).view(states.shape)


def _per_axis(values: Sequence[float]) -> Tensor:
    return torch.tensor(values, dtype=torch.float64)


def _first_point(grid: Grid) -> Tensor:
    return torch.stack([axis[0] for axis in grid.coordinates()])


def _checked_cells(grid: Grid, cell_indices: Any) -> Tensor:
    cells = torch.as_tensor(cell_indices).cpu()
    if cells.numel() == 0:
        raise ValueError("at least one sensor is needed")
    if cells.is_floating_point() or cells.dtype == torch.bool:
        raise TypeError("cell indices must be integers; for coordinates use Sensors.at")
    if cells.ndim != 1 and cells.shape[1:] != (grid.ndim,):
        raise ValueError(
            f"expected cell indices shaped (sensor, {grid.ndim}), got {tuple(cells.shape)}"
        )
    limits = torch.tensor(grid.shape if cells.ndim == 2 else math.prod(grid.shape))
    outside = ((cells < 0) | (cells >= limits)).nonzero()
    if len(outside):
        sensor = int(outside[0, 0])
        raise ValueError(
            f"sensor {sensor}, in cell {cells[sensor].tolist()}, is outside the {grid.shape} grid"
        )
    return cells if cells.ndim == 2 else torch.stack(torch.unravel_index(cells, grid.shape), 1)


def _checked_points(grid: Grid, positions: Any) -> Tensor:
    points = torch.as_tensor(positions, dtype=torch.float64).cpu()
    points = points[:, None] if points.ndim == grid.ndim == 1 else points
    if points.shape[1:] != (grid.ndim,) or not len(points):
        raise ValueError(
            f"expected positions shaped (sensor, {grid.ndim}), got {tuple(points.shape)}"
        )
    low, spacing = _per_axis(grid.origin), _per_axis(grid.spacing)
    high = low + _per_axis(grid.extent)
    within = ((points >= low - ON_POINT * spacing) & (points <= high + ON_POINT * spacing)).all(1)
    if not within.all():
        sensor = int((~within).nonzero()[0])
        raise ValueError(
            f"sensor {sensor}, at {points[sensor].tolist()}, is outside the grid, which spans "
            f"{low.tolist()} to {high.tolist()}; change the grid's origin or extent"
        )
    return points


def counted_in_cells(grid: Grid, points: Tensor) -> Tensor:
    """(sensor, axis) coordinates as `Sensors.places`. A periodic axis's end is its start."""
    places = (points - _first_point(grid)) / _per_axis(grid.spacing)
    places = torch.where((places - places.round()).abs() < ON_POINT, places.round(), places)
    return torch.where(torch.tensor(grid.periodic), places % torch.tensor(grid.shape), places)


def _inside(grid: Grid, cells: Tensor) -> Tensor:
    """Indices wrapped on periodic axes and held at the edge on the others."""
    shape = torch.tensor(grid.shape)
    return torch.where(
        torch.tensor(grid.periodic), cells % shape, cells.clamp(0 * shape, shape - 1)
    )


def _surroundings(grid: Grid, places: Tensor) -> tuple[Tensor, Tensor]:
    """The flat indices of the grid points around each sensor, and their multilinear weights."""
    offsets = torch.tensor(list(itertools.product((0, 1), repeat=grid.ndim)))
    fraction = (places - places.floor())[:, None]
    weights = torch.where(offsets == 1, fraction, 1 - fraction).prod(-1)
    corners = _inside(grid, places.floor().long()[:, None] + offsets)
    strides = torch.tensor([math.prod(grid.shape[axis + 1 :]) for axis in range(grid.ndim)])
    return (corners * strides).sum(-1), weights


def _lattice(places: Tensor) -> tuple[int, ...] | None:
    axes = [column.unique() for column in places.T]
    shape = tuple(len(axis) for axis in axes)
    if math.prod(shape) != len(places):
        return None
    return shape if torch.equal(torch.cartesian_prod(*axes).view(places.shape), places) else None
