"""The basin, the PINO's losses and metrics, and the commands that reach them."""

import json

import pytest
import torch

import rplpo_fast as rf
from rplpo_fast.cli import main
from rplpo_fast.data.basin import generate_basin
from rplpo_fast.data.dataset import Dataset
from rplpo_fast.methods.pino.scores import scenario_metrics, scenarios
from rplpo_fast.methods.pino.task import PinoTask, apply_symmetries
from rplpo_fast.methods.settings import PinoSettings
from rplpo_fast.studies import reproduce
from rplpo_fast.training.loop import train

COUNTS = {"train": 16, "unlabelled": 8, "validation": 4, "test": 4}
TINY = {"width": 8, "modes": 4, "layers": 2, "head": 16, "batch_size": 4, "device": "cpu"}
SHAPE = {"resolution": 16, "frames": 6}


@pytest.fixture(scope="module")
def basin():
    return generate_basin(counts=COUNTS, **SHAPE)


def make(basin, **settings):
    return PinoTask(basin, PinoSettings.create(**{**TINY, **settings}))


def typed_tendency(state, bed, spacing, g=9.81):
    """The shallow-water equations, typed out: (..., field, x, y)."""

    def delta(values, axis, parity):
        low, high = (parity * values.narrow(axis, end, 1) for end in (0, -1))
        padded, size = torch.cat([low, values, high], axis), values.shape[axis]
        return (padded.narrow(axis, 2, size) - padded.narrow(axis, 0, size)) / (2 * spacing)

    h, qx, qy = state.unbind(-3)
    mass = -delta(qx, -2, -1) - delta(qy, -1, -1)
    x = -delta(qx * qx / h, -2, 1) - delta(qx * qy / h, -1, -1) - g * h * delta(h + bed, -2, 1)
    y = -delta(qx * qy / h, -2, -1) - delta(qy * qy / h, -1, 1) - g * h * delta(h + bed, -1, 1)
    return torch.stack([mass, x, y], -3)


def typed_residual(frames, beds):
    rates = typed_tendency(frames, beds[:, None], 10 / 16)
    return frames.diff(dim=1) / 0.05 - (rates[:, 1:] + rates[:, :-1]) / 2


def wall_discharges(frames):
    qx, qy = frames[:, 1:, 1], frames[:, 1:, 2].mT
    return torch.stack(
        [1.5 * q[:, :, i] - 0.5 * q[:, :, j] for q in (qx, qy) for i, j in ((0, 1), (-1, -2))]
    )


@pytest.mark.parametrize("weight", [0, 0.5])
def test_a_ramp_without_physics_is_named(basin, caplog, weight):
    make(basin, physics_weight=weight, ramp=0.5)
    assert ("Ignoring ramp" in caplog.text) == (weight == 0)


def test_scenarios_are_a_hump_at_rest_over_beds_of_each_family(basin):
    frames, beds = scenarios(basin, "train")
    assert frames.shape == (16, 6, 3, 16, 16) and basin.states("unlabelled").shape[1] == 1
    assert basin.splits["train"]["family"].tolist() == [0, 1, 2, 3] * 4
    assert beds.flatten(1).any(1).tolist() == [False, True, True, True] * 4
    hump = (frames[:, 0, 0] + beds - 2).amax((1, 2))
    assert (hump > 0.05).all() and (hump < 0.21).all() and not frames[:, 0, 1:].any()
    volume = frames[:, :, 0].double().sum((2, 3))
    assert (volume / volume[:, :1] - 1).abs().max() < 1e-7


def test_a_scenario_depends_only_on_its_seed_split_and_number(basin):
    counts = {"test": 2, "train": 1, "unlabelled": 0, "validation": 0}
    fewer, other = (generate_basin(counts=counts, seed=seed, **SHAPE) for seed in (0, 1))
    assert torch.equal(fewer.states("test"), basin.states("test")[:2])
    assert not torch.equal(other.states("test"), fewer.states("test"))
    starts = torch.cat([basin.states(split)[:, 0] for split in COUNTS])
    assert len(starts.unique(dim=0)) == sum(COUNTS.values())


def test_the_eight_symmetries_map_solutions_to_solutions(basin):
    frames, beds = (values[[3] * 8] for values in scenarios(basin, "train"))
    choices = torch.cartesian_prod(*[torch.tensor([False, True])] * 3)
    moved, moved_beds = apply_symmetries(frames, beds, choices)
    assert len(moved.unique(dim=0)) == 8
    solved = basin.solver.rollout(frames[:, 0], 5, bed=beds)
    expected = basin.solver.rollout(moved[:, 0], 5, bed=moved_beds)
    torch.testing.assert_close(apply_symmetries(solved, beds, choices)[0], expected)


@pytest.mark.parametrize(("progress", "ramp"), [(0.0, 0.0), (0.1, 0.5), (0.7, 1.0)])
def test_the_loss_and_its_gradient_are_as_defined(basin, progress, ramp, device):
    task = make(basin, residual="source", augment=False, unlabelled=1, labelled=14).to(device)
    losses = task.losses(
        torch.tensor([1, 15], device=device), torch.tensor(progress, device=device)
    )

    labels = task.data.frames[[1, 1]]  # an epoch's sixteen samples go round the fourteen labels
    beds = torch.cat([task.data.beds[[1, 1]], task.data.unlabelled_beds[[0, 0]]])
    frames = task.model(torch.cat([labels[:, 0], task.data.unlabelled_starts[[0, 0], 0]]), beds)
    s = (task.data.frames[:, 1:] - task.data.frames[:, :1]).square().mean((0, 1, 3, 4)).sqrt()
    squares = [(labels - other).square().sum((1, 3, 4)) for other in (frames[:2], labels[:, :1])]
    data = (squares[0] / squares[1]).sqrt().mean()
    pde = (typed_residual(frames, beds) * 0.25 / s[:, None, None]).square().mean()
    wall = (wall_discharges(frames) / s[1:].mean()).square().mean()
    loss = data + 0.3 * ramp * (pde + wall)

    expected = {"loss": loss, "data": data, "pde": pde, "wall": wall}
    torch.testing.assert_close(losses, expected, rtol=1e-4, atol=0)
    weight = task.model.fno.project.weight
    ours, theirs = (torch.autograd.grad(total, weight)[0] for total in (losses["loss"], loss))
    assert (ours - theirs).norm() < 1e-4 * theirs.norm()


def test_the_default_residual_is_the_one_that_the_labels_obey(basin):
    frames, beds = scenarios(basin, "train")
    accurate, source = (make(basin, residual=name).pde for name in ("accurate", "source"))
    assert accurate.trajectory(frames, bed=beds) < source.trajectory(frames, bed=beds) / 4
    coarse = generate_basin(counts=COUNTS, **SHAPE, refinement=1)
    frames, beds = scenarios(coarse, "train")
    assert make(coarse).pde.trajectory(frames, bed=beds) < 1e-4


def test_metrics_follow_their_definitions(basin):
    truth, beds = scenarios(basin, "test")
    predicted = truth[:, :1] + 1.25 * (truth - truth[:, :1])
    predicted[:, 1:, 0] *= torch.tensor([1, 1, 1, 1.02])[:, None, None, None]
    scale = torch.tensor([0.02, 0.05, 0.06])
    metrics = scenario_metrics(predicted, truth, beds, basin.solver, scale)
    expected = {
        "qx_error": 0.25,
        "qy_rmse": 0.25 * truth[:, 1:, 2].square().mean().sqrt(),
        "mass_error": 0.005,
        "pde_residual": (typed_residual(predicted, beds) / scale[:, None, None])
        .square()
        .mean()
        .sqrt(),
        "wall_discharge": wall_discharges(predicted).square().mean().sqrt(),
    }
    for name, value in expected.items():
        assert metrics[name] == pytest.approx(float(value), rel=1e-3), name


def test_unlabelled_scenarios_lower_the_error_of_a_model_with_one_label(basin):
    errors = []
    for weight in (0.0, 0.3):
        task = make(basin, labelled=1, epochs=60, learning_rate=2e-2, physics_weight=weight)
        epochs = train(task).epochs
        best = min(epoch["validation"]["change_error"] for epoch in epochs)
        assert task.validate()["change_error"] == pytest.approx(best)
        errors.append(task.model.report(basin)["model"]["h_error"])
    assert errors[1] < 0.75 * errors[0]


def test_the_commands_generate_train_and_evaluate(tmp_path, capsys):
    data, run = str(tmp_path / "basin.h5"), tmp_path / "run"
    sizes = [f"--{name}={value}" for name, value in {**COUNTS, **SHAPE}.items()]
    assert main(["generate", "basin", "-o", data, "--device=cpu", *sizes]) == 0
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in TINY.items()]
    options = ["--epochs=1", "--labelled=3", "--unlabelled=2", "--no-progress"]
    assert main(["train", data, "-o", str(run), *flags, *options]) == 0
    metrics = json.loads((run / "metrics.json").read_text())
    assert (metrics["settings"]["labelled"], metrics["settings"]["unlabelled"]) == (3, 2)
    assert metrics["test"]["persistence"]["h_error"] == pytest.approx(1)
    assert (run / "states.png").exists()

    model, dataset = rf.load(run), Dataset.load(data)
    assert model.report(dataset)["model"] == pytest.approx(metrics["test"]["model"])
    frames, beds = scenarios(dataset, "test")
    shared_bed = model.rollout(frames[:, 0].numpy(), beds[1].numpy())
    torch.testing.assert_close(shared_bed[1], model.rollout(frames[:, 0], beds)[1])
    capsys.readouterr()
    assert main(["evaluate", str(run), "--split=validation", "--device=cpu"]) == 0
    assert "pde_residual" in capsys.readouterr().out


def test_a_study_tabulates_its_runs_and_does_not_repeat_them(basin, tmp_path, monkeypatch):
    monkeypatch.setattr("rplpo_fast.training.run_folder.RunFolder.save_curves", lambda *_: None)
    basin.save(tmp_path / "basin.h5")
    monkeypatch.setattr("rplpo_fast.evaluation.pictures.plot_scenario", lambda *_: None)
    for presets in (PinoSettings.PRESETS, PinoSettings.PUBLISHED_PRESETS):
        monkeypatch.setitem(presets, "small", TINY)
    monkeypatch.setattr(reproduce, "WEIGHTS", {"λ = 1": {"physics_weight": 1.0, "unlabelled": 0}})
    options = {"out": tmp_path, "preset": "small", "epochs": 1, "seeds": 2}
    _, scarce, weights = (tables := reproduce.reproduce("pino", **options)).values()
    rows = ["FNO", "PINO", "PINO + unlabelled", "The same, with the source's residual"]
    rows += ["persistence", "solver", "labels"]
    assert [row[""] for row in scarce] == rows
    assert scarce[0]["h_error_std"] > 0 and scarce[-1]["h_error"] == 0
    run = rf.load(tmp_path / "scenarios16+0-accurate1-seed0")
    assert weights[0]["h_error"] == pytest.approx(
        run.report(basin, "validation")["model"]["h_error"]
    )
    monkeypatch.setattr(PinoTask, "losses", None)
    assert reproduce.reproduce("pino", **options) == tables


def test_bad_requests_are_named(basin):
    no_beds = Dataset(basin.solver, {"train": {"states": basin.states("train")}})
    model, start = make(basin).model, basin.states("test")[:, 0]
    cases = {
        "asked for 17 train scenarios": lambda: make(basin, labelled=17),
        "generate basin": lambda: make(no_beds),
        "needs a training scenario": lambda: generate_basin(counts={"train": 0}),
        "frames must be at least 2": lambda: generate_basin(frames=1),
        "expected a bed": lambda: model.rollout(start, torch.zeros(3, 16, 16)),
        "field, x, y": lambda: model.rollout(start[:, :2], torch.zeros(16, 16)),
        "scenarios of 6 frames": lambda: model.report(basin, "unlabelled"),
    }
    for message, call in cases.items():
        with pytest.raises(ValueError, match=message):
            call()
