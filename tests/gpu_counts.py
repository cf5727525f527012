"""What a call would ask of a GPU, counted without one.

The call runs on CPU tensors. Its kernels are compiled for the GPU, and their launches are noted but
not made.
"""

import re
import subprocess
import tempfile
from contextlib import contextmanager
from functools import cache, partial
from types import SimpleNamespace
from typing import Any, NamedTuple
from unittest.mock import patch

import torch
import triton
from torch.profiler import ProfilerActivity, profile
from triton.backends.compiler import GPUTarget

from rplpo_fast import backends
from rplpo_fast.backends import extension
from rplpo_fast.backends.triton import compiler, launcher, scaling
from rplpo_fast.runtime.call import calls

# Torch's operators that launch nothing.
IDLE = re.compile(r"empty|view|strided|detach|select|slice|unbind|expand|alias|resolve|::to$")


class Launch(NamedTuple):
    name: str
    kernel: Any
    blocks: int
    scratch: int  # bytes


class Resources(NamedTuple):
    """Of one thread."""

    registers: int
    spilled: int  # bytes


@contextmanager
def rehearsal(architecture=90):
    """Within it, the triton back end takes CPU tensors, and appends its launches to a list."""
    launches, target = [], GPUTarget("cuda", architecture, 32)

    class Noting(launcher.Interpreted):
        def __init__(self, entries, types, device):
            super().__init__(entries, types, device)
            self.given.scratch = torch.empty(0)
            self.start = SimpleNamespace(
                **{k: partial(self.note, k, e) for k, e in entries.items()}
            )

        def set_tensors(self, tensors):
            super().set_tensors(tensors)
            if "totals" in self.pointers:  # so that the choice of substeps sees a calm state
                self.given.totals.numpy().fill(0)

        def note(self, name, entry):
            scratch = self.given.scratch.nbytes
            launches.append(Launch(name, entry.kernel, entry.tiles * self.count, scratch))

    def forget():
        calls.clear()
        backends.load("triton")._compiled.cache_clear()
        scaling._launcher.cache_clear()

    stand_ins = {
        "gpu": lambda device: compiler.H100,
        "_loaded": lambda function, header, _: compiler.compile_kernel(function, header, target),
        "Launcher": Noting,
    }
    with (
        patch.multiple(compiler, **stand_ins),
        patch.object(backends.load("triton"), "check"),
        patch.object(extension, "serves", return_value=False),
    ):
        forget()
        try:
            yield launches
        finally:
            forget()


def torch_launches(call):
    """The names of the operators of torch's own that would each launch a kernel."""
    with profile(activities=[ProfilerActivity.CPU]) as trace:
        call()

    def working(event):
        own = event.name.startswith("aten::")
        if own and not IDLE.search(event.name):
            return [event.name]
        return [name for child in event.cpu_children for name in working(child)]

    return [name for event in trace.events() if not event.cpu_parent for name in working(event)]


@cache
def _inspect(kernel, tool, option):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(kernel.asm["cubin"])
        file.flush()
        command = [getattr(triton.knobs.nvidia, tool).path, option, file.name]
        return subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL)


def resources(kernel):
    found = re.search(r"REG:(\d+) STACK:(\d+)", _inspect(kernel, "cuobjdump", "-res-usage"))
    # The sine and cosine keep an array on the stack, for huge arguments.
    arrays = re.findall(r"__local_depot\d+\[(\d+)\]", kernel.asm["ptx"])
    own = max((-(-int(size) // 16) * 16 for size in arrays), default=0)
    return Resources(int(found[1]), max(int(found[2]) - own, 0))


def instructions(kernel):
    """How many SASS instructions one thread issues in a launch.

    Both sides of a branch count. CUDA's own subroutines, which serve rare arguments of a division,
    do not. In the small-grid form, whose passes must each run once, a loop over tiles counts for
    each of them.
    """
    text, total = _inspect(kernel, "nvdisasm", "-c"), 0
    for name, body in re.findall(r"^(\$\S+|\.text\.\S+):$(.*?)(?=^\$\S+:$|\Z)", text, re.M | re.S):
        if name.startswith("$__internal"):
            continue
        lines = re.findall(r"^(\.L\w+):|/\*[0-9a-f]{4,}\*/\s+(?!NOP)(\S.*);", body, re.M)
        count, labels, loop = 0, {}, 0
        for label, instruction in lines:
            if label:
                labels[label] = count
                continue
            count += 1
            jump = re.search(r"BRA.*\((\.L\w+)\)", instruction)
            if jump and jump[1] in labels:
                loop = max(loop, count - labels[jump[1]])
        total += count + loop * (_trips(kernel, name) - 1)
    return total


def _trips(kernel, function):
    """Of the loop over tiles in one of a kernel's functions."""
    name = re.search(r"_((sweep|edge|fill|fold)\d+)_", function)
    if not name:
        return 1
    source = kernel.src.fn.__globals__[name[1]].src
    return int(re.search(r"for tile in range\((\d+)\)", source)[1])


def instructions_in_all(launches):
    """Over all threads. The kernel that scales gradients is left out: a seed of 1 ends it."""
    working = (launch for launch in launches if launch.name != "scale")
    return sum(
        x.blocks * 32 * x.kernel.metadata.num_warps * instructions(x.kernel) for x in working
    )
