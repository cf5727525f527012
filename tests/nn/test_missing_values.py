"""A value that is not finite must not spoil the cells and samples that do not depend on it."""

import math

import pytest
import torch

import rplpo_fast as rf

GRID = rf.Grid((256,), 1.0, "periodic")
OPTIONS = {"order": 2, "scheme": "rk2"}


def sines(device):
    x = GRID.coordinates(device)[0]
    return torch.stack([torch.sin(2 * math.pi * x), torch.cos(2 * math.pi * x)])[:, None]


@pytest.mark.parametrize("bad", [math.inf, math.nan])
def test_one_bad_sample_leaves_the_substeps_alone(bad, every_backend, device):
    solver = rf.Solver(rf.equations.burgers(nu=0.01), GRID, 0.005, backend=every_backend, **OPTIONS)
    state = sines(device)
    spoiled = state.clone()
    spoiled[1, 0, 5] = bad
    assert solver.stable_substeps(spoiled) == solver.stable_substeps(state) > 1
    assert torch.equal(solver(spoiled)[0], solver(state)[0])


def test_a_weight_may_be_undefined_where_the_mask_excludes(every_backend, device):
    loss_fn = rf.PDELoss(
        rf.equations.burgers(nu=0.01), GRID, 1e-4, backend=every_backend, **OPTIONS
    )
    state = sines(device)
    mask = torch.arange(256, device=device) > 20
    weight = torch.rand_like(state[0, 0])
    undefined = torch.where(mask, weight, math.nan)
    assert loss_fn(state, state, mask=mask, weight=undefined) == loss_fn(
        state, state, weight=weight * mask
    )


def test_an_equation_may_be_undefined_deep_inside_a_mask(backend, device):
    @rf.equation
    def advected(u):
        return -1e-3 * u * rf.dx(1 / u)

    loss_fn = rf.PDELoss(advected, GRID, 0.01, substeps=1, backend=backend, **OPTIONS)
    cell = torch.arange(256, device=device)
    gradients = []
    for land in (0.0, 1.0):
        state = torch.where(cell < 20, land, 2 + sines(device)).requires_grad_()
        loss = loss_fn(state, state.detach(), mask=(cell > 30) & (cell < 240))
        gradients += torch.autograd.grad(loss, state)
    assert torch.equal(*gradients)


@rf.equation
def layered(u, *, bed):
    return rf.where(bed > 0, 2, 1) * rf.dxx(u)


def test_a_gap_that_only_a_comparison_reads_still_takes_out_its_neighbours(every_backend, device):
    problem = layered, rf.Grid((40,), (40.0,), "periodic"), 0.1
    options = {"scheme": "rk2", "order": 2, "substeps": 1, "backend": every_backend}
    before = torch.rand(2, 1, 40, dtype=torch.float64, device=device)
    bed = torch.full_like(before[0], -1)
    bed[0, 20] = 1
    after = rf.Solver(*problem, **options)(before, bed=bed)
    bed[0, 20] = torch.nan
    loss = rf.PDELoss(*problem, **options)(before, after, bed=bed, mask=bed[0].isfinite())
    assert loss < 1e-28
