"""Rollouts that keep only some frames, or only readings."""

from functools import partial

import pytest
import torch
from problems import BASIN, SHAPE, assert_agrees, assert_close, noise, outcome

import rplpo_fast as rf
from rplpo_fast.runtime import long_rollout
from rplpo_fast.studies.memory import peak_memory

CELLS = [[0, 1], [8, 13], [4, 4]]


@pytest.fixture(params=[1, 3, 100])
def stretches(request, monkeypatch):
    """Calls of so many frames of a pair of basins, as large grids have."""
    size = request.param * BASIN.pair(2)[0].nbytes
    monkeypatch.setattr(long_rollout, "STRETCH_BYTES", size)
    monkeypatch.setattr(long_rollout, "DIFFERENTIATED_STRETCH_BYTES", size)


def test_readings_and_their_gradients_are_those_of_all_frames(stretches, backend, device):
    problem, sensors = BASIN.but(substeps=2), rf.Sensors(BASIN.grid(), CELLS)
    fused = partial(problem.solver(backend, device).rollout, steps=10, every=2, sensors=sensors)

    def expected(state, **learned):
        return problem.rollout(state, steps=10, **learned)[:, ::2, :, *zip(*CELLS, strict=True)]

    learned = {"g": 9.81 + noise(2), "bed": noise(*SHAPE)}
    assert_agrees(fused, expected, BASIN.pair(2)[0], device=device, **learned)


@pytest.mark.parametrize("t0", [1e9, [1e9, 1e9 + 1]], ids=["number", "by sample"])
def test_time_goes_on_from_call_to_call(stretches, t0):
    def inflow(u, *, rate):
        return rate

    grid, times = rf.Grid(378, 1.0, "wall"), 1e9 + torch.tensor([0.0, 4.0], dtype=torch.float64)
    solver = rf.Solver(rf.equation(inflow), grid, 0.25, backend="torch")

    def run(values):
        start = torch.zeros(2, 1, 378, dtype=torch.float64)
        return solver.rollout(start, 12, every=4, rate=rf.Series(times, values), t0=t0)[..., 0, 0]

    def integral(values):
        since = torch.tensor(t0, dtype=torch.float64).expand(2)[:, None] - 1e9
        t = torch.arange(4.0)
        return values[0] * t + (values[1] - values[0]) / 8 * ((since + t) ** 2 - since**2)

    values = torch.tensor([1.0, 3.0])
    assert_close(outcome(run, values), outcome(integral, values), 1e-6)


def test_a_blow_up_names_the_frame_of_the_whole_run(monkeypatch):
    monkeypatch.setattr(long_rollout, "STRETCH_BYTES", 1)
    solver = rf.Solver(rf.equation(lambda u: u**2), rf.Grid(4, 1.0, "wall"), dt=0.4)
    with pytest.raises(rf.BlowUp, match="from frame 2 of") as error:
        solver.rollout(torch.ones(1, 1, 4), 6, every=3)
    assert error.value.frame == 2


def test_a_gradient_takes_memory_for_the_root_of_the_steps(backend, device, monkeypatch):
    monkeypatch.setattr(long_rollout, "DIFFERENTIATED_STRETCH_BYTES", 1)
    solver = BASIN.but(dt=1e-4).solver(backend, device)
    state = BASIN.pair(8)[0].to(device).requires_grad_()

    def states(steps):
        def run():
            solver.rollout(state, steps, every=steps)[:, -1].sum().backward()

        return peak_memory(run, device) / state.nbytes

    few, _, many = states(9), states(9), states(144)
    assert many - few < 2 * 12


@pytest.mark.parametrize("every", [0, 4, 1.5])
def test_every_must_divide_the_steps(every):
    with pytest.raises(ValueError, match="divides steps=6"):
        BASIN.solver("torch").rollout(BASIN.pair()[0], 6, every=every)
