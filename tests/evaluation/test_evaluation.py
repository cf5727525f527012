"""Errors, cheap baselines, and the ablations of the data."""

import math

import pytest
import torch
from training_cases import GRID, SENSORS, tiny, wave_readings, wave_solver, wave_states

import rplpo_fast as rf
from rplpo_fast.data.dataset import Dataset
from rplpo_fast.data.experiment import Experiment
from rplpo_fast.data.observed import Observed
from rplpo_fast.evaluation import baselines, metrics
from rplpo_fast.evaluation.scores import evaluate
from rplpo_fast.methods.catalogue import make_task


def test_relative_error_is_per_sample_and_ignores_what_is_missing():
    truth = torch.tensor([[3.0, 4.0], [math.nan, 2.0], [math.nan, math.nan]])
    prediction = torch.tensor([[3.0, 5.0], [9.0, 1.0], [1.0, 1.0]], requires_grad=True)
    assert metrics.mean_error(prediction.detach(), truth) == pytest.approx((0.2 + 0.5) / 2)
    metrics.relative_error(prediction, truth).sum().backward()
    torch.testing.assert_close(prediction.grad, torch.tensor([[0, 0.2], [0, -0.5], [0, 0]]))


def test_extrapolation_continues_a_cubic_and_persistence_holds():
    cubic = (torch.arange(7.0) ** 3 - 2 * torch.arange(7.0)).view(1, 7, 1, 1).double()
    assert torch.equal(baselines.extrapolation(cubic[:, :4], 3), cubic[:, 4:])
    assert (baselines.persistence(cubic[:, :4], 3) == cubic[0, 3]).all()


def test_the_spectrum_puts_the_turbulent_energy_in_the_right_shell():
    x, y = torch.meshgrid(*GRID.coordinates(), indexing="ij")
    eddy = torch.stack([torch.sin(2 * math.pi * (3 * x + 4 * y)), 0 * x])
    velocity = 7 + torch.stack([eddy, -eddy])[None]
    spectrum = metrics.energy_spectrum(velocity)[0]
    energy = metrics.turbulent_energy(velocity).mean()
    assert [spectrum[5], spectrum.sum(), energy] == pytest.approx([0.25] * 3)


def test_scores_match_their_definitions_and_ridge_solves_a_linear_system():
    model, states = make_task(**tiny()).model, wave_states(seed=5)
    readings = SENSORS(states)
    scores = evaluate(
        model, Observed(readings, states=states), Observed(wave_readings(60)), steps=4
    )

    def error(estimate, truth):
        errors = (estimate - truth).flatten(1).norm(dim=1) / truth.flatten(1).norm(dim=1)
        return errors.mean().item()

    standard = model.standardise(readings)
    histories = readings.unfold(1, 4, 1).movedim(-1, 2).flatten(0, 1)
    estimate, truth = model.reconstruct(histories), states[:, 3:].flatten(0, 1)
    expected = {
        "step_4": error(
            model.standardise(model.forecast(readings[:, :4], 4))[:, 3], standard[:, 7]
        ),
        "epsilon": error(model.standardise(estimate, 2), model.standardise(truth, 2)),
        "epsilon_physical": error(estimate, truth),
    }
    assert {name: scores["model"][name] for name in expected} == pytest.approx(expected, rel=1e-3)
    held = error(standard[:, 3:-1].flatten(0, 1), standard[:, 4:].flatten(0, 1))
    assert scores["persistence"]["one_step"] == pytest.approx(held, rel=1e-3)
    assert scores["ridge"]["step_4"] < 0.01 * scores["persistence"]["step_4"]
    ranked = [scores[name]["epsilon"] for name in ("spline", "bilinear", "nearest")]
    assert ranked == sorted(ranked)


def test_flows_are_also_scored_on_divergence_energy_and_spectrum():
    solver = rf.Solver(rf.equations.navier_stokes(nu=0.01), GRID, 0.01, backend="torch")
    x, y = (
        2 * math.pi * axis.float() for axis in torch.meshgrid(*GRID.coordinates(), indexing="ij")
    )
    vortices = torch.stack([x.sin() * y.cos(), -x.cos() * y.sin()])
    states = solver.rollout(vortices[None], 7)
    model = make_task(**tiny(readings=SENSORS(states), solver=solver)).model
    scores = evaluate(model, Observed(SENSORS(states), states=states))
    assert scores["truth"]["divergence"] < 1e-5 < scores["model"]["divergence"]
    assert scores["model"]["energy"] > 0 and scores["model"]["spectrum"] > 0


@pytest.fixture(scope="module")
def dataset():
    splits = {"train": wave_states(40), "test": wave_states(seed=1)}
    return Dataset(wave_solver(), {name: {"states": states} for name, states in splits.items()})


def test_noise_and_gaps_are_as_asked_and_spare_the_targets(dataset):
    trial = Experiment(stride=2, noise=0.1, missing=0.2).trial(dataset)
    assert torch.equal(trial.test.clean, wave_readings(seed=1))
    noise = (trial.train.readings - trial.train.clean) / trial.train.clean.std((0, 1, 3))[:, None]
    assert noise.isnan().float().mean() == pytest.approx(0.2, abs=0.01)
    assert noise.square().nanmean((0, 1, 3)).sqrt().tolist() == pytest.approx([0.1] * 2, rel=0.05)
    again = Experiment(stride=2, noise=0.1, missing=0.2, labelled=3).trial(dataset)
    torch.testing.assert_close(again.test.readings, trial.test.readings, equal_nan=True)


def test_layout_fields_and_labels_are_as_asked(dataset):
    trial = Experiment(irregular=9, observe=("psi",), labelled=6, state_labels=0.5).trial(dataset)
    assert trial.train.readings.shape == (6, 8, 2, 9) and trial.sensors.lattice is None
    assert trial.train.readings[:, :, 0].isnan().all()
    assert torch.equal(trial.labels, wave_states(40)[:3])
    with pytest.raises(ValueError, match="phi, psi"):
        Experiment(observe=("h",)).trial(dataset)


def test_an_inexact_pde_adds_a_fixed_field_to_each_tendency(dataset):
    solver, states = Experiment(pde_error=5).trial(dataset).solver, wave_states()[:2, 3]
    added = solver.tendency(states) - dataset.solver.tendency(states)
    torch.testing.assert_close(added[0], added[1], atol=1e-3, rtol=0)
    assert 3 < added.std() < 7


@pytest.mark.parametrize("trajectories", [1, 3, 20])  # fewer pairs than outputs, or features; more
def test_ridge_is_the_penalised_least_squares_fit(trajectories, monkeypatch):
    monkeypatch.setattr(baselines, "PENALTIES", [0.1])
    readings = torch.randn(trajectories, 6, 1, 7, dtype=torch.float64)
    histories = readings.unfold(1, 2, 1).movedim(-1, 2)[:, :-1].flatten(0, 1)
    features = torch.cat([histories.flatten(1), torch.ones(len(histories), 1)], 1)
    gram, changes = features.T @ features, readings.diff(dim=1)[:, 1:].reshape(-1, 7)
    penalty = 0.1 * gram.diagonal().mean() * torch.eye(15, dtype=torch.float64)
    fitted = features @ torch.linalg.solve(gram + penalty, features.T @ changes)
    found = baselines.Ridge(readings, readings, 2)(histories, 1)
    torch.testing.assert_close(found[:, 0, 0], histories[:, -1, 0] + fitted)
