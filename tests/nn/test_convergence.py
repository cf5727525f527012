"""Orders of convergence against exact solutions, and the automatic number of substeps."""

import math

import pytest
import reference
import torch
from problems import BURGERS, NSWE, Problem, assert_close, noise, outcome

import rplpo_fast as rf


def drift(o, u, *, cx, cy, nu):
    return [-cx * o.dx(u) - cy * o.dy(u) + nu * o.laplacian(u)]


def logistic(o, u):
    return [u * (1 - u)]


def two_species(o, u, v):
    return 1e-3 * o.laplacian(u) + u - u**3 - 0.005 - v, 5e-3 * o.laplacian(v) + u - v


def logistic_after(state, time):
    return 1 / (1 + (1 / state - 1) * math.exp(-time))


def relative_residual(loss_fn, frames):
    return (loss_fn.trajectory(frames) / frames.diff(dim=1).square().mean()).sqrt().item()


@pytest.mark.parametrize("order", [2, 4, 6])
def test_a_sine_drifts_across_a_long_box(order, backend, device):
    cx, cy, nu, time, kx, ky = 1.0, -0.4, 0.02, 0.25, 2 * math.pi / 3, 2 * math.pi

    def error(shape):
        coefficients = {"cx": cx, "cy": cy, "nu": nu}
        problem = Problem(drift, shape, (3.0, 1.0), dt=time, order=order, coefficients=coefficients)
        x, y = problem.points()
        start = torch.sin(kx * x + ky * y)[None, None]
        exact = torch.sin(kx * (x - cx * time) + ky * (y - cy * time))
        end = problem.solver(backend, device, substeps=40)(start.to(device)).cpu()
        return (end - exact * math.exp(-nu * (kx**2 + ky**2) * time)).square().mean().sqrt()

    coarse, fine = error((24, 16)), error((48, 32))
    assert fine < 0.01  # moving the wrong way along either axis leaves more than 0.4
    assert math.log2(coarse / fine) == pytest.approx(order, abs=0.1)


@pytest.mark.parametrize(
    ("scheme", "rate"), [("euler", 1), ("rk2", 2), ("rk3", 3), ("rk4", 4), ("rk5", 5)]
)
def test_each_scheme_converges_at_its_rate(scheme, rate, backend, device):
    problem = Problem(logistic, (8,), (1.0,), dt=1.0, scheme=scheme)
    start = (0.3 + noise(1, 1, 8)).to(device)
    ends = [problem.solver(backend, device, substeps=count)(start) for count in (16, 32)]
    coarse, fine = ((end - logistic_after(start, 1.0)).norm() for end in ends)
    assert math.log2(coarse / fine) == pytest.approx(rate, abs=0.15)


def test_crank_nicolson_errs_by_the_cube_of_its_step(backend, device):
    problem = Problem(logistic, (8,), (1.0,), scheme="crank_nicolson")
    start = (0.3 + noise(1, 1, 8)).to(device)
    coarse, fine = (
        problem.but(dt=dt).loss_fn(backend, device)(start, logistic_after(start, dt)).sqrt()
        for dt in (0.04, 0.02)
    )
    assert math.log2(coarse / fine) == pytest.approx(3, abs=0.1)


def gaussian_random_fields(count, size):
    """Correlation length 0.1 and deviation 0.23 on the unit square."""
    waves = 2 * math.pi * torch.fft.fftfreq(size, 1 / size)
    spectrum = torch.exp(-(0.1**2) * (waves[:, None] ** 2 + waves**2) / 4)
    fields = torch.fft.ifft2(spectrum * torch.fft.fft2(noise(count, size, size))).real
    return 0.23 * (fields - fields.mean((1, 2), keepdim=True)) / fields.std()


@pytest.mark.parametrize("size", [32, 64, 128])
def test_default_substeps_fit_accurate_shallow_water_frames(size, backend, device):
    bottom, depth = gaussian_random_fields(2, size)
    coefficients = {"g": 1.0, "nu": 0.002, "f": 1.46e-4, "bottom": bottom}
    problem = NSWE.but(shape=(size, size), extent=(1.0, 1.0), coefficients=coefficients, substeps=8)
    start = torch.stack([0 * depth, 0 * depth, 1 + depth])[None]
    frames = problem.rollout(start, 13).to(device)
    default = rf.PDELoss(problem.equation(), problem.grid(), 0.01, backend=backend).to(device)
    assert relative_residual(default, frames) < 0.005
    if size == 128:
        assert relative_residual(problem.loss_fn(backend, device, substeps=1), frames) > 0.1


def test_default_substeps_fit_stiff_reaction_and_diffusion(backend, device):
    problem = Problem(two_species, (128, 128), (2.0, 2.0), "wall", 0.05, order=2, substeps=16)
    frames = problem.rollout(torch.randn(1, 2, 128, 128, dtype=torch.float64), 14).to(device)
    default = problem.loss_fn(backend, device, substeps="auto")
    assert relative_residual(default, frames[:, 10:]) < 0.01
    assert relative_residual(default, frames[:, :2]) < 0.01  # the roughest frame, where it matters
    assert relative_residual(problem.loss_fn(backend, device, substeps=1), frames[:, :2]) > 10


@pytest.mark.parametrize("nu", [0.01, 1.0, 7.0])
def test_substeps_for_diffusion_follow_its_largest_eigenvalue(nu, backend, device):
    ring = reference.weights(2, BURGERS.order).items()
    checkerboard = sum(2 * weight for k, weight in ring if k % 2)
    radius = nu * sum(checkerboard / h**2 for h in BURGERS.spacing)
    rest = torch.zeros(1, 1, *BURGERS.shape, dtype=torch.float64, device=device)
    chosen = BURGERS.solver(backend, device).stable_substeps(rest, nu=nu)
    assert chosen == math.ceil(radius * BURGERS.dt / 2.6)


@pytest.mark.interpreted
def test_auto_decides_anew_on_each_call(every_backend, device):
    auto = BURGERS.loss_fn(every_backend, device, substeps="auto")
    before, after = BURGERS.pair()
    counts = []
    for size, nu in [(1, 0.03), (100, 0.03), (1, 0.4), (1, 0.03)]:
        counts.append(auto.stable_substeps(size * before.to(device), nu=nu))
        fixed = BURGERS.but(substeps=counts[-1], coefficients={"nu": nu})
        results = outcome(
            lambda *pair, nu=nu: auto(*pair, nu=nu), size * before, after, device=device
        )
        assert_close(results, outcome(fixed.loss, size * before, after))
    assert counts[0] == counts[3] == 1 < min(counts[1:3])


def test_auto_refuses_a_hopeless_step(backend, device):
    loss_fn = BURGERS.loss_fn(backend, device, substeps="auto")
    with pytest.raises(ValueError, match="substeps"):
        loss_fn(*[state.to(device) for state in BURGERS.pair()], nu=1e9)
