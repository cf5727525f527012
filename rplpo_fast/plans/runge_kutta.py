"""Explicit steps: the residual of a pair of states, and rollouts, each with its adjoint."""

from rplpo_fast.plans.planner import Planner, assign, combine, reads
from rplpo_fast.plans.stages import Steps
from rplpo_fast.stencil.graph import Node
from rplpo_fast.stencil.program import Loop, Program, Statement


def residual(p: Planner) -> Program:
    """(after - before) - drift, then the head and, if wanted, the way back."""
    through_steps = bool(p.variant.gradients - {"after"})
    steps = Steps(p, "0", reversible=through_steps)

    def compare(drift: list[Node]) -> list[Statement]:
        head, cotangent = p.head(combine((1, p.change()), (-1, drift)))
        if "after" in p.variant.gradients:
            head = head.storing(assign(p.arrays("grad_after"), p.times_std(cotangent)))
        if not through_steps:
            return [head]
        head = head.storing(assign(steps.adjoint, combine((-1, cotangent))))
        return [head, p.fill_cotangent(steps.adjoint)]

    backward = steps.backward(deliver=True) if through_steps else []
    return p.program([steps.load(), *steps.forward(compare), *backward])


def rollout(p: Planner) -> Program:
    """after[t] = before[t] + drift. The caller makes after[t] the same memory as before[t + 1]."""

    def advance(drift: list[Node]) -> list[Statement]:
        state = combine((1, reads(p.arrays("before", "t"))), (1, p.times_std(drift, -1)))
        return [p.sweep(assign(p.arrays("after", "t"), state))]

    steps = Steps(p, "t", reversible=False)
    return p.program([Loop("t", "frames", [steps.load(), *steps.forward(advance)])])


def step_gradient(p: Planner) -> Program:
    steps = Steps(p, "0", reversible=True)
    seed = p.times_std(reads(p.arrays("seed")), -1)
    return p.program([*steps.replay(seed), *steps.backward(deliver=True)])


def rollout_gradient(p: Planner) -> Program:
    """From the last frame back: add its cotangent seed[t], redo its stages, and reverse them."""
    steps = Steps(p, "t", reversible=True)
    adjoint = steps.adjoint
    seed = p.times_std(reads(p.arrays("seed", "t")), -1)
    frame = [*steps.replay(combine((1, reads(adjoint)), (1, seed))), *steps.backward(deliver=False)]
    start = p.sweep(assign(adjoint, p.times_std(reads(p.arrays("carry")), -1)))
    end = p.sweep(assign(p.arrays("grad_before"), p.times_std(reads(adjoint))))
    return p.program([start, Loop("t", "frames", frame, reverse=True), end])
