"""Unknown numbers, from exact solutions and guesses that are far off."""

import pytest
import torch

import rplpo_fast as rf
from rplpo_fast.methods.ensemble import trials

GRID, DT = rf.Grid(48, 1.0, "periodic"), 0.03
SENSORS = rf.Sensors.regular(GRID, 5)
OFFSETS = 0.03 * torch.tensor([0, 0.7, -1, 0.6, 0.2, -0.9, 0.9, -0.4, -0.4, 0])
K = 2 * torch.pi * torch.arange(1, 4, dtype=torch.float64).view(3, 1, 1, 1)


def modes(records, frames, sensors=SENSORS):
    """Amplitudes, phases at the sensors and times, to broadcast to (mode, record, time, sensor)."""
    generator = torch.Generator().manual_seed(0)
    sizes, phases = torch.rand(2, 3, records, 1, 1, generator=generator)
    return (
        2 * sizes / K,
        K * sensors.positions[:, 0] + 7 * phases,
        DT * torch.arange(frames)[:, None],
    )


def fitted(equation, guesses, *fields, sensors=SENSORS):
    values = {name: torch.nn.Parameter(torch.tensor(guess)) for name, guess in guesses.items()}
    solver = rf.Solver(equation(**values), sensors.grid, DT)
    readings = torch.stack(fields, 2).float()
    model = rf.fit(readings, sensors, solver, "ensemble", epochs=1, members=48, device="cpu")
    return model, {name: value.item() for name, value in values.items()}


def estimated(equation, name, guess, *fields, **named):
    model, values = fitted(equation, {name: guess}, *fields, **named)
    return model, values[name], model.intervals[name]


def noisy(u):
    return u + 0.02 * u.std() * torch.randn(u.shape, generator=torch.Generator().manual_seed(1))


def drifting(records, frames, speed, nu, sensors=SENSORS):
    sizes, phases, time = modes(records, frames, sensors)
    return noisy((sizes * torch.cos(phases - speed * K * time) * (-nu * K**2 * time).exp()).sum(0))


@rf.equation
def transport(u, *, speed, nu):
    return nu * rf.laplacian(u) - speed * rf.dx(u)


@pytest.mark.parametrize("guess", [4e-4, 0.2])
def test_a_viscosity_is_found_from_readings_without_noise(guess):
    nu, (sizes, phases, time) = 0.02, modes(8, 10)
    decayed = sizes * torch.exp(-nu * K**2 * time)  # of the potential in Cole and Hopf's solution
    u = 2 * nu * (K * decayed * phases.sin()).sum(0) / (1 + (decayed * phases.cos()).sum(0))
    _, found, (low, high) = estimated(rf.equations.burgers, "nu", guess, u)
    assert found == pytest.approx(nu, rel=0.02) and low < nu < high


@pytest.mark.parametrize(
    ("records", "frames", "guess"), [(8, 10, 0.6), (8, 10, 8.0), (1, 120, 3.0)]
)
def test_a_wave_speed_is_found_from_one_field_that_starts_at_rest(records, frames, guess):
    sizes, phases, time = modes(records, frames)
    phi = (sizes * phases.cos() * torch.cos(K * time)).sum(0)
    model, found, (low, high) = estimated(rf.equations.wave, "c", guess, phi, phi * torch.nan)
    assert found == pytest.approx(1, rel=0.01) and low < 1 < high
    assert model.spin_up > 0  # a tracker may start in mid-flow


@pytest.mark.parametrize("guess", [-0.1, -2.0])
def test_a_guess_of_the_wrong_sign_is_turned_round(guess):
    @rf.equation
    def drift(u, *, speed):
        return -speed * rf.dx(u)

    sizes, phases, time = modes(8, 10)
    u = (sizes * torch.cos(phases - 0.7 * K * time)).sum(0)
    assert estimated(drift, "speed", guess, u)[1] == pytest.approx(0.7, rel=0.01)


def warming_rod(nu):
    rod = rf.Grid(48, 1.0, [(rf.Dirichlet(1.0), rf.Dirichlet(0.0))])
    sensors = rf.Sensors.at(rod, torch.linspace(0.1, 0.9, 7)[:, None])
    x, time = sensors.positions[:, 0], DT * torch.arange(5, 125)[:, None]
    k = torch.pi * torch.arange(1, 60).view(-1, 1, 1)
    u = 1 - x - (2 / k * torch.sin(k * x) * torch.exp(-nu * k**2 * time)).sum(0)
    return noisy(u[None]), sensors


def test_a_rod_that_warms_from_one_end_is_not_taken_for_gauges_with_offsets():
    nu, (u, sensors) = 0.03, warming_rod(0.03)
    model, found, (low, high) = estimated(transport(speed=0.0), "nu", 0.1, u, sensors=sensors)
    assert found == pytest.approx(nu, rel=0.05) and low < nu < high
    assert not model.offset.any()


def test_offsets_are_told_from_a_slow_flows_profile():
    offsets = 0.03 * torch.arange(len(SENSORS)).mul(2.3).sin()
    model, _ = fitted(transport(speed=0.0, nu=0.01), {}, drifting(1, 100, 0.0, 0.01) + offsets)
    assert (model.offset[0] - offsets).std() < 0.1 * offsets.std()


def test_held_ends_show_an_offset_that_all_gauges_share():
    u, sensors = warming_rod(0.03)
    model, _ = fitted(transport(speed=0.0, nu=0.03), {}, u + 0.05, sensors=sensors)
    assert (model.offset - 0.05).abs().max() < 0.01


@pytest.mark.parametrize(
    ("gauges", "every"), [(3, 1), (10, 1), (10, 2), (32, 1)], ids=["few", "usual", "slow", "many"]
)
def test_offsets_are_told_from_a_slow_flows_profile_and_level(gauges, every):
    sensors = rf.Sensors.at(GRID, (torch.arange(gauges) + 0.3) / gauges)
    offsets = 0.03 * torch.arange(gauges).mul(2.3).sin()
    offsets -= offsets.quantile(0.5)  # a periodic flow cannot show what they share
    u = drifting(1, 100, 0.1, 0.005, sensors) + offsets
    u[:, torch.arange(100) % every > 0] = torch.nan
    model, _ = fitted(transport(speed=0.1, nu=0.005), {}, u, sensors=sensors)
    assert (model.offset[0] - offsets).square().mean().sqrt() < 0.15 * offsets.std()


@pytest.mark.parametrize(("records", "frames"), [(1, 40), (6, 10)])
def test_offsets_are_learned_from_short_records(records, frames):
    model, _ = fitted(
        transport(speed=0.1, nu=0.005), {}, drifting(records, frames, 0.1, 0.005) + OFFSETS
    )
    assert (model.offset[0] - OFFSETS).square().mean().sqrt() < 0.3 * OFFSETS.std()


@pytest.mark.parametrize(("records", "frames"), [(1, 40), (6, 10), (1, 100)])
def test_true_gauges_get_no_offsets(records, frames):
    model, _ = fitted(transport(speed=0.1, nu=0.005), {}, drifting(records, frames, 0.1, 0.005))
    assert not model.offset.any() and not model.offset_effects.any()


def test_the_spread_allows_for_a_level_that_offsets_leave_open():
    offsets = OFFSETS + 0.03 / 12**0.5  # the deviation of the median of ten even draws within 0.03
    u = drifting(1, 100, 0.1, 0.005) + offsets
    model, _ = fitted(transport(speed=0.1, nu=0.005), {}, u)
    tracker = model.track()
    *_, estimate = (tracker.update(reading[None]) for reading in u[0])
    sizes, phases, time = modes(1, 100, rf.Sensors.regular(GRID, 1))
    truth = (sizes * torch.cos(phases - 0.1 * K * time) * (-0.005 * K**2 * time).exp()).sum(0)
    error = (estimate.mean - truth[0, -1]).square().mean().sqrt()
    for spread in estimate.spread, tracker.members.std(0), tracker.forecast().spread:
        assert 0.7 < spread.mean() / error < 1.4
    assert tracker.forecast().readings_spread.max() < error  # as a gauge's offset cancels the level


def test_the_offsets_of_more_gauges_than_can_float_are_found(monkeypatch):
    monkeypatch.setattr(trials, "MOST_FLOATING", 12)
    sensors = rf.Sensors.regular(GRID, 2)
    offsets = 0.03 * torch.arange(len(sensors)).mul(2.3).sin()
    u = drifting(1, 50, 0.1, 0.005, sensors) + offsets
    model, _ = fitted(transport(speed=0.1, nu=0.005), {}, u, sensors=sensors)
    assert (model.offset[0] - offsets).std() < 0.15 * offsets.std()


def test_a_slow_tide_is_not_taken_for_short_waves_between_the_gauges():
    channel = rf.Grid(40, 10.0, [(rf.Incoming(0.0, still=1.0), "wall")])
    sensors = rf.Sensors.at(channel, [1.2, 2.7, 4.4, 6.4, 9.4])
    inland, time = 10 - sensors.positions[:, 0], 0.25 * torch.arange(72)[:, None]
    tide = sum(
        size * torch.cos(pace / 9.81**0.5 * inland) * torch.cos(pace * time + 4)
        for size, pace in [(7e-3, 0.25), (3e-3, 0.82)]
    )
    h, g = 1 + noisy(tide[None]), torch.nn.Parameter(torch.tensor(0.2))
    solver = rf.Solver(rf.equations.shallow_water(g=g), channel, 0.25, substeps=6)
    readings = torch.stack([h, h * torch.nan], 2).float()
    model = rf.fit(readings, sensors, solver, "ensemble", epochs=1, members=32, device="cpu")
    low, high = model.intervals["g"]
    assert 8 < low < 9.81 < high < 12


def test_gravity_is_found_under_a_tide_that_nobody_gave():
    channel = rf.Grid(24, 1.2, [(rf.Incoming(0.0, still=1.0), "wall")])
    sensors = rf.Sensors.at(channel, [0.12, 0.36, 0.6, 0.84, 1.08])
    inland, time = 1.2 - sensors.positions[:, 0], DT * torch.arange(100)[:, None]
    tide = sum(torch.cos(pace / 9.81**0.5 * inland) * torch.cos(pace * time) for pace in (2, 7))
    h = 1 + noisy(3e-3 * tide[None])
    water = rf.equations.shallow_water
    _, found, (low, high) = estimated(water, "g", 5.0, h, h * torch.nan, sensors=sensors)
    assert found == pytest.approx(9.81, rel=0.05) and low < 9.81 < high


def test_gauges_with_offsets_do_not_bias_a_number():
    nu = 0.01
    u = drifting(1, 100, 0.0, nu) + OFFSETS
    model, found, (low, high) = estimated(transport(speed=0.0), "nu", 0.1, u)
    assert found == pytest.approx(nu, rel=0.1) and low < nu < high
    assert (model.offset[0] - OFFSETS).square().mean().sqrt() < 0.3 * OFFSETS.std()


def test_a_run_that_is_resumed_keeps_its_intervals(tmp_path):
    def fit(**named):
        solver = rf.Solver(
            transport(speed=0.0, nu=torch.nn.Parameter(torch.tensor(0.02))), GRID, DT
        )
        readings, options = drifting(2, 6, 0.0, 0.01)[:, :, None], {"epochs": 1, "members": 24}
        return rf.fit(readings, SENSORS, solver, "ensemble", folder=tmp_path, **options, **named)

    assert fit().intervals["nu"] == fit(resume=True).intervals["nu"]


def test_two_numbers_are_found_together():
    _, found = fitted(transport, {"speed": 0.05, "nu": 0.05}, drifting(8, 10, 0.5, 0.01))
    assert found == pytest.approx({"speed": 0.5, "nu": 0.01}, rel=0.05)


def test_the_interval_of_a_number_that_is_0_holds_0():
    u = drifting(8, 10, 0.0, 0.01)
    low, high = estimated(transport(nu=0.01), "speed", 0.5, u)[2]
    assert -0.02 < low < 0 < high < 0.02


def test_numbers_that_make_up_for_each_other_get_no_bounds(tmp_path):
    @rf.equation
    def heat(u, *, conductivity, capacity):
        return conductivity / capacity * rf.laplacian(u)

    model, found = fitted(heat, {"conductivity": 0.1, "capacity": 2.0}, drifting(8, 10, 0.0, 0.01))
    assert found["conductivity"] / found["capacity"] == pytest.approx(0.01, rel=0.05)
    model.save(tmp_path / "model.pt")
    intervals = rf.load(tmp_path / "model.pt").intervals
    assert {tuple(each) for each in intervals.values()} == {(-torch.inf, torch.inf)}
