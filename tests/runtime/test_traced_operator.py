"""Under a dispatch mode a call goes through the registered operator, which must behave the same."""

import torch
from problems import NSWE, assert_close
from torch.utils.flop_counter import FlopCounterMode


def test_second_derivatives_pass_through_the_operator(backend, device):
    pair, products = NSWE.pair(), []
    for name in (backend, "torch"):
        loss_fn = NSWE.loss_fn(name, device)
        before, after = (state.to(device, copy=True).requires_grad_() for state in pair)
        with FlopCounterMode(display=False):
            loss = loss_fn(before, after)
        (gradient,) = torch.autograd.grad(loss, before, create_graph=True)
        products.append(torch.autograd.grad(gradient.square().sum(), (before, after)))
    assert_close(*products)
