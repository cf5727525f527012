"""Random fields, the presets, the file format, and equations stored without code."""

import dataclasses
import json
import math

import h5py
import pytest
import torch

import rplpo_fast as rf
from rplpo_fast.data import generate as generation
from rplpo_fast.data.dataset import Dataset
from rplpo_fast.data.description import describe_solver, rebuild_solver
from rplpo_fast.data.generate import generate
from rplpo_fast.data.presets import PRESETS, bottom
from rplpo_fast.data.random_fields import random_field

GRID = rf.Grid((32, 32), 1.0, "periodic")
FEW = {"train": 3, "unlabelled": 0, "validation": 0, "test": 1}


def draw(grid=GRID, count=1, **options):
    return random_field(grid, count, torch.Generator().manual_seed(0), **options)


@pytest.fixture(autouse=True)
def plain_solver(monkeypatch):
    """These tests are not about the kernels, so they do not wait for a compiler."""
    monkeypatch.setattr(generation, "Solver", lambda *a, **k: rf.Solver(*a, **k, backend="torch"))


def test_random_fields_have_the_stated_kernel():
    fields = draw(count=600)
    for shift in (0, 2, 5):
        covariance = (fields * fields.roll(shift, 1)).mean() / 0.23**2
        assert covariance == pytest.approx(math.exp(-((shift / 32) ** 2) / (2 * 0.1**2)), abs=0.04)


def test_a_random_field_is_one_function_at_every_resolution_with_its_derivative():
    fine = rf.Grid((256, 256), 1.0, "periodic")
    torch.testing.assert_close(draw(fine)[:, ::8, ::8], draw())
    difference = (draw(fine).roll(-1, 2) - draw(fine).roll(1, 2)) * 128
    torch.testing.assert_close(draw(fine, derivative=1), difference, atol=0.02, rtol=0)


def test_the_pinned_bottom_spans_about_six_tenths_each_way():
    assert [bottom(GRID).min(), bottom(GRID).max()] == pytest.approx([-0.6, 0.6], abs=0.06)


@pytest.mark.parametrize("preset", PRESETS)
def test_a_stored_preset_moves_and_fits_the_solver_in_its_file(preset, tmp_path):
    generate(preset, counts=FEW, resolution=24, frames=4).save(tmp_path / "data.h5")
    dataset = Dataset.load(tmp_path / "data.h5")
    assert list(dataset.splits) == ["train", "test"] and dataset.attributes["preset"] == preset
    states, stored = dataset.states("train").double(), dataset.solver
    solver = rf.Solver(
        stored.equation, stored.grid, stored.dt, substeps=stored.substeps, backend="torch"
    )
    assert (solver(states[:, 2]) - states[:, 3]).norm() < 1e-3 * (
        states[:, 3] - states[:, 2]
    ).norm()
    assert stored.substeps >= solver.stable_substeps(states.flatten(0, 1))


def test_fine_grids_get_the_substeps_that_they_need():
    dataset = generate("burgers", counts=FEW, resolution=96, frames=3)
    assert dataset.solver.substeps >= 4 and dataset.attributes["redrawn"] == 0


def test_each_split_has_its_own_seeded_draws():
    small, large, other = (
        generate("burgers", counts=FEW | {"train": count}, resolution=12, frames=2, seed=seed)
        for count, seed in [(1, 0), (3, 0), (1, 1)]
    )
    assert torch.equal(small.states("test"), large.states("test"))
    assert torch.equal(small.states("train"), large.states("train")[:1])
    assert not torch.equal(small.states("train"), small.states("test"))
    assert not torch.equal(small.states("train"), other.states("train"))


def test_trajectories_that_blow_up_are_redrawn_and_counted_or_refused(monkeypatch):
    @rf.equation
    def explosive(u):
        return rf.where(u > 0, rf.sqrt(-u), 0 * u)

    def use(start):
        preset = dataclasses.replace(PRESETS["burgers"], system=explosive, start=start)
        monkeypatch.setitem(PRESETS, "burgers", preset)

    signs = iter([-1, 1, -1, 1, -1, -1] * 9)
    use(lambda grid, _: torch.full((1, *grid.shape), float(next(signs))))
    monkeypatch.setattr(generation, "_check_substeps", lambda *_: None)
    dataset = generate("burgers", counts=FEW, resolution=8, frames=2)
    assert dataset.attributes["redrawn"] == 2 and (dataset.states("train") == -1).all()
    use(lambda grid, _: torch.ones(1, *grid.shape))
    with pytest.raises(ValueError, match="blew up"):
        generate("burgers", counts=FEW, resolution=8, frames=2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"resolution": 4096}, "GiB"),
        ({"frames": 1}, "at least 2"),
        ({"counts": {"test": -1}}, "negative"),
    ],
)
def test_impossible_requests_are_refused_at_once(options, message):
    with pytest.raises(ValueError, match=message):
        generate("nswe", **options)


def test_damaged_foreign_and_newer_data_sets_are_refused(tmp_path):
    path = tmp_path / "data.h5"
    generate("burgers", counts=FEW, resolution=8, frames=2).save(path)
    with h5py.File(path, "r+") as file:
        assert list(file.attrs["axes"]) == ["trajectory", "time", "field", "x", "y"]
        file.attrs["version"] = 3
    with pytest.raises(ValueError, match="version 3"):
        Dataset.load(path)
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(ValueError, match=r"data\.h5 is damaged"):
        Dataset.load(path)


@rf.equation(vectors=[("u", "v")])
def every_term(u, v, *, k, a=2.0):
    x, _ = rf.coordinates()
    inside = (u > 0) & ~(v >= 1) | (u == v) | (u != a)
    first = rf.diffusion(k, u) - rf.dx(u * v) / a + rf.where(inside, rf.sin(x), -rf.cos(v))
    second = rf.laplacian(v) + rf.maximum(u, v) * rf.minimum(u, 0.1) + rf.tanh(u) / rf.exp(v)
    return first, second + rf.log(1 + rf.sqrt(abs(u))) + abs(v) ** 1.3


def own_solver():
    grid = rf.Grid((8, 9), (1.0, 2.0), {"x": ("wall", rf.Dirichlet({"u": 1})), "y": "outflow"}, 0.5)
    options = {"order": 2, "substeps": 2, "fields": ("v", "u"), "backend": "torch"}
    scheme = rf.Tableau([[], [0.5]], [0, 1])
    return rf.Solver(every_term(k=torch.rand(8, 9)), grid, 1e-4, scheme=scheme, **options)


def test_a_users_equation_is_stored_as_data_and_steps_the_same(tmp_path):
    solver, state = own_solver(), torch.randn(2, 2, 8, 9)
    Dataset(solver, {}).save(tmp_path / "own.h5")
    stored = Dataset.load_solver(tmp_path / "own.h5")
    assert stored.grid == solver.grid and stored.equation.name == "every_term"
    plain = rf.Solver(
        stored.equation, stored.grid, stored.dt, **stored.options | {"backend": "torch"}
    )
    assert torch.equal(plain(state), solver(state))


@pytest.mark.parametrize("node", [["symbol", [], "not a name"], ["cube", [0], None]])
def test_a_stored_equation_admits_only_known_terms(node):
    description = describe_solver(own_solver())
    description["equation"] = json.loads(json.dumps(description["equation"]))
    description["equation"]["graphs"]["2-D"]["nodes"].append(node)
    with pytest.raises(ValueError, match="unknown term"):
        rebuild_solver(description)


def test_a_users_arrays_are_stored_and_wrong_ones_refused(tmp_path):
    solver, path = rf.Solver(rf.equations.wave(c=1.0), GRID, 0.01), tmp_path / "mine.h5"
    states = torch.rand(3, 5, 2, 32, 32)
    for splits, message in [
        ({"train": {"states": states.movedim(2, -1)}}, r"time, 2, 32, 32\); got \(3, 5, 32"),
        ({"train": states}, "got no states"),
        ({"grid": {"states": states}}, "cannot be named 'grid'"),
    ]:
        with pytest.raises(ValueError, match=message):
            Dataset(solver, splits).save(path)
    assert not path.exists()
    Dataset(solver, {"train": {"states": states.numpy()}}).save(path)
    assert torch.equal(Dataset.load(path).states("train"), states)
