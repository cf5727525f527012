"""Boundaries, series, nodes and every kind of term come back from a file as they went in."""

import json
import random

import h5py
import pytest
import torch

import rplpo_fast as rf
from rplpo_fast.data.description import solver_changes
from rplpo_fast.equations import BUILT_IN

SHAPE, T0 = (9, 8), 1e9


@rf.equation
def mixing(u, v, *, nu, rain):
    x, _ = rf.coordinates()
    spread = rf.divergence(nu * rf.dx(v), nu * rf.dy(v) + 0.1 * u)
    upwind = (rf.shift(u, x=1) - u) / rf.spacing()[0]
    return rf.diffusion(nu, u) + rain - rf.mean(u) + upwind, spread + x * rf.sin(rf.time() - T0)


def series(*shape):
    return rf.Series(T0 + torch.tensor([0, 0.013, 1], dtype=torch.float64), torch.rand(3, *shape))


def random_rule(draw, side):
    def value():
        kinds = [draw.random(), torch.rand(side), series(), series(side)]
        return draw.choice([*kinds, lambda t, x, y: rf.tanh(t - T0) * x + y])

    def condition(given):
        return draw.choice([rf.Dirichlet(given), rf.Neumann(given), rf.Robin(2.0, 0.5, given)])

    by_field = {"u": condition(value()), "v": draw.choice(["wall", "outflow"])}
    return draw.choice(["wall", condition(value()), condition({"v": value()}), by_field])


def stored(solver, folder):
    states = torch.zeros(1, 2, len(solver.fields), *solver.grid.shape)
    rf.Dataset(solver, {"train": {"states": states}}).save(folder / "data.h5")
    return rf.Dataset.load(folder / "data.h5").solver


def step(solver, state, **given):
    options = solver.options | {"backend": "torch"}
    return rf.Solver(solver.equation, solver.grid, solver.dt, **options)(state, **given)


@pytest.mark.parametrize("seed", range(8))
def test_any_boundary_steps_as_before(seed, tmp_path):
    draw = random.Random(seed)
    sides = {
        a: [random_rule(draw, n) for _ in "lh"] for a, n in zip("xy", SHAPE[::-1], strict=True)
    }
    grid = rf.Grid(SHAPE, (2.0, 1.0), sides, (3.0, -1.0), draw.choice(["cells", "nodes"]))
    equation = mixing(nu=0.1 * torch.rand(SHAPE), rain=series(*draw.choice([(), SHAPE])))
    solver, state = rf.Solver(equation, grid, 0.01, substeps=2), torch.rand(2, 2, *SHAPE)
    loaded = stored(solver, tmp_path)
    assert loaded.grid == solver.grid and loaded.driven and not list(solver_changes(solver, loaded))
    assert torch.equal(step(loaded, state, t0=T0 + 0.01), step(solver, state, t0=T0 + 0.01))


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_built_in_equation_with_a_term_added_steps_as_before(name, tmp_path):
    given = BUILT_IN[name]
    ndim = 1 if name == "kdv" else 2
    unset = dict.fromkeys(set(given.coefficient_names) - set(given.coefficients), 0.1)
    more = rf.Equation(lambda u: -u, fields=given.fields[:1])
    opens = name in ("flood", "shallow_water", "wave")
    boundary = {"x": (rf.Incoming(series(), 2.0), "outflow"), "y": "wall"} if opens else "periodic"
    solver = rf.Solver(
        given(**unset) + more, rf.Grid(SHAPE[:ndim], 8.0, boundary), 1e-3, substeps=1
    )
    state, loaded = (
        2 + 0.1 * torch.rand(1, len(solver.fields), *SHAPE[:ndim]),
        stored(solver, tmp_path),
    )
    state[:, -1] += 9 * (name == "euler")
    assert loaded.grid == solver.grid and loaded.scheme == solver.scheme
    torch.testing.assert_close(step(loaded, state, t0=T0), step(solver, state, t0=T0))


def test_spectral_options_are_stored(tmp_path):
    flow = rf.equation(lambda w: rf.dy(rf.inverse_laplacian(w)) * rf.dx(w) + 0.1 * rf.laplacian(w))
    options = {"order": "spectral", "scheme": "etdrk4", "dealias": 2 / 3}
    solver = rf.Solver(flow, rf.Grid(SHAPE, 6.0, "periodic"), 0.1, **options)
    loaded, state = stored(solver, tmp_path), torch.rand(1, 1, *SHAPE)
    assert loaded.options.items() >= options.items() and not loaded.driven
    assert torch.equal(step(loaded, state), step(solver, state))


def test_a_learned_value_that_two_sides_share_stays_one_parameter(tmp_path):
    inflow = rf.Series([0, 1], torch.nn.Parameter(torch.rand(2)))
    grid = rf.Grid(8, 1.0, {"x": (rf.Dirichlet(inflow), rf.Neumann(inflow))})
    (values,) = stored(rf.Solver(rf.equations.burgers(nu=0.1), grid, 0.1), tmp_path).parameters()
    assert torch.equal(values, inflow.values)


@pytest.mark.parametrize(
    "rule",
    [
        ["system", {"value": 0}],
        ["Dirichlet", {"value": ["tensor", "absent"]}],
        ["Dirichlet", {"value": ["function", {"nodes": [["abort()", [], None]], "roots": [0]}]}],
        ["Dirichlet", {"level": 0}],
        ["Dirichlet", {"value": ["function", {"nodes": [], "roots": [3]}]}],
    ],
)
def test_a_damaged_boundary_is_refused(rule, tmp_path):
    stored(rf.Solver(rf.equations.burgers(nu=0.1), rf.Grid(8, 1.0, "wall"), 0.1), tmp_path)
    with h5py.File(tmp_path / "data.h5", "r+") as file:
        description = json.loads(file.attrs["solver"])
        description["grid"]["boundary"][0][0] = rule
        file.attrs["solver"] = json.dumps(description)
    with pytest.raises(ValueError, match=r"damaged|unknown term"):
        rf.Dataset.load(tmp_path / "data.h5")


def test_sensors_and_their_interpolation_lie_on_the_nodes():
    from rplpo_fast.sensing.interpolation import spline

    grid = rf.Grid((5, 4), (2.0, 4.0), {"x": "wall", "y": "periodic"}, points="nodes")
    x, _ = torch.meshgrid(*grid.coordinates(), indexing="ij")
    gauges = rf.Sensors.at(grid, [[0.0, 0.0], [0.1, 1.0], [2.0, 3.0]])
    assert gauges(x[None])[0].tolist() == pytest.approx([0, 0.1, 2])
    lattice = rf.Sensors.regular(grid, 2)
    assert lattice.positions[:, 0].unique().tolist() == [0, 1, 2]
    torch.testing.assert_close(spline(lattice, lattice(x[None] ** 2))[0], x**2)
    assert not lattice.lie_on(rf.Grid(grid.shape, grid.extent, grid.boundary))


def test_start_times_keep_their_digits(tmp_path):
    solver = rf.Solver(rf.equations.burgers(nu=0.1), rf.Grid(8, 1.0, "wall"), 0.1)
    train = {"states": torch.zeros(2, 3, 1, 8), "t0": [T0 + 0.1, T0 + 7]}
    rf.Dataset(solver, {"train": train}).save(tmp_path / "data.h5")
    times = rf.Experiment().trial(rf.Dataset.load(tmp_path / "data.h5")).train.times
    assert (times[:, 1] - T0).tolist() == pytest.approx([0.2, 7.1], abs=1e-6)
