"""Coefficients of every shape: their values, their gradients and their life in a module."""

import copy
import io
import pickle

import pytest
import torch
from problems import (
    BASIN,
    BURGERS,
    LINE,
    NSWE,
    SHAPE,
    TERRAIN,
    assert_agrees,
    assert_close,
    assert_loss_agrees,
    noise,
    outcome,
)

import rplpo_fast as rf

SHAPES = [(), (3,), SHAPE, (3, *SHAPE), (1,), (9, 1), (1, 14), (3, 1, 1), (1, *SHAPE), (3, 9, 1)]


def viscosity(*shape):
    return 0.03 + 0.1 * noise(*shape)


@pytest.mark.interpreted
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_every_shape_and_its_gradient(shape, every_backend, device):
    assert_loss_agrees(BURGERS, every_backend, device, nu=viscosity(*shape))


@pytest.mark.parametrize("shape", [(3, 1), (1, 11), (3, 11)], ids=str)
def test_shapes_in_one_dimension(shape, every_backend, device):
    assert_loss_agrees(LINE, every_backend, device, nu=viscosity(*shape))


def test_rank_decides_when_the_batch_is_as_long_as_an_axis(every_backend, device):
    assert_loss_agrees(BURGERS, every_backend, device, batch=14, nu=viscosity(14))


@pytest.mark.interpreted
def test_gradients_of_differentiated_coefficients_fold_at_walls(every_backend, device):
    learned = {"g": 1.3 + noise(3), "nu": viscosity(), "f": noise(*SHAPE), "bottom": noise(*SHAPE)}
    assert_loss_agrees(NSWE.but(boundary="wall", substeps=2), every_backend, device, **learned)


def test_per_sample_values_hold_for_all_of_a_trajectory(every_backend, device):
    loss_fn, frames = BURGERS.loss_fn(every_backend, device), BURGERS.frames(4)
    assert_agrees(loss_fn.trajectory, BURGERS.trajectory, frames, device=device, nu=viscosity(3))


@pytest.mark.parametrize("batch", [1, 2, 3, 33])
def test_a_batch_equals_one_call_per_sample(batch, backend, device):
    loss_fn = NSWE.loss_fn(backend, device, substeps=2)

    def together(before, after, nu, bottom):
        return loss_fn(before, after, nu=nu, bottom=bottom)

    def apart(*inputs):
        samples = zip(*[tensor.split(1) for tensor in inputs], strict=True)
        return torch.stack([together(*sample) for sample in samples]).mean()

    inputs = (*NSWE.pair(batch), viscosity(batch), noise(batch, *SHAPE))
    assert_close(outcome(together, *inputs, device=device), outcome(apart, *inputs, device=device))


def test_a_value_given_to_a_call_does_not_outlast_it(backend, device):
    loss_fn, pair = BURGERS.loss_fn(backend, device), BURGERS.pair()
    moved = [state.to(device) for state in pair]
    assert_close(loss_fn(*moved, nu=0.2), BURGERS.loss(*pair, nu=0.2))
    assert_close(loss_fn(*moved), BURGERS.loss(*pair))


def test_binding_leaves_the_equation_as_it_was():
    thin = rf.equations.burgers(nu=0.1)
    assert thin(nu=0.5).coefficients["nu"] == 0.5
    assert thin.coefficients["nu"] == 0.1
    assert "nu" not in rf.equations.burgers.coefficients


def test_forcing_rotation_and_bottom_default_to_zero(every_backend, device):
    still = NSWE.but(coefficients={"g": 1.3, "nu": 0.02})
    expected = NSWE.but(coefficients=still.coefficients | {"f": 0, "bottom": 0})
    assert_agrees(still.loss_fn(every_backend, device), expected.loss, *NSWE.pair(), device=device)


def learning_loss(backend, device):
    nu = torch.nn.Parameter(torch.tensor(0.03, dtype=torch.float64, device=device))
    return BURGERS.but(coefficients={"nu": nu}).loss_fn(backend, device), nu


def test_a_parameter_keeps_its_identity_and_is_learned(backend, device):
    loss_fn, nu = learning_loss(backend, device)
    assert [id(parameter) for parameter in loss_fn.parameters()] == [id(nu)]
    before, _ = BURGERS.pair()
    pair = before.to(device), BURGERS.step(before, nu=0.05).to(device)
    optimizer = torch.optim.LBFGS([nu], tolerance_grad=0, tolerance_change=1e-20)

    def closure():
        optimizer.zero_grad()
        loss = 1e3 * loss_fn(*pair)
        loss.backward()
        return loss

    optimizer.step(closure)
    assert nu.item() == pytest.approx(0.05, rel=1e-4)


def test_bound_tensors_follow_to_and_state_dict(backend, device):
    loss_fn, pair = BASIN.loss_fn(backend, device), BASIN.pair()
    flat = BASIN.but(coefficients={"g": 9.81, "bed": 0 * TERRAIN}).loss_fn(backend, device)
    flat.load_state_dict(loss_fn.state_dict())
    assert_agrees(flat, BASIN.loss, *pair, device=device)
    assert loss_fn.to(torch.float32).equation.coefficients["bed"].dtype == torch.float32
    assert_agrees(loss_fn, BASIN.loss, *pair, device=device, dtype=torch.float32)


def test_numbers_stay_in_float64_through_a_cast_of_the_module(backend, device):
    loss_fn = BURGERS.loss_fn(backend, device).float().double()
    assert_agrees(loss_fn, BURGERS.loss, *BURGERS.pair(), device=device)


def through_torch_save(module):
    torch.save(module, stream := io.BytesIO())
    return torch.load(io.BytesIO(stream.getvalue()), weights_only=False)


@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x)), through_torch_save]
)
def test_a_copy_has_parameters_of_its_own(duplicate, backend, device):
    loss_fn, nu = learning_loss(backend, device)
    pair = BURGERS.pair()
    moved = [state.to(device) for state in pair]
    loss_fn(*moved)
    twin = duplicate(loss_fn)
    (twin_nu,) = twin.parameters()
    twin_nu.data.fill_(0.2)
    loss = twin(*moved)
    loss.backward()
    assert_close([loss, loss_fn(*moved)], [BURGERS.loss(*pair, nu=0.2), BURGERS.loss(*pair)])
    assert twin_nu.grad != 0
    assert nu.grad is None


@pytest.mark.parametrize("batch", [9, 3])
def test_a_column_is_never_read_as_a_field_by_chance(batch):
    loss_fn, pair = BURGERS.loss_fn("torch"), BURGERS.pair(batch)
    nu = 0.03 + noise(batch, 1) / 10
    with pytest.raises(ValueError, match=rf"\({batch}, 1\)"):
        loss_fn(*pair, nu=nu)
    assert_close(loss_fn(*pair, nu=nu[:, 0]), BURGERS.loss(*pair, nu=nu[:, :, None]))


def test_a_field_as_a_network_emits_it():
    pair, nu = BURGERS.pair(), 0.03 + noise(3, 1, *SHAPE) / 10
    assert_close(BURGERS.loss_fn("torch")(*pair, nu=nu), BURGERS.loss(*pair, nu=nu[:, 0]))


def test_an_assignment_works_or_is_an_error(backend, device):
    loss_fn, pair = BURGERS.loss_fn(backend, device), BURGERS.pair()
    for nu in (0.05, torch.tensor(0.07, dtype=torch.float64), 0.01):
        loss_fn.coefficient_nu = nu
        assert_close(loss_fn(*(x.to(device) for x in pair)), BURGERS.loss(*pair, nu=nu))
    for name in ("scale", "dt", "substeps", "nu"):
        with pytest.raises(AttributeError, match=name):
            setattr(loss_fn, name, 2)


def test_negative_weights_are_refused():
    with pytest.raises(ValueError, match="negative"):
        BURGERS.loss_fn("torch")(*BURGERS.pair(), weight=noise(*SHAPE))


def test_a_bound_leaf_is_still_followed_after_a_cast():
    nu, pair = torch.tensor(0.0625, requires_grad=True), BURGERS.pair()
    loss_fn = BURGERS.but(coefficients={"nu": nu}).loss_fn("torch").double()
    with torch.no_grad():
        nu /= 2
    loss = loss_fn(*pair)
    assert_close(loss, BURGERS.loss(*pair, nu=0.03125))
    assert torch.autograd.grad(loss, nu)[0] != 0
