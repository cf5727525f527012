"""Smooth shallow water, by central differences. `flood` takes shocks and dry land."""

from rplpo_fast.pde.equation import equation
from rplpo_fast.pde.vocabulary import axes, derivative, dx, dy, laplacian, long_waves
from rplpo_fast.stencil.graph import ZERO, Node, Operand, add_all, value
from rplpo_fast.stencil.operations import maximum, sqrt

Two = tuple[Node, Node]
Three = tuple[Node, Node, Node]


@equation(vectors=[("u", "v")])
def linear_shallow_water(
    u: Node, v: Node, h: Node, *, g: Node, depth: Node, f: Operand = 0
) -> Three:
    """Small waves in 2-D: ∂u/∂t = f v − g ∂h/∂x, ∂v/∂t = −f u − g ∂h/∂y, ∂h/∂t = −depth ∇·u.

    h is the height above the still surface. Waves travel at √(g depth) on a layer that rotates at
    the Coriolis rate f. Start from g = 1 and depth = 1 on a unit box.

    Examples:
        >>> import rplpo_fast as rf
        >>> grid = rf.Grid((32, 32), 1.0, "periodic")
        >>> equation = rf.equations.linear_shallow_water(g=1.0, depth=1.0)
        >>> solver = rf.Solver(equation, grid, dt=0.01)
    """
    rise = long_waves(-depth * (dx(u) + dy(v)), h, sqrt(g / depth), [u, v], [0, 0])
    return f * v - g * dx(h), -f * u - g * dy(h), rise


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
    """The system that the RPLPO authors' code solves: momentum's tendencies, added to u and v.

    Its right-hand sides are those of `nonlinear_shallow_water`. It matches their scripts and
    tables, with g = 1 and nu = 0.002 on a unit box where h is near 1, but it is not real water.

    Examples:
        >>> import rplpo_fast as rf
        >>> grid = rf.Grid((32, 32), 1.0, "periodic")
        >>> equation = rf.equations.rplpo_shallow_water(g=1.0, nu=2e-3)
        >>> solver = rf.Solver(equation, grid, dt=0.01)
    """
    du, dv, rise = _momentum_and_mass(h, (u, v), (h * u, h * v), g, nu, f, bottom)
    return du, dv, long_waves(rise, h - bottom, sqrt(g), [u, v], [0, 0])


@equation(vectors=[("hu", "hv")], positive=["h"])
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
    """Viscous shallow water in 2-D, in conservative form, with ∂h/∂t = −∇·(h u) and

        ∂hu/∂t = −∂x(h u² + g h²/2) − ∂y(h u v) + g h ∂x(bottom) − f v + nu Δu
        ∂hv/∂t = −∂x(h u v) − ∂y(h v² + g h²/2) + g h ∂y(bottom) + f u + nu Δv

    `bottom` is depth below the datum. Viscosity must keep its bores a few cells wide, and every
    cell must stay wet. Start from g = 1 and nu = 0.002 on a unit box where h is near 1.

    Examples:
        >>> import rplpo_fast as rf
        >>> grid = rf.Grid((32, 32), 1.0, "periodic")
        >>> equation = rf.equations.nonlinear_shallow_water(g=1.0, nu=2e-3)
        >>> solver = rf.Solver(equation, grid, dt=0.01)
    """
    depth = maximum(h, min_depth)
    u, v = (q * (1 / depth) for q in (hu, hv))
    du, dv, rise = _momentum_and_mass(h, (u, v), (hu, hv), g, nu, f, bottom)
    return du, dv, long_waves(rise, h - bottom, sqrt(g * depth), [hu, hv], [u, v])


@equation(vectors=[("qx", "qy")], positive=["h"], any_axes=True)
def shallow_water(
    h: Node, qx: Node, qy: Node, *, g: Operand = 9.81, bed: Operand = 0, min_depth: Operand = 1e-3
) -> list[Node]:
    """Inviscid shallow water in 1-D or 2-D: ∂h/∂t = −∇·q, ∂q/∂t = −∇·(q q / h) − g h ∇(h + bed).

    `bed` is an elevation. A lake at rest stays at rest, if it covers the bed. Use it for small,
    smooth waves, such as 5 cm on 1 m; a bore or a dry cell needs `flood`. In 1-D there is no qy.

    Examples:
        >>> import rplpo_fast as rf
        >>> grid = rf.Grid((48, 48), 10.0, "wall")
        >>> equation = rf.equations.shallow_water
        >>> solver = rf.Solver(equation, grid, dt=0.05)
    """
    depth, surface, plane = maximum(h, min_depth), h + bed, axes()[:2]
    flow = [qx, qy][: len(plane)]
    velocity = [q * (1 / depth) for q in flow]
    rates = [
        add_all(-derivative(q * velocity[a], a) for a in plane)
        - h * (g * derivative(surface, axis))
        for axis, q in enumerate(flow)
    ]
    rise = add_all(-derivative(flow[axis], axis) for axis in plane)
    return [long_waves(rise, surface, sqrt(value(g) * depth), flow, [*velocity]), *rates, ZERO][:3]
