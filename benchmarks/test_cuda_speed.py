"""What only a GPU has: launches, the host's share, and both sides replayed from CUDA graphs."""

from copy import deepcopy
from functools import partial
from statistics import median
from timeit import timeit

import pytest
import torch
from cases import COMPILED, Case, Workload, rivals
from torch.profiler import ProfilerActivity, profile

import rplpo_fast as rf
from rplpo_fast.studies.workloads import SYSTEMS

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture
def device():
    return torch.device("cuda")


@pytest.fixture
def side_stream():
    """Capture needs a stream other than the default, and autograd the same one throughout."""
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        yield stream


def launches(call):
    """The number of kernels and copies that the GPU runs for one call."""
    call()
    with profile(activities=[ProfilerActivity.CUDA]) as trace:
        call()
        torch.cuda.synchronize()
    return sum(event.device_type == torch.autograd.DeviceType.CUDA for event in trace.events())


def captured(call, stream):
    for _ in range(3):
        call()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        call()
    return lambda inputs=call: graph.replay()  # it reads the tensors that only `call` holds


def test_launches(record, device):
    workload = Workload(Case("nswe", (32, 32)), device)
    record("launches of the fused loss", launches(workload.fused()), at_most=3)
    record("launches of plain PyTorch", launches(workload.plain()))


@pytest.mark.parametrize("size", [32, 64, 256])
def test_host_time(record, device, size):
    """A few calls at a time, so that the host never waits for room in the GPU's queue."""
    call, seconds = Workload(Case("nswe", (size, size)), device).fused(), []
    for _ in range(50):
        torch.cuda.synchronize()
        seconds.append(timeit(call, number=5) / 5)
    record("µs of the host", 1e6 * median(seconds))


MEMBERS = Case("basin", (48, 48), "step", batch=100, boundary="wall", order=2, gradients=False)


@pytest.mark.parametrize(
    "case",
    [
        *(Case("nswe", (size, size)) for size in (32, 64, 256)),
        Case("nswe", (1024, 1024), batch=8),  # or the rivals would not fit in memory
        pytest.param(MEMBERS, id="ensemble"),
    ],
    ids=str,
)
def test_cuda_graphs(compare, device, side_stream, case, pytestconfig):
    fused, peers = rivals(case, device, not pytestconfig.option.no_compile)
    graphs = {name: captured(call, side_stream) for name, call in peers.items()}
    compare(captured(fused, side_stream), graphs, {COMPILED: 3})


@pytest.mark.parametrize("size", [48, 128])
def test_ensemble_update(compare, device, size):
    """The whole update of a tracker, which waits for the GPU, beside the same on the CPU."""
    system = SYSTEMS["basin"]
    grid = system.grid((size, size), "wall")
    solver = rf.Solver(system.bind(grid), grid, system.dt, order=2, substeps=1)
    sensors = rf.Sensors.at(grid, (torch.rand(12, 2) * 0.8 + 0.1) * grid.extent[0])
    readings = solver.rollout(system.frames(grid, 1, 1)[:, 0], 12, sensors=sensors)
    readings[:, :, 1:] = torch.nan  # gauges of depth
    model = rf.fit(readings, sensors, solver, method="ensemble", epochs=1, device="cuda")
    trackers = model.track(), deepcopy(model).cpu().track()
    on_gpu, on_cpu = (partial(tracker.update, readings[0, -1]) for tracker in trackers)
    compare(on_gpu, {"the CPU": on_cpu})
