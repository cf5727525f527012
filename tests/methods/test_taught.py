"""RPLPO's default training, in which the solver teaches."""

import logging
import math
import re

import pytest
import torch
from test_driven import FRAMES, drives, future
from test_driven import arguments as driven_arguments
from torch import nn
from training_cases import (
    GRID,
    SENSORS,
    TAUGHT,
    assert_same_weights,
    tiny,
    wave_readings,
    wave_solver,
    wave_states,
)

import rplpo_fast as rf
from rplpo_fast.data.random_fields import random_field
from rplpo_fast.methods.catalogue import make_task
from rplpo_fast.methods.networks import teacher
from rplpo_fast.methods.networks.gaps import Gaps
from rplpo_fast.methods.settings import method_settings
from rplpo_fast.models import UNetEncoder
from rplpo_fast.sensing.interpolation import fill_gaps
from rplpo_fast.training import loop
from rplpo_fast.training.run_folder import RunFolder, read_metrics

SPARSE = rf.Sensors.regular(GRID, 4)
STAGES = {"epochs": 5, "taught_share": 0.4, "base_epochs": 1}


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(teacher, "SEARCH", {"rank": 48, "pieces": 8, "iterations": 16})
    monkeypatch.setattr(teacher, "EXAMPLES", 8)
    monkeypatch.setattr(RunFolder, "save_curves", lambda *_: None)


def taught(**changes):
    return tiny(**{"algorithm": "taught", "readings": wave_readings(12), **changes})


def sparse(states, sensors=SPARSE, **changes):
    """Enough teaching to be judged by, from nine sensors."""
    more = {"epochs": 1, "lessons": 30, "batch_size": 16, "teacher_epochs": 2}
    return taught(readings=sensors(states), sensors=sensors, **more | changes)


def scores(model, observed=SPARSE):
    states = wave_states(6, seed=3)
    return rf.evaluate(model, rf.Observed(observed(states), states=states))


def test_readings_alone_teach_the_state_between_the_sensors(tmp_path, capsys):
    model = rf.fit(**sparse(wave_states(12)), folder=tmp_path, progress=True)
    assert re.search(r"teacher: 100%.*2/2.*linear start: 100%.*1/1", capsys.readouterr().err, re.S)
    found = scores(model)
    assert found["model"]["epsilon"] < 0.5 * found["spline"]["epsilon"]
    assert found["model"]["step_4"] < 0.8 * found["persistence"]["step_4"]
    history = SPARSE(wave_states()[:2, :4])
    readings, states = rf.load(tmp_path).forecast_with_states(history, 3)
    assert torch.equal(readings, model.forecast(history, 3))
    torch.testing.assert_close(SPARSE(states[:, 1:]), readings)
    history[0, 2, 0, 4] = history[1, :, :, 1] = math.nan
    assert (model.reconstruct(history) - states[:, 0])[:, 0].std() < 0.5 * states[:, 0, 0].std()


def test_an_unmeasured_field_is_recovered_from_scattered_sensors_with_gaps():
    sensors = rf.Sensors.at(GRID, torch.rand(20, 2), observed=[True, False])
    options = sparse(wave_states(12), sensors)
    options["readings"][torch.rand_like(options["readings"]) < 0.1] = math.nan
    truth = wave_states(6, seed=3)
    state = rf.fit(**options).reconstruct(sensors(truth[:, :4]))
    assert (state - truth[:, 3])[:, 1].norm() < 0.6 * truth[:, 3, 1].norm()


def test_noise_is_found_and_is_not_written_into_the_state():
    clean = wave_readings(12)
    noisy = clean + 0.1 * clean.std((0, 1, 3))[:, None] * torch.randn_like(clean)
    task = make_task(**taught(readings=noisy, epochs=1, lessons=60, teacher_epochs=2))
    loop.train(task)
    assert task.teacher.noise.tolist() == pytest.approx([0.1, 0.1], rel=0.25)
    estimate = SENSORS(task.model.reconstruct(noisy[:, :4]))
    assert (estimate - clean[:, 3]).norm() < 0.8 * (noisy - clean)[:, 3].norm()


@pytest.mark.parametrize("seed", range(3))
def test_white_noise_is_told_from_any_smooth_signal(seed):
    torch.manual_seed(seed)
    signal = (torch.rand(40, 1, 2, 9) * 0.4 * torch.arange(14.0)[:, None, None]).sin()
    sizes = 10 ** (-2 * torch.rand(2))
    readings = signal + sizes[:, None] * torch.randn_like(signal)
    readings[torch.rand_like(readings) < 0.05] = math.nan
    torch.testing.assert_close(teacher.white_noise(readings), sizes, rtol=0.15, atol=0)


def test_a_wrong_equation_steps_aside(caplog, tmp_path):
    options = taught(solver=wave_solver(c=0.1), folder=tmp_path)
    with caplog.at_level(logging.WARNING):
        rf.fit(**options)
    assert "cannot teach" in caplog.text and "unexplained" in caplog.text
    rf.fit(**options | {"epochs": 3}, resume=True)
    assert [row["stage"] for row in read_metrics(tmp_path)["epochs"]] == ["base"] * 3
    model, history = rf.load(tmp_path), wave_readings()[:2, :4]
    both = model.forecast(history, 2)
    again = model.forecast(torch.cat([history[:, 1:], both[:, :1]], 1))
    torch.testing.assert_close(again, both[:, 1:], rtol=1e-4, atol=1e-4)


def test_a_killed_run_resumes_to_the_same_result(tmp_path, monkeypatch):
    """With a field of coefficients, which the teacher must learn again from the first guess."""
    monkeypatch.setattr(loop, "SAVING_SHARE", math.inf)

    def options():
        speed = nn.Parameter(torch.full(GRID.shape, 0.95))
        more = wave_readings(2, 5, seed=1)
        return taught(solver=wave_solver(speed), unlabelled=more, validation=None, **STAGES)

    task = make_task(**options())
    stage = task.stage
    task.stage = lambda epoch: stage(epoch) if epoch < 1 else 1 / 0
    with pytest.raises(ZeroDivisionError):
        loop.train(task, tmp_path)
    resumed = rf.fit(**options(), folder=tmp_path, resume=True)
    assert_same_weights(resumed, rf.fit(**options()), rtol=0, atol=0, equal_nan=True)
    assert resumed.solver.equation.coefficients["c"].mean() > 0.96
    stages = [row["stage"] for row in read_metrics(tmp_path)["epochs"]]
    assert stages == ["taught", "taught", "base", "transition", "encoder"]


def test_adapting_keeps_a_field_of_small_coefficients():
    grid = rf.Grid(16, 1.0, "wall")
    sensors, nu = rf.Sensors.regular(grid, 2), nn.Parameter(torch.full((1, 16), 1e-7))
    solver = rf.Solver(rf.equations.advection_diffusion(nu=nu), grid, 5e3, backend="torch")
    starts = torch.randn(8, 1, 2) @ (torch.arange(1, 3)[:, None] * torch.linspace(0, 3, 16)).cos()
    readings = sensors(solver.rollout(starts, 7)).detach()
    given = {"readings": readings, "sensors": sensors, "solver": solver, "validation": None}
    model = rf.fit(**taught(**given, taught_share=0.5))
    learned = model.solver.equation.coefficients["nu"]
    torch.testing.assert_close(learned, torch.full_like(learned, 1e-7), rtol=0.8, atol=0)


@pytest.mark.parametrize("sizes", [(0.1, 0.01), (0.1,)], ids=["both", "one"])
def test_an_unmeasured_vector_keeps_its_typical_sizes_and_its_labels(sizes):
    solver = rf.Solver(rf.equations.shallow_water, GRID, 0.01, substeps=1, backend="torch")
    depth = 1 + 0.02 * (wave_states(4)[:, 0, 0] - 5)
    states = solver.rollout(torch.stack([depth, 0 * depth, 0 * depth], 1), 5)
    sensors = rf.Sensors.at(GRID, torch.rand(20, 2), observed=[True, False, False])
    typical = {name: (0, size) for name, size in zip(solver.fields[1:], sizes, strict=False)}
    given = {"readings": sensors(states), "sensors": sensors, "solver": solver, "typical": typical}
    task = make_task(**taught(**given, states=states, validation=None))
    torch.testing.assert_close(task.model.physical(task.data.states, 2), states)
    for model in task.model, make_task(**given, method="assimilation", rank=8).model:
        assert model.std[1:].tolist() == pytest.approx([sizes[0], sizes[-1]])


def beach(count, height=0.3, seed=0, backend="torch"):
    """Water that sloshes up a slope whose top stays dry, as `rf.fit`'s keywords, and its states."""
    grid, bed = rf.Grid(24, 1.0, "wall"), torch.linspace(0, 0.2, 24)[None]
    solver = rf.Solver(rf.equations.flood(bed=bed), grid, 0.01, substeps=1, backend=backend)
    waves = random_field(grid, count, torch.Generator().manual_seed(seed), length=0.25).float()
    depth = (0.14 + height * waves - bed).clamp(min=0)
    states = solver.rollout(torch.stack([depth, 0 * depth], 1), 7)
    sensors = rf.Sensors.regular(grid, 3)
    return {"readings": sensors(states), "sensors": sensors, "solver": solver}, states


def test_a_dry_shore_is_taught(device):
    given, _ = beach(12, backend="auto" if device.type == "cuda" else "torch")
    more = {"epochs": 2, "taught_share": 0.5, "lessons": 10, "batch_size": 16}
    model = rf.fit(**taught(**given, **more, device=str(device)))
    tests, states = beach(6, seed=3)
    found = rf.evaluate(model, rf.Observed(tests["readings"], states=states))
    assert model.taught
    assert found["model"]["epsilon"] < 0.7 * found["spline"]["epsilon"]


def test_a_correction_neither_wets_nor_drains_dry_land():
    given, states = beach(2)
    model = make_task(**given, method="assimilation", correction="on", rank=8).model
    for weights in model.correction.parameters():
        nn.init.normal_(weights)
    after = model.physical(model.dynamics().states(model.standardise(states[:, 0]), 0, 4))
    torch.testing.assert_close(after[:, -1, 0].sum(1), states[:, 0, 0].sum(1))
    assert not torch.allclose(after[:, :, 1], states[:, :4, 1], atol=1e-4)


@pytest.mark.parametrize("method", ["rplpo", "pidl", "pino-star", "fno-star", "fno"])
@pytest.mark.parametrize("equation", ["flood", "shallow_water"])
def test_no_network_gives_a_negative_depth(method, equation):
    given, _ = beach(4)
    if equation == "shallow_water":
        solver = rf.Solver(rf.equations.shallow_water, GRID, 0.01, substeps=1, backend="torch")
        readings = torch.eye(3, 1) + 0.01 * torch.randn(4, 8, 3, len(SENSORS))
        given = {"readings": readings, "sensors": SENSORS, "solver": solver}
    model = make_task(**tiny(method, **given)).model
    history = given["readings"][:, :4].clone()
    history[:, :, 0, ::2] = -0.5
    for result in (*model.forecast_with_states(history, 3), model.forecast(history, 3)):
        assert result[:, :, 0].min() == 0 and result[:, :, 1].min() < 0


def test_no_gradient_pushes_a_dry_cell_further_down():
    given, states = beach(4)
    model = make_task(**tiny(**given)).model
    below = model.standardise(states[:, 0] - 1).requires_grad_()
    model.advance(below, torch.zeros(4))[:, 0].sum().backward()
    assert not below.grad.any()


def test_the_step_schedule_halves_after_so_many_epochs():
    task = make_task(**taught(epochs=8, taught_share=0.5, halve_every=3, adaptation=0.1))
    task.prepare(resumed=False, show=False)
    rates = [task.stage(epoch).rate((epoch + 0.5) / 8) for epoch in range(8)]
    assert rates == pytest.approx([1, 1, 1, 0.5, 0.1, 0.1, 0.1, 0.05])


def test_multipliers_choose_the_unet():
    model = rf.fit(**taught(epochs=1) | {"multipliers": (1, 2)})
    assert model.taught and isinstance(model.encoder, UNetEncoder)


@pytest.mark.parametrize(
    "given",
    [
        {"multipliers": (1, 2), "encoder": "patches"},
        {"lessons": 7, "algorithm": "paper"},
        {"taught_share": 0},
    ],
)
def test_a_setting_without_effect_is_refused(given):
    with pytest.raises(ValueError, match=f"{next(iter(given))} would have no effect"):
        make_task(wave_readings(), SENSORS, wave_solver(), preset="small", **given)


@pytest.mark.parametrize(
    "given",
    [
        {},
        {"multipliers": (1, 3), "encoder": "transformer"},
        {"halve_every": 2, "schedule": "cosine"},
        {"dropout": 0.2, "encoder": nn.Identity()},
        {"modes": 3, "transition": nn.Identity()},
        {"gamma": 0.2, "epochs": 3},
        {"states": wave_states(), "taught_share": 1},
        {"gamma": 0.2, "encoder_gamma": 0.1, "transition_gamma": 0.3},
        {"tuning_frames": 50},
        {"base_epochs": 2},
        {"encoder_epochs": 2, "base_epochs": 3, "unlabelled": wave_readings()},
    ],
    ids=lambda given: next(iter(given), "none"),
)
def test_one_that_an_earlier_release_took_is_named(given, caplog):
    make_task(wave_readings(), SENSORS, wave_solver(), preset="small", **given)
    assert re.findall(r"Ignoring (\w+):", caplog.text) == list(given)[:1]


def test_one_long_driven_record_teaches():
    options = driven_arguments("rplpo", algorithm="taught", **TAUGHT)
    del options["multipliers"]
    assert options["readings"].shape[:2] == (1, FRAMES)
    found = rf.evaluate((model := rf.fit(**options)).driven_by(**drives()), future())
    assert model.taught
    assert found["model"]["epsilon"] < 0.5 * found["kriging"]["epsilon"]


def test_other_networks_are_taught_too():
    model = rf.fit(**taught(encoder="transformer", transition=nn.Conv2d(2, 2, 1), epochs=1))
    assert model.taught
    history = wave_states()[:2, :4]
    estimate = model.with_sensors(others := rf.Sensors.random(GRID, 60)).reconstruct(
        others(history)
    )
    assert (estimate - history[:, -1])[:, 0].std() < 0.5 * history[:, -1, 0].std()


@pytest.mark.filterwarnings("error")  # such as that a GPU's step could not be captured
@pytest.mark.parametrize("lost", [0.0, 0.1])
def test_teaching_on_the_fused_kernels(device, lost):
    if lost and device.type == "cpu":
        pytest.skip("only a GPU treats gaps differently")
    given = sparse(wave_states(12), device=str(device))
    given["readings"][torch.rand_like(given["readings"]) < lost] = math.nan
    model = rf.fit(**given | STAGES | {"lessons": 8}, unlabelled=given["readings"][:2])
    assert model.taught and model.mean.device.type == device.type
    found = scores(model)
    assert found["model"]["epsilon"] < 0.7 * found["spline"]["epsilon"]


def test_one_setting_gives_the_papers_networks_and_schedule():
    paper, ablation = method_settings("rplpo", algorithm="paper"), method_settings("fno-star")
    assert vars(ablation).items() <= vars(paper).items()
    assert (paper.gamma, paper.residual_scale, paper.base_epochs) == (0.1, "none", 100)
    assert (paper.encoder, paper.local_width, paper.optimizer) == ("unet", 0, "adam")


def test_gaps_get_the_gaussians_conditional_mean():
    shape, mixing = (3, 2, 4), torch.randn(24, 24, dtype=torch.float64)
    histories = (1 + torch.randn(500, 24, dtype=torch.float64) @ mixing).view(-1, *shape)
    gaps = Gaps(shape).double()
    gaps.fit(histories)
    lost = torch.rand(5, 24) < torch.tensor([0, 0.1, 0.5, 0.9, 1])[:, None]
    rows, covariance = histories.flatten(1), histories.flatten(1).T.cov(correction=0)
    filled = gaps(rows[:5].masked_fill(lost, math.nan).view(-1, *shape)).flatten(1)
    for row, gap, found in zip(rows - rows.mean(0), lost, filled - rows.mean(0), strict=False):
        row[gap] = covariance[gap][:, ~gap] @ covariance[~gap][:, ~gap].inverse() @ row[~gap]
        torch.testing.assert_close(found, row, rtol=0, atol=1e-3)


@pytest.mark.parametrize("sensors", [20, 2000], ids=["another layout", "too large"])
def test_a_history_without_a_covariance_is_filled_along_time(sensors):
    shape = 3, 1, sensors
    history = torch.randn(2, *shape).masked_fill(torch.rand(2, *shape) < 0.1, math.nan)
    assert torch.equal(Gaps(shape)(history), fill_gaps(history))
