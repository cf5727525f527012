"""Fitting and forecasting a system that is driven through time."""

import dataclasses
import functools
import math

import numpy as np
import pytest
import torch
from scipy.integrate import solve_ivp
from training_cases import PAPER, TINY

import rplpo_fast as rf
from rplpo_fast.methods.catalogue import make_task

CELLS, DT, FRAMES, NU, START = 16, 0.05, 120, 0.2, 1e9
KNOTS = 3 * DT * np.arange(FRAMES // 3 + 20)
HEAT = np.random.default_rng(0).normal(size=len(KNOTS))  # no model could foresee it
POWER = 5 * np.random.default_rng(1).normal(size=len(KNOTS))
rod = rf.equation(lambda u, *, nu, power: nu * rf.dxx(u) + power)
NETWORKS = ("rplpo", "pidl", "pino-star", "fno-star", "fno")


def drives(frames=None, shift=0.0):
    known = slice(frames and math.ceil((frames - 1) / 3) + 1)
    heat, power = (rf.Series(START + shift + KNOTS[known], v[known]) for v in (HEAT, POWER))
    return {"boundary": {"x": (rf.Dirichlet(heat), "wall")}, "power": power}


def solver_of(boundary, power):
    grid = rf.Grid(CELLS, 1.0, boundary)
    return rf.Solver(rod(nu=NU, power=power), grid, DT, order=2)


@functools.cache
def states():
    """(1, time, 1, x), by SciPy, for 20 frames beyond the training data."""

    def tendency(t, u):
        padded = np.r_[2 * np.interp(t, KNOTS, HEAT) - u[0], u, u[-1]]
        return NU * np.diff(padded, 2) * CELLS**2 + np.interp(t, KNOTS, POWER)

    times = DT * np.arange(FRAMES + 20)
    solved = solve_ivp(tendency, times[[0, -1]], np.zeros(CELLS), t_eval=times, rtol=1e-5)
    return torch.tensor(solved.y.T, dtype=torch.float32)[None, :, None]


SENSORS = rf.Sensors.regular(rf.Grid(CELLS, 1.0, drives()["boundary"]), 2)


def arguments(method, **changes):
    settings = {"epochs": 1, "rank": 8, "pieces": 8, "iterations": 6, "history": 2}
    if method != "assimilation":
        left_out = ("channels", "multipliers", "blocks") if method == "fno" else ()
        settings = {name: value for name, value in TINY.items() if name not in left_out}
        settings |= {"epochs": 1, "batch_size": 32}
    if method == "rplpo" and "algorithm" not in changes:
        settings |= PAPER
    data = {"readings": SENSORS(states()[:, :FRAMES]), "solver": solver_of(**drives(FRAMES))}
    return {**data, "sensors": SENSORS, "method": method, "t0": START, **settings, **changes}


@functools.cache
def trained(method):
    return rf.fit(**arguments(method))


def future():
    times = START + DT * torch.arange(FRAMES + 20, dtype=torch.float64)
    return rf.Observed(SENSORS(states()), states=states(), times=times)[:, FRAMES:]


@pytest.mark.parametrize("method", NETWORKS)
def test_a_stored_network_answers_a_new_drive_as_the_equation_does(method, tmp_path):
    trained(method).save(tmp_path / "model.pt")
    model, test = rf.load(tmp_path / "model.pt"), future()
    forecasts, steps = [], []
    for drive in drives(), drives(shift=0.3):
        forecasts.append(
            model.driven_by(**drive).forecast(test.readings[:, :4], t0=test.times[0, 0])
        )
        steps.append(SENSORS(solver_of(**drive)(test.states[:, 3], t0=test.times[0, 3])))
    assert (steps[0] - steps[1]).abs().median() > 0.1
    torch.testing.assert_close(
        forecasts[0][:, 0] - forecasts[1][:, 0], steps[0] - steps[1], atol=2e-3, rtol=0
    )


def test_scores_are_taken_at_the_data_s_times():
    model, test = trained("assimilation").driven_by(**drives()), future()
    right = rf.evaluate(model, test)["model"]
    late = rf.evaluate(model, dataclasses.replace(test, times=test.times + 2 * DT))["model"]
    assert right["step_10"] < 0.03 and right["epsilon"] < 0.03 and late["step_10"] > 0.1


def test_assimilation_forecasts_far_ahead_from_each_history_s_own_time():
    model, truth = trained("assimilation"), states()[0]
    firsts = torch.tensor([0, 41, 90])
    histories = torch.stack([SENSORS(truth[first : first + 2]) for first in firsts])
    rollout = model.rollout(histories, 20, t0=START + DT * firsts.double())
    assert (rollout[:, -1] - truth[firsts + 21]).abs().max() < 0.05 * truth.std()


def test_the_pde_losses_vanish_on_true_states_only_at_their_own_times():
    def pde_losses(shift):
        solver = solver_of(**drives(shift=-shift))
        task = make_task(**arguments("rplpo", solver=solver, run_length=2, validation=None))
        true = task.model.standardise(states()[0])
        task.model.encode = lambda _: true[53:56]
        task.model.advance = lambda start, now: true[54:56] + 0 * start
        losses = task.stage(0).losses(torch.tensor([25]), torch.tensor(0.0))
        return losses["encoder_pde"], losses["transition_pde"]

    assert max(pde_losses(0)) < 1e-3 and min(pde_losses(DT)) > 0.05


def test_a_driven_model_is_never_run_at_a_guessed_time():
    model, readings = trained("fno"), SENSORS(states())
    with pytest.raises(ValueError, match="give t0"):
        model.forecast(readings[:, :4])
    with pytest.raises(ValueError, match="float32 cannot tell"):
        model.forecast(readings[:, :4], t0=torch.tensor(1.7e9))
    with pytest.raises(ValueError, match=r"covers the times.*driven_by"):
        model.forecast(readings[:, :4], 200, t0=START)
    with pytest.raises(ValueError, match="times="):
        rf.evaluate(model, rf.Observed(readings))
    with pytest.raises(ValueError, match="apart"):
        rf.evaluate(model, rf.Observed(readings, times=START + np.arange(FRAMES + 20)))
    with pytest.raises(ValueError, match="times="):
        make_task(**arguments("fno", validation=readings[:, :9]))
    with pytest.raises(ValueError, match=r"covers the times.*t0"):
        make_task(**arguments("fno", t0=0))


@pytest.mark.parametrize(
    "other", [{"nu": 0.3}, {"power": 1.0}, {"boundary": "wall"}, {"boundary": rf.Neumann(1.0)}]
)
def test_only_the_drive_can_be_replaced(other):
    with pytest.raises(ValueError, match="training"):
        trained("fno").driven_by(**other)


def test_a_new_series_goes_on_from_the_old_one_but_bridges_no_gap():
    def forecast(first):
        heat, power = (rf.Series(START + KNOTS[first:], v[first:]) for v in (HEAT, POWER))
        model = trained("fno").driven_by((rf.Dirichlet(heat), "wall"), power=power)
        return model.forecast(SENSORS(states()[:, 110:114]), 20, t0=START + 110 * DT)

    following = FRAMES // 3 + 1
    assert torch.equal(forecast(following), forecast(0))
    with pytest.raises(ValueError, match="covers the times"):
        forecast(following + 1)


def test_a_run_is_not_resumed_at_another_time(tmp_path):
    given = arguments("fno", folder=tmp_path, solver=solver_of(**drives()))
    rf.fit(**given)
    with pytest.raises(ValueError, match="times"):
        rf.fit(**given | {"t0": START + DT, "epochs": 2}, resume=True)
    rf.fit(**given | {"epochs": 2}, resume=True)


def test_an_unknown_series_is_learned_where_the_readings_reach():
    power = torch.nn.Parameter(torch.zeros(len(KNOTS)))
    solver = solver_of(drives()["boundary"], rf.Series(START + KNOTS, power))
    rf.fit(**arguments("rplpo", solver=solver, validation=None))
    reached = FRAMES // 3 + 1
    assert np.corrcoef(power.detach()[:reached], POWER[:reached])[0, 1] > 0.5
    assert not power[reached:].any()


@pytest.mark.filterwarnings("error")  # such as that a GPU's step could not be captured
def test_a_driven_network_trains_on_the_fused_kernels(device):
    plain = solver_of(**drives())
    solver = rf.Solver(plain.equation, plain.grid, DT, order=2)
    few = {"readings": SENSORS(states()[:, :14]), "batch_size": 2, "dropout": 0.0}
    fused, expected = (
        rf.fit(**arguments("rplpo", **few, solver=own, device=str(where), validation=None))
        for own, where in ((solver, device), (plain, "cpu"))
    )
    forecasts = (model.forecast(future().readings[:, :4], t0=START) for model in (fused, expected))
    torch.testing.assert_close(*forecasts, atol=0.02, rtol=0)
