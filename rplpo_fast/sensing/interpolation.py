"""Readings (..., sensor) spread over the grid (..., x, y), and gaps in time filled."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from rplpo_fast.models.interpolation import Interpolation
from rplpo_fast.sensing.sensors import Sensors


def fill_gaps(frames: Tensor) -> Tensor:
    """Fill NaN in (batch, time, ...): linearly between readings, held beyond them, else 0."""
    length = frames.shape[1]
    times = torch.arange(length, device=frames.device).view(-1, *[1] * (frames.ndim - 2))
    gap = frames.isnan()
    earlier = torch.where(gap, -1, times).cummax(1).values
    later = torch.where(gap, length, times).flip(1).cummin(1).values.flip(1)
    earlier, later = earlier.where(earlier >= 0, later), later.where(later < length, earlier)
    known = frames.masked_fill(gap, 0)
    start, end = (known.gather(1, index.clamp(0, length - 1)) for index in (earlier, later))
    return start + (end - start) * ((times - earlier) / (later - earlier).clamp(min=1))


def nearest(sensors: Sensors, readings: Tensor) -> Tensor:
    """Each cell takes its nearest sensor's reading."""
    closest = _kriging(sensors).neighbours[:, 0].to(readings.device)
    return readings[..., closest].unflatten(-1, sensors.grid.shape)


def kriged(sensors: Sensors, readings: Tensor) -> Tensor:
    """Smooth interpolation for any layout: what the encoders start from."""
    states = _kriging(sensors).to(readings)(readings.reshape(1, -1, len(sensors)))
    return states.reshape(*readings.shape[:-1], *sensors.grid.shape)


def _kriging(sensors: Sensors) -> Interpolation:
    return Interpolation(sensors.grid.shape, sensors.places, sensors.grid.periodic, learned=False)


def resized(sensors: Sensors, readings: Tensor, mode: str) -> Tensor:
    """A 2-D lattice of readings enlarged as an image: "nearest", "bilinear" or "bicubic"."""
    images = readings.reshape(-1, 1, *_lattice(sensors))
    enlarged = functional.interpolate(images, sensors.grid.shape, mode=mode)
    return enlarged.view(*readings.shape[:-1], *sensors.grid.shape)


def spline(sensors: Sensors, readings: Tensor) -> Tensor:
    """A cubic spline through a lattice of readings, periodic where the grid is."""
    grid = sensors.grid
    values = readings.unflatten(-1, _lattice(sensors))
    for axis, points in enumerate(grid.coordinates()):
        knots = sensors.positions[:, axis].unique().numpy()
        period = grid.extent[axis] if grid.periodic[axis] else None
        matrix = torch.from_numpy(_spline_matrix(knots, points.numpy(), period)).to(readings)
        values = torch.tensordot(values, matrix, dims=([-grid.ndim], [1]))
    return values


def _spline_matrix(knots: np.ndarray, points: np.ndarray, period: float | None) -> np.ndarray:
    from scipy.interpolate import make_interp_spline  # slow to import, and seldom needed

    basis = np.eye(len(knots))
    if period is None or len(knots) == 1:
        curve = make_interp_spline(knots, basis, k=min(3, len(knots) - 1))
        return curve(points.clip(knots[0], knots[-1]))
    closed = np.append(knots, knots[0] + period), np.vstack([basis, basis[:1]])
    return make_interp_spline(*closed, bc_type="periodic")(points, extrapolate="periodic")


def _lattice(sensors: Sensors) -> tuple[int, ...]:
    if sensors.lattice is None:
        raise ValueError("this interpolation needs sensors on a lattice; use `kriged`")
    return sensors.lattice
