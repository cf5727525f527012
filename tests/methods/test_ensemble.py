"""The ensemble filter: its algebra against a Kalman filter's, and its tracker on made-up flows."""

import copy
import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import rplpo_fast as rf
from rplpo_fast.methods.ensemble import filter as filter_module
from rplpo_fast.methods.ensemble import tracker as tracker_module
from rplpo_fast.methods.ensemble.analysis import Covariance, Taper, analyse
from rplpo_fast.methods.ensemble.floating import Belief
from rplpo_fast.methods.ensemble.offsets import try_anchoring
from rplpo_fast.methods.ensemble.perturbations import Bounds, RandomFields
from rplpo_fast.methods.ensemble.trials import Stretches
from rplpo_fast.methods.ensemble.tuning import Search
from rplpo_fast.methods.ensemble.watch import Watch
from rplpo_fast.sensing.screening import allowing_gaps

CELLS, LENGTH, DT, NOISE, SPEED = 40, 10.0, 0.1, 4e-4, math.sqrt(9.81)
GRID = rf.Grid(CELLS, LENGTH, "wall")
PLACES = [0.7, 1.9, 3.3, 4.6, 5.2, 6.8, 8.1, 9.4]
OFFSETS = torch.tensor([0, 3e-3, 0, -2e-3, 0, 0, -1e-3, 0])
QUICK = {"method": "ensemble", "members": 48, "epochs": 1, "device": "cpu"}


def seiches(x, frames=200, seed=0):
    """(time, field, place): standing waves on water 1 m deep, by linear theory."""
    random, time = np.random.default_rng(seed), DT * np.arange(frames)[:, None]
    depth, discharge = 1.0, 0.0
    for k in np.pi / LENGTH * np.arange(1, 6):
        phase = SPEED * k * time + random.uniform(0, 2 * np.pi)
        depth = depth + 4e-3 * np.cos(k * np.array(x)) * np.cos(phase)
        discharge = discharge + 4e-3 * SPEED * np.sin(k * np.array(x)) * np.sin(phase)
    return torch.tensor(np.stack([depth, discharge], 1)).float()


def gauged(seed=0):
    readings = seiches(PLACES, seed=seed) + OFFSETS
    readings += NOISE * torch.randn(readings.shape, generator=torch.Generator().manual_seed(seed))
    readings[:, 1] = torch.nan
    return readings


def tank(**options):
    return rf.Solver(rf.equations.shallow_water(g=9.81), GRID, DT, substeps=2, **options)


@pytest.fixture(scope="module")
def model():
    sensors = rf.Sensors.at(GRID, PLACES, names=[f"G{n}" for n in range(8)])
    return rf.fit(gauged()[None], sensors, tank(), **QUICK | {"epochs": 2, "tuning_frames": 120})


def channel():
    grid = rf.Grid(CELLS, LENGTH, {"x": (rf.Incoming(0.0, still=1.0),) * 2})
    return rf.Solver(rf.equations.shallow_water, grid, DT, substeps=2)


TRUTH, READINGS = seiches(GRID.coordinates()[0].numpy(), seed=1), gauged(1)
WAVES = TRUTH.std(0).mean(1)


def error(found, truth=TRUTH, frames=slice(100, None)):
    """Of each field, in parts of its waves."""
    return (found.mean.cpu() - truth)[frames].square().mean((0, 2)).sqrt() / WAVES


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(3, 12), st.integers(1, 7), st.integers(1, 9), st.integers(0, 99))
def test_an_update_is_the_kalman_filters(count, gauges, cells, seed):
    random = np.random.default_rng(seed)
    members, reads = random.normal(size=(count, cells)), random.normal(size=(gauges, cells))
    misfit, before = random.normal(size=gauges), np.atleast_2d(np.cov(members.T))
    total = reads @ before @ reads.T + np.eye(gauges)
    gain = before @ reads.T @ np.linalg.inv(total)
    departures = reads @ (members - members.mean(0)).T
    covariance = Covariance.of(torch.tensor(members), members, departures)
    given = covariance.with_gauges, departures, misfit, np.ones(gauges, bool), 0
    weights, errors, whiten = analyse(*given)
    after = members + weights @ covariance.with_state.numpy()
    np.testing.assert_allclose(covariance.with_inflow, covariance.with_state, atol=1e-9)
    np.testing.assert_allclose(after.mean(0), members.mean(0) + gain @ misfit, atol=1e-9)
    np.testing.assert_allclose(np.cov(after.T), before - gain @ reads @ before, atol=1e-9)
    jitter = random.normal(size=departures.shape)
    moves = analyse(*given, jitter)[0] @ covariance.with_inflow
    np.testing.assert_allclose(moves.T, gain @ (misfit[:, None] - departures - jitter), atol=1e-9)
    assert float(errors @ errors) == pytest.approx(misfit @ np.linalg.solve(total, misfit))
    assert np.linalg.det(whiten) ** -2 == pytest.approx(np.linalg.det(total))


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(1, 6), st.integers(0, 99))
def test_the_belief_in_offsets_is_that_of_least_squares(model, frames, seed):
    random, belief = np.random.default_rng(seed), Belief(model, model.presence.numpy() > 0)
    slopes, prior = 1e3 * random.normal(size=(frames, 5, len(belief.mean))), belief.covariance
    misfits, cost = random.normal(size=(frames, 5)), 0
    for slope, misfit in zip(slopes, misfits, strict=True):
        errors, deviations = belief.learn(slope, misfit - slope @ belief.mean)
        cost += errors @ errors / 2 + np.log(deviations).sum()
    slopes, misfits = np.concatenate(slopes), misfits.ravel()
    covariance = np.linalg.inv(np.linalg.inv(prior) + slopes.T @ slopes)
    np.testing.assert_allclose(belief.covariance, covariance, atol=1e-15)
    np.testing.assert_allclose(belief.mean, covariance @ slopes.T @ misfits, atol=1e-12)
    total = slopes @ prior @ slopes.T + np.eye(len(misfits))
    whole = misfits @ np.linalg.solve(total, misfits) + np.linalg.slogdet(total)[1]
    assert cost == pytest.approx(whole / 2)


def test_a_taper_weighs_by_distance_and_wraps_round():
    grid = rf.Grid((20, 5, 3), (20.0, 5.0, 3.0), {"x": "periodic", "y": "wall", "z": "wall"})
    taper = Taper(grid, rf.Sensors(grid, [[0, 0, 0], [10, 4, 2]]).positions, 2.0, torch.zeros(()))
    near = taper.spread_out(torch.tensor([[1.0, 0.0]]))[0]
    assert near[0, 2, 1] == pytest.approx(math.exp(-(2**2 + 1**2) / 8))
    assert near[1, 0, 0] == pytest.approx(float(near[19, 0, 0])) and near[10, 0, 0] < 0.01
    ones = Covariance(torch.ones(2, 300), np.ones((2, 0)), np.ones((2, 2)))
    weighed = taper.weigh(ones)
    torch.testing.assert_close(weighed.with_state[0], near.flatten())
    assert weighed.with_gauges[0, 1] == pytest.approx(float(near[10, 4, 2]), rel=1e-4)


def test_a_remembered_covariance_is_not_scaled_up_by_a_sudden_local_spread():
    far_reaching = Covariance(torch.tensor([[1.0, 1.0]]), np.ones((1, 0)), np.ones((1, 1)))
    local = Covariance(torch.tensor([[50.0, 0.0]]), np.ones((1, 0)), np.full((1, 1), 50.0))
    blended = local.blended(far_reaching, 0.95)
    assert blended.with_gauges == pytest.approx(50) and blended.with_state[0, 1] < 1.1
    assert far_reaching.blended(local, 0.95).with_state[0].tolist() == pytest.approx([1, 0.05])


def test_random_fields_have_unit_variance_and_meet_the_walls():
    solver = rf.Solver(rf.equations.shallow_water, rf.Grid((24, 16), (3.0, 2.0), "wall"), 0.1)
    draws = RandomFields(solver, [0, 1], 0.1, torch.zeros(()))(500, torch.Generator())
    assert draws.mean(0).abs().max() < 1e-5
    torch.testing.assert_close(draws.square().mean((0, 2, 3)), torch.ones(2), atol=0.05, rtol=0)
    assert draws[:, 1, 0].std() < 0.5 < 1 < draws[:, 0, 0].std()


def test_a_change_leaves_no_negative_depth_and_no_flow_on_dry_land():
    bounds = Bounds(rf.Solver(rf.equations.flood, rf.Grid(8, 1.0, "wall"), 0.1))
    old = torch.tensor([[[1.0, 0.1, 0.0], [0.5, 0.05, 0.0]]])
    new = bounds.limit(old, old + torch.tensor([[[0.1, -0.2, 0.0], [0.1, 0.1, 0.1]]]))
    torch.testing.assert_close(new, torch.tensor([[[1.1, 0, 0], [0.6, 0, 0]]]))
    assert bounds.added(old, [0], torch.ones(1, 1, 3))[0, 0, 2] == 0


def test_fit_learns_the_noise_and_the_gauges_datums(model):
    assert model.noise[0].mean() == pytest.approx(NOISE, rel=0.3)
    assert (model.offset[0] - OFFSETS).std() < 3e-4


def test_depths_give_the_discharge_too_with_an_honest_spread(model):
    readings = READINGS.masked_fill(torch.rand(READINGS.shape) < 0.2, torch.nan)
    readings[120:125] = torch.nan
    found = model.smooth(readings, lag=0)
    assert error(found).max() < 0.15 and not found.rejected.any() and not found.lost[20:].any()
    ratio = found.spread[100:].square().mean((0, 2)).sqrt() / WAVES / error(found)
    assert ratio.min() > 0.6 and ratio.max() < 1.6
    assert found.spread[124].mean() > found.spread[119].mean()
    smoothed = model.smooth(readings, lag=8)
    assert (error(smoothed) < 0.9 * error(found)).all()
    torch.testing.assert_close(smoothed.mean[-1], found.mean[-1], atol=1e-5, rtol=0)


def test_more_gauges_than_a_block_give_the_same_state(model, monkeypatch):
    whole = error(model.smooth(READINGS, lag=0))
    monkeypatch.setattr(filter_module, "BLOCK", 3)
    assert (error(model.smooth(READINGS, lag=0)) < 1.1 * whole).all()


def test_a_forecast_spreads_out_and_leaves_the_tracker_alone(model):
    tracker, twin = model.track(), model.track()
    for reading in READINGS[:100]:
        estimate, _ = tracker.update(reading), twin.update(reading.numpy())
    outlook = tracker.forecast(20)
    assert outlook.mean.shape == outlook.spread.shape == (20, 2, CELLS)
    assert error(outlook, TRUTH[100:120], slice(None)).max() < 0.2
    spreads = estimate.spread, outlook.spread[0], outlook.spread[-1]
    now, soon, later = (SPEED**2 * (h @ h) + q @ q for h, q in spreads)  # waves keep this energy
    assert now < soon < later
    misses = (outlook.readings - READINGS[100:120])[:, 0] / outlook.readings_spread[:, 0]
    assert 0.5 < misses.std() < 1.6
    assert torch.equal(tracker.update(READINGS[100]).mean, twin.update(READINGS[100]).mean)
    torch.testing.assert_close(model.forecast(READINGS[None, :100], 20)[0], outlook.readings)


def test_a_saved_model_and_tracker_go_on_exactly(model, tmp_path):
    tracker = model.track(seed=3)
    for reading in READINGS[:30]:
        tracker.update(reading)
    model.save(tmp_path / "model.pt")
    tracker.save(tmp_path / "tracker.pt")
    loaded = rf.load(tmp_path / "model.pt")
    resumed = loaded.resume(tmp_path / "tracker.pt")
    for reading in READINGS[30:40]:
        assert torch.equal(tracker.update(reading).mean, resumed.update(reading).mean)
    assert loaded.sensors.names[2] == "G2"
    loaded.noise *= 2
    with pytest.raises(ValueError, match="another model"):
        loaded.resume(tmp_path / "tracker.pt")
    with pytest.raises(ValueError, match="not a tracker"):
        model.resume(tmp_path / "model.pt")


@pytest.mark.parametrize("fault", ["spikes", "zeros", "stuck", "infinite", "outage", "first"])
def test_a_faulty_gauge_is_set_aside_and_named(model, fault):
    readings = READINGS.clone()
    gauge = readings[:, 0, 3]
    if fault == "spikes":
        gauge[100::7] += 0.02
    elif fault == "outage":
        readings[110:115, 0] = -9999
    elif fault == "first":
        gauge[0] = -9999
    else:
        gauge[110:160] = {"zeros": 0, "stuck": gauge[109].item(), "infinite": math.inf}[fault]
    found, faulty = model.smooth(readings, lag=0), (readings - READINGS).abs() > 0
    assert not (found.rejected & ~faulty).any() and found.rejected.sum() >= faulty.sum() - 2
    assert (error(found) < 1.15 * error(model.smooth(READINGS, lag=0))).all()


def test_a_repeat_or_a_zero_from_a_fine_gauge_is_not_used_but_a_coarse_ones_is():
    watch, patience = Watch.begin((1, 4)), np.array([[0, 0, 0, 20]])
    watch.last = np.full((1, 4), 0.3)
    reading = np.array([[0.3, 0.0, 0.31, 0.3]])

    def suspect(reading, dries=False):
        return watch.find_stuck(reading, reading, 1.0, patience, np.array([[dries]])).tolist()

    assert suspect(reading) == [[True, True, False, False]]
    assert suspect(reading, dries=True) == [[True, False, False, False]]
    assert suspect(0 * reading) == [[False] * 4]
    watch.judge(reading, np.full((1, 4), 4.0), np.ones((1, 4)), 1e3, np.array(suspect(reading)))
    assert (watch.excess() > 0).tolist() == [[False, False, True, True]]


def test_two_spikes_in_a_row_do_not_widen_the_gate(model):
    readings = READINGS.clone()
    readings[100:102, 0, 3] += 0.006
    readings[103, 0, 3] += 0.006
    assert model.smooth(readings[:104], lag=0).rejected[100:, 0, 3].tolist() == [1, 1, 0, 1]


def test_small_misfits_do_not_count_as_losing_the_flow(model):
    exacting = copy.deepcopy(model)
    exacting.usual_misfit /= 100
    calm = (
        0 * READINGS[:60] + 1 + OFFSETS + NOISE * torch.randn(60, 2, 8)
    )  # persistence's best case
    assert not exacting.smooth(calm, lag=0).lost[30:].any()


@pytest.mark.parametrize("since", [0, 80])
def test_a_change_of_level_is_followed(model, since):
    rise = 0.05 * (torch.arange(200) >= since)[:, None, None] * torch.tensor([[1], [0]])
    found = model.smooth(READINGS + rise, lag=0)
    assert (found.mean - TRUTH)[since + 5 :, 0].mean() == pytest.approx(0.05, abs=1e-3)
    assert not found.lost[100:].any() and found.rejected.sum() <= 8


def test_a_lost_flow_is_noticed_and_found_again(model):
    found = model.smooth(torch.cat([gauged(2)[:60], READINGS[60:]]), lag=0)
    assert found.lost[60:65].any() and not found.lost[20:60].any() and not found.lost[100:].any()
    assert error(found, frames=slice(130, None)).max() < 0.15


def test_readings_that_cannot_be_used_give_no_forecast(model, caplog):
    history = READINGS[None, :60].clone()
    history[0, 50, 0, 2] = 0
    model.forecast(history)
    assert "h at sensor G2 (frame 50)" in caplog.text
    with pytest.raises(ValueError, match="cannot explain"):
        model.forecast(1 + 0.01 * torch.randn(history.shape) + 0 * history)
    with pytest.raises(ValueError, match="units"):
        model.forecast(history / 0.3048)
    history[0, :-1], history[0, -1, 0, 1:] = torch.nan, torch.nan
    with pytest.raises(ValueError, match="too few readings"):
        model.forecast(history)


def test_a_tracker_gives_no_forecast_while_it_sets_most_readings_aside(model):
    tracker = model.track()
    tracker.update(torch.nan * READINGS[0])
    with pytest.raises(ValueError, match="no state yet"):
        tracker.forecast(1)
    for reading in torch.cat([READINGS[1:40], READINGS[40:43] - 9999]):
        estimate = tracker.update(reading)
    with pytest.raises(ValueError, match="cannot explain"):
        tracker.forecast(1)
    assert estimate.lost and not tracker.update(READINGS[43]).lost
    assert error(tracker.forecast(1), TRUTH[44:45], slice(None)).max() < 0.3


def test_mistakes_are_named(model):
    with pytest.raises(ValueError, match=r"\(field, sensor\), here \(2, 8\)"):
        model.track().update(torch.ones(8))
    with pytest.raises(ValueError, match="readings of h alone"):
        model.track().update(torch.ones(2, 8))
    with pytest.raises(ValueError, match="no state yet"):
        model.track().forecast(1)
    with pytest.raises(ValueError, match="one record"):
        model.smooth(READINGS[None])
    with pytest.raises(ValueError, match="no setting 'learning_rate'"):
        rf.fit(READINGS[None], model.sensors, tank(), **QUICK, learning_rate=0.1)
    with pytest.raises(ValueError, match="GiB"):
        rf.fit(READINGS[None], model.sensors, tank(), **QUICK | {"members": 10**10})


def test_a_run_that_is_resumed_ends_as_an_unbroken_one(model, tmp_path, caplog):
    readings = (READINGS[None, :40] - OFFSETS).clone()
    readings[0, 20, 0, 1] = -9999
    arguments = readings, model.sensors, tank()
    rf.fit(*arguments, **QUICK, folder=tmp_path)
    assert "h at sensor G1 (frame 20)" in caplog.text and "trivial" not in caplog.text
    resumed = rf.fit(*arguments, **QUICK | {"epochs": 2}, folder=tmp_path, resume=True)
    assert resumed.fingerprint() == rf.fit(*arguments, **QUICK | {"epochs": 2}).fingerprint()


def test_training_says_when_the_model_is_no_better_than_a_trivial_forecast(model, caplog):
    noise = 1 + 0.01 * torch.randn(1, 70, 2, 8) + 0 * READINGS[:70]
    rf.fit(noise, model.sensors, tank(), **QUICK | {"members": 8})
    assert "no better than a trivial forecast" in caplog.text


@pytest.fixture(scope="module")
def flame():
    """A model of Kuramoto–Sivashinsky with its readings and its truth."""

    def solver(cells, **options):
        equation, grid = rf.equations.kuramoto_sivashinsky, rf.Grid(cells, 36.0, "periodic")
        return rf.Solver(equation, grid, 1.0, order="spectral", scheme="etdrk4", **options)

    random = torch.Generator().manual_seed(0)
    start = 0.5 * torch.randn(1, 1, 96, generator=random)
    truth = solver(96, substeps=4, backend="torch").rollout(start - start.mean(), 300)
    truth, coarse = truth[0, 100:, :, ::2], solver(48, substeps=2)
    sensors = rf.Sensors.regular(coarse.grid, 5)
    readings = sensors(truth) + 0.1 * torch.randn(len(truth), 1, len(sensors), generator=random)
    return rf.fit(readings[None, :100], sensors, coarse, **QUICK | {"epochs": 2}), readings, truth


def test_a_chaotic_flow_is_followed_between_the_sensors(flame, model):
    chaotic, readings, truth = flame
    assert (chaotic.smooth(readings, lag=0).mean - truth)[100:].std() < 0.1 < 1 < truth.std()
    assert chaotic.lookback > 1 and not model.lookback


def test_looking_back_finds_a_chaotic_flow_in_a_wide_gap(flame):
    model, readings, truth = copy.deepcopy(flame)
    model.settings, readings[..., 4:] = replace(model.settings, members=100), torch.nan

    def typical_error():
        found = [model.smooth(readings, lag=0, seed=seed).mean for seed in range(5)]
        return (torch.stack(found) - truth)[:, 60:].std((1, 2, 3)).median()

    looking_back = typical_error()
    model.lookback.zero_()
    assert looking_back < 0.7 * typical_error()


def test_looking_back_is_resumed_and_smoothed_on_any_device(flame, device, tmp_path, monkeypatch):
    monkeypatch.setattr(tracker_module, "YOUNG", 0)
    model, readings = copy.deepcopy(flame[0]).to(device), flame[1][:7].clone().to(device)
    readings[..., 3:] = torch.nan
    tracker = model.track()
    for reading in readings[:-1]:
        tracker.update(reading)
    tracker.save(tmp_path / "tracker.pt")
    assert len(tracker.trail) == 3
    last = tracker.update(readings[-1]).mean
    assert torch.equal(model.resume(tmp_path / "tracker.pt").update(readings[-1]).mean, last)
    torch.testing.assert_close(model.smooth(readings, lag=2).mean[-1], last, atol=1e-3, rtol=0)


def test_one_gauge_that_cannot_show_the_state_gives_no_forecast():
    def fitted(place):
        readings = seiches([place], 120) + torch.tensor([[NOISE], [torch.nan]]) * torch.randn(
            120, 2, 1
        )
        sensors = rf.Sensors.at(GRID, [place], observed=[1, 0])
        return rf.fit(readings[None], sensors, tank(), **QUICK), readings

    model, readings = fitted(0.4)  # by a wall, where every seiche shows
    assert not model.smooth(readings, lag=0).lost[80:].any()
    model, readings = fitted(5.0)  # where three of the five have a node
    tracker = model.track()
    assert all(tracker.update(reading).lost for reading in readings)
    for forecast in tracker.forecast, lambda: model.forecast(readings[None]):
        with pytest.raises(ValueError, match="one gauge is too few"):
            forecast()


def test_bursts_at_a_few_gauges_widen_the_spread_everywhere():
    """Humps appear from nowhere now and then, and two gauges see them pass."""
    x, rest, frames = GRID.coordinates()[0].float(), torch.tensor([[1.0], [0.0]]), []
    for place in [2.0, 8.5, 4.5, 6.0]:
        hump = torch.tensor([[0.01], [0]]) * torch.exp(-(((x - place) / 0.3) ** 2))
        frames += [rest.expand(20, 2, CELLS), tank().rollout((rest + hump)[None], 4)[0]]
    truth, sensors = torch.cat(frames), rf.Sensors.at(GRID, [3.3, 7.4], observed=[1, 0])
    readings = sensors(truth) + 2e-5 * torch.randn(100, 2, 2)
    model = rf.fit(readings[None], sensors, tank(), **QUICK)
    found = model.smooth(readings, lag=0)
    assert model.model_error[0] > 0.7 * model.usual_misfit[0].mean()
    assert found.spread[25:, 0].square().mean().sqrt() > (found.mean - truth)[25:, 0].std()


@pytest.mark.parametrize("method", ["ensemble", "assimilation"])
def test_a_lively_gauge_among_quiet_ones_is_not_set_aside(method):
    def rod(end):
        grid = rf.Grid(24, 3.0, (rf.Dirichlet(end), "wall"))
        equation = rf.equations.advection_diffusion(nu=0.01)
        return rf.Solver(equation, grid, DT, substeps=1, backend="torch")

    times = torch.linspace(0, 8, 161)
    heated = rod(rf.Series(times, torch.sin(5 * times) + torch.sin(8.1 * times)))
    sensors = rf.Sensors.regular(heated.grid, 2)
    readings = sensors(heated.rollout(torch.zeros(1, 1, 24), 40))
    readings += 1e-4 * torch.randn(readings.shape)
    options = {"members": 16} if method == "ensemble" else {"pieces": 8, "iterations": 10}
    model = rf.fit(readings, sensors, rod(0.0), method, epochs=1, device="cpu", **options)
    histories = readings if model.sequential else readings[0, 1:].view(10, 4, 1, -1)
    assert readings[..., 0].std() > 100 * readings[..., 2:].std()
    assert not model.examine(histories).rejected[..., 0].any()


def test_gauges_in_a_closed_tank_are_never_given_an_offset_to_share(model):
    changed = copy.deepcopy(model)
    with allowing_gaps():
        search = Search(changed, Stretches(READINGS[None, :64].numpy() + 2e-3, [0.0]))
        assert not try_anchoring(search)
    assert changed.fingerprint() == model.fingerprint()


def test_a_number_is_found_from_more_gauges_than_members():
    def solver(depth):
        equation = rf.equations.linear_shallow_water(g=1.0, depth=depth)
        return rf.Solver(equation, grid, 0.01, substeps=1)

    grid, depth = rf.Grid((12, 12), 1.0, "periodic"), torch.nn.Parameter(torch.tensor(8.0))
    heights = RandomFields(solver(16.0), [2], 0.06, torch.zeros(()))(3, torch.Generator())
    sensors = rf.Sensors.regular(grid, 2)
    readings = sensors(solver(16.0).rollout(heights * torch.tensor([0, 0, 1]).view(3, 1, 1), 15))
    model = rf.fit(readings, sensors, solver(depth), **QUICK | {"members": 64})
    low, high = model.intervals["depth"]
    assert 15 < low < 16 < high < 17


def test_waves_that_come_in_unannounced_are_in_the_spread_as_waves():
    def train(x):
        """(time, field, place): waves that pass along a channel, by linear theory."""
        random, delay = np.random.default_rng(0), DT * np.arange(240)[:, None] - np.array(x) / SPEED
        waves = zip(random.uniform(1, 4, 12), random.uniform(0, 7, 12), strict=True)
        rise = 2e-3 * sum(np.sin(pace * delay + phase) for pace, phase in waves)
        return torch.tensor(np.stack([1 + rise, SPEED * rise], 1)).float()

    sensors = rf.Sensors.at(GRID, PLACES[1:6], observed=[1, 0])
    readings, truth = train(PLACES[1:6]), train(GRID.coordinates()[0].numpy())
    readings += torch.tensor([[NOISE], [torch.nan]]) * torch.randn(readings.shape)
    model = rf.fit(readings[None, :120], sensors, channel(), **QUICK)
    found = model.smooth(readings, lag=0)
    assert ((found.mean - truth)[120:, :, 8:].std((0, 2)) < 0.2 * truth.std((0, 2))).all()
    depth, discharge = found.spread[120:].mean(0)
    assert depth[0] > 2 * depth[20] and discharge[0] / depth[0] == pytest.approx(SPEED, rel=0.2)
    patterns = model.track().filter.patterns
    assert patterns[0, 1, 0] > 0 > patterns[1, 1, -1]


def test_a_tide_floods_a_beach_and_no_depth_is_negative():
    def shore(cells):
        times = torch.linspace(50, 62, 121)
        tide = rf.Incoming(rf.Series(times, 0.03 * torch.sin(2 * (times - 50))), still=0.0)
        grid = rf.Grid(cells, 5.0, {"x": (tide, "wall")})
        bed = (0.1 * grid.coordinates()[0] - 0.4).float()[None]
        return rf.Solver(rf.equations.flood(bed=bed, manning=0.02), grid, DT, backend="auto"), bed

    solver, bed = shore(40)
    truth = solver.rollout(torch.stack([(-bed).clamp(min=0), 0 * bed], 1), 100, t0=50.0)[0]
    sensors = rf.Sensors.at(solver.grid, [1.0, 2.5, 3.5, 4.9], observed=[1, 0])
    readings = sensors(truth) + 1e-3 * torch.randn(101, 2, 4) * (sensors(truth) > 0)
    model = rf.fit(readings[None, :50], sensors, solver, t0=50.0, **QUICK | {"members": 16})
    with pytest.raises(ValueError, match="give t0"):
        model.track()
    tracker = model.track(t0=53.0)
    for reading in readings[30:]:
        estimate = tracker.update(reading)
        assert tracker.members[:, 0].min() >= 0 and not estimate.rejected.any()
    assert ((estimate.mean - truth[-1]).std(1) < 0.15 * truth.std(0).mean(1)).all()
    assert estimate.mean[0, -1] == 0 and tracker.time == pytest.approx(60.0)
    with pytest.raises(ValueError, match="covers the times 50 to 62"):
        tracker.forecast(30)


def test_it_runs_on_any_device(model, device, tmp_path):
    small = copy.deepcopy(model).to(device)
    readings = READINGS[:12].to(device)  # one gauge has a gap until the sixth
    found = small.smooth(readings.masked_fill(readings > 1.01, torch.nan), lag=1)
    assert all(part.device.type == device.type for part in found)
    assert (small.sensors.sample(found.mean) + small.offset - readings)[-1, 0].std() < 1e-3
    tracker = small.track()
    tracker.update(readings[0])
    tracker.save(tmp_path / "tracker.pt")
    assert small.resume(tmp_path / "tracker.pt").forecast(2).mean.device.type == device.type
    options = QUICK | {"device": str(device), "members": 4}
    fitted = rf.fit(readings[None, :5], model.sensors, channel(), **options)
    assert tracker.members.device == found.mean.device and small.offset_effects.any()
    assert fitted.noise.device == fitted.smooth(readings).spread.device == found.mean.device


def test_an_inflow_fills_the_cells_that_a_wave_crosses_in_a_frame():
    """The truth is exact: waves of speed 10 come in, and return from a wall 2 km on."""
    periods, phases = np.array([900, 610, 430, 333]), np.arange(4.0)

    def level(x):
        times = 20 * np.arange(150)[:, None, None]
        ways = (times - way[:, None] / 10 for way in (x, 4000 - x))
        return sum(0.02 * np.sin(2 * np.pi * t / periods + phases).sum(-1) for t in ways)

    equation = rf.equation(lambda h, q: (-rf.dx(q), -100 * rf.dx(h)), vectors=[("q",)])
    grid = rf.Grid(24, 2000.0, {"x": (rf.Incoming(0.0), "wall")})
    places = np.array([150, 520, 880, 1230, 1600, 1900.0])
    levels = level(places) + 0.003 * np.random.default_rng(0).normal(size=(150, 6))
    readings = torch.tensor(np.stack([levels, levels * np.nan], 1)).float()
    sensors, solver = rf.Sensors.at(grid, places.tolist()), rf.Solver(equation, grid, 20.0)
    model = rf.fit(readings[None], sensors, solver, method="ensemble", preset="small")
    errors = (
        model.smooth(readings, lag=0).mean[50:, 0].numpy()
        - level(grid.coordinates()[0].numpy())[50:]
    )
    assert errors[:, 0].std() < 0.012  # of waves of 0.04
