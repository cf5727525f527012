"""The operators that an equation is written with. They record what is meant, on no grid yet."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from rplpo_fast.pde.boundary import AXES, Dirichlet, Neumann
from rplpo_fast.stencil.graph import TIME, Node, Operand, add_all, number, shifted, symbol, value

MAX_SHIFT = 16

_ndim: ContextVar[int] = ContextVar("ndim")


@contextmanager
def tracing(ndim: int) -> Iterator[None]:
    token = _ndim.set(ndim)
    try:
        yield
    finally:
        _ndim.reset(token)


def axes() -> range:
    """The axes of the grid that the equation is being traced for."""
    ndim = _ndim.get(None)
    if ndim is None:
        raise TypeError(
            "derivatives are taken inside a function decorated with @rf.equation; "
            "to evaluate one on a tensor, use rf.Solver(...).tendency(state)"
        )
    return range(ndim)


def _check_axis(axis: int, name: str) -> None:
    if axis not in axes():
        raise ValueError(f"rf.{name} needs a {AXES[axis]} axis, but the grid is {len(axes())}-D")


def derivative(u: Operand, axis: int, degree: int = 1) -> Node:
    _check_axis(axis, "d" + AXES[axis] * degree)
    return Node("derivative", (value(u),), (axis, degree))


def time() -> Node:
    """In an equation, the time. Each stage sees its own, counted from the call's `t0`.

    It is kept in float64, so clock times such as 1.7e9 s lose nothing.

    Examples:
        >>> import rplpo_fast as rf
        >>> pumped = rf.equation(lambda u, *, omega: rf.laplacian(u) + rf.sin(omega * rf.time()))
    """
    return TIME


def coordinates() -> tuple[Node, ...]:
    """In an equation, the position of each cell: one value for each of the grid's axes.

    Examples:
        >>> import rplpo_fast as rf
        >>> @rf.equation
        ... def heated(u):
        ...     x, y = rf.coordinates()
        ...     return rf.laplacian(u) + rf.sin(x) * y
    """
    return tuple(symbol(f"coordinate{axis}") for axis in axes())


def spacing() -> tuple[Node, ...]:
    """In an equation, the distance between cells: one value for each of the grid's axes.

    Examples:
        >>> import rplpo_fast as rf
        >>> upwind = rf.equation(lambda u: (rf.shift(u, x=-1) - u) / rf.spacing()[0])
    """
    return tuple(number(f"spacing{axis}") for axis in axes())


def shift(u: Operand, x: int = 0, y: int = 0, z: int = 0) -> Node:
    """In an equation, a neighbour's value: `shift(u, x=1)` is u[i + 1].

    Beyond the grid it reads the boundary's ghost cells.

    Args:
        u: any expression.
        x: cells along x, up to 16 either way. So too `y` and `z`.

    Examples:
        >>> import rplpo_fast as rf
        >>> @rf.equation
        ... def lorenz_96(u, *, force=8.0):
        ...     return (rf.shift(u, x=1) - rf.shift(u, x=-2)) * rf.shift(u, x=-1) - u + force
    """
    moved = value(u)
    for axis, cells in enumerate((x, y, z)):
        if not isinstance(cells, int) or abs(cells) > MAX_SHIFT:
            raise ValueError(f"rf.shift moves by whole cells, up to {MAX_SHIFT}; got {cells!r}")
        if cells:
            _check_axis(axis, "shift")
            moved = shifted(moved, axis, cells)
    return moved


def dx(u: Operand) -> Node:
    """In an equation, ∂u/∂x of any expression, at the `order` of the loss or the solver.

    Examples:
        >>> import rplpo_fast as rf
        >>> advection = rf.equation(lambda u, *, c: -c * rf.dx(u))
    """
    return derivative(u, 0)


def dy(u: Operand) -> Node:
    """In an equation, ∂u/∂y of any expression.

    Examples:
        >>> import rplpo_fast as rf
        >>> skewed = rf.equation(lambda u: rf.laplacian(u) + 0.5 * rf.dx(rf.dy(u)))
    """
    return derivative(u, 1)


def dz(u: Operand) -> Node:
    """In an equation, ∂u/∂z of any expression.

    Examples:
        >>> import rplpo_fast as rf
        >>> settling = rf.equation(lambda c, *, speed: speed * rf.dz(c))
    """
    return derivative(u, 2)


def dxx(u: Operand) -> Node:
    """In an equation, ∂²u/∂x². Unlike `dx(dx(u))`, it sees a checkerboard.

    Examples:
        >>> import rplpo_fast as rf
        >>> beam = rf.equation(lambda w, v: (v, -rf.dxx(rf.dxx(w))))
    """
    return derivative(u, 0, 2)


def dyy(u: Operand) -> Node:
    """In an equation, ∂²u/∂y².

    Examples:
        >>> import rplpo_fast as rf
        >>> layered = rf.equation(lambda u, *, kx, ky: kx * rf.dxx(u) + ky * rf.dyy(u))
    """
    return derivative(u, 1, 2)


def dzz(u: Operand) -> Node:
    """In an equation, ∂²u/∂z².

    Examples:
        >>> import rplpo_fast as rf
        >>> vertical_mixing = rf.equation(lambda c, *, kz: kz * rf.dzz(c))
    """
    return derivative(u, 2, 2)


def laplacian(u: Operand) -> Node:
    """In an equation, Δu over the axes that the grid has.

    Examples:
        >>> import rplpo_fast as rf
        >>> heat = rf.equation(lambda u, *, kappa: kappa * rf.laplacian(u))
    """
    return add_all(derivative(u, axis, 2) for axis in axes())


def diffusion(a: Operand, u: Operand) -> Node:
    """In an equation, ∇·(a∇u) from the fluxes between cells, with the mean of `a` on each face.

    With a constant `a` it equals `a * laplacian(u)`. Use order 2 if `a` jumps.

    Examples:
        >>> import rplpo_fast as rf
        >>> porous_medium = rf.equation(lambda u: rf.diffusion(u**2, u))
    """
    axes()
    return Node("diffusion", (value(a), value(u)))


def divergence(*flux: Operand) -> Node:
    """In an equation, ∇·flux, with none of it passing through a "wall".

    So the field's total is conserved between walls, whatever the flux. The exception is a vector's
    component across the wall, whose flux there is the wall's push.

    Args:
        flux: a component for each of the grid's axes.

    Examples:
        >>> import rplpo_fast as rf
        >>> @rf.equation
        ... def fibrous(u, *, a, b, c):
        ...     return rf.divergence(a * rf.dx(u) + b * rf.dy(u), b * rf.dx(u) + c * rf.dy(u))
    """
    if len(flux) != len(axes()):
        raise ValueError(
            f"rf.divergence takes a component for each axis of the {len(axes())}-D grid; "
            f"got {len(flux)}"
        )
    return add_all(Node("divergence", (value(f),), axis) for axis, f in enumerate(flux))


def inverse_laplacian(u: Operand, boundary: Dirichlet | Neumann | None = None) -> Node:
    """In an equation, the ψ for which Δψ = u, by Fourier, cosine or sine transforms.

    Where ψ is free to within a constant it has zero mean, and the mean of `u` is left out.

    Args:
        u: any expression.
        boundary: `rf.Dirichlet(0)` or `rf.Neumann(0)` for ψ on the sides that are not periodic. By
            default ψ is 0 where the first field in `u` is held, and has no normal slope elsewhere.

    Examples:
        >>> import rplpo_fast as rf
        >>> @rf.equation
        ... def rossby_waves(w, *, beta):
        ...     return -beta * rf.dx(rf.inverse_laplacian(w, rf.Dirichlet(0)))
    """
    signs = {None: 0, Dirichlet(0): -1, Neumann(0): 1}
    if boundary not in list(signs):
        raise ValueError(f"boundary must be rf.Dirichlet(0) or rf.Neumann(0); got {boundary!r}")
    axes()
    return Node("inverse_laplacian", (value(u),), signs[boundary])


def mean(u: Operand) -> Node:
    """In an equation, the mean of any expression over each sample's grid.

    Examples:
        >>> import rplpo_fast as rf
        >>> keeps_mass = rf.equation(lambda u: rf.laplacian(u) + u - u**3 - rf.mean(u - u**3))
    """
    axes()
    return Node("mean", (value(u),))


def at_speed(terms: Operand, *speed: Operand) -> Node:
    """In an equation, `terms` as they are, with the speed of their waves declared.

    `substeps="auto"` then goes by that speed and not by the terms' Jacobian, which for a limiter is
    far larger. The default scheme becomes "ssprk3". `conservation_law` declares its own.

    Args:
        terms: the part of a tendency that carries the waves.
        speed: the largest |wave speed| in each cell: one for all axes, or one for each.

    Examples:
        >>> import rplpo_fast as rf
        >>> @rf.equation
        ... def upwind(u, *, c):
        ...     behind = rf.where(c > 0, rf.shift(u, x=-1), rf.shift(u, x=1))
        ...     return rf.at_speed(rf.abs(c) * (behind - u) / rf.spacing()[0], rf.abs(c))
    """
    speeds = speed * len(axes()) if len(speed) == 1 else speed
    if len(speeds) != len(axes()):
        raise ValueError(f"rf.at_speed takes one speed, or one for each axis; got {len(speed)}")
    return Node("at_speed", (value(terms), *map(value, speeds)))


def between_faces(flux: Operand, axis: int) -> Node:
    """The divergence of an upwind flux that is given on each cell's low face."""
    return Node("between_faces", (value(flux),), axis)


def inset(h: Node, q: Node, axis: int, high: bool, kind: str) -> Node:
    """How many cells lie between each and a side, if that is of a kind; otherwise a large number.

    A side is "held" if it gives the depth `h` or a wave, "fed" if it gives only the discharge `q`
    across it, and "free" if it is an outflow for both.
    """
    return Node("inset", (h, q), (axis, high, kind))


def long_waves(
    rate: Node, level: Node, admittance: Operand, flow: list[Node], drift: list[Operand]
) -> Node:
    """A depth's `rate` as it is, noting for open sides that a wave's flow is ±admittance × level.

    `flow` and `drift`, the current that carries the waves, have a component for each axis.
    """
    count = len(axes())
    parts = rate, level, admittance, *flow[:count], *drift[:count]
    return Node("long_waves", tuple(map(value, parts)))


def radiating(rate: Node, speed: Operand) -> Node:
    """A field's `rate` as it is, noting for open sides that its waves have that speed."""
    return Node("radiating", (rate, value(speed)))
