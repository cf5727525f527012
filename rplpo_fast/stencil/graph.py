"""The expression graph. Nodes are interned, so equal subexpressions are one object.

Simplification never regroups a sum, which would cost digits in float32. It drops zeros and ones,
moves signs, and merges or takes out factors that are the same in every cell.
"""

from __future__ import annotations

import numbers
import operator
import threading
import weakref
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from fractions import Fraction
from typing import Any, NoReturn

UNIFORM_LEAVES = frozenset({"const", "number", "scalar", "counter", "time", "substep"})
# These take whole fields, so even a uniform argument gives a result that is not.
GLOBAL = frozenset({"fourier", "fft", "ifft", "inverse_laplacian"})
CONDITIONS = frozenset({"lt", "le", "eq", "ne", "and", "or", "not"})
MAX_EXPANDED_POWER = 16

_interned: weakref.WeakValueDictionary[Hashable, Node] = weakref.WeakValueDictionary()
_interning = threading.Lock()


class Node:
    """A value in every cell of a grid: a leaf, a pointwise operation or a stencil.

    An equation's function gets its fields and coefficients as nodes, and its arithmetic makes more.
    You need the name only to annotate one.

    Examples:
        >>> import rplpo_fast as rf
        >>> @rf.equation
        ... def heat(u: rf.Node, *, kappa: rf.Node) -> rf.Node:
        ...     return kappa * rf.laplacian(u)
    """

    __slots__ = ("__weakref__", "args", "data", "op", "spectral", "uniform")
    __array_ufunc__ = None  # makes NumPy's scalars defer to the operators below

    op: str
    args: tuple[Node, ...]
    data: Any
    uniform: bool  # the same in every cell
    spectral: bool  # it has a value for each Fourier mode, not for each cell

    def __new__(cls, op: str, args: tuple[Node, ...] = (), data: Hashable = None) -> Node:
        key = (op, data, *map(id, args))
        with _interning:
            node = _interned.get(key)
            if node is None:
                node = _interned[key] = super().__new__(cls)
                node.op, node.args, node.data = op, args, data
                if op in GLOBAL:
                    node.uniform, node.spectral = False, op == "fft"
                elif args:
                    node.uniform = all(arg.uniform for arg in args)
                    node.spectral = any(arg.spectral for arg in args)
                else:
                    node.uniform, node.spectral = op in UNIFORM_LEAVES, op in ("mode", "amplitude")
        return node

    def __reduce__(self) -> tuple[Any, ...]:
        return Node, (self.op, self.args, self.data)

    def __repr__(self) -> str:
        return f"<traced {self.op}>"

    def __bool__(self) -> NoReturn:
        raise TypeError(
            "a traced value differs from cell to cell, so `if`, `and`, `or`, `min` and `max` "
            "cannot test it; use rf.where(condition, a, b), `&`, `|`, rf.minimum or rf.maximum"
        )

    __hash__ = object.__hash__

    # fmt: off
    def __add__(self, other: Operand) -> Node: return add(self, value(other))
    def __radd__(self, other: Operand) -> Node: return add(value(other), self)
    def __sub__(self, other: Operand) -> Node: return sub(self, value(other))
    def __rsub__(self, other: Operand) -> Node: return sub(value(other), self)
    def __mul__(self, other: Operand) -> Node: return mul(self, value(other))
    def __rmul__(self, other: Operand) -> Node: return mul(value(other), self)
    def __truediv__(self, other: Operand) -> Node: return div(self, value(other))
    def __rtruediv__(self, other: Operand) -> Node: return div(value(other), self)
    def __pow__(self, other: Operand) -> Node: return power(value(self), value(other))
    def __rpow__(self, other: Operand) -> Node: return power(value(other), value(self))
    def __neg__(self) -> Node: return neg(value(self))
    def __pos__(self) -> Node: return self
    def __abs__(self) -> Node: return pointwise("abs", self)
    def __lt__(self, other: Operand) -> Node: return pointwise("lt", self, other)
    def __le__(self, other: Operand) -> Node: return pointwise("le", self, other)
    def __gt__(self, other: Operand) -> Node: return pointwise("lt", other, self)
    def __ge__(self, other: Operand) -> Node: return pointwise("le", other, self)
    def __eq__(self, other: Operand) -> Node: return pointwise("eq", self, other)  # type: ignore[override]
    def __ne__(self, other: Operand) -> Node: return pointwise("ne", self, other)  # type: ignore[override]
    def __and__(self, other: Operand) -> Node: return Node("and", (truth(self), truth(other)))
    def __or__(self, other: Operand) -> Node: return Node("or", (truth(self), truth(other)))
    def __invert__(self) -> Node: return Node("not", (truth(self),))
    # fmt: on


Operand = Node | float
Taps = tuple[tuple[int, float], ...]  # (offset, weight), by rising offset


def const(number: float | Fraction) -> Node:
    return Node("const", data=float(number))


def number(name: str) -> Node:
    """A float64 that arrives when the kernel runs."""
    return Node("number", data=name)


def symbol(name: str) -> Node:
    """A field or a coefficient, before it is known where it is stored."""
    return Node("symbol", data=name)


def index(axis: int) -> Node:
    """Each cell's number along an axis, counted on into the ghost cells."""
    return Node("index", data=axis)


ZERO, ONE = const(0), const(1)
TIME = Node("time")
SUBSTEP = Node("substep")  # the length of the step that is being taken, or 0 if none is


def value(operand: Operand) -> Node:
    """`operand` as a numeric node. A condition counts as 1 where it holds and 0 elsewhere."""
    if isinstance(operand, Node):
        return Node("where", (operand, ONE, ZERO)) if operand.op in CONDITIONS else operand
    if isinstance(operand, numbers.Real):
        return const(float(operand))
    raise TypeError(
        f"an equation computes with its arguments and with numbers, but got a "
        f"{type(operand).__name__}; pass it in as a keyword-only coefficient"
    )


def truth(operand: Operand) -> Node:
    is_condition = isinstance(operand, Node) and operand.op in CONDITIONS
    return operand if is_condition else value(operand) != 0  # type: ignore[return-value]


def pointwise(op: str, *operands: Operand) -> Node:
    return Node(op, tuple(map(value, operands)))


def where(condition: Operand, if_true: Operand, if_false: Operand) -> Node:
    a, b, test = value(if_true), value(if_false), truth(condition)
    if all(arg.op == "const" for arg in test.args):
        return a if getattr(operator, test.op)(*(arg.data for arg in test.args)) else b
    return a if a is b else Node("where", (test, a, b))


def fenced(operand: Node) -> Node:
    return Node("fence", (operand,))


def split_factor(node: Node) -> tuple[Node, Node]:
    """`node` as a uniform factor and the rest."""
    if node.uniform:
        return node, ONE
    if node.op == "mul" and node.args[0].uniform:
        return node.args[0], node.args[1]
    return (const(-1), node.args[0]) if node.op == "neg" else (ONE, node)


def split_sign(node: Node) -> tuple[int, Node]:
    """`node` as a sign and the rest."""
    if node.op == "const" and node.data < 0:
        return -1, const(-node.data)
    return (-1, node.args[0]) if node.op == "neg" else (1, node)


def neg(a: Node) -> Node:
    return mul(const(-1), a)


def add(a: Node, b: Node) -> Node:
    return _sum(value(a), 1, value(b))


def sub(a: Node, b: Node) -> Node:
    return _sum(value(a), -1, value(b))


def _sum(a: Node, sign: int, b: Node) -> Node:
    if a is ZERO or b is ZERO:
        return mul(const(sign), b) if a is ZERO else a
    if a.op == b.op == "const":
        return const(a.data + sign * b.data)
    if not (a.uniform or b.uniform):
        (a_factor, a_rest), (b_factor, b_rest) = split_factor(a), split_factor(b)
        (a_sign, size), (b_sign, b_size) = split_sign(a_factor), split_sign(b_factor)
        if size is b_size and a_factor is not ONE:
            return mul(a_factor, _sum(a_rest, sign * a_sign * b_sign, b_rest))
    b_sign, b = split_sign(b)
    if sign * b_sign < 0:
        return Node("sub", (a, b))
    return Node("sub", (b, a.args[0])) if a.op == "neg" else Node("add", (a, b))


def mul(a: Node, b: Node) -> Node:
    a, b = value(a), value(b)
    if (b.uniform and not a.uniform) or b.op == "const":
        a, b = b, a
    if a.op == b.op == "const":
        return const(a.data * b.data + 0.0)  # never -0
    if a.uniform and not b.uniform:
        factor, b = split_factor(b)
        a = mul(a, factor)
        if split_sign(a)[1] is not ONE and a is not ZERO:
            return Node("mul", (a, b))
    (a_sign, a), (b_sign, b) = split_sign(a), split_sign(b)
    if a is ZERO:
        return ZERO
    product = b if a is ONE else Node("mul", (a, b))
    return product if a_sign == b_sign else Node("neg", (product,))


def div(a: Node, b: Node) -> Node:
    a, b = value(a), value(b)
    if b.op == "const" and b.data:
        return mul(a, const(1 / b.data))
    if b.uniform and not a.uniform:
        return mul(div(ONE, b), a)
    return ZERO if a is ZERO else Node("div", (a, b))


def power(base: Node, exponent: Node) -> Node:
    n = exponent.data
    if exponent.op != "const" or abs(n) > MAX_EXPANDED_POWER or (2 * n) % 1:
        return Node("pow", (base, exponent))
    if n < 0:
        return 1 / base**-n
    if n % 1:  # the derivative of x * sqrt(x) is undefined at 0, that of a power is not
        return pointwise("sqrt", base) if n == 0.5 else Node("pow", (base, exponent))
    if n < 2:
        return base if n else ONE
    half = base ** (n // 2)
    return half * half * base if n % 2 else half * half


def stencil(operand: Node, axis: int, taps: Iterable[tuple[int, Fraction | float]]) -> Node:
    """The weighted sum of `operand` over neighbours along `axis`."""
    taps = sorted((offset, Fraction(weight)) for offset, weight in taps if weight)
    if operand.uniform or all(offset == 0 for offset, _ in taps):
        return const(round(float(sum(weight for _, weight in taps)), 12)) * operand
    # With the nearest tap's weight taken out, a stencil and its transpose are often one node.
    _, lead = min(taps, key=lambda tap: (tap[0] <= 0, abs(tap[0])))
    factor, rest = split_factor(operand)
    shape = tuple((offset, float(weight / lead)) for offset, weight in taps)
    return const(lead) * factor * Node("stencil", (rest,), (axis, shape))


def shifted(operand: Node, axis: int, cells: int) -> Node:
    """The value that `operand` has `cells` further along `axis`."""
    return stencil(operand, axis, [(cells, 1)])


def add_all(terms: Iterable[Node]) -> Node:
    return sum(terms, start=ZERO)


_CONSTRUCTORS: dict[str, Callable[..., Node]] = {
    "add": add,
    "sub": sub,
    "mul": mul,
    "div": div,
    "neg": neg,
    "where": where,
}


def rebuild(node: Node, args: Sequence[Node]) -> Node:
    """`node` with other arguments, simplified."""
    if all(new is old for new, old in zip(args, node.args, strict=True)):
        return node
    if node.op == "stencil":
        return stencil(args[0], *node.data)
    construct = _CONSTRUCTORS.get(node.op)
    return construct(*args) if construct else Node(node.op, tuple(args), node.data)


def walk(roots: Iterable[Node], leaves: Collection[Node] = frozenset()) -> list[Node]:
    """Every node that `roots` depend on, each after its arguments. It stops at `leaves`."""
    order: dict[Node, None] = {}
    stack = [(root, False) for root in roots][::-1]
    while stack:
        node, ready = stack.pop()
        if ready or node in leaves:
            order[node] = None
        elif node not in order:
            stack.append((node, True))
            stack.extend((arg, False) for arg in reversed(node.args))
    return list(order)


def rewrite(
    roots: Sequence[Node],
    rule: Callable[[Node], Node] = lambda node: node,
    replacements: Mapping[Node, Node] | None = None,
) -> list[Node]:
    """`roots`, with `rule` applied to each node once its arguments have been rewritten."""
    new = dict(replacements or {})
    for node in walk(roots, new):
        if node not in new:
            new[node] = rule(rebuild(node, [new[arg] for arg in node.args]))
    return [new[root] for root in roots]


def substitute(roots: Sequence[Node], replacements: Mapping[Node, Node]) -> list[Node]:
    return rewrite(roots, replacements=replacements)


def dependents(roots: Iterable[Node], leaves: Iterable[Node]) -> set[Node]:
    """`leaves`, and the nodes under `roots` that depend on one of them."""
    found = set(leaves)
    for node in walk(roots):
        if any(arg in found for arg in node.args):
            found.add(node)
    return found
