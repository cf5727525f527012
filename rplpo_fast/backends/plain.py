"""The plain torch back end: it evaluates the forward expressions, and autograd does the rest."""

import operator
from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor

from rplpo_fast.stencil.differences import Margin, tap_terms, weighted_sum
from rplpo_fast.stencil.ghosts import Sides, ghost_cells
from rplpo_fast.stencil.graph import Taps
from rplpo_fast.stencil.listing import Listing

OPERATIONS: dict[str, Callable[..., Tensor]] = {
    "and": operator.and_,
    "or": operator.or_,
    "not": operator.invert,
    **{
        name: getattr(torch, name)
        for name in (
            *("add", "sub", "mul", "div", "neg", "pow", "lt", "le", "eq", "ne", "where"),
            *("maximum", "minimum", "abs", "sqrt", "exp", "log", "sin", "cos", "tanh"),
        )
    },
}


def evaluate(
    listing: Listing,
    inputs: Sequence[Tensor],
    sides: Sequence[Sides],
    numbers: Mapping[str, float],
    shape: tuple[int, ...],
) -> list[Tensor]:
    """The results of `listing`, which may need broadcasting.

    An input covers the grid, or has one value for all its cells. Values without any axis stay in
    float64 until they meet one that has.
    """
    dtype = inputs[0].dtype
    values: list[Tensor] = []
    for op, args, data, margin in listing.lines:
        if op in ("const", "number"):
            number = data if op == "const" else numbers[data]
            values.append(torch.tensor(number, dtype=torch.float64, device="cpu"))
        elif op == "symbol":
            values.append(_pad(inputs[data], margin, sides[data], numbers, shape))
        elif op == "stencil":
            values.append(_stencil(values[args[0]], data[0], data[1], margin, shape))
        else:
            operands = [_window(values[i], margin, shape) for i in args]
            if any(x.dim() for x in operands):
                operands = [x.to(dtype) if x.is_floating_point() else x for x in operands]
            values.append(OPERATIONS[op](*operands))
    return [_window(values[i], (0,) * len(shape), shape).to(dtype) for i in listing.results]


def _is_uniform(x: Tensor, ndim: int) -> bool:
    return all(size == 1 for size in x.shape[-ndim:])


def _pad(
    x: Tensor, margin: Margin, sides: Sides, numbers: Mapping[str, float], shape: tuple[int, ...]
) -> Tensor:
    if _is_uniform(x, len(shape)):
        return x
    x = x.expand(*x.shape[: -len(shape)], *shape)
    for axis, width in enumerate(margin):
        if width:
            dim, ghosts = axis - len(shape), []
            for _, source, side in ghost_cells(sides[axis], shape[axis], width):
                cell = x.narrow(dim, source, 1)
                cell = cell if side.sign == 1 else -cell
                ghosts.append(cell + numbers[side.offset] if side.offset else cell)
            x = torch.cat([*ghosts[:width], x, *ghosts[width:]], dim)
    return x


def _window(x: Tensor, margin: Margin, shape: tuple[int, ...], axis: int = 0, k: int = 0) -> Tensor:
    """The part of `x` within `margin` of the grid, moved `k` cells along `axis`."""
    if _is_uniform(x, len(shape)):
        return x
    for a, (n, m) in enumerate(zip(shape, margin, strict=True)):
        dim, size = a - len(shape), n + 2 * m
        if x.shape[dim] != size:
            x = x.narrow(dim, (x.shape[dim] - size) // 2 + (k if a == axis else 0), size)
    return x


def _stencil(x: Tensor, axis: int, taps: Taps, margin: Margin, shape: tuple[int, ...]) -> Tensor:
    return weighted_sum(tap_terms(taps, lambda k: _window(x, margin, shape, axis, k)))
