"""Unknown numbers, from exact solutions on a ring and guesses that are far off."""

import pytest
import torch

import rplpo_fast as rf

GRID, DT = rf.Grid(48, 1.0, "periodic"), 0.03
SENSORS = rf.Sensors.regular(GRID, 5)
K = 2 * torch.pi * torch.arange(1, 4, dtype=torch.float64).view(3, 1, 1, 1)


def modes(records, frames):
    """Amplitudes, phases at the sensors and times, to broadcast to (mode, record, time, sensor)."""
    generator = torch.Generator().manual_seed(0)
    sizes, phases = torch.rand(2, 3, records, 1, 1, generator=generator)
    return (
        2 * sizes / K,
        K * SENSORS.positions[:, 0] + 7 * phases,
        DT * torch.arange(frames)[:, None],
    )


def estimated(equation, name, guess, *fields):
    value = torch.nn.Parameter(torch.tensor(guess))
    solver = rf.Solver(equation(**{name: value}), GRID, DT)
    readings = torch.stack(fields, 2).float()
    model = rf.fit(readings, SENSORS, solver, "ensemble", epochs=1, members=48, device="cpu")
    return model, value.item(), model.intervals[name]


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
