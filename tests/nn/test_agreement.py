"""Every back end against the independent reference, and against the RPLPO authors' figures."""

import math

import pytest
import reference
import torch
from problems import (
    BASIN,
    BUILT_IN,
    BURGERS,
    LINE,
    NSWE,
    Problem,
    assert_agrees,
    assert_close,
    assert_loss_agrees,
    noise,
    outcome,
)

import rplpo_fast as rf

interpreted = pytest.mark.interpreted


def test_every_built_in_equation_has_a_reference():
    assert set(rf.equations.BUILT_IN) >= set(BUILT_IN)
    for name, problem in BUILT_IN.items():
        assert tuple(rf.equations.BUILT_IN[name].fields) == problem.fields


@interpreted
@pytest.mark.parametrize("name", BUILT_IN)
def test_loss_and_gradients(name, every_backend, device):
    assert_loss_agrees(BUILT_IN[name], every_backend, device)


@pytest.mark.parametrize("problem", [NSWE, BASIN], ids=["periodic", "walled"])
def test_float32(problem, every_backend, device):
    assert_loss_agrees(problem, every_backend, device, dtype=torch.float32)


@interpreted
def test_residual(every_backend, device):
    loss_fn = NSWE.loss_fn(every_backend, device)
    assert_agrees(loss_fn.residual, NSWE.residual, *NSWE.pair(), device=device)


@interpreted
def test_trajectory(every_backend, device):
    loss_fn = NSWE.loss_fn(every_backend, device)
    assert_agrees(loss_fn.trajectory, NSWE.trajectory, NSWE.frames(4, batch=2), device=device)


@interpreted
def test_step_and_tendency(every_backend, device):
    solver, (state, _) = BASIN.solver(every_backend, device), BASIN.pair()
    assert_agrees(solver, BASIN.step, state, device=device)
    assert_agrees(solver.tendency, BASIN.tendency, state, device=device)


@pytest.mark.parametrize("substeps", [2, 5])
def test_substeps(substeps, every_backend, device):
    assert_loss_agrees(NSWE.but(substeps=substeps), every_backend, device)


@interpreted
@pytest.mark.parametrize(
    ("scheme", "order"),
    [
        ("euler", 6),
        ("rk2", 2),
        ("rk3", 4),
        ("rk5", 6),
        ("crank_nicolson", 4),
        (([[], [1 / 3], [-1 / 3, 1], [1, -1, 1]], [1 / 8, 3 / 8, 3 / 8, 1 / 8]), 2),
    ],
    ids=["euler", "rk2", "rk3", "rk5", "crank_nicolson", "three_eighths"],
)
def test_schemes_and_orders(scheme, order, every_backend, device):
    assert_loss_agrees(BURGERS.but(scheme=scheme, order=order), every_backend, device)


@interpreted
@pytest.mark.parametrize(
    "problem",
    [LINE, BUILT_IN["wave"].but(shape=(5, 7, 6), extent=(0.7, 0.8, 0.9))],
    ids=["1-D", "3-D"],
)
def test_one_and_three_dimensions(problem, every_backend, device):
    assert_loss_agrees(problem, every_backend, device)


@pytest.mark.parametrize(
    "problem",
    [
        NSWE.but(shape=(211, 157), coefficients=NSWE.coefficients | {"bottom": noise(211, 157)}),
        BURGERS.but(shape=(263, 301), boundary={"x": ("wall", "outflow"), "y": rf.Dirichlet(0.1)}),
        BURGERS.but(shape=(41, 43, 37), boundary={"x": "periodic", "y": "wall", "z": "outflow"}),
        BURGERS.but(shape=(70_001,)),
    ],
    ids=["periodic", "bounded", "3-D", "1-D"],
)
def test_a_sample_large_enough_to_be_split(problem, backend, device):
    torch.set_num_threads(3)
    problem = problem.but(extent=tuple(0.1 * cells for cells in problem.shape))
    assert_loss_agrees(problem, backend, device, batch=1)
    assert_loss_agrees(problem.but(substeps=2), backend, device, batch=2)


@interpreted
def test_no_number_passes_through_float32(every_backend, device):
    problem = NSWE.but(extent=(9 / 3, 14 / 3), dt=0.1)
    loss_fn, pair = problem.loss_fn(every_backend, device), problem.pair()
    assert_close(outcome(loss_fn, *pair, device=device), outcome(problem.loss, *pair), 1e-13)


def test_the_same_bits_on_every_run(backend, device):
    torch.set_num_threads(2)
    loss_fn, pair = NSWE.loss_fn(backend, device), NSWE.pair(batch=33)
    first, *others = [outcome(loss_fn, *pair, device=device, dtype=torch.float32) for _ in range(8)]
    for other in others:
        assert_close(other, first, tolerance=0)


def authors_states():
    x, y = (2 * math.pi * points for points in Problem(None, (32, 32), (1, 1)).points())
    b = torch.arange(2).view(2, 1, 1)
    u, v = 0.1 * (x + b).sin() * (2 * y).cos(), 0.05 * x.cos() * (y + b).sin()
    return torch.stack([u, v, 1 + 0.2 * (x + 2 * y + b).sin()], 1), 0.1 * x.cos() * y.cos()


STATES, BOTTOM = authors_states()
AUTHORS = {
    "nswe": (
        reference.rplpo_shallow_water,
        {"g": 1.0, "nu": 0.002, "f": 1.46e-4, "bottom": BOTTOM},
        [-8.878589189894e-2, 3.213901999013e-2, 8.164277717553e-1],
        [4.303277878910e-4, 9.136496015852e-4],
    ),
    "lswe": (
        reference.linear_shallow_water,
        {"g": 1.0, "depth": 1.0, "f": 0.5},
        [-8.740203729403e-2, 3.840493024415e-2, 8.174531173440e-1],
        [4.060301470542e-4, 8.905209413285e-4],
    ),
}


@pytest.mark.parametrize("system", AUTHORS)
@pytest.mark.parametrize("by", ["reference", "fused", "torch"])
def test_the_authors_figures(system, by, backend, device):
    function, coefficients, cell, loss_and_gradient = AUTHORS[system]
    problem = Problem(function, (32, 32), (1.0, 1.0), coefficients=coefficients)
    step, loss_fn, states = problem.step, problem.loss, STATES
    if by != "reference":
        backend = backend if by == "fused" else by
        step, loss_fn = problem.solver(backend, device), problem.loss_fn(backend, device)
        states = STATES.to(device)
    before = states.clone().requires_grad_()
    loss = 3 * loss_fn(before, states)  # they add the three fields' means
    loss.backward()
    assert step(states)[1, :, 3, 7].tolist() == pytest.approx(cell, rel=1e-11, abs=0)
    measured = [loss.item(), before.grad.norm().item()]
    assert measured == pytest.approx(loss_and_gradient, rel=1e-11, abs=0)
