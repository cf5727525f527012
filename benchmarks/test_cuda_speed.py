"""What only a GPU has: kernel launches, and both sides replayed from CUDA graphs."""

import pytest
import torch
from cases import COMPILED, Case, Workload, rivals
from torch.profiler import ProfilerActivity, profile

import rplpo_fast as rf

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
    loss_fn, one = rf.PDELoss(*workload.problem, substeps=1), torch.ones((), device=device)

    def fused():  # given its seed, autograd launches nothing of its own
        return torch.autograd.grad(loss_fn(*workload.inputs), workload.inputs, one)

    record("launches of the fused loss", launches(fused), at_most=3)
    record("launches of plain PyTorch", launches(workload.plain()))


@pytest.mark.parametrize("size", [32, 64, 256])
def test_cuda_graphs(compare, device, side_stream, size, pytestconfig):
    compiled = size == 32 or pytestconfig.option.compile_all
    fused, peers = rivals(Case("nswe", (size, size)), device, compiled)
    graphs = {name: captured(call, side_stream) for name, call in peers.items()}
    compare(captured(fused, side_stream), graphs, {COMPILED: 2})
