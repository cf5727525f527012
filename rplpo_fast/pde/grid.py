"""A uniform grid in one, two or three dimensions."""

import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch

from rplpo_fast.pde.boundary import Boundary, BoundarySpec, parse_boundary

MAX_CELLS = 2**30


@dataclass(frozen=True, init=False)
class Grid:
    """A box, the points at which fields are stored in it, and what happens at its sides.

    Args:
        shape: the number of points along x, y and z, for one to three axes.
        extent: the box's length, for all axes or for each.
        boundary: one rule for all sides, or a dict by axis ("x", "y", "z") of one rule or a
            (low, high) pair. A rule is "periodic", "wall", "outflow", "interior", an
            `rf.Dirichlet`, `rf.Neumann`, `rf.Robin` or `rf.Incoming`, or a dict of rules by field.
            There is no default, because a wrong boundary gives a plausible, wrong loss.
        origin: the box's low corner.
        points: on an axis that is not periodic, "cells" stores the cells' centres, and "nodes" both
            ends and the points between, as `linspace` gives them. A periodic axis has its points
            at origin + iΔx in either case.

    Raises:
        ValueError: an argument does not fit the others, or there are over 2³⁰ points.

    Examples:
        >>> import rplpo_fast as rf
        >>> channel = rf.Grid((8, 5), (4.0, 1.0), {"x": "periodic", "y": "wall"}, points="nodes")
        >>> channel.spacing
        (0.5, 0.25)
    """

    shape: tuple[int, ...]
    extent: tuple[float, ...]
    boundary: Boundary = field(hash=False)
    origin: tuple[float, ...]
    points: str

    def __init__(
        self,
        shape: int | Sequence[int],
        extent: float | Sequence[float] = 1.0,
        boundary: BoundarySpec | None = None,
        origin: float | Sequence[float] = 0.0,
        points: str = "cells",
    ) -> None:
        sizes = tuple(shape) if isinstance(shape, Sequence) else (shape,)
        whole = all(isinstance(n, numbers.Integral) and n > 0 for n in sizes)
        if not (whole and 1 <= len(sizes) <= 3):
            raise ValueError(f"shape must be one to three positive integers; got {shape!r}")
        if math.prod(sizes) > MAX_CELLS:
            raise ValueError(f"a grid has at most {MAX_CELLS:,} cells; got shape {shape!r}")
        if points not in ("cells", "nodes"):
            raise ValueError(f'points must be "cells" or "nodes"; got {points!r}')
        self.__dict__.update(
            shape=tuple(map(int, sizes)),
            extent=_by_axis("extent", extent, len(sizes)),
            boundary=parse_boundary(boundary, len(sizes)),
            origin=_by_axis("origin", origin, len(sizes)),
            points=points,
        )
        if min(self.extent) <= 0:
            raise ValueError(f"extent is the box's length on each axis, above 0; got {extent!r}")
        if 0 in self._intervals:
            raise ValueError(f"nodes include both ends, so there must be 2 or more; got {shape!r}")

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def spacing(self) -> tuple[float, ...]:
        """The distance between points, by axis."""
        return tuple(length / n for length, n in zip(self.extent, self._intervals, strict=True))

    @property
    def periodic(self) -> tuple[bool, ...]:
        """Whether each axis wraps around."""
        return tuple(low == "periodic" for low, _ in self.boundary)

    @property
    def inset(self) -> tuple[float, ...]:
        """How far the first point is from the box's side, in spacings and by axis: 0 or 1/2."""
        return tuple(0.0 if wraps or self.points == "nodes" else 0.5 for wraps in self.periodic)

    @property
    def _intervals(self) -> list[int]:
        nodes = self.points == "nodes"
        return [
            n - (nodes and not wraps) for n, wraps in zip(self.shape, self.periodic, strict=True)
        ]

    def coordinates(self, device: torch.device | str | None = None) -> tuple[torch.Tensor, ...]:
        """The points along each axis, in float64. `torch.meshgrid` spreads them over the grid."""
        axes = zip(self.shape, self.origin, self.spacing, self.inset, strict=True)
        return tuple(
            origin + step * (torch.arange(n, dtype=torch.float64, device=device) + inset)
            for n, origin, step, inset in axes
        )


def _by_axis(name: str, given: float | Sequence[float], ndim: int) -> tuple[float, ...]:
    values = (given,) * ndim if isinstance(given, numbers.Real) else tuple(given)  # type: ignore[arg-type]
    if len(values) != ndim or not all(
        isinstance(v, numbers.Real) and math.isfinite(v) for v in values
    ):
        raise ValueError(
            f"{name} must be a finite number, or one for each of {ndim} axes; got {given!r}"
        )
    return tuple(map(float, values))
