"""When a mirror boundary's transpose is the mirror itself.

In general the adjoint runs over the ghost cells and folds them back. But if the terms that
differentiate along an axis respect the mirror, as in most physics, the bounded problem is half of
a symmetric one. Its cotangents are then mirrored like its fields, and no ghost cell is computed.
"""

from collections.abc import Mapping, Sequence

from rplpo_fast.stencil.differences import symmetry
from rplpo_fast.stencil.graph import Node, dependents, split_factor, walk
from rplpo_fast.stencil.operations import EVEN, MIXED, OPERATIONS


def parities(roots: Sequence[Node], leaves: Mapping[Node, int], axis: int) -> dict[Node, int]:
    """Each node's sign under the mirror across `axis`, or MIXED. Other leaves are even."""
    parity: dict[Node, int] = {}
    for node in walk(roots):
        args = [parity[arg] for arg in node.args]
        if node.op == "stencil":
            parity[node] = args[0] * (symmetry(node.data[1]) if node.data[0] == axis else EVEN)
        elif args:
            parity[node] = OPERATIONS[node.op].parity(*args) if node.op in OPERATIONS else MIXED
        else:
            parity[node] = (
                MIXED if (node.op, node.data) == ("index", axis) else leaves.get(node, EVEN)
            )
    return parity


def respects_mirror(
    tendencies: Sequence[Node], signs: Mapping[Node, int], shifted: set[Node], axis: int
) -> bool:
    """`signs` mirrors each symbol, fields first. Those in `shifted` also gain an offset."""
    nodes = walk(tendencies)
    parity = parities(tendencies, dict(signs) | dict.fromkeys(shifted, MIXED), axis)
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
