"""A user's own equation: the vocabulary, forcing terms, steady problems and constraints."""

import math
import pickle
import traceback

import pytest
import torch
from problems import EXTENT, SHAPE, Problem, assert_agrees, assert_close, assert_loss_agrees, noise

import rplpo_fast as rf


def every_function(o, u, v, *, a):
    smooth = o.sqrt(1 + u**2) * o.exp(v) - o.log(2 + u) / (3 + v) + o.sin(a * u) * o.cos(v)
    powers = (1 + u) ** 1.5 + (1 + v) ** -2 + 2**u + (1 + u) ** (a + v) + 1 / (2 - u)
    kinks = o.maximum(u, v) - o.minimum(u, 0.05) + o.abs(v) + abs(u - v) * o.tanh(-u)
    choice = o.where(u > v, u**3, a * v) + o.where(v <= 0.1, o.dx(u), u)
    return smooth + o.dx(kinks), powers + 0.1 * o.dy(choice)


def nested(o, u, v, *, a):
    potential = u**3 - u - 1e-3 * o.laplacian(u)
    return 1e-2 * o.laplacian(potential), 0.1 * o.dx(o.dy(u * v)) + 0.1 * o.diffusion(a + u**2, v)


def in_three_dimensions(o, u, v, w):
    return (
        o.dy(w) - o.dz(v) + 0.1 * o.dxx(u),
        o.dz(u * w) - o.dx(w) + 0.1 * o.dyy(v),
        o.dx(v) - o.dy(u) + 0.1 * o.dzz(w),
    )


def forced(o, u):
    x, y = o.coordinates()
    return [o.sin(3 * x) * y - x * o.dy(u)]


def darcy(o, u, *, a, f):
    return [o.diffusion(a, u) + f]


def flow_with_pressure(o, u, v, p, *, nu):
    momentum = [nu * o.laplacian(w) - u * o.dx(w) - v * o.dy(w) for w in (u, v)]
    return momentum[0] - o.dx(p), momentum[1] - o.dy(p), o.dx(u) + o.dy(v)


@rf.equation
def brusselator(u, v, *, du, dv, a=1.0, b=3.0):
    return (
        du * rf.laplacian(u) + a - (b + 1) * u + u**2 * v,
        dv * rf.laplacian(v) + b * u - u**2 * v,
    )


MIXED = {"x": (rf.Dirichlet(0.1), "outflow"), "y": "wall"}
GRID = rf.Grid(SHAPE, extent=EXTENT, boundary="periodic")


@pytest.mark.interpreted
def test_every_pointwise_function(every_backend, device):
    problem = Problem(every_function, SHAPE, EXTENT, scheme="rk2", order=2, nesting=2)
    assert_loss_agrees(problem, every_backend, device, a=1.3 + noise())


@pytest.mark.interpreted
def test_nested_derivatives_reach_into_the_corners(every_backend, device):
    problem = Problem(nested, SHAPE, EXTENT, MIXED, nesting=2, vectors=[("u", "v")])
    assert_loss_agrees(problem, every_backend, device, a=1 + noise(*SHAPE))


def test_a_vector_between_walls_in_three_dimensions(every_backend, device):
    vectors = [("u", "v", "w")]
    problem = Problem(in_three_dimensions, (5, 6, 7), (1, 1, 1), "wall", vectors=vectors)
    assert_loss_agrees(problem, every_backend, device)


@pytest.mark.interpreted
def test_forcing_by_coordinates(every_backend, device):
    problem = Problem(forced, SHAPE, EXTENT, {"x": "periodic", "y": "wall"})
    assert_loss_agrees(problem, every_backend, device)


def test_coordinates_start_at_the_origin(backend, device):
    grid = rf.Grid(SHAPE, extent=EXTENT, boundary={"x": "periodic", "y": "wall"}, origin=(-1, 2))
    x, y = torch.meshgrid(*grid.coordinates(), indexing="ij")
    solver = rf.Solver(Problem(forced, SHAPE, EXTENT).equation(), grid, 0.1, backend=backend)
    rest = torch.zeros(1, 1, *SHAPE, dtype=torch.float64, device=device)
    assert_close(solver.to(device).tendency(rest)[0, 0], torch.sin(3 * x) * y)


@pytest.mark.interpreted
def test_a_steady_problem(every_backend, device):
    problem = Problem(darcy, SHAPE, EXTENT, rf.Dirichlet(0.0), order=2, coefficients={"f": 1.0})
    loss_fn = rf.SteadyLoss(problem.equation(), problem.grid(), order=2, backend=every_backend)
    state, a = problem.pair()[0], 1 + noise(3, *SHAPE)

    def expected(state, a):
        return problem.tendency(state, a=a).square().mean()

    assert_agrees(loss_fn, expected, state, device=device, a=a)
    assert_agrees(loss_fn.residual, problem.tendency, state, device=device, a=a)


def test_darcy_flow_converges_to_a_known_solution():
    def error(cells):
        problem = Problem(darcy, (cells, cells), (1.0, 1.0), rf.Dirichlet(0.0))
        x, y = (math.pi * points for points in problem.points())
        u, a = x.sin() * y.sin(), 2 + x.cos()
        f = math.pi**2 * (2 * a * u + x.sin() * x.cos() * y.sin())
        loss_fn = rf.SteadyLoss(problem.equation(), problem.grid(), order=2, backend="torch")
        return loss_fn(u[None, None], a=a, f=f).sqrt()

    assert math.log2(error(16) / error(32)) == pytest.approx(2, abs=0.1)


@pytest.mark.interpreted
@pytest.mark.parametrize("substeps", [1, 2])
def test_a_constraint_with_a_predicted_pressure(substeps, every_backend, device):
    problem = Problem(flow_with_pressure, SHAPE, EXTENT, coefficients={"nu": 0.02})

    @rf.equation(vectors=[("u", "v")], constraints=["p"])
    def flow(u, v, p, *, nu=0.02):
        return flow_with_pressure(rf, u, v, p, nu=nu)

    def with_a_steady_rise(o, u, v, p, *, nu, rise):
        return *flow_with_pressure(o, u, v, p, nu=nu)[:2], rise

    def expected(before, after):
        rising = problem.but(function=with_a_steady_rise, substeps=substeps)
        stepped = rising.residual(before, after, rise=(after - before)[:, 2] / problem.dt)
        return torch.cat([stepped[:, :2], problem.tendency(after)[:, 2:]], 1)

    loss_fn = rf.PDELoss(flow, GRID, problem.dt, substeps=substeps, backend=every_backend)
    pair = problem.pair()
    assert_agrees(loss_fn, lambda *pair: expected(*pair).square().mean(), *pair, device=device)
    assert_agrees(loss_fn.residual, expected, *pair, device=device)


def test_an_equation_describes_itself():
    assert brusselator.name == "brusselator"
    assert tuple(brusselator.fields) == ("u", "v")
    assert tuple(brusselator.coefficient_names) == ("du", "dv", "a", "b")
    assert brusselator(du=0.1).coefficients == {"du": 0.1, "a": 1.0, "b": 3.0}


def test_an_equation_without_a_source_file_runs_and_pickles(backend, device):
    """As in the REPL. Its names would break or hijack generated code that used them raw."""
    text = "@rf.equation\ndef main(double, *, tl, ν):\n    return tl * rf.dx(double) - ν * double"
    exec(text, names := {"rf": rf, "__name__": "__console__"})
    equation = names["main"](tl=0.7, ν=0.2)
    loss_fn = pickle.loads(pickle.dumps(rf.PDELoss(equation, GRID, 0.01, backend=backend)))
    expected = Problem(lambda o, u: [0.7 * o.dx(u) - 0.2 * u], SHAPE, EXTENT)
    assert_agrees(loss_fn, expected.loss, *expected.pair(), device=device)


def test_equations_of_one_name_do_not_share_a_kernel(backend, device):
    for rate in (0.5, 2.0):

        def decay(o, u):
            return [-rate * u]  # noqa: B023

        assert_loss_agrees(Problem(decay, (8,), (1.0,), scheme="euler"), backend, device)


def test_constant_tendencies(every_backend, device):
    problem = Problem(lambda o, u, v, w: [0, 1.5, u], (8,), (1.0,), scheme="rk2")
    assert_loss_agrees(problem, every_backend, device)


def test_the_generated_source_can_be_printed(backend, device):
    loss_fn = rf.PDELoss(brusselator(du=0.1, dv=0.2), GRID, 0.01, backend=backend)
    state = noise(1, 2, *SHAPE).to(device)
    assert {"cpp": 'extern "C"', "triton": "triton.jit"}[backend] in loss_fn.source(state, state)


def branches(u):
    if u > 0:
        return u
    return -u


def calls_torch(u):
    return torch.sin(u)


def calls_math(u):
    return math.exp(u)


def needs_a_third_axis(u):
    return rf.dz(u)


@pytest.mark.parametrize(
    ("function", "advice"),
    [
        (branches, "rf.where"),
        (calls_torch, r"rf\."),
        (calls_math, r"rf\."),
        (needs_a_third_axis, "dz"),
    ],
)
def test_tracing_errors_point_at_the_users_line(function, advice):
    state = noise(1, 1, *SHAPE)
    with pytest.raises((TypeError, ValueError), match=advice) as caught:
        rf.PDELoss(rf.equation(function), GRID, 0.01, backend="torch")(state, state)
    report = "".join(traceback.format_exception(caught.value))
    assert f'{__file__}", line {function.__code__.co_firstlineno + 1}' in report
