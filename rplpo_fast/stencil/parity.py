"""When a mirror boundary's transpose is the mirror itself.

In general the adjoint runs over the ghost cells and folds them back. But if the terms that
differentiate along an axis respect the mirror, as in most physics, the bounded problem is half of
a symmetric one. Its cotangents are then mirrored like its fields, and no ghost cell is computed.
"""

from collections.abc import Mapping, Sequence
from math import prod

from rplpo_fast.stencil.differences import symmetry
from rplpo_fast.stencil.graph import Node, dependents, split_factor, walk

EVEN, MIXED = 1, 0  # and -1 is odd


def respects_mirror(
    tendencies: Sequence[Node], signs: Mapping[Node, int], shifted: set[Node], axis: int
) -> bool:
    """`signs` mirrors each symbol, fields first. Those in `shifted` also gain an offset."""
    nodes = walk(tendencies)
    parity: dict[Node, int] = {}
    for node in nodes:
        own = MIXED if node in shifted else signs.get(node, EVEN)
        parity[node] = _combine(node, [parity[a] for a in node.args], axis) if node.args else own
    along = dependents(tendencies, (n for n in nodes if n.op == "stencil" and n.data[0] == axis))

    def has_parity(term: Node, wanted: int) -> bool:
        _, term = split_factor(term)
        if term not in along:
            return True  # it reads no ghost cell
        if term.op in ("add", "sub"):
            return all(has_parity(arg, wanted) for arg in term.args)
        if term.op == "stencil" and term.args[0] in signs:  # linear, so an offset drops out
            return signs[term.args[0]] * symmetry(term.data[1]) == wanted
        return parity[term] == wanted

    return all(map(has_parity, tendencies, signs.values()))


def _combine(node: Node, args: list[int], axis: int) -> int:
    match node.op:
        case "stencil":
            return args[0] * (symmetry(node.data[1]) if node.data[0] == axis else EVEN)
        case "mul" | "div" | "neg" | "sin" | "tanh":
            return prod(args)
        case "abs" | "cos":
            return abs(args[0])
        case "add" | "sub":
            return args[0] if args[0] == args[1] else MIXED
    return EVEN if set(args) == {EVEN} else MIXED
