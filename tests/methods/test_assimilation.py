"""Assimilation, as its users call it, on systems small enough to fit in a second or two."""

import copy
import dataclasses
import functools

import pytest
import torch
from test_taught import beach
from torch import nn
from training_cases import (
    GRID,
    assert_same_weights,
    wave_readings,
    wave_solver,
    wave_states,
)
from training_cases import SENSORS as LATTICE

import rplpo_fast as rf
from rplpo_fast.data.random_fields import random_field
from rplpo_fast.evaluation.metrics import mean_error
from rplpo_fast.methods.assimilation.descent import Descent
from rplpo_fast.methods.assimilation.secants import MEMORY, Secants
from rplpo_fast.methods.assimilation.task import AssimilationTask
from rplpo_fast.methods.modes import Modes
from rplpo_fast.sensing.interpolation import kriged

QUICK = {"epochs": 3, "rank": 64, "pieces": 16, "iterations": 12, "lead": 2, "validation": None}
SPARSE = rf.Sensors.random(GRID, 20, seed=1)


def fit(readings, sensors, solver, **changes):
    return rf.fit(readings, sensors, solver, "assimilation", **QUICK | {"device": "cpu"} | changes)


@functools.cache
def sparse_model():
    return fit(SPARSE(wave_states(16)), SPARSE, wave_solver(), epochs=4, iterations=20)


def state_error(model, estimate, truth):
    ndim = model.sensors.grid.ndim
    return mean_error(model.standardise(estimate, ndim), model.standardise(truth, ndim))


@pytest.mark.parametrize("lead", [0, 2])
def test_scattered_sensors_give_the_whole_state_and_its_future(lead):
    model, truth = sparse_model(), wave_states(seed=1)[:, lead:]
    history = SPARSE(truth[:, :4])
    assert state_error(model, kriged(SPARSE, history[:, -1]), truth[:, 3]) > 0.2
    assert state_error(model, model.reconstruct(history), truth[:, 3]) < 0.05
    assert state_error(model, model.rollout(history, 2)[:, 2], truth[:, 5]) < 0.05
    torch.testing.assert_close(model.forecast(history, 2), SPARSE(truth[:, 4:6]), atol=0.02, rtol=0)


def test_a_history_from_later_than_any_in_training_falls_back_on_the_flow_prior():
    truth = wave_states(frames=20, seed=1)[:, -4:]
    models = [
        fit(wave_readings(16), LATTICE, wave_solver(), start_prior=on) for on in (True, False)
    ]
    both, flow = (state_error(m, m.reconstruct(LATTICE(truth)), truth[:, -1]) for m in models)
    assert both < 1.2 * flow < 0.2


def test_inference_never_sees_a_frame_after_its_history():
    model, record = sparse_model(), SPARSE(wave_states(seed=1))
    expected = model.forecast(record[:, :4], 4)
    record[:, 4:] = torch.nan  # the history is a view of this very memory
    assert torch.equal(model.forecast(record[:, :4], 4), expected)
    torch.testing.assert_close(model.forecast(record[:, :4], 1), expected[:, :1])


def test_a_history_learns_nothing_from_later_ones_in_its_batch():
    model, record = sparse_model(), SPARSE(wave_states(seed=1))[0]
    windows = torch.stack([record[start : start + 4] for start in range(4)])
    other_futures = torch.cat([windows[:1], SPARSE(wave_states(seed=2))[:3, 2:6]])
    first, second = (model.forecast(batch, 3)[0] for batch in (windows, other_futures))
    torch.testing.assert_close(first, second, atol=1e-3, rtol=0)


def test_forecasts_leave_the_model_alone_and_work_in_inference_mode():
    model, history = sparse_model(), SPARSE(wave_states(seed=1))[:2, :4]
    before = {name: value.clone() for name, value in model.state_dict().items()}
    expected = model.forecast(history, 12)
    with torch.inference_mode():
        assert torch.equal(model.forecast(history.clone(), 12), expected)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


def test_the_search_stops_when_it_has_converged(monkeypatch):
    model, truth = copy.deepcopy(sparse_model()), wave_states(seed=1)[:3]
    model.settings = dataclasses.replace(model.settings, iterations=10**4)
    problems = []

    def counted(descent, misfit, step=Descent.step):
        problems.append(len(descent.point))
        step(descent, misfit)

    monkeypatch.setattr(Descent, "step", counted)
    empty = torch.full((1, 4, 2, 20), torch.nan)
    states = model.examine(torch.cat([empty, SPARSE(truth[:, :4])])).states[:, 0]
    assert state_error(model, states[1:], truth[:, 3]) < 0.05
    assert len(problems) < 200
    assert problems[-1] < 4  # the empty history was done first


def test_validation_readings_teach_nothing():
    short = {"epochs": 1, "iterations": 4}
    models = [
        fit(wave_readings(), LATTICE, wave_solver(), validation=wave_readings(seed=seed), **short)
        for seed in (1, 2)
    ]
    assert_same_weights(*models, rtol=0, atol=0, equal_nan=True)


def test_a_history_longer_than_the_window_gives_the_same_state():
    record, found = SPARSE(wave_states(1, frames=60)), []
    for history in (4, 16):
        options = {"history": history, "window": 4, "validation": 0.1, "epochs": 2}
        model = fit(record, SPARSE, wave_solver(), **options)
        found.append(model.forecast_with_states(record[:, -history:], 2))
    torch.testing.assert_close(*found)


def test_unlabelled_histories_teach_the_flow_prior():
    x = GRID.coordinates()[0].float()[:, None].expand(GRID.shape)
    ripple = torch.stack([torch.sin(4 * torch.pi * x), 0 * x])
    states = wave_states(16, seed=3)[:, 0] + 0.2 * torch.randn(16, 1, 1, 1) * ripple
    truth = wave_solver(backend="torch").rollout(states, 3)
    errors = []
    for unlabelled in (None, LATTICE(truth[:12])):
        options = {"unlabelled": unlabelled, "start_prior": False, "rank": 32}
        model = fit(wave_readings(), LATTICE, wave_solver(), **options)
        errors.append(state_error(model, model.reconstruct(LATTICE(truth[12:])), truth[12:, 3]))
    assert errors[1] < errors[0] / 2


def test_a_history_without_readings_gives_no_forecast():
    history = torch.full((1, 4, 2, 20), torch.nan)
    with pytest.raises(ValueError, match="too few readings"):
        sparse_model().reconstruct(history)
    state = sparse_model().examine(history).states[:, 0]
    assert float(state[0, 0].mean()) == pytest.approx(5, abs=0.2)


def test_an_unknown_coefficient_is_learned(device):
    speed = nn.Parameter(torch.tensor(1.3))
    model = fit(
        wave_readings(16), LATTICE, wave_solver(speed), tuning_frames=16, device=str(device)
    )
    assert model.solver.equation.coefficients["c"] is speed
    assert speed.item() == pytest.approx(1.0, abs=0.02)


def test_noise_is_measured_and_filtered_despite_gaps():
    clean = wave_readings(32)
    deviation = clean.std((0, 1, 3))[:, None]
    noisy = clean + 0.1 * deviation * torch.randn_like(clean)
    noisy[torch.rand_like(noisy) < 0.2] = torch.nan
    model = fit(noisy[:24], LATTICE, wave_solver())
    torch.testing.assert_close(model.start.noise, torch.full((2,), 0.1), atol=0.015, rtol=0)
    assert not model.corrects
    forecast = model.forecast(noisy[24:, :4])[:, 0]
    assert ((forecast - clean[24:, 4]) / deviation).std() < 0.08  # nearer than a reading would be


@rf.equation
def heated(u, *, kappa, heat=0.0):
    return kappa * rf.laplacian(u) + heat


def test_a_source_that_the_equation_lacks_is_found_and_saved(tmp_path):
    grid = rf.Grid(16, 1.0, rf.Dirichlet(0.0))
    x = grid.coordinates()[0].float()
    waves = torch.sin(torch.pi * torch.arange(1, 4)[:, None] * x)
    solver, sensors = rf.Solver(heated(kappa=0.05), grid, 0.02), rf.Sensors.regular(grid, 2)
    starts = (torch.randn(20, 3) @ waves)[:, None]
    readings = sensors(solver.rollout(starts, 7, heat=5 * waves[1:2]))
    errors, brisk = {}, {"epochs": 6, "pieces": 32, "learning_rate": 0.2}
    for correction in ("off", "auto"):
        model = fit(readings[:16], sensors, solver, correction=correction, **brisk)
        states = model.rollout(readings[16:, :4], 4)  # which the residual correction leaves alone
        errors[correction] = mean_error(sensors(states[:, -1]), readings[16:, -1])
    assert errors["auto"] < errors["off"] / 5
    model.save(tmp_path / "model.pt")
    assert torch.equal(rf.load(tmp_path / "model.pt").rollout(readings[16:, :4], 4), states)


def test_a_guess_far_too_small_is_not_made_up_for_by_the_correction():
    grid = rf.Grid(16, 1.0, rf.Dirichlet(0.0))
    waves = torch.sin(torch.pi * torch.arange(1, 4)[:, None] * grid.coordinates()[0].float())
    starts = ((1 + 0.2 * torch.randn(8, 3)) @ waves)[:, None]  # alike, so their misfits are too
    sensors, kappa = rf.Sensors.regular(grid, 2), nn.Parameter(torch.tensor(0.002))
    readings = sensors(rf.Solver(heated(kappa=0.05), grid, 0.02).rollout(starts, 7))
    fit(readings, sensors, rf.Solver(heated(kappa=kappa), grid, 0.02), epochs=2)
    assert kappa.item() == pytest.approx(0.05, rel=0.05)


@rf.equation
def rising(c, *, wind):
    return 0.01 * rf.laplacian(c) - wind * rf.dz(c)


def test_a_users_equation_in_a_walled_box():
    grid = rf.Grid((6, 5, 7), 1.0, "wall")
    waves = [torch.cos(torch.pi * torch.arange(3)[:, None] * x.float()) for x in grid.coordinates()]
    starts = torch.einsum("bijk,ix,jy,kz->bxyz", torch.randn(10, 3, 3, 3), *waves)[:, None]
    solver = rf.Solver(rising(wind=0.5), grid, 0.05, order=2, backend="torch")
    truth, sensors = solver.rollout(starts, 4), rf.Sensors.at(grid, torch.rand(30, 3))
    model = fit(sensors(truth[:8]), sensors, solver, epochs=2, lead=0)
    history = sensors(truth[8:, :4])
    interpolated = mean_error(kriged(sensors, history[:, -1]), truth[8:, 3])
    assert mean_error(model.reconstruct(history), truth[8:, 3]) < interpolated / 2


def test_depth_gauges_between_cells_give_the_flow_in_a_walled_basin():
    grid = rf.Grid((12, 9), (8.0, 6.0), "wall")
    x, y = (axis.float() for axis in torch.meshgrid(*grid.coordinates(), indexing="ij"))
    bed = 0.5 * torch.exp(-((x - 5) ** 2 + (y - 2) ** 2) / 3)
    depth = 2 - bed + 0.08 * torch.exp(-((x - 2) ** 2 + (y - 4) ** 2) / 4)
    solver = rf.Solver(rf.equations.shallow_water(bed=bed), grid, 0.1, order=2)
    truth = solver.rollout(torch.stack([depth, 0 * x, 0 * x])[None], 139)
    places = torch.rand(12, 2) * torch.tensor(grid.extent)
    sensors = rf.Sensors.at(grid, places, observed=[True, False, False])
    readings = sensors(truth) + 0.001 * torch.randn(1, 140, 3, 12)
    readings[..., 0] += 0.01  # one gauge's datum is off by most of a wave's height
    model = fit(readings[:, :120], sensors, solver, history=16, rank=128, pieces=32)
    assert float(model.offset[0, 0] * model.std[0]) == pytest.approx(0.01, abs=0.002)
    assert mean_error(model.reconstruct(readings[:, -16:])[:, 1:], truth[:, -1, 1:]) < 0.3
    assert not model.physical(model.flow.mean, 2)[1:].any()  # no eddy stands in for a bias


def slope(values, axis):
    """The fourth-order derivative on the periodic grid, whose spacing is 1/12."""
    near, far = (values.roll(-step, axis) - values.roll(step, axis) for step in (1, 2))
    return 8 * near - far


def test_gauges_on_dry_land_or_in_still_water_are_not_taken_for_stuck():
    given, _ = beach(24, height=0.1, backend="auto")
    model = rf.fit(**given, method="assimilation", preset="small", device="cpu")
    histories = beach(8, height=0.1, seed=3, backend="auto")[0]["readings"][:, :4]
    assert not histories[..., -1].any()
    found = model.examine(histories)
    assert not found.rejected.any() and not found.unexplained.any()


def test_a_stuck_gauge_is_named():
    model = fit(wave_readings(24), LATTICE, wave_solver())
    sound = wave_readings(16, seed=5)[:, :4]
    faulty = sound.clone()
    faulty[:, :, 1, 3] = sound[:, :1, 1, 3]
    wrong = (faulty - sound)[:, -1, 1, 3].abs() > 0.25 * sound[:, :, 1].std()
    rejected = model.examine(faulty).rejected
    assert wrong.sum() > 8 and rejected[wrong, :, 1, 3].all()
    assert rejected.sum() == rejected[:, :, 1, 3].sum()


def test_an_incompressible_state_has_no_divergence():
    solver = rf.Solver(rf.equations.navier_stokes(nu=0.01), GRID, 0.02, backend="torch")
    stream = random_field(GRID, 2, torch.Generator().manual_seed(0), length=0.25, std=0.1).float()
    truth = solver.rollout(torch.stack([slope(stream, -1), -slope(stream, -2)], 1), 2)
    model = fit(LATTICE(truth), LATTICE, solver, history=2, epochs=1, iterations=6)
    state = model.reconstruct(LATTICE(truth[:, :2]))
    assert (slope(state[:, 0], -2) + slope(state[:, 1], -1)).abs().max() < 1e-4
    assert mean_error(state, truth[:, 1]) < 0.1


def test_a_resumed_run_ends_as_an_unbroken_one(tmp_path, monkeypatch):
    def run(**options):
        solver = wave_solver(nn.Parameter(torch.tensor(1.1)))
        sizes = {"epochs": 2, "pieces": 8, "iterations": 4, "tuning_frames": 8}
        return fit(wave_readings(), LATTICE, solver, **sizes, **options)

    def interrupted(task, epoch, stage=AssimilationTask.stage):
        if epoch == 1:
            raise KeyboardInterrupt
        return stage(task, epoch)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(AssimilationTask, "stage", interrupted)
        run(folder=tmp_path)
    assert_same_weights(run(folder=tmp_path, resume=True), run(), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"states": wave_states()}, "readings alone"),
        ({"encoder": nn.Identity()}, "no network"),
        ({"cuda_graph": True}, "cannot be captured"),
        ({"rank": 10**5}, "at most"),
        ({"correction": "yes"}, "auto, on, off"),
    ],
)
def test_what_does_not_apply_is_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        fit(wave_readings(), LATTICE, wave_solver(), **changes)


def test_training_outlasts_a_blow_up_of_its_guesses_and_a_forecast_does_not(monkeypatch):
    def strict(solver, *given, rollout=rf.Solver.rollout, **coefficients):
        if solver.substeps == "auto":
            raise rf.BlowUp("a blow-up")
        return rollout(solver, *given, **coefficients)

    sensors = rf.Sensors.regular(GRID, 2, observed=[True, False])
    readings = sensors(wave_states())
    solver = rf.Solver(rf.equations.wave(c=nn.Parameter(torch.tensor(1.0))), GRID, 0.02)
    monkeypatch.setattr(rf.Solver, "rollout", strict)
    model = fit(
        readings, sensors, solver, epochs=1, pieces=4, iterations=4, validation=0.2, tuning_frames=8
    )
    assert model.residual_weights.isfinite().all() and model.residual_weights.any()
    with pytest.raises(ValueError, match="a blow-up"):
        model.forecast(readings[:, :4])


def test_a_solver_that_blows_up_is_named():
    with pytest.raises(ValueError, match="blows up"):
        fit(wave_readings(), LATTICE, wave_solver(torch.tensor(torch.inf)))


@pytest.mark.parametrize("rule", ["periodic", "wall", ("outflow", rf.Dirichlet(1.0))])
def test_modes_are_orthonormal(rule):
    grid = rf.Grid((6, 5), (2.0, 1.0), {"x": rule, "y": "wall"})
    modes = Modes(rf.Solver(rf.equations.shallow_water(), grid, 0.1, order=2))
    states = modes.states(torch.eye(90))
    torch.testing.assert_close(states.flatten(1) @ states.flatten(1).T, torch.eye(90))
    torch.testing.assert_close(modes.amplitudes(states), torch.eye(90))


def test_descent_reaches_the_ridge_solution_at_the_level_that_it_finds():
    matrix = torch.randn(200, 10, dtype=torch.float64)
    targets = torch.randn(3, 10).double() @ matrix.T + 2 * torch.randn(3, 200)

    def misfit(points):
        errors = points @ matrix.T - targets
        return errors.square().sum(1) / 2, errors @ matrix

    start = torch.zeros(3, 10, dtype=torch.float64)
    descent = Descent.begin(misfit, start, start + 200, torch.full((3,), 200))
    for _ in range(25):
        descent.step(misfit)
    normal = matrix.T @ matrix + descent.level[:, None, None] * torch.eye(10)
    torch.testing.assert_close(descent.point, torch.linalg.solve(normal, targets @ matrix))
    torch.testing.assert_close(
        descent.level.sqrt(), torch.full((3,), 2.0).double(), atol=0.4, rtol=0
    )


def test_the_level_falls_no_faster_than_it_is_cooled():
    def misfit(points):
        return 1e6 * (points - 1).square().sum(1) / 2, 1e6 * (points - 1)

    start = torch.zeros(1, 5, dtype=torch.float64)
    descent = Descent.begin(misfit, start, start + 1e6, torch.tensor([5]), cooling=4)
    first = float(descent.level)
    for left in (3, 2, 1):
        descent.step(misfit)
        assert float(descent.level) == pytest.approx(first ** (left / 4))
    descent.step(misfit)
    assert float(descent.level) < 1.01


def test_secants_give_the_direction_of_dense_bfgs_at_any_level():
    size, level = 80, torch.tensor([3.0]).double()
    root, curvature = torch.randn(size, size).double(), size * torch.rand(1, size).double()
    moves = torch.randn(MEMORY + 2, size).double()
    turns = moves @ root @ root.T
    turns[-2] *= -1  # a step over concave ground, which must be passed over
    secants = Secants.none(moves[:1])
    for move, turn in zip(moves, turns, strict=True):
        secants = secants.after(move[None], turn[None])
    turns, diagonal = moves + turns / level, 1 / (1 + curvature[0] / level)
    inverse = diagonal.diag() * (moves[-1] @ turns[-1]) / (diagonal @ turns[-1].square())
    for move, turn in zip(moves[-MEMORY:], turns[-MEMORY:], strict=True):
        if move @ turn > 0:
            across = torch.eye(size) - move.outer(turn) / (move @ turn)
            inverse = across @ inverse @ across.T + move.outer(move) / (move @ turn)
    gradient = torch.randn(1, size).double()
    torch.testing.assert_close(secants.solve(gradient, curvature, level), gradient @ inverse)
