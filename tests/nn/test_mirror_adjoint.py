"""Which bounded axes mirror their cotangents instead of folding them, and that both are exact."""

import pytest
import torch

import rplpo_fast as rf
from rplpo_fast.plans.planner import Planner
from rplpo_fast.plans.tasks import Kind, Pair, Variant


@rf.equation(vectors=[("u", "v")])
def symmetric(u, v, h, *, k):
    return (
        -rf.dx(rf.abs(u) * rf.exp(h)) + rf.sin(u) * rf.dy(v) + v,
        k * rf.laplacian(rf.laplacian(v)) - rf.dy(h * rf.dx(u)),
        -rf.dx(k * u) - rf.dy(h * v) + rf.dx(h) ** 2,
    )


@rf.equation(vectors=[("u", "v")])
def lopsided_in_x(u, v, h, *, k):
    return rf.dxx(u) + k * rf.dx(u), rf.dy(h), rf.dy(v)


@rf.equation
def reacting(u, v, h, *, k):
    return rf.laplacian(u) + k * u * v, rf.laplacian(v) - h**2, u


@rf.equation
def porous(u, v, h, *, k):
    return rf.laplacian(k * u**2), v, h


@pytest.mark.parametrize(
    ("equation", "boundary", "folds"),
    [
        (symmetric, "wall", (False, False)),
        (symmetric, {"x": "wall", "y": "outflow"}, (False, True)),
        (lopsided_in_x, "wall", (True, False)),
        (reacting, {"x": ("wall", rf.Dirichlet(0.7)), "y": rf.Dirichlet(0.2)}, (False, False)),
        (porous, rf.Dirichlet(0.7), (True, True)),
    ],
)
def test_the_adjoint_is_exact_either_way(equation, boundary, folds, backend, device):
    grid = rf.Grid((9, 11), (9.0, 8.0), boundary)
    before, after = torch.rand(2, 2, 3, 9, 11, dtype=torch.float64, device=device)
    inputs = [x.requires_grad_() for x in (before, after, torch.rand_like(before[:, 0]))]
    gradients = []
    for name in (backend, "torch"):
        loss_fn = rf.PDELoss(equation, grid, 0.01, scheme="rk2", order=2, substeps=1, backend=name)
        gradients.append(torch.autograd.grad(loss_fn(before, after, k=inputs[2]), inputs))
    torch.testing.assert_close(*gradients, rtol=1e-11, atol=1e-16)
    planner = Planner(loss_fn._main.problem, Variant(Pair(), (Kind.NUMBER,) * 2))
    assert tuple(map(bool, planner.ghosts)) == folds
