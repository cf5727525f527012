"""Which cells a loss counts, and how much: masks, weights, edges and missing values."""

import math
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from rplpo_fast.nn import arguments
from rplpo_fast.torch_internals import can_look_at


def combine(
    mask: Tensor | None, weight: Tensor | None, state: Tensor, ndim: int, channels_last: bool
) -> Tensor:
    """A caller's mask, weight or both as one weight, with the type and all the axes of `state`."""
    layout = state, ndim, channels_last
    if weight is None:
        return place_weight(mask, "mask", *layout).bool().to(state.dtype)
    weight = place_weight(weight, "weight", *layout)
    if mask is not None:  # not a product: a weight may be undefined in an excluded cell
        weight = torch.where(place_weight(mask, "mask", *layout).bool(), weight, 0)
    weight = weight.to(state.dtype)
    if not can_look_at(weight):
        return torch.where(weight < 0, torch.nan, weight)
    if (least := weight.detach().min().item()) < 0:
        raise ValueError(f"weight must not be negative; got {least:g}")
    return weight


def of_residuals(by_frame: Tensor, span: int) -> Tensor:
    """Each takes the weight of its second frame, and counts where all of its frames do."""
    count = by_frame.shape[1] - span + 1
    weight = by_frame[:, 1 : 1 + count]
    for j in (0, *range(2, span)):
        weight = weight * (by_frame[:, j : j + count] != 0)
    return weight


def ones_and_count(mask: Tensor, dtype: torch.dtype) -> tuple[Tensor, int]:
    """A CPU mask as numbers, and how many are 1. On a small mask NumPy takes half torch's time."""
    cells = mask.numpy()
    ones = cells.astype(np.float32 if dtype == torch.float32 else np.float64)
    return torch.from_numpy(ones), int(np.count_nonzero(cells))


def place_weight(given: object, name: str, state: Tensor, ndim: int, channels_last: bool) -> Tensor:
    """A caller's mask or weight, with all of the axes of `state`."""
    if not isinstance(given, Tensor):
        raise TypeError(f"{name} must be a torch.Tensor; got a {type(given).__name__}")
    arguments.check_device(given, name, state)
    arguments.refuse_column(given.shape, name, ndim, len(state))
    weight, lead = given, given.dim() - ndim
    if lead >= 2 and channels_last:
        weight = weight.movedim(-1, lead - 1)
    if 0 <= lead < state.dim() - ndim:
        weight = weight[(*[slice(None)] * (lead > 0), *[None] * (state.dim() - weight.dim()))]
    if weight.dim() != state.dim() or not arguments.fits(weight.shape, state.shape):
        raise ValueError(
            f"{name} must have the grid's shape {tuple(state.shape[-ndim:])}, that with a batch "
            f"axis first, or the state's (any axis may have size 1); got {tuple(given.shape)}"
        )
    return weight


def reached_cells(
    shape: tuple[int, ...],
    interior: tuple[tuple[bool, bool], ...],
    reach: tuple[int, ...],
    rank: int,
    dtype: torch.dtype,
    device: torch.device,
) -> tuple[Tensor, float]:
    """1 in the cells whose stencils, `reach` long, cross no `interior` side, and their share."""
    margins = [[r * side for side in pair] for pair, r in zip(interior, reach, strict=True)]
    inner = [n - sum(pair) for n, pair in zip(shape, margins, strict=True)]
    if min(inner) < 1:
        raise ValueError(
            f'no cell is left inside the "interior" boundary: the stages reach {tuple(reach)} '
            f"cells into a grid of {shape}. Use a larger grid, a lower order, fewer substeps "
            f'or scheme="crank_nicolson"'
        )
    padding = [m for pair in margins[::-1] for m in pair]
    cells = torch.nn.functional.pad(torch.ones(inner, dtype=dtype, device=device), padding)
    return cells[(None,) * (rank - len(shape))], math.prod(inner) / math.prod(shape)


recently_reached_cells = lru_cache(maxsize=8)(reached_cells)


def normalise(weight: Tensor, ndim: int, each: bool) -> Tensor:
    """`weight` with a mean of 1: overall, or in `each` sample and field."""
    kept = (0, weight.dim() - ndim - 1) if each else ()
    mean = weight.mean([d for d in range(weight.dim()) if d not in kept], keepdim=True)
    return weight / torch.where(mean == 0, 1, mean)


def fill_missing(values: Tensor, excluded: Tensor, ndim: int) -> Tensor:
    """`values`, with a typical value in the excluded cells that are not finite."""
    finite, dims = values.isfinite(), tuple(range(-ndim, 0))
    total = torch.where(finite, values.detach(), 0).sum(dims, keepdim=True)
    typical = total / finite.sum(dims, keepdim=True)
    return torch.where(excluded & ~finite, typical.nan_to_num(1.0), values)
