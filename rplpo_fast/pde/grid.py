"""A uniform grid in one, two or three dimensions."""

import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from rplpo_fast.pde.boundary import Boundary, BoundarySpec, parse_boundary

MAX_CELLS = 2**30


@dataclass(frozen=True, init=False)
class Grid:
    """`shape` cells over a box of size `extent` whose low corner is `origin`.

    Points lie at origin + iΔx on a periodic axis, and at cell centres on any other. `boundary`
    must be given: one rule for all sides, or a dict by axis ("x", "y", "z") of one rule or a
    (low, high) pair. The rules are "periodic", "wall", "outflow", "interior" and `Dirichlet`.
    """

    shape: tuple[int, ...]
    extent: tuple[float, ...]
    boundary: Boundary
    origin: tuple[float, ...]

    def __init__(
        self,
        shape: int | Sequence[int],
        extent: float | Sequence[float] = 1.0,
        boundary: BoundarySpec | None = None,
        origin: float | Sequence[float] = 0.0,
    ) -> None:
        sizes = tuple(shape) if isinstance(shape, Sequence) else (shape,)
        whole = all(isinstance(n, numbers.Integral) and n > 0 for n in sizes)
        if not (whole and 1 <= len(sizes) <= 3):
            raise ValueError(f"shape must be one to three positive integers; got {shape!r}")
        if math.prod(sizes) > MAX_CELLS:
            raise ValueError(f"a grid has at most {MAX_CELLS:,} cells; got shape {shape!r}")
        self.__dict__.update(
            shape=tuple(map(int, sizes)),
            extent=_by_axis("extent", extent, len(sizes)),
            boundary=parse_boundary(boundary, len(sizes)),
            origin=_by_axis("origin", origin, len(sizes)),
        )
        if min(self.extent) <= 0:
            raise ValueError(f"extent is the box's length on each axis, above 0; got {extent!r}")

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def spacing(self) -> tuple[float, ...]:
        return tuple(length / n for length, n in zip(self.extent, self.shape, strict=True))

    @property
    def periodic(self) -> tuple[bool, ...]:
        return tuple(low == "periodic" for low, _ in self.boundary)

    def coordinates(self, device: torch.device | str | None = None) -> tuple[torch.Tensor, ...]:
        """The points along each axis, in float64."""
        return tuple(self.points(axis, device) for axis in range(self.ndim))

    def points(self, axis: int, device: torch.device | str | None = None) -> torch.Tensor:
        """The points along one axis, in float64."""
        n, step = self.shape[axis], self.spacing[axis]
        first = self.origin[axis] + (0 if self.periodic[axis] else step / 2)
        return torch.linspace(first, first + (n - 1) * step, n, dtype=torch.float64, device=device)


def _by_axis(name: str, given: float | Sequence[float], ndim: int) -> tuple[float, ...]:
    values = (given,) * ndim if isinstance(given, numbers.Real) else tuple(given)  # type: ignore[arg-type]
    if len(values) != ndim or not all(
        isinstance(v, numbers.Real) and math.isfinite(v) for v in values
    ):
        raise ValueError(
            f"{name} must be a finite number, or one for each of {ndim} axes; got {given!r}"
        )
    return tuple(map(float, values))
