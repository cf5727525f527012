"""The built-in equations written by hand in plain PyTorch, as rivals for the fused kernels.

Each takes the differences, the padded fields and the coefficients, and gives a tensor per field.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from rplpo_fast.studies.plain_differences import Differences, each

Fields = Sequence[Tensor]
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
    by_x, by_y = each(d.x, [u, v, p]), each(d.y, [u, v, p])
    du, dv = _momentum(d, u, v, by_x, by_y, nu, **force)
    return du - by_x[2], dv - by_y[2], -beta * (by_x[0] + by_y[1])


def navier_stokes(d: Differences, u: Tensor, v: Tensor, *, nu: Value, **force: Value) -> Fields:
    """The tendency before its projection."""
    return _momentum(d, u, v, each(d.x, [u, v]), each(d.y, [u, v]), nu, **force)


def linear_shallow_water(
    d: Differences, u: Tensor, v: Tensor, h: Tensor, *, g: Value, depth: Value, f: Value
) -> Fields:
    u_turned, v_turned = _turned(d, u, v, f)
    return v_turned - g * d.x(h), -u_turned - g * d.y(h), -depth * (d.x(u) + d.y(v))


def rplpo_shallow_water(
    d: Differences, u: Tensor, v: Tensor, h: Tensor, **coefficients: Any
) -> Fields:
    return _shallow_water_fluxes(d, u, v, h, h * u, h * v, **coefficients)


def nonlinear_shallow_water(
    d: Differences, hu: Tensor, hv: Tensor, h: Tensor, *, min_depth: float, **coefficients: Any
) -> Fields:
    depth = h.clamp(min=min_depth)
    return _shallow_water_fluxes(d, hu / depth, hv / depth, h, hu, hv, **coefficients)


def shallow_water(
    d: Differences, h: Tensor, qx: Tensor, qy: Tensor, *, g: Value, bed: Value, min_depth: float
) -> Fields:
    depth = h.clamp(min=min_depth)
    u, v = qx / depth, qy / depth
    surface = h + bed
    cross, weight = qx * v, g * d.inner(h)
    return (
        -d.x(qx, odd=True) - d.y(qy, odd=True),
        -d.x(qx * u) - d.y(cross, odd=True) - weight * d.x(surface),
        -d.x(cross, odd=True) - d.y(qy * v) - weight * d.y(surface),
    )


def prepare(d: Differences, coefficients: Mapping[str, Any]) -> dict[str, Any]:
    """The coefficients with what never changes done once: the bottom's slope, the bed's ghosts."""
    prepared = dict(coefficients)
    if isinstance(bottom := prepared.pop("bottom", None), Tensor):
        prepared["slope"] = d.x(d.pad(bottom)), d.y(d.pad(bottom))
    if isinstance(bed := prepared.get("bed"), Tensor):
        prepared["bed"] = d.pad(bed)
    return prepared


def _turned(d: Differences, u: Tensor, v: Tensor, f: Value) -> Fields:
    return [d.seen(f * d.inner(w), *d.axes) for w in (u, v)]


def _momentum(
    d: Differences,
    u: Tensor,
    v: Tensor,
    by_x: Fields,
    by_y: Fields,
    nu: Value,
    fx: Value,
    fy: Value,
) -> Fields:
    spread = each(d.laplacian, [u, v])
    du, dv = (nu * spread[i] - d.inner(u) * by_x[i] - d.inner(v) * by_y[i] for i in range(2))
    unforced = not torch.is_tensor(fx) and not torch.is_tensor(fy) and fx == fy == 0
    return (du, dv) if unforced else (du + fx, dv + fy)


def _shallow_water_fluxes(
    d: Differences, *fields: Tensor, g: Value, nu: Value, f: Value, slope: Fields = ()
) -> Fields:
    u, v, h, hu, hv = fields
    pressure, cross = 0.5 * g * h * h, hu * v
    out = each(d.divergence, [hu * u + pressure, cross, hu], [cross, hv * v + pressure, hv])
    spread = each(d.laplacian, [u, v])
    u_turned, v_turned = _turned(d, u, v, f)
    du, dv = nu * spread[0] - out[0] - v_turned, nu * spread[1] - out[1] + u_turned
    if slope:
        du, dv = du + d.inner(h) * (g * slope[0]), dv + d.inner(h) * (g * slope[1])
    return du, dv, -out[2]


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
