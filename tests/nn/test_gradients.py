"""The derived adjoint against finite differences, and how gradients are handed to autograd."""

import pytest
import torch
from problems import BASIN, BUILT_IN, NSWE, assert_agrees, assert_close, noise, outcome


def leaves(tensors, device):
    return [tensor.to(device).clone().requires_grad_() for tensor in tensors]


@pytest.mark.parametrize("name", BUILT_IN)
def test_finite_differences(name, backend, device):
    problem = BUILT_IN[name]
    loss_fn, pair = problem.loss_fn(backend, device), leaves(problem.pair(batch=1), device)
    cells = pair[0].numel()  # a mean's gradients would be as small as the tolerance
    # With the default step, one rounding of the wave's loss is over half the tolerance.
    assert torch.autograd.gradcheck(
        lambda *pair: cells * loss_fn(*pair), pair, eps=1e-5, atol=1e-7, rtol=1e-6
    )


def test_the_adjoint_is_the_transpose(backend, device):
    """<J v, w> = <v, Jᵀ w>, where J v comes from the reference's forward mode."""
    state, direction, cotangent = BASIN.frames(3).unbind(1)
    solver = BASIN.solver(backend, device)
    for fused, expected in [(solver, BASIN.step), (solver.tendency, BASIN.tendency)]:
        _, pushed = torch.func.jvp(expected, (state.contiguous(),), (direction.contiguous(),))
        (leaf,) = leaves([state], device)
        (pulled,) = torch.autograd.grad(fused(leaf), leaf, cotangent.to(device))
        assert_close((pulled.cpu() * direction).sum(), (pushed * cotangent).sum(), 1e-12)


@pytest.mark.interpreted
@pytest.mark.parametrize("needed", [0, 1], ids=["before", "after"])
def test_a_gradient_for_one_input_only(needed, backend, device):
    pair = NSWE.pair()
    value, *expected = outcome(NSWE.loss, *pair)
    inputs = [state.to(device).requires_grad_(index == needed) for index, state in enumerate(pair)]
    loss = NSWE.loss_fn(backend, device)(*inputs)
    loss.backward(1 + 10 * noise(seed=1).to(device))
    assert_close([loss, inputs[needed].grad], [value, expected[needed]])
    assert inputs[1 - needed].grad is None


def test_a_shared_prediction_and_a_second_backward(backend, device):
    frames = NSWE.frames(3).unbind(1)
    first, middle, last = inputs = leaves(frames, device)
    loss_fn = NSWE.loss_fn(backend, device)
    total = 0.3 * loss_fn(first, middle) + 2 * loss_fn(middle, last)
    total.backward(retain_graph=True)
    once = [tensor.grad.clone() for tensor in inputs]
    total.backward()
    assert_close([tensor.grad for tensor in inputs], [2 * grad for grad in once], tolerance=0)
    assert_close(inputs, frames, tolerance=0)

    a, b, c = copies = leaves(frames, "cpu")
    assert_close(once, torch.autograd.grad(0.3 * NSWE.loss(a, b) + 2 * NSWE.loss(b, c), copies))


def test_gradients_already_handed_over_never_change(backend, device):
    loss_fn, pair = NSWE.loss_fn(backend, device), leaves(NSWE.pair(), device)
    loss = loss_fn(*pair)
    handed = torch.autograd.grad(loss, pair, retain_graph=True)
    kept = [grad.clone() for grad in handed]
    tripled = torch.autograd.grad(3 * loss, pair)
    outcome(loss_fn, *NSWE.pair(), device=device)
    assert_close(handed, kept, tolerance=0)
    assert_close(tripled, [3 * grad for grad in kept])


def test_one_tensor_as_both_inputs(backend, device):
    loss_fn, (state, _) = NSWE.loss_fn(backend, device), NSWE.pair()
    assert_agrees(lambda x: loss_fn(x, x), lambda x: NSWE.loss(x, x), state, device=device)


@pytest.mark.interpreted
def test_samples_weighted_after_the_loss(every_backend, device):
    def means(*pair):
        return NSWE.residual(*pair).square().mean((2, 3))

    def weighted(function):
        return lambda *pair: function(*pair).sum(1) @ pair[0].new_tensor([0, 2, -1])

    loss_fn = NSWE.loss_fn(every_backend, device, reduction="none")
    assert_agrees(weighted(loss_fn), weighted(means), *NSWE.pair(), device=device)
    assert_agrees(loss_fn, means, *NSWE.pair(), device=device)  # a weight per field too


@pytest.mark.parametrize("reduction", ["mean", "sum"])
def test_scale_divides_each_field(reduction, every_backend, device):
    scale = [0.1, 3.0, 0.7]

    def expected(*pair):
        scaled = NSWE.residual(*pair) / pair[0].new_tensor(scale).view(3, 1, 1)
        return getattr(scaled.square(), reduction)()

    loss_fn = NSWE.loss_fn(every_backend, device, scale=scale, reduction=reduction)
    assert_agrees(loss_fn, expected, *NSWE.pair(), device=device)
    assert_agrees(loss_fn.residual, NSWE.residual, *NSWE.pair(), device=device)


def test_a_hessian_vector_product(backend, device):
    before, after, direction = NSWE.frames(3).unbind(1)

    def product(loss_fn, device):
        def total(x):
            return loss_fn(x, after.to(device)) + 1e-3 * x.pow(3).mean()

        return torch.autograd.functional.vhp(total, before.to(device), direction.to(device))

    assert_close(product(NSWE.loss_fn(backend, device), device), product(NSWE.loss, "cpu"))


def test_double_backward_through_a_step(backend, device):
    def penalty(step):
        def of(state):
            (grad,) = torch.autograd.grad(step(state).square().sum(), state, create_graph=True)
            return grad.square().sum()

        return of

    solver, (state, _) = BASIN.solver(backend, device), BASIN.pair()
    assert_agrees(penalty(solver), penalty(BASIN.step), state, device=device)
