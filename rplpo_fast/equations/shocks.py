"""Equations with shocks, by second-order finite volumes."""

from itertools import product
from typing import NamedTuple

from rplpo_fast.pde.equation import equation
from rplpo_fast.pde.fluxes import (
    clipped,
    conservation_law,
    differences,
    face_values,
    half_slope,
    larger,
    smaller,
)
from rplpo_fast.pde.vocabulary import at_speed, axes, between_faces, inset, long_waves, spacing
from rplpo_fast.stencil.graph import (
    SUBSTEP,
    ZERO,
    Node,
    Operand,
    add,
    add_all,
    shifted,
    value,
    where,
)
from rplpo_fast.stencil.operations import sqrt

MAX_URGENCY = 100  # times the speed of a cell's waves
MAX_FROUDE = 100
OVERLAP = 1 / 64  # of the depth; with much more, a standing jump never settles
TINY = 1e-30


def _plane(name: str) -> range:
    if len(axes()) > 2:
        raise ValueError(f"{name} is for grids of one or two axes")
    return axes()


@equation
def shock_burgers(u: Node, *, nu: Operand = 0) -> Node:
    """Burgers with shocks, on any number of axes: ∂u/∂t = −Σ ∂(u²/2) + nu Δu.

    A shock is two or three cells wide at any nu, 0 included, and there are no new extrema. Where
    the grid resolves the fronts, `burgers` is more accurate.

    Examples:
        >>> import rplpo_fast as rf
        >>> grid = rf.Grid(256, 1.0, "periodic")
        >>> equation = rf.equations.shock_burgers
        >>> solver = rf.Solver(equation, grid, dt=0.01)
    """
    slopes = ((u - shifted(u, axis, -1)) / spacing()[axis] for axis in axes())
    spread = add_all(between_faces(slope, axis) for axis, slope in enumerate(slopes))
    return conservation_law(lambda axis, v: v**2 / 2, u) + nu * spread


class _Water(NamedTuple):
    """What the fluxes of `flood` are made from."""

    h: Node
    flow: list[Node]
    velocity: list[Node]
    friction: Node  # the rate at which it slows the flow
    bed: Node
    g: Operand
    min_depth: Operand

    def inset(self, axis: int, high: bool, kind: str) -> Node:
        return inset(self.h, self.flow[axis], axis, high, kind)

    def outflows(self, axis: int) -> list[Node]:
        """The divergence of the fluxes of h and each discharge, with the bed's push.

        The depths on a face are those above the higher of its two beds (Audusse's hydrostatic
        reconstruction), and the flux is HLL's.
        """
        h, g, (deepening, tilt) = self.h, self.g, self._half_slopes(axis)
        hl, hr = face_values(h, axis, deepening)
        ul, ur = face_values(self.velocity[axis], axis)
        incline = tilt - deepening
        step = differences(self.bed, axis)[0] - incline - shifted(incline, axis, -1)
        for high in False, True:
            step = where(self.inset(axis, high, "free") == -high, 0, step)
        up = larger(step, 0)  # taken once, so that a flat bed has a gradient
        hl, hr = larger(0, hl - up), larger(0, hr + (step - up))  # in this order NaN passes
        both = larger(hl + hr, self.min_depth)
        celerity, deeper = sqrt(g / 2 * both), hl > hr
        # A film's velocity must not steer the flux out of deep water. That feedback is so stiff
        # that the film trembles, and gradients through it explode.
        main = where(deeper, ul, ur)
        other = main + where(deeper, -hr, hl) * (2 * (ul - ur) / both)
        back = larger(celerity - smaller(main, other), 0)
        forth = larger(celerity + larger(main, other), 0)
        per_speed = 1 / (back + forth + TINY)
        ahead, behind = forth * per_speed, back * per_speed
        forwards, backwards = ahead * hl * (ul + back), behind * hr * (ur - forth)
        mass, jump = self._at_inlets(forwards + backwards, axis), g / 2 * ((hl - hr) * (hl + hr))
        # The cells on either side each leave out their own pressure, which balances the bed.
        pushed = forwards * ul + backwards * ur - behind * jump
        own = (2 * g * (h * tilt) - jump) / spacing()[axis]
        flows = [
            between_faces(pushed, axis) + own
            if a == axis
            else between_faces(mass * where(mass > 0, *face_values(v, axis)), axis)
            for a, v in enumerate(self.velocity)
        ]
        return [between_faces(mass, axis), *flows]

    def deepest(self, depth: Node) -> Node:
        """Or what a side is about to bring, so that a dry start does not take too long a step."""
        for (axis, q), high in product(enumerate(self.flow), (False, True)):
            h, q = (shifted(x, axis, 1 if high else -1) for x in (self.h, q))
            for kind, brought in ("held", h), ("fed", SUBSTEP / spacing()[axis] * abs(q)):
                depth = where(self.inset(axis, high, kind) == 0, larger(brought, depth), depth)
        return depth

    def _half_slopes(self, axis: int) -> tuple[Node, Node]:
        """Those of the depth and of the surface, such that no face has a negative depth.

        Nor does a dry cell's bed rise to meet the water beside it. That would dam a film, which
        would then speed up for ever.
        """
        h, climbs = self.h, differences(self.bed, axis)
        incline = half_slope(*climbs, ZERO)
        # Not differences of h + bed, in which a high bed would take a film's digits.
        behind, ahead = map(add, differences(h, axis), climbs)
        tilt = half_slope(behind, ahead, OVERLAP * h)
        tilt = clipped(tilt, smaller(incline - h, 0), larger(incline + h, 0))
        return clipped(tilt - incline, -h, h), self._at_outlets(tilt, axis)

    def _at_outlets(self, tilt: Node, axis: int) -> Node:
        """A river's surface falls with its bed to an outflow, or it would pond. A lake's does not.

        With twice the friction's slope as its limit, the flow there settles at its normal depth.
        """
        for high, outward in (False, -1), (True, 1):
            rubbed = outward * self.friction * self.velocity[axis] * spacing()[axis] / self.g
            fall = smaller(-outward * differences(self.bed, axis)[not high] / 2, rubbed)
            tilt = where(self.inset(axis, high, "free") == 0, -outward * larger(fall, 0), tilt)
        return tilt

    def _at_inlets(self, mass: Node, axis: int) -> Node:
        """Just the discharge that a side holds passes it, but no more leaves than is critical."""
        q = self.flow[axis]
        for high, inward, ghost, cell in (False, 1, -1, 0), (True, -1, 0, -1):
            near, far = shifted(q, axis, ghost), shifted(q, axis, ghost - inward)
            h = shifted(self.h, axis, cell)
            most = h * sqrt(self.g * larger(h, self.min_depth))
            given = inward * larger(inward * (near + (near - far) / 2), -most)
            mass = where(self.inset(axis, high, "fed") == -high, given, mass)
        return mass


@equation(vectors=[("qx", "qy")], nonnegative=["h"], scheme="ssprk2", any_axes=True)
def flood(
    h: Node,
    qx: Node,
    qy: Node,
    *,
    g: Operand = 9.81,
    bed: Operand = 0,
    manning: Operand = 0,
    min_depth: Operand = 1e-5,
) -> list[Node]:
    """Shallow water with bores, wetting and drying, in 1-D or 2-D.

    ∂h/∂t = −∇·q, and ∂q/∂t = −∇·(q q / h) − g h ∇(h + bed) − g manning² |q| q / h^(7/3).

    Depth never goes negative, mass is conserved, and a lake at rest stays at rest round any island.
    `bed` is an elevation. Manning's coefficient is about 0.01 for glass, 0.03 for a river and 0.1
    for dense brush. Films thinner than `min_depth`, or faster than 100 times their waves, are
    slowed. In 1-D there is no qy.

    Examples:
        >>> import rplpo_fast as rf
        >>> grid = rf.Grid((100, 40), (50.0, 20.0), "wall")
        >>> equation = rf.equations.flood(manning=0.03)
        >>> solver = rf.Solver(equation, grid, dt=0.5)
    """
    plane = _plane("flood")
    flow, depth = [qx, qy][: len(plane)], larger(h, min_depth)
    celerity, discharge = sqrt(g * depth), sqrt(add_all(q**2 for q in flow) + TINY)
    slowness = value(1 / MAX_FROUDE)
    for axis, high in product(plane, (False, True)):  # or a discharge would enter dry land as a jet
        slowness = where(inset(h, flow[axis], axis, high, "fed") < 0, 1, slowness)
    per_depth = 1 / larger(depth, slowness * discharge / celerity)
    velocity = [q * per_depth for q in flow]
    friction = g * manning**2 * (discharge * per_depth) * depth ** (-4 / 3)
    water = _Water(h, flow, velocity, friction, value(bed), g, min_depth)
    rise, *forces = (-add_all(terms) for terms in zip(*map(water.outflows, plane), strict=True))
    # Where friction acts within a substep, the step is Newton's towards the flow that it balances.
    damping = 1 / larger(2 * SUBSTEP * friction, 1)
    shedding = where(SUBSTEP > 0, 0.5 / SUBSTEP, 0)  # of what a slowed film cannot carry
    rates = [
        (k - friction * q) * damping - shedding * (q - h * u)
        for k, q, u in zip(forces, flow, velocity, strict=True)
    ]
    speeds = [abs(u) + sqrt(g * water.deepest(depth)) for u in velocity]
    # Such a step is too coarse for a flow far from its balance. Away from fronts, friction then
    # counts as a faster wave, though never as one so fast that a film could collapse the step.
    level = h + bed
    for axis, (q, step) in enumerate(zip(flow, spacing(), strict=True)):
        push = g * h * (shifted(level, axis, 1) - shifted(level, axis, -1)) / (2 * step)
        unsteady = smaller(abs(push + friction * q) / (friction * discharge + TINY), value(1))
        smooth = add_all(abs(shifted(h, axis, cells) - h) for cells in (1, -1)) < h / 4
        urgency = 2 * step * friction * unsteady
        speeds[axis] += where(smooth, 1, 0) * urgency / (1 + urgency / (MAX_URGENCY * celerity))
    rise = long_waves(rise, level, celerity, flow, [*velocity])
    return [*(at_speed(rate, *speeds) for rate in (rise, *rates)), ZERO][:3]


def _gas_fluxes(primitives: list[Node], axis: int, gamma: Operand) -> list[Node]:
    """Toro's HLLC fluxes on each cell's low face, from density, the velocities and pressure."""
    left, right = zip(*(face_values(x, axis) for x in primitives), strict=True)
    ul, ur = left[1 + axis], right[1 + axis]
    cl, cr = (sqrt(larger(gamma * side[-1] / side[0], TINY)) for side in (left, right))
    slow, fast = smaller(ul - cl, ur - cr), larger(ul + cl, ur + cr)
    ml, mr = left[0] * (slow - ul), right[0] * (fast - ur)
    contact = (right[-1] - left[-1] + ml * ul - mr * ur) / (ml - mr)
    upwind = zip((*left, slow, smaller(slow, 0)), (*right, fast, larger(fast, 0)), strict=True)
    rho, *velocity, p, wave, crossing = (where(contact > 0, *pair) for pair in upwind)
    u, energy = velocity[axis], p / (gamma - 1) + rho * add_all(v**2 for v in velocity) / 2
    # What the outer wave adds to the upwind side's flux, if it has crossed the face.
    squeeze, swept = crossing * (contact - u) / (wave - contact), rho * (wave - u)
    mass = rho * (u + squeeze)
    momenta = [mass * v + (p + squeeze * swept if a == axis else 0) for a, v in enumerate(velocity)]
    return [mass, *momenta, (energy + p) * (u + squeeze) + squeeze * swept * contact]


@equation(vectors=[("mx", "my")], scheme="ssprk2", any_axes=True)
def euler(rho: Node, mx: Node, my: Node, energy: Node, *, gamma: Operand = 1.4) -> list[Node]:
    """An ideal gas in 1-D or 2-D: density, momentum and total energy, each conserved.

    The pressure is (gamma − 1)(energy − |m|² / 2 rho). Shocks are two or three cells wide. Sod's
    tube starts from rest with (rho, p) = (1, 1) beside (0.125, 0.1). In 1-D there is no my.

    Examples:
        >>> import rplpo_fast as rf
        >>> grid = rf.Grid(400, 1.0, "outflow")
        >>> equation = rf.equations.euler
        >>> solver = rf.Solver(equation, grid, dt=0.01)
    """
    plane = _plane("euler")
    momentum = [mx, my][: len(plane)]
    velocity = [m * (1 / rho) for m in momentum]
    p = (gamma - 1) * (energy - add_all(m * u for m, u in zip(momentum, velocity, strict=True)) / 2)
    by_axis = [
        [between_faces(f, a) for f in _gas_fluxes([rho, *velocity, p], a, gamma)] for a in plane
    ]
    speeds = [abs(u) + sqrt(larger(gamma * p * (1 / rho), TINY)) for u in velocity]
    *rates, heating = (at_speed(-add_all(terms), *speeds) for terms in zip(*by_axis, strict=True))
    return [*[*rates, ZERO][:3], heating]
