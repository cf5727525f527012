"""What a file was found to hold."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import torch

from .spacing import placement

Points = Literal["nodes", "cells"]
#: The two ends of a periodic axis are one point if they differ by this share of a cell's change.
SAME_END = 1e-3


class StoredAxis(NamedTuple):
    """A space axis as the file has it, before x is put first and every axis made to rise."""

    role: str
    label: str | None
    size: int
    descends: bool


@dataclass(frozen=True, eq=False)
class Field:
    """One array without times, such as a bed or a mask, as `read_field` returns it.

    Attributes:
        values: (..., x, y), with each axis rising, and NaN where the file has no value.
        coordinates: the points of each axis that is known to be x, y or z, or None for an axis
            that has none. It is empty if the file says nothing of its axes.

    Examples:
        >>> import numpy as np
        >>> from rplpo_fast.readers import Field
        >>> Field(np.zeros((3, 2)), {"x": np.arange(3.0), "y": None}).values.shape
        (3, 2)
    """

    values: np.ndarray
    coordinates: Mapping[str, np.ndarray | None]


@dataclass(frozen=True, eq=False)
class Recording:
    """Frames or sensor readings, with whatever their file says about them. `rf.read` returns one.

    Attributes:
        path: the file or folder, or "DataFrame" or "Dataset".
        values: (trajectory, time, field, x, y) on a grid, with one to three space axes, or
            (trajectory, time, field, sensor). NaN is a gap.
        fields: a name for each field, or None where the file gives none.
        dt: the time between frames, if it is known. Dates count in seconds.
        file_step: the step of the file's own times, if it has any, whatever `dt` was given as.
        start: (trajectory,), the time of each first frame, as numbers or dates.
        trajectories: which of the file's trajectories these are.
        frames: which of the file's frames these are.
        available: how many trajectories and frames the file has.
        coordinates: on a grid, the rising points of each axis, or None for an axis that has none.
            It is empty for sensors.
        positions: (sensor, axis), where they are known.
        sensor_names: a name for each sensor, where the file has them.
        trajectory_names: a name for each trajectory, where the file has them.
        units: those that the file states, by field and for "t", "x", "y" and "z".
        stored_axes: the file's own order and direction of the space axes, which `read_field`
            follows for a bed that is stored like the frames.

    Examples:
        >>> import numpy as np, xarray, rplpo_fast as rf
        >>> x = np.linspace(0, 2, 5)
        >>> heat = xarray.Dataset(
        ...     {"u": (("time", "x"), np.ones((3, 5)), {"units": "K"})}, {"time": [0, 2, 4], "x": x}
        ... )
        >>> recording = rf.read(heat, expect=("u", "v"))
        >>> recording
        Recording('Dataset', shape=(1, 3, 2, 5), fields=('u', 'v'), dt=2.0, units={'u': 'K'})
        >>> recording.at_sensors, recording.unmeasured
        (False, ('v',))
    """

    path: Path
    values: torch.Tensor
    fields: tuple[str | None, ...]
    dt: float | None
    file_step: float | None
    start: np.ndarray | None
    trajectories: range
    frames: range
    available: tuple[int, int]
    coordinates: tuple[np.ndarray | None, ...] = ()
    positions: np.ndarray | None = None
    sensor_names: tuple[str, ...] | None = None
    trajectory_names: tuple[str, ...] | None = None
    units: Mapping[str, str] = field(default_factory=dict)
    stored_axes: tuple[StoredAxis, ...] = ()

    @property
    def at_sensors(self) -> bool:
        """Whether the last axis of `values` counts sensors, and not the cells of a grid."""
        return not self.coordinates

    @property
    def unmeasured(self) -> tuple[str, ...]:
        """The fields that have no value anywhere."""
        fields = zip(field_labels(self.fields), self.values.unbind(2), strict=True)
        return tuple(name for name, values in fields if values.isnan().all())

    def points(self, extent: float | Sequence[float], periodic: str = "") -> Points | None:
        """Tell a grid's nodes from its cell centres, by the file's coordinates.

        The n points of an axis span its whole length if they are nodes, and one step less if they
        are cell centres.

        Args:
            extent: the length of the domain, for all axes or for each.
            periodic: the axes to pass over, such as "y". A periodic axis has neither kind.

        Returns:
            "nodes" or "cells" if every bounded axis with coordinates says so, or else None.

        Examples:
            >>> import numpy as np, xarray, rplpo_fast as rf
            >>> rod = rf.read(xarray.DataArray(np.ones(5), {"x": np.linspace(0, 1, 5)}))
            >>> rod.points(1.0), rod.points(1.25), rod.points(3.0)
            ('nodes', 'cells', None)
        """
        axes = zip("xyz", self.coordinates, self._lengths(extent), strict=False)
        kinds = {placement(p, size) for a, p, size in axes if a not in periodic and p is not None}
        return kinds.pop() if len(kinds) == 1 else None

    def without_repeated_ends(
        self, periodic: str, extent: float | Sequence[float] | None = None
    ) -> "Recording":
        """Drop the last point of each periodic axis on which it repeats the first.

        Args:
            periodic: the periodic axes, such as "xy".
            extent: the period, for all axes or for each. Give it if you know it: the two end
                cells of a symmetric state also agree, so without it such an axis stays whole.

        Returns:
            A recording without those points. An axis whose ends differ stays whole.

        Examples:
            >>> import numpy as np, xarray, rplpo_fast as rf
            >>> x = np.linspace(0, 2 * np.pi, 9)
            >>> wave = rf.read(xarray.DataArray(np.sin(x), {"x": x}))
            >>> wave.without_repeated_ends("x").values.shape
            torch.Size([1, 1, 1, 8])
        """
        values, coordinates = self.values, list(self.coordinates)
        if unknown := set(periodic) - set("xyz"[: len(coordinates)]):
            raise ValueError(f"{self.path}: it has no axis {min(unknown)!r}")
        for axis in map("xyz".index, sorted(set(periodic))):
            points, size = coordinates[axis], values.shape[3 + axis]
            kind = None if extent is None else placement(points, self._lengths(extent)[axis])
            if size < 3 or kind == "cells":
                continue
            first, second, before, last = (values.select(3 + axis, i) for i in (0, 1, -2, -1))
            pairs = (last, first), (last, before), (second, before)
            jump, change, skew = ((a - b).nan_to_num().abs().max() for a, b in pairs)
            if jump <= SAME_END * change and (skew > SAME_END * change or kind == "nodes"):
                values = values.narrow(3 + axis, 0, size - 1)
                coordinates[axis] = None if points is None else points[:-1]
        return replace(self, values=values, coordinates=tuple(coordinates))

    def _lengths(self, extent: float | Sequence[float]) -> np.ndarray:
        if np.size(extent) not in (1, ndim := len(self.coordinates)):
            raise ValueError(f"extent takes one number, or one for each of {ndim} axes: {extent}")
        return np.resize(extent, ndim)

    def __repr__(self) -> str:
        shape, units = tuple(self.values.shape), f", units={self.units}" * bool(self.units)
        return f"Recording({str(self.path)!r}, {shape=}, fields={self.fields}, dt={self.dt}{units})"


def field_labels(fields: Sequence[str | None]) -> list[str]:
    """What to call each field where it needs a name."""
    return [name or f"field {index}" for index, name in enumerate(fields)]
