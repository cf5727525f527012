import math

import numpy as np
import pytest
import torch

import rplpo_fast as rf
from rplpo_fast.sensing import interpolation

PERIODIC = rf.Grid((32, 32), extent=(1.0, 1.0), boundary="periodic")
WALLED = rf.Grid((9, 14), extent=(3.0, 7.0), boundary="wall", origin=(1.0, -2.0))


def test_regular_sensors_read_the_strided_cells():
    states = torch.randn(2, 5, 3, 32, 32)
    sensors = rf.Sensors.regular(PERIODIC, stride=5)
    assert sensors.lattice == (7, 7)
    assert torch.equal(sensors(states), states[..., ::5, ::5].flatten(-2))


def test_arrays_of_whole_numbers_are_read_like_any_other():
    states = np.full((1, 9, 14), 10)
    assert rf.Sensors.at(WALLED, [[1.7, 0.1]])(states).item() == pytest.approx(10)
    assert rf.Sensors.regular(WALLED, np.int64(5))(states).tolist() == [[10] * 6]


def test_cells_may_be_rows_or_flat_indices():
    state = torch.randn(1, 9, 14)
    for cells in ([[8, 1], [2, 13]], [8 * 14 + 1, 2 * 14 + 13]):
        sensors = rf.Sensors(WALLED, cells)
        assert sensors(state).tolist() == [[state[0, 8, 1], state[0, 2, 13]]]
        assert sensors.lattice is None


def test_sensors_between_cells_are_exact_on_a_bilinear_field():
    positions = torch.tensor([[1.4, -1.1], [3.3, 4.2], [2.5, 0.25]], dtype=torch.float64)
    x, y = torch.meshgrid(*WALLED.coordinates(), indexing="ij")
    readings = rf.Sensors.at(WALLED, positions)((2 * x - y + x * y)[None])
    x, y = positions.T
    torch.testing.assert_close(readings[0], 2 * x - y + x * y)


def test_sensors_wrap_on_a_periodic_axis_and_hold_the_edge_at_a_wall():
    state = torch.randn(1, 32, 32, dtype=torch.float64)
    across = rf.Sensors.at(PERIODIC, [[31.5 / 32, 0.0], [1.0, 1.0]])(state)[0]
    torch.testing.assert_close(across, torch.stack([state[0, [31, 0], 0].mean(), state[0, 0, 0]]))
    state = torch.randn(1, 9, 14)
    torch.testing.assert_close(rf.Sensors.at(WALLED, [[1.0, -2.0]])(state)[0, 0], state[0, 0, 0])


def test_a_field_that_nobody_measures_reads_nan():
    readings = rf.Sensors.regular(WALLED, 3, observed=[False, True])(torch.randn(4, 2, 9, 14))
    assert readings[:, 0].isnan().all() and readings[:, 1].isfinite().all()


def test_overwriting_skips_gaps_and_sensors_between_cells_and_stops_the_gradient():
    sensors = rf.Sensors.at(PERIODIC, [[0.0, 0.0], [0.5, 0.25], [0.11, 0.11]])
    state = torch.zeros(1, 32, 32, requires_grad=True)
    result = sensors.overwrite(state, torch.tensor([[7.0, math.nan, 9.0]]))
    result.sum().backward()
    assert result[0, 0, 0] == result.sum() == 7
    assert state.grad[0, 0, 0] == 0 and state.grad.sum() == 32 * 32 - 1


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: rf.Sensors(WALLED, [[0, 0], [9, 0]]), "sensor 1.*outside"),
        (lambda: rf.Sensors(WALLED, [[-1, 0]]), "outside"),
        (lambda: rf.Sensors(WALLED, [[0.5, 1.0]]), "Sensors.at"),
        (lambda: rf.Sensors(WALLED, []), "at least one"),
        (lambda: rf.Sensors.at(WALLED, [[0.5, 0.0]]), "origin or extent"),
        (lambda: rf.Sensors.at(WALLED, [[math.nan, 0.0]]), "outside"),
        (lambda: rf.Sensors.regular(WALLED, 0), "stride"),
        (lambda: rf.Sensors.random(WALLED, 127), "room for 1 to 126"),
        (lambda: rf.Sensors.regular(WALLED)(torch.zeros(1, 14, 9)), r"\(9, 14\)"),
    ],
)
def test_bad_sensors_are_refused(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()


def test_gaps_are_filled_linearly_inside_held_outside_and_zero_if_nothing_is_known():
    nan = math.nan
    frames = torch.tensor([[[1, nan, nan, 4], [nan, 2, nan, nan], [nan] * 4]]).mT
    assert interpolation.fill_gaps(frames).mT.tolist() == [[[1, 2, 3, 4], [2] * 4, [0] * 4]]


@pytest.mark.parametrize(
    ("way", "error"),
    [(interpolation.spline, 0.01), (interpolation.kriged, 0.1), (interpolation.nearest, 0.6)],
)
def test_interpolation_recovers_a_smooth_periodic_field(way, error):
    x, y = torch.meshgrid(*PERIODIC.coordinates(), indexing="ij")
    field = (torch.sin(2 * math.pi * x) * torch.cos(2 * math.pi * y + 1))[None]
    sensors = rf.Sensors.regular(PERIODIC, 5)
    estimate = way(sensors, sensors(field))
    assert (estimate - field).abs().max() < error
    torch.testing.assert_close(sensors(estimate), sensors(field), atol=0.01, rtol=0)
