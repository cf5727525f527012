"""The discharge through a grid's walls, as a loss."""

import math
import numbers
from typing import NamedTuple

import torch
from torch import Tensor

from rplpo_fast import operands
from rplpo_fast.definition import Equation
from rplpo_fast.grid import Grid


class Wall(NamedTuple):
    """One side of the grid, and a field that is a vector's component across it."""

    field: int
    axis: int  # counted from the last, so that it holds for states and frames
    high: bool


def wall_loss(frames: Tensor, equation: Equation, grid: Grid, scale: float | Tensor = 1) -> Tensor:
    """The mean square of what flows through the walls, divided by `scale` squared.

    `frames` is (batch, time, field, *grid) or (batch, field, *grid), in physical units and in the
    equation's order of fields. On each side that is a "wall", the normal component of each of the
    equation's vectors is extrapolated to the face, as 1.5 q₀ − 0.5 q₁.
    """
    walls = _find_walls(equation, grid)
    frames = operands.computable(frames, "frames")
    _check(frames, equation, grid, scale)
    return _discharge(frames, walls, grid.ndim).square().mean() / scale**2


def _find_walls(equation: Equation, grid: Grid) -> list[Wall]:
    sides = [
        (axis, high)
        for axis, pair in enumerate(grid.boundary)
        for high in (False, True)
        if pair[high] == "wall"
    ]
    if not sides:
        raise ValueError(f'wall_loss needs a grid with a "wall"; its boundary is {grid.boundary}')
    walls = [
        Wall(equation.fields.index(vector[axis]), axis - grid.ndim, high)
        for axis, high in sides
        for vector in equation.vectors
        if axis < len(vector)
    ]
    if not walls:
        raise ValueError(
            f"{equation.name} has no vector with a component across a wall; name one, as in "
            f"@rf.equation(vectors=[('qx', 'qy')])"
        )
    if any(grid.shape[wall.axis] < 2 for wall in walls):
        raise ValueError(f"wall_loss needs 2 cells or more across each wall; got {grid.shape}")
    return walls


def _check(frames: Tensor, equation: Equation, grid: Grid, scale: float | Tensor) -> None:
    sizes = (len(equation.fields), *grid.shape)
    if frames.dim() - len(sizes) not in (1, 2) or frames.shape[-len(sizes) :] != sizes:
        raise ValueError(
            f"frames must have shape (batch, time, {', '.join(map(str, sizes))}), or that without "
            f"time, for the fields {equation.fields}; got {tuple(frames.shape)}"
        )
    if not frames.numel():
        raise ValueError(f"frames is empty: its shape is {tuple(frames.shape)}")
    # A tensor's value is not looked at, which would make a GPU wait.
    if not (
        scale.dim() == 0
        if isinstance(scale, Tensor)
        else isinstance(scale, numbers.Real) and 0 < scale < math.inf
    ):
        raise ValueError(f"scale must be one positive number, a typical discharge; got {scale!r}")


def _discharge(frames: Tensor, walls: list[Wall], ndim: int) -> Tensor:
    fields = frames.unbind(-ndim - 1)
    faces = []
    for field, axis, high in walls:
        first, second = fields[field].narrow(axis, -2 if high else 0, 2).unbind(axis)
        near, far = (second, first) if high else (first, second)
        faces.append((1.5 * near - 0.5 * far).flatten())
    return torch.cat(faces)
