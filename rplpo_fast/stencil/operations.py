"""The table of pointwise operations: all that the compiler and the back ends know of each.

To add a function, write it here under `@_function`, and export it from the package.
"""

from collections.abc import Callable
from math import prod
from typing import NamedTuple, TypeVar

from rplpo_fast.stencil import graph
from rplpo_fast.stencil.graph import Node, Operand, pointwise

F = TypeVar("F", bound=Callable[..., Node])
EVEN, ODD, MIXED = 1, -1, 0


def _even_if_all_are(*parities: int) -> int:
    return EVEN if set(parities) == {EVEN} else MIXED


def _odd(*parities: int) -> int:
    return prod(parities)


def _even(parity: int) -> int:
    return parity * parity


def _alike(a: int, b: int) -> int:
    return a if a == b else MIXED


class Operation(NamedTuple):
    """Without a spelling, it is the function of its name in libm, libdevice, torch and NumPy."""

    arity: int
    partials: Callable[..., tuple[Operand, ...]] | None = None  # (result, *arguments) -> by each
    parity: Callable[..., int] = _even_if_all_are  # under a mirror, from those of the arguments
    cost: int = 1  # in additions
    fragile: bool = False  # finite arguments can make it or its derivative infinite or NaN
    cpp: str = ""
    triton: str = ""
    alias: str = ""  # its name in torch and NumPy, if that is another
    glibc: int = 0  # the minor version from which glibc has a vector form


def _infix(sign: str, alias: str, *parts: Callable, **named: int) -> Operation:
    text = f"{{0}} {sign} {{1}}"
    return Operation(2, *parts, cpp=text, triton=text, alias=alias, **named)  # type: ignore[arg-type, misc]


def _power(y: Node, a: Node, b: Node) -> tuple[Node, Node]:
    return where(b == 0, 0, b * a ** (b - 1)), where(a == 0, 0, y * log(a))


def _larger(a: Node, b: Node) -> tuple[Node, Node]:
    """The partial derivatives of max(a, b). A tie is shared, as in torch."""
    tie = where(a == b, 0.5, 0)
    return where(a > b, 1, tie), where(b > a, 1, tie)


OPERATIONS = {
    "add": _infix("+", "add", lambda y, a, b: (1, 1), _alike),
    "sub": _infix("-", "subtract", lambda y, a, b: (1, -1), _alike),
    "mul": _infix("*", "multiply", lambda y, a, b: (2 * a, 0) if a is b else (b, a), _odd),
    "div": _infix(
        "/", "divide", lambda y, a, b: (1 / b, -(y * (1 / b))), _odd, cost=6, fragile=True
    ),
    "neg": Operation(1, lambda y, a: (-1,), _odd, cpp="-{0}", triton="-{0}", alias="negative"),
    "pow": Operation(2, _power, cost=40, fragile=True, alias="power", glibc=22),
    "lt": _infix("<", "less"),
    "le": _infix("<=", "less_equal"),
    "eq": _infix("==", "equal"),
    "ne": _infix("!=", "not_equal"),
    "and": _infix("&", "logical_and"),
    "or": _infix("|", "logical_or"),
    "not": Operation(1, cpp="{0} == 0", triton="{0} == 0", alias="logical_not"),
    # The identity. No factor moves through it, so none can overflow or vanish by merging.
    "fence": Operation(1, lambda y, a: (1,), _odd, 0, cpp="{0}", triton="{0}", alias="positive"),
}


def _function(
    partials: Callable[..., tuple[Operand, ...]], *parts: object, **named: object
) -> Callable[[F], F]:
    def enter(function: F) -> F:
        arity = function.__code__.co_argcount
        OPERATIONS[function.__name__] = Operation(arity, partials, *parts, **named)  # type: ignore[arg-type]
        return function

    return enter


@_function(
    lambda y, test, a, b: (0, graph.where(test, 1, 0), graph.where(test, 0, 1)),
    lambda test, a, b: _alike(a, b) if test == EVEN else MIXED,
    cpp="{0} ? {1} : {2}",
    triton="tl.where({0}, {1}, {2})",
)
def where(condition: Operand, if_true: Operand, if_false: Operand) -> Node:
    """In an equation, `if_true` in the cells where `condition` holds, else `if_false`.

    The branch that is not taken passes no gradient, even where it is undefined.

    Examples:
        >>> import rplpo_fast as rf
        >>> drain = rf.equation(lambda h: rf.where(h > 0, -rf.sqrt(h), 0))
    """
    return graph.where(condition, if_true, if_false)


@_function(
    lambda y, a, b: _larger(a, b),
    cpp="({0} < {1}) | ({1} != {1}) ? {1} : {0}",
    triton="tl.maximum({0}, {1}, tl.PropagateNan.ALL)",
)
def maximum(a: Operand, b: Operand) -> Node:
    """In an equation, the larger of two values in each cell. A tie shares the gradient.

    Examples:
        >>> import rplpo_fast as rf
        >>> drain = rf.equation(lambda h: -rf.sqrt(rf.maximum(h, 0)))
    """
    return pointwise("maximum", a, b)


@_function(
    lambda y, a, b: _larger(b, a),
    cpp="({1} < {0}) | ({1} != {1}) ? {1} : {0}",
    triton="tl.minimum({0}, {1}, tl.PropagateNan.ALL)",
)
def minimum(a: Operand, b: Operand) -> Node:
    """In an equation, the smaller of two values in each cell. A tie shares the gradient.

    Examples:
        >>> import rplpo_fast as rf
        >>> capped_growth = rf.equation(lambda u, *, most: rf.minimum(u, most))
    """
    return pointwise("minimum", a, b)


@_function(lambda y, a: (sign(a),), _even, cpp="abs_of({0})", triton="tl.abs({0})")
def abs(u: Operand) -> Node:
    """In an equation, |u|. Its derivative at 0 is 0.

    Examples:
        >>> import rplpo_fast as rf
        >>> quadratic_drag = rf.equation(lambda u, *, c: -c * rf.abs(u) * u)
    """
    return pointwise("abs", u)


def sign(u: Operand) -> Node:
    """In an equation, 1, 0 or −1 as `u` is positive, zero or negative. It passes no gradient.

    Examples:
        >>> import rplpo_fast as rf
        >>> dry_friction = rf.equation(lambda u, *, mu: -mu * rf.sign(u))
    """
    u = graph.value(u)
    return where(u > 0, 1, where(u < 0, -1, 0))


@_function(lambda y, a: (0.5 / y,), cost=8, fragile=True, cpp="sqrt_of({0})", triton="tl.sqrt({0})")
def sqrt(u: Operand) -> Node:
    """In an equation, √u. Guard a value that can be negative with `maximum` or `where`.

    Examples:
        >>> import rplpo_fast as rf
        >>> drag = rf.equation(lambda u, v: [-rf.sqrt(u**2 + v**2 + 1e-12) * w for w in (u, v)])
    """
    return pointwise("sqrt", u)


@_function(lambda y, a: (y,), cost=20, fragile=True, glibc=22)
def exp(u: Operand) -> Node:
    """In an equation, the exponential.

    Examples:
        >>> import rplpo_fast as rf
        >>> bratu = rf.equation(lambda u, *, heat: rf.laplacian(u) + heat * rf.exp(u))
    """
    return pointwise("exp", u)


@_function(lambda y, a: (1 / a,), cost=20, fragile=True, glibc=22)
def log(u: Operand) -> Node:
    """In an equation, the natural logarithm.

    Examples:
        >>> import rplpo_fast as rf
        >>> gompertz = rf.equation(lambda u, *, rate: -rate * u * rf.log(u))
    """
    return pointwise("log", u)


@_function(lambda y, a: (pointwise("cos", a),), _odd, 20, glibc=22)
def sin(u: Operand) -> Node:
    """In an equation or a boundary's function, the sine of an angle in radians.

    Examples:
        >>> import rplpo_fast as rf
        >>> sine_gordon = rf.equation(lambda u, v: (v, rf.laplacian(u) - rf.sin(u)))
    """
    return pointwise("sin", u)


@_function(lambda y, a: (-sin(a),), _even, 20, glibc=22)
def cos(u: Operand) -> Node:
    """In an equation or a boundary's function, the cosine of an angle in radians.

    Examples:
        >>> import rplpo_fast as rf
        >>> daily_heating = rf.equation(lambda u: rf.laplacian(u) + rf.cos(7.27e-5 * rf.time()))
    """
    return pointwise("cos", u)


@_function(lambda y, a: (1 - y * y,), _odd, 20, glibc=35)
def tanh(u: Operand) -> Node:
    """In an equation, the hyperbolic tangent.

    Examples:
        >>> import rplpo_fast as rf
        >>> neural_field = rf.equation(lambda u, *, gain: rf.tanh(gain * u) - u)
    """
    return pointwise("tanh", u)
