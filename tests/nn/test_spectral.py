"""Spectral derivatives, the central residual, and the built-in equations that go with them."""

import math

import numpy as np
import pytest
import torch
from spectral_reference import Box, noise, relative_error, smooth

import rplpo_fast as rf
from rplpo_fast import equations
from rplpo_fast.backends import cpp
from rplpo_fast.stencil.program import Transform

EXTENT = 7.0
CENTRAL = {"order": "spectral", "scheme": "central", "rate": True}


def periodic(shape):
    return rf.Grid(shape, EXTENT, "periodic")


def tendency(equation, state, order="spectral", **options):
    grid = periodic(tuple(state.shape[2:]))
    return rf.Solver(equation, grid, 1.0, order=order, backend="torch", **options).tendency(state)


def gray_scott(box, state):
    u, v = state[:, 0], state[:, 1]
    rates = (
        0.2 * box.laplacian(u) - u * v * v + 0.03 * (1 - u),
        0.1 * box.laplacian(v) + u * v * v - (0.03 + 0.05) * v,
    )
    return np.stack(rates, 1)


def fourth(box, u):
    return box.times(box.k2**2, u)


BY_HAND = {  # the bound equation, its numbers of axes, and its tendency
    "vorticity": (
        equations.vorticity(nu=0.1, drag=0.3, forcing=0.7),
        [2],
        lambda box, w: 0.1 * box.laplacian(w) - box.advection(w) - 0.3 * w + 0.7,
    ),
    "kuramoto_sivashinsky": (
        equations.kuramoto_sivashinsky(second=1.5, fourth=0.2),
        [1, 2, 3],
        lambda box, u: -sum(box.slopes(u * u)) / 2 - 1.5 * box.laplacian(u) - 0.2 * fourth(box, u),
    ),
    "flame_front": (
        equations.flame_front(second=1.5, fourth=0.2),
        [1, 2, 3],
        lambda box, u: (
            sum(box.mean(slope**2) - slope**2 for slope in box.slopes(u)) / 2
            - 1.5 * box.laplacian(u)
            - 0.2 * fourth(box, u)
        ),
    ),
    "kdv": (
        equations.kdv(dispersion=0.4),
        [1],
        lambda box, u: -3 * box.d(u * u, 0) - 0.4 * box.times(box.ik[0] ** 3, u),
    ),
    "advection_diffusion": (
        equations.advection_diffusion(nu=0.1, vx=1.0, vy=2.0, vz=3.0, source=0.7),
        [1, 2, 3],
        lambda box, u: (
            0.1 * box.laplacian(u) + 0.7 - sum(v * s for v, s in enumerate(box.slopes(u), 1))
        ),
    ),
    "allen_cahn": (
        equations.allen_cahn(nu=0.1, rate=2.0),
        [1, 2, 3],
        lambda box, u: 0.1 * box.laplacian(u) + 2 * u * (1 - u * u),
    ),
    "cahn_hilliard": (
        equations.cahn_hilliard(gamma=0.1, mobility=2.0),
        [1, 2, 3],
        lambda box, u: 2 * box.laplacian(u**3 - u) - 0.2 * fourth(box, u),
    ),
    "gray_scott": (equations.gray_scott(du=0.2, dv=0.1, feed=0.03, kill=0.05), [1, 2], gray_scott),
    "swift_hohenberg": (
        equations.swift_hohenberg(r=0.3, k=1.5, quadratic=0.6),
        [1, 2, 3],
        lambda box, u: box.times(0.3 - (2.25 - box.k2) ** 2, u) + 0.6 * u**2 - u**3,
    ),
}
SHAPES = {1: [(16,), (15,), (13,)], 2: [(8, 6), (9, 7)], 3: [(4, 5, 6)]}


@pytest.mark.parametrize(
    ("name", "shape"),
    [(name, s) for name, (_, ndims, _) in BY_HAND.items() for n in ndims for s in SHAPES[n]],
    ids=str,
)
def test_built_in_equations_agree_with_numpy(name, shape):
    equation, _, by_hand = BY_HAND[name]
    state = noise(2, len(equation.fields), *shape)
    expected = by_hand(Box(shape, EXTENT), state.numpy())
    assert relative_error(tendency(equation, state), expected) < 1e-13


@pytest.mark.parametrize("name", BY_HAND)
def test_built_in_equations_converge_with_differences(name):
    equation, (ndim, *_), by_hand = BY_HAND[name]
    fine, errors = smooth((96,) * ndim, 1, len(equation.fields), waves=2), []
    for state in fine[(..., *[slice(None, None, 2)] * ndim)], fine:
        expected = by_hand(Box(state.shape[2:], EXTENT), state.numpy())
        errors.append(relative_error(tendency(equation, state, order=4), expected))
    assert math.log2(errors[0] / errors[1]) == pytest.approx(4, abs=0.15)


def test_darcy_is_the_five_point_scheme():
    p, inner = torch.nn.functional.pad(noise(2, 7, 7), [1] * 4), np.s_[:, 1:-1, 1:-1]
    a = 3 + 9 * torch.rand_like(p).round()
    sides = np.s_[:, 2:, 1:-1], np.s_[:, :-2, 1:-1], np.s_[:, 1:-1, 2:], np.s_[:, 1:-1, :-2]
    expected = 1 + 64 * sum((a[inner] + a[side]) / 2 * (p[side] - p[inner]) for side in sides)
    grid = rf.Grid((9, 9), 1.0, rf.Dirichlet(0), points="nodes")
    loss = rf.SteadyLoss(equations.darcy, grid, order=2, backend="torch")
    assert relative_error(loss.residual(p[:, None], permeability=a)[:, 0][inner], expected) < 1e-14


@pytest.mark.parametrize("order", [2, 4, 6, "spectral"])
@pytest.mark.parametrize("shape", [(8,), (7, 10), (7, 8, 7)])
def test_the_inverse_laplacian_undoes_the_laplacian_but_for_the_mean(order, shape):
    u = noise(2, 1, *shape)
    anomaly = u - u.mean(tuple(range(2, u.dim())), keepdim=True)
    for function in (
        lambda u: rf.laplacian(rf.inverse_laplacian(u)),
        lambda u: rf.inverse_laplacian(rf.laplacian(u)),
        lambda u: u - rf.mean(u),
    ):
        assert relative_error(tendency(rf.equation(function), u, order), anomaly) < 1e-13


def test_two_thirds_of_48_points_keeps_15_waves():
    (x,) = rf.Grid(48, 2 * math.pi, "periodic").coordinates()
    waves = torch.stack([1 + 1e-6 * (k * x).cos() for k in (15, 16)])[:, None]
    found = tendency(rf.equation(lambda u: u * u - 5 * u), waves, dealias=2 / 3)
    amplitudes = (found + 4).abs().amax((1, 2)) / 1e-6  # the linear term keeps both
    assert amplitudes.tolist() == pytest.approx([3, 5], rel=1e-5)


@pytest.mark.parametrize("shape", [(12, 9), (13, 24)])
def test_dealiasing_surrounds_the_nonlinear_terms(shape):
    w, box = noise(2, 1, *shape), Box(shape, EXTENT)
    expected = 0.1 * box.laplacian(w.numpy()) - box.two_thirds(box.advection)(w.numpy())
    found = tendency(equations.vorticity(nu=0.1), w, dealias=2 / 3)
    assert relative_error(found, expected) < 1e-13


def test_dealiasing_keeps_the_mean_of_an_axis_with_no_waves():
    ones = torch.ones(1, 1, 12, 1, dtype=torch.float64)
    assert relative_error(tendency(rf.equation(lambda u: u * u), ones, dealias=2 / 3), ones) < 1e-15


def test_vorticity_is_refused_in_three_dimensions():
    with pytest.raises(rf.TracingError, match="only in 2-D"):
        rf.Solver(equations.vorticity(nu=0.1), periodic((8, 8, 8)), 0.1)


def test_a_periodic_axis_is_differentiated_between_walls():
    grid = rf.Grid((12, 5), EXTENT, {"x": "periodic", "y": "wall"})
    solver = rf.Solver(rf.equation(lambda u: rf.dx(u)), grid, 1, order="spectral", backend="torch")
    u = noise(2, 1, 12, 5)
    assert relative_error(solver.tendency(u), Box((12, 5), EXTENT).d(u.numpy(), 0)) < 1e-13


def test_a_bounded_axis_is_refused_by_name():
    grid = rf.Grid((8, 8), 1.0, {"x": "periodic", "y": "wall"})
    with pytest.raises(ValueError, match="y is bounded; use order=6"):
        rf.PDELoss(equations.burgers(nu=0.1), grid, 0.1, order="spectral")
    with pytest.raises(ValueError, match="dealias needs a periodic grid"):
        rf.PDELoss(equations.burgers(nu=0.1), grid, 0.1, dealias=2 / 3)


@pytest.mark.parametrize("scheme", ["central", "crank_nicolson", "rk4", "etdrk2"])
def test_a_rate_is_the_residual_over_dt(scheme):
    frames, problem = smooth((16,), 2, 4, 1), (equations.burgers(nu=0.1), periodic(16), 0.02)
    change, rate = (
        rf.PDELoss(*problem, scheme=scheme, rate=rate, backend="torch") for rate in (False, True)
    )
    assert relative_error(0.02 * rate.residual(frames), change.residual(frames)) < 1e-14
    assert relative_error(0.02**2 * rate.trajectory(frames), change.trajectory(frames)) < 1e-14


def test_the_central_residual_needs_three_frames():
    loss = rf.PDELoss(equations.burgers(nu=0.1), periodic(8), 0.1, **CENTRAL)
    with pytest.raises(ValueError, match=r"3 frames at a time; call \.trajectory"):
        loss(noise(1, 1, 8), noise(1, 1, 8))
    with pytest.raises(ValueError, match="at least 3 times"):
        loss.trajectory(noise(1, 2, 1, 8))


@rf.equation
def mixed(u, *, a, b):
    """Complex and real multipliers, inside and outside products and stencils, on any axes."""
    stream = rf.inverse_laplacian(u * b)
    return a * rf.dx(rf.laplacian(u) + u * u) + rf.shift(stream, x=1) * rf.dx(u) - rf.mean(u * u)


def fused_case(shape, device, backend):
    loss = rf.PDELoss(mixed, periodic(shape), 0.1, backend=backend, reduction="none", **CENTRAL)
    inputs = noise(3, 4, 1, *shape), noise(3, *[1] * len(shape)), noise(1, *shape)
    return loss, [x.to(device).requires_grad_() for x in inputs]


@pytest.mark.parametrize("shape", [(32,), (67,), (9, 10), (3, 7, 4)], ids=str)
def test_fused_gradients_agree_with_autograd_and_with_differences(shape, device, backend):
    loss, inputs = fused_case(shape, device, backend)
    plain, _ = fused_case(shape, device, "torch")
    seed = noise(3, 1).to(device)

    def value(module, frames, a, b):
        return (seed * module.trajectory(frames, a=a, b=b)).sum()

    found, expected = (torch.autograd.grad(value(m, *inputs), inputs) for m in (loss, plain))
    assert max(map(relative_error, found, expected)) < 1e-12
    steps = [1e-6 * torch.randn_like(x) for x in inputs]
    up, down = (
        value(loss, *(x + sign * step for x, step in zip(inputs, steps, strict=True)))
        for sign in (1, -1)
    )
    predicted = sum((g * step).sum() for g, step in zip(found, steps, strict=True))
    assert relative_error(predicted, (up - down) / 2) < 1e-6


@pytest.mark.parametrize("shape", [(32,), (9, 10)], ids=str)
def test_a_nan_stays_in_its_sample(shape, device, backend):
    loss, (frames, a, b) = fused_case(shape, device, backend)
    spoiled = frames.detach().clone()
    spoiled[(0, 1, 0, *[2] * len(shape))] = math.nan
    results = []
    for x in spoiled.requires_grad_(), frames:
        each = loss.trajectory(x, a=a, b=b)
        results.append([each, *torch.autograd.grad(each.sum(), [x, a])])
    for found, clean in zip(*results, strict=True):
        assert found[0].isnan().any()
        assert torch.equal(found[1:], clean[1:])


def test_a_masked_gap_in_every_sample_is_refused_with_a_remedy_that_works():
    grid = rf.Grid(16, 1.0, "periodic")
    loss = rf.PDELoss(rf.equations.burgers(nu=0.01), grid, 0.01, order="spectral", backend="torch")
    mask = torch.arange(16) != 3
    state = torch.rand(2, 1, 16).masked_fill(~mask, math.nan)
    with pytest.raises(ValueError, match="spreads it over its sample, so fill the excluded"):
        loss(state, state, mask=mask)
    assert loss(state.nan_to_num(), state, mask=mask).isfinite()


@pytest.mark.parametrize("shape", [(20,), (7, 6)], ids=str)
def test_the_adjoint_identity(shape, device, backend):
    linear = rf.equation(lambda u: rf.dx(rf.inverse_laplacian(u) + rf.dxx(u)) + rf.mean(u))
    solver = rf.Solver(linear, periodic(shape), 1.0, order="spectral", backend=backend)
    u, v = noise(2, 1, *shape).to(device).requires_grad_(), noise(2, 1, *shape).to(device)
    image = solver.tendency(u)
    (transposed,) = torch.autograd.grad(image, u, v)
    assert relative_error((u * transposed).sum(), (image * v).sum()) < 1e-12


def test_losses_by_sample_can_be_weighted_and_taken_back_twice(device, backend):
    frames, seed = noise(3, 4, 1, 16).to(device).requires_grad_(), noise(3, 1).to(device)
    fused, plain = (
        rf.PDELoss(
            equations.burgers(nu=0.1), periodic(16), 0.1, reduction="none", backend=name, **CENTRAL
        ).trajectory(frames)
        for name in (backend, "torch")
    )
    (expected,) = torch.autograd.grad(plain, frames, seed)
    for _ in range(2):
        (found,) = torch.autograd.grad(fused, frames, seed, retain_graph=True)
        assert relative_error(found, expected) < 1e-13


@rf.equation
def in_flux_form(h, u, v):
    return (
        -rf.dx(h * u) - rf.dy(h * v),
        -rf.dx(h * u * u + h * h / 2) - rf.dy(h * u * v) + rf.laplacian(u),
        -rf.dx(h * u * v) - rf.dy(h * v * v + h * h / 2) + rf.laplacian(v),
    )


@pytest.mark.parametrize(
    ("equation", "options", "by_hand"),
    [
        (equations.vorticity(nu=0.1, drag=0.1), {}, 6),  # w; u, v, both slopes and the Laplacian
        (equations.vorticity(nu=0.1), {"dealias": 2 / 3}, 7),  # and the product
        (equations.burgers(nu=0.1), {}, 3),  # u and u²; their sum
        (equations.kuramoto_sivashinsky, {}, 3),
        (equations.cahn_hilliard(gamma=0.1), {}, 3),
        (equations.swift_hohenberg(r=0.1), {}, 2),
        (equations.navier_stokes(nu=0.1), {}, 10),  # u, v; four slopes; two products; two rates
        (in_flux_form, {}, 10),  # five fluxes, u and v; three rates
        (equations.vorticity(nu=0.1), {"scheme": "etdrk2", "dealias": 2 / 3}, 2 + 2 * 5),
        (equations.flame_front, {"scheme": "etdrk4"}, 2 + 4 * 3),
        (equations.kdv, {"scheme": "etdrk4"}, 2 + 4 * 2),
    ],
)
def test_no_more_transforms_than_by_hand(equation, options, by_hand, monkeypatch):
    """A gradient takes as many again."""
    monkeypatch.setattr(cpp, "source", lambda program, launch: program)
    options = CENTRAL | {"substeps": 1, "backend": "cpp"} | options
    loss = rf.PDELoss(equation, periodic((8, 8)), 0.1, **options)
    program = loss.source(noise(1, 3, len(equation.fields), 8, 8))
    assert sum(isinstance(action, Transform) for action in program.actions) <= 2 * by_hand


def test_threads_share_one_samples_transforms():
    loss = rf.PDELoss(equations.vorticity(nu=0.1), periodic((100, 128)), 0.1, **CENTRAL)
    frames, results = noise(1, 4, 1, 100, 128).requires_grad_(), []
    for threads in 1, 3:
        torch.set_num_threads(threads)
        results.append(torch.autograd.grad(loss.trajectory(frames), frames)[0])
    assert torch.equal(*results)
