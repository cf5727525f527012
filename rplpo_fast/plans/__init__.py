"""A problem and a task as a program. No back end is named here."""

from functools import lru_cache

from rplpo_fast.plans import instant, multistep, stepping
from rplpo_fast.plans.planner import Planner
from rplpo_fast.plans.problem import Problem
from rplpo_fast.plans.tasks import Rates, Rollout, Step, Tendency, Variant
from rplpo_fast.stencil.program import Program


@lru_cache(maxsize=512)
def plan(problem: Problem, variant: Variant) -> Program:
    planner = Planner(problem, variant)
    match variant.task:
        case Rates():
            return instant.rates(planner)
        case Tendency():
            return instant.tendency(planner)
        case Step() | Rollout() if not variant.gradients:
            return stepping.rollout(planner)
        case Step():
            return stepping.step_gradient(planner)
        case Rollout():
            return stepping.rollout_gradient(planner)
    return stepping.residual(planner) if problem.explicit else multistep.residual(planner)
