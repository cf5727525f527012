"""Many steps in one call, and incompressible flow."""

import math
from functools import partial

import pytest
import reference
import torch
from problems import BASIN, FLOW, LINE, NSWE, SHAPE, assert_agrees, assert_close, noise

import rplpo_fast as rf


@pytest.mark.interpreted
@pytest.mark.parametrize(
    "problem", [BASIN, LINE.but(substeps=3), FLOW], ids=["walls", "substeps", "projection"]
)
def test_a_rollout_and_its_gradient(problem, every_backend, device):
    fused = partial(problem.solver(every_backend, device).rollout, steps=3)
    assert_agrees(fused, partial(problem.rollout, steps=3), problem.pair(2)[0], device=device)


def test_a_rollout_sums_coefficients_gradients_over_its_steps(backend, device):
    problem, (state, _) = BASIN.but(substeps=2), BASIN.pair()
    fused = partial(problem.solver(backend, device).rollout, steps=3)
    learned = {"g": 9.81 + noise(3), "bed": noise(*SHAPE)}
    assert_agrees(fused, partial(problem.rollout, steps=3), state, device=device, **learned)


def test_no_steps_give_a_copy_of_the_state(every_backend, device):
    state = BASIN.pair()[0].to(device)
    frames = BASIN.solver(every_backend, device).rollout(state, 0)
    assert torch.equal(frames, state[:, None])
    assert frames.data_ptr() != state.data_ptr()


def test_a_rollout_saves_one_state_a_frame(backend, device):
    saved = {}

    def note(tensor):
        saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    state = BASIN.pair()[0].to(device).requires_grad_()
    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        frames = BASIN.solver(backend, device, substeps=2).rollout(state, 10)
    assert frames.requires_grad
    assert 10 <= sum(saved.values()) / state.nbytes <= 13


def test_a_solvers_own_frames_have_no_residual(backend, device):
    state = NSWE.pair()[0].to(device)
    frames = NSWE.solver(backend, device).rollout(state, 3)
    assert NSWE.loss_fn(backend, device).trajectory(frames) < 1e-30


def test_auto_substeps_keep_a_long_rollout_stable(backend, device):
    problem = LINE.but(dt=0.05, coefficients={"nu": 1.0})
    state, _ = problem.pair()
    frames = problem.solver(backend, device, substeps="auto").rollout(state.to(device), 20)
    assert_close(frames[:, -1], problem.but(substeps=16).rollout(state, 20)[:, -1], 1e-3)


def test_the_taylor_green_vortex_decays_at_its_rate(every_backend, device):
    nu, steps = 0.05, 20
    problem = FLOW.but(shape=(32, 24), extent=(2 * math.pi,) * 2, dt=0.05, coefficients={"nu": nu})
    x, y = problem.points()
    vortex = torch.stack([x.sin() * y.cos(), -x.cos() * y.sin()])[None]
    ops = reference.Ops(problem.spacing, problem.order)
    # Each component is scaled by the other axis' symbol, so that the start has no divergence.
    stream = (x.sin() * y.sin())[None]
    start = torch.stack([ops.dy(stream), -ops.dx(stream)], 1)
    end = problem.solver(every_backend, device).rollout(start.to(device), steps)[:, -1].cpu()
    assert_close(end, vortex * math.exp(-2 * nu * steps * problem.dt), 3e-4)
    rate = -math.log(end.norm() / start.norm()) / (steps * problem.dt)
    assert rate == pytest.approx(2 * nu, rel=1e-4)
    assert (ops.dx(end[:, 0]) + ops.dy(end[:, 1])).abs().max() < 1e-13


def test_the_projected_tendency_has_no_divergence(every_backend, device):
    rates = FLOW.solver(every_backend, device).tendency(FLOW.pair()[0].to(device)).cpu()
    ops = reference.Ops(FLOW.spacing, FLOW.order)
    assert rates.abs().max() > 0.1
    assert (ops.dx(rates[:, 0]) + ops.dy(rates[:, 1])).abs().max() < 1e-12


def test_the_projection_knows_the_order_of_the_fields(every_backend, device):
    solver = FLOW.solver(every_backend, device, fields=["v", "u"])
    assert_agrees(solver, lambda x: FLOW.step(x.flip(1)).flip(1), FLOW.pair()[0], device=device)


def test_the_projection_follows_the_declared_vector(every_backend, device):
    @rf.equation(vectors=[("u", "v")], incompressible=True)
    def swapped(v, u):
        return u * v, u + v

    grid = rf.Grid((8, 10), 1.0, "periodic")
    solver = rf.Solver(swapped, grid, 0.01, order=2, backend=every_backend)
    v, u = solver.tendency(torch.rand(1, 2, 8, 10, dtype=torch.float64, device=device))[0]
    divergence = 8 * (u.roll(-1, 0) - u.roll(1, 0)) + 10 * (v.roll(-1, 1) - v.roll(1, 1))
    assert divergence.abs().max() < 1e-12 < u.abs().max()


def test_the_projection_runs_inside_the_kernel():
    grid = rf.Grid((162, 8), 1.0, "periodic")
    state = torch.rand(1, 2, *grid.shape)
    source = rf.PDELoss(rf.equations.navier_stokes(nu=0.01), grid, 0.01).source(state, state)
    assert "// grad_after" in source and "spectrum.rows<true>" in source
