"""Peak memory, and the wait for the first call."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from cases import Case, Workload

from rplpo_fast.studies.memory import peak_memory_with_scratch

needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def first_call(*arguments, **environment):
    """What `first_call.py` measures in a process of its own."""
    command = [sys.executable, Path(__file__).with_name("first_call.py"), *map(str, arguments)]
    environment = os.environ | {name: str(value) for name, value in environment.items()}
    return json.loads(subprocess.check_output(command, env=environment))


def empty_caches(folder):
    names = ["RPLPO_FAST_CACHE", "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR"]
    return {name: folder / name for name in names}


@pytest.mark.parametrize("size", [256, 1024])
def test_peak_memory(record, device, size):
    if size > 256 and device.type == "cpu":
        pytest.skip("measured on a GPU only")
    workload = Workload(Case("nswe", (size, size)), device)
    state, fused = workload.inputs[0].nbytes, workload.fused()
    fused()
    record(
        "states held by the fused loss", peak_memory_with_scratch(fused, device) / state, at_most=3
    )
    record(
        "states held by plain PyTorch", peak_memory_with_scratch(workload.plain(), device) / state
    )


@needs_linux
def test_resident_memory(record):
    """Counts what torch's allocator cannot see: stacks, native scratch, the kernel itself."""
    Workload(Case("nswe", (256, 256)), "cpu").fused()()
    # A fixed threshold stops the C library from reusing freed inputs' pages unseen.
    measured = first_call("nswe", "256x256", 32, "cpu", "fused", MALLOC_MMAP_THRESHOLD_=65536)
    record("states by which the process grows", measured["states"], at_most=3)


@needs_linux
@pytest.mark.parametrize(
    ("system", "shape", "limit"),
    [
        ("nswe", "32x32", 3),
        ("kuramoto_sivashinsky", "1024", 5),
        ("cahn_hilliard", "64x64", 5),
        ("allen_cahn", "64x64x64", 5),
    ],
)
def test_first_call(record, device, tmp_path, system, shape, limit, pytestconfig):
    def seconds(implementation):
        batch = 32 if system == "nswe" else 2
        arguments = (system, shape, batch, device, implementation)
        return first_call(*arguments, **empty_caches(tmp_path))["seconds"]

    on_cpu = device.type == "cpu"
    record("seconds with an empty cache", seconds("fused"), at_most=limit if on_cpu else None)
    if system == "nswe":
        record("seconds with a filled cache", seconds("fused"), at_most=0.2 if on_cpu else None)
        if pytestconfig.option.compile_all:
            record("seconds for torch.compile", seconds("compiled"))
