"""Waves leave through "outflow", and come in through `rf.Incoming`."""

import numpy as np
import pytest
import torch
from problems import SHAPE, TERRAIN, assert_close, noise, outcome

import rplpo_fast as rf

EQUATIONS, dx, dy = rf.equations, rf.dx, rf.dy


@rf.equation
def membrane(height, rate, *, c=1.0):
    return rate, c**2 * rf.laplacian(height)


@rf.equation
def layers(height, rate, *, stiffness=1.0):
    return rate, rf.diffusion(stiffness, height)


@rf.equation
def light(e, hx, hy):
    return dx(hy) - dy(hx), -dy(e), dx(e)


@rf.equation(vectors=[("u", "v")])
def sound(u, v, p, *, density=2.0, stiffness=2.0):
    return -dx(p) / density, -dy(p) / density, -stiffness * (dx(u) + dy(v))


@rf.equation(vectors=[("u", "v")])
def velocities(h, u, v, *, bed=0.0):
    rates = [-u * dx(w) - v * dy(w) - slope(h + bed) for w, slope in [(u, dx), (v, dy)]]
    return -dx(h * u) - dy(h * v), *rates


@rf.equation(vectors=[("p", "q")])
def discharges(h, p, q, *, bed=0.0):
    return (
        -dx(p) - dy(q),
        -dx(p**2 / h + h**2 / 2) - dy(p * q / h) - h * dx(bed),
        -dx(p * q / h) - dy(q**2 / h + h**2 / 2) - h * dy(bed),
    )


# Each with waves of speed 1: its equation, its state at rest, and the height's field.
WAVES = {
    "wave": (EQUATIONS.wave(c=1.0), (0, 0), 0),
    "shallow": (EQUATIONS.shallow_water(g=1.0), (1, 0, 0), 0),
    "linear": (EQUATIONS.linear_shallow_water(g=1.0, depth=1.0), (0, 0, 0), 2),
    "rplpo": (EQUATIONS.rplpo_shallow_water(g=1.0, nu=0.0), (0, 0, 1), 2),
    "viscous": (EQUATIONS.nonlinear_shallow_water(g=1.0, nu=0.01), (0, 0, 1), 2),
    "membrane": (membrane, (0, 0), 0),
    "layers": (layers, (0, 0), 0),
    "light": (light, (0, 0, 0), 0),
    "sound": (sound, (0, 0, 0), 2),
    "velocities": (velocities, (1, 0, 0), 0),
    "discharges": (discharges, (1, 0, 0), 0),
}


@pytest.mark.parametrize(
    ("name", "order", "points"),
    [
        *((name, 4, "cells") for name in WAVES),
        ("shallow", 2, "cells"),
        ("shallow", 6, "nodes"),
        ("wave", 2, "nodes"),
    ],
)
def test_under_two_percent_of_a_pulse_comes_back(name, order, points):
    equation, rest, field = WAVES[name]
    grid = rf.Grid((40, 7), (40.0, 70.0), {"x": "outflow", "y": "periodic"}, points=points)
    x = grid.coordinates()[0][:, None].expand(40, 7)
    start = torch.stack([level + 0 * x for level in rest])
    start[field] += 0.01 * torch.exp(-((x - 20) ** 2) / 32)
    solver = rf.Solver(equation, grid, 40.0, order=order, substeps=36, backend="torch")
    (end,) = solver(start[None])
    assert (end[field] - rest[field]).abs().max() < 0.02 * 0.01 / 2  # it splits in two


@pytest.mark.parametrize("points", ["cells", "nodes"])
@pytest.mark.parametrize("name", ["wave", "shallow_water", "own"])
def test_a_wave_comes_in_and_its_echo_leaves(name, points):
    def height(t):
        return 1e-4 * np.exp(-((t - 16) ** 2) / 32)

    times, water = np.linspace(0, 90, 361), name != "wave"
    incoming = rf.Incoming(rf.Series(times, height(times)), still=1.0)
    grid = rf.Grid(24, 24.0, {"x": (incoming, "wall")}, points=points)
    equation = EQUATIONS.shallow_water(g=1.0) if water else EQUATIONS.wave(c=1.0)
    if name == "own":
        equation = rf.equation(lambda h, u: (-dx(h * u), -u * dx(u) - dx(h)), vectors=[("u",)])
    start = torch.zeros(1, 2, 24, dtype=torch.float64) + torch.tensor([[1.0 * water], [0]])
    frames = rf.Solver(equation, grid, 15.0, substeps=15, backend="torch").rollout(start, 6)
    t, x = 15 * np.arange(7)[:, None], grid.coordinates()[0].numpy()
    exact = torch.tensor(height(t - x) + height(t - 48 + x))
    assert ((frames[0, :, 0] - 1 if water else frames[0, :, 1]) - exact).abs().max() < 0.02 * 1e-4


def fastest_growth(equation, boundary, rest, order=4, points="cells"):
    """Of any small disturbance, in the time that a wave takes to cross a cell."""
    grid = rf.Grid(rest.shape[1:], rest.shape[1:], boundary, points=points)
    solver = rf.Solver(equation, grid, 1.0, order=order, backend="torch")
    spikes = 1e-7 * torch.eye(rest.numel(), dtype=torch.float64).view(-1, *rest.shape)
    jacobian = (solver.tendency(rest + spikes) - solver.tendency(rest - spikes)) / 2e-7
    return torch.linalg.eigvals(jacobian.flatten(1)).real.max()


X, Y = torch.meshgrid(*(torch.linspace(0, 1, n).double() for n in (9, 8)), indexing="ij")
BASINS = {
    "sea": "outflow",
    "coast": {"x": ("outflow", "wall"), "y": "outflow"},
    "harbour": {"x": ("outflow", "wall"), "y": "wall"},
    "bay": {"x": ("outflow", "wall"), "y": ("outflow", "wall")},
    "driven": {"x": (rf.Incoming(0, still=1), "wall"), "y": "wall"},
}


@pytest.mark.parametrize(
    ("basin", "order", "points"),
    [
        *((basin, 4, "cells") for basin in BASINS),
        ("harbour", 2, "cells"),
        ("sea", 6, "cells"),
        ("driven", 4, "nodes"),
    ],
)
def test_nothing_grows_over_a_slope(basin, order, points):
    bed = 0.5 * X + 0.1 * Y
    equation, rest = EQUATIONS.shallow_water(g=1.0, bed=bed), torch.stack([1 - bed, 0 * X, 0 * X])
    assert fastest_growth(equation, BASINS[basin], rest, order, points) < 1e-6


@pytest.mark.parametrize("basin", ["sea", "harbour"])
@pytest.mark.parametrize("name", ["rplpo", "velocities", "discharges"])
def test_nothing_grows_over_a_slope_in_other_variables(name, basin):
    (equation, _, field), bed = WAVES[name], 0.5 * X + 0.1 * Y
    equation = equation(bottom=-bed) if name == "rplpo" else equation(bed=bed)
    rest = torch.stack([1 - bed if f == field else 0 * X for f in range(3)])
    assert fastest_growth(equation, BASINS[basin], rest) < 1e-6


@pytest.mark.parametrize("basin", ["sea", "harbour"])
def test_nothing_grows_with_rotation(basin):
    equation = EQUATIONS.linear_shallow_water(g=1.0, depth=1.0, f=0.1)
    assert fastest_growth(equation, BASINS[basin], torch.zeros(3, *X.shape).double()) < 1e-6


@pytest.mark.parametrize("current", [(0.3, 0.2), (1.5, 0)])
@pytest.mark.parametrize("across", ["outflow", "periodic"])
@pytest.mark.parametrize("name", ["shallow", "velocities"])
def test_nothing_grows_in_a_current(name, current, across):
    rest = torch.stack([value + 0 * X for value in (1, *current)])
    boundary = {"x": "outflow", "y": across}
    assert fastest_growth(WAVES[name][0], boundary, rest) < 1e-6


def test_the_waves_found_in_an_equation_are_those_that_the_built_in_one_notes():
    @rf.equation(vectors=[("p", "q")], positive=["h"])
    def retyped(h, p, q, *, bed):
        rates = [-dx(w * p / h) - dy(w * q / h) - h * d(h + bed) for w, d in [(p, dx), (q, dy)]]
        return -dx(p) - dy(q), *rates

    grid, state = rf.Grid(SHAPE, 5.0, BASINS["bay"]), noise(2, 3, *SHAPE)
    state[:, 0] += 1
    found, noted = (
        rf.Solver(equation(bed=TERRAIN), grid, 0.01, backend="torch").tendency(state)
        for equation in (retyped, EQUATIONS.shallow_water(g=1.0))
    )
    torch.testing.assert_close(found, noted)


@pytest.mark.parametrize("equation", [membrane(c=0.0), sound(stiffness=0.0)], ids=str)
def test_where_no_wave_travels_the_edge_cell_is_repeated(equation, backend, device):
    state = noise(1, len(equation.fields), *SHAPE).to(device).requires_grad_()
    padded = torch.nn.functional.pad(state, (2, 2, 2, 2), "replicate")
    opened, larger = (
        rf.Solver(equation, rf.Grid(x.shape[2:], x.shape[2:], rule), 1.0, backend=backend)
        .to(device)
        .tendency(x)
        for x, rule in [(state, "outflow"), (padded, "periodic")]
    )
    torch.testing.assert_close(opened, larger[..., 2:-2, 2:-2])
    assert torch.autograd.grad(opened.square().sum(), state)[0].isfinite().all()


def chemotaxis(n, c):
    return rf.dxx(n) - dx(n * dx(c)), -n


def river(h, q):
    (x,) = rf.coordinates()
    return -dx(q), -dx(q**2 / h) - h * dx(h - 0.01 * x) - 0.04 * q * abs(q) / h**2


def lake(h, q):
    (x,) = rf.coordinates()
    return -dx(q), -dx(q**2 / h) - h * dx(h - 0.01 * x)


@pytest.mark.parametrize(
    ("function", "first", "second"),
    [(chemotaxis, lambda x: 1, 0.0), (river, lambda x: 1, 0.5), (lake, lambda x: 1 + 0.01 * x, 0)],
)
def test_what_is_steady_stays_so_at_an_open_side(function, first, second):
    grid = rf.Grid(12, 12.0, "outflow")
    (x,) = grid.coordinates()
    state = torch.stack([first(x) + 0 * x, second + 0 * x])[None]
    end = rf.Solver(rf.equation(function), grid, 5.0, backend="torch")(state)
    torch.testing.assert_close(end[:, 0], state[:, 0])


def test_nothing_grows_where_the_speed_varies():
    stiffness = torch.linspace(1, 2, 24).double()[None]
    nested = rf.equation(lambda u, v, *, stiffness: (v, dx(stiffness * dx(u))))
    for equation in layers, nested:
        assert (
            fastest_growth(equation(stiffness=stiffness), "outflow", torch.zeros(2, 24).double())
            < 1e-6
        )


def tidal(equation, depth):
    return dict.fromkeys(equation.fields, "outflow") | {"h": rf.Dirichlet(depth)}


def error_of_a_tide(cells, frequency, periods, high=False, **options):
    """The largest, as a share of the tide, in a channel with a wall at its far end."""
    mouth = {"h": rf.Dirichlet(lambda t, x: 1 + 1e-6 * rf.cos(frequency * t)), "qx": "outflow"}
    grid = rf.Grid(cells, 1.0, {"x": ("wall", mouth) if high else (mouth, "wall")})
    (x,) = grid.coordinates()
    profile = torch.cos(frequency * (x if high else 1 - x)) / np.cos(frequency)
    solver = rf.Solver(EQUATIONS.shallow_water(g=1.0), grid, np.pi / 4 / frequency, **options)
    frames = solver.rollout(torch.stack([1 + 1e-6 * profile, 0 * x])[None], 8 * periods)[0, 1:, 0]
    exact = profile * torch.cos(np.pi / 4 * torch.arange(1, 9).double())[:, None]
    return ((frames.view(periods, 8, cells) - 1) / 1e-6 - exact).abs().max()


@pytest.mark.parametrize(
    ("order", "high", "most"), [(2, False, 1e-2), (4, True, 1e-3), (6, False, 1e-3)]
)
def test_a_tide_converges(order, high, most):
    coarse, fine = (
        error_of_a_tide(cells, 2.0, 1, high, order=order, backend="torch") for cells in (20, 40)
    )
    assert fine < most and fine < coarse / 3.5


def test_a_tide_at_the_period_of_the_grids_ripple_stays_accurate():
    """At order 4 a ripple travels at 5/3 of the waves' speed."""
    assert error_of_a_tide(40, 5 / 3 * np.pi / 2, 40) < 2e-3


@pytest.mark.parametrize("order", [2, 4, 6])
@pytest.mark.parametrize("name", ["shallow", "velocities"])
def test_nothing_grows_under_a_held_level(name, order):
    equation, bed = WAVES[name][0], 0.5 * X + 0.1 * Y
    mouth = tidal(equation, 1 - bed[0] + (order > 2) * (bed[1] - bed[0]) / 2)
    basin, rest = {"x": (mouth, "wall"), "y": "wall"}, torch.stack([1 - bed, 0 * X, 0 * X])
    assert fastest_growth(equation(bed=bed), basin, rest, order) < 1e-6
    river = {"x": ("outflow", tidal(equation, 1.0)), "y": "wall"}
    assert (
        fastest_growth(equation, river, torch.stack([1 + 0 * X, 0.3 + 0 * X, 0 * X]), order) < 1e-6
    )


@pytest.mark.parametrize("order", [2, 4, 6])
@pytest.mark.parametrize("current", [0.05, 0.8])
def test_nothing_grows_where_a_current_enters_under_a_held_level(current, order):
    channel = {"x": ({"h": rf.Dirichlet(1), "qx": "outflow"}, "outflow")}
    state = torch.tensor([[1.0], [current]], dtype=torch.float64).expand(2, 24)
    assert fastest_growth(EQUATIONS.shallow_water(g=1.0), channel, state, order) < 1e-6


def test_a_tide_at_rest_over_a_slope_drives_nothing():
    side = {"h": rf.Dirichlet(1.0), "qx": "outflow", "qy": "outflow"}
    grid = rf.Grid((9, 8), 1.0, {"x": (side, "wall"), "y": "wall"})
    bed = 0.5 * grid.coordinates()[0][:, None].expand(9, 8)
    solver = rf.Solver(EQUATIONS.shallow_water(bed=bed), grid, 0.01, backend="torch")
    assert solver.tendency(torch.stack([1 - bed, 0 * bed, 0 * bed])[None]).abs().max() < 1e-12


@pytest.mark.parametrize("name", ["shallow_water", "velocities", "wave", "tide"])
def test_fused_open_edges_and_their_gradients(name, backend, device):
    def loss(before, after, height, terrain, backend=backend):
        record = rf.Series([0, 0.004, 1], height)
        water = velocities if name == "velocities" else EQUATIONS.shallow_water
        equation = EQUATIONS.wave(c=1 + terrain) if name == "wave" else water(bed=terrain)
        boundary = {"x": (rf.Incoming(record, still=1.0), "wall"), "y": ("wall", "outflow")}
        if name == "tide":
            boundary["x"] = tidal(equation, rf.Series([0, 0.004, 1], 1 + height)), "wall"
        grid = rf.Grid(SHAPE, 5.0, boundary)
        return rf.PDELoss(equation, grid, 0.01, scheme="rk2", substeps=1, backend=backend)(
            before, after
        )

    pair = noise(2, 2, 2 if name == "wave" else 3, *SHAPE)
    pair[:, :, 0] += 1
    inputs = *pair, noise(3, SHAPE[1]), TERRAIN
    expected = outcome(lambda *x: loss(*x, backend="torch"), *inputs)
    assert expected[0] < 1  # though the depths are rough, no ghost cell is dry
    assert_close(outcome(loss, *inputs, device=device), expected)


@pytest.mark.parametrize("name", ["shallow", "rplpo", "velocities", "discharges"])
def test_incoming_needs_the_still_level_of_a_whole_depth(name):
    with pytest.raises(ValueError, match="still surface"):
        rf.Solver(WAVES[name][0], rf.Grid(SHAPE, 1.0, rf.Incoming(0.1)), 0.01)
