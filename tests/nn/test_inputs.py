"""What scripts really hold: views, other layouts, standardised fields, masks and gaps."""

from functools import partial

import pytest
import torch
from problems import (
    BASIN,
    BURGERS,
    LINE,
    NSWE,
    SHAPE,
    assert_agrees,
    assert_close,
    noise,
    outcome,
)

VIEWS = {
    "permuted": lambda x: x.permute(3, 1, 0, 2).contiguous().permute(2, 1, 3, 0),
    "channels_last_memory": lambda x: x.contiguous(memory_format=torch.channels_last),
    "sliced": lambda x: torch.nn.functional.pad(x, (1, 2, 3, 0))[..., 3:, 1:-2],
    "strided": lambda x: x.repeat_interleave(2, -1)[..., ::2],
    "expanded": lambda x: x[:1, :, :, :1].expand_as(x),
    "lazily_negated": torch._neg_view,
    "a_frame": lambda x: torch.stack([0 * x, x], 1)[:, 1],
}
MEAN, STD = [5.0, -0.3, 1.0], [0.2, 0.5, 3.0]


def physical(x):
    return x * x.new_tensor(STD).view(3, 1, 1) + x.new_tensor(MEAN).view(3, 1, 1)


def standard(x):
    return (x - x.new_tensor(MEAN).view(3, 1, 1)) / x.new_tensor(STD).view(3, 1, 1)


def weighted_mean(residual, weight):
    weight = weight.to(residual)
    weight = (weight[:, None] if weight.ndim == 3 else weight).expand_as(residual)
    return (weight * residual.square()).sum() / weight.sum()


@pytest.mark.interpreted
@pytest.mark.parametrize("name", VIEWS)
def test_views_equal_their_copies(name, backend, device):
    view, loss_fn = VIEWS[name], BURGERS.loss_fn(backend, device)

    def on_views(function):
        return lambda before, after: function(view(before), view(after)).sum()

    pair = BURGERS.pair()
    assert_agrees(on_views(loss_fn), on_views(BURGERS.loss), *pair, device=device)
    assert_agrees(on_views(loss_fn.residual), on_views(BURGERS.residual), *pair, device=device)


def test_inputs_with_different_strides(backend, device):
    loss_fn = NSWE.loss_fn(backend, device)

    def fused(before, after):
        bottom = NSWE.coefficients["bottom"].to(device).mT.contiguous().mT
        return loss_fn(VIEWS["sliced"](before), VIEWS["permuted"](after), bottom=bottom)

    assert_agrees(fused, NSWE.loss, *NSWE.pair(), device=device)


def test_a_batch_stride_beyond_32_bits(backend, device):
    before, after = (state.float() for state in NSWE.pair(batch=2))
    stride, (_, *inner) = 2**31 + 8, before.stride()
    storage = torch.empty(stride + before[0].numel(), device=device)  # untouched pages cost nothing
    far_apart = storage.as_strided(before.shape, (stride, *inner)).copy_(before)
    results = outcome(
        NSWE.loss_fn(backend, device), far_apart, after, device=device, dtype=torch.float32
    )
    assert_close(results, outcome(NSWE.loss, before, after), 1e-5)


def test_more_pairs_than_a_launch_axis_holds(backend, device):
    frames = LINE.frames(3, batch=33_000)
    assert_agrees(LINE.loss_fn(backend, device).trajectory, LINE.trajectory, frames, device=device)


@pytest.mark.interpreted
def test_fields_on_the_last_axis(every_backend, device):
    loss_fn = NSWE.loss_fn(every_backend, device, channels_last=True)

    def expected(*pair):
        return NSWE.loss(*[state.movedim(-1, 1) for state in pair])

    pair = [state.movedim(1, -1).contiguous() for state in NSWE.pair()]
    assert_agrees(loss_fn, expected, *pair, device=device)


def test_fields_in_another_order(every_backend, device):
    """Scales follow the user's order, and walls still know which fields are the vector."""
    scale = [2.0, 0.5, 0.1]
    loss_fn = BASIN.loss_fn(every_backend, device, fields=["qx", "qy", "h"], scale=scale)

    def expected(*pair):
        residual = BASIN.residual(*[state.roll(1, 1) for state in pair]).roll(-1, 1)
        return (residual / residual.new_tensor(scale).view(3, 1, 1)).square().mean()

    assert_agrees(loss_fn, expected, *[state.roll(-1, 1) for state in BASIN.pair()], device=device)


@pytest.mark.interpreted
def test_standardised_fields_give_the_physical_loss(every_backend, device):
    loss_fn = BASIN.loss_fn(every_backend, device, mean=MEAN, std=STD)

    def expected(before, after):
        return BASIN.loss(physical(before), physical(after))

    assert_agrees(loss_fn, expected, *map(standard, BASIN.pair()), device=device)


def test_every_layout_option_at_once(every_backend, device):
    """A solver answers in the layout and units that it is given; a residual is physical."""
    options = {"fields": ["qx", "qy", "h"], "channels_last": True, "mean": MEAN, "std": STD}

    def ours(state):
        return physical(state.movedim(-1, -3)).roll(1, -3)

    def theirs(state):
        return standard(state.roll(-1, -3)).movedim(-3, -1)

    def residual(*pair):
        return BASIN.residual(*map(ours, pair)).roll(-1, 1).movedim(1, -1)

    before, after = (theirs(state).contiguous() for state in BASIN.pair())
    loss_fn = BASIN.loss_fn(every_backend, device, **options)
    assert_agrees(loss_fn.residual, residual, before, after, device=device)
    rollout = partial(BASIN.solver(every_backend, device, **options).rollout, steps=2)
    assert_agrees(rollout, lambda x: theirs(BASIN.rollout(ours(x), 2)), before, device=device)


def test_auto_substeps_see_physical_values(backend, device):
    before, _ = BASIN.pair()
    plain = BASIN.but(dt=0.06).solver(backend, device).stable_substeps(before.to(device))
    solver = BASIN.but(dt=0.06).solver(backend, device, mean=MEAN, std=STD)
    assert solver.stable_substeps(standard(before).to(device)) == plain > 1


@pytest.mark.interpreted
@pytest.mark.parametrize("shape", [SHAPE, (2, *SHAPE), (2, 3, *SHAPE)], ids=str)
@pytest.mark.parametrize("names", [["mask"], ["weight"], ["mask", "weight"]], ids="+".join)
def test_masks_and_weights_give_a_weighted_mean(names, shape, every_backend, device):
    choices = {"mask": noise(*shape) > -0.1, "weight": 0.2 + noise(*shape)}
    total = torch.stack([choices[name].double() for name in names]).prod(0)
    given = {name: choices[name].to(device) for name in names}
    fused = partial(NSWE.loss_fn(every_backend, device), **given)

    def expected(*pair):
        return weighted_mean(NSWE.residual(*pair), total)

    assert_agrees(fused, expected, *NSWE.pair(batch=2), device=device)


@pytest.mark.parametrize("substeps", [1, "auto"])
@pytest.mark.parametrize("gap", [torch.nan, torch.inf])
def test_masked_gaps_leave_the_mean_with_the_cells_that_they_reach(
    gap, substeps, every_backend, device
):
    problem = BURGERS.but(scheme="rk2", order=2)
    before, after = problem.pair()
    mask = torch.ones(SHAPE, dtype=torch.bool)
    mask[4, 3] = mask[1, 10] = False
    gappy_before, gappy_after = before.clone(), after.clone()
    gappy_before[..., 4, 3] = gappy_after[..., 1, 10] = gap
    loss_fn = problem.loss_fn(every_backend, device, substeps=substeps)
    masked = partial(loss_fn, mask=mask.to(device))
    results = outcome(masked, gappy_before, gappy_after, device=device)

    counted = results[2].cpu() != 0
    assert not (
        counted & problem.residual(gappy_before, gappy_after).isfinite().logical_not()
    ).any()
    assert counted.sum() >= counted.numel() - 3 * (5 * 5 + 1)  # the stencils' box, and one cell
    expected = outcome(lambda *pair: weighted_mean(problem.residual(*pair), counted), before, after)
    assert_close(results, expected)


@pytest.mark.parametrize("substeps", [1, "auto"])
@pytest.mark.parametrize("which", [0, 1], ids=["before", "after"])
def test_an_unmasked_nan_gives_a_nan_loss(which, substeps, every_backend, device):
    pair = [state.to(device).requires_grad_() for state in BASIN.pair()]
    pair[which].data[1, 0, 4, 3] = torch.nan
    mask = torch.ones(SHAPE, dtype=torch.bool, device=device)
    mask[0, 0] = False
    loss_fn = BASIN.loss_fn(every_backend, device, substeps=substeps)
    assert loss_fn(*pair).isnan()
    assert loss_fn(*pair, mask=mask).isnan()
