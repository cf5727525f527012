"""Each kind of fault is named, and the advice, when followed, makes the frames fit."""

import functools
import math

import numpy as np
import pytest
import torch
from scipy import sparse
from scipy.integrate import solve_ivp
from scipy.sparse.linalg import spsolve

import rplpo_fast as rf

TAU = 2 * math.pi
RING = rf.Grid(64, TAU, "periodic")
X = RING.coordinates()[0].numpy()


def loss_of(equation, grid=RING, dt=0.05, **options):
    return rf.PDELoss(equation, grid, dt, backend="torch", **options)


def d(u, degree=1):
    return np.fft.irfft((1j * np.arange(len(u) // 2 + 1)) ** degree * np.fft.rfft(u))


def solved(tendency, start=None, dt=0.05, t0=0.0):
    """(1, 7, 1, x), by SciPy."""
    start = 0.3 + np.sin(X) + 0.5 * np.cos(2 * X) if start is None else start
    times = t0 + dt * np.arange(7)
    frames = solve_ivp(tendency, times[[0, -1]], start, t_eval=times, rtol=1e-9, atol=1e-11).y
    return torch.tensor(frames.T)[None, :, None]


def burgers(t, u):
    return 0.2 * d(u, 2) - u * d(u)


def advice(report, kind):
    assert not report
    first = report.suggestions[0]
    assert first.kind == kind and first.advice in str(report) and first.residual < 0.05
    return first


def test_a_wrong_coefficient_is_fitted():
    frames = solved(burgers)
    found = advice(rf.check(loss_of(rf.equations.burgers(nu=0.2 * math.pi)), frames), "coefficient")
    assert found.value == {"nu": 0.2}
    close = rf.check(loss_of(rf.equations.burgers(nu=0.21)), frames)
    assert close and close.suggestions[0].value == {"nu": 0.2}


def test_two_coefficients_and_one_left_at_zero_are_fitted():
    equation = rf.equation(lambda u, *, nu, c, drag=0: nu * rf.dxx(u) - c * rf.dx(u) - drag * u)
    frames = solved(lambda t, u: 0.3 * d(u, 2) - 2 * d(u))
    assert advice(rf.check(loss_of(equation(nu=1, c=1)), frames), "coefficient").value == {
        "nu": 0.3,
        "c": 2,
    }
    frames = solved(lambda t, u: 0.3 * d(u, 2) - 2 * d(u) - 0.7 * u)
    report = rf.check(loss_of(equation), frames, nu=0.3, c=2)
    assert advice(report, "coefficient").value == {"drag": 0.7}


def test_a_field_with_the_wrong_sign_gets_a_factor():
    forced = rf.equation(lambda u, *, f: 0.2 * rf.dxx(u) + f)
    frames = solved(lambda t, u: 0.2 * d(u, 2) + np.exp(np.sin(X)))
    report = rf.check(loss_of(forced(f=-np.exp(np.sin(X))[None])), frames)
    assert "multiply f by -1" in advice(report, "coefficient").advice
    assert rf.check(loss_of(forced(**report.suggestions[0].value)), frames)


def test_a_wrong_extent_is_fitted():
    unit = rf.Grid(64, 1.0, "periodic")
    found = advice(rf.check(loss_of(rf.equations.burgers(nu=0.2), unit), solved(burgers)), "extent")
    assert found.value == pytest.approx((TAU,), rel=1e-3)


def test_faults_that_look_alike_are_all_listed():
    heat = rf.equation(lambda u, *, nu: nu * rf.dxx(u))
    report = rf.check(loss_of(heat(nu=0.1)), solved(lambda t, u: 0.4 * d(u, 2)))
    assert {s.kind for s in report.suggestions} == {"dt", "coefficient", "extent"}


@pytest.mark.parametrize(
    ("true", "words"),
    [
        (lambda u: -(d(u) ** 2) + np.mean(d(u) ** 2), "subtract rf.mean(-rf.dx(u)**2)"),
        (
            lambda u: -0.5 * d(u) ** 2,
            "the term -rf.dx(u)**2 in the tendency of u: multiply it by 0.5",
        ),
        (lambda u: 0, "leave it out"),
        (lambda u: -(d(u) ** 2) - 0.8 * u**3, "add -0.8 * u**3"),
        (lambda u: -(d(u) ** 2) - 4 * np.cos(4 * X), "add -4 * rf.cos(4 * x)"),
    ],
)
def test_a_missing_or_wrong_term_is_named(true, words):
    front = rf.equation(lambda u: 0.5 * rf.dxx(u) - rf.dx(u) ** 2 + rf.dx(u))
    frames = solved(lambda t, u: 0.5 * d(u, 2) + true(u) + d(u))
    found = advice(rf.check(loss_of(front, order="spectral"), frames), "term")
    assert words in found.advice
    assert rf.check(loss_of(front + found.value), frames).residual < 0.01


fisher = rf.equation(lambda u: rf.dxx(u) + u * (1 - u))


@functools.cache
def stiff_frames():
    """Fisher's equation on 2,048 points, where RK4 needs 20,000 steps for each frame."""
    frames = solved(lambda t, u: d(u, 2) + u * (1 - u), 0.6 + 0.5 * np.sin(X), dt=0.1)
    return torch.fft.irfft(torch.fft.rfft(frames), 2048) * 32


def test_a_stiff_equation_is_given_a_scheme_that_works():
    fine, equation = rf.Grid(2048, TAU, "periodic"), fisher
    report = rf.check(loss_of(equation, fine, 0.1), stiff_frames())
    assert not report.stable and "too stiff" in str(report) and "units" not in str(report)
    scheme = advice(report, "scheme").value
    assert rf.check(loss_of(equation, fine, 0.1, scheme=scheme), stiff_frames())


def test_two_faults_are_named_together():
    fine = rf.Grid(2048, TAU, "periodic")
    equation = fisher + rf.equation(lambda u: 0.5 + 0 * u)
    found = advice(rf.check(loss_of(equation, fine, 0.1), stiff_frames()), "scheme")
    (other,) = found.together_with
    assert rf.check(loss_of(equation + other.value, fine, 0.1, scheme=found.value), stiff_frames())


def test_spectral_data_ask_for_spectral_derivatives():
    drift = rf.equation(lambda u: -rf.dx(u))
    frames = solved(lambda t, u: -d(u), np.sin(23 * X) + np.cos(17 * X), dt=0.01)
    assert advice(rf.check(loss_of(drift, dt=0.01), frames), "order").value == "spectral"


def test_the_central_scheme_is_measured_on_three_frames():
    frames, equation = solved(burgers), rf.equations.burgers(nu=0.2)
    loss_fn = loss_of(equation, scheme="central", order="spectral")
    report = rf.check(loss_of(equation, scheme="central", order="spectral", rate=True), frames)
    change = (frames[:, 2:] - frames[:, :-2]) / 2
    assert report.residual == pytest.approx(float(loss_fn.residual(frames).norm() / change.norm()))
    assert len(report.by_frame) == 5
    with pytest.raises(ValueError, match="at least 3 frames"):
        rf.check(loss_fn, frames[:, :2])


def test_a_repeated_periodic_end_is_named():
    frames, grid = solved(burgers), rf.Grid(65, TAU, "periodic")
    closed = torch.cat([frames, frames[..., :1]], -1)
    assert advice(rf.check(loss_of(rf.equations.burgers(nu=0.2), grid), closed), "ends").value == (
        "x",
    )


@pytest.mark.parametrize(
    ("extent", "words"), [(1.0, '"nodes". '), (17 / 16, "extent=1 and origin")]
)
def test_nodes_are_told_from_cells(extent, words):
    x, t = torch.linspace(0, 1, 17).double(), 0.05 * torch.arange(5.0).double()[:, None]
    frames = (torch.exp(-0.1 * math.pi**2 * t) * torch.sin(math.pi * x))[:, None]
    heat, grid = rf.equation(lambda u: 0.1 * rf.dxx(u)), rf.Grid(17, extent, rf.Dirichlet(0))
    report = rf.check(loss_of(heat, grid), frames)
    assert advice(report, "points").value == "nodes" and words in str(report)
    assert rf.check(loss_of(heat, rf.Grid(17, 1.0, rf.Dirichlet(0), points="nodes")), frames)


def darcy_solution(n=21):
    """-∇·(a ∇p) = 1 by five points, on nodes, with a jump in a."""
    a = np.where(np.add.outer(np.arange(n), 2 * np.arange(n)) < 1.4 * n, 3.0, 12.0)
    step, eye = sparse.diags([-1.0, 1.0], [0, 1], (n - 1, n)), sparse.eye(n)
    matrix = 0
    for difference in sparse.kron(step, eye), sparse.kron(eye, step):
        faces = sparse.diags(abs(difference) @ a.ravel() / 2)
        matrix = matrix + difference.T @ faces @ difference * (n - 1) ** 2
    inner, p = np.pad(np.ones((n - 2, n - 2), bool), 1).ravel(), np.zeros(n * n)
    p[inner] = spsolve(matrix.tocsr()[inner][:, inner], np.ones(inner.sum()))
    return torch.tensor(p).view(1, 1, n, n), torch.tensor(a)


def test_a_steady_problem_is_compared_with_its_terms():
    p, a = darcy_solution()

    def check(points="nodes", order=2, source=1.0):
        grid = rf.Grid(p.shape[2:], 1.0, rf.Dirichlet(0), points=points)
        loss_fn = rf.SteadyLoss(rf.equations.darcy, grid, order=order, backend="torch")
        return rf.check(loss_fn, p, permeability=a, source=source)

    assert check().residual < 1e-10 and "by frame" not in str(check())
    wrong = check(source=1.25)
    assert wrong.residual == pytest.approx(0.25 * 19 / 21)  # the edge's nodes are right
    assert advice(wrong, "coefficient").advice.endswith(("permeability by 1.25", "1, not 1.25"))
    assert advice(check("cells"), "points").value == "nodes"
    assert [s.value for s in advice(check("cells", 4), "points").together_with] == [2]


def test_laplace_s_equation_has_terms_to_compare_with():
    grid = rf.Grid((24, 24), 1.0, "interior")
    x, y = torch.meshgrid(*grid.coordinates(), indexing="ij")
    loss_fn = rf.SteadyLoss(rf.equations.darcy(permeability=2.0, source=0), grid, backend="torch")
    assert rf.check(loss_fn, (x.exp() * y.sin())[None]).residual < 1e-4
    wrong = rf.check(loss_fn, (x.exp() * (2 * y).sin())[None])
    assert not wrong and not any(
        s.kind == "coefficient" or "leave" in s.advice for s in wrong.suggestions
    )


def test_each_frame_is_checked_at_its_own_time_and_a_wrong_start_is_found():
    knots = np.linspace(0, 4, 21)
    rain = np.random.default_rng(0).normal(size=21).cumsum()
    pond = rf.equation(lambda u, *, rain: 0.2 * rf.dxx(u) + rain * u)
    starts = (0.4, 1.7)
    frames = torch.cat(
        [solved(lambda t, u: 0.2 * d(u, 2) + np.interp(t, knots, rain) * u, t0=t) for t in starts]
    )
    loss_fn = loss_of(pond(rain=rf.Series(1e9 + knots, rain)))
    t0 = 1e9 + torch.tensor(starts, dtype=torch.float64)
    assert rf.check(loss_fn, frames, t0=t0).residual < 1e-3
    assert advice(rf.check(loss_fn, frames, t0=t0 + 1.23), "t0").value == -1.23
    with pytest.raises(ValueError, match="covers the times"):
        rf.check(loss_fn, frames)


def test_one_side_s_rule_is_found_beside_a_wrong_coefficient():
    x, t = rf.Grid(16, 1.0, "wall").coordinates()[0], 0.01 * torch.arange(4.0).double()[:, None]
    waves = (torch.exp(-0.1 * k**2 * t) * torch.sin(k * x) for k in (math.pi / 2, 2.5 * math.pi))
    heat = rf.equation(lambda u, *, nu: nu * rf.dxx(u))
    report = rf.check(loss_of(heat(nu=0.05), rf.Grid(16, 1.0, "wall"), 0.01), sum(waves)[:, None])
    found = advice(report, "boundary")
    assert found.value == {"x": (rf.Dirichlet(0), "wall")} and found.together_with[0].value == 0.02


def test_a_side_s_value_is_fitted():
    x, t = rf.Grid(16, 1.0, "wall").coordinates()[0], 0.05 * torch.arange(4.0).double()[:, None]
    frames = (2.5 * x + torch.exp(-0.1 * math.pi**2 * t) * torch.sin(math.pi * x))[:, None]
    loss_fn = loss_of(rf.equation(lambda u: 0.1 * rf.dxx(u)), rf.Grid(16, 1.0, rf.Dirichlet(1)))
    found = advice(rf.check(loss_fn, frames), "boundary_values")
    assert found.value == {"x": (rf.Dirichlet(0), rf.Dirichlet(2.5))}


def test_the_search_runs_on_the_fused_kernels(device, backend):
    loss_fn = rf.PDELoss(rf.equations.burgers(nu=0.5), RING, 0.05, backend=backend)
    report = rf.check(loss_fn, solved(burgers)[:, :2].float().to(device))
    assert advice(report, "coefficient").value == {"nu": 0.2}


def test_each_trajectory_has_its_own_boundary_values():
    x, ends = rf.Grid(16, 1.0, "wall").coordinates()[0], torch.tensor([1.0, 2.0, -3.0]).double()
    t = 0.05 * torch.arange(4.0).double()[:, None]
    frames = ends[:, None, None] + torch.exp(-0.1 * math.pi**2 * t) * torch.sin(math.pi * x)
    heat = rf.equation(lambda u: 0.1 * rf.dxx(u))
    for values in ends, rf.Series([0, 1], ends.expand(2, 3)):
        assert rf.check(loss_of(heat, rf.Grid(16, 1.0, rf.Dirichlet(values))), frames[:, :, None])


@pytest.mark.parametrize("equation", [rf.equations.shallow_water, rf.equations.flood])
@pytest.mark.parametrize("height", [0.0, 0.8])
def test_a_float32_lake_at_rest_fits_and_a_tilted_one_does_not(equation, height):
    grid = rf.Grid((16, 16), 10.0, "wall")
    x, y = (axis.float() for axis in torch.meshgrid(*grid.coordinates(), indexing="ij"))
    bed = height * torch.exp(-((x - 5) ** 2 + (y - 5) ** 2) / 3)
    lake = torch.stack([2.3 - bed, 0 * x, 0 * x]).repeat(3, 1, 1, 1)
    loss_fn = loss_of(equation(bed=bed), grid, 0.02)
    assert rf.check(loss_fn, lake).residual < 0.01
    rounded = lake + 1e-7 * torch.randn_like(lake)  # as another solver leaves it
    assert rf.check(loss_fn, rounded, tolerance=math.inf).residual < 0.05
    lake[:, 0] += 1e-3 * (x - 5) * (1 + 100 * height)
    assert 0.05 < rf.check(loss_fn, lake, tolerance=math.inf).residual < 100


def test_a_steady_flow_is_compared_with_the_terms_that_balance():
    grid = rf.Grid((8, 16), (2.0, TAU), "periodic")
    y = grid.coordinates()[1].expand(8, 16)
    jet = torch.stack([9.81 / 2 * y.sin(), 0 * y, y.cos()]).repeat(2, 1, 1, 1)
    equation = rf.equations.linear_shallow_water(g=9.81, depth=1.0, f=2.0)
    assert 1e-4 < rf.check(loss_of(equation, grid, 0.01), jet).residual < 1e-2


@pytest.mark.parametrize("options", [{}, {"substeps": 50}, {"scheme": "crank_nicolson"}])
def test_a_step_that_gives_nan_is_unstable(options):
    root = rf.equation(lambda u: -rf.sqrt(u))
    frames = solved(lambda t, u: -np.sqrt(u), 2 + np.sin(X)).repeat(3, 1, 1, 1)
    frames[1, 4, 0, 7] = -1
    report = rf.check(loss_of(root, **options), frames)
    assert not report and not report.stable and "UNSTABLE" in str(report)
    assert not report.suggestions
    assert report.failed_at == (None if "scheme" in options else (1, 4))
