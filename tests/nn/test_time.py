"""`rf.time()`, `t0` and `rf.Series`."""

import numpy as np
import pytest
import torch
from problems import TERRAIN, assert_close, noise, outcome

import rplpo_fast as rf
from rplpo_fast.backends import cpp

LINE = rf.Grid(8, 1.0, "periodic")
forced = rf.equation(lambda u, *, f: f)


@pytest.mark.parametrize(
    ("scheme", "degree"),
    [("rk2", 1), ("ssprk2", 1), ("rk3", 3), ("ssprk3", 3), ("rk4", 3), ("rk5", 5), ("etdrk4", 3)],
)
def test_each_stage_sees_its_own_time(scheme, degree):
    power = rf.equation(lambda u: (degree + 1) * rf.time() ** degree)
    solver = rf.Solver(power, LINE, 0.5, scheme=scheme, substeps=2, backend="torch")
    t0 = torch.tensor([0.37, -2.0], dtype=torch.float64)
    frames = solver.rollout(torch.zeros(2, 1, 8, dtype=torch.float64), 3, t0=t0)
    times = t0[:, None] + 0.5 * torch.arange(4)
    assert_close(frames[:, :, 0, 0], times ** (degree + 1) - t0[:, None] ** (degree + 1))


@pytest.mark.parametrize("scheme", ["rk4", "crank_nicolson", "central"])
def test_a_trajectorys_frames_see_their_own_times(scheme):
    loss_fn = rf.PDELoss(
        rf.equation(lambda u: 2 * rf.time()), LINE, 0.5, scheme=scheme, backend="torch"
    )
    frames = ((3 + 0.5 * torch.arange(5.0).double()) ** 2).view(1, 5, 1, 1).expand(-1, -1, -1, 8)
    assert loss_fn.trajectory(frames, t0=3) < 1e-24 < 0.1 < loss_fn.trajectory(frames)


@pytest.mark.parametrize("batch", [3, 5, 8])
def test_a_forcing_by_frame_is_not_taken_for_one_by_sample(batch):
    forcing = noise(5, 8)
    sums = 0.05 * (forcing[1:] + forcing[:-1]).cumsum(0)
    frames = torch.cat([0 * sums[:1], sums])[None, :, None].expand(batch, -1, -1, -1)
    loss_fn = rf.PDELoss(forced, LINE, 0.1, backend="torch")
    assert loss_fn.trajectory(frames, f=rf.Series(0.1 * np.arange(5), forcing)) < 1e-30


@rf.equation
def driven(u, *, nu, f, epoch):
    x, _ = rf.coordinates()
    return nu * rf.laplacian(u) + f + rf.sin(3 * (rf.time() - epoch) + x)


def test_clock_times_lose_nothing_in_float32(every_backend, device):
    times, record, forcing = np.arange(9) / 64, noise(9), noise(9, *TERRAIN.shape)

    def rollout(state, epoch, backend):
        def series(values):
            return rf.Series(epoch + times, values.to(state))

        boundary = {"x": rf.Dirichlet(series(record)), "y": rf.Neumann(lambda t, x, y: t - epoch)}
        equation = driven(nu=series(0.03 + 0.1 * record), f=series(forcing), epoch=epoch)
        solver = rf.Solver(equation, rf.Grid(TERRAIN.shape, 1.0, boundary), 1 / 32, backend=backend)
        return solver.rollout(state, 3, t0=epoch + np.array([0, 1 / 128]))

    state = noise(2, 1, *TERRAIN.shape).float()
    late = outcome(
        lambda x: rollout(x, 1.7e9, every_backend), state, device=device, dtype=state.dtype
    )
    assert_close(late, outcome(lambda x: rollout(x, 0.0, "torch"), state), 1e-5)


def test_default_substeps_follow_a_forcing_that_is_faster_than_the_frames():
    times = np.linspace(0, 2, 201)
    exact = (1 - np.cos(20 * np.arange(3.0))) / 20
    sampled = forced(f=rf.Series(times, np.sin(20 * times)))
    for equation in rf.equation(lambda u: rf.sin(20 * rf.time())), sampled:
        frames = rf.Solver(equation, LINE, 1.0, backend="torch").rollout(torch.zeros(1, 1, 8), 2)
        assert frames[0, :, 0, 0].tolist() == pytest.approx(exact, abs=0.02 * exact.max())


def test_a_long_driven_rollout_is_one_launch(monkeypatch):
    times = np.linspace(0, 10, 301)
    grid = rf.Grid(16, 1.0, {"x": (rf.Dirichlet(rf.Series(times, np.sin(times))), "wall")})
    solver = rf.Solver(rf.equations.advection_diffusion(nu=0.1), grid, 0.01, backend="cpp")
    launches, launch = [], cpp.Kernel._launch
    monkeypatch.setattr(cpp.Kernel, "_launch", lambda *x: launches.append(1) or launch(*x))
    frames = solver.rollout(torch.zeros(1, 1, 16, dtype=torch.float64), 1000)
    assert len(launches) == 2  # the first finds the substeps
    assert_close(solver(frames[:, 700], t0=7.0), frames[:, 701])


@pytest.mark.parametrize("t0", [-0.1, 0.95, [0.0, 0.95]])
def test_a_series_must_cover_the_call(t0):
    solver = rf.Solver(forced(f=rf.Series([0, 1], [0, 1])), LINE, 0.1, backend="torch")
    solver.rollout(torch.zeros(2, 1, 8), 10)
    with pytest.raises(ValueError, match="series of f covers the times 0 to 1"):
        solver(torch.zeros(2, 1, 8), t0=t0)


def test_a_series_that_is_changed_is_read_again():
    series = rf.Series([0, 1], torch.ones(2, 8))
    solver, state = rf.Solver(forced(f=series), LINE, 1.0, backend="torch"), torch.zeros(1, 1, 8)
    assert solver(state).mean() == 1
    series.values.mul_(2)
    assert solver(state).mean() == 2
    series.values = 3 * torch.ones(2, 8)
    assert solver(state).mean() == 3


def test_a_start_time_that_float32_has_rounded_is_refused():
    solver = rf.Solver(rf.equation(lambda u: rf.time()), LINE, 1.0, backend="torch")
    with pytest.raises(ValueError, match="float64"):
        solver(torch.zeros(1, 1, 8), t0=torch.tensor([1.7e9]))


@pytest.mark.parametrize(
    ("times", "values", "named"),
    [
        ([0, 2, 1], [1, 2, 3], "2 is followed by 1"),
        ([0, 1], [1, np.nan], "finite"),
        ([0, 1, 2], [1, 2], "first axis"),
        ([0], [1], "at least 2"),
    ],
)
def test_a_bad_series_is_named(times, values, named):
    with pytest.raises(ValueError, match=named):
        rf.Series(times, values)


def test_a_series_that_served_in_inference_mode_still_gives_gradients():
    def solver():
        speed = rf.Series(torch.tensor([0, 0.45, 2.0]), torch.tensor([0.0, 1, -1]))
        equation = rf.equations.advection_diffusion(nu=0.1, vx=speed)
        return rf.Solver(equation, rf.Grid(16, 4.0, "periodic"), dt=0.1)

    used, u = solver(), torch.randn(1, 1, 16)
    with torch.inference_mode():
        used.rollout(u, 3, t0=0.3)
    u.requires_grad_()
    got, fresh = (torch.autograd.grad(s.rollout(u, 3, t0=0.3).norm(), u) for s in (used, solver()))
    torch.testing.assert_close(got, fresh)
