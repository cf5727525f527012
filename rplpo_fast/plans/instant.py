"""Plans that look at one state: its tendency, and how fast it can change."""

from rplpo_fast.plans.planner import Planner, assign, reads
from rplpo_fast.stencil.graph import dependents, where
from rplpo_fast.stencil.program import Buffer, Program, Statement


def _load(p: Planner, state: list[Buffer]) -> list[Statement]:
    return [p.sweep(assign(state, p.physical("before"))), p.fill(state)]


def tendency(p: Planner) -> Program:
    """The tendency, or the loss of a steady problem."""
    state, cotangent = p.buffers("state"), p.buffers("cotangent")
    head, seed = p.head(p.tendency(state))
    if not p.backward:
        return p.program([*_load(p, state), head])
    gradient, sweep = p.adjoint(state, reads(cotangent))
    forward = [*_load(p, state), head.storing(assign(cotangent, seed)), p.fill_cotangent(cotangent)]
    return p.program(forward + p.deliver(sweep, gradient, p.zeros, "before"))


def rates(p: Planner) -> Program:
    """The largest finite size of each pointwise factor of the Jacobian."""
    factors = p.problem.factors
    state = p.buffers("state")
    padded = any(node.op == "stencil" for node in dependents(factors, p.problem.fields))
    sizes = map(abs, p.at(factors, reads(state) if padded else p.physical("before")))
    # No step could resolve an infinite factor, such as 1 / sqrt(u) at 0, so it is left out.
    totals = [where(size < float("inf"), size, 0) for size in sizes]
    body = [*(_load(p, state) if padded else []), p.sweep({}, dict(enumerate(totals)))]
    return p.program(body, len(totals), "max")
