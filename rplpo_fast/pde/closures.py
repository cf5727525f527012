"""The ghost cells of the rules that are not reflections, as expressions of the cells inside."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rplpo_fast.pde.space import Space
from rplpo_fast.pde.waves import LongWaves, Radiating
from rplpo_fast.stencil.graph import (
    ONE,
    ZERO,
    Node,
    add_all,
    const,
    index,
    number,
    shifted,
    substitute,
    walk,
)
from rplpo_fast.stencil.operations import maximum, minimum, where

# How much a cubic closure can raise a second difference's largest eigenvalue.
CUBIC_GAIN = 1.2
# Likewise `tidal_flow` a first difference's, by order.
TIDAL_GAINS = {2: 1.42, 4: 1.28, 6: 1.22}
# With fewer, a held node sends a sawtooth back stronger than it came, and advection is unstable.
FITTED_NODES = 5
# Below 2, a current that enters under a held level makes the first cells grow.
INFLOW_DAMPING = 3

Cells = dict[int, Node]  # by their number along the axis


def _weights(
    points: Sequence[float], at: float, slope: bool = False, with_slope: bool = False
) -> list[float]:
    """Those that give a polynomial's value or slope `at` a place, from its values at `points`.

    `with_slope` adds its slope at 0 as the last datum.
    """
    powers = np.arange(len(points) + with_slope)
    rows = [float(point) ** powers for point in points] + [powers == 1] * with_slope
    wanted = powers == 1 if slope else float(at) ** powers
    return (wanted @ np.linalg.inv(np.array(rows, float))).round(14).tolist()


def _combined(weights: Sequence[float], values: Sequence[Node]) -> Node:
    """For weights that sum to 1. A large mean costs no digits."""
    return values[0] + add_all(
        w * (x - values[0]) for w, x in zip(weights[1:], values[1:], strict=False)
    )


def _gentler(a: Node, b: Node) -> Node:
    """The smaller of two slopes, or none if they disagree."""
    return maximum(minimum(a, b), 0) + minimum(maximum(a, b), 0)


@dataclass(frozen=True)
class End:
    """One side of a grid. Cells are counted inwards from it, and ghosts outwards from 1."""

    space: Space
    axis: int
    high: bool

    @property
    def outward(self) -> int:
        return 1 if self.high else -1

    @property
    def inset(self) -> float:
        return 0.0 if self.space.nodes else 0.5

    def number(self, cell: int) -> int:
        return self.space.shape[self.axis] - 1 - cell if self.high else cell

    def at(self, expression: Node, cell: int) -> Node:
        """A pointwise expression's value in a cell. In a ghost, arrays mirror and places go on."""
        symbols = (node for node in walk([expression]) if node.op == "symbol")
        source = self.number(cell if cell >= 0 else self.mirror(-cell))
        moved = {symbol: shifted(symbol, self.axis, source) for symbol in symbols}
        return substitute([expression], moved | {index(self.axis): const(self.number(cell))})[0]

    def mirror(self, ghost: int) -> int:
        return ghost - 1 + self.space.nodes

    def extrapolated(self, u: Node, place: float, count: int = 3) -> Node:
        """The polynomial through the first cells, at a place counted in cells."""
        return _combined(_weights(range(count), place), [self.at(u, i) for i in range(count)])

    def continued(self, u: Node, depth: int) -> Cells:
        """For a coefficient: a straight line, which is level if there is a jump near the side."""
        first, second, third = (self.at(u, cell) for cell in range(3))
        slope = _gentler(first - second, second - third)
        return {self.number(-k): first + k * slope for k in range(1, depth + 1)}

    def mirrored(self, u: Node, a: Node, b: Node, value: Node, depth: int) -> Cells:
        """a u + b ∂u/∂n = value, for the mean and the slope of each ghost and its mirror image."""
        step, ghosts = self.space.spacing(self.axis), range(1, depth + 1)
        if self.space.nodes and b is not ZERO:
            rise = step * (value - a * self.at(u, 0)) / b
            return {self.number(-k): self.at(u, k) + 2 * k * rise for k in ghosts}
        cells = {self.number(0): value / a} if self.space.nodes else {}
        for k in ghosts:
            image, gap = self.at(u, self.mirror(k)), (2 * k - 1) * step
            cells[self.number(-k)] = image + (value - a * image) / (a / 2 + b / gap)
        return cells

    def cubic(self, u: Node, a: Node, b: Node, value: Node, depth: int, limited: bool) -> Cells:
        """a u + b ∂u/∂n = value, for a cubic through the first cells."""
        step, ghosts = self.space.spacing(self.axis), range(1, depth + 1)
        inside = [self.at(u, cell) for cell in range(3)]
        if self.space.nodes and b is not ZERO:
            rise = step * (value - a * inside[0]) / b
            weights = {k: _weights(range(3), -k, with_slope=True) for k in ghosts}
            return {self.number(-k): _combined(w, inside) - w[3] * rise for k, w in weights.items()}
        face, points = value / a, [0.0, 0.5, 1.5, 2.5]
        if b is not ZERO:
            own, _, *slopes = _weights(points, 0, slope=True)
            known = add_all(w * (x - inside[0]) for w, x in zip(slopes, inside[1:], strict=True))
            face = inside[0] + (value - a * inside[0] + b / step * known) / (a - b / step * own)
        cells = {self.number(0): face} if self.space.nodes else {}
        for k in ghosts:
            if self.space.nodes:  # a cubic is odd about the side, but for its square term
                ghost = face + (face - self.at(u, k)) + 2 * k**2 * self._square_term(u, face)
            else:
                ghost = _combined(_weights(points, 0.5 - k), [face, *inside])
            cells[self.number(-k)] = self._limited(u, k, face, ghost) if limited else ghost
        return cells

    def _square_term(self, u: Node, face: Node) -> Node:
        """That of the cubic from a held node which best fits the next ones."""
        nodes = np.arange(1, min(FITTED_NODES + 1, self.space.shape[self.axis] - 1))
        weights = np.linalg.pinv(nodes[:, None] ** np.arange(1, 4))[1].round(14)
        pairs = zip(nodes.tolist(), weights.tolist(), strict=True)
        return add_all(weight * (self.at(u, node) - face) for node, weight in pairs)

    def _limited(self, u: Node, ghost: int, face: Node, cubic: Node) -> Node:
        """A cubic's ghost, no further from the side's value than the cells inside give reason for.

        At a jump from that value a cubic overshoots tenfold, which a nonlinear term can turn into a
        blow-up. The first cell, which it would drive, has no say. No resolved state is limited.
        """
        second, third, fourth = (self.at(u, cell + self.space.nodes) for cell in (1, 2, 3))
        distance, variation = ghost - self.inset, abs(third - second) + abs(fourth - third)
        room = distance * (4 + distance) * variation
        rise = cubic - face  # `where` has a shorter gradient than `maximum`, which shares ties
        return face + where(abs(rise) > room, where(rise > 0, room, -room), rise)

    def inflow(self, u: Node, value: Node, depth: int) -> Cells:
        """Dirichlet for an upwind flux: a line through `value`, flattened at a jump."""
        first, second = (self.at(u, cell + self.space.nodes) for cell in range(2))
        slope = _gentler((value - first) / (1 - self.inset), first - second)
        ghosts = range(not self.space.nodes, depth + 1)
        return {self.number(-k): value + (k - self.inset) * slope for k in ghosts}

    def radiation(self, waves: Radiating, incoming: Node, depth: int) -> dict[Node, Cells]:
        """Sommerfeld's condition."""
        u, rate, speed, _ = waves
        slope = (2 * incoming - self.extrapolated(rate, -self.inset)) / abs(self.at(speed, 0))
        return {u: self.mirrored(u, ZERO, const(1), slope, depth)}

    def characteristics(
        self,
        long_waves: LongWaves,
        incoming: tuple[Node, Node] | None,
        depth: int,
        upwind: bool,
        wet: bool,
    ) -> dict[Node, Cells]:
        """The ghosts of the height and of the normal flow.

        The wave that leaves is extrapolated. The one that enters is `incoming`, a height and the
        still level, or else has no slope in the first cell, which so keeps what it started with.
        If the water must stay `wet`, rough data cannot take more than half of the ghosts' depth.
        """
        h, level, flow = long_waves.field, long_waves.level, long_waves.flow[self.axis]
        admittance, speed = self.at(long_waves.admittance, 0), self.at(long_waves.speed, 0)
        drift, current = (
            ZERO if incoming else self.outward * self.at(x, 0)
            for x in (long_waves.drift[self.axis], long_waves.current)
        )
        bed, ghosts = substitute([level], {h: ZERO})[0], {h: {}, flow: {}}  # type: ignore[var-annotated]

        def discharge(cell: int) -> Node:
            """Over a slope this is smooth, and waves would grow if a velocity were taken to be."""
            return self._section(long_waves, cell) * self.at(flow, cell)

        def waves(height: Node, out: Node) -> tuple[Node, Node]:
            """The part that leaves and the part that enters, from the state of the first cell."""
            height, out = height - self.at(level, 0), self.outward * (out - self.at(flow, 0))
            return out - (drift - admittance) * height, out - (drift + admittance) * height

        # With more cells or fewer, some wave along the side would grow.
        count = depth + 1 if len(self.space.shape) > 1 else max(depth + 1, 3)
        for k in range(1, depth + 1):
            onward = _combined(_weights(range(count), -k), [*map(discharge, range(count))])
            leaving, beyond = waves(self.extrapolated(level, -k, count), onward)
            stays, entering = waves(self.at(level, k), discharge(k))
            if current is not ZERO:  # no wave runs against a rapid
                leaving = where(current < -speed, stays, leaving)
                entering = where(current > speed, beyond, entering)
            if incoming:
                wave, still = incoming
                given = waves(still + wave, -self.outward * admittance * wave)[1]
                cell = self.mirror(k)
                mirrored = waves(self.at(level, cell), discharge(cell))[1]
                # A node on the side is drawn to the given wave too, or a sawtooth would grow.
                imposed = (3 if self.space.nodes else 2) * given - mirrored
                leaving, entering = (ZERO, given) if upwind else (leaving, imposed)
            height = (leaving - entering) / (2 * admittance)
            out = leaving + (drift - admittance) * height
            height = maximum(height, self.at(h, 0) / -2) if wet else height
            section = self._section(long_waves, -k)
            ghosts[h][self.number(-k)] = self.at(level, 0) - self.at(bed, -k) + height
            ghosts[flow][self.number(-k)] = (self.at(flow, 0) + self.outward * out) / section
        if current is not ZERO and len(self.space.shape) == 2:
            # The flow along the side comes in with the current, so it too has no slope then.
            along = long_waves.flow[1 - self.axis]
            velocity = self.at(long_waves.drift[1 - self.axis], 0)
            ghosts[along] = {}
            for k in range(1, depth + 1):
                deeper = ghosts[h][self.number(-k)] - self.at(h, k)
                entering = self.at(along, k) + velocity * deeper
                ghosts[along][self.number(-k)] = where(current < 0, entering, self.at(along, 0))
        return ghosts

    def tidal_flow(self, waves: LongWaves, held: Node, depth: int) -> Cells:
        """The flow across a side whose height is `held`. It has a slope there while that moves.

        A parabola through the discharge gives it that slope, and neither damps nor feeds waves on
        still water. In a current that enters it looks downstream, so the height's kink at the side
        then holds it back.
        """
        h, flow, cells = waves.field, waves.flow[self.axis], {}
        leaving = self.outward * waves.current
        ratio = waves.admittance / waves.speed
        # The part of the discharge that the height's ghosts carry, if the flow is a velocity.
        carried = ratio * leaving - self.outward * waves.drift[self.axis]
        weight = self.at(carried + INFLOW_DAMPING * ratio * maximum(-leaving, 0), 0)
        for k in range(1, depth + 1):
            kink = (held - self.at(h, self.mirror(k))) + (held - self.extrapolated(h, -k))
            cells[self.number(-k)] = self.extrapolated(flow, -k) - self.outward * weight * kink
        return cells

    def _section(self, waves: LongWaves, cell: int) -> Node:
        """A cell's section over the first cell's, if the water were level."""
        if waves.section is ONE or not cell:
            return ONE
        still, (bed,) = number("still"), substitute([waves.level], {waves.field: ZERO})
        (section,) = substitute([waves.section], {waves.field: still - bed})
        own, first = substitute(
            [self.at(section, cell), self.at(section, 0)], {still: self.at(waves.level, 0)}
        )
        return minimum(maximum(own / where(first != 0, first, 1), 0.5), 2)
