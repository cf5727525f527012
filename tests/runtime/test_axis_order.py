"""Frames may lie in memory with their axes in any order."""

import re
from itertools import permutations

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from problems import assert_close

import rplpo_fast as rf
from rplpo_fast.backends import cpp

GRID = rf.Grid((6, 19), 1.0, "periodic")


def stored(tensor, order):
    """The same values, with the axes in that order in memory."""
    back = [order.index(axis) for axis in range(tensor.dim())]
    return tensor.permute(order).contiguous().permute(back)


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.data())
def test_reordering_is_a_copy(data):
    sizes = data.draw(st.lists(st.sampled_from([1, 2, 3, 16, 17]), min_size=1, max_size=4))
    shape = data.draw(st.permutations([*sizes, data.draw(st.sampled_from([1, 5, 300]))]))
    dtype = data.draw(st.sampled_from([torch.float32, torch.float64]))
    orders = st.permutations(range(len(shape)))
    source = stored(torch.rand(shape, dtype=dtype), data.draw(orders))
    axis, step = data.draw(st.integers(0, len(shape) - 1)), data.draw(st.sampled_from([1, 2]))
    source = source[(*[slice(None)] * axis, slice(int(shape[axis] > 2), None, step))]
    like = stored(source, data.draw(orders))
    memory = torch.full((like.numel() + 64,), -1, dtype=dtype)
    assert torch.equal(
        cpp.reorder(source, memory.as_strided(like.shape, like.stride(), 32)), source
    )
    assert (memory < 0).sum() == 64


def test_threads_share_a_reordering():
    torch.set_num_threads(3)
    source = torch.rand(2, 700, 50).transpose(1, 2)
    assert torch.equal(cpp.reorder(source, torch.empty(source.shape)), source)


def test_every_order_gives_the_same_loss_and_a_gradient_in_its_own_order(device, backend):
    loss = rf.PDELoss(rf.equations.wave(c=1.0), GRID, 0.1, scheme="central", backend=backend)
    frames = torch.rand(2, 5, 2, *GRID.shape, dtype=torch.float64, device=device)
    results = []
    for order in permutations(range(1, 5)):
        view = stored(frames, (0, *order)).requires_grad_()
        value = loss.trajectory(view)
        results.append([value, *torch.autograd.grad(value, view, retain_graph=True)])
        assert_close(results[-1], results[0])
        assert torch.equal(*torch.autograd.grad(value, view), results[-1][1])
        assert torch.equal(view, frames)
        if order[-1] == 1:
            assert results[-1][1].stride() == view.stride()


def test_a_transposed_pair_under_the_traced_operator():
    loss = rf.PDELoss(rf.equations.burgers(nu=0.1), GRID, 1e-3, scheme="euler", substeps=1)
    pair = [stored(x, (0, 1, 3, 2)).requires_grad_() for x in torch.rand(2, 3, 1, *GRID.shape)]
    compiled = torch.compile(loss, backend="aot_eager", fullgraph=True)
    found, expected = (torch.autograd.grad(f(*pair), pair) for f in (compiled, loss))
    assert_close(found, expected, 0)


@pytest.mark.parametrize(
    ("equation", "shape", "options"),
    [
        (rf.equations.burgers(nu=0.1), (2, 6, 19, 5), {}),
        (rf.equations.burgers(nu=0.1), (2, 1, 5, 6, 19), {}),
        (rf.equations.wave(c=1.0), (2, 6, 19, 5, 2), {}),
        (rf.equations.wave(c=1.0), (2, 6, 19, 5, 2), {"channels_last": True}),
    ],
)
def test_a_shape_error_suggests_a_permutation_that_works(equation, shape, options):
    loss = rf.PDELoss(equation, GRID, 0.1, scheme="central", backend="torch", **options)
    frames = torch.rand(shape)
    with pytest.raises(ValueError, match="permute") as error:
        loss.trajectory(frames)
    mended = eval(re.search(r"pass (frames.*)", str(error.value))[1], {"frames": frames})
    assert loss.residual(mended).shape[:2] == (2, 3)
