"""Random equations, grids, boundaries and options: fused against autograd against the reference.

`--draws N` tries more of them; a failure's seed is in its name.
"""

import random
from functools import partial

import pytest
import torch
from problems import Problem, assert_close, noise, outcome

import rplpo_fast as rf
from rplpo_fast.backends.cpp import sharing

INTERPRETED_DRAWS = 6
SMALL_SIDES = {1: 40, 2: 18, 3: 4}
LARGE_SIDES = {1: 60_000, 2: 260, 3: 40}  # enough for a sample to be split into tiles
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
# Undefined beyond a guard that about half of the cells fail. In the reference `safe` moves those
# cells' arguments into the domain, without which torch's `where` would itself pass NaN.
GUARDED = [
    "o.sqrt(o.maximum({0}, 0))",
    "o.maximum({0}, 0) ** (2 / 3)",
    "(-o.minimum({0}, 0)) ** 0.5",
    "o.sqrt(o.where({0} > 0, {0}, 0))",
    "o.log(o.maximum({0}, 0.01))",
    "o.where({0} > 0.01, o.sqrt(safe({0} > 0.01, {0})), 0.3)",
    "o.where({0} > 0.01, o.log(safe({0} > 0.01, {0})), {0})",
    "o.where({0} < 0.01, 0, safe({0} > 0.01, {0}) ** -0.4)",
    "o.where({0} > 0.02, 0.01 / safe({0} > 0.02, o.maximum({0}, 0)), 0)",
    "o.where({0} > 0, o.exp(-9000 * safe({0} > 0, {0})), 1)",
]
SIDES = ["wall", "outflow", rf.Dirichlet(0.15), rf.Dirichlet({"u": -0.1})]


def pytest_generate_tests(metafunc):
    share = 2 if "guard" in metafunc.function.__name__ else 1  # those draws are less varied
    seeds = [
        pytest.param(seed, marks=[pytest.mark.interpreted] * (share * seed < INTERPRETED_DRAWS))
        for seed in range(metafunc.config.getoption("--draws") // share)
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
    if "imum" in form and len(set(operands)) == 1:  # no kink, which the reference takes for linear
        form = "({} * {})"
    return form.format(*operands)


def draw_linear(rng, fields, axes):
    """These have plans of their own."""
    first, second = (f"o.d{rng.choice(axes)}({rng.choice(fields)})" for _ in range(2))
    return f"a * {first} - {second} + 0.3 * o.laplacian({rng.choice(fields)}) + b"


def draw_problem(rng, large, linear, sides):
    axes, fields = "xyz"[: rng.choice([1, 2, 2, 3])], "uvw"[: rng.randint(1, 3)]
    order, nesting = rng.choice([(2, 1), (2, 2), (2, 3), (4, 1), (4, 2), (6, 1)])
    terms = partial(draw_expression, rng, [*fields, *fields, "a", "b"], axes, 3, nesting)
    rates = ", ".join(f"{terms()} + o.d{rng.choice(axes)}({name}) * {terms()}" for name in fields)
    rates = ", ".join(draw_linear(rng, fields, axes) for _ in fields) if linear else rates
    text = f"lambda o, {', '.join(fields)}, *, a, b: [{rates}]"
    print(text)  # shown on failure
    side = (LARGE_SIDES if large else SMALL_SIDES)[len(axes)]
    shape = tuple(order * nesting + 1 + rng.randint(large * side // 2, side) for _ in axes)
    return Problem(
        eval(text),
        shape,
        extent=tuple(cells * rng.uniform(0.7, 1.4) for cells in shape),
        boundary={
            axis: "periodic" if rng.random() < 0.3 else (rng.choice(sides), rng.choice(sides))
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


def draw_options(rng, problem, batch, task):
    """Options of the module, and of the call."""
    fields, scalar = len(problem.fields), task in ("loss", "trajectory")
    options, given = {}, {}
    if rng.random() < 0.3:
        options |= {"mean": noise(fields).tolist(), "std": (1 + noise(fields)).tolist()}
    if rng.random() < 0.3:
        options["fields"] = rng.sample(problem.fields, fields)
    if rng.random() < 0.3:
        options["channels_last"] = True
    if scalar and rng.random() < 0.4:
        options |= {"scale": (1 + noise(fields)).tolist(), "reduction": rng.choice(["sum", "none"])}
    if scalar and rng.random() < 0.4:
        given = {"mask": noise(*problem.shape) < 0.15, "weight": 1 + noise(batch, *problem.shape)}
    return options, given


def method(module, task):
    if task in ("loss", "step") and not isinstance(module, Problem):
        return module
    return partial(module.rollout, steps=2) if task == "rollout" else getattr(module, task)


def assert_same(actual, expected):
    """A gradient that cancels to rounding is judged against the largest one."""
    assert_close(actual[0], expected[0])
    largest = max(gradient.abs().max().item() for gradient in expected[1:])
    for ours, theirs in zip(actual[1:], expected[1:], strict=True):
        torch.testing.assert_close(ours.cpu(), theirs, rtol=0, atol=1e-11 * largest)


def use_waves(rng, monkeypatch):
    """Make the C++ back end sweep in waves, whatever the grid's size."""
    monkeypatch.setattr(sharing, "WAVE_BYTES", 0)
    monkeypatch.setattr(sharing, "WAVE_SWEEPS", rng.choice([2, 5, 16]))
    monkeypatch.setattr(sharing, "BLOCK_BYTES", rng.choice([1, 2**12, 2**14]))


def test_a_random_problem(seed, backend, device, monkeypatch):
    rng = random.Random(seed)
    torch.set_num_threads(rng.randint(1, 3))
    large = seed >= INTERPRETED_DRAWS and seed % 3 == 0
    linear, cropped = seed % 4 == 1, large and rng.random() < 0.4
    problem = draw_problem(rng, large, linear, SIDES + ["interior"] * 3 * cropped)
    batch = rng.randint(1, 2 if large else 9)
    if large or seed % 2:
        use_waves(rng, monkeypatch)
    tasks = ["loss", "loss", "trajectory", "residual"]
    if problem.scheme != "crank_nicolson":
        problem = problem.but(substeps=rng.choice([1, 1, 2, 3]))
        tasks += ["rollout", "step", "tendency"]
    if cropped:
        problem = problem.but(substeps=1, scheme=rng.choice(["euler", "crank_nicolson"]))
        problem = problem.but(scheme="rk2") if len(problem.shape) < 3 and seed % 2 else problem
        tasks = ["loss", "trajectory", "residual"]
    task = rng.choice(tasks)
    build, inputs = problem.loss_fn, problem.pair(batch)
    if task == "trajectory":
        inputs = [problem.frames(3, batch)]
    elif task in ("rollout", "step", "tendency"):
        build, inputs = problem.solver, inputs[:1]
    coefficients = {name: draw_coefficient(rng, batch, problem.shape) for name in "ab"}
    if not large:
        expected = outcome(method(problem, task), *inputs, **coefficients)
        if not expected[0].isfinite().all():
            pytest.skip("this equation overflows even in the reference")
        assert_same(outcome(method(build("torch"), task), *inputs, **coefficients), expected)

    options, given = draw_options(rng, problem, batch, task)
    fixed = 0.75 if linear else 0.4  # the chance that a coefficient is not learned
    given |= {name: coefficients.pop(name) for name in "ab" if rng.random() < fixed}
    if "channels_last" in options:
        inputs = [x.movedim(-1 - len(problem.shape), -1).contiguous() for x in inputs]

    def results(module, device, inputs):
        named = {name: tensor.to(device) for name, tensor in given.items()}
        return outcome(
            partial(method(module, task), **named), *inputs, device=device, **coefficients
        )

    fused, plain = build(backend, device, **options), build("torch", **options)
    for states in (inputs, [0.9 * x for x in inputs]):  # a repeated call may take a shortcut
        assert_same(results(fused, device, states), results(plain, "cpu", states))


def draw_guarded(rng, size, offset):
    """Twins, for the package and for the reference, in fields of `offset` ± 0.2 `size`."""
    u, v = (f"(({name} - {offset}) / {size})" for name in "uv")
    operands = [u, v, f"({u} - {v})", f"(a * {v})", f"({u} + 0.1 * b - 0.05)"]
    forms = iter(rng.sample(GUARDED, 6))

    def term():
        return next(forms).format(rng.choice(operands))

    rates = (f"{size} * ({term()} * {own} + o.dx(b * {term()}) + a * {term()})" for own in (u, v))
    text = f"lambda o, u, v, *, a, b: [{', '.join(rates)}]"
    print(text)  # shown on failure
    safely = {"safe": lambda inside, x: torch.where(inside, x, 1)}
    return eval(text, {"safe": lambda inside, x: x}), eval(text, safely)


def test_a_guard_passes_no_gradient_at_any_size_and_offset(seed, every_backend, device):
    rng = random.Random(seed)
    size, offset = [(1.0, 0), (1e-120, 0), (1e120, 0), (1.0, 300)][seed % 4]
    ours, theirs = draw_guarded(rng, size, offset)
    scheme = rng.choice(["euler", "rk2", "crank_nicolson"])
    problem = Problem(ours, (21,), (20.0,), rng.choice(["periodic", "wall"]), 1e-3, scheme)
    states = [offset + size * state for state in problem.pair()]
    learned = {"a": 1 + noise(3, 1), "b": 0.5 + noise(1, 21)}
    loss_fn, twin = problem.loss_fn(every_backend, device, scale=size), problem.but(function=theirs)

    def reference(*states, **learned):
        return (twin.residual(*states, **learned) / size).square().mean()

    expected = outcome(reference, *states, **learned)
    assert all(x.isfinite().all() for x in expected)
    assert_close(outcome(loss_fn, *states, device=device, **learned), expected, 1e-8)
