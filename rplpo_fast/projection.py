"""Projecting a periodic velocity onto zero discrete divergence."""

import math

import torch
from torch import Tensor

from rplpo_fast.stencil.differences import central_taps

_WEIGHTS = {
    order: [(k, float(w)) for k, w in central_taps(1, order) if k > 0] for order in (2, 4, 6)
}


def project(
    velocity: Tensor, spacing: tuple[float, ...], order: int, axes: tuple[int, ...]
) -> Tensor:
    """Remove the gradient part of a (..., component, *grid) velocity with components along `axes`.

    It inverts the divergence of the gradient as the stencils take them, not the Laplacian's
    stencil, so what is left has no divergence to rounding.
    """
    dims = tuple(range(-len(spacing), 0))
    shape = velocity.shape[dims[0] :]
    direction = _directions(shape, spacing, order, velocity.device).to(velocity.dtype)
    direction = torch.stack([direction[axis] for axis in axes])
    spectrum = torch.fft.rfftn(velocity, dim=dims)
    along = (direction * spectrum).sum(dims[0] - 1, keepdim=True)
    return velocity - torch.fft.irfftn(direction * along, s=shape, dim=dims)


def _directions(
    shape: tuple[int, ...], spacing: tuple[float, ...], order: int, device: torch.device
) -> Tensor:
    """The unit vector along each mode's discrete gradient, or 0 where it has none."""
    symbols = []
    for axis, (n, step) in enumerate(zip(shape, spacing, strict=True)):
        mode = torch.arange(n // 2 + 1 if axis == len(shape) - 1 else n, device=device)
        angle = mode.double() * (2 * math.pi / n)
        symbol = sum(w * torch.sin(k * angle) for k, w in _WEIGHTS[order]) / step
        symbols.append(torch.where(2 * mode == n, 0, symbol))
    gradient = torch.stack(torch.meshgrid(*symbols, indexing="ij"))
    return gradient / gradient.norm(dim=0).clamp_min(1e-300)
