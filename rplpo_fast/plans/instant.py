"""Plans that look at one state: its tendency, and how fast it can change."""

from rplpo_fast.plans.planner import Planner, assign, combine, reads
from rplpo_fast.stencil.graph import dependents
from rplpo_fast.stencil.linearity import SPATIAL
from rplpo_fast.stencil.program import Program, Statement


def tendency(p: Planner) -> Program:
    """The tendency, or the loss of a steady problem.

    At a node that the boundary holds, the first is 0, and the second what the node is off by.
    """
    state, cotangent, time = p.buffers("state"), p.buffers("cotangent"), p.time()
    steady = p.problem.scheme is None
    misfit = combine((steady, reads(state)), (-steady, p.physical("before")))
    head, seed = p.head(p.unless_pinned(p.tendency(state, time), misfit))
    forward = [p.load(state, "before"), *p.fill(state, time)]
    if not p.backward:
        return p.program([*forward, head])
    stores, held = assign(cotangent, p.unless_pinned(seed, p.zeros)), p.zeros
    if steady and p.problem.pins:
        stores |= assign(p.buffers("held"), p.unless_pinned(p.zeros, seed))
        held = reads(p.buffers("held"))
    first, sweep, gradient = p.adjoint(state, reads(cotangent), time)
    backward: list[Statement] = [head.storing(stores), p.fill_cotangent(cotangent)]
    backward += *first, sweep.storing(p.gradient("before", combine((1, gradient), (-1, held))))
    return p.program(
        forward + backward + (p.unpin(p.buffers("held"), time) if held is not p.zeros else [])
    )


def rates(p: Planner) -> Program:
    """The peaks of `Stiffness.at_start`."""
    watched, state, time = p.problem.stiffness.at_start, p.buffers("state"), p.time()
    if any(node.op in SPATIAL for node in dependents(watched, p.problem.fields)):
        first, values = [p.load(state, "before"), *p.fill(state, time)], reads(state)
    else:
        first, values = p.coefficients.refresh(time), p.physical("before")
    return p.program([*first, p.sweep({}, p.watch(p.at(watched, p.state(values), time), 0))])
