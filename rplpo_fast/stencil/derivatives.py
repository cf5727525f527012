"""Differentiation: one table of partial derivatives, walked backwards or forwards."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from math import prod
from typing import NamedTuple

from rplpo_fast.stencil.differences import largest_symbol, symmetry
from rplpo_fast.stencil.graph import (
    CONDITIONS,
    ONE,
    ZERO,
    Node,
    Operand,
    add_all,
    dependents,
    pointwise,
    split_factor,
    split_sign,
    stencil,
    value,
    walk,
    where,
)


def _larger(a: Node, b: Node) -> tuple[Node, Node]:
    """The partial derivatives of max(a, b). A tie is shared, as in torch."""
    tie = where(a == b, 0.5, 0)
    return where(a > b, 1, tie), where(b > a, 1, tie)


# op -> (result, *arguments) -> the derivative by each argument
PARTIALS: dict[str, Callable[..., tuple[Operand, ...]]] = {
    "add": lambda y, a, b: (1, 1),
    "sub": lambda y, a, b: (1, -1),
    "neg": lambda y, a: (-1,),
    "mul": lambda y, a, b: (2 * a, 0) if a is b else (b, a),
    "div": lambda y, a, b: (1 / b, -(y * (1 / b))),
    "pow": lambda y, a, b: (
        where(b == 0, 0, b * a ** (b - 1)),
        where(a == 0, 0, y * pointwise("log", a)),
    ),
    "sqrt": lambda y, a: (0.5 / y,),
    "exp": lambda y, a: (y,),
    "log": lambda y, a: (1 / a,),
    "sin": lambda y, a: (pointwise("cos", a),),
    "cos": lambda y, a: (-pointwise("sin", a),),
    "tanh": lambda y, a: (1 - y * y,),
    "abs": lambda y, a: (where(a > 0, 1, where(a < 0, -1, 0)),),
    "maximum": lambda y, a, b: _larger(a, b),
    "minimum": lambda y, a, b: _larger(b, a),
    "where": lambda y, condition, a, b: (0, where(condition, 1, 0), where(condition, 0, 1)),
}


def _partials(node: Node, active: set[Node]) -> list[tuple[Node, Node]]:
    if node.op in CONDITIONS or not node.args:
        return []
    factors = map(value, PARTIALS[node.op](node, *node.args))
    return [(arg, factor) for arg, factor in zip(node.args, factors, strict=True) if arg in active]


def _can_fail(node: Node) -> bool:
    """Whether finite arguments can make `node`, or its derivative, infinite or NaN."""
    if node.op == "div" and node.args[1].op == "maximum":  # a divisor with a floor
        return False
    return node.op in ("div", "sqrt", "log", "pow", "exp") and not node.uniform


class _Sum:
    """A cotangent's terms, gathered by their uniform factor so that each is applied once."""

    def __init__(self) -> None:
        self.terms: dict[Node, Node] = {}

    def add(self, term: Node) -> None:
        factor, rest = split_factor(term)
        sign, size = split_sign(factor)
        if term is not ZERO:
            self.terms[size] = self.terms.get(size, ZERO) + sign * rest

    def total(self) -> Node:
        return add_all(factor * rest for factor, rest in self.terms.items())


def _times(cotangent: Node, partial: Node, fragile: bool) -> Node:
    (a, cotangent), (b, partial) = split_factor(cotangent), split_factor(partial)
    product = cotangent * partial
    # The cotangent is 0 in cells that the loss never used, such as ghost cells and masked ones.
    # There a fragile equation may be undefined.
    guarded = fragile and not partial.uniform
    return a * b * (where(cotangent != 0, product, 0) if guarded else product)


def _by_parts(cotangent: Node, partial: Node, fragile: bool) -> Node:
    """Something with the same sum over the grid as `cotangent * partial`.

    Second differences move onto the cotangent, where the fields' gradients have them already.
    Moving first differences would cost digits.
    """
    factor, rest = split_factor(partial)
    if rest.op in ("add", "sub") and all(
        split_factor(a)[1].op in ("add", "stencil") for a in rest.args
    ):
        a, b = (_by_parts(cotangent, arg, fragile) for arg in rest.args)
        return factor * (a + b if rest.op == "add" else a - b)
    if rest.op == "stencil" and symmetry(rest.data[1]) > 0:
        return factor * _times(stencil(cotangent, *rest.data), rest.args[0], fragile)
    return _times(cotangent, partial, fragile)


def pullback(
    outputs: Sequence[Node], cotangents: Sequence[Node], inputs: Sequence[Node], by_parts: bool
) -> list[Node]:
    """The cotangents of `inputs`, in gather form: each stencil becomes its transpose.

    That of a uniform input is to be summed over the grid. `by_parts` says that ghost cells are
    linear in the fields, so that such a sum has no boundary terms.
    """
    active = dependents(outputs, inputs)
    fragile = any(_can_fail(node) for node in walk(outputs))
    sums: defaultdict[Node, _Sum] = defaultdict(_Sum)
    for output, cotangent in zip(outputs, cotangents, strict=True):
        sums[output].add(cotangent)
    for node in reversed(walk(outputs)):
        if node not in active:
            continue
        cotangent = sums[node].total()
        if node.op == "stencil":
            axis, taps = node.data
            sums[node.args[0]].add(stencil(cotangent, axis, [(-k, w) for k, w in taps]))
        elif node.op == "hartley":  # its own transpose
            sums[node.args[0]].add(Node("hartley", (cotangent,)))
        else:
            for arg, partial in _partials(node, active):
                times = _by_parts if by_parts and arg.uniform and not node.uniform else _times
                sums[arg].add(times(cotangent, partial, fragile))
    return [sums[leaf].total() for leaf in inputs]


def is_affine(outputs: Sequence[Node], inputs: Sequence[Node]) -> bool:
    active = dependents(outputs, inputs)
    return all(
        not node.args
        or node.op in ("add", "sub", "neg", "stencil")
        or (node.op == "mul" and not all(arg in active for arg in node.args))
        or (node.op == "div" and node.args[1] not in active)
        for node in active
    )


class JacobianTerm(NamedTuple):
    """One part of d output[row] / d input[column]: at most `gain * |factor|` on any mode."""

    row: int
    column: int
    gain: float
    factor: Node


def _size(factor: Node) -> Node:
    """`factor` without its sign, so that more terms share it."""
    scale, rest = split_factor(factor)
    return split_sign(scale)[1] * rest


def jacobian_terms(outputs: Sequence[Node], inputs: Sequence[Node]) -> list[JacobianTerm]:
    """Linearise `outputs` with frozen coefficients, into pointwise factors times stencils."""
    active = dependents(outputs, inputs)
    # node -> (input, the stencils passed on the way) -> factor
    linear: defaultdict[Node, dict[tuple[int, tuple], Node]] = defaultdict(dict)
    for column, leaf in enumerate(inputs):
        linear[leaf][column, ()] = ONE
    for node in walk(outputs):
        terms = linear[node]
        if node.op == "stencil":
            for (column, chain), factor in linear[node.args[0]].items():
                terms[column, (*chain, node.data)] = factor
        elif node in active:
            for arg, partial in _partials(node, active):
                for key, factor in linear[arg].items():
                    terms[key] = terms.get(key, ZERO) + factor * partial
    return [
        JacobianTerm(row, column, prod(largest_symbol(t) for _, t in chain), _size(factor))
        for row, output in enumerate(outputs)
        for (column, chain), factor in linear[output].items()
    ]
