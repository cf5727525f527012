"""Both forms of Triton kernel against the reference, on a GPU or in the interpreter.

The other files' tests use grids that take the small form in one tile. These add the large form,
several tiles, stacked rows, strips, chunks of the batch, and what a GPU's narrower types would get
wrong.
"""

# ruff: noqa: F811 (tests take imported fixtures as arguments)
import math
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch
from problems import (
    BASIN,
    BUILT_IN,
    BURGERS,
    FLOW,
    LINE,
    NSWE,
    SHAPE,
    Problem,
    assert_agrees,
    assert_close,
    assert_loss_agrees,
    noise,
    outcome,
)
from triton_forms import LARGE, SMALL, STACKED, UNAIDED, in_strips, kernels, take_form  # noqa: F401

import rplpo_fast as rf
from rplpo_fast.backends import extension
from rplpo_fast.runtime.call import calls

pytestmark = pytest.mark.interpreted
both_forms = pytest.mark.parametrize("form", [SMALL, LARGE])

CORNERS = {"x": (rf.Dirichlet(0.1), "outflow"), "y": ("wall", rf.Dirichlet(-0.2))}
BOX = BURGERS.but(
    shape=(5, 6, 7),
    extent=(0.6, 0.7, 0.9),
    boundary={"x": rf.Dirichlet(0.1), "y": "periodic", "z": ("wall", "outflow")},
    scheme="rk2",
)
CHEAP = BURGERS.but(scheme="euler", order=2)
CASES = {
    "periodic": NSWE.but(scheme="rk2"),
    "walls": BASIN.but(scheme="rk2"),  # whose cotangents mirror, so that nothing folds
    "open": BASIN.but(boundary={"x": ("wall", "outflow"), "y": "outflow"}, scheme="rk2"),
    "substeps": BURGERS.but(boundary=CORNERS, scheme="rk3", order=6, substeps=3),
    "1-D": LINE.but(boundary={"x": (rf.Dirichlet(-0.2), "outflow")}, scheme="rk5"),
    "3-D": BOX,
}


def sloping(o, u, *, bed, nu):  # a field that is differentiated has its gradient folded
    return [nu * o.laplacian(u) - u * o.dx(u + bed) - o.dy(bed)]


TALL = Problem(sloping, (41, 14), (4.1, 1.1), coefficients={"nu": 0.3}, scheme="rk2", order=2)


@pytest.mark.parametrize("case", CASES)
def test_the_large_form(case, take_form, device):
    take_form(LARGE)
    assert_loss_agrees(CASES[case], "triton", device, batch=2)


@pytest.mark.parametrize("boundary", [CORNERS, BOX.boundary], ids=["2-D", "3-D"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_extension_changes_no_bit(boundary, dtype, take_form, device):
    shape = BOX.shape[: len(boundary)]
    problem = Problem(
        sloping, shape, shape, boundary, coefficients={"nu": 1.0}, scheme="euler", order=2
    )
    bed = noise(*shape).to(device, dtype).requires_grad_()
    pair = problem.pair(batch=1)
    if not extension.serves(pair[0].to(device).device):
        pytest.skip("the extension is not built for this device")
    results = []
    for form in LARGE, UNAIDED:
        take_form(form)
        loss_fn = problem.loss_fn("triton", device)  # a module keeps the kernels that it has used
        source = loss_fn.source(*(x.to(device, dtype).requires_grad_() for x in pair), bed=bed)
        assert ("extension_fold" in source) == ("extension_fill" in source) == (form == LARGE)
        results.append(outcome(loss_fn, *pair, device=device, dtype=dtype, bed=bed))
    assert all(map(torch.equal, *results))


@pytest.mark.parametrize(
    ("form", "shape", "boundary"),
    [
        (SMALL, (37, 59), "periodic"),
        (SMALL, (3, 1100), CORNERS),  # more lines of ghost cells than threads
        (LARGE, (19, 31), CORNERS),
        (LARGE, (33, 130), {"x": "periodic", "y": "wall"}),  # bricks, ragged on both axes
        (LARGE, (8, 17, 128), "periodic"),
        (STACKED, (19, 51), CORNERS),  # the last stack overlaps the one before
        (STACKED, (128, 130), "periodic"),
        (STACKED, (7, 9, 14), {"x": "periodic", "y": "wall", "z": "periodic"}),
        (UNAIDED, (3, 300), CORNERS),
    ],
)
def test_several_tiles(form, shape, boundary, take_form, device):
    take_form(form)
    problem = CHEAP.but(shape=shape, extent=tuple(0.1 * n for n in shape), boundary=boundary)
    assert_loss_agrees(problem, "triton", device, batch=1)


@both_forms
@pytest.mark.parametrize("coefficient", [(), (5,), SHAPE, (5, *SHAPE)], ids=str)
def test_chunks_of_a_batch(form, coefficient, kernels, take_form, monkeypatch, device):
    take_form(form)
    monkeypatch.setattr(kernels.forms, "MAX_CHUNK", 3)  # which splits samples of two pairs
    problem = CHEAP.but(boundary={"x": "wall", "y": "periodic"})
    loss_fn, nu = problem.loss_fn("triton", device), 0.3 + noise(1, *coefficient)[0]
    assert_agrees(
        loss_fn.trajectory, problem.trajectory, problem.frames(3, 5), device=device, nu=nu
    )


WIDE = NSWE.but(shape=(19, 29), scheme="rk2", coefficients=NSWE.coefficients | {"bottom": 0.1})


@pytest.mark.parametrize("form", [SMALL, STACKED])
def test_a_periodic_state_is_read_where_it_lies(form, take_form, device):
    take_form(form)
    pair, bottom = WIDE.pair(2), noise(2, *WIDE.shape)
    loss_fn = WIDE.loss_fn("triton", device)
    source = loss_fn.source(*(state.to(device) for state in pair), bottom=bottom.to(device))
    assert "# stage1_0" in source and "# stage0_0" not in source
    assert_agrees(loss_fn, WIDE.loss, *pair, device=device, bottom=bottom)


def test_a_weight_that_all_fields_share_is_not_taken_for_dense(take_form, device):
    take_form(SMALL)
    problem, weight = WIDE.but(scheme="euler"), 1 + noise(*WIDE.shape).to(device)
    fused, plain = (
        partial(problem.loss_fn(name, device), weight=weight) for name in ("triton", "torch")
    )
    pair = problem.pair(1)
    assert_close(outcome(fused, *pair, device=device), outcome(plain, *pair, device=device))


def test_samples_share_what_follows_from_their_coefficients(
    kernels, take_form, monkeypatch, device
):
    take_form(LARGE)
    monkeypatch.setattr(kernels.forms, "MAX_CHUNK", 2)
    assert_loss_agrees(BASIN.but(scheme="euler"), "triton", device, batch=3)
    (call,) = calls.values()
    assert all(kernel.shared for kernel in call.kernels.values())


def test_stacked_rows_know_their_modes(take_form, device):
    take_form(STACKED)
    problem = FLOW.but(shape=(27, 38), scheme="euler", coefficients={"nu": 0.02})
    assert_loss_agrees(problem, "triton", device, batch=1)


@pytest.mark.parametrize(
    ("changes", "learned"),
    [
        ({"substeps": 2}, {"nu": 0.3 + noise(2, seed=1)}),
        ({"boundary": "wall"}, {}),
        ({"boundary": CORNERS, "order": 4, "scheme": "euler"}, {}),
    ],
    ids=["periodic", "wall", "corners"],
)
def test_strips_of_rows(changes, learned, in_strips, kernels, monkeypatch, device):
    strips = in_strips(30)
    monkeypatch.setattr(kernels.forms, "MAX_CHUNK", 1)
    assert_loss_agrees(TALL.but(**changes), "triton", device, 2, bed=noise(*TALL.shape), **learned)
    assert min(map(len, strips)) > 1


def ramp(t, x, y):
    return x * y + t


@pytest.mark.parametrize(
    ("ends", "points"),
    [("periodic", "cells"), (rf.Dirichlet(ramp), "nodes")],
    ids=["cells", "nodes"],
)
def test_strips_know_where_they_lie(ends, points, in_strips, device):
    @rf.equation
    def heated(u):
        x, y = rf.coordinates()
        return rf.laplacian(u) * (1 + y) + rf.sin(x) * u * rf.dx(rf.dy(u))

    sides = {"x": ends, "y": (rf.Dirichlet(noise(TALL.shape[0])), rf.Neumann(ramp))}
    strips, grid = in_strips(34), rf.Grid(TALL.shape, TALL.extent, sides, points=points)
    options = {"dt": 1e-3, "scheme": "rk2", "order": 2, "substeps": 1}
    fused, plain = (rf.Solver(heated, grid, backend=b, **options) for b in ("triton", "torch"))
    fused.to(device)
    assert_agrees(fused, plain, noise(1, 1, *TALL.shape), device=device)
    assert min(map(len, strips)) > 1


def test_a_rollout_is_not_cut_since_it_reads_its_own_frames(in_strips, device):
    strips, problem = in_strips(30), CHEAP.but(shape=TALL.shape, extent=TALL.extent)
    state = problem.pair(1)[0]
    frames = problem.solver("triton", device).rollout(state.to(device), 2)
    assert_close(frames, problem.rollout(state, 2))
    assert list(map(len, strips)) == [1]


def test_the_last_block_sums_the_loss_whatever_its_memory_held(kernels, monkeypatch, device):
    problem = LINE.but(scheme="euler")
    pair, loss_fn = problem.pair(35), problem.loss_fn("triton")  # more than a block has threads
    expected, empty = problem.loss(*pair), torch.Tensor.new_empty
    monkeypatch.setattr(torch.Tensor, "sum", None)  # no launch of torch's does it
    for garbage in 0.0, -math.inf, math.nan:

        def dirty(*arguments, value=garbage, **options):
            return empty(*arguments, **options).fill_(value)

        monkeypatch.setattr(torch.Tensor, "new_empty", dirty)
        assert_close(loss_fn(*(state.to(device) for state in pair)), expected)


def test_a_rollout_in_the_large_form(take_form, device):
    take_form(LARGE)
    problem = BURGERS.but(boundary=CORNERS, scheme="rk2", order=2, substeps=2)
    solver = problem.solver("triton", device)
    fused, expected = (
        lambda state, nu, stepper=stepper: stepper.rollout(state, 3, nu=nu)
        for stepper in (solver, problem)
    )
    assert_agrees(fused, expected, problem.pair(2)[0], device=device, nu=0.3 + noise(*SHAPE))


def test_crank_nicolson_in_the_large_form(take_form, device):
    take_form(LARGE)
    problem = BASIN.but(scheme="crank_nicolson")
    loss_fn, beds = problem.loss_fn("triton", device), noise(2, *SHAPE)
    assert_agrees(
        loss_fn.trajectory, problem.trajectory, problem.frames(3, 2), device=device, bed=beds
    )


@both_forms
def test_the_largest_rate_is_found_in_any_tile(form, take_form, device):
    take_form(form)
    problem = CHEAP.but(shape=(37, 59), scheme="rk4")
    state = problem.pair(2)[0].to(device)
    state[1, 0, -1, -1] = -10
    fused, plain = (problem.solver(name, device) for name in ("triton", "torch"))
    assert (
        fused.stable_substeps(state)
        == plain.stable_substeps(state)
        > plain.stable_substeps(state[:1])
    )


@both_forms
def test_any_strides(form, take_form, device):
    take_form(form)
    problem = BUILT_IN["wave"].but(scheme="euler")
    before = noise(SHAPE[1], 2, 2 * SHAPE[0], 2).to(device).permute(3, 1, 2, 0)[:, :, ::2]
    after = noise(1, 2, 1, SHAPE[1]).to(device).expand(2, 2, *SHAPE)
    assert_agrees(problem.loss_fn("triton", device), problem.loss, before, after, device=device)


@both_forms
def test_nan_reaches_the_loss_through_a_maximum(form, take_form, device):
    take_form(form)
    clipped = rf.equation(lambda u: rf.minimum(rf.maximum(u, 0), 1))
    loss_fn = rf.SteadyLoss(clipped, rf.Grid(5, boundary="periodic"), backend="triton")
    state = torch.tensor([[[-1, 0.5, 2, math.inf, math.nan]]], device=device)
    expected = torch.tensor([[[0, 0.5, 1, 1, math.nan]]], device=device)
    torch.testing.assert_close(loss_fn.residual(state), expected, equal_nan=True, rtol=0, atol=0)
    assert loss_fn(state).isnan()


@both_forms
def test_numbers_keep_float64_and_compile_nothing(form, kernels, take_form, device):
    take_form(form)
    for batch, dt, substeps, nu in [(1, 0.1, 4, 1 / 30), (2, 0.01, 3, 1.0), (3, 1 / 7, 2, 0.0)]:
        problem = LINE.but(extent=(11 / 3,), dt=dt, substeps=substeps, coefficients={"nu": nu})
        pair = problem.pair(batch)
        results = outcome(problem.loss_fn("triton"), *pair, device=device)
        assert_close(results, outcome(problem.loss, *pair), 1e-13)
    assert kernels._compiled.cache_info().misses == 1


@both_forms
def test_offsets_past_32_bits(form, take_form, device):
    take_form(form)
    torch.use_deterministic_algorithms(False)  # the pages between the cells stay untouched
    problem, stride = LINE.but(scheme="euler"), 2**31 // 10 + 1
    memory = torch.empty(10 * stride + 1, device=device)
    before, after = (state.to(device, torch.float32) for state in problem.pair(1))
    spread = memory.as_strided(before.shape, (1, 1, stride)).copy_(before)
    loss_fn = problem.loss_fn("triton")
    assert loss_fn(spread, after) == loss_fn(before, after)


@both_forms
def test_more_samples_than_a_grid_axis_holds(form, kernels, take_form, device):
    take_form(form)
    if kernels.compiler.INTERPRETED:
        pytest.skip("takes the interpreter an hour; test_chunks_of_a_batch covers the logic")
    frames = LINE.frames(3, batch=40_000)
    assert_agrees(LINE.loss_fn("triton").trajectory, LINE.trajectory, frames, device=device)


@both_forms
def test_threads_on_their_own_streams_get_the_same_bits(form, take_form, device):
    """A new thread has no CUDA context, and blocks end in another order on each run."""
    if device.type != "cuda":
        pytest.skip("needs a GPU")
    take_form(form)
    loss_fn, pair = LINE.but(scheme="euler").loss_fn("triton"), LINE.pair(150)
    pair = [state.to(device, torch.float32) for state in pair]
    expected = loss_fn(*pair).item()

    def repeat(stream):
        with torch.cuda.stream(stream):
            return torch.stack([loss_fn(*pair) for _ in range(20)]).tolist()

    with ThreadPoolExecutor(2) as pool:
        assert (
            list(pool.map(repeat, [torch.cuda.Stream() for _ in range(2)])) == [[expected] * 20] * 2
        )


@pytest.mark.parametrize("form", [SMALL, LARGE, UNAIDED])
def test_walls_in_a_cuda_graph_on_the_last_gpu(form, take_form, device):
    """Capture fails if any work goes to another stream, and replay if any is left out."""
    if device.type != "cuda":
        pytest.skip("needs a GPU")
    take_form(form)
    device, loss_fn = torch.device("cuda", torch.cuda.device_count() - 1), BASIN.loss_fn("triton")
    loss_fn.to(device)

    def results():
        leaf = frames.detach().requires_grad_()
        loss = loss_fn.trajectory(leaf) + rf.wall_loss(leaf, loss_fn.equation, loss_fn.grid)
        return loss.detach(), *torch.autograd.grad(loss, leaf)

    frames, graph = BASIN.frames(3).to(device), torch.cuda.CUDAGraph()
    results()  # compiles, while another GPU is current if there is one
    with torch.cuda.device(device):
        with torch.cuda.graph(graph, stream=torch.cuda.Stream()):
            replayed = results()
        frames.copy_(BASIN.frames(3))
        graph.replay()
    assert all(map(torch.equal, replayed, results()))
