"""The loss behaves as any torch operation does."""

import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch
from problems import BASIN, BURGERS, LINE, NSWE, assert_agrees, assert_close, noise, outcome
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

from rplpo_fast.nn import arguments


@pytest.fixture
def compiled():
    torch.compiler.reset()
    return partial(torch.compile, fullgraph=True, backend="aot_eager")


def test_a_training_step_compiles_to_one_graph(compiled, backend, device):
    def around(loss_fn):
        return lambda before, after: 2 * loss_fn(before, 1.01 * after)

    step = compiled(around(NSWE.loss_fn(backend, device)), backend="inductor")
    assert_agrees(step, around(NSWE.loss), *NSWE.pair(), device=device)


def test_every_task_compiles_to_one_graph(compiled, backend, device):
    loss_fn, solver = NSWE.loss_fn(backend, device), BASIN.solver(backend, device)
    state, _ = BASIN.pair()
    for fused, expected, inputs in [
        (loss_fn.residual, NSWE.residual, NSWE.pair()),
        (loss_fn.trajectory, NSWE.trajectory, [NSWE.frames(3)]),
        (solver, BASIN.step, [state]),
        (solver.tendency, BASIN.tendency, [state]),
        (lambda x: solver.rollout(x, 2), partial(BASIN.rollout, steps=2), [state]),
    ]:
        assert_agrees(compiled(fused), expected, *inputs, device=device)


def test_a_compiled_loss_takes_new_batch_sizes_and_coefficients(compiled, backend, device):
    loss_fn = compiled(BURGERS.loss_fn(backend, device))
    for batch in (3, 5, 8):
        nu = 0.03 + 0.1 * noise(batch)
        assert_agrees(loss_fn, BURGERS.loss, *BURGERS.pair(batch), device=device, nu=nu)


def test_default_substeps_work_inside_a_compiled_function(compiled, backend, device):
    problem = BURGERS.but(coefficients={"nu": 1.0})
    loss_fn, pair = problem.loss_fn(backend, device, substeps="auto"), problem.pair()
    expected = problem.but(substeps=loss_fn.stable_substeps(pair[0].to(device)))
    assert_agrees(compiled(loss_fn, fullgraph=False), expected.loss, *pair, device=device)


class RecordOperators(TorchDispatchMode):
    """Notes the arguments with which each of the package's operators is called."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator.namespace == "rplpo_fast":
            self.calls.append((operator, args, kwargs))
        return operator(*args, **kwargs or {})


def test_opcheck(backend, device, monkeypatch):
    loss_fn, solver = NSWE.loss_fn(backend, device), BASIN.solver(backend, device)
    with monkeypatch.context() as patch, RecordOperators() as recorder:
        patch.setattr(torch.compiler, "is_compiling", lambda: True)  # eager calls bypass them
        outcome(loss_fn, *NSWE.pair(), device=device)
        outcome(loss_fn.residual, *NSWE.pair(), device=device)
        outcome(partial(solver.rollout, steps=2), BASIN.pair()[0], device=device)
    assert {call[0].name() for call in recorder.calls} == {
        "rplpo_fast::forward",
        "rplpo_fast::backward",
    }
    for operator, *given in recorder.calls:
        if operator.name() == "rplpo_fast::backward":  # which is not differentiable itself
            given = torch.utils._pytree.tree_map_only(torch.Tensor, torch.detach, given)
        assert set(torch.library.opcheck(operator, *given).values()) == {"SUCCESS"}


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32], ids=str)
def test_a_spike_under_autocast(dtype, every_backend, device):
    problem = LINE.but(shape=(512,), extent=(1.0,), dt=1e-4, coefficients={"nu": 0.01})
    spike = torch.zeros(1, 1, 512)
    spike[..., 100] = 1
    loss_fn = problem.loss_fn(every_backend, device)
    pair = [spike.to(device, dtype, copy=True).requires_grad_() for _ in range(2)]
    arguments._warn_of_half_precision.cache_clear()  # it warns once in a process
    with warnings.catch_warnings(record=True) as caught, torch.autocast(device.type):
        warnings.simplefilter("always")
        loss_fn(*pair)
        loss = loss_fn(*pair)
    (65536 * loss).backward()
    assert len(caught) == (dtype != torch.float32)
    assert loss.dtype == torch.float32
    assert [state.grad.dtype for state in pair] == [dtype, dtype]

    exact = [spike.double().requires_grad_() for _ in range(2)]
    expected = problem.loss(*exact)
    assert_close(loss, expected, 1e-5)
    tolerance = max(torch.finfo(dtype).eps, 1e-5)
    gradients = torch.autograd.grad(65536 * expected, exact)
    assert_close([state.grad for state in pair], gradients, tolerance)


def test_function_transforms(backend, device):
    before, after, direction = (frame.contiguous() for frame in NSWE.frames(3).unbind(1))

    def transforms(loss_fn, device):
        x, y, v = (tensor.to(device) for tensor in (before, after, direction))
        per_sample = torch.func.vmap(torch.func.grad_and_value(loss_fn))(x[:, None], y[:, None])
        over_nu = torch.func.vmap(lambda nu: loss_fn(x, y, nu=nu))(x.new_tensor([0.01, 0.05]))
        pushed = torch.func.jvp(lambda x: loss_fn(x, y), (x,), (v,))
        return torch.func.grad(loss_fn, 1)(x, y), *per_sample, over_nu, *pushed

    assert_close(transforms(NSWE.loss_fn(backend, device), device), transforms(NSWE.loss, "cpu"))


def test_vmap_with_default_substeps(backend, device):
    before, after = BURGERS.pair()
    loss_fn = BURGERS.loss_fn(backend, device, substeps="auto")
    gradients = torch.func.vmap(torch.func.grad(loss_fn))(
        *[x[:, None].to(device) for x in (before, after)]
    )
    assert_close(gradients[:, 0] / len(before), torch.func.grad(BURGERS.loss)(before, after))


def test_forward_mode_is_never_a_silent_zero(backend, device):
    before, after, direction = (frame.contiguous() for frame in NSWE.frames(3).unbind(1))
    _, expected = torch.func.jvp(lambda x: NSWE.loss(x, after), (before,), (direction,))
    forward = torch.autograd.forward_ad
    with forward.dual_level():
        dual = forward.make_dual(before.to(device), direction.to(device))
        loss = NSWE.loss_fn(backend, device)(dual, after.to(device))
        assert_close(forward.unpack_dual(loss).tangent, expected)


@pytest.mark.parametrize("mode", [torch.inference_mode, torch.no_grad])
def test_training_after_a_call_without_gradients(mode, every_backend, device):
    problem = NSWE.but(dt=0.0123)  # nothing for it is cached before this test
    loss_fn, pair = problem.loss_fn(every_backend, device), problem.pair()
    with mode():
        loss = loss_fn(*[state.to(device, copy=True).requires_grad_() for state in pair])
    assert not loss.requires_grad
    assert_close(loss, problem.loss(*pair))
    assert_agrees(loss_fn, problem.loss, *pair, device=device)


def test_activation_checkpointing(backend, device):
    fused = partial(checkpoint, NSWE.loss_fn(backend, device), use_reentrant=False)
    assert_agrees(fused, NSWE.loss, *NSWE.pair(), device=device)


def test_a_changed_input_is_noticed_by_backward(backend, device):
    leaf = BASIN.pair()[0].to(device).requires_grad_()
    state = 1 * leaf
    rates = BASIN.solver(backend, device).tendency(state)
    state.add_(1)
    with pytest.raises(RuntimeError, match="inplace"):
        rates.sum().backward()


def test_calls_from_several_threads(backend, device):
    problem = LINE.but(shape=(203,), extent=(20.0,))  # so that the threads race to build it too
    loss_fn, pairs = problem.loss_fn(backend, device), [problem.pair(8 + i) for i in range(24)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda pair: outcome(loss_fn, *pair, device=device), pairs))
    for result, pair in zip(results, pairs, strict=True):
        assert_close(result, outcome(problem.loss, *pair))


def learner():
    nu = torch.nn.Parameter(torch.tensor(0.03, dtype=torch.float64))
    return BURGERS.but(coefficients={"nu": nu}).loss_fn("cpp"), nu


def train_on_a_share(rank, folder, pair):
    store = torch.distributed.FileStore(str(folder / "store"), 2)
    torch.distributed.init_process_group("gloo", store=store, rank=rank, world_size=2)
    loss_fn, nu = learner()
    parallel = torch.nn.parallel.DistributedDataParallel(loss_fn)
    for _ in range(2):
        parallel(*[state.chunk(2)[rank] for state in pair]).backward()
    torch.save(nu.grad / 2, folder / f"{rank}.pt")
    torch.distributed.destroy_process_group()


def test_two_processes_get_the_gradient_of_one(tmp_path):
    pair, (loss_fn, nu) = BURGERS.pair(batch=4), learner()
    loss_fn(*pair).backward()
    torch.multiprocessing.spawn(train_on_a_share, (tmp_path, pair), nprocs=2)
    assert_close([torch.load(tmp_path / f"{rank}.pt") for rank in range(2)], [nu.grad] * 2)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("problem", [NSWE, BASIN], ids=["periodic", "walled"])
def test_a_cuda_graph_replays_on_new_inputs(problem):
    loss_fn = problem.loss_fn("triton", "cuda")
    pair = tuple(state.cuda().requires_grad_() for state in problem.pair())
    graphed = torch.cuda.make_graphed_callables(loss_fn, pair)
    for _ in range(2):
        assert_agrees(graphed, problem.loss, *problem.pair(), device=pair[0].device)
