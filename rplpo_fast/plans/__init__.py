"""The program for each thing that a module computes. No back end is named here."""

from functools import cache

from rplpo_fast.plans import instant, runge_kutta, trapezoid
from rplpo_fast.plans.planner import Planner, Variant
from rplpo_fast.plans.problem import Problem
from rplpo_fast.stencil.lowering import lower
from rplpo_fast.stencil.program import Program

__all__ = ["Variant", "plan"]


@cache
def plan(problem: Problem, variant: Variant) -> Program:
    planner = Planner(problem, variant)
    build = {
        "rates": instant.rates,
        "instant": instant.tendency,
        "pair": runge_kutta.residual if problem.tableau else trapezoid.residual,
        "step": runge_kutta.step_gradient,
        "rollout": runge_kutta.rollout_gradient if planner.backward else runge_kutta.rollout,
    }[variant.form]
    return lower(build(planner), all(problem.periodic))
