import numpy as np
import pandas
import pytest
import torch
import xarray

import rplpo_fast as rf
from rplpo_fast.data.floors import elevation
from rplpo_fast.data.recorded import grid_of, levels_to_depths, on_grid
from rplpo_fast.readers import Field

GRID = rf.Grid((4, 4), (4.0, 2.0), "wall")
X, Y = (points.numpy() for points in GRID.coordinates())


def test_degrees_are_not_taken_for_lengths():
    recording = rf.read(xarray.DataArray(np.ones((4, 4)), {"lat": Y, "lon": X}))
    assert grid_of(recording, "wall", extent=(4, 2)) == GRID
    with pytest.raises(ValueError, match=r"x is in degrees.*--extent"):
        grid_of(recording, "wall")


def test_a_survey_is_interpolated_to_the_grid_that_it_covers():
    x, y = np.linspace(-1, 6, 12), np.linspace(0, 2, 7)
    survey = np.outer(1 + x, 2 - y)
    survey[-1] = np.nan
    bed = on_grid(Field(survey, {"x": x, "y": y}), GRID)
    np.testing.assert_allclose(bed, np.outer(1 + X, 2 - Y), rtol=1e-5)
    with pytest.raises(ValueError, match="does not cover"):
        on_grid(Field(survey, {"x": x + 2, "y": y}), GRID)


def test_a_survey_of_the_frames_size_must_lie_where_they_do():
    frames = rf.read(xarray.DataArray(np.ones((4, 4)), {"x": X, "y": Y}, ("x", "y")))
    survey = np.outer(X, Y)
    for x in X, X - 0.5, np.arange(4.0):
        np.testing.assert_equal(
            on_grid(Field(survey, {"x": x, "y": Y}), GRID, frames).numpy(), survey
        )
    with pytest.raises(ValueError, match=r"x runs from 4\.5 to 7\.5"):
        on_grid(Field(survey, {"x": X + 4, "y": Y}), GRID, frames)


def test_a_profile_lies_along_its_own_axis():
    assert on_grid(Field(X, {"x": X}), GRID).shape == (4, 1)
    assert on_grid(Field(Y, {"y": Y}), GRID).shape == (1, 4)


def test_levels_become_depths_over_the_floor_at_each_gauge():
    log = pandas.DataFrame({"t": 0, "gauge": ["A", "B"], "x": [1, 3], "y": 1, "h": [0.5, -0.25]})
    slope = torch.tensor(X[:, None] / 2 - 4 + 0 * Y)
    equations = (
        rf.equations.shallow_water(bed=slope),
        rf.equations.nonlinear_shallow_water(bottom=-slope),
    )
    for equation in equations:
        depths = levels_to_depths(rf.read(log), equation, GRID, {"B": 2, "A": 1})
        assert depths.values.flatten().tolist() == [5, 4.25]
    with pytest.raises(ValueError, match="one value for B"):
        levels_to_depths(rf.read(log), equation, GRID, {"A": 1})


def test_a_floor_is_one_elevation_in_float64_or_is_refused():
    grid, water = rf.Grid((2, 3), 1.0, "wall"), rf.equations.nonlinear_shallow_water
    assert elevation(water(bottom=1000.1), grid).tolist() == [[[-1000.1] * 3] * 2]
    log = rf.read(pandas.DataFrame({"t": [0, 1], "x": 0.5, "y": 0.5, "h": 0.25}))
    with pytest.raises(ValueError, match="needs bottom as a number or a map"):
        levels_to_depths(log, water(bottom=rf.Series([0, 1], [1, 2])), grid, 0)
