"""`rf.conservation_law` and its vocabulary, `euler` and `shock_burgers`."""

import finite_volumes
import numpy as np
import pytest
import torch
from exact_flows import shock_tube
from hypothesis import given, settings
from hypothesis import strategies as st
from problems import assert_close
from scipy.optimize import newton
from test_flood import batch, error, rate

import rplpo_fast as rf

RECONSTRUCTIONS = ["upwind", "muscl", "weno5"]


def burgers(reconstruction):
    return rf.equation(
        lambda u: rf.conservation_law(lambda axis, v: v**2 / 2, u, reconstruction=reconstruction)
    )


def gas(density, velocity, pressure):
    return batch(density, density * velocity, pressure / 0.4 + density * velocity**2 / 2)


def test_shift_spacing_and_sign():
    words = rf.equation(lambda u: rf.sign(u) * rf.shift(u, x=1, y=-2) / rf.spacing()[1])
    u = torch.randn(2, 1, 5, 8, dtype=torch.float64).round()
    solver = rf.Solver(words, rf.Grid((5, 8), (1.0, 2.0), "periodic"), 1.0, backend="torch")
    assert_close(solver.tendency(u), u.sign() * u.roll((-1, 2), (2, 3)) / 0.25)


@pytest.mark.parametrize(
    ("reconstruction", "order"), [("upwind", 0.9), ("muscl", 1.9), ("weno5", 4.8)]
)
def test_the_order_on_smooth_data(reconstruction, order):
    errors = []
    for n in (64, 128):
        grid = rf.Grid(n, 2 * np.pi, "periodic")
        x = grid.coordinates()[0].numpy()
        exact = newton(lambda u, x=x: u - 0.3 - np.sin(x - 0.3 * u), 0.3 + np.sin(x), tol=1e-14)
        options = {"scheme": "rk5", "substeps": 12, "backend": "torch"}
        end = rf.Solver(burgers(reconstruction), grid, 0.3, **options)(batch(0.3 + np.sin(x)))
        errors.append(error(end[0, 0], exact))
    assert rate(errors) > order


@pytest.mark.parametrize("reconstruction", RECONSTRUCTIONS)
def test_a_shock_enters_at_a_held_side_and_leaves_through_an_outflow(reconstruction):
    grid = rf.Grid(50, 1.0, {"x": (rf.Dirichlet(1.0), "outflow")})
    solver = rf.Solver(burgers(reconstruction), grid, 1.0, backend="torch")
    frames = solver.rollout(torch.zeros(1, 1, 50, dtype=torch.float64), 3)[0, :, 0]
    assert error(frames[1], 1.0 * (np.arange(50) < 25)) < 0.08
    assert frames.min() > -1e-3 and frames.max() < 1 + 1e-3
    assert (frames[3] - 1).abs().max() < 1e-4


@pytest.mark.parametrize("points", ["cells", "nodes"])
@pytest.mark.parametrize("reconstruction", RECONSTRUCTIONS)
def test_nothing_passes_a_wall(reconstruction, points):
    grid = rf.Grid((12, 9), 1.0, "wall", points=points)
    solver = rf.Solver(burgers(reconstruction), grid, 0.05, backend="torch")
    start = torch.rand(1, 1, 12, 9, dtype=torch.float64)
    change = solver(start) - start
    total = change.sum() if points == "cells" else torch.trapezoid(torch.trapezoid(change))
    assert abs(total) < 1e-13 < 0.1 < change.abs().max()


def test_a_system_is_reflected_by_a_wall():
    @rf.equation(vectors=[("u",)])
    def sound(p, u, *, c):
        return rf.conservation_law(lambda _, p, u: (c**2 * u, p), p, u, speed=lambda *_: c)

    grid = rf.Grid(100, 1.0, "wall")
    x = grid.coordinates()[0].numpy()
    pulse = np.exp(-(((x - 0.5) / 0.12) ** 2))
    solver = rf.Solver(sound(c=2.0), grid, 0.5, backend="torch")
    assert solver.scheme == "ssprk3"
    assert error(solver(batch(2 * pulse, pulse))[0], np.stack([2 * pulse, -pulse])) < 0.05


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 2**16), st.floats(1e-3, 0.3), st.floats(-1, 1))
def test_shock_burgers_conserves_and_makes_no_new_extrema(seed, dt, mean):
    torch.manual_seed(seed)
    start = mean + torch.randn(1, 1, 64, dtype=torch.float64)
    solver = rf.Solver(rf.equations.shock_burgers, rf.Grid(64, 1.0, "periodic"), dt)
    u = solver.rollout(start, 3)[0, :, 0]
    variation = (u - u.roll(1, 1)).abs().sum(1)
    assert variation.diff().max() < 1e-12 and u.mean(1).diff().abs().max() < 1e-14
    assert u.amax(1).diff().max() < 1e-14 and u.amin(1).diff().min() > -1e-14


def test_the_declared_speed_sets_the_substeps():
    solver = rf.Solver(rf.equations.shock_burgers, rf.Grid(64, 1.0, "periodic"), 0.1)
    start = torch.where(torch.arange(64) < 32, 1.0, -0.5).double()[None, None]
    assert solver.stable_substeps(start) == 13  # a Courant number of 1/2


def test_a_viscous_shock_has_taylors_profile():
    grid = rf.Grid(100, 2.0, "outflow", origin=-1.0)
    x = grid.coordinates()[0].numpy()
    solver = rf.Solver(rf.equations.shock_burgers(nu=0.05), grid, 0.2, backend="torch")
    end = solver(batch(0.5 - np.tanh(10 * x)))
    assert error(end[0, 0], 0.5 - np.tanh(10 * (x - 0.1))) < 1e-3


def test_sods_tube_converges_without_new_extrema():
    errors = []
    for n in (100, 400):
        grid = rf.Grid(n, 1.0, "outflow", origin=-0.5)
        x = grid.coordinates()[0].numpy()
        start = gas(*shock_tube(x, 1e-9))
        density = rf.Solver(rf.equations.euler, grid, 0.02).rollout(start, 10)[0, :, 0]
        errors.append(error(density[-1], shock_tube(x, 0.2)[0]))
        assert density.min() >= 0.125 and density.max() <= 1
        assert density[-1].diff().abs().sum() < 1.03 * 0.875
    assert errors[1] < 0.003 and errors[0] / errors[1] > 4**0.8


def test_a_blast_and_a_near_vacuum_keep_density_and_pressure_positive():
    grid = rf.Grid(400, 1.0, "outflow", origin=-0.5)
    x = grid.coordinates()[0].numpy()
    blast = shock_tube(x, 1e-12, (1, 1000), (1, 0.01))
    for start, dt in ((gas(*blast), 0.012), (gas(1 + 0 * x, 3 * np.sign(x), 0.4), 0.1)):
        rho, m, energy = rf.Solver(rf.equations.euler, grid, dt)(start)[0]
        assert rho.min() > 0 and (energy - m**2 / (2 * rho)).min() > 0
        if dt < 0.1:
            assert error(rho, shock_tube(x, dt, (1, 1000), (1, 0.01))[0]) < 0.06


@pytest.mark.parametrize("name", ["euler", "weno5"])
def test_the_loss_and_its_gradient_are_the_references(name, device, every_backend):
    grid = rf.Grid((19, 12), (1.0, 0.8), "wall" if name == "euler" else "periodic")
    equation, tendency, step = {
        "euler": (rf.equations.euler, finite_volumes.euler, finite_volumes.ssprk2),
        "weno5": (burgers("weno5"), finite_volumes.weno_burgers, finite_volumes.ssprk3),
    }[name]
    offsets = torch.tensor([1.0, 0, 0, 3] if name == "euler" else [0.0])[:, None, None]
    before = torch.rand(2, len(offsets), 19, 12, dtype=torch.float64) - 0.5 + offsets
    before = before.to(device).requires_grad_()
    after = torch.rand_like(before)
    loss = rf.PDELoss(equation, grid, 0.004, substeps=1, backend=every_backend)(before, after)
    end = step(lambda u: tendency(u, grid.spacing, grid.boundary[0][0]), before, 0.004)
    expected = (after - end).square().mean()
    assert_close(loss, expected)
    assert_close(*(torch.autograd.grad(x, before)[0] for x in (loss, expected)), 1e-8)


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        (lambda u, v: rf.conservation_law(lambda a, u, v: (v, u), u, v), "speed="),
        (lambda u, v: rf.conservation_law(lambda a, u, v: v, u, v, speed=lambda *_: 1), "each of"),
        (lambda u, v: rf.conservation_law(lambda a, u: u, u, reconstruction="eno"), "one of"),
        (lambda u, v: (rf.shift(u, y=1), v), "1-D"),
        (lambda u, v: (rf.shift(u, x=0.5), v), "whole cells"),
    ],
)
def test_mistakes_are_named(terms, message):
    with pytest.raises(rf.TracingError, match=message):
        rf.Solver(rf.equation(terms), rf.Grid(8, 1.0, "wall"), 0.1)
