"""Boundaries against results that this package did not make. py-pde is optional."""

import numpy as np
import pytest
import torch

import rplpo_fast as rf

# u on the cavity's vertical centreline at Re 100: Ghia, Ghia and Shin (1982), table I.
GHIA = {
    0.0547: -0.03717, 0.0625: -0.04192, 0.0703: -0.04775, 0.1016: -0.06434, 0.1719: -0.10150,
    0.2813: -0.15662, 0.4531: -0.21090, 0.5: -0.20581, 0.6172: -0.13641, 0.7344: 0.00332,
    0.8516: 0.23151, 0.9531: 0.68717, 0.9609: 0.73722, 0.9688: 0.78871, 0.9766: 0.84123,
}  # fmt: skip


@pytest.mark.parametrize(("points", "size"), [("cells", 32), ("cells", 64), ("nodes", 65)])
def test_cavity(record, points, size):
    still, lid = rf.Dirichlet(0), rf.Dirichlet({"u": 1, "v": 0})
    grid = rf.Grid((size, size), 1.0, {"x": still, "y": (still, lid)}, points=points)
    solver = rf.Solver(rf.equations.navier_stokes(nu=0.01), grid, 1.0)
    u = solver.rollout(torch.zeros(1, 2, size, size), 25)[0, -1, 0]
    ours = np.interp(list(GHIA), grid.coordinates()[1], (u[size // 2] + u[(size - 1) // 2]) / 2)
    record("off Ghia's, % of the lid", 100 * np.abs(ours - list(GHIA.values())).max(), at_most=2)


@pytest.mark.parametrize("order", [2, 4, 6])
@pytest.mark.parametrize("shape", ["plane", "round"])
@pytest.mark.parametrize("name", ["wave", "shallow_water"])
def test_echo(record, name, shape, order):
    """A hump with a deviation of 4 cells, against the same in a box that is too large to answer."""

    def heights(cells, boundary):
        sizes = (cells, cells if shape == "round" else 8)
        across = boundary if shape == "round" else "periodic"
        grid = rf.Grid(sizes, sizes, {"x": boundary, "y": across}, origin=-cells / 2)
        x, y = torch.meshgrid(*grid.coordinates(), indexing="ij")
        hump = 1e-3 * torch.exp(-(x**2 + y**2 * (shape == "round")) / 32)
        equation, state = rf.equations.wave(c=1.0), [hump, 0 * x]
        if name == "shallow_water":
            equation, state = rf.equations.shallow_water(g=1.0), [1 + hump, 0 * x, 0 * x]
        solver = rf.Solver(equation, grid, 2.0, order=order, substeps=3)
        return solver.rollout(torch.stack(state)[None], 60)[0, :, 0] / 1e-3

    far = heights(256, "wall")[:, 96:160]
    echo = heights(64, "outflow") - (far[:, :, 96:160] if shape == "round" else far)
    height = 1 if shape == "round" else 0.5  # a plane hump splits in two
    record("echo, % of the pulse", 100 * echo.abs().max().item() / height, at_most=2)


SIDES = {  # here, and in py-pde
    "robin": (
        {"x": rf.Robin(3, 1, 0.5), "y": (rf.Neumann(0.4), rf.Dirichlet(1))},
        {
            "x": {"type": "mixed", "value": 3, "const": 0.5},
            "y-": {"derivative": 0.4},
            "y+": {"value": 1},
        },
    ),
    "moving": (
        {
            "x": (rf.Dirichlet(lambda t, x, y: rf.sin(5 * t + y)), "wall"),
            "y": rf.Robin(2, 1, lambda t, x, y: x * rf.cos(3 * t)),
        },
        {
            "x-": {"value_expression": "sin(5 * t + y)"},
            "x+": {"derivative": 0},
            "y": {"type": "mixed_expression", "value": "2", "const": "x * cos(3 * t)"},
        },
    ),
}


@pytest.mark.parametrize("sides", SIDES)
def test_against_py_pde(record, sides):
    pde = pytest.importorskip("pde")
    integrate = pytest.importorskip("scipy.integrate")
    ours, theirs = SIDES[sides]
    field = pde.ScalarField.from_expression(pde.CartesianGrid([(0, 1)] * 2, [16, 12]), "x * y**2")

    theirs = field.grid.get_boundary_conditions(theirs)

    def rate(t, u):
        field.data = u.reshape(field.data.shape)
        return (
            0.1 * field.laplace(theirs, args={"t": t}).data + np.sin(2 * t) - field.data**3
        ).ravel()

    start = field.data.copy()
    end = integrate.solve_ivp(rate, (0.3, 0.8), start.ravel(), "DOP853", rtol=1e-9, atol=1e-10).y[
        :, -1
    ]
    equation = rf.equation(lambda u: 0.1 * rf.laplacian(u) + rf.sin(2 * rf.time()) - u**3)
    solver = rf.Solver(equation, rf.Grid((16, 12), 1.0, ours), 0.5, order=2, substeps=500)
    error = solver(torch.tensor(start)[None, None], t0=0.3).flatten().numpy() - end
    record("off py-pde, in billionths", 1e9 * np.abs(error).max(), at_most=1000)
