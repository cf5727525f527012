"""The default step is within 2% of a frame's change, or else says why there is none."""

import math
import pickle

import numpy as np
import pytest
import torch
from problems import noise

import rplpo_fast as rf
from rplpo_fast.runtime import substeps

LINE = rf.Grid(64, 1.0, "periodic")
WAVE = torch.sin(2 * math.pi * LINE.coordinates()[0])[None, None]
REST = torch.zeros_like(WAVE)
DRIVEN = rf.Grid(64, 1.0, {"x": (rf.Dirichlet(1.0), "outflow")})
FLUME = rf.Grid((100, 5), (10.0, 0.5), "wall")


@rf.equation
def reaction(u, *, growth=0.0, crowding=0.0):
    return growth * u - crowding * u**2


@rf.equation
def rod(u, *, cold=1e-3):
    return rf.diffusion(cold + u**2, u)


def error(step, exact, start):
    return float((step.cpu() - exact).norm() / (exact - start).norm())


@pytest.mark.parametrize("rate", [-0.3, -2, -40, 2])
def test_decay_and_growth(rate, every_backend, device):
    solver, start = rf.Solver(reaction(growth=rate), LINE, 1.0, backend=every_backend), 1 + WAVE / 3
    assert error(solver(start.to(device)), start * math.exp(rate), start) < 0.02


@pytest.mark.parametrize("level", [1e-3, 0.5])
def test_logistic_growth(level, every_backend, device):
    solver = rf.Solver(reaction(growth=10, crowding=10), LINE, 1.0, backend=every_backend)
    start = level * (1 + WAVE / 10)
    exact = 1 / (1 + (1 / start - 1) * math.exp(-10))
    assert error(solver(start.to(device)), exact, start) < 0.02


@pytest.mark.parametrize("hours", [6, 24, 240])
def test_an_inertial_oscillation(hours, every_backend, device):
    equation, grid = rf.equations.linear_shallow_water, rf.Grid((8, 8), 1e8, "periodic")
    solver = rf.Solver(
        equation(g=0.02, depth=50, f=1e-4), grid, 3600 * hours, backend=every_backend
    )
    turn = 0.36 * hours
    start, exact = (
        torch.tensor(x).view(1, 3, 1, 1).expand(1, 3, 8, 8).contiguous()
        for x in ([1.0, 0, 0], [math.cos(turn), -math.sin(turn), 0])
    )
    assert error(solver(start.to(device)), exact, start) < 0.02


@pytest.mark.parametrize(
    "equation, dt", [(rod, 0.01), (rf.equations.burgers(nu=2e-3), 0.1)], ids=["heat", "inflow"]
)
def test_a_state_that_stiffens_within_the_frame(equation, dt, backend, device):
    converged = rf.Solver(equation, DRIVEN, dt, substeps=1000, backend="torch")(REST)
    assert 0.9 < converged.max() < 1.2
    step = rf.Solver(equation, DRIVEN, dt, backend=backend)(REST.to(device))
    assert error(step, converged, REST) < 0.02


@pytest.mark.parametrize("dt", [0.22, 0.24, 0.26, 1.03])
def test_a_wave_that_comes_nearly_round(dt, every_backend, device):
    solver = rf.Solver(rf.equations.advection_diffusion(vx=1.0), LINE, dt, backend=every_backend)
    phase, angle = 8 * math.pi * LINE.coordinates()[0][None, None], math.pi / 8
    turn = dt * 64 * (8 * math.sin(angle) - math.sin(2 * angle)) / 6  # at order 4
    start = torch.cat([phase.sin(), 10 * (phase / 4).sin()]).to(device)  # the second goes less far
    for step in solver(start), solver.rollout(start, 2)[:, 1]:
        assert error(step[0], (phase - turn).sin(), phase.sin()) < 0.02


@pytest.mark.parametrize("start", [0.3, 0.47])
@pytest.mark.parametrize("push", [0.0, 0.5])
def test_dry_friction_comes_to_rest(start, push, backend, device):
    equation = rf.equation(lambda u, *, push: push - rf.sign(u))
    solver = rf.Solver(equation(push=push), rf.Grid(1, 1.0, "wall"), 1.0, backend=backend)
    assert solver(torch.full((1, 1, 1), start, device=device)).abs() < 0.02 * start


def test_a_switch_that_no_count_resolves_is_named_with_a_remedy_that_works():
    grid, start = rf.Grid(1, 1.0, "wall"), torch.full((1, 1, 1), 1e-4)
    with pytest.raises(rf.BlowUp, match=r"jumps back and forth.*tanh"):
        rf.Solver(rf.equation(lambda u: -rf.sign(u)), grid, 1.0)(start)
    assert rf.Solver(rf.equation(lambda u: -rf.tanh(u / 0.01)), grid, 1.0)(start).abs() < 2e-6


def test_a_given_number_is_obeyed():
    step = rf.Solver(reaction(growth=-2), LINE, 1.0, substeps=1, backend="torch")(1 + REST)
    torch.testing.assert_close(step, REST + 1 - 2 + 2 - 8 / 6 + 16 / 24)


def test_a_large_offset_costs_float32_only_its_last_digits():
    grid = rf.Grid(256, 1.0, "periodic")
    heat = rf.Solver(rf.equations.advection_diffusion(nu=0.01), grid, 0.4)
    anomaly = 0.1 * torch.sin(2 * math.pi * grid.coordinates()[0])[None, None]
    exact = 300 + anomaly * math.exp(-0.004 * (2 * math.pi) ** 2)
    last_digit = 2.0**-15
    assert (heat((300 + anomaly).float()) - exact).std() < 2 * last_digit


def test_coordinates_far_from_the_origin_keep_their_digits(every_backend, device):
    def source(u):
        return rf.exp(-((rf.coordinates()[0] - 5_400_002.0) ** 2))

    grid = rf.Grid(40, 4.0, "wall", origin=5.4e6)
    solver = rf.Solver(rf.equation(source), grid, 1.0, backend=every_backend)
    exact = torch.exp(-((torch.arange(40) / 10 + 0.05 - 2) ** 2))
    torch.testing.assert_close(solver(torch.zeros(1, 1, 40, device=device))[0, 0].cpu(), exact)


@pytest.mark.parametrize("size", [1e19, 1e-18])
def test_fields_of_any_size_give_the_loss_of_size_one(size, every_backend, device):
    def loss_and_gradient(size):
        equation = rf.equations.advection_diffusion(nu=0.01)
        loss_fn = rf.PDELoss(equation, LINE, 0.01, scale=size, backend=every_backend)
        before = (size * WAVE).float().to(device).requires_grad_()
        loss = loss_fn(before, 0.9 * before.detach())
        return loss, size * torch.autograd.grad(loss, before)[0]

    torch.testing.assert_close(
        loss_and_gradient(size), loss_and_gradient(1.0), rtol=1e-3, atol=1e-7
    )


def dam(downstream):
    h = torch.where(FLUME.coordinates()[0] < 5, 2.0, downstream)[:, None].expand(100, 5)
    return torch.stack([h, 0 * h, 0 * h])[None]


@pytest.mark.parametrize("downstream, cause", [(1.0, "shock"), (0.0, "dry cell")])
def test_water_that_needs_flood_says_so(downstream, cause):
    state = dam(downstream)
    with pytest.raises(rf.BlowUp, match=rf"from frame \d+ .*{cause}.*equations.flood") as raised:
        rf.Solver(rf.equations.shallow_water, FLUME, 0.05).rollout(state, 100)
    assert raised.value.cause == cause and "units" not in str(raised.value)
    frames = rf.Solver(rf.equations.flood, FLUME, 0.05).rollout(state, 100)
    assert 0 <= frames[:, :, 0].min() <= frames[:, :, 0].max() < 2.2


def test_a_negative_depth_is_refused_and_not_filled(every_backend, device):
    solver = rf.Solver(rf.equations.flood, FLUME, 0.05, backend=every_backend)
    with pytest.raises(rf.BlowUp, match=r"h starts as low as -0.2"):
        solver(dam(-0.2).to(device))


def test_a_sink_on_dry_land_is_named_with_a_remedy_that_works(monkeypatch):
    monkeypatch.setattr(substeps, "MAX_SUBSTEPS", 100)
    seeping = rf.equation(lambda h, *, fade: -0.01 * (fade * rf.minimum(h / 1e-3, 1) + 1 - fade))
    solver = rf.Solver(rf.equations.flood + seeping, FLUME, 0.05)
    with pytest.raises(rf.BlowUp, match=r"a sink takes h below 0.*minimum"):
        solver(dam(0.0), fade=0)
    assert solver(dam(0.0), fade=1)[:, 0].sum() == pytest.approx(250 * (2 - 5e-4), abs=0.02)


def test_an_untrained_networks_depths_are_refused_with_a_remedy_that_works():
    grid, frames = rf.Grid((16, 16), 0.25, "periodic"), noise(2, 3, 3, 16, 16).float()
    equation = rf.equations.shallow_water(g=1.0)
    with pytest.raises(rf.BlowUp, match=r"dry cell.*crank_nicolson"):
        rf.PDELoss(equation, grid, 0.01).trajectory(frames)
    remedy = rf.PDELoss(equation, grid, 0.01, scheme="crank_nicolson", backend="torch")
    assert remedy.trajectory(frames).isfinite()


def test_stiffness_is_named_with_a_remedy_that_works(backend, device):
    equation, start = rf.equations.advection_diffusion(nu=10.0), (1 + WAVE).to(device)
    with pytest.raises(rf.BlowUp, match="etdrk2") as raised:
        rf.Solver(equation, LINE, 1.0, backend=backend)(start)
    assert raised.value.cause == "stiffness"
    step = rf.Solver(equation, LINE, 1.0, scheme="etdrk2", backend="torch")(start)
    torch.testing.assert_close(step, torch.ones_like(step))


def test_nonlinear_stiffness_is_told_a_frame_time_that_works():
    start = 30 + WAVE
    with pytest.raises(rf.BlowUp, match=r"at most \S+ apart") as raised:
        rf.Solver(rod, LINE, 1.0)(start)
    dt = float(str(raised.value).split()[-2])
    assert rf.Solver(rod, LINE, dt)(start).std() < 0.01


def test_a_true_blow_up_names_its_frame_and_sample(backend, device, monkeypatch):
    monkeypatch.setattr(substeps, "MAX_SUBSTEPS", 100)  # to give up sooner
    start = torch.cat([REST + 0.1, REST + 1]).to(device)  # the second is 1 / (1 - t)
    with pytest.raises(rf.BlowUp, match=r"frame 3 of sample 1.*true blow-up") as raised:
        rf.Solver(reaction(crowding=-1), LINE, 0.3, backend=backend).rollout(start, 6)
    copy = pickle.loads(pickle.dumps(raised.value))  # as a worker process sends it
    assert (copy.frame, copy.cause) == (3, "blow-up")


def test_an_undefined_tendency_is_named(every_backend, device):
    loss_fn = rf.PDELoss(rf.equation(lambda u: rf.sqrt(u)), LINE, 0.1, backend=every_backend)
    with pytest.raises(rf.BlowUp, match="Guard the argument"):
        loss_fn(WAVE.to(device), WAVE.to(device))


@pytest.mark.parametrize("peak", [3.0, 30.0])
def test_a_rate_that_a_series_raises(peak, every_backend, device):
    growth = rf.Series([0.0, 1.0], [0.0, -peak])
    solver = rf.Solver(reaction(growth=growth), LINE, 0.5, backend=every_backend).to(device)
    with torch.inference_mode():
        frames = solver.rollout((1 + REST).to(device), 2)
    assert error(frames[:, 1], REST + math.exp(-peak / 8), 1) < 0.02
    assert (
        error(frames[:, 2], frames[:, 1].cpu() * math.exp(-peak * 3 / 8), frames[:, 1].cpu()) < 0.02
    )


def test_a_pulse_in_one_cell_of_a_series():
    values = torch.zeros(5, 32, 32, dtype=torch.float64)
    values[2, 10, 12] = 1
    source = rf.Series([0, 0.1, 0.2, 0.3, 1], values)
    equation, grid = rf.equation(lambda u, *, source: source), rf.Grid((32, 32), 1.0, "wall")
    step = rf.Solver(equation(source=source), grid, 1.0, backend="torch")(values[:1, None])
    assert step[0, 0, 10, 12] == pytest.approx(0.1, rel=0.02)


@pytest.mark.parametrize(
    "source, integral",
    [
        (lambda t: rf.where((t > 0.13) & (t < 0.42), 1, 0), 0.29),
        (lambda t: rf.where(t < 1, 1, 0), 1.0),
        (lambda t: rf.maximum(t - 0.7, 0), 0.045),
        (lambda t: 1 / (1 + 400 * (t - 0.3) ** 2), (math.atan(14) + math.atan(6)) / 20),
    ],
    ids=["pump", "switch at the end", "ramp", "pulse"],
)
def test_a_source_that_switches_within_the_frame(source, integral):
    solver = rf.Solver(rf.equation(lambda u: source(rf.time())), LINE, 1.0, backend="torch")
    assert error(solver(REST), REST + integral, REST) < 0.02


@pytest.mark.parametrize("h, manning, dt", [(1.0, 0.1, 20.0), (0.1, 0.05, 2.0), (0.1, 0.05, 10.0)])
def test_friction_that_is_faster_than_the_waves(h, manning, dt):
    solver = rf.Solver(rf.equations.flood(manning=manning), rf.Grid(16, 1000.0, "periodic"), dt)
    start = torch.full((1, 2, 16), h, dtype=torch.float64)
    exact = h / (1 + 9.81 * manning**2 * h * dt / h ** (7 / 3))
    assert error(solver(start)[:, 1], torch.tensor(exact).expand(1, 16), h) < 0.02


def test_a_small_pulse_in_a_series_that_is_large_elsewhere():
    source = rf.Series([0, 0.4, 0.5, 0.6, 1, 2, 100], [0, 0, 1.0, 0, 0, 0, 1000])
    equation = rf.equation(lambda u, *, source: source)
    step = rf.Solver(equation(source=source), LINE, 1.0, backend="torch")(REST)
    assert error(step, REST + 0.1, REST) < 0.02


def test_a_start_time_that_is_not_finite_is_refused():
    with pytest.raises(ValueError, match="t0 must be finite"):
        rf.Solver(reaction, LINE, 1.0, backend="torch")(REST, t0=torch.tensor([math.nan]))


def test_a_date_is_not_taken_for_a_number():
    dates = np.array(["2024-05-06"], "datetime64[D]")
    with pytest.raises(ValueError, match="t0 must be a number"):
        rf.Solver(reaction, LINE, 1.0, backend="torch")(REST, t0=dates)
