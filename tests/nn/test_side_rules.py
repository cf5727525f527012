"""Dirichlet, Neumann and Robin sides, on cells and on nodes: exact solutions and gradients."""

import math
from itertools import pairwise, product

import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg
import torch
from problems import assert_close, noise, outcome

import rplpo_fast as rf

POINTS = ["cells", "nodes"]
WEIGHTS = {"dirichlet": (1, 0), "neumann": (0, 1), "robin": (2.0, 0.5)}
TIMES = [0.0, 0.013, 0.02, 0.05, 0.3]


def rule(name, value):
    a, b = WEIGHTS[name]
    return rf.Robin(a, b, value) if a and b else rf.Dirichlet(value) if a else rf.Neumann(value)


def spread(grid):
    return torch.meshgrid(*grid.coordinates(), indexing="ij")


def slopes(errors):
    return [math.log2(coarse / fine) for coarse, fine in pairwise(errors)]


# u = sin(2x + y - 3t) solves u_t = 0.1 Δu - u u_x + source.
def phase(t, x, y):
    return 2 * x + y - 3 * t


@rf.equation
def manufactured(u):
    angle = phase(rf.time(), *rf.coordinates())
    source = (2 * rf.sin(angle) - 3) * rf.cos(angle) + 0.5 * rf.sin(angle)
    return 0.1 * rf.laplacian(u) - u * rf.dx(u) + source


def moving_grid(names, cells, points):
    def side(name, slope):
        a, b = WEIGHTS[name]
        return rule(name, lambda *at: a * rf.sin(phase(*at)) + b * slope * rf.cos(phase(*at)))

    sides = list(map(side, names, (-2, 2, -1, 1)))
    shape = (cells + (points == "nodes"),) * 2
    return rf.Grid(shape, 1.0, {"x": sides[:2], "y": sides[2:]}, points=points)


@pytest.mark.parametrize("points", POINTS)
@pytest.mark.parametrize(("order", "coarse", "least"), [(2, 20, 1.7), (4, 10, 3)])
def test_a_solution_with_moving_sides_converges(points, order, coarse, least):
    errors = []
    for cells in coarse, 40:
        grid = moving_grid([*WEIGHTS, "dirichlet"], cells, points)
        solver = rf.Solver(manufactured, grid, 0.03, order=order, substeps=40, backend="torch")
        start, end = (phase(t, *spread(grid)).sin()[None, None] for t in (0.4, 0.43))
        errors.append((solver(start, t0=0.4) - end).square().mean().sqrt())
    assert slopes(errors)[0] / math.log2(40 / coarse) > least


@pytest.mark.parametrize("points", POINTS)
@pytest.mark.parametrize("name", WEIGHTS)
@pytest.mark.parametrize("order", [4, 6])
def test_an_exact_solutions_residual_converges_in_every_cell(name, points, order):
    errors, options = [], {"order": order, "scheme": "crank_nicolson", "backend": "torch"}
    for cells in 64, 128:
        grid = moving_grid([name] * 4, cells, points)
        pair = (phase(t, *spread(grid)).sin()[None, None] for t in (0.4, 0.4 + 1e-5))
        residual = rf.PDELoss(manufactured, grid, 1e-5, **options).residual(*pair, t0=0.4)
        errors.append(residual.abs().max())
    assert slopes(errors)[0] > 1.7


@pytest.mark.parametrize("points", POINTS)
@pytest.mark.parametrize("name", WEIGHTS)
def test_it_converges_where_a_coefficient_has_a_slope_at_the_side(name, points):
    """(eˣ u')' = eˣ (cos x - sin x) for u = sin x."""
    errors, (a, b) = [], WEIGHTS[name]
    sides = rule(name, -b), rule(name, a * math.sin(1) + b * math.cos(1))
    for cells in 32, 64, 128:
        grid = rf.Grid(cells, 1.0, {"x": sides}, points=points)
        x = grid.coordinates()[0][None]
        darcy = rf.equations.darcy(permeability=x.exp(), source=x.exp() * (x.sin() - x.cos()))
        residual = rf.SteadyLoss(darcy, grid, backend="torch").residual(x.sin()[None])
        errors.append(residual.abs().max())
    assert min(slopes(errors)) > 0.9


def eigenvalues(solver):
    shape = (len(solver.fields), *solver.grid.shape)
    spikes = torch.eye(math.prod(shape), dtype=torch.float64).view(-1, *shape)
    return torch.linalg.eigvals(solver.tendency(spikes).flatten(1))


@pytest.mark.parametrize("points", POINTS)
@pytest.mark.parametrize("order", [2, 4, 6])
def test_no_mode_grows(points, order):
    transport = rf.equations.advection_diffusion
    cases = [(transport(vx=1.0), (rf.Dirichlet(0), "outflow"))]
    for name in WEIGHTS:
        sides = rule(name, torch.zeros(()))
        cases += [(transport(vx=1.0, nu=0.5), sides), (rf.equations.wave(c=1.0), sides)]
    for equation, sides in cases:
        grid = rf.Grid(24, 24.0, {"x": sides}, points=points)
        solver = rf.Solver(equation, grid, 1.0, order=order, backend="torch")
        assert eigenvalues(solver).real.max() < 1e-7


@pytest.mark.parametrize("order", [2, 4, 6])
@pytest.mark.parametrize("speed", [1.0, -1.0])
@pytest.mark.parametrize("exchange", [0, 0.3, 50])
def test_no_mode_grows_where_a_fast_flow_leaves_by_a_node(exchange, speed, order):
    outlet = rf.Robin(exchange, 1, 0) if exchange else rf.Neumann(0)
    for inlet, nu in product([rf.Dirichlet(0), rf.Robin(5, 1, 0)], [0.51, 0.49, 0.02, 1e-3]):
        grid = rf.Grid(25, 24.0, {"x": (inlet, outlet)[:: int(speed)]}, points="nodes")
        equation = rf.equations.advection_diffusion(vx=speed, nu=nu)
        solver = rf.Solver(equation, grid, 1.0, order=order, backend="torch")
        assert eigenvalues(solver).real.max() < 1e-9


@pytest.mark.parametrize(
    "rate, exact",
    [
        (lambda u: u * rf.dx(rf.dy(u)), lambda x, y: 0 * x),
        (lambda u: rf.dy(rf.dx(u)) - rf.dx(u**2) + rf.dxx(u), lambda x, y: -2 * x),
        (lambda u: rf.diffusion(1 + u, u) + rf.dxx(rf.dxx(u)), lambda x, y: 1 + 0 * x),
        (lambda u: rf.divergence(u * rf.coordinates()[0] + rf.dx(u), rf.dx(u)), lambda x, y: 2 * x),
    ],
)
def test_any_terms_go_with_a_given_slope_on_nodes(rate, exact):
    sides = {"x": (rf.Neumann(-1), rf.Neumann(1)), "y": "periodic"}
    grid = rf.Grid((9, 8), 1.0, sides, points="nodes")
    x, y = spread(grid)
    slope = rf.Solver(rf.equation(rate), grid, 1.0, backend="torch").tendency(x[None, None])
    torch.testing.assert_close(slope[0, 0], exact(x, y))


@pytest.mark.parametrize("points", POINTS)
def test_default_substeps_are_stable_beside_a_stiff_side(points):
    grid = rf.Grid(32, 1.0, {"x": (rf.Robin(300, 1, 300), rf.Dirichlet(1))}, points=points)
    solver = rf.Solver(rf.equations.advection_diffusion(nu=0.02), grid, 0.05, backend="torch")
    frames = solver.rollout(noise(1, 1, 32), 6)
    assert (frames - 0.4).abs().max() < 0.65


@rf.equation
def crossed(u, *, a, f):
    return rf.diffusion(a, u) + 0.01 * rf.dx(rf.dy(u**2)) - u * rf.dx(u) + f * u


def every_kind_of_value(points, backend, state, line, lines, record, flux, a, f, t0=0.004):
    boundary = {
        "x": (rf.Dirichlet(line), rf.Neumann(flux)),
        "y": (rf.Robin(2, 0.5, lines), rf.Dirichlet(rf.Series(TIMES, record))),
    }
    grid = rf.Grid((7, 9), 1.0, boundary, points=points)
    equation = crossed(a=0.03 + 0.05 * a, f=rf.Series(TIMES, f))
    return rf.Solver(equation, grid, 0.01, scheme="rk3", substeps=1, backend=backend).rollout(
        state, 2, t0=t0
    )


def values_of_every_kind():
    shapes = [(2, 1, 7, 9), (9,), (2, 7), (5, 7), (), (7, 9), (5,)]
    return [noise(*shape) for shape in shapes]


@pytest.mark.parametrize("points", POINTS)
def test_side_values_and_corners_pass_a_gradient_check(points, backend, device):
    def rollout(*inputs, backend=backend):
        return every_kind_of_value(points, backend, *inputs)

    inputs = values_of_every_kind()
    expected = outcome(lambda *x: rollout(*x, backend="torch"), *inputs)
    assert_close(outcome(rollout, *inputs, device=device), expected)
    leaves = [x.to(device).requires_grad_() for x in inputs]
    assert torch.autograd.gradcheck(rollout, leaves, fast_mode=True)


@pytest.mark.parametrize(
    ("shape", "points", "scheme", "dtype"),
    [
        ((19, 21), "cells", "rk2", torch.float32),  # more rows than a vector has lanes
        ((7, 9), "nodes", "crank_nicolson", torch.float64),
        ((7, 6, 8), "nodes", "euler", torch.float64),
    ],
)
def test_fused_losses_learn_side_values(shape, points, scheme, dtype, backend, device):
    def loss(frames, first, last, backend=backend):
        boundary = dict.fromkeys("xyz"[: len(shape)], "periodic")
        boundary["x"] = rf.Dirichlet(first), "outflow"
        boundary["xyz"[len(shape) - 1]] = rf.Dirichlet(0.1), rf.Robin(1, 1, rf.Series(TIMES, last))
        grid = rf.Grid(shape, shape, boundary, points=points)
        options = {"scheme": scheme, "substeps": 1, "backend": backend}
        return rf.PDELoss(rf.equations.burgers(nu=2.0), grid, 0.02, **options).trajectory(frames)

    inputs = noise(2, 3, 1, *shape), noise(*shape[1:]), noise(5, 2, *shape[:-1])
    inputs = [x.to(dtype) for x in inputs]
    expected = outcome(lambda *x: loss(*x, backend="torch"), *inputs)
    tolerance = 1e-11 if dtype == torch.float64 else 1e-5
    assert_close(outcome(loss, *inputs, device=device, dtype=dtype), expected, tolerance)


def test_an_unknown_inflow_is_learned():
    def frames(inflow):
        grid = rf.Grid((6, 8), 1.0, {"x": (rf.Dirichlet(inflow), "outflow"), "y": "wall"})
        equation = rf.equations.advection_diffusion(vx=1.0, nu=0.05)
        return rf.Solver(equation, grid, 0.05, substeps=1, backend="torch").rollout(start, 2)

    start, true = torch.zeros(1, 1, 6, 8, dtype=torch.float64), noise(8)
    seen, inflow = frames(true), torch.nn.Parameter(0 * true)
    optimiser = torch.optim.LBFGS([inflow], max_iter=12, line_search_fn="strong_wolfe")

    def misfit():
        optimiser.zero_grad()
        loss = 1e3 * (frames(inflow) - seen).square().sum()
        loss.backward()
        return loss

    optimiser.step(misfit)
    assert_close(inflow, true, 1e-4)


def test_a_modules_side_values_are_its_parameters_and_follow_it():
    line, record = torch.nn.Parameter(torch.ones(6)), torch.nn.Parameter(torch.ones(5))
    boundary = {"x": rf.Dirichlet(line), "y": rf.Neumann(rf.Series(np.add(TIMES, 1e9), record))}
    solver = rf.Solver(rf.equations.burgers(nu=0.01), rf.Grid((6, 6), 1.0, boundary), 0.01)
    assert {id(x) for x in solver.double().float().parameters()} == {id(line), id(record)}
    assert solver.grid.boundary[1][0].value.times[1] == 1e9 + 0.013


@pytest.mark.parametrize(
    ("boundary", "named"),
    [
        (rf.Dirichlet(torch.ones(5)), "side's shape"),
        (rf.Dirichlet({"w": 1}), "'w'"),
        (rf.Dirichlet(lambda t, x: x), "function of"),
        (rf.Dirichlet(lambda t, x, y: math.sin(x)), "rf.sin"),
        (rf.Incoming(0.1), "one pair of fields"),
    ],
)
def test_bad_sides_are_named(boundary, named):
    with pytest.raises(ValueError, match=named):
        solver = rf.Solver(rf.equations.burgers(nu=0.1), rf.Grid((6, 7), 1.0, boundary), 0.01)
        solver(torch.ones(2, 1, 6, 7))


def test_nodes_include_both_ends_unless_periodic():
    grid = rf.Grid((4, 5), (2.0, 1.0), {"x": "periodic", "y": "wall"}, (0, 3), points="nodes")
    assert [x.tolist() for x in grid.coordinates()] == [[0, 0.5, 1, 1.5], [3, 3.25, 3.5, 3.75, 4]]


def test_a_five_point_darcy_solution_on_nodes_fits(every_backend, device):
    n, a = 13, np.where(noise(13, 13).numpy() > 0, 12.0, 3.0)
    rise = scipy.sparse.diags([-1.0, 1.0], [0, 1], (n - 1, n)) * (n - 1)
    along = [scipy.sparse.kron(rise, np.eye(n)), scipy.sparse.kron(np.eye(n), rise)]
    faces = (a[1:] + a[:-1]) / 2, (a[:, 1:] + a[:, :-1]) / 2
    matrix = sum(d.T @ scipy.sparse.diags(k.ravel()) @ d for d, k in zip(along, faces, strict=True))
    inner, p = np.pad(np.ones((n - 2, n - 2), bool), 1).ravel(), np.zeros(n * n)
    p[inner] = scipy.sparse.linalg.spsolve(matrix.tocsr()[inner][:, inner], np.ones(inner.sum()))
    grid = rf.Grid((n, n), 1.0, rf.Dirichlet(0), points="nodes")
    darcy = rf.equations.darcy(permeability=torch.tensor(a, device=device))
    loss_fn = rf.SteadyLoss(darcy, grid, order=2, backend=every_backend)
    p = torch.tensor(p, device=device).view(1, 1, n, n)
    assert loss_fn.residual(p).abs().max() < 1e-12
    p[..., 0, 4] = 0.25  # a held node counts by what it is off by, and by nothing else
    assert loss_fn.residual(p).abs().gt(1e-12).sum() == 1
    assert loss_fn.residual(p)[0, 0, 0, 4] == -0.25


def test_wall_loss_reads_nodes_and_lines():
    frames, water = noise(2, 3, 2, 9), rf.equations.shallow_water
    on_nodes = rf.wall_loss(frames, water, rf.Grid(9, 1.0, "wall", points="nodes"))
    assert_close(on_nodes, frames[:, :, 1, [0, -1]].square().mean())
    grid = rf.Grid(9, 1.0, {"x": ({"h": rf.Dirichlet(1), "qx": "outflow"}, {"h": "outflow"})})
    expected = (1.5 * frames[:, :, 1, -1] - 0.5 * frames[:, :, 1, -2]).square().mean()
    assert_close(rf.wall_loss(frames, water, grid), expected)
