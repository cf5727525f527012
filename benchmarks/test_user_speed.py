"""Equations that are not built in, and what scripts really hold."""

from functools import partial

import pytest
import torch
from cases import COMPILED, Case, Workload

import rplpo_fast as rf
from rplpo_fast.studies.workloads import with_gradients

USER_CASES = [
    Case(system, shape, batch=batch, learned=learned)
    for system, shape, batch in [
        ("kuramoto_sivashinsky", (1024,), 32),
        ("gray_scott", (64, 64), 32),
        ("allen_cahn", (64, 64, 64), 4),
    ]
    for learned in (False, True)
] + [Case("cahn_hilliard", (64, 64))]


@pytest.mark.parametrize("case", USER_CASES, ids=str)
def test_user_equation(race, case):
    race(case, cpu={COMPILED: 5}, cuda={COMPILED: 3})


def standardised(build, states):
    mean, std = [0.1, -0.1, 1.0][: states[0].shape[1]], [0.2] * states[0].shape[1]
    shift = states[0].new_tensor(mean)[:, None, None]
    return build(mean=mean, std=std), [(state - shift) / 0.2 for state in states]


def masked(build, states):
    mask = torch.rand(states[0].shape[2:], generator=torch.Generator().manual_seed(0)) < 0.8
    return partial(build(), mask=mask.to(states[0].device)), states


def channels_last(build, states):
    return build(channels_last=True), [state.movedim(1, -1) for state in states]


def reordered(build, states):
    return build(fields=build().fields[::-1]), [state.flip(1) for state in states]


@pytest.mark.parametrize("case", [Case("gray_scott", (64, 64)), Case("nswe", (32, 32))], ids=str)
@pytest.mark.parametrize(
    ("variant", "limit"),
    [(standardised, 1.15), (masked, 1.15), (channels_last, 1.3), (reordered, 1.3)],
)
def test_inputs(compare, device, case, variant, limit):
    workload = Workload(case, device)
    build = partial(rf.PDELoss, *workload.problem, **workload.options)
    loss_fn, states = variant(build, workload.inputs)
    states = [state.detach().contiguous().requires_grad_() for state in states]
    peers = {"plain inputs": workload.fused()}
    compare(with_gradients(loss_fn, *states), peers, limits={"plain inputs": limit})
