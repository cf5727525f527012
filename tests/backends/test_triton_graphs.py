"""Every feature inside a CUDA graph: a replay on new inputs gives what the CPU gives for them."""

import pytest
import torch
from problems import assert_close, noise

import rplpo_fast as rf

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"),
    pytest.mark.filterwarnings("ignore:The CUDA Graph is empty"),  # after a refusal
]

SHAPE = (8, 12)
RING, PLANE = rf.Grid(16, 6.0, "periodic"), rf.Grid(SHAPE, 1.0, "periodic")
BURGERS, BED = rf.equations.burgers(nu=0.03), noise(*SHAPE, seed=1)
CHEAP = {"dt": 1e-3, "scheme": "euler", "order": 2, "substeps": 1}


def state(fields=1, shape=SHAPE, batch=2, depth=0.0):
    values = noise(batch, fields, *shape)
    values[:, 0] += depth
    return values


def call(module, *inputs):
    return module(*inputs)


def tide():
    return rf.Series([0.0, 0.002, 1.0], torch.tensor([0.1, 0.3, -0.2], dtype=torch.float64))


def spectral():
    equation = rf.equations.vorticity(nu=0.01)
    loss_fn = rf.PDELoss(equation, PLANE, 0.01, order="spectral", scheme="central", rate=True)
    return loss_fn, lambda m, frames: m.trajectory(frames), lambda: [noise(2, 3, 1, *SHAPE)]


def exponential():
    options = {"order": "spectral", "scheme": "etdrk2", "dealias": 2 / 3, "substeps": 2}
    solver = rf.Solver(rf.equations.kuramoto_sivashinsky, RING, 0.01, **options)
    return solver, lambda m, u: m.rollout(u, 2), lambda: [state(shape=RING.shape)]


def boundaries():
    sides = {
        "x": (rf.Dirichlet(noise(SHAPE[1], seed=2)), "outflow"),
        "y": (rf.Neumann(lambda t, x, y: x + t), rf.Robin(1.0, 0.5, 0.2)),
    }
    loss_fn = rf.PDELoss(BURGERS, rf.Grid(SHAPE, 1.0, sides, points="nodes"), **CHEAP)
    return loss_fn, call, lambda: [state(), state()]


def time_and_series():
    equation = rf.equation(lambda u, *, rain: rf.laplacian(u) + rain * rf.sin(rf.time() + u))
    grid = rf.Grid(9, 1.0, {"x": (rf.Dirichlet(tide()), "wall")})
    solver = rf.Solver(equation(rain=tide()), grid, **CHEAP | {"substeps": 2})

    def inputs():
        return [state(shape=grid.shape), 0.5 + noise(2)]

    return solver, lambda m, u, t0: m.rollout(u, 2, t0=t0.detach()), inputs


def learned_series():
    rain = rf.Series([0.0, 1.0], torch.nn.Parameter(noise(2, 9, seed=3)))
    equation = rf.equation(lambda u, *, rain: rain * u)(rain=rain)
    solver = rf.Solver(equation, rf.Grid(9, 1.0, "wall"), **CHEAP)
    return solver, lambda m, u: m(u, t0=0.25), lambda: [state(shape=(9,))]


def flood():
    solver = rf.Solver(rf.equations.flood(manning=0.03), rf.Grid(12, 1.0, "wall"), 1e-3, substeps=2)

    def inputs():
        return [state(2, (12,), depth=0.1).clamp(min=0), noise(2, 12)]

    return solver, lambda m, start, bed: m(start, bed=bed), inputs


def gauges():
    class Gauged(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.solver = rf.Solver(BURGERS, PLANE, **CHEAP)
            self.sensors = rf.Sensors.at(PLANE, [[0.2, 0.5], [0.7, 0.1]])

        def forward(self, start):
            return self.solver.rollout(start, 4, every=2, sensors=self.sensors)

    return Gauged(), call, lambda: [state()]


def masked():
    def loss(loss_fn, before, after, nu):
        return loss_fn(before, after, mask=after.detach() > -0.1, nu=0.3 + nu)

    return rf.PDELoss(BURGERS, PLANE, **CHEAP), loss, lambda: [state(), state(), noise(1)[0]]


def without_autograd():
    def gradient(loss_fn, before, after):
        loss, gradients = loss_fn.value_and_grad(before, after)
        return loss * gradients["before"]

    return rf.PDELoss(BURGERS, PLANE, **CHEAP), gradient, lambda: [state(), state()]


def steady():
    loss_fn = rf.SteadyLoss(BURGERS, rf.Grid(SHAPE, 1.0, "interior"), order=2)
    return loss_fn, call, lambda: [state()]


def ensemble():
    """The members' step, each with a coefficient of its own."""
    solver = rf.Solver(rf.equations.shallow_water(bed=BED), rf.Grid(SHAPE, 1.0, "wall"), **CHEAP)

    def inputs():
        return [state(3, batch=6, depth=1.0), 9.81 + noise(6)]

    return solver, torch.no_grad()(lambda m, members, g: m(members, g=g)), inputs


FEATURES = [
    *(spectral, exponential, boundaries, time_and_series, learned_series),
    *(flood, gauges, masked, without_autograd, steady, ensemble),
]


def results(module, function, inputs):
    leaves = [x.detach().requires_grad_() for x in inputs]
    value = function(module, *leaves)
    if not value.requires_grad:
        return [value]
    wanted = [*leaves, *module.parameters()]
    gradients = torch.autograd.grad(value.square().sum(), wanted, materialize_grads=True)
    return [value.detach(), *gradients]


def captured(work):
    """A graph of `work`, after a call that compiles it, and the tensors that a replay fills."""
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        work()
    with torch.cuda.graph(graph, stream=stream):
        return graph, work()


@pytest.mark.parametrize("feature", FEATURES)
def test_a_cuda_graph_replays(feature):
    (module, function, inputs), twin = feature(), feature()[0]
    module.cuda()
    static = [x.cuda() for x in inputs()]
    graph, replayed = captured(lambda: results(module, function, static))
    for _ in range(2):
        fresh = inputs()
        for target, values in zip(static, fresh, strict=True):
            target.copy_(values)
        graph.replay()
        assert_close(replayed, results(twin, function, fresh), 1e-10)


@pytest.mark.parametrize("backend", ["triton", "torch"])
def test_a_cuda_graph_refuses_auto_and_takes_its_count(backend):
    start = state().cuda()
    solver = rf.Solver(BURGERS, PLANE, 0.05, scheme="euler", order=2, backend=backend)
    with pytest.raises(RuntimeError, match=r'"auto".*CUDA graph.*stable_substeps'):
        captured(lambda: solver(start))
    options = {"scheme": "euler", "order": 2, "substeps": solver.stable_substeps(start)}
    counted = rf.Solver(BURGERS, PLANE, 0.05, backend=backend, **options)
    graph, end = captured(lambda: counted(start))
    graph.replay()
    assert_close(end, solver(start))


@pytest.mark.parametrize(
    ("name", "value"),
    [("nu", torch.tensor(0.1)), ("nu", tide()), ("t0", torch.zeros(2)), ("t0", [0.0, 0.1])],
    ids=["number", "series", "times", "list"],
)
def test_a_cuda_graph_refuses_values_on_the_cpu_and_takes_them_on_the_gpu(name, value):
    solver, start = rf.Solver(BURGERS, PLANE, **CHEAP), state().cuda()
    expected = solver(start, **{name: value})
    with pytest.raises(RuntimeError, match=r"CUDA graph.*\.to\("):
        captured(lambda: solver(start, **{name: value}))
    moved = (torch.tensor(value) if isinstance(value, list) else value).cuda()
    graph, end = captured(lambda: solver(start, **{name: moved}))
    graph.replay()
    assert_close(end, expected)


def test_a_cuda_graph_refuses_a_tracker_and_leaves_it_sound():
    solver = rf.Solver(BURGERS, RING, **CHEAP)
    sensors = rf.Sensors.at(RING, [0.7, 2.9, 4.6])
    readings = solver.rollout(state(shape=RING.shape, batch=1).float(), 5, sensors=sensors)
    options = {"method": "ensemble", "members": 4, "epochs": 1, "device": "cpu"}
    model = rf.fit(readings, sensors, solver, **options).cuda()
    tracker, twin = model.track(), model.track()
    with pytest.raises(RuntimeError, match=r"tracker.*CUDA graph.*outside the capture"):
        captured(lambda: tracker.update(readings[0, 0]))
    twin.update(readings[0, 0])
    assert_close(tracker.update(readings[0, 1]).mean, twin.update(readings[0, 1]).mean)
