"""`rf.check` on frames from solvers that share nothing with the package."""

import dataclasses

import numpy as np
import pytest
import torch
from scipy.integrate import solve_ivp
from scipy.ndimage import laplace

import rplpo_fast as rf


@rf.equation
def reaction_diffusion(u, v):
    return 1e-3 * rf.laplacian(u) + u - u**3 - 0.005 - v, 5e-3 * rf.laplacian(v) + u - v


@rf.equation
def advection(u, *, a=1.0, b=0.25):
    return -a * rf.dx(u) - b * rf.dy(u)


WALLED = rf.Grid((128, 128), 2.0, "wall")
OBLONG = rf.Grid((24, 16), (3.0, 1.0), "periodic")


@pytest.fixture(scope="module")
def species():
    """(1, 16, 2, 128, 128), from white noise, as in PDEBench."""

    def tendency(_, flat):
        u, v = flat.reshape(2, 128, 128)
        diffused = [laplace(field, mode="reflect") * 64**2 for field in (u, v)]
        return np.ravel([1e-3 * diffused[0] + u - u**3 - 0.005 - v, 5e-3 * diffused[1] + u - v])

    start = np.random.default_rng(0).normal(size=2 * 128 * 128)
    times = 0.05 * np.arange(16)
    solved = solve_ivp(tendency, times[[0, -1]], start, t_eval=times, rtol=1e-6, atol=1e-8)
    return torch.tensor(solved.y.T.reshape(1, 16, 2, 128, 128), dtype=torch.float32)


def species_loss(grid=WALLED, dt=0.05, **options):
    return rf.PDELoss(reaction_diffusion, grid, dt, order=2, **options)


def waves(grid=OBLONG, a=1.0, frames=6):
    """The exact solution of `advection`, (1, frames, 1, x, y), 0.01 apart."""
    x, y = torch.meshgrid(*grid.coordinates(), indexing="ij")
    t = 0.01 * torch.arange(frames, dtype=torch.float64).view(1, -1, 1, 1, 1)
    along_x, along_y = (x - a * t) / grid.extent[0], (y - 0.25 * t) / grid.extent[1]
    return torch.sin(2 * torch.pi * along_x) + torch.cos(2 * torch.pi * (along_x + along_y))


def wave_loss(grid=OBLONG, dt=0.01, **options):
    return rf.PDELoss(advection, grid, dt, backend="torch", **options)


def cause(report):
    assert report.suggestions[0].advice in str(report)
    return report.suggestions[0].kind, report.suggestions[0].value


def test_default_settings_fit_reaction_diffusion(species):
    report = rf.check(species_loss(), species)
    assert report and report.by_frame[10:].max() < 0.01
    assert report.stable and report.stable_substeps > 1
    later = rf.check(species_loss(), species[:, 10:])
    assert later and later.residual < 0.01 and not later.suggestions


def test_one_step_is_found_unstable(species):
    report = rf.check(species_loss(substeps=1), species)
    assert not report and not report.stable and "UNSTABLE" in str(report)
    assert report.by_frame[0] > 10 and report.by_frame.argmax() == 0
    assert cause(report) == ("substeps", report.stable_substeps)


@pytest.mark.parametrize("first", [0, 10])
def test_a_wrong_boundary_is_named(species, first):
    periodic = dataclasses.replace(WALLED, boundary="periodic")
    report = rf.check(species_loss(periodic), species[:, first:])
    assert not report and report.edges > 2 * report.interior
    assert cause(report) == ("boundary", "wall")


@pytest.mark.parametrize(("first", "dt"), [(0, 0.01), (0, 0.1), (10, 0.04), (10, 1.0)])
def test_a_wrong_dt_is_named(species, first, dt):
    report = rf.check(species_loss(dt=dt), species[:, first:])
    assert not report and cause(report) == ("dt", 0.05)


def test_swapped_fields_are_named(species):
    report = rf.check(species_loss(), species[:, 10:].flip(2))
    assert cause(report) == ("fields", ("v", "u"))


@pytest.mark.parametrize(
    ("true", "declared"),
    [
        (rf.Grid((16, 16), 1.0, "periodic"),) * 2,
        (OBLONG, rf.Grid((16, 24), (3.0, 1.0), "periodic")),
        (OBLONG, rf.Grid((16, 24), (1.0, 3.0), "periodic")),
    ],
)
def test_swapped_axes_are_named(true, declared):
    report = rf.check(wave_loss(declared), waves(true).mT)
    assert not report and cause(report) == ("axes", ("y", "x"))


def test_a_boundary_is_found_for_each_axis():
    declared = dataclasses.replace(OBLONG, boundary="wall")
    true = dataclasses.replace(OBLONG, boundary={"x": "periodic", "y": "wall"})
    frames = rf.Solver(advection, true, 0.01, backend="torch").rollout(waves()[:, 0], 3)
    assert cause(rf.check(wave_loss(declared), frames)) == (
        "boundary",
        {"x": "periodic", "y": "wall"},
    )


def test_a_fault_behind_one_violent_frame_is_still_named(species):
    periodic = dataclasses.replace(WALLED, boundary="periodic")
    report = rf.check(species_loss(periodic), species, tolerance=0.4)
    assert report and "most frames miss" in str(report) and cause(report) == ("boundary", "wall")


def test_a_constraint_is_compared_with_its_own_terms():
    @rf.equation(constraints=["p"])
    def drift(u, v, p):
        return -rf.dx(p), -rf.dy(p), rf.dx(u) + rf.dy(v)

    grid = rf.Grid((16, 16), 1.0, "periodic")
    wave = torch.sin(2 * torch.pi * sum(torch.meshgrid(*grid.coordinates(), indexing="ij")))
    frames = torch.stack([wave, -0.9 * wave, 0 * wave]).expand(2, -1, -1, -1)
    report = rf.check(rf.PDELoss(drift, grid, 0.01, backend="torch"), frames)
    assert report.by_field["p"] == pytest.approx(0.1)


def test_a_missing_coefficient_is_an_error_and_a_stiff_one_is_a_finding():
    loss_fn = rf.PDELoss(rf.equations.burgers, OBLONG, 0.01, backend="torch")
    with pytest.raises(ValueError, match="nu is missing"):
        rf.check(loss_fn, waves())
    report = rf.check(loss_fn, waves(), nu=1e9)
    assert not report and not report.stable


def test_noise_is_given_no_cause():
    noise = torch.randn(waves().shape, generator=torch.Generator().manual_seed(0))
    report = rf.check(wave_loss(), waves() + 0.1 * noise)
    assert not report and not report.suggestions and "noisy" in str(report)


def test_the_figures_are_those_of_the_residual():
    frames, loss_fn = waves(a=1.02)[0], wave_loss()
    residual, change = loss_fn.residual(frames[:-1], frames[1:]), frames.diff(dim=0)
    report = rf.check(loss_fn, frames)
    assert report.residual == pytest.approx(float(residual.norm() / change.norm()))
    by_frame = residual.flatten(1).norm(dim=1) / change.flatten(1).norm(dim=1)
    torch.testing.assert_close(report.by_frame, by_frame)
    assert not rf.check(loss_fn, frames, tolerance=report.residual / 2)


def test_the_loss_s_layout_and_units_are_followed(species):
    frames, mean, std = species[:, 10:].double(), [5.0, -1.0], [0.2, 3.0]
    stored = (frames.flip(2).movedim(2, -1) - frames.new_tensor(mean)) / frames.new_tensor(std)
    loss_fn = species_loss(fields=("v", "u"), channels_last=True, mean=mean, std=std)
    expected = rf.check(species_loss(), frames).by_field
    assert rf.check(loss_fn, stored).by_field == pytest.approx(expected, rel=1e-4)


def test_each_trajectory_has_its_own_coefficients():
    frames, speeds = torch.cat([waves(a=1.0), waves(a=-2.0)]), torch.tensor([1.0, -2.0])
    assert rf.check(wave_loss(), frames, a=speeds)
    assert not rf.check(wave_loss(), frames, a=speeds.flip(0))
    assert cause(rf.check(wave_loss(dt=0.03), frames, a=speeds)) == ("dt", 0.01)


def test_rest_fits_and_motion_does_not_fit_rest():
    assert rf.check(wave_loss(), torch.ones_like(waves())).residual == 0
    assert not rf.check(wave_loss(), waves()[:, :1].expand(-1, 3, -1, -1, -1))


def test_nan_is_refused_unless_it_is_masked():
    frames = waves()
    frames[..., 3, 4] = torch.nan
    with pytest.raises(ValueError, match="NaN"):
        rf.check(wave_loss(), frames)
    assert rf.check(wave_loss(), frames, mask=frames[0, 0, 0].isfinite())


def test_only_cells_that_an_interior_boundary_keeps_count():
    grid = rf.Grid((48, 32), (3.0, 1.0), "periodic")
    frames, interior = waves(grid, a=1.2), dataclasses.replace(grid, boundary="interior")
    whole, part = (rf.check(wave_loss(g, order=2), frames) for g in (grid, interior))
    assert part.residual == pytest.approx(whole.residual, rel=0.1)


@pytest.mark.parametrize(
    ("frames", "message"),
    [
        (waves().mT, "frames must have shape"),
        (waves()[:, :1], "at least two"),
        (waves().long(), "float32"),
    ],
)
def test_unsuitable_frames_are_refused(frames, message):
    with pytest.raises((ValueError, TypeError), match=message):
        rf.check(wave_loss(), frames)


def test_burgers_from_the_cole_hopf_solution():
    x, t = torch.arange(256).double() / 16, 0.1 * torch.arange(20).double()[:, None]
    k, decay = 2 * torch.pi / 4, torch.exp(-0.1 * (2 * torch.pi / 4) ** 2 * t)
    frames = (0.2 * k * decay * torch.sin(k * x) / (1.3 + decay * torch.cos(k * x)))[:, None]
    grid, burgers = rf.Grid(256, 16.0, "periodic"), rf.equations.burgers(nu=0.1)
    explicit, implicit = (
        rf.check(rf.PDELoss(burgers, grid, 0.1, scheme=scheme, backend="torch"), frames)
        for scheme in ("rk4", "crank_nicolson")
    )
    assert explicit.residual < 1e-3 and explicit.residual < implicit.residual < 1e-2
    assert "implicit" in str(implicit)


@pytest.mark.parametrize("trajectories", [2, 8])
def test_a_lines_series_of_fields_and_its_ends_by_trajectory(trajectories):
    ends = torch.linspace(0, 1, trajectories, dtype=torch.float64)[:, None]
    line = rf.Grid(8, 1.0, rf.Dirichlet(ends))
    (x,) = line.coordinates()
    heated = rf.equation(lambda u, *, f: 0.01 * rf.dxx(u) + f)(
        f=rf.Series([0, 1], torch.stack([x, -x * x]))
    )
    start = ends[:, None].expand(-1, 1, 8)
    frames = rf.Solver(heated, line, 0.1, backend="torch").rollout(start, 2)
    assert rf.check(rf.PDELoss(heated, line, 0.1, backend="torch"), frames).residual < 1e-6
