"""RPLPO against a literal, slow transcription of the paper's Algorithm 2, and its baselines."""

import copy

import pytest
import torch
from training_cases import (
    SENSORS,
    assert_same_weights,
    tiny,
    wave_readings,
    wave_solver,
    wave_states,
)

import rplpo_fast as rf
from rplpo_fast.methods.catalogue import make_task
from rplpo_fast.training.loop import train

ENCODER_GAMMA, TRANSITION_GAMMA = 0.3, 0.7


class Algorithm2:
    """A pair at a time, two encodings a pair, and a backward pass for each loss and network."""

    def __init__(self, model):
        self.model = copy.deepcopy(model)
        self.theta = list(self.model.encoder.parameters())
        self.phi = list(self.model.transition.parameters())
        self.adam = torch.optim.Adam(self.theta + self.phi, lr=1e-3, weight_decay=1e-4)

    def encode(self, history):
        state = self.model.encoder(history[None]).clone()
        state[0, :, ::2, ::2] = history[-1].view(2, 6, 6)
        return state

    def pde_loss(self, before, after):
        model = self.model
        residual = model.physical(after, 2) - wave_solver()(model.physical(before, 2))
        return (residual / (model.std * model.change).view(2, 1, 1)).square().mean()

    def data_loss(self, state, target):
        return (state[0, :, ::2, ::2].flatten(1) - target).norm() / target.norm()

    def base_terms(self, frames):
        h, h_next = self.encode(frames[:-1]), self.encode(frames[1:])
        predicted = self.model.advance(h, None)
        yield ENCODER_GAMMA * self.pde_loss(h, h_next), self.theta
        yield TRANSITION_GAMMA * self.pde_loss(h, predicted), self.phi
        yield self.data_loss(predicted, frames[-1]), self.theta + self.phi

    def transition_terms(self, frames):
        h = self.encode(frames)
        yield TRANSITION_GAMMA * self.pde_loss(h, self.model.advance(h, None)), self.phi

    def encoder_terms(self, frames):
        yield (
            self.data_loss(self.model.advance(self.encode(frames[:-1]), None), frames[-1]),
            self.theta,
        )

    def gradients(self, terms, readings, length):
        self.adam.zero_grad()
        readings = self.model.standardise(readings)
        samples = [run[t : t + length] for run in readings for t in range(len(run) - length + 1)]
        for frames in samples:
            for loss, weights in terms(frames):
                (loss / len(samples)).backward(inputs=weights, retain_graph=True)


def routed_task(**changes):
    """A task whose epochs are one batch each."""
    options = tiny(
        readings=wave_readings(2, 7),
        unlabelled=wave_readings(2, 5, seed=1),
        validation=None,
        dropout=0.0,
        run_length=3,
        encoder_gamma=ENCODER_GAMMA,
        transition_gamma=TRANSITION_GAMMA,
    )
    return make_task(**options | changes)


@pytest.mark.parametrize("fused", [False, True])
def test_one_backward_pass_routes_gradients_as_algorithm_2_does(fused):
    task = routed_task(solver=wave_solver(backend="cpp" if fused else "torch")).double()
    literal = Algorithm2(task.model)
    literal.gradients(literal.base_terms, task.model.physical(task.data.readings), 5)
    task.stage(0).losses(torch.arange(2), torch.zeros(()))["loss"].backward()
    for ours, theirs in zip(task.model.parameters(), literal.model.parameters(), strict=True):
        torch.testing.assert_close(ours.grad, theirs.grad, rtol=1e-5, atol=1e-8)


def test_two_cycles_of_training_end_where_algorithm_2_does():
    task = routed_task(epochs=8, base_epochs=2, transition_epochs=1, encoder_epochs=1).double()
    literal = Algorithm2(task.model)
    labelled, unlabelled = map(task.model.physical, (task.data.readings, task.data.unlabelled))
    base = (literal.base_terms, labelled, 5)
    tuning = [(literal.transition_terms, unlabelled, 4), (literal.encoder_terms, labelled, 5)]
    for stage in [base, base, *tuning] * 2:
        literal.gradients(*stage)
        literal.adam.step()
    stages = [row["stage"] for row in train(task).epochs]
    assert stages == ["base", "base", "transition", "encoder"] * 2
    assert_same_weights(task.model, literal.model, rtol=0, atol=1e-6)


def test_a_frozen_network_does_not_move_by_momentum_or_decay():
    schedule = {"base_epochs": 1, "transition_epochs": 1, "encoder_epochs": 1, "weight_decay": 0.1}
    models = []
    for epochs in (1, 2, 3):
        task = routed_task(epochs=epochs, **schedule)
        train(task)
        models.append(task.model)
    assert_same_weights(models[0].encoder, models[1].encoder)
    assert_same_weights(models[1].transition, models[2].transition)
    for earlier, later, network in [(0, 1, "transition"), (1, 2, "encoder")]:
        with pytest.raises(AssertionError):
            assert_same_weights(getattr(models[earlier], network), getattr(models[later], network))
    assert all(weight.requires_grad for weight in models[2].parameters())


def gradients(method, **changes):
    task = make_task(**tiny(method, dropout=0.0, **changes)).double()
    task.stage(0).losses(torch.arange(3), torch.zeros(()))["loss"].backward()
    return torch.cat([weight.grad.flatten() for weight in task.model.parameters()])


def test_rplpo_is_fno_star_plus_pidl():
    torch.testing.assert_close(gradients("rplpo", gamma=0), gradients("fno-star"))
    torch.testing.assert_close(gradients("rplpo"), gradients("fno-star") + gradients("pidl"))


def test_pino_star_takes_the_loss_on_the_lattice_with_sampled_coefficients():
    speed = 1 + 0.1 * torch.rand(12, 12)
    task = make_task(**tiny("pino-star", solver=wave_solver(speed), residual_scale="none")).eval()
    model, history = task.model, wave_readings()[:1, :4]
    lattice = rf.Grid((6, 6), extent=(1.0, 1.0), boundary="periodic")
    loss = rf.PDELoss(
        rf.equations.wave(c=speed[::2, ::2]), lattice, 0.02, substeps=1, backend="torch"
    )
    histories = torch.cat([history, wave_readings()[:1, 1:5]])
    expected = loss(histories[:, -1].view(2, 2, 6, 6), model.forecast(histories).view(2, 2, 6, 6))
    found = task.stage(0).losses(torch.tensor([0]), torch.zeros(()))["pde"]
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=0)


@pytest.mark.parametrize("method", ["rplpo", "fno", "fno-star"])
def test_a_method_learns_to_beat_persistence(method):
    options = tiny(method, readings=wave_readings(24), epochs=5, learning_rate=2e-2, width=8)
    model = rf.fit(**options, schedule="one-cycle")
    test = wave_readings(seed=3)
    target, latest = model.standardise(test[:, 4]), model.standardise(test[:, 3])
    forecast = model.standardise(model.forecast(test[:, :4]))[:, 0]
    assert (forecast - target).norm() < 0.7 * (latest - target).norm()


def test_state_labels_are_matched_to_each_history_and_only_where_given():
    task = make_task(**tiny("fno-star", states=wave_states()[:1], validation=None)).eval()
    model = task.model
    estimate = model.standardise(
        model.reconstruct(wave_readings()[0].unfold(0, 4, 1).movedim(-1, 1)), 2
    )
    truth = model.standardise(wave_states()[0, 3:], 2)
    errors = (estimate - truth).flatten(1).norm(dim=1) / truth.flatten(1).norm(dim=1)
    labelled, unlabelled = (
        task.stage(0).losses(torch.tensor([run]), None)["states"] for run in (1, 2)
    )
    torch.testing.assert_close(labelled, errors[2:4].mean(), rtol=1e-3, atol=0)
    assert unlabelled == 0


@pytest.mark.parametrize(("name", "power"), [("l1", 1), ("l2", 2)])
def test_the_other_data_losses(name, power):
    task = make_task(**tiny("fno-star", data_loss=name, run_length=1)).eval()
    frames = task.data.readings[:1, :5]
    expected = (task.model.predict(frames[:, :4], 1, 0).readings - frames[:, 4:]).abs() ** power
    torch.testing.assert_close(
        task.stage(0).losses(torch.tensor([0]), None)["loss"], expected.mean()
    )


def test_a_transformer_reads_a_layout_that_it_was_not_trained_on():
    model = rf.fit(**tiny(encoder="transformer", epochs=1))
    history = wave_states()[:2, :4]
    same = model.with_sensors(SENSORS).forecast(SENSORS(history), 2)
    torch.testing.assert_close(same, model.forecast(SENSORS(history), 2))
    others = rf.Sensors.random(SENSORS.grid, 60)
    estimate = model.with_sensors(others).reconstruct(others(history))
    assert (estimate - history[:, -1])[:, 0].std() < 0.5 * history[:, -1, 0].std()
    with pytest.raises(ValueError, match="transformer"):
        make_task(**tiny()).model.with_sensors(others)
