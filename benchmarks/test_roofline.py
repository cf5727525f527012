"""How near the shallow-water kernel comes to the processor's ceilings."""

import ctypes
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from cases import Case, Workload

import rplpo_fast as rf
from rplpo_fast.backends.cpp import compiler, headers
from rplpo_fast.plans.tasks import Pair, Reduction
from rplpo_fast.runtime.call import prepare
from rplpo_fast.stencil.expansion import expand
from rplpo_fast.stencil.graph import walk
from rplpo_fast.stencil.program import Sweep
from rplpo_fast.studies.timing import time_together
from rplpo_fast.studies.workloads import with_gradients

CPU = torch.device("cpu")
INSTRUCTIONS = 20_000_000  # for each thread, in one call of a ceiling's loop
STREAMED_BYTES = 2**28  # far more than the caches hold


class Idle(torch.autograd.Function):
    """The least that any loss written in Python costs: it computes nothing."""

    @staticmethod
    def forward(ctx, *states):
        ctx.gradients = [torch.empty_like(state) for state in states]
        return states[0].new_empty(())

    @staticmethod
    def backward(ctx, seed):
        return tuple(ctx.gradients)


def count_per_cell(program):
    """An addition and a multiplication that only it uses count as one instruction."""
    counts = Counter()
    for sweep in (s for s in program.body if isinstance(s, Sweep)):
        values = expand(sweep.values, len(program.shape))
        nodes = [node for node in walk(values) if not node.uniform]
        uses = Counter([*values, *(arg for node in nodes for arg in node.args)])
        operations = [node for node in nodes if node.op not in ("read", "neg")]
        fused = [
            node
            for node in operations
            if node.op in ("add", "sub")
            and any(arg.op == "mul" and not arg.uniform and uses[arg] == 1 for arg in node.args)
        ]
        counts["operations"] += len(operations) + len(sweep.totals)
        counts["instructions"] += len(operations) + len(sweep.totals) - len(fused)
        counts["loads"] += sum(node.op == "read" for node in nodes)
        counts["stores"] += len(sweep.stores)
    return counts


def on_every_thread(function, pool):
    threads = torch.get_num_threads()
    blocks = [torch.zeros(1024) for _ in range(threads)]
    arguments = [(ctypes.c_long(INSTRUCTIONS), ctypes.c_void_p(b.data_ptr())) for b in blocks]
    return lambda: (list(pool.map(lambda given: function(*given), arguments)), blocks)


def bare_kernel(workload):
    """The loss's program, and a call of its kernel with no autograd around it."""
    loss_fn = rf.PDELoss(*workload.problem, **workload.options)
    given = Pair(Reduction.MEAN), workload.inputs, *loss_fn._values({})
    request, tensors, numbers = loss_fn._run(*given, run=lambda *parts: parts)
    call = prepare(request, tensors, tuple(tensor.requires_grad for tensor in tensors))
    arrays, numbers = call.arrays(tensors), call.numbers(numbers, 1)
    call.gradients.allocate(arrays)
    kernel = call.kernel("forward", arrays, 1)
    return kernel.program, lambda: kernel.overall(arrays, numbers)


@pytest.mark.parametrize("size", [32, 256])
def test_roofline(record, size, pytestconfig):
    workload = Workload(Case("nswe", (size, size)), CPU)
    program, kernel = bare_kernel(workload)
    ceilings = Path(__file__).with_name("ceilings.cpp").read_text()
    loops = compiler.load(headers.vectors(torch.float32.itemsize) + ceilings)
    source, target = torch.ones(2, STREAMED_BYTES, dtype=torch.uint8).view(torch.float32)
    calls = {"kernel": kernel, "call": workload.fused()}
    calls["idle call"] = with_gradients(Idle.apply, *workload.inputs)
    if not pytestconfig.option.no_compile and (size == 32 or pytestconfig.option.compile_all):
        calls["torch.compile"] = workload.plain(compiled=True)
    seconds = {name: t.median for name, t in time_together(calls, CPU, seconds=2).items()}
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        peaks = {name: on_every_thread(loops[name], pool) for name in ("arithmetic", "loads")}
        timings = time_together(peaks, CPU)
    timings |= time_together({"copy": lambda: target.copy_(source)}, CPU)
    values = INSTRUCTIONS * torch.get_num_threads() * loops.lanes()
    rates = {name: values / timings[name].low for name in peaks}  # values a second
    bandwidth = 2 * STREAMED_BYTES / timings["copy"].low

    counts, state = count_per_cell(program), workload.inputs[0]
    cells, moved = state.numel() // state.shape[1], 4 * state.nbytes  # two states, two gradients
    floors = {
        "arithmetic": cells * counts["instructions"] / rates["arithmetic"],
        "loads": cells * counts["loads"] / rates["loads"],
        "memory": moved / bandwidth,
    }
    for name, count in (counts | Counter({"bytes of memory": moved // cells})).items():
        record(f"{name} a cell", count)
    record("ceiling: billion scalar instructions a second", rates["arithmetic"] / 1e9)
    record("ceiling: GB/s from the nearest cache", rates["loads"] * state.element_size() / 1e9)
    record("ceiling: GB/s to and from memory", bandwidth / 1e9)
    for name, time in (seconds | {f"floor of {n}": floor for n, floor in floors.items()}).items():
        record(f"µs: {name}", 1e6 * time)
    if peer := seconds.get("torch.compile"):
        least = max(floors["arithmetic"], floors["loads"]) + seconds["idle call"]
        record("speed-up over torch.compile", peer / seconds["call"], at_least=15)
        record("speed-up that the ceilings allow", peer / least)
