"""The built-in equations, written with the same vocabulary as a user's."""

from rplpo_fast.pde.equation import Equation, equation
from rplpo_fast.pde.vocabulary import axes, derivative, dx, dy, laplacian, maximum
from rplpo_fast.stencil.graph import Node, Operand, add_all

Two = tuple[Node, Node]
Three = tuple[Node, Node, Node]


@equation
def burgers(u: Node, *, nu: Node) -> Node:
    """Viscous Burgers: ∂u/∂t = −Σ ∂(u²/2) + nu Δu. At 32², nu = 0.01 resolves the fronts."""
    return nu * laplacian(u) - add_all(derivative(u**2 / 2, axis) for axis in axes())


@equation
def wave(phi: Node, psi: Node, *, c: Node) -> Two:
    """Waves of speed c: ∂phi/∂t = psi, ∂psi/∂t = c² Δphi."""
    return psi, c**2 * laplacian(phi)


def _advect_and_diffuse(w: Node, u: Node, v: Node, nu: Node) -> Node:
    return nu * laplacian(w) - (u * dx(w) + v * dy(w))


@equation(vectors=[("u", "v")])
def artificial_compressibility(
    u: Node, v: Node, p: Node, *, nu: Node, beta: Operand = 1.0, fx: Operand = 0, fy: Operand = 0
) -> Three:
    """Navier–Stokes with ∂p/∂t = −beta ∇·u in place of ∇·u = 0, so it carries sound waves."""
    return (
        _advect_and_diffuse(u, u, v, nu) - dx(p) + fx,
        _advect_and_diffuse(v, u, v, nu) - dy(p) + fy,
        -beta * (dx(u) + dy(v)),
    )


@equation(vectors=[("u", "v")], incompressible=True)
def navier_stokes(u: Node, v: Node, *, nu: Node, fx: Operand = 0, fy: Operand = 0) -> Two:
    """Incompressible flow on a periodic grid. A projection stands for the pressure."""
    return _advect_and_diffuse(u, u, v, nu) + fx, _advect_and_diffuse(v, u, v, nu) + fy


@equation(vectors=[("u", "v")])
def linear_shallow_water(
    u: Node, v: Node, h: Node, *, g: Node, depth: Node, f: Operand = 0
) -> Three:
    """Small waves of speed √(g depth) on a layer that rotates at the Coriolis rate f."""
    return f * v - g * dx(h), -f * u - g * dy(h), -depth * (dx(u) + dy(v))


def _momentum_and_mass(
    h: Node, velocity: Two, discharge: Two, g: Node, nu: Node, f: Operand, bottom: Operand
) -> Three:
    (u, v), (hu, hv) = velocity, discharge
    pressure = g / 2 * h**2
    x_flux = dx(hu * u) + dy(hv * u) + dx(pressure)
    y_flux = dx(hu * v) + dy(hv * v) + dy(pressure)
    return (
        h * (g * dx(bottom)) - x_flux - f * v + nu * laplacian(u),
        h * (g * dy(bottom)) - y_flux + f * u + nu * laplacian(v),
        -dx(hu) - dy(hv),
    )


@equation(vectors=[("u", "v")])
def rplpo_shallow_water(
    u: Node, v: Node, h: Node, *, g: Node, nu: Node, f: Operand = 0, bottom: Operand = 0
) -> Three:
    """The system that the RPLPO authors' code solves: momentum tendencies added to u and v.

    It matches their scripts and tables. For real water use `nonlinear_shallow_water` or
    `shallow_water`. `bottom` is depth below the datum.
    """
    return _momentum_and_mass(h, (u, v), (h * u, h * v), g, nu, f, bottom)


@equation(vectors=[("hu", "hv")])
def nonlinear_shallow_water(
    hu: Node,
    hv: Node,
    h: Node,
    *,
    g: Node,
    nu: Node,
    f: Operand = 0,
    bottom: Operand = 0,
    min_depth: Operand = 1e-3,
) -> Three:
    """Viscous shallow water in conservative form. `bottom` is depth below the datum."""
    per_depth = 1 / maximum(h, min_depth)
    return _momentum_and_mass(h, (hu * per_depth, hv * per_depth), (hu, hv), g, nu, f, bottom)


@equation(vectors=[("qx", "qy")])
def shallow_water(
    h: Node, qx: Node, qy: Node, *, g: Operand = 9.81, bed: Operand = 0, min_depth: Operand = 1e-3
) -> Three:
    """Inviscid shallow water over a bed of elevation `bed`. A lake at rest stays at rest."""
    per_depth = 1 / maximum(h, min_depth)
    u, v, surface = qx * per_depth, qy * per_depth, h + bed
    return (
        -dx(qx) - dy(qy),
        -dx(qx * u) - dy(qx * v) - h * (g * dx(surface)),
        -dx(qy * u) - dy(qy * v) - h * (g * dy(surface)),
    )


BUILT_IN: dict[str, Equation] = {
    name: member for name, member in list(globals().items()) if isinstance(member, Equation)
}
