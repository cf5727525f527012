"""Random equations, grids, boundaries and options: the fused kernels against plain autograd.

`--draws N` tries more of them; a failure's seed is in its name.
"""

import random
from functools import partial

import pytest
import torch
from problems import Problem, assert_close, noise, outcome

import rplpo_fast as rf

INTERPRETED_DRAWS = 6
# Kinks sit at odd values, so that no symmetry puts a cell exactly on one.
POINTWISE = [
    "({} + {})",
    "({} - {})",
    "({} * {})",
    "({} / (2 + {} ** 2))",
    "o.maximum({}, {} + 0.013)",
    "o.minimum({}, {} - 0.017)",
    "o.where({} > 0.011, {}, {})",
    "o.abs({} - 0.019)",
    "o.sqrt(1 + {} ** 2)",
    "o.log(1.5 + o.sin({}))",
    "o.exp(o.tanh({}))",
    "o.cos({})",
    "({} ** 3)",
    "(-0.7 * {})",
]
SIDES = ["wall", "outflow", rf.Dirichlet(0.15), rf.Dirichlet({"u": -0.1})]


def pytest_generate_tests(metafunc):
    seeds = [
        pytest.param(seed, marks=[pytest.mark.interpreted] * (seed < INTERPRETED_DRAWS))
        for seed in range(metafunc.config.getoption("--draws"))
    ]
    metafunc.parametrize("seed", seeds)


def draw_expression(rng, leaves, axes, depth, nesting):
    if depth == 0:
        return rng.choice(leaves)
    if nesting and rng.random() < 0.4:
        stencils = [f"o.d{axis * degree}({{}})" for axis in axes for degree in (1, 1, 2)]
        form = rng.choice([*stencils, "o.laplacian({})", "o.diffusion(1 + {} ** 2, {})"])
        nesting -= 1
    else:
        form = rng.choice(POINTWISE)
    operands = [
        draw_expression(rng, leaves, axes, rng.randrange(depth // 2, depth), nesting)
        for _ in range(form.count("{}"))
    ]
    return form.format(*operands)


def draw_problem(rng):
    axes, fields = "xyz"[: rng.choice([1, 2, 2, 3])], "uvw"[: rng.randint(1, 3)]
    order, nesting = rng.choice([(2, 1), (2, 2), (2, 3), (4, 1), (4, 2), (6, 1)])
    terms = partial(draw_expression, rng, [*fields, *fields, "a", "b"], axes, 3, nesting)
    rates = ", ".join(f"{terms()} + o.d{rng.choice(axes)}({name}) * {terms()}" for name in fields)
    text = f"lambda o, {', '.join(fields)}, *, a, b: [{rates}]"
    print(text)  # shown on failure
    shape = tuple(order * nesting + rng.randint(1, 40 // len(axes) ** 2) for _ in axes)
    return Problem(
        eval(text),
        shape,
        extent=tuple(cells * rng.uniform(0.7, 1.4) for cells in shape),
        boundary={
            axis: "periodic" if rng.random() < 0.3 else (rng.choice(SIDES), rng.choice(SIDES))
            for axis in axes
        },
        dt=0.05,
        scheme=rng.choice(["euler", "rk2", "rk3", "rk4", "rk5", "crank_nicolson"]),
        order=order,
        nesting=nesting,
        vectors=[tuple(fields[: len(axes)])] if len(fields) >= len(axes) else (),
    )


def draw_coefficient(rng, batch, shape):
    per_sample = (batch, *[1] * len(shape))
    return 0.5 + noise(*rng.choice([(), per_sample, (1, *shape), (batch, *shape)]))


def test_a_random_problem(seed, backend, device):
    rng = random.Random(seed)
    torch.set_num_threads(rng.randint(1, 3))
    problem, batch = draw_problem(rng), rng.randint(1, 4)
    tasks = ["loss", "loss", "trajectory", "residual"]
    if problem.scheme != "crank_nicolson":
        problem = problem.but(substeps=rng.choice([1, 1, 2, 3]))
        tasks += ["rollout", "tendency"]
    task = rng.choice(tasks)
    coefficients = {name: draw_coefficient(rng, batch, problem.shape) for name in "ab"}
    before, after = problem.pair(batch)
    inputs = {"trajectory": [problem.frames(3, batch)], "rollout": [before], "tendency": [before]}

    def results(backend, device="cpu"):
        module = problem
        if backend != "reference":
            build = problem.solver if task in ("rollout", "tendency") else problem.loss_fn
            module = build(backend, device)
        function = module if task == "loss" and module is not problem else getattr(module, task)
        function = partial(function, steps=2) if task == "rollout" else function
        return outcome(function, *inputs.get(task, (before, after)), device=device, **coefficients)

    expected = results("reference")
    # A gradient that cancels to rounding is judged against the largest one.
    floor = max(result.abs().max().item() for result in expected[1:])
    for actual in (results("torch"), results(backend, device)):
        assert_close(actual[0], expected[0])
        for ours, theirs in zip(actual[1:], expected[1:], strict=True):
            torch.testing.assert_close(ours.cpu(), theirs, rtol=0, atol=1e-11 * floor)
