"""What is linear in an expression: its linear terms, their symbol, and its Jacobian."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from rplpo_fast.stencil.derivatives import partials
from rplpo_fast.stencil.fourier import Complex, stencil_symbol
from rplpo_fast.stencil.graph import (
    ONE,
    SUBSTEP,
    TIME,
    ZERO,
    Node,
    dependents,
    rebuild,
    rewrite,
    split_factor,
    walk,
)

Test = Callable[[Node], bool]
SPATIAL = ("stencil", "fourier")  # linear operators on their first argument


def _linear_in(node: Node, is_factor: Test) -> list[int]:
    """The arguments in which `node` is linear, if its others are factors."""
    if node.op in ("add", "sub", "neg"):
        return list(range(len(node.args)))
    if node.op in ("mul", "div") and is_factor(node.args[1]):
        return [0]
    if node.op == "mul" and is_factor(node.args[0]):
        return [1]
    return [0] if node.op in SPATIAL else []


def separate(root: Node, is_chosen: Test, is_factor: Test) -> tuple[Node, Node]:
    """`root` as a sum: what linear operations make of the chosen nodes, and the rest.

    Products of fields are not multiplied out, so u (1 - u) has no linear term.
    """
    parts: dict[Node, tuple[Node, Node]] = {}
    for node in walk([root]):
        places = _linear_in(node, is_factor)
        if is_chosen(node):
            parts[node] = node, ZERO
        elif all(parts[node.args[i]][0] is ZERO for i in places):
            parts[node] = ZERO, node
        else:
            chosen, rest = (
                _rebuilt(node, {i: parts[node.args[i]][which] for i in places}) for which in (0, 1)
            )
            parts[node] = chosen, rest
    return parts[root]


def _rebuilt(node: Node, new: dict[int, Node]) -> Node:
    if all(arg is ZERO for arg in new.values()):
        return ZERO
    return rebuild(node, [new.get(i, arg) for i, arg in enumerate(node.args)])


def affine_terms(root: Node, inputs: Sequence[Node]) -> tuple[Node, Node]:
    """The terms that are linear in `inputs` or free of them, and the nonlinear ones."""
    active, leaves = dependents([root], inputs), set(inputs)
    return separate(root, lambda n: n in leaves or n not in active, lambda n: n not in active)


def is_affine(outputs: Sequence[Node], inputs: Sequence[Node]) -> bool:
    return all(affine_terms(output, inputs)[1] is ZERO for output in outputs)


def operator_symbol(node: Node, period: Sequence[int]) -> Complex:
    """What a stencil or a multiplier does to each mode."""
    if node.op == "fourier":
        return Complex(*node.args[1:])
    axis, taps = node.data
    return stencil_symbol(axis, taps, period[axis])


def linear_symbol(root: Node, field: Node, period: Sequence[int]) -> Complex:
    """That of an expression that is linear in `field`, with uniform coefficients."""
    active = dependents([root], [field])
    symbols = {field: Complex(ONE)}
    for node in walk([root]):
        if node.op in SPATIAL and node in active:
            symbols[node] = symbols[node.args[0]] * operator_symbol(node, period)
        elif node in active and node is not field:
            terms = (symbols[arg] * partial for arg, partial in partials(node, active))
            symbols[node] = sum(terms, Complex(ZERO))
    return symbols.get(root, Complex(ZERO))


class JacobianTerm(NamedTuple):
    """One part of d output[row] / d input[column]: `scale * factor` times some operators."""

    row: int
    column: int
    operators: tuple[Node, ...]  # stencils and multipliers, each on a placeholder
    scale: Node  # of constants and spacings
    factor: Node


def jacobian_terms(outputs: Sequence[Node], inputs: Sequence[Node]) -> list[JacobianTerm]:
    """Linearise `outputs` with frozen coefficients, into pointwise factors times operators."""
    active = dependents(outputs, inputs)
    # node -> (input, the operators passed on the way) -> factor
    linear: defaultdict[Node, dict[tuple[int, tuple], Node]] = defaultdict(dict)
    for column, leaf in enumerate(inputs):
        linear[leaf][column, ()] = ONE
    for node in walk(outputs):
        terms = linear[node]
        if node.op in SPATIAL:
            operator = Node(node.op, (inputs[0], *node.args[1:]), node.data)
            for (column, chain), factor in linear[node.args[0]].items():
                terms[column, (*chain, operator)] = factor
        elif node in active:
            for arg, partial in partials(node, active):
                for key, factor in linear[arg].items():
                    terms[key] = terms.get(key, ZERO) + factor * partial
    return [
        JacobianTerm(row, column, chain, scale, rest)
        for row, output in enumerate(outputs)
        for (column, chain), factor in linear[output].items()
        for scale, rest in [_split_constant(factor)]
    ]


def transport(rate: Node, field: Node, axis: int) -> tuple[Node, Node]:
    """The speed and the diffusivity, in cells along an axis, that a rate gives its level field."""
    speed = diffusivity = ZERO
    for term in jacobian_terms([rate], [field]):
        series = np.ones(1)  # what the operators make of exp(k x), in powers of k
        for operator in term.operators:
            along, taps = operator.data if operator.op == "stencil" else (axis, ())
            moments = [sum(w * (k * (along == axis)) ** p for k, w in taps) for p in range(3)]
            series = np.convolve(series, np.divide(moments, [1, 1, 2]).round(12))
        weight = term.scale * levelled(term.factor)
        _, first, second, *_ = *series.tolist(), 0, 0
        speed, diffusivity = speed - first * weight, diffusivity + second * weight
    return speed, diffusivity


def levelled(expression: Node) -> Node:
    """Its value where all is the same in every cell: a slope is 0, and a mean is the value."""

    def rule(node: Node) -> Node:
        if node.op == "stencil":
            return round(sum(weight for _, weight in node.data[1]), 12) * node.args[0]
        return ZERO if node.op == "fourier" else node

    return rewrite([expression], rule)[0]


def _split_constant(node: Node) -> tuple[Node, Node]:
    scale, rest = split_factor(node)
    return (scale, rest) if {TIME, SUBSTEP}.isdisjoint(walk([scale])) else (ONE, node)
