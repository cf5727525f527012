"""How many substeps keep an explicit step stable, from a bound on the Jacobian's spectrum."""

import math
from collections.abc import Sequence

import numpy as np

from rplpo_fast.plans.problem import Call

MAX_SUBSTEPS = 10_000


def stable_count(call: Call, factors: Sequence[float]) -> int:
    """`factors` holds the largest finite size of each of the Jacobian's pointwise factors."""
    problem, dt = call.problem, call.numbers[0]
    assert problem.tableau
    bound = [[0.0] * len(problem.fields) for _ in problem.fields]
    per_step = dt / problem.tableau.reach
    for row, column, gain, i in problem.jacobian:
        bound[row][column] += min(gain * factors[i] * per_step, 1e18)
    # The spectral radius lies between the least and the greatest row sum.
    sums = [sum(row) for row in bound]
    count = max(1, math.ceil(max(sums)))
    if count > max(1, math.ceil(min(sums))):
        count = max(1, math.ceil(np.abs(np.linalg.eigvals(bound)).max()))
    if count > MAX_SUBSTEPS:
        raise ValueError(
            f"a stable step of dt={dt:g} from this state needs {count:.3g} substeps, above the "
            f"limit of {MAX_SUBSTEPS:,}. Check the units of the state, coefficients, extent and "
            "dt, and give missing values as NaN, not as a large number. "
            'For a stiff equation use scheme="crank_nicolson" or give `substeps` a number'
        )
    return count
