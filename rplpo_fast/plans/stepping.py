"""Plans that take steps: the residual of a pair of states, and rollouts, each with its adjoint.

The change since a frame began, the drift, is summed apart from the state. In float32 that keeps
the digits that the residual is made of.
"""

from rplpo_fast.pde.schemes import Exponential
from rplpo_fast.plans.exponential import ExponentialSteps
from rplpo_fast.plans.planner import Planner, assign, combine, reads
from rplpo_fast.plans.runge_kutta import RungeKuttaSteps
from rplpo_fast.plans.substeps import Substeps
from rplpo_fast.stencil.graph import Node
from rplpo_fast.stencil.operations import maximum
from rplpo_fast.stencil.program import Loop, Program, Statement, Sweep


def _substeps(p: Planner, frame: str, reversible: bool) -> Substeps:
    kind = ExponentialSteps if isinstance(p.problem.scheme, Exponential) else RungeKuttaSteps
    return kind(p, frame, reversible)


def residual(p: Planner) -> Program:
    """(after - before) - drift, then the head and, if wanted, the way back."""
    through_steps = bool(p.variant.gradients - {"after"})
    steps = _substeps(p, "0", reversible=through_steps)

    def compare(last: Sweep, drift: list[Node]) -> list[Statement]:
        after, before = (reads(p.arrays(name)) for name in ("after", "before"))
        change = p.times_std(combine((1, after), (-1, before)))
        head, cotangent = p.head(combine((1, change), (-1, drift)))
        last = last.storing(head.stores | p.gradient("after", cotangent), head.totals)
        return steps.seeded(last, combine((-1, cotangent))) if through_steps else [last]

    backward = steps.backward(deliver=True) if through_steps else []
    return p.program([*steps.forward(compare), *backward])


def rollout(p: Planner) -> Program:
    """after[t] = before[t] + drift. The caller makes after[t] the same memory as before[t + 1]."""

    def advance(last: Sweep, drift: list[Node]) -> list[Statement]:
        state = combine((1, reads(p.arrays("before", "t"))), (1, p.times_std(drift, -1)))
        for f in p.problem.nonnegative:
            state[f] = maximum(state[f], -p.mean[f] / p.std[f])
        return [last.storing(assign(p.arrays("after", "t"), state))]

    return p.program([Loop("t", "frames", _substeps(p, "t", reversible=False).forward(advance))])


def step_gradient(p: Planner) -> Program:
    steps = _substeps(p, "0", reversible=True)
    seed = p.times_std(reads(p.arrays("seed")), -1)
    return p.program([*steps.replay(seed), *steps.backward(deliver=True)])


def rollout_gradient(p: Planner) -> Program:
    """From the last frame back: add its cotangent seed[t], redo its stages, and reverse them."""
    steps = _substeps(p, "t", reversible=True)
    adjoint = steps.adjoint
    seed = p.times_std(reads(p.arrays("seed", "t")), -1)
    frame = [*steps.replay(combine((1, reads(adjoint)), (1, seed))), *steps.backward(deliver=False)]
    start = p.sweep(assign(adjoint, p.times_std(reads(p.arrays("carry")), -1)))
    end = p.sweep(p.gradient("before", reads(adjoint)))
    return p.program([start, Loop("t", "frames", frame, reverse=True), end])
