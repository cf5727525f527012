"""A module that has been called before gives what a new one gives, whatever has changed since."""

import pytest
import torch
from problems import BURGERS, NSWE, SHAPE, assert_close, noise, outcome

from rplpo_fast.runtime import call, substeps


def assert_as_new(build, calls):
    """Each call twice, so that the second can find what the first or another prepared."""
    used = build()
    for use in calls * 2:
        assert_close(use(used), use(build()), tolerance=0)


def test_new_numbers_tensors_and_layouts(backend, device):
    before, after = NSWE.pair()
    transposed = before.mT.contiguous().mT

    def loss(*states, **given):
        given = {k: v.to(device) if torch.is_tensor(v) else v for k, v in given.items()}
        return lambda module: outcome(lambda *x: module(*x, **given), *states, device=device)

    calls = [loss(before, after), loss(after, before), loss(transposed, after)]
    calls += [
        loss(before[:2], after[:2]),
        loss(before, after, nu=0.05),
        loss(before, after, g=0.05),
    ]
    calls += [loss(before, after, bottom=noise(*SHAPE)) for _ in range(2)]
    calls += [loss(before, after, bottom=noise(*SHAPE).float()) for _ in range(2)]
    calls += [loss(before, after, nu=0.3 + noise(3)) for _ in range(2)]
    assert_as_new(lambda: NSWE.loss_fn(backend, device), calls)


def test_fields_on_the_last_axis(backend, device):
    pairs = [[x.movedim(1, -1).contiguous() for x in NSWE.pair()] for _ in range(2)]
    calls = [lambda module, pair=pair: outcome(module, *pair, device=device) for pair in pairs]
    assert_as_new(lambda: NSWE.loss_fn(backend, device, channels_last=True), calls)


def test_one_tensor_as_both_states_then_two(backend, device):
    before, after = (x.to(device) for x in BURGERS.pair())
    calls = [lambda module: module(before, before), lambda module: module(before, after)]
    assert_as_new(lambda: BURGERS.loss_fn(backend, device), calls)


@pytest.mark.parametrize("shape", [SHAPE, (3, *SHAPE)])
def test_new_masks_and_missing_values(shape, backend, device):
    before, after = (x.to(device) for x in BURGERS.pair())
    first = (noise(*shape) < 0.19).to(device)
    first[..., 0, 0] = False
    gaps = before.clone()
    gaps[..., 0, 0] = torch.nan
    masks = [first, first.flip(-1), first & first.flip(-1)]
    calls = [lambda module, mask=mask: module(before, after, mask=mask) for mask in masks]
    calls.append(lambda module: module(gaps, after, mask=first))
    assert_as_new(lambda: BURGERS.but(scheme="euler").loss_fn(backend, device), calls)


def test_interior_cells_follow_the_substeps_that_the_state_needs(backend, device):
    problem = BURGERS.but(boundary={"x": "periodic", "y": "interior"}, scheme="euler", order=2)
    before, after = (x.to(device) for x in problem.pair())

    def build():
        return problem.loss_fn(backend, device, substeps="auto")

    assert build().stable_substeps(before) < build().stable_substeps(30 * before)
    assert_as_new(build, [lambda module, k=k: module(k * before, after) for k in (1, 30)])


def test_a_solvers_methods_and_new_cotangents(backend, device):
    state = NSWE.pair()[0].to(device).requires_grad_()
    tasks = [lambda s: s(state), lambda s: s.tendency(state)]
    tasks += [lambda s, steps=steps: s.rollout(state, steps) for steps in (1, 3)]
    calls = [
        lambda solver, task=task, loss=loss: torch.autograd.grad(loss(task(solver)), state)
        for task in tasks
        for loss in (torch.sum, torch.linalg.vector_norm)  # an expanded cotangent, and a dense one
    ]
    assert_as_new(lambda: NSWE.solver(backend, device), calls)


def test_a_repeated_call_is_not_planned_again(backend, device, monkeypatch):
    loss_fn, pair = NSWE.loss_fn(backend, device), [x.to(device) for x in NSWE.pair()]
    first = loss_fn(*pair)
    monkeypatch.setattr(call, "Call", None)
    assert loss_fn(*pair) == first
    assert loss_fn(*pair, nu=0.07) != first  # nor one with another number


def test_a_cotangent_with_the_negative_bit(backend, device):
    state = NSWE.pair()[0].to(device).requires_grad_()
    solver, cotangent = NSWE.solver(backend, device), noise(*state.shape).to(device)
    lazy, plain = (
        torch.autograd.grad(solver(state), state, c) for c in (cotangent._neg_view(), -cotangent)
    )
    assert_close(lazy, plain, tolerance=0)


def test_stretches_of_a_rollout_that_recur_with_an_expanded_cotangent(backend, device, monkeypatch):
    problem = BURGERS.but(scheme="rk2")
    state, cotangent = problem.pair()[0], noise(3, 6, 1, SHAPE[0])

    def gradient(name, device):
        counts = iter([2, 3, 2, 3, 2])
        monkeypatch.setattr(substeps, "first_count", lambda *_: (next(counts), True))
        leaf = state.to(device).requires_grad_()
        frames = problem.solver(name, device, substeps="auto").rollout(leaf, 5)
        return torch.autograd.grad(frames.sum(-1), leaf, cotangent.to(device))

    assert_close(gradient(backend, device), gradient("torch", "cpu"))


def test_a_weight_may_be_tiny_and_may_change_before_backward(backend, device):
    before, after = (x.to(device, torch.float32).requires_grad_() for x in BURGERS.pair())
    loss_fn, weight = BURGERS.loss_fn(backend, device), torch.full(SHAPE, 1e-36, device=device)
    weighted, plain = loss_fn(before, after, weight=weight), loss_fn(before, after)
    weight.zero_()
    assert_close(*([x, *torch.autograd.grad(x, before)] for x in (weighted, plain)), 1e-5)


def test_a_sum_beyond_float32_is_infinite(backend, device):
    before = torch.zeros(3, 1, *SHAPE, device=device)
    loss_fn = BURGERS.loss_fn(backend, device, reduction="sum")
    assert loss_fn(before[:1], before[:1] + 1.2e18).isfinite()
    assert loss_fn(before, before + 1.2e18).isinf()
