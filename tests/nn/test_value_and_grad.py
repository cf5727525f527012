"""`value_and_grad` gives what autograd gives, on a first call and on those that repeat it."""

import copy

import pytest
import torch
from problems import BASIN, BURGERS, NSWE, SHAPE, assert_close, noise

import rplpo_fast as rf


def by_autograd(function, *inputs, seed=None):
    value = function()
    seed = torch.ones_like(value) if seed is None else seed
    return value, *torch.autograd.grad(value, inputs, seed)


def flat(result, *names):
    value, gradients = result
    assert list(gradients) == list(names)
    assert not any(x.requires_grad for x in (value, *gradients.values()))
    return value, *gradients.values()


def learned(tensor, device):
    return tensor.to(device).requires_grad_()


def test_a_pair_is_the_references(every_backend, device):
    loss_fn = NSWE.loss_fn(every_backend, device)
    for scale in 1, 0.9, 1.1:
        pair = [scale * x for x in NSWE.pair()]
        leaves = [x.clone().requires_grad_() for x in pair]
        result = loss_fn.value_and_grad(*(x.to(device) for x in pair))
        expected = by_autograd(lambda leaves=leaves: NSWE.loss(*leaves), *leaves)
        assert_close(flat(result, "before", "after"), expected)


def test_a_repeat_sees_whatever_changed(backend, device):
    loss_fn = BURGERS.loss_fn(backend, device)
    before, after = (learned(x, device) for x in BURGERS.pair())

    def agrees(before, after, **given):
        wanted = {"before": before, "after": after} | given
        wanted = {name: x for name, x in wanted.items() if getattr(x, "requires_grad", False)}
        expected = by_autograd(lambda: loss_fn(before, after, **given), *wanted.values())
        for _ in range(2):
            assert_close(flat(loss_fn.value_and_grad(before, after, **given), *wanted), expected)

    agrees(before, after)
    loss_fn.coefficient_nu = 0.07
    agrees(before, after)
    agrees(before, after, nu=0.01)
    agrees(before[:2], after[:2])
    agrees(before[::2], after[::2])
    agrees(before.detach(), after)
    for value in 0.02, 0.05:
        agrees(before, after, nu=learned(torch.tensor(value).double(), device))
    assert before.grad is after.grad is None
    assert_close(copy.deepcopy(loss_fn).value_and_grad(before, after)[0], loss_fn(before, after))
    with pytest.raises(ValueError, match="after must have shape"):
        loss_fn.value_and_grad(before, after[..., 1:])


def test_no_gradient_passes_through_the_callers_own_graph(every_backend, device):
    loss_fn = BURGERS.loss_fn(every_backend, device)
    before = learned(BURGERS.pair()[0], device)
    after = before.sin()
    leaves = [x.detach().cpu().requires_grad_() for x in (before, after)]
    result = flat(loss_fn.value_and_grad(before, after), "before", "after")
    assert_close(result, by_autograd(lambda: BURGERS.loss(*leaves), *leaves))
    after.backward(result[2])
    assert_close(before.grad, result[2] * before.cos())


@pytest.mark.parametrize(
    "options, given",
    [
        ({"channels_last": True}, {}),
        ({"reduction": "none"}, {}),
        ({"substeps": "auto"}, {}),
        ({}, {"mask": noise(*SHAPE, seed=1) > 0}),
        ({}, {"nu": torch.tensor([0.01, 0.02, 0.03], requires_grad=True)}),
    ],
    ids=["channels last", "by sample", "auto", "mask", "a coefficient for each sample"],
)
def test_options(options, given, backend, device):
    loss_fn = BURGERS.loss_fn(backend, device, **options)
    pair = [x.movedim(1, -1) if "channels_last" in options else x for x in BURGERS.pair()]
    pair, given = [learned(x, device) for x in pair], {k: x.to(device) for k, x in given.items()}
    names = ["before", "after", *given.keys() & {"nu"}]
    leaves = [*pair, *(given[name] for name in names[2:])]
    expected = by_autograd(lambda: loss_fn(*pair, **given), *leaves)
    for _ in range(2):
        with torch.no_grad():
            assert_close(flat(loss_fn.value_and_grad(*pair, **given), *names), expected)


def test_frames(backend, device):
    loss_fn = BASIN.but(scheme="crank_nicolson").loss_fn(backend, device)
    frames = learned(BASIN.frames(3, 2), device)
    expected = by_autograd(lambda: loss_fn.trajectory(frames), frames)
    for _ in range(2):
        assert_close(flat(loss_fn.value_and_grad(frames), "frames"), expected)


def test_a_steady_problem_with_only_its_coefficient_learned(backend, device):
    permeability = torch.nn.Parameter(1 + noise(*SHAPE).to(device))
    equation = rf.equations.darcy(permeability=permeability)
    loss_fn = rf.SteadyLoss(equation, rf.Grid(SHAPE, 1.0, "wall"), order=2, backend=backend)
    state = noise(2, 1, *SHAPE).to(device)
    for _ in range(2):
        expected = by_autograd(lambda: loss_fn(state), permeability)
        assert_close(flat(loss_fn.value_and_grad(state), "permeability"), expected)
        permeability.data += noise(*SHAPE).to(device)


@pytest.mark.parametrize("times", [(), (4,)], ids=["step", "rollout"])
def test_a_solvers_adjoint_reaches_its_boundary(times, every_backend, device):
    inflow = rf.Series([0, 0.1, 1], learned(noise(3), device))
    grid = rf.Grid(12, 1.0, {"x": (rf.Dirichlet(inflow), "outflow")})
    equation = rf.equations.advection_diffusion(vx=1.0, nu=0.01)
    solver = rf.Solver(equation, grid, 0.05, order=2, backend=every_backend)
    state, seed = learned(noise(2, 1, 12), device), noise(2, *times, 1, 12).to(device)
    assert solver.boundary_values() == {"boundary_0": inflow}
    for t0 in 0.0, 0.0, 0.3:
        result = solver.rollout(state, 3, t0=t0) if times else solver(state, t0=t0)
        expected = by_autograd(lambda result=result: result, state, inflow.values, seed=seed)
        result = solver.value_and_grad(state, seed, t0=t0)
        assert_close(flat(result, "state", "boundary_0"), expected)


def test_a_repeated_adjoint_takes_each_seed(backend, device):
    solver, state = BURGERS.solver(backend, device), learned(BURGERS.pair()[0], device)
    for times in (), (), (3,), (3,), (2,):
        seed = noise(3, *times, 1, *SHAPE).to(device)
        result = solver.rollout(state, times[0] - 1) if times else solver(state)
        expected = by_autograd(lambda result=result: result, state, seed=seed)
        assert_close(flat(solver.value_and_grad(state, seed), "state"), expected)
    with pytest.raises(ValueError, match="seed must have the state's 3 samples"):
        solver.value_and_grad(state, state[:2])


@pytest.mark.parametrize("state", [[1.0], torch.ones(3, 1, *SHAPE, dtype=torch.int64)])
def test_what_is_no_state_is_refused_by_name(state):
    with pytest.raises(TypeError, match="before must be"):
        BURGERS.loss_fn("cpp").value_and_grad(state, state)


def test_inference_mode_and_its_tensors_give_the_same_gradients(every_backend, device):
    loss_fn = BURGERS.loss_fn(every_backend, device)
    before, after = (learned(x, device) for x in BURGERS.pair())
    nu = learned(torch.tensor([0.01, 0.02, 0.03]), device)
    by_nu = by_autograd(lambda: loss_fn(before, after, nu=nu), nu)
    with torch.inference_mode():
        assert_close(flat(loss_fn.value_and_grad(before + 0, after + 0, nu=nu), "nu"), by_nu)
        spaced = torch.stack([before, after], 1).unbind(1)
    by_states = by_autograd(lambda: loss_fn(before, after), before, after)
    for _ in range(2):
        assert_close(flat(loss_fn.value_and_grad(*spaced), "before", "after"), by_states)


def test_a_coefficient_cannot_take_a_states_name():
    decay = rf.equation(lambda u, *, state: -state * u)
    solver, ones = rf.Solver(decay, rf.Grid(4, 1.0, "wall"), 0.1), torch.ones(1, 1, 4)
    with pytest.raises(ValueError, match="named state; rename that coefficient"):
        solver.value_and_grad(ones, ones, state=2 * ones)
