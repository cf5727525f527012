"""The ensemble from a log through `train` to `predict`, and what any method makes of a bad log."""

import json

import numpy as np
import pandas
import pytest
import xarray

from rplpo_fast.cli import main
from rplpo_fast.methods.ensemble.tracker import Tracker
from rplpo_fast.workflows.drawing import draw_forecast
from rplpo_fast.workflows.predict import predict_file

X = np.array([0.7, 1.9, 3.3, 4.6, 5.2, 6.8, 8.1, 9.4])
TANK = "--equation shallow_water --shape 40 --extent 10 --boundary wall --substeps 2 --no-progress"
QUICK = {
    "ensemble": "--members 24 --epochs 1",
    "assimilation": "--history 8 --rank 32 --pieces 16 --iterations 20 --epochs 2 --no-start-prior",
}


def command(*words):
    return main(" ".join(map(str, words)).split())


def seiches(frames=120):
    """Standing waves on water 1 m deep, by linear theory."""
    time, k = 0.1 * np.arange(frames), np.pi / 10 * np.arange(1, 4)
    waves = np.cos(k * X[:, None]) * np.cos(9.81**0.5 * k * time[:, None, None] + 7 * k)
    depth = 1 + 5e-3 * waves.sum(2) + np.random.default_rng(0).normal(0, 3e-4, (frames, 8))
    dates = pandas.Timestamp("2024-05-06 12:00") + pandas.to_timedelta(time.round(1), "s")
    columns = {"gauge": [f"G{n}" for n in range(8)] * frames, "x": np.tile(X, frames)}
    return pandas.DataFrame({"time": dates.repeat(8), **columns, "h": depth.ravel().round(5)})


LOG = seiches()


def spoiled(row, value):
    log = LOG.copy()
    log.loc[row, "h"] = value
    return log


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tank")
    spoiled(403, 0).to_csv(folder / "log.csv", index=False)

    def run(method):
        if not (folder / method).exists():
            flags = TANK, QUICK[method], "--device cpu --method", method, "-o", folder / method
            assert command("train", folder / "log.csv", *flags) == 0
        return folder / method

    return run


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def predict(run, log, out="now.nc"):
    log.to_csv("new.csv", index=False)
    if command("predict", run, "new.csv --overwrite --device cpu -o", out) == 0:
        return xarray.load_dataset(out).isel(trajectory=0)


def test_training_names_a_dropout_and_scores_in_the_logs_units(runs, capsys):
    scores = json.loads((runs("ensemble") / "scores.json").read_text())
    printed = capsys.readouterr()
    assert "h at sensor G3 (frame 50)" in printed.err and "h left_out" in printed.out
    model, variation = scores["model"], LOG.groupby("gauge").h.std().mean()
    assert 2e-4 < model["h one_step rms"] < 6e-4 < scores["persistence"]["h one_step rms"]
    assert model["h one_step relative"] == pytest.approx(model["h one_step rms"] / variation, 0.3)
    assert (
        model["h one_step rms"] / 2 < model["h left_out rms"] < scores["kriging"]["h left_out rms"]
    )


def test_a_grown_log_costs_only_its_new_rows(runs, monkeypatch):
    run, taken, take = runs("ensemble"), [], Tracker.take
    whole = predict(run, LOG, "whole.nc")
    predict(run, LOG[: 8 * 100 - 3])  # whose last frame is still being written
    monkeypatch.setattr(Tracker, "take", lambda *given: taken.append(1) or take(*given))
    assert predict(run, LOG[8 * 30 :]).identical(whole) and len(taken) == 21
    assert not predict(run, spoiled(800, 1.001)).identical(whole) and len(taken) == 21 + 120
    assert whole.qx_spread.shape == (11, 40) and (whole.h_spread_at_sensors > 0).all()


def test_the_picture_has_names_the_spread_and_the_clock(runs):
    LOG[:160].to_csv("new.csv", index=False)
    figure = draw_forecast(predict_file(runs("ensemble"), "new.csv", out="now.csv")[0])
    assert figure.axes[2].get_title() == "spread\nat 2024-05-06 12:00:01.900"
    assert [text.get_text() for text in figure.axes[0].texts][:2] == ["G0", "G1"]
    assert list(pandas.read_csv("now.csv"))[-4:] == ["h", "qx", "h_spread", "qx_spread"]


@pytest.mark.parametrize("method", QUICK)
@pytest.mark.parametrize("fault", [0, -9999, 1.03, "stuck"])
def test_a_bad_reading_is_set_aside_and_named(runs, method, fault, capsys):
    rows, value = (
        (np.arange(8 * 108 + 5, 960, 8), LOG.h[8 * 107 + 5])
        if fault == "stuck"
        else (8 * 117 + 5, fault)
    )
    sound = predict(runs(method), spoiled(rows, np.nan))
    capsys.readouterr()
    found = predict(runs(method), spoiled(rows, value))
    assert "h at sensor G5" in capsys.readouterr().err
    assert (found.h - sound.h).std() < 0.1 * sound.h.std()


@pytest.mark.parametrize("method", QUICK)
def test_a_fuller_tank_is_followed(runs, method):
    sound, fuller = (predict(runs(method), LOG.assign(h=LOG.h + rise)) for rise in (0, 0.05))
    assert float((fuller.h - sound.h).mean()) == pytest.approx(0.05, abs=2e-3)


@pytest.mark.parametrize("method", QUICK)
@pytest.mark.parametrize("fault", ["feet", "noise", "one reading"])
def test_a_log_that_cannot_be_used_gives_no_forecast(runs, method, fault, capsys):
    log = {
        "feet": LOG.assign(h=LOG.h / 0.3048),
        "noise": LOG.assign(h=np.random.default_rng(0).permutation(LOG.h)),
        "one reading": spoiled(np.arange(8 * 100, 959), np.nan),
    }[fault]
    assert predict(runs(method), log) is None
    assert ("too few" if fault == "one reading" else "units") in capsys.readouterr().err
