"""Bad input gets an error that says what was expected and what came, before native code runs."""

import math
import re

import pytest
from problems import BASIN, BURGERS, FLOW, LINE, NSWE, SHAPE, noise

import rplpo_fast as rf

STATE = NSWE.frames(1)[:, 0]


def refused(*words):
    """Expect an error whose message holds each of `words`, in any order."""
    pattern = "".join(f"(?=.*{re.escape(word)})" for word in words)
    return pytest.raises((ValueError, TypeError), match=f"(?s){pattern}")


@pytest.mark.parametrize(
    ("before", "after", "words"),
    [
        (STATE[:, :2], STATE[:, :2], ["3, 2, 9, 14", "3, 9, 14"]),
        (STATE.mT, STATE.mT, ["14, 9", "9, 14"]),
        (STATE[0], STATE[0], ["batch", "3, 9, 14"]),
        (STATE.movedim(1, -1), STATE.movedim(1, -1), ["channels_last"]),
        (STATE, STATE[:2], ["batch", "3", "2"]),
        (STATE[:1], STATE, ["batch", "1", "3"]),
        (STATE[:0], STATE[:0], ["0"]),
        (STATE.long(), STATE.long(), ["int64", "float"]),
        (STATE.cdouble(), STATE.cdouble(), ["complex", "float"]),
        (STATE, STATE.float(), ["float32", "float64"]),
        (STATE, STATE.to("meta"), ["meta", "cpu"]),
        (STATE.numpy(), STATE.numpy(), ["ndarray"]),
    ],
    ids=[
        *["fields", "transposed", "no_batch", "channels_last", "batches", "broadcast", "empty"],
        *["integers", "complex", "types", "devices", "numpy"],
    ],
)
@pytest.mark.parametrize("name", ["cpp", "torch"])
def test_wrong_states(before, after, words, name):
    with refused(*words):
        NSWE.loss_fn(name)(before, after)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"viscosity": 0.1}, ["viscosity", "nu"]),
        ({"nu": noise(4)}, ["nu", "4"]),
        ({"bottom": noise(14, 9)}, ["bottom", "14, 9"]),
        ({"bottom": noise(2, *SHAPE)}, ["bottom", "2, 9, 14"]),
        ({"bottom": noise(3, 2, *SHAPE)}, ["bottom", "3, 2, 9, 14"]),
        ({"bottom": noise(*SHAPE).to("meta")}, ["bottom", "meta"]),
        ({"nu": "0.1"}, ["nu", "'0.1'"]),
        ({"mask": noise(9, 13) > 0}, ["mask", "9, 13"]),
        ({"weight": noise(2, *SHAPE).abs()}, ["weight", "2, 9, 14"]),
    ],
    ids=lambda value: "-".join(value),
)
def test_wrong_coefficients_and_masks(given, words):
    with refused(*words):
        NSWE.loss_fn("cpp")(STATE, STATE, **given)


def test_unknown_and_missing_coefficients():
    with refused("mu", "nu"):
        rf.equations.burgers(mu=0.1)
    with refused("nu"):
        rf.PDELoss(rf.equations.burgers, BURGERS.grid(), 0.01)(*BURGERS.pair())


def test_a_vector_coefficient_is_ambiguous_in_one_dimension():
    with refused("nu", "1)"):
        LINE.loss_fn("cpp")(*LINE.pair(), nu=noise(3))


@pytest.mark.parametrize("dt", [0, -0.1, math.nan, math.inf])
def test_dt_must_be_positive(dt):
    with refused("dt", str(dt)):
        NSWE.but(dt=dt).loss_fn("cpp")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"scheme": "rk7"}, ["rk7", "rk4"]),
        ({"order": 3}, ["order", "3", "4"]),
        ({"substeps": 0}, ["substeps", "0"]),
        ({"substeps": 1.5}, ["substeps", "1.5"]),
        ({"substeps": "many"}, ["substeps", "auto"]),
        ({"substeps": 2, "scheme": "crank_nicolson"}, ["substeps"]),
        ({"backend": "fortran"}, ["fortran", "cpp"]),
        ({"reduction": "max"}, ["max", "mean"]),
        ({"scale": [1, 2]}, ["scale", "each", "[1, 2]"]),
        ({"scale": [1, 0, 1]}, ["scale"]),
        ({"mean": [0, 0, 0], "std": [1, 0, 1]}, ["std"]),
        ({"mean": [0, 0], "std": [1, 1, 1]}, ["mean", "each", "[0, 0]"]),
        ({"fields": ["u", "v", "p"]}, ["fields", "'p'", "h"]),
        ({"fields": ["u", "u", "h"]}, ["fields", "v"]),
    ],
    ids=lambda value: "-".join(value),
)
def test_wrong_options(options, words):
    with refused(*words):
        rf.PDELoss(NSWE.equation(), NSWE.grid(), 0.01, **options)(STATE, STATE)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({}, ["boundary"]),
        ({"boundary": "mirror"}, ["mirror", "wall"]),
        ({"boundary": {"x": "wall"}}, ["y"]),
        ({"boundary": {"x": "wall", "y": "wall", "z": "wall"}}, ["z"]),
        ({"boundary": {"x": ("periodic", "wall"), "y": "wall"}}, ["periodic"]),
        ({"boundary": "wall", "extent": (1.0, 1.0, 1.0)}, ["extent"]),
        ({"boundary": "wall", "extent": (1.0, 0.0)}, ["extent"]),
        ({"boundary": "wall", "shape": (9, 0)}, ["shape"]),
        ({"boundary": "wall", "shape": (4,) * 4, "extent": (1,) * 4}, ["shape"]),
    ],
    ids=lambda value: "-".join(value),
)
def test_wrong_grids(arguments, words):
    with refused(*words):
        rf.Grid(**{"shape": SHAPE, "extent": (1.0, 1.0)} | arguments)


@pytest.mark.parametrize(
    ("problem", "words"),
    [
        (BURGERS.but(shape=(9, 2), order=6), ["2", "order"]),
        (BURGERS.but(shape=(9, 2), order=6, boundary="wall"), ["2", "order"]),
        (BURGERS.but(boundary="interior"), ["interior"]),
        (BURGERS.but(boundary=rf.Dirichlet({"w": 0})), ["w", "u"]),
        (FLOW.but(boundary="interior"), ["transforms", "interior"]),
        (NSWE.but(shape=(9,), extent=(1.0,), coefficients={"g": 1.0, "nu": 0.1}), ["1-D"]),
    ],
    ids=["narrow", "narrow_walls", "no_cell_left", "unknown_field", "cropped_fft", "dy_in_1-D"],
)
def test_equations_that_do_not_fit_their_grid(problem, words):
    with refused(*words):
        problem.loss_fn("cpp")(*problem.pair())


def test_what_cannot_be_stepped():
    state, _ = BURGERS.pair()
    with refused("Nicolson", "rk4"):
        BURGERS.but(scheme="crank_nicolson").solver("cpp")(state)
    with refused("interior"):
        BURGERS.but(boundary="interior", scheme="euler").solver("cpp")(state)
    with refused("steps", "-1"):
        BURGERS.solver("cpp").rollout(state, -1)


def test_a_trajectory_needs_two_frames():
    with refused("frames"):
        NSWE.loss_fn("cpp").trajectory(STATE[:, None])
    with refused("time", "3, 3, 9, 14"):
        NSWE.loss_fn("cpp").trajectory(STATE)


def test_wall_loss_needs_a_wall():
    with refused("wall"):
        rf.wall_loss(BASIN.frames(2), BASIN.equation(), NSWE.grid(), 1.0)


@pytest.mark.parametrize(
    ("a", "b"), [([[], [0.5]], [1]), ([[0.5]], [1]), ([[], [0.5]], [0.5, 0.2]), ([], [])], ids=str
)
def test_wrong_tableaux(a, b):
    with pytest.raises(ValueError, match=r"\b(a|b|weights)\b"):
        rf.Tableau(a, b)


def test_wrong_equations():
    def built(equation):
        return rf.PDELoss(equation, BURGERS.grid(), 0.01, backend="torch")

    with refused("each", "'v'", "1"):
        built(rf.equation(lambda u, v: u))
    with refused("w"):
        built(rf.equation(vectors=[("u", "w")])(lambda u, v: (u, v)))
    with refused("p"):
        built(rf.equation(constraints=["p"])(lambda u, v: (u, v)))
    with refused("rf.equation"):
        built(lambda u: u)


def test_a_named_back_end_never_falls_back():
    with pytest.raises(Exception, match=r"triton.*CUDA.*cpu"):
        NSWE.loss_fn("triton")(STATE, STATE)
