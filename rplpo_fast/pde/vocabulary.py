"""What an equation is written with. These work only while an equation is being traced."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from fractions import Fraction
from typing import NamedTuple

from rplpo_fast.pde.boundary import AXES
from rplpo_fast.stencil import graph
from rplpo_fast.stencil.differences import central_taps
from rplpo_fast.stencil.graph import Node, Operand, add_all, number, pointwise, stencil, value


class _Space(NamedTuple):
    ndim: int
    order: int


_tracing: ContextVar[_Space] = ContextVar("tracing")


@contextmanager
def tracing(ndim: int, order: int) -> Iterator[None]:
    token = _tracing.set(_Space(ndim, order))
    try:
        yield
    finally:
        _tracing.reset(token)


def traced_space() -> _Space:
    found = _tracing.get(None)
    if found is None:
        raise TypeError(
            "derivatives are taken inside a function decorated with @rf.equation; "
            "to evaluate one on a tensor, use rf.Solver(...).tendency(state)"
        )
    return found


def spacing(axis: int) -> Node:
    return number(f"spacing{axis}")


def coordinate(axis: int) -> Node:
    return graph.symbol(f"coordinate{axis}")


def derivative(u: Operand, axis: int, degree: int = 1) -> Node:
    """The first or second central difference along an axis."""
    ndim, order = traced_space()
    if axis >= ndim:
        name = "d" + AXES[axis] * degree
        raise ValueError(f"rf.{name} needs a {AXES[axis]} axis, but the grid is {ndim}-D")
    return stencil(value(u), axis, central_taps(degree, order)) / spacing(axis) ** degree


def axes() -> range:
    """The axes of the grid that the equation is being traced for."""
    return range(traced_space().ndim)


def coordinates() -> tuple[Node, ...]:
    """The position of each cell, one value for each axis: `x, y = rf.coordinates()`."""
    return tuple(map(coordinate, axes()))


def dx(u: Operand) -> Node:
    """∂u/∂x."""
    return derivative(u, 0)


def dy(u: Operand) -> Node:
    """∂u/∂y."""
    return derivative(u, 1)


def dz(u: Operand) -> Node:
    """∂u/∂z."""
    return derivative(u, 2)


def dxx(u: Operand) -> Node:
    """∂²u/∂x², on the compact stencil."""
    return derivative(u, 0, 2)


def dyy(u: Operand) -> Node:
    """∂²u/∂y², on the compact stencil."""
    return derivative(u, 1, 2)


def dzz(u: Operand) -> Node:
    """∂²u/∂z², on the compact stencil."""
    return derivative(u, 2, 2)


def laplacian(u: Operand) -> Node:
    """Δu, over the axes that the grid has."""
    return add_all(derivative(u, axis, 2) for axis in axes())


def diffusion(a: Operand, u: Operand) -> Node:
    """∇·(a∇u) from the fluxes between cells. With a constant `a` it equals `a * laplacian(u)`."""
    one = Fraction(1)
    terms = []
    for axis in axes():
        for k, weight in central_taps(2, traced_space().order):
            if k > 0:
                mean = stencil(value(a), axis, [(0, one / 2), (k, one / 2)])
                rise = stencil(value(u), axis, [(0, -one), (k, one)])
                outflow = stencil(mean * rise, axis, [(-k, -weight), (0, weight)])
                terms.append(outflow / spacing(axis) ** 2)
    return add_all(terms)


def where(condition: Operand, if_true: Operand, if_false: Operand) -> Node:
    """`if_true` in the cells where `condition` holds, else `if_false`."""
    return graph.where(condition, if_true, if_false)


def maximum(a: Operand, b: Operand) -> Node:
    return pointwise("maximum", a, b)


def minimum(a: Operand, b: Operand) -> Node:
    return pointwise("minimum", a, b)


def abs(u: Operand) -> Node:
    return pointwise("abs", u)


def sqrt(u: Operand) -> Node:
    return pointwise("sqrt", u)


def exp(u: Operand) -> Node:
    return pointwise("exp", u)


def log(u: Operand) -> Node:
    return pointwise("log", u)


def sin(u: Operand) -> Node:
    return pointwise("sin", u)


def cos(u: Operand) -> Node:
    return pointwise("cos", u)


def tanh(u: Operand) -> Node:
    return pointwise("tanh", u)
