"""Equations that form patterns. Most are stiff, and want an exponential scheme."""

from rplpo_fast.pde.equation import equation
from rplpo_fast.pde.vocabulary import axes, derivative, laplacian, mean
from rplpo_fast.stencil.graph import Node, Operand, add_all


@equation
def kuramoto_sivashinsky(u: Node, *, second: Operand = 1.0, fourth: Operand = 1.0) -> Node:
    """Kuramoto–Sivashinsky, on any number of axes: ∂u/∂t = −Σ ∂(u²/2) − second Δu − fourth Δ²u.

    Cells about 9 long grow, merge and split. It is chaotic on a box of 22 or more; 32π on 128
    points with dt = 0.25 is the usual case.

    Examples:
        >>> import rplpo_fast as rf
        >>> grid = rf.Grid(128, 100.0, "periodic")
        >>> equation = rf.equations.kuramoto_sivashinsky
        >>> solver = rf.Solver(equation, grid, dt=0.25, order="spectral", scheme="etdrk4")
    """
    steepening = add_all(derivative(u**2 / 2, axis) for axis in axes())
    return -steepening - second * laplacian(u) - fourth * laplacian(laplacian(u))


@equation
def flame_front(u: Node, *, second: Operand = 1.0, fourth: Operand = 1.0) -> Node:
    """Kuramoto–Sivashinsky's equation for a front's height.

    ∂u/∂t = −(|∇u|² − its mean)/2 − second Δu − fourth Δ²u

    The front wrinkles into chaotic cells, and in 1-D its slope obeys `kuramoto_sivashinsky`. Start
    from a box of 60 on 160 points, with dt = 0.1.

    Examples:
        >>> import rplpo_fast as rf
        >>> grid = rf.Grid(160, 60.0, "periodic")
        >>> equation = rf.equations.flame_front
        >>> solver = rf.Solver(equation, grid, dt=0.1, order="spectral", scheme="etdrk2")
    """
    growth = add_all(derivative(u, axis) ** 2 for axis in axes()) / 2
    return mean(growth) - growth - second * laplacian(u) - fourth * laplacian(laplacian(u))


@equation
def allen_cahn(u: Node, *, nu: Node, rate: Operand = 1.0) -> Node:
    """Allen–Cahn, on any number of axes: ∂u/∂t = nu Δu + rate (u − u³).

    The field parts into regions at ±1, whose borders are √(2 nu / rate) wide and move by their
    curvature. Start from nu = 1e-3 on a unit box at 64².

    Examples:
        >>> import rplpo_fast as rf
        >>> grid = rf.Grid((64, 64), 1.0, "wall")
        >>> equation = rf.equations.allen_cahn(nu=1e-3)
        >>> solver = rf.Solver(equation, grid, dt=0.01)
    """
    return nu * laplacian(u) + rate * (u - u**3)


@equation
def cahn_hilliard(u: Node, *, gamma: Node, mobility: Operand = 1.0) -> Node:
    """Cahn–Hilliard, on any number of axes: ∂u/∂t = mobility Δ(u³ − u − gamma Δu).

    A mixture separates into regions at ±1, with borders √(2 gamma) wide, and keeps its mean.
    Start from gamma = 1e-3 and mobility = 0.01 on a unit box at 64².

    Examples:
        >>> import rplpo_fast as rf
        >>> grid = rf.Grid((64, 64), 1.0, "periodic")
        >>> equation = rf.equations.cahn_hilliard(gamma=1e-3, mobility=0.01)
        >>> solver = rf.Solver(equation, grid, dt=0.01, order="spectral", scheme="etdrk2")
    """
    return mobility * laplacian(u**3 - u - gamma * laplacian(u))


@equation
def gray_scott(
    u: Node,
    v: Node,
    *,
    du: Operand = 2e-5,
    dv: Operand = 1e-5,
    feed: Operand = 0.04,
    kill: Operand = 0.06,
) -> tuple[Node, Node]:
    """Gray–Scott: ∂u/∂t = du Δu − u v² + feed (1 − u), ∂v/∂t = dv Δv + u v² − (feed + kill) v.

    From u = 1, v = 0 with a patch at (0.5, 0.25), the defaults grow a maze on a unit box over a few
    thousand time units. feed = 0.03 and kill = 0.062 give spots that divide.

    Examples:
        >>> import rplpo_fast as rf
        >>> grid = rf.Grid((128, 128), 1.0, "periodic")
        >>> equation = rf.equations.gray_scott
        >>> solver = rf.Solver(equation, grid, dt=1.0)
    """
    reaction = u * v**2
    return (
        du * laplacian(u) - reaction + feed * (1 - u),
        dv * laplacian(v) + reaction - (feed + kill) * v,
    )


@equation
def swift_hohenberg(u: Node, *, r: Node, k: Operand = 1.0, quadratic: Operand = 0) -> Node:
    """Swift–Hohenberg, on any number of axes: ∂u/∂t = r u − (k² + Δ)² u + quadratic u² − u³.

    For r > 0, stripes of wavelength 2π / k grow from noise; a quadratic term favours hexagons.
    Start from r = 0.3 on a box of 60 at 64².

    Examples:
        >>> import rplpo_fast as rf
        >>> grid = rf.Grid((64, 64), 60.0, "periodic")
        >>> equation = rf.equations.swift_hohenberg(r=0.3)
        >>> solver = rf.Solver(equation, grid, dt=0.5, order="spectral", scheme="etdrk2")
    """
    once = k**2 * u + laplacian(u)
    return r * u - (k**2 * once + laplacian(once)) + quadratic * u**2 - u**3
