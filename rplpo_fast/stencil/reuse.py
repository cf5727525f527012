"""Which values to store for a later sweep, rather than compute again at each neighbour."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from rplpo_fast.stencil.graph import CONDITIONS, Node, dependents, walk
from rplpo_fast.stencil.operations import OPERATIONS
from rplpo_fast.stencil.program import Array

# In additions: a further sweep with one store, and each further store with its load.
SWEEP_COST, STORE_COST = 36, 6
UNCUT = 2**20
TRANSFORMS = ("fft", "ifft")


def cost(nodes: Iterable[Node]) -> int:
    """A stencil costs two for each tap: its load, and its arithmetic."""
    return sum(
        2 * len(node.data[1]) if node.op == "stencil" else OPERATIONS[node.op].cost
        for node in nodes
        if node.args and not node.uniform
    )


def is_costly(node: Node) -> bool:
    """Whether even one recomputation costs more than a load that is not in a row."""
    return not node.spectral and 2 * cost(walk([node])) > SWEEP_COST


def worth_storing(roots: Sequence[Node]) -> list[Node]:
    """The innermost transforms, and what spares the innermost costly stencil operands."""
    nodes = walk(roots)
    repeats: Counter[Node] = Counter()
    for node in nodes:
        if node.op == "stencil":
            repeats[node.args[0]] += max(len(node.data[1]) - 1, 1)
    # Many operands, such as limited slopes, may pay for a sweep where none would alone.
    wasted = _innermost(nodes, repeats, 2 * STORE_COST)
    if sum(waste - STORE_COST for waste in wasted.values() if waste) < SWEEP_COST:
        wasted = _innermost(nodes, repeats, SWEEP_COST)
    operands = [node for node, waste in wasted.items() if waste]
    transforms = [node for node, waste in wasted.items() if not waste]
    if cost(walk(operands)) <= 2 * SWEEP_COST:
        return [*wasted]
    return transforms + (_cheapest_cut(nodes, roots, operands, repeats) or operands)


def _innermost(nodes: Sequence[Node], repeats: Counter[Node], least: int) -> dict[Node, int]:
    """The transforms, and the operands that waste more than `least`, each with what it wastes."""
    found: dict[Node, int] = {}
    waiting: set[Node] = set()  # what needs a stored value first
    for node in nodes:
        if any(arg in waiting or (node.op == "stencil" and arg in found) for arg in node.args):
            waiting.add(node)
        elif node.op in TRANSFORMS:
            found[node] = 0
            waiting.add(node)
        elif repeats[node] and (waste := repeats[node] * cost(walk([node]))) > least:
            found[node] = waste
    return found


def _cheapest_cut(
    nodes: Sequence[Node], roots: Sequence[Node], operands: Sequence[Node], repeats: Counter[Node]
) -> list[Node]:
    """The values to store, between the work on `operands` and the stencils that read them.

    A minimum cut weighs each store against the work that the later sweep would otherwise repeat.
    An adjoint, which reads most of what its forward pass computed, depends on that for its speed.
    """
    from scipy.sparse import csr_array  # slow to import, and light equations never come here
    from scipy.sparse.csgraph import breadth_first_order, maximum_flow

    nodes, costly = [node for node in nodes if not node.uniform], set(operands)
    late = dependents(
        roots,
        (
            node
            for node in nodes
            if node.spectral
            or node.op in TRANSFORMS
            or (node.op == "stencil" and node.args[0] in costly)
            or (node.op == "read" and isinstance(node.data[0], Array))
        ),
    )
    # What lies beyond a further stencil is for a later cut to serve.
    beyond = dependents(roots, (n for n in nodes if n.op == "stencil" and n.args[0] in late))
    nodes = [node for node in nodes if node not in beyond]
    times = {node: repeats[node] for node in operands}  # that each would be computed again
    for node in reversed(nodes):
        for arg in node.args if node in times else ():
            times[arg] = max(times.get(arg, 0), times[node])
    # A value is computed at one vertex and used from the next. Past the cut lies the later sweep.
    source, sink, vertex = 0, 1, {node: 2 * i + 2 for i, node in enumerate(nodes)}
    edges = [(vertex[root] + 1, sink, UNCUT) for root in roots if root in vertex]
    for node, v in vertex.items():
        edges += [(vertex[arg] + 1, v, UNCUT) for arg in node.args if arg in vertex]
        if node in late:
            edges.append((v, sink, UNCUT))
        elif node.args:
            edges.append((source, v, times.get(node, 0) * cost([node])))
            edges.append((v, v + 1, UNCUT if node.op in CONDITIONS else STORE_COST))
        else:
            edges.append((source, v + 1, 1))
    *ends, capacities = np.array(edges, np.int32).T
    graph = csr_array((capacities, ends), shape=(2 * len(nodes) + 2,) * 2)
    spare = graph - maximum_flow(graph, source, sink).flow
    early = set(breadth_first_order(spare > 0, source, return_predecessors=False).tolist())
    return [node for node, v in vertex.items() if v in early and v + 1 not in early]
