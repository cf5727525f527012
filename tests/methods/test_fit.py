"""`rf.fit`, the model that it returns, and `rf.load`."""

import math

import pytest
import torch
from torch import nn
from training_cases import GRID, SENSORS, tiny, wave_readings, wave_solver, wave_states

import rplpo_fast as rf
from rplpo_fast.data.observed import Observed, Windows
from rplpo_fast.methods.catalogue import make_task


@pytest.fixture(scope="module")
def model():
    return rf.fit(**tiny())


@pytest.mark.parametrize("method", ["rplpo", "fno", "fno-star", "pino-star", "pidl"])
def test_each_method_forecasts_in_physical_units_and_survives_saving(method, tmp_path):
    model = rf.fit(**tiny(method, epochs=1, unlabelled=wave_readings(2, 4, seed=1)))
    history = wave_readings()[:3, :4]
    forecast, state = model.forecast(history, steps=3), model.reconstruct(history)
    assert forecast.shape == (3, 3, 2, 36) and state.shape == (3, 2, 12, 12)
    assert abs(forecast[:, :, 0].mean() - 5) < 0.3
    torch.testing.assert_close(SENSORS(state), history[:, -1])
    torch.testing.assert_close(SENSORS(model.rollout(history, 3)[:, 1:]), forecast)
    assert torch.equal(model.forecast_with_states(history, 3).readings, forecast)
    model.save(tmp_path / "model.pt")
    assert torch.equal(rf.load(tmp_path / "model.pt").forecast(history, steps=3), forecast)


def test_a_forecast_feeds_its_own_readings_back(model):
    history = wave_readings()[:2, :4]
    both = model.forecast(history, 2)
    again = model.forecast(torch.cat([history[:, 1:], both[:, :1]], 1), 1)
    torch.testing.assert_close(again, both[:, 1:], rtol=1e-4, atol=1e-4)


def test_results_follow_the_history_type_and_are_the_same_in_training_mode(model):
    history = wave_readings()[:2, :4]
    expected = model.forecast(history)
    found = model.train().forecast(history.double().numpy())
    assert model.training and found.dtype == torch.float64
    model.eval()
    torch.testing.assert_close(found.float(), expected, rtol=1e-4, atol=1e-4)


def test_the_seed_alone_decides_the_result_and_the_global_generator_is_left_alone(model):
    torch.manual_seed(123)
    state, history = torch.get_rng_state(), wave_readings()[:2, :4]
    assert torch.equal(rf.fit(**tiny()).forecast(history), model.forecast(history))
    assert torch.equal(torch.get_rng_state(), state)
    assert not torch.equal(rf.fit(**tiny(seed=1)).forecast(history), model.forecast(history))


def test_gaps_an_unmeasured_field_and_sensors_between_cells():
    sensors = rf.Sensors.at(GRID, torch.rand(20, 2), observed=[True, False])
    readings = sensors(wave_states())
    readings[torch.rand_like(readings) < 0.2] = math.nan
    readings[0] = math.nan
    model = rf.fit(**tiny(readings=readings, sensors=sensors))
    assert model.forecast(readings[:, :4], 3).isfinite().all()
    with_psi = readings[:, :4].index_fill(2, torch.tensor([1]), 1.0)
    assert torch.equal(model.forecast(with_psi, 3), model.forecast(readings[:, :4], 3))
    assert 0.3 < model.std[1] / wave_states()[:, :, 1].std() < 3


def test_a_bed_that_the_sensors_miss_does_not_inflate_the_unmeasured_discharge():
    bed = 0.3 * (torch.arange(12.0) * 2 * math.pi / 3).sin().expand(12, 12)
    surface = 1 + 0.02 * (wave_states()[:, 0, 0] - 5)
    solver = rf.Solver(rf.equations.shallow_water(bed=bed), GRID, 0.01, backend="torch")
    states = solver.rollout(torch.stack([surface - bed, 0 * surface, 0 * surface], 1), 7)
    sensors = rf.Sensors.regular(GRID, 2, observed=[True, False, False])
    model = make_task(**tiny(readings=sensors(states), sensors=sensors, solver=solver)).model
    assert model.mean[2] == 0 and 0.4 < model.std[2] / states[:, :, 2].std() < 2.5


def test_an_unmeasured_field_that_the_equation_cannot_size_needs_typical():
    @rf.equation
    def apart(phi, psi):
        return -phi, -psi

    readings = wave_readings().clone()
    readings[:, :, 1] = math.nan
    options = tiny(readings=readings, solver=rf.Solver(apart, GRID, 0.02, backend="torch"))
    with pytest.raises(ValueError, match=r"nobody measured psi.*typical"):
        make_task(**options)
    assert make_task(**options, typical={"psi": (3, 2)}).model.std[1] == 2


def test_one_long_record_is_split_in_time():
    task = make_task(**tiny(readings=wave_readings(1, 60)))
    assert task.data.readings.shape[:2] == (1, 54) and task.data.validation.shape[:2] == (1, 6)
    train, held_out = Observed(wave_readings(20)).split(0.1, history=4)
    assert len(train.readings) == 18 and torch.equal(held_out.readings, wave_readings(20)[18:])


def test_windows_cover_every_frame_and_never_span_two_trajectories():
    windows = Windows(torch.arange(16).view(2, 8), frames=4, stride=3)
    assert windows(torch.arange(len(windows)))[:, 0].tolist() == [0, 3, 4, 8, 11, 12]


def test_an_unknown_coefficient_is_trained_in_place_and_stored(tmp_path):
    speed = nn.Parameter(torch.tensor(0.5))
    rf.fit(**tiny(solver=wave_solver(speed), tuning_frames=16, folder=tmp_path))
    loaded = rf.load(tmp_path)
    low, high = loaded.intervals["c"]
    assert 0.8 < low < speed < high < 1.25 and speed.item() == pytest.approx(1, abs=0.05)
    assert loaded.solver.equation.coefficients["c"] == speed


def test_a_solver_for_standardised_channels_last_tensors_trains_the_same_model(model):
    options = {"mean": [5, 0], "std": [2, 3], "channels_last": True}
    solver = rf.Solver(rf.equations.wave(c=1.0), GRID, 0.02, substeps=1, **options)
    history = wave_readings()[:2, :4]
    assert torch.equal(rf.fit(**tiny(solver=solver)).forecast(history), model.forecast(history))


def test_a_users_own_network(tmp_path):
    model = rf.fit(**tiny(transition=nn.Conv2d(2, 2, 1), folder=tmp_path))
    history = wave_readings()[:2, :4]
    loaded = rf.load(tmp_path, transition=nn.Conv2d(2, 2, 1))
    assert torch.equal(loaded.forecast(history), model.forecast(history))
    with pytest.raises(ValueError, match="transition="):
        rf.load(tmp_path)


@pytest.mark.parametrize("shape", [(16,), (6, 5, 4)])
def test_walled_grids_of_one_and_three_dimensions(shape):
    grid = rf.Grid(shape, 1.0, boundary="wall")
    solver = rf.Solver(rf.equations.burgers(nu=0.01), grid, 0.01, order=2, backend="torch")
    sensors = rf.Sensors.regular(grid, 2)
    readings = sensors(solver.rollout(0.1 * torch.randn(2, 1, *shape), 5))
    model = rf.fit(**tiny(readings=readings, sensors=sensors, solver=solver, epochs=1, padding=1))
    assert model.reconstruct(readings[:, :4]).shape == (2, 1, *shape)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"method": "pinn"}, "unknown method.*rplpo"),
        ({"epoch": 3}, "did you mean 'epochs'"),
        ({"epochs": 0}, "at least 1"),
        ({"epochs": 1.5}, "type int"),
        ({"learning_rate": math.nan}, "finite"),
        ({"preset": "huge"}, "full, small"),
        ({"device": "cuda:99"}, "no device cuda:99"),
        ({"method": "fno-star", "gamma": 1}, "no setting 'gamma'"),
        ({"history": 8}, "8 frames.*at least 9"),
        ({"readings": torch.zeros(3, 8, 1, 36)}, r"\(trajectory, time, 2, 36\).*phi, psi"),
        ({"readings": torch.full((3, 8, 2, 36), math.inf)}, "infinite"),
        ({"readings": torch.full((3, 8, 2, 36), math.nan)}, "every value.*missing"),
        ({"states": torch.zeros(2, 8, 2, 6, 6)}, "expected states"),
        ({"validation": 1.5}, "below 1"),
        ({"solver": wave_solver(torch.ones(8))}, "sample to sample"),
        ({"sensors": rf.Sensors.regular(rf.Grid((12, 12), 2.0, "periodic"), 2)}, "sensors are on"),
        ({"method": "pino-star", "sensors": rf.Sensors.random(GRID, 36)}, "lattice"),
        ({"resume": True}, "folder"),
    ],
)
def test_bad_requests_say_what_to_change(changes, message):
    with pytest.raises(ValueError, match=message):
        rf.fit(**tiny(**changes))


@pytest.mark.parametrize(
    ("method", "shape", "settings"),
    [
        ("assimilation", (30000, 30000), {}),
        ("assimilation", (10**6,), {}),
        ("rplpo", (30000, 30000), {}),
        ("rplpo", (12, 12), {"channels": 10**6}),
        ("fno", (12, 12), {"width": 10**6}),
    ],
)
def test_a_size_beyond_any_memory_is_refused_before_it_is_allocated(method, shape, settings):
    grid = rf.Grid(shape, 1.0, "periodic")
    solver = rf.Solver(rf.equations.wave(c=1.0), grid, 0.02)
    with pytest.raises(ValueError, match=f"{method} with these settings needs over .* GiB"):
        rf.fit(torch.rand(9, 50, 2, 1), rf.Sensors(grid, [0]), solver, method, **settings)


def test_a_history_of_the_wrong_length_is_refused(model):
    with pytest.raises(ValueError, match="4 frames, not 5"):
        model.forecast(wave_readings()[:, :5])


def test_damaged_foreign_and_newer_files_are_refused(model, tmp_path):
    path = tmp_path / "model.pt"
    model.save(path)
    whole, stored = path.read_bytes(), torch.load(path)
    for damaged in (b"", b"text", whole[: len(whole) // 2]):
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match=r"model\.pt is damaged"):
            rf.load(tmp_path)
    for contents, message in [(nn.ReLU(), "not a model"), (stored | {"version": 3}, "version 3")]:
        torch.save(contents, path)
        with pytest.raises(ValueError, match=message):
            rf.load(tmp_path)
