"""Rewrites that keep an expression's value, and guard it against rounding or undefined cells."""

from collections.abc import Mapping, Sequence
from functools import reduce
from operator import or_

from rplpo_fast.stencil.derivatives import can_fail
from rplpo_fast.stencil.graph import (
    CONDITIONS,
    ZERO,
    Node,
    add_all,
    rebuild,
    rewrite,
    split_factor,
    walk,
    where,
)
from rplpo_fast.stencil.operations import OPERATIONS, cos, sin

Parts = tuple[Node, Node]  # a uniform one, which is computed in float64, and the rest


def anchored(roots: Sequence[Node], known: Mapping[Node, Parts], moving: set[Node]) -> list[Node]:
    """`roots`, with the large uniform parts of some leaves taken in float64 for as long as can be.

    So x - x0 keeps its digits far from the origin, and sin(k x - w t) at any clock time. What is
    `moving` depends on the state, and is left as it was written.
    """
    parts, new = dict(known), {leaf: add_all(pair) for leaf, pair in known.items()}
    for node in walk(roots, known):
        if node in new:
            continue
        new[node] = rebuild(node, [new[arg] for arg in node.args])
        if node in moving or not any(arg in parts for arg in node.args):
            continue
        if new[node].uniform:
            parts[node] = new[node], ZERO
            continue
        args = [
            parts.get(a) or ((new[a], ZERO) if a.uniform else (ZERO, new[a])) for a in node.args
        ]
        result = _apart(node, args)
        if isinstance(result, tuple):
            parts[node], new[node] = result, add_all(result)
        elif result is not None:
            new[node] = result
    return [new[root] for root in roots]


def _apart(node: Node, args: list[Parts]) -> Parts | Node | None:
    (a, x), (b, y) = args[0], args[-1]
    if node.op in ("add", "sub", "neg"):
        uniform, rest = (rebuild(node, part) for part in zip(*args, strict=True))
        return uniform, rest
    match node.op:
        case "mul" if split_factor(node)[1] is not node:
            return a * b, a * y
        case "sin":
            return sin(a) * cos(x) + cos(a) * sin(x)
        case "cos":
            return cos(a) * cos(x) - sin(a) * sin(x)
        case "lt" | "le" | "eq" | "ne":
            return Node(node.op, (x - y, b - a))
        case "maximum" | "minimum":
            base = b if y is ZERO else a
            return base, Node(node.op, (x + (a - base), y + (b - base)))
    return None


def shielded(roots: Sequence[Node]) -> list[Node]:
    """`roots`, with harmless arguments for fragile operations in branches that are not taken.

    Autograd would multiply their undefined derivatives by zero, and get NaN.
    """
    nodes = walk(roots)
    # node -> the ways in which it is used, each with the conditions that must hold for that
    uses: dict[Node, set[frozenset[Node]]] = {node: set() for node in nodes}
    for root in roots:
        uses[root].add(frozenset())
    for node in reversed(nodes):
        ways = uses[node] if node.op in OPERATIONS and node.op not in CONDITIONS else {frozenset()}
        tests = [set(), {node.args[0]}, {~node.args[0]}] if node.op == "where" else None
        for i, arg in enumerate(node.args):
            uses[arg] |= {way | tests[i] for way in ways} if tests else ways
            if frozenset() in uses[arg] or len(uses[arg]) > 8:
                uses[arg] = {frozenset()}
    new: dict[Node, Node] = {}
    for node in nodes:
        args = [new[arg] for arg in node.args]
        if can_fail(node) and frozenset() not in uses[node]:
            taken = reduce(or_, (reduce(Node.__and__, way) for way in uses[node]))
            args = [arg if arg.op == "const" else where(taken, arg, 1) for arg in args]
        new[node] = rebuild(node, args)
    return [new[root] for root in roots]


def passing_nan(roots: Sequence[Node]) -> list[Node]:
    """`roots`, with each `where` NaN if what its condition compares is not finite."""

    def compared(node: Node) -> list[Node]:
        return [x for arg in node.args for x in compared(arg)] if node.op in CONDITIONS else [node]

    def rule(node: Node) -> Node:
        values = compared(node.args[0]) if node.op == "where" and not node.spectral else []
        return node + add_all(x - x for x in values if not x.uniform) if values else node

    return rewrite(roots, rule)
