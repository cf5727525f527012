"""The waves that an open side lets out: those that an equation notes, or those in its terms."""

from collections.abc import Sequence
from itertools import permutations
from operator import truediv
from typing import NamedTuple

from rplpo_fast.pde.space import Space
from rplpo_fast.stencil.derivatives import derivative
from rplpo_fast.stencil.differences import symmetry
from rplpo_fast.stencil.graph import (
    ONE,
    ZERO,
    Node,
    add_all,
    stencil,
    substitute,
    symbol,
    walk,
    where,
)
from rplpo_fast.stencil.linearity import affine_terms, jacobian_terms, levelled, transport
from rplpo_fast.stencil.operations import sqrt


class Radiating(NamedTuple):
    """A field of second order in time: its `rate` is another field."""

    field: Node
    rate: Node
    speed: Node
    only_if: Node | None = None


class LongWaves(NamedTuple):
    """Along one axis, a wave's flow is (drift ± admittance) times the height of its `level`.

    `flow` and `drift` have a component for each axis. The waves move at `current` ± `speed`.
    """

    field: Node
    level: Node
    admittance: Node
    flow: Sequence[Node]
    drift: Sequence[Node]
    current: Node
    speed: Node
    section: Node = ONE  # times the flow, it is the discharge whose slope raises the level
    only_if: Node | None = None


Waves = Radiating | LongWaves


def noted(rates: Sequence[Node], fields: Sequence[Node], space: Space, axis: int) -> Waves | None:
    """From the notes of `radiating` and `long_waves` on the traced tendencies."""
    ndim = len(space.shape)
    for u, rate in zip(fields, rates, strict=True):
        for note in walk([rate]):
            if note.op == "radiating":
                return Radiating(u, *substitute(note.args, space.leaves()))  # type: ignore[arg-type]
            if note.op == "long_waves" and ndim < 3:
                level, speed, *vectors = substitute(note.args[1:], space.leaves())
                flow, drift = vectors[:ndim], vectors[ndim:]
                return LongWaves(u, level, speed, flow, drift, drift[axis], speed)
    return None


def second_order(terms: dict[Node, Node], space: Space, axis: int) -> Radiating | None:
    """Those of u' = k v with v' = c² u_xx / k + ..., if just one pair of fields is so coupled."""
    found = []
    for u in terms:
        read = [node for node in walk([terms[u]]) if node in terms]
        if len(read) == 1 and (v := read[0]) is not u and _is_pointwise(terms[u]):
            square = derivative(terms[u], v) * transport(terms[v], u, axis)[1]
            if square is not ZERO and _is_compact(terms[v], u, axis):
                speed = sqrt(where(square > 0, square, 1)) * space.spacing(axis)
                found.append(Radiating(u, terms[u], speed, square > 0))
    return found[0] if len(found) == 1 else None


def first_order(terms: dict[Node, Node], space: Space, axis: int) -> LongWaves | None:
    """Those of a height whose slope drives a flow along each axis, and which that flow raises."""

    sloped = {u: set(walk(n for n in walk([x]) if n.op == "stencil")) for u, x in terms.items()}

    def carried(row: Node, column: Node, axis: int) -> Node:
        return transport(terms[row], column, axis)[0] if column in sloped[row] else ZERO

    pairs = [
        [
            (h, q)
            for h, q in permutations(terms, 2)
            if carried(h, q, a) is not ZERO and carried(q, h, a) is not ZERO
        ]
        for a in space.axes
    ]
    if any(len(own) != 2 for own in pairs):  # one pair, either way round
        return None
    h = next((u for u in terms if all(u in set(own[0]) for own in pairs)), None)
    flow = [q for own in pairs for u, q in own if u is h]
    if h is None or len(set(flow)) < len(pairs):
        return None
    # The eigenvalues and eigenvectors of the pair's 2 × 2 matrix of speeds.
    gaps = [(carried(q, q, a) - carried(h, h, a)) / 2 for a, q in enumerate(flow)]
    rises = [carried(h, q, a) for a, q in enumerate(flow)]
    square = gaps[axis] ** 2 + rises[axis] * carried(flow[axis], h, axis)
    real = (square > 0) & (rises[axis] != 0)
    rises = [where(rise != 0, rise, 1) for rise in rises]
    speed, current = sqrt(where(real, square, 1)), carried(h, h, axis) + gaps[axis]
    level, drift = h + _bed(terms, h, flow[axis], axis), list(map(truediv, gaps, rises))
    if level is not h and flow[axis] in set(walk([levelled(terms[flow[axis]])])):
        return None  # with a bed and friction it may be a river, whose surface is not level
    return LongWaves(h, level, speed / rises[axis], flow, drift, current, speed, only_if=real)


def with_section(waves: LongWaves, rise: Node, axis: int) -> LongWaves:
    """From `rise`, the height's tendency on the grid."""
    flow = waves.flow[axis]
    operands = {n.args[0] for n in walk([rise]) if n.op == "stencil" and n.data[0] == axis}
    fluxes = [x for x in operands if flow in set(walk([x])) and _is_pointwise(x)]
    return waves._replace(section=derivative(fluxes[0], flow)) if len(fluxes) == 1 else waves


def _is_compact(rate: Node, u: Node, axis: int) -> bool:
    """One central difference of another misses a sawtooth, which an open side then makes grow."""
    chains = (term.operators for term in jacobian_terms([rate], [u]))
    return all(
        sum(x.data[0] == axis and symmetry(x.data[1]) < 0 for x in chain) < 2 for chain in chains
    )


def _is_pointwise(expression: Node) -> bool:
    return not any(node.op == "stencil" for node in walk([expression]))


def _bed(terms: dict[Node, Node], h: Node, q: Node, axis: int) -> Node:
    """What is fixed, and drives the flow by its slope as the height does."""
    fields, probe, beds = list(terms), symbol("bed"), []
    at_rest, nothing = dict.fromkeys(fields, ZERO) | {h: ONE}, dict.fromkeys(fields, ZERO)
    slopes = [n for n in walk([terms[q]]) if n.op == "stencil" and n.data[0] == axis]
    push = transport(terms[q], h, axis)[0]
    for slope in slopes:
        (fixed,) = substitute([affine_terms(slope.args[0], fields)[0]], nothing)
        (probed,) = substitute([terms[q]], {slope: stencil(probe, *slope.data)})
        share = transport(probed, probe, axis)[0] / where(push != 0, push, 1)
        beds.append(fixed * substitute([share], at_rest)[0])
    return add_all(filter(_is_pointwise, beds))
