"""The exponential schemes: their steps, their orders, their gradients and their substeps."""

import math

import numpy as np
import pytest
import torch
from spectral_reference import Box, noise, relative_error, smooth

import rplpo_fast as rf
from rplpo_fast import equations

ORDERS = {"etdrk2": 2, "etdrk4": 4}
both_schemes = pytest.mark.parametrize("scheme", ORDERS)


def solver(equation, shape, extent, dt, scheme, boundary="periodic", **options):
    options = {"order": "spectral", "backend": "torch"} | options
    return rf.Solver(equation, rf.Grid(shape, extent, boundary), dt, scheme=scheme, **options)


BY_HAND = {  # the equation, a shape, the linear symbol, and the nonlinear terms
    "flame_front": (
        equations.flame_front,
        (24,),
        lambda box: box.k2 - box.k2**2,
        lambda box, u: (box.mean(box.d(u, 0) ** 2) - box.d(u, 0) ** 2) / 2,
    ),
    "kdv": (
        equations.kdv,
        (17,),
        lambda box: -(box.ik[0] ** 3),
        lambda box, u: -3 * box.d(u * u, 0),
    ),
    "vorticity": (
        equations.vorticity(nu=0.5, drag=0.1),
        (12, 9),
        lambda box: -0.5 * box.k2 - 0.1,
        lambda box, w: -box.advection(w),
    ),
    "cahn_hilliard": (
        equations.cahn_hilliard(gamma=0.3),
        (6, 7, 8),
        lambda box: box.k2 - 0.3 * box.k2**2,
        lambda box, u: box.laplacian(u**3),
    ),
}


@both_schemes
@pytest.mark.parametrize("dealias", [None, 2 / 3])
@pytest.mark.parametrize("name", BY_HAND)
def test_steps_agree_with_numpy(name, scheme, dealias):
    equation, shape, linear, nonlinear = BY_HAND[name]
    box, u = Box(shape, 9.0), noise(2, 1, *shape, size=0.3)
    terms = (box.two_thirds if dealias else lambda f: f)(lambda u: nonlinear(box, u))
    expected = u.numpy()
    for _ in range(2):
        expected = box.step(scheme, linear(box), terms, expected, 0.05)
    found = solver(equation, shape, 9.0, 0.1, scheme, dealias=dealias, substeps=2)(u)
    assert relative_error(found, expected) < 1e-12


def soliton(speed, time, points=128):
    (x,) = rf.Grid(points, 60.0, "periodic").coordinates()
    return (speed / 2 / torch.cosh(speed**0.5 * (x - 30 - speed * time) / 2) ** 2)[None, None]


@both_schemes
def test_a_soliton_converges_at_the_order(scheme):
    errors = [
        relative_error(
            solver(equations.kdv, 192, 60.0, 1.0, scheme, substeps=n)(soliton(1, 0, 192)),
            soliton(1, 1, 192),
        )
        for n in (50, 100)
    ]
    assert math.log2(errors[0] / errors[1]) == pytest.approx(ORDERS[scheme], abs=0.3)


@both_schemes
@pytest.mark.parametrize(
    ("order", "boundary"), [(2, "wall"), (4, rf.Dirichlet(0)), (6, "periodic")]
)
def test_differences_and_a_clock_converge_at_the_order(scheme, order, boundary):
    @rf.equation
    def driven(u):
        return 0.1 * rf.laplacian(u) * (1.5 + 0.1 * rf.cos(rf.time())) + rf.dxx(u) / 5 - u**3

    problem, u = (driven, (8, 7), 6.0, 0.5), noise(1, 1, 8, 7, size=0.3)
    options = {"order": order, "boundary": boundary}
    exact, coarse, fine = (solver(*problem, scheme, substeps=n, **options)(u) for n in (32, 4, 8))
    slope = math.log2(relative_error(coarse, exact) / relative_error(fine, exact))
    assert slope == pytest.approx(ORDERS[scheme], abs=0.3)
    if boundary != rf.Dirichlet(0):  # which Runge–Kutta steps close at a higher order
        assert relative_error(exact, solver(*problem, "rk4", substeps=20, **options)(u)) < 1e-4


@both_schemes
def test_a_linear_equation_is_exact_in_one_step_for_each_samples_coefficients(scheme):
    nu, u, box = torch.tensor([[0.0], [1e-9], [50.0]]).double(), noise(3, 1, 32), Box((32,), 2.0)
    stepper = solver(equations.advection_diffusion(vx=3.0, nu=nu), 32, 2.0, 0.7, scheme)
    exact = box.times(np.exp(-0.7 * (nu.numpy()[:, None] * box.k2 + 3 * box.ik[0])), u.numpy())
    assert relative_error(stepper(u), exact) < 1e-13
    assert stepper.stable_substeps(u) == 1


def test_a_field_of_coefficients_is_taken_explicitly():
    nu, u = 0.02 + 0.01 * smooth((16,), 1).abs(), smooth((16,), 2, 1)
    problem = equations.allen_cahn(nu=nu), 16, 6.0, 0.1
    found, expected = (solver(*problem, s, substeps=8)(u) for s in ("etdrk4", "rk4"))
    assert relative_error(found, expected) < 1e-6


@pytest.mark.parametrize(
    ("equation", "boundary", "cause"),
    [
        (equations.allen_cahn(nu=0.1), rf.Dirichlet(1.0), "sides of x"),
        (equations.allen_cahn(nu=0.1), rf.Robin(1, 1, 0), "sides of x"),
        (equations.kdv, "wall", "odd derivative"),
    ],
)
def test_a_linear_part_that_no_transform_diagonalises_is_refused(equation, boundary, cause):
    with pytest.raises(ValueError, match=f"diagonalises.*{cause}"):
        solver(equation, 16, 1.0, 0.1, "etdrk2", boundary, order=2)


@rf.equation
def rich(u, v, *, nu, dispersion, source):
    """A complex symbol, a real one, coupling, a field of coefficients and a clock."""
    driven = source * rf.cos(rf.time()) - rf.dx(u * v)
    return nu * rf.laplacian(u) - dispersion * rf.dx(rf.dxx(u)) + driven, u - nu * v


@pytest.mark.parametrize(
    ("shape", "scheme", "options"),
    [
        ((13,), "etdrk4", {"substeps": 1, "dealias": 2 / 3}),
        ((8, 9), "etdrk2", {"substeps": "auto", "order": 4}),
    ],
)
def test_fused_rollouts_and_their_gradients(shape, scheme, options, device, backend):
    each, field = (3, *[1] * len(shape)), noise(1, *shape)
    inputs = noise(3, 2, *shape, size=0.5), 0.3 + noise(*each).abs(), noise(size=0.3), field
    inputs = [x.to(device).requires_grad_() for x in inputs]
    seed = noise(3, 3, 2, *shape).to(device)

    def rollout(name, state, nu, dispersion, source):
        stepper = solver(rich, shape, 6.0, 0.1, scheme, backend=name, **options)
        return stepper.rollout(state, 2, nu=nu, dispersion=dispersion, source=source, t0=0.4)

    fused, plain = (rollout(name, *inputs) for name in (backend, "torch"))
    found, expected = (torch.autograd.grad(y, inputs, seed) for y in (fused, plain))
    assert max(map(relative_error, [fused, *found], [plain, *expected])) < 1e-12

    steps = [1e-6 * torch.randn_like(x) for x in inputs]
    up, down = (
        rollout(backend, *(x + sign * step for x, step in zip(inputs, steps, strict=True)))
        for sign in (1, -1)
    )
    predicted = sum((g * step).sum() for g, step in zip(found, steps, strict=True))
    assert relative_error(predicted, (seed * (up - down)).sum() / 2) < 1e-6

    spoiled = inputs[0].detach().clone()
    spoiled[0, 0, 0] = math.nan
    frames = rollout(backend, spoiled, *inputs[1:])
    assert frames[0, -1].isnan().all()
    assert relative_error(frames[1:], fused[1:]) < 0.02


def test_the_fused_loss_in_float32(device, backend):
    """Its frames are one step apart, so the residual is rounding; moved, it has a gradient."""
    problem = equations.flame_front, rf.Grid(160, 60.0, "periodic"), 0.1
    options = {"order": "spectral", "scheme": "etdrk2", "dealias": 2 / 3, "substeps": 1}
    frames = rf.Solver(*problem, backend="torch", **options).rollout(
        smooth((160,), 2, 1, waves=9), 3
    )
    moved = (frames + 0.01 * smooth((160,), 2, 4, 1)).to(device).requires_grad_()
    fused, plain = (rf.PDELoss(*problem, backend=name, **options) for name in (backend, "torch"))
    assert plain.trajectory(frames) < 1e-28
    found, expected = (
        torch.autograd.grad(loss.trajectory(x), moved)[0]
        for loss, x in [(fused, moved.float()), (plain, moved)]
    )
    assert relative_error(found, expected) < 1e-4


@rf.equation
def fisher(u):
    return 0.5 * rf.dxx(u) + u * (1 - u)


@rf.equation
def carried(u):
    """Whole laps bring the reaction back to where it began."""
    return -4 * rf.dx(u) - 0.3 * u**3


def mixture():
    """Two phases that have almost settled."""
    (x,) = rf.Grid(96, 2 * math.pi, "periodic").coordinates()
    return torch.tanh(3.5 * x.sin()) + smooth((96,), 1, 1, size=0.02)


AUTO = {  # the equation, its start, the box, dt, and the most substeps that are reasonable
    "chaos": (equations.kuramoto_sivashinsky, lambda: smooth((1024,), 2, 1, waves=9), 64.0, 0.5, 8),
    "soliton": (equations.kdv, lambda: soliton(2, 0), 60.0, 0.1, 12),
    "transient": (fisher, lambda: 0.5 + smooth((1024,), 2, 1, size=0.25), 1.0, 0.3, 12),
    "frames of PDEBench": (fisher, lambda: 0.5 + smooth((1024,), 2, 1, size=0.2), 1.0, 0.01, 1),
    "laps": (carried, lambda: smooth((32,), 1, 1), 1.0, 0.25, 150),
    "separation": (equations.cahn_hilliard(gamma=1e-3, mobility=0.01), mixture, 1.0, 0.02, 16),
    "vortices": (
        equations.vorticity(nu=0.02),
        lambda: smooth((24, 24), 1, 1, size=2),
        6.0,
        0.3,
        24,
    ),
}


@both_schemes
@pytest.mark.parametrize("name", AUTO)
def test_auto_is_accurate_and_not_wasteful(name, scheme):
    equation, start, extent, dt, most = AUTO[name]
    u = start()
    problem = equation, tuple(u.shape[2:]), extent, dt
    exact, automatic = solver(*problem, "etdrk4", substeps=40)(u), solver(*problem, scheme)
    assert relative_error(automatic(u), exact, scale=exact - u) < 0.02
    assert automatic.stable_substeps(u) <= most


def test_auto_keeps_short_waves_stable_that_the_state_lacks():
    """They would show in gradients, and in a long rollout."""
    u = torch.ones(1, 1, 64, dtype=torch.float64, requires_grad=True)
    porous = rf.equation(lambda u: rf.diffusion(u * u, u) + 0.1 * rf.dxx(u))
    seed = noise(1, 1, 64)
    (gradient,) = torch.autograd.grad(solver(porous, 64, 6.0, 0.02, "etdrk2")(u), u, seed)
    assert gradient.norm() < seed.norm()


def test_a_steady_state_takes_one_substep_in_float32():
    stepper = solver(equations.allen_cahn(nu=1e-3), 64, 1.0, 0.05, "etdrk2")
    assert stepper.stable_substeps(1 + 1e-7 * torch.randn(2, 1, 64)) == 1


def test_stiff_data_is_pointed_to_a_scheme_that_fits():
    frames = solver(fisher, 1024, 1.0, 0.01, "etdrk4", substeps=8).rollout(
        AUTO["transient"][1](), 3
    )
    problem = fisher, rf.Grid(1024, 1.0, "periodic"), 0.01
    with pytest.raises(rf.BlowUp, match='scheme="etdrk2"'):
        rf.PDELoss(*problem, backend="torch").residual(frames)
    residual = rf.PDELoss(*problem, scheme="etdrk2", backend="torch").residual(frames)
    assert residual.norm() < 0.005 * frames.diff(dim=1).norm()
