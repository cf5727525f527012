"""Projecting a periodic velocity onto zero discrete divergence.

The projection inverts the divergence of the gradient as the stencils take them, not the Laplacian's
stencil, so what is left has no divergence to rounding. It has two forms: FFTs between fused stages,
and dense Hartley transforms inside a C++ kernel, which cost less on small grids.
"""

import math
from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor

from rplpo_fast.plans.problem import Call, Problem
from rplpo_fast.stencil.differences import central_taps
from rplpo_fast.stencil.graph import Node, add_all, number, stencil

MAX_DENSE_CELLS = 160  # along any axis

_WEIGHTS = {
    order: [(k, float(w)) for k, w in central_taps(1, order) if k > 0] for order in (2, 4, 6)
}


def spacing_of(call: Call) -> tuple[float, ...]:
    first = call.problem.numbers.index("spacing0")
    return tuple(call.numbers[first : first + call.problem.ndim])


def project(velocity: Tensor, directions: Tensor) -> Tensor:
    """Remove the gradient part of a (..., component, *grid) velocity."""
    dims = tuple(range(1 - directions.dim(), 0))
    along = (directions * torch.fft.rfftn(velocity, dim=dims)).sum(dims[0] - 1, keepdim=True)
    return velocity - torch.fft.irfftn(directions * along, s=velocity.shape[dims[0] :], dim=dims)


def gradient_directions(problem: Problem, spacing: Sequence[float], like: Tensor) -> Tensor:
    """The unit vector along the gradient of each mode of a real FFT, or 0 where it has none."""
    gradient = _gradient(problem, spacing, like.device)[..., : problem.shape[-1] // 2 + 1]
    return (gradient / gradient.norm(dim=0).clamp_min(1e-300)).to(like.dtype)


def projected(problem: Problem, inverse: Node) -> list[Node]:
    """The problem's tendencies, projected. `inverse` reads `inverse_symbol`."""

    def derivative(x: Node, axis: int) -> Node:
        return stencil(x, axis, central_taps(1, problem.order)) / number(f"spacing{axis}")

    components = list(zip(problem.tendencies, problem.velocity_axes, strict=True))
    divergence = add_all(derivative(k, axis) for k, axis in components)
    pressure = Node("hartley", (inverse * Node("hartley", (divergence,)),))
    return [k - derivative(pressure, axis) for k, axis in components]


@lru_cache(maxsize=16)
def inverse_symbol(problem: Problem, spacing: tuple[float, ...], dtype: torch.dtype) -> Tensor:
    """One over the divergence of the gradient by mode, and over the gain of two transforms."""
    symbol = -_gradient(problem, spacing, torch.device("cpu")).square().sum(0)
    return torch.where(symbol != 0, 1 / (symbol * math.prod(problem.shape)), 0).to(dtype)


def _gradient(problem: Problem, spacing: Sequence[float], device: torch.device) -> Tensor:
    """What the gradient's stencils multiply each Fourier mode by, without the factor i."""
    symbols = []
    for n, step in zip(problem.shape, spacing, strict=True):
        mode = torch.arange(n, dtype=torch.float64, device=device)
        terms = (w * torch.sin(2 * math.pi * k / n * mode) for k, w in _WEIGHTS[problem.order])
        symbols.append(torch.where(2 * mode == n, 0, 2 / step * sum(terms)))
    by_axis = torch.meshgrid(*symbols, indexing="ij")
    return torch.stack([by_axis[axis] for axis in problem.velocity_axes])
