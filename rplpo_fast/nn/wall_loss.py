"""The discharge through a grid's walls, as a loss."""

import math
import numbers
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from rplpo_fast.backends import extension
from rplpo_fast.nn import arguments
from rplpo_fast.pde.boundary import rule_for
from rplpo_fast.pde.equation import Equation
from rplpo_fast.pde.grid import Grid
from rplpo_fast.runtime.autograd import is_differentiated
from rplpo_fast.torch_internals import is_batched, is_transformed


class Wall(NamedTuple):
    """One side of the grid, and a field that is a vector's component across it."""

    field: int
    axis: int  # counted from the last, so that it holds for states and frames
    high: bool


def wall_loss(frames: Tensor, equation: Equation, grid: Grid, scale: float | Tensor = 1) -> Tensor:
    """The mean square of what flows through the walls, divided by `scale` squared.

    It teaches a network that walls are closed. On each side that is a "wall", the normal component
    of each of the equation's vectors is extrapolated to the face, as 1.5 q₀ − 0.5 q₁. On a
    grid of nodes it is read there.

    Args:
        frames: (batch, time, field, *grid) or (batch, field, *grid), in physical units and in the
            equation's order of fields.
        equation: says which fields are vectors.
        grid: says which sides are walls.
        scale: a typical size of the flow.

    Returns:
        A scalar.

    Raises:
        ValueError: no vector meets a wall, or the frames do not fit the grid.

    Examples:
        >>> import torch
        >>> import rplpo_fast as rf
        >>> grid = rf.Grid((8, 8), extent=1.0, boundary="wall")
        >>> rf.wall_loss(torch.ones(4, 3, 8, 8), rf.equations.shallow_water, grid, scale=2)
        tensor(0.2500)
    """
    frames, fields = arguments.computable(frames, "frames"), equation.fields_on(grid.ndim)
    if frames.shape[-grid.ndim - 1 : -grid.ndim] == (len(equation.fields),):
        fields = equation.fields  # with components that the grid has no axis for
    walls = _find_walls(equation, fields, grid)
    _check(frames, fields, grid, scale)
    if grid.points == "nodes":
        split = frames.unbind(-grid.ndim - 1)
        faces = [split[field].select(axis, -high).flatten() for field, axis, high in walls]
        return torch.cat(faces).square().mean() / scale**2
    plain = torch.compiler.is_compiling() or is_transformed()
    mean_square = _mean_square if plain or not _is_native(frames) else _MeanSquare.apply
    if isinstance(scale, Tensor):
        return mean_square(frames, walls, grid.ndim, 1.0)[0] / scale**2
    return mean_square(frames, walls, grid.ndim, 1 / scale**2)[0]


def _find_walls(equation: Equation, fields: Sequence[str], grid: Grid) -> list[Wall]:
    sides = [
        (axis, high, rule)
        for axis, pair in enumerate(grid.boundary)
        for high, rule in zip((False, True), pair, strict=True)
        if rule == "wall" or isinstance(rule, dict)
    ]
    if not sides:
        raise ValueError(f'wall_loss needs a grid with a "wall"; its boundary is {grid.boundary}')
    walls = [
        Wall(fields.index(vector[axis]), axis - grid.ndim, high)
        for axis, high, rule in sides
        for vector in equation.vectors
        if axis < len(vector) and rule_for(rule, vector[axis]) == "wall"
    ]
    if not walls:
        raise ValueError(
            f"{equation.name} has no vector with a component across a wall; name one, as in "
            f"@rf.equation(vectors=[('qx', 'qy')])"
        )
    if any(grid.shape[wall.axis] < 2 for wall in walls):
        raise ValueError(f"wall_loss needs 2 cells or more across each wall; got {grid.shape}")
    return walls


def _check(frames: Tensor, fields: Sequence[str], grid: Grid, scale: float | Tensor) -> None:
    sizes = (len(fields), *grid.shape)
    if frames.dim() - len(sizes) not in (1, 2) or frames.shape[-len(sizes) :] != sizes:
        raise ValueError(
            f"frames must have shape (batch, time, {', '.join(map(str, sizes))}), or that without "
            f"time, for the fields {fields}; got {tuple(frames.shape)}"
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


def _mean_square(
    frames: Tensor, walls: list[Wall], ndim: int, factor: float
) -> tuple[Tensor, Tensor]:
    """`factor` times the mean square of the values on the walls' faces, and those values."""
    fields = frames.unbind(-ndim - 1)
    faces = []
    for field, axis, high in walls:
        first, second = fields[field].narrow(axis, -2 if high else 0, 2).unbind(axis)
        near, far = (second, first) if high else (first, second)
        faces.append((1.5 * near - 0.5 * far).flatten())
    values = torch.cat(faces)
    return factor * values.square().mean(), values


def _is_native(tensor: Tensor) -> bool:
    """Whether the extension can work on `tensor`. Fake and batched tensors have no memory."""
    real = type(tensor) in (Tensor, nn.Parameter) and not is_batched(tensor)
    return real and extension.serves(tensor.device)


class _MeanSquare(torch.autograd.Function):
    """`_mean_square` in the extension, which touches only the cells beside the walls.

    The faces are a result too, so that second derivatives need not keep the frames.
    """

    @staticmethod
    def forward(
        ctx: Any, frames: Tensor, walls: list[Wall], ndim: int, factor: float
    ) -> tuple[Tensor, Tensor]:
        cells = frames.numel() // frames.shape[-ndim - 1]
        faces = frames.new_empty(sum(cells // frames.shape[wall.axis] for wall in walls))
        _visit_walls(frames, faces, walls, ndim, transpose=False)
        ctx.held = frames.shape, walls, ndim, factor / len(faces)
        ctx.save_for_backward(faces)
        return faces.square().sum().mul_(factor / len(faces)), faces

    @staticmethod
    def backward(ctx: Any, seed: Tensor, direct: Tensor) -> tuple[Tensor, None, None, None]:
        (faces,), (shape, walls, ndim, share) = ctx.saved_tensors, ctx.held
        slopes = torch.addcmul(direct, faces, seed, value=2 * share)
        if is_differentiated(slopes) or not _is_native(slopes):
            # The map is linear, so its transpose is the same at any frames.
            with torch.enable_grad():
                frames = torch.zeros(
                    shape, dtype=faces.dtype, device=faces.device, requires_grad=True
                )
                _, faces = _mean_square(frames, walls, ndim, 1.0)
            (gradient,) = torch.autograd.grad(faces, frames, slopes, create_graph=True)
        else:
            gradient = faces.new_zeros(shape)
            _visit_walls(gradient, slopes.contiguous(), walls, ndim, transpose=True)
        return gradient, None, None, None


def _visit_walls(
    frames: Tensor, faces: Tensor, walls: list[Wall], ndim: int, transpose: bool
) -> None:
    """Compute `faces` from `frames`, or, transposed, add their gradients to `frames`."""
    shape, strides, itemsize = frames.shape, frames.stride(), frames.element_size()
    task = (*extension.device_and_stream(frames), itemsize, transpose)
    face, field_axis = faces.data_ptr(), -ndim - 1
    for field, axis, high in walls:
        along = [a for a in range(-len(shape), 0) if a not in (field_axis, axis)]
        sizes = [shape[a] for a in along]
        nearest = field * strides[field_axis] + high * (shape[axis] - 1) * strides[axis]
        inward = -strides[axis] if high else strides[axis]
        cell = frames.data_ptr() + nearest * itemsize
        steps = [strides[a] for a in along]
        with torch.cuda.device(task[0]):
            extension.load().discharge(*task, cell, face, sizes, steps, inward)
        face += math.prod(sizes) * itemsize
