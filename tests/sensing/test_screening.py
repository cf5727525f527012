"""What is set aside from a record before any model sees it, and what must not be."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from rplpo_fast.sensing.screening import wild_readings

TIME = np.arange(200.0)
LIVELY = {
    "waves": np.sin(TIME / 2),
    "unresolved waves": np.random.default_rng(0).normal(size=200),
    "one short pulse": np.exp(-((TIME - 90) ** 2) / 1.5),
    "a quick decay": 0.3**TIME,
    "a late rise": np.exp((TIME - 199) / 2),
    "a plateau": np.clip((TIME - 150) / 4, 0, 1),
    "coarse steps": np.round(np.sin(TIME / 40), 1),
}


def record(first, seed=0):
    """Six quiet gauges 2 m deep, of which the first also reads `first`."""
    values = 2 + 1e-3 * np.random.default_rng(seed).normal(size=(1, 200, 1, 6))
    values[0, :, 0, 0] = 2 + first
    return torch.tensor(values)


@pytest.mark.parametrize("kind", LIVELY)
def test_a_lively_gauge_among_quiet_ones_is_kept(kind):
    assert not wild_readings(record(LIVELY[kind])).any()


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.sampled_from(list(LIVELY)), st.integers(0, 5), st.integers(0, 170), st.integers(1, 30))
def test_a_code_is_found_at_any_gauge_however_long_it_lasts(kind, gauge, first, frames):
    readings = record(LIVELY[kind], first)
    readings[0, first : first + frames, 0, gauge] = -9999
    assert torch.equal(wild_readings(readings), readings == -9999)


@pytest.mark.parametrize(("first", "second"), [(-9999, -8888), (99.0, 99.9)])
def test_two_codes_at_one_gauge_are_both_found(first, second):
    readings = record(2e-3 * LIVELY["waves"])
    readings[0, 40:46, 0, 2], readings[0, 90:96, 0, 2] = first, second
    assert torch.equal(wild_readings(readings), readings.abs() > 90)


def test_a_code_is_found_at_a_dry_gauge_with_a_gap():
    readings = record(2e-3 * LIVELY["waves"])
    readings[0, :, 0, 2] = 0
    readings[0, 40:46, 0, 2], readings[0, 100, 0, 2] = -9999, torch.nan
    assert torch.equal(wild_readings(readings), readings == -9999)


def test_spikes_and_flickering_dropouts_are_found_beside_a_burst():
    readings = record(2e-3 * LIVELY["waves"])
    readings[0, 20:60:2, 0, 1] = readings[0, 60:63, 0, 1] = 0
    readings[0, 100:103, 0, 2] = torch.tensor([5.0, 7.0, 6.0])
    readings[0, [0, 150, 199], 0, 2] = 2.2
    assert torch.equal(
        wild_readings(readings) & (readings < 3), (readings == 0) | (readings == 2.2)
    )


def test_a_spike_is_found_between_gaps():
    readings = record(2e-3 * LIVELY["waves"])
    readings[0, 97:104, 0, 2] = torch.nan
    readings[0, 100, 0, 2] = 3.0
    assert torch.equal(wild_readings(readings), readings == 3.0)
