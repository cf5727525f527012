"""The built-in equations written by hand in plain PyTorch, as rivals for the fused kernels.

Each takes the differences, the padded fields and the coefficients, and gives a tensor per field.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from rplpo_fast.profiling.plain_differences import Differences

Fields = tuple[Tensor, ...]
Tendency = Callable[..., Fields]
Value = Tensor | float


def burgers(d: Differences, u: Tensor, *, nu: Value) -> Fields:
    flux, tendency = 0.5 * u * u, nu * d.laplacian(u)
    for axis in d.axes:
        tendency = tendency - d.first(flux, axis)
    return (tendency,)


def wave(d: Differences, phi: Tensor, psi: Tensor, *, c: Value) -> Fields:
    return d.inner(psi), c**2 * d.laplacian(phi)


def artificial_compressibility(
    d: Differences, u: Tensor, v: Tensor, p: Tensor, *, nu: Value, beta: Value, **force: Value
) -> Fields:
    ux, vy = d.x(u), d.y(v)
    du, dv = _momentum(d, u, v, ux, vy, nu, **force)
    return du - d.x(p), dv - d.y(p), -beta * (ux + vy)


def navier_stokes(d: Differences, u: Tensor, v: Tensor, *, nu: Value, **force: Value) -> Fields:
    """The tendency before its projection."""
    return _momentum(d, u, v, d.x(u), d.y(v), nu, **force)


def linear_shallow_water(
    d: Differences, u: Tensor, v: Tensor, h: Tensor, *, g: Value, depth: Value, f: Value
) -> Fields:
    return f * d.inner(v) - g * d.x(h), -f * d.inner(u) - g * d.y(h), -depth * (d.x(u) + d.y(v))


def rplpo_shallow_water(
    d: Differences, u: Tensor, v: Tensor, h: Tensor, **coefficients: Value
) -> Fields:
    return _shallow_water_fluxes(d, u, v, h, h * u, h * v, **coefficients)


def nonlinear_shallow_water(
    d: Differences, hu: Tensor, hv: Tensor, h: Tensor, *, min_depth: float, **coefficients: Value
) -> Fields:
    depth = h.clamp(min=min_depth)
    return _shallow_water_fluxes(d, hu / depth, hv / depth, h, hu, hv, **coefficients)


def shallow_water(
    d: Differences, h: Tensor, qx: Tensor, qy: Tensor, *, g: Value, bed: Value, min_depth: float
) -> Fields:
    depth = h.clamp(min=min_depth)
    u, v = qx / depth, qy / depth
    surface = h + (d.pad(bed) if isinstance(bed, Tensor) else bed)
    cross, weight = qx * v, g * d.inner(h)
    return (
        -d.x(qx) - d.y(qy),
        -d.x(qx * u) - d.y(cross) - weight * d.x(surface),
        -d.x(cross) - d.y(qy * v) - weight * d.y(surface),
    )


def _momentum(
    d: Differences, u: Tensor, v: Tensor, ux: Tensor, vy: Tensor, nu: Value, fx: Value, fy: Value
) -> Fields:
    du = nu * d.laplacian(u) - d.inner(u) * ux - d.inner(v) * d.y(u)
    dv = nu * d.laplacian(v) - d.inner(u) * d.x(v) - d.inner(v) * vy
    unforced = not torch.is_tensor(fx) and not torch.is_tensor(fy) and fx == fy == 0
    return (du, dv) if unforced else (du + fx, dv + fy)


def _shallow_water_fluxes(
    d: Differences, *fields: Tensor, g: Value, nu: Value, f: Value, bottom: Value
) -> Fields:
    u, v, h, hu, hv = fields
    pressure, cross = 0.5 * g * h * h, hu * v
    du = nu * d.laplacian(u) - d.x(hu * u + pressure) - d.y(cross) - f * d.inner(v)
    dv = nu * d.laplacian(v) - d.x(cross) - d.y(hv * v + pressure) + f * d.inner(u)
    if isinstance(bottom, Tensor):
        bottom, depth = d.pad(bottom), d.inner(h)
        du, dv = du.addcmul(depth, g * d.x(bottom)), dv.addcmul(depth, g * d.y(bottom))
    return du, dv, -d.x(hu) - d.y(hv)


TENDENCIES: dict[str, Tendency] = {
    "burgers": burgers,
    "wave": wave,
    "artificial_compressibility": artificial_compressibility,
    "linear_shallow_water": linear_shallow_water,
    "rplpo_shallow_water": rplpo_shallow_water,
    "nonlinear_shallow_water": nonlinear_shallow_water,
    "shallow_water": shallow_water,
    "navier_stokes": navier_stokes,
}
