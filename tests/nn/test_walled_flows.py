"""Conservation, Poisson solves and incompressible flow between walls."""

import math

import numpy as np
import pytest
import torch
from problems import assert_close, noise, outcome

import rplpo_fast as rf

POINTS = ["cells", "nodes"]
# u on the cavity's vertical centreline at Re 100: Ghia, Ghia and Shin (1982), table I.
GHIA = {
    0.0547: -0.03717, 0.0625: -0.04192, 0.0703: -0.04775, 0.1016: -0.06434, 0.1719: -0.10150,
    0.2813: -0.15662, 0.4531: -0.21090, 0.5: -0.20581, 0.6172: -0.13641, 0.7344: 0.00332,
    0.8516: 0.23151, 0.9531: 0.68717, 0.9609: 0.73722, 0.9688: 0.78871, 0.9766: 0.84123,
}  # fmt: skip


def spread(grid):
    return torch.meshgrid(*grid.coordinates(), indexing="ij")


def total(u, grid):
    for _ in range(grid.ndim):
        u = torch.trapezoid(u) if grid.points == "nodes" else u.sum(-1)
    return u


@rf.equation
def fibrous(u, *, a):
    x, y = rf.coordinates()
    return rf.divergence(a * rf.dx(u) + 0.04 * rf.dy(u) - u**2 + y, 0.04 * rf.dx(u) + x * rf.dy(u))


@pytest.mark.parametrize("points", POINTS)
@pytest.mark.parametrize("order", [2, 4, 6])
@pytest.mark.parametrize("across", ["wall", "periodic"])
def test_divergence_conserves_any_flux(order, points, across):
    grid = rf.Grid((9, 11), 1.0, {"x": "wall", "y": across}, points=points)
    solver = rf.Solver(fibrous(a=0.3 + noise(9, 11)), grid, 0.01, order=order, backend="torch")
    rate = solver.tendency(noise(2, 1, 9, 11))
    rate = (
        torch.cat([rate, rate[..., :1]], -1) if (across, points) == ("periodic", "nodes") else rate
    )
    assert total(rate, grid).abs().max() < 1e-14 * rate.abs().sum()


def test_an_insulated_box_keeps_its_heat(backend, device):
    def rollout(state, a, backend=backend):
        options = {"scheme": "rk2", "substeps": 1, "backend": backend}
        return rf.Solver(fibrous(a=a), rf.Grid((9, 11), 1.0, "wall"), 1e-3, **options).rollout(
            state, 4
        )

    inputs = 1 + noise(2, 1, 9, 11), 0.3 + noise(9, 11)
    results = outcome(rollout, *inputs, device=device)
    assert_close(results, outcome(lambda *x: rollout(*x, backend="torch"), *inputs))
    heat = results[0].sum((2, 3, 4))
    assert_close(heat, heat[:, :1].expand_as(heat), 1e-14)


@pytest.mark.parametrize("points", POINTS)
@pytest.mark.parametrize(
    ("sides", "along_x", "waves"),
    [
        ("wall", torch.cos, 1),
        (rf.Dirichlet(0), torch.sin, 2),
        ((rf.Dirichlet(0), "wall"), torch.sin, 1.5),
        ((rf.Neumann(0), rf.Dirichlet(0)), torch.cos, 0.5),
        ("periodic", torch.sin, 2),
    ],
)
def test_the_inverse_laplacian_of_a_standing_wave(sides, along_x, waves, points):
    grid = rf.Grid((30, 21), (1.0, 2.0), {"x": sides, "y": "wall"}, points=points)
    x, y = spread(grid)
    source = (along_x(math.pi * waves * x) * torch.cos(math.pi * y))[None, None]
    solver = rf.Solver(rf.equation(lambda w: rf.inverse_laplacian(w)), grid, 1.0, backend="torch")
    assert_close(solver.tendency(source), -source / (math.pi**2 * (1 + waves**2)), 1e-4)


@rf.equation(vectors=[("u", "v")], incompressible=True)
def convection(u, v, heat, *, buoyancy):
    def carried(w):
        return 0.05 * rf.laplacian(w) - rf.divergence(u * w, v * w)

    return carried(u), carried(v) + buoyancy * heat, carried(heat)


@pytest.mark.parametrize("points", POINTS)
def test_convection_starts_at_the_critical_rayleigh_number(points):
    """Between slippery plates, a roll √2 wide starts to grow at 27 π⁴ / 4."""
    plates = rf.Dirichlet({"heat": 0})
    grid = rf.Grid((12, 12), (math.sqrt(2), 1.0), {"x": "wall", "y": plates}, points=points)
    heated = convection + rf.equation(lambda v, heat: (0, v))  # a mean gradient of -1
    critical, (x, y) = 27 * math.pi**4 / 4 * 0.05**2, spread(grid)
    solver = rf.Solver(heated, grid, 3.0, substeps=80, backend="torch")
    start = 1e-6 * torch.stack([0 * x, 0 * x, (math.pi * x / 2**0.5).cos() * (math.pi * y).sin()])
    buoyancy = critical * torch.tensor([0.98, 1.02], dtype=torch.float64)
    frames = solver.rollout(start.expand(2, -1, -1, -1), 2, buoyancy=buoyancy)
    below, above = frames[:, 2].flatten(1).norm(dim=1) / frames[:, 1].flatten(1).norm(dim=1)
    assert below < 1 < above


def test_fused_convection_keeps_its_tracer_and_has_gradients(backend, device):
    def step(state, lid, buoyancy, backend=backend):
        top = {"u": rf.Dirichlet(lid), "v": rf.Dirichlet(0)}
        grid = rf.Grid((8, 6), 1.0, {"x": "wall", "y": (rf.Dirichlet({"u": 0, "v": 0}), top)})
        solver = rf.Solver(convection, grid, 0.01, scheme="rk2", substeps=1, backend=backend)
        return solver(state, buoyancy=buoyancy)

    inputs = noise(2, 3, 8, 6), noise(8), 1 + noise()
    results = outcome(step, *inputs, device=device)
    assert_close(results, outcome(lambda *x: step(*x, backend="torch"), *inputs))
    assert_close(results[0][:, 2].sum((1, 2)), inputs[0][:, 2].sum((1, 2)))


@pytest.mark.parametrize(("points", "size"), [("cells", 32), ("nodes", 33)])
def test_the_lid_driven_cavity_has_ghias_centreline(points, size):
    still, lid = rf.Dirichlet(0), rf.Dirichlet({"u": 1, "v": 0})
    grid = rf.Grid((size, size), 1.0, {"x": still, "y": (still, lid)}, points=points)
    solver = rf.Solver(rf.equations.navier_stokes(nu=0.01), grid, 1.0, substeps=60)
    u = solver.rollout(torch.zeros(1, 2, size, size), 20)[0, -1, 0]
    centreline = (u[size // 2] + u[(size - 1) // 2]) / 2
    ours = np.interp(list(GHIA), grid.coordinates()[1], centreline)
    assert np.abs(ours - list(GHIA.values())).max() < 0.02


def test_an_inflow_becomes_poiseuille_flow_but_cannot_start_from_rest():
    boundary = {"x": (rf.Dirichlet({"u": 1, "v": 0}), "outflow"), "y": rf.Dirichlet(0)}
    grid, state = rf.Grid((12, 12), (3.0, 1.0), boundary), torch.zeros(1, 2, 12, 12).double()
    solver = rf.Solver(rf.equations.navier_stokes(nu=0.1), grid, 1.0, substeps=40, backend="torch")
    with pytest.raises(ValueError, match="u flows through a side of x, but the state is at rest"):
        solver(state)
    state[:, 0], y = 1, grid.coordinates()[1]
    assert_close(solver(state)[0, 0, -3], 6 * y * (1 - y), 0.01)
