"""Transport, waves and incompressible flow."""

from rplpo_fast.pde.boundary import Dirichlet
from rplpo_fast.pde.equation import equation
from rplpo_fast.pde.vocabulary import (
    axes,
    derivative,
    diffusion,
    dx,
    dxx,
    dy,
    inverse_laplacian,
    laplacian,
    radiating,
)
from rplpo_fast.stencil.graph import Node, Operand, add_all


@equation
def burgers(u: Node, *, nu: Node) -> Node:
    """Viscous Burgers, on any number of axes: ∂u/∂t = −Σ ∂(u²/2) + nu Δu.

    Slopes steepen into fronts about 4 nu / |u| wide, which the grid must resolve. On a unit box
    with |u| near 1, start from nu = 0.01 at 32² to 128². For thinner fronts use `shock_burgers`.

    Examples:
        >>> import rplpo_fast as rf
        >>> grid = rf.Grid((32, 32), 1.0, "periodic")
        >>> equation = rf.equations.burgers(nu=0.01)
        >>> solver = rf.Solver(equation, grid, dt=0.01)
    """
    return nu * laplacian(u) - add_all(derivative(u**2 / 2, axis) for axis in axes())


@equation
def advection_diffusion(
    u: Node,
    *,
    nu: Operand = 0,
    vx: Operand = 0,
    vy: Operand = 0,
    vz: Operand = 0,
    source: Operand = 0,
) -> Node:
    """A tracer in a given flow, on any number of axes: ∂u/∂t = −v·∇u + nu Δu + source.

    Shapes drift at (vx, vy, vz), which may be fields or series, and spread as √(2 nu t). Sharp
    edges ring unless |v| Δx / nu is under about 2. Start from vx = 1 and nu = 0.01 on a unit box.

    Examples:
        >>> import rplpo_fast as rf
        >>> grid = rf.Grid((32, 32), 1.0, "periodic")
        >>> equation = rf.equations.advection_diffusion(vx=1.0, nu=0.01)
        >>> solver = rf.Solver(equation, grid, dt=0.01)
    """
    drift = add_all(v * derivative(u, axis) for axis, v in zip(axes(), (vx, vy, vz), strict=False))
    return nu * laplacian(u) - drift + source


@equation
def wave(phi: Node, psi: Node, *, c: Node) -> tuple[Node, Node]:
    """Waves of speed c, on any number of axes: ∂phi/∂t = psi, ∂psi/∂t = c² Δphi.

    A wall reflects a wave as it is, `rf.Dirichlet(0)` inverts it, and "outflow" lets it leave.
    Start from c = 1 on a unit box, with 10 cells or more to a wavelength.

    Examples:
        >>> import rplpo_fast as rf
        >>> grid = rf.Grid((64, 64), 1.0, "outflow")
        >>> equation = rf.equations.wave(c=1.0)
        >>> solver = rf.Solver(equation, grid, dt=0.01)
    """
    return radiating(psi, c), c**2 * laplacian(phi)


@equation
def kdv(u: Node, *, convection: Operand = 6.0, dispersion: Operand = 1.0) -> Node:
    """Korteweg–de Vries, along x: ∂u/∂t = −convection ∂(u²/2)/∂x − dispersion ∂³u/∂x³.

    Humps break into solitons, which pass through each other. With the defaults,
    (c/2) sech²(√c (x − c t) / 2) is one of speed c. It is stiff: use an exponential scheme.

    Examples:
        >>> import rplpo_fast as rf
        >>> grid = rf.Grid(256, 40.0, "periodic")
        >>> equation = rf.equations.kdv
        >>> solver = rf.Solver(equation, grid, dt=0.01, order="spectral", scheme="etdrk4")
    """
    return -convection * dx(u**2 / 2) - dispersion * dx(dxx(u))


@equation
def darcy(p: Node, *, permeability: Node, source: Operand = 1.0) -> Node:
    """Flow through a porous medium, for `rf.SteadyLoss`: ∇·(permeability ∇p) + source = 0.

    The usual benchmark has a permeability of 3 or 12 in patches on a unit square, held at p = 0,
    and is stored on nodes. Use order 2 where the permeability jumps.

    Examples:
        >>> import rplpo_fast as rf
        >>> grid = rf.Grid((61, 61), 1.0, rf.Dirichlet(0), points="nodes")
        >>> equation = rf.equations.darcy
        >>> loss_fn = rf.SteadyLoss(equation, grid, order=2)
    """
    return diffusion(permeability, p) + source


def _advect_and_diffuse(w: Node, u: Node, v: Node, nu: Node) -> Node:
    return nu * laplacian(w) - (u * dx(w) + v * dy(w))


@equation(vectors=[("u", "v")])
def artificial_compressibility(
    u: Node, v: Node, p: Node, *, nu: Node, beta: Operand = 1.0, fx: Operand = 0, fy: Operand = 0
) -> tuple[Node, Node, Node]:
    """Navier–Stokes in 2-D with ∂p/∂t = −beta ∇·u in place of ∇·u = 0.

    ∂u/∂t = −(u·∇)u − ∇p + nu Δu + (fx, fy). It carries sound at √beta, and nears incompressible
    flow as that outruns u. Start from nu = 0.01 and beta = 1 on a unit box.

    Examples:
        >>> import rplpo_fast as rf
        >>> grid = rf.Grid((32, 32), 1.0, "periodic")
        >>> equation = rf.equations.artificial_compressibility(nu=0.01)
        >>> solver = rf.Solver(equation, grid, dt=0.01)
    """
    return (
        _advect_and_diffuse(u, u, v, nu) - dx(p) + fx,
        _advect_and_diffuse(v, u, v, nu) - dy(p) + fy,
        -beta * (dx(u) + dy(v)),
    )


@equation(vectors=[("u", "v")], incompressible=True)
def navier_stokes(
    u: Node, v: Node, *, nu: Node, fx: Operand = 0, fy: Operand = 0
) -> tuple[Node, Node]:
    """Incompressible flow in 2-D: ∂u/∂t = −(u·∇)u − ∇p + nu Δu + (fx, fy), with ∇·u = 0.

    A projection stands for the pressure. It adds no divergence, and removes none that the state
    came with. A "wall" lets the flow slip, and `rf.Dirichlet` holds it. A lid at speed 1 on a unit
    cavity with nu = 0.01 gives a Reynolds number of 100.

    Examples:
        >>> import rplpo_fast as rf
        >>> grid = rf.Grid((32, 32), 1.0, rf.Dirichlet(0))
        >>> equation = rf.equations.navier_stokes(nu=0.01)
        >>> solver = rf.Solver(equation, grid, dt=0.01)
    """
    return _advect_and_diffuse(u, u, v, nu) + fx, _advect_and_diffuse(v, u, v, nu) + fy


@equation(vectors=[("w", "w")])  # which changes sign in the mirror of either wall
def vorticity(w: Node, *, nu: Node, drag: Operand = 0, forcing: Operand = 0) -> Node:
    """Incompressible flow in 2-D, by its vorticity: ∂w/∂t = −u·∇w + nu Δw − drag w + forcing.

    The velocity is (∂ψ/∂y, −∂ψ/∂x), where −Δψ = w. A "wall" lets it slip. Kolmogorov flow has
    forcing = −4 cos 4y on a box of 2π, and is turbulent at nu = 1/500, which needs 128² or more.

    Examples:
        >>> import rplpo_fast as rf
        >>> grid = rf.Grid((64, 64), 6.283185307179586, "periodic")
        >>> equation = rf.equations.vorticity(nu=2e-3, drag=0.1)
        >>> solver = rf.Solver(equation, grid, dt=0.01, order="spectral", scheme="etdrk2")
    """
    if len(axes()) != 2:
        raise ValueError(f"the vorticity is one field only in 2-D, but the grid is {len(axes())}-D")
    psi = -inverse_laplacian(w, Dirichlet(0))
    return _advect_and_diffuse(w, dy(psi), -dx(psi), nu) - drag * w + forcing
