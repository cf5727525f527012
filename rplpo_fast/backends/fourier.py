"""The Fourier transform by torch, for plain torch and for the GPU, where it is cuFFT's."""

import torch
from torch import Tensor

from rplpo_fast.stencil.fourier import Basis


def spectrum_shape(basis: Basis) -> tuple[int, ...]:
    return (*basis.period[:-1], basis.period[-1] // 2 + 1)


def forward(field: Tensor, basis: Basis, out: Tensor | None = None) -> Tensor:
    """Of a field on the last axes, reflected as `Basis.reflection` has it."""
    dims = range(-len(basis.shape), 0)
    for dim, size, period, signs in zip(dims, basis.shape, basis.period, basis.signs, strict=True):
        if signs:
            field = _reflected(field, dim, size, *signs, basis.nodes)
            if period > field.shape[dim]:
                field = torch.cat([field, signs[0] * signs[1] * field], dim)
    return torch.fft.rfftn(field, dim=tuple(dims), out=out)


def _reflected(field: Tensor, dim: int, size: int, low: int, high: int, nodes: bool) -> Tensor:
    if not nodes:
        return torch.cat([field, high * field.flip(dim)], dim)
    first, inner, last = field.split([1, size - 2, 1], dim)
    return torch.cat([first * (low > 0), inner, last * (high > 0), high * inner.flip(dim)], dim)


def inverse(spectrum: Tensor, basis: Basis) -> Tensor:
    """Unnormalised."""
    dims = tuple(range(-len(basis.shape), 0))
    field = torch.fft.irfftn(spectrum, s=basis.period, dim=dims, norm="forward")
    return field[(..., *map(slice, basis.shape))]
