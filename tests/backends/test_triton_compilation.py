"""The Triton kernels compiled for real GPUs, which needs none, and what the machine code shows."""

import re
import struct
import subprocess
from unittest.mock import Mock

import pytest
import torch
from problems import BASIN, BURGERS, EXTENT, NSWE, SHAPE, Problem, noise, outcome
from test_user_equations import every_function

from rplpo_fast import backends
from rplpo_fast.backends.launch import Kernel, UnavailableError
from rplpo_fast.runtime.call import Recent

triton = pytest.importorskip("triton")

from triton.backends.compiler import GPUTarget  # noqa: E402

from rplpo_fast.backends.triton import compiler  # noqa: E402
from rplpo_fast.backends.triton.codegen import LargeGrid, SmallGrid  # noqa: E402

pytestmark = pytest.mark.skipif(compiler.INTERPRETED, reason="the interpreter compiles nothing")


def resized(problem, *shape, **changes):
    fields = {name: noise(*shape) for name, c in problem.coefficients.items() if torch.is_tensor(c)}
    coefficients, extent = problem.coefficients | fields, (1.0,) * len(shape)
    return problem.but(shape=shape, extent=extent, coefficients=coefficients, **changes)


def loss(problem, **coefficients):
    return lambda: outcome(problem.loss_fn("triton"), *problem.pair(1), **coefficients)


def trajectory(problem):
    return lambda: outcome(problem.loss_fn("triton").trajectory, problem.frames(3, 1))


def rollout(problem, **coefficients):
    def roll(state, **given):
        return problem.solver("triton").rollout(state, 2, **given)

    return lambda: outcome(roll, problem.pair(1)[0], **coefficients)


def rates(problem):
    return lambda: problem.solver("triton").stable_substeps(problem.pair(1)[0])


@pytest.fixture
def programs(monkeypatch):
    """The programs that a call would run."""

    def rehearse(call):
        found = []

        class Idle(Kernel):
            def __init__(self, program, launch):
                found.append(program)
                self.program = program
                self.shape = launch.batch * launch.times, 1, program.totals

            def run(self, arrays, numbers):
                return arrays["before"].new_zeros(self.shape)

        monkeypatch.setattr(backends.load("triton"), "Kernel", Idle)
        monkeypatch.setattr(backends.load("triton"), "scale", lambda *_: None)
        monkeypatch.setattr("rplpo_fast.runtime.call.calls", Recent(64))
        call()
        return found

    return rehearse


def compiled(source, architecture):
    names = compiler.load(source.text())
    return compiler.compile_kernels(source, names, GPUTarget("cuda", architecture, 32)).values()


def spilled_bytes(kernel, folder):
    (path := folder / "kernel.cubin").write_bytes(kernel.asm["cubin"])
    command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", path]
    return int(re.search(r"STACK:(\d+)", subprocess.check_output(command, text=True))[1])


def large(program, bits):
    return LargeGrid(program, bits, extension=False)


CASES = {
    "nswe-32-sm80": (SmallGrid, loss(resized(NSWE, 32, 32)), 32, 80),
    "nswe-32-sm90": (SmallGrid, loss(resized(NSWE, 32, 32)), 32, 90),
    "nswe-48-float64": (SmallGrid, loss(resized(NSWE, 48, 48)), 64, 90),
    "nswe-256-sm80": (large, loss(resized(NSWE, 256, 256)), 32, 80),
    "nswe-256-sm90": (large, loss(resized(NSWE, 256, 256)), 32, 90),
    "basin": (SmallGrid, trajectory(resized(BASIN, 48, 48, scheme="crank_nicolson")), 32, 90),
    "basin-rates": (SmallGrid, rates(resized(BASIN, 48, 48)), 32, 80),
    "1-D-rollout": (SmallGrid, rollout(resized(BURGERS, 100), nu=noise(1, 1)), 32, 80),
    "3-D-walls": (large, loss(resized(BURGERS, 9, 17, 130, boundary="wall", scheme="rk2")), 64, 90),
}


@pytest.mark.parametrize("case", CASES)
def test_kernels_compile_without_spills(case, programs, tmp_path):
    form, call, bits, architecture = CASES[case]
    kernels = [k for program in programs(call) for k in compiled(form(program, bits), architecture)]
    assert kernels
    for kernel in kernels:
        assert spilled_bytes(kernel, tmp_path) == 0
        # Each thread keeps its own cell, which the order of loads and stores rests on.
        assert "convert_layout" not in kernel.asm["ttgir"]
        assert "tt.divisibility" not in kernel.asm["ttir"]  # no argument need be aligned
        inexact, unordered = r"div\.(full|approx)|sqrt\.approx", r"\b(atom|red)\.|ld\.global\.nc"
        assert not re.search(f"{inexact}|{unordered}", kernel.asm["ptx"])


@pytest.mark.parametrize("bits", [32, 64])
def test_every_function_compiles(bits, programs):
    problem = Problem(every_function, SHAPE, EXTENT, scheme="euler", order=2, nesting=2)
    (program,) = programs(loss(problem, a=1.3 + noise()))
    (kernel,) = compiled(SmallGrid(program, bits), 90)
    assert f"div.rn.f{bits}" in kernel.asm["ptx"] and f"sqrt.rn.f{bits}" in kernel.asm[
        "ptx"
    ].replace(".ftz", "")
    if bits == 64:  # the interpreter would hide a number that passed through float32
        assert "0d" + struct.pack(">d", 0.05).hex().upper() in kernel.asm["ptx"]
        assert "fp32" not in kernel.src.signature.values()


def test_launches_follow_the_convention_of_this_triton():
    kernel = Mock(**{"launch_metadata.return_value": None})
    triton.compiler.CompiledKernel.__getitem__(kernel, (2, 3, 1))("a", "b", stream=7)
    compiler.Launcher(kernel)[2, 3, 1]("a", "b", stream=7)
    theirs, ours = (call.args for call in kernel.run.call_args_list)
    hooks = triton.knobs.runtime.launch_enter_hook, triton.knobs.runtime.launch_exit_hook
    assert ours == tuple(None if argument in hooks else argument for argument in theirs)


def test_cpu_tensors_are_refused():
    with pytest.raises(UnavailableError, match=r"CUDA tensors.*TRITON_INTERPRET"):
        NSWE.loss_fn("triton")(*NSWE.pair())


def test_the_headline_loss_takes_one_kernel_or_under_a_state_of_scratch(programs):
    kernels = backends.load("triton")
    (small,), (big,) = (programs(loss(resized(NSWE, n, n))) for n in (32, 256))
    assert kernels._is_small(small) and not kernels._is_small(big)
    assert SmallGrid(small, 32).text().count("stream=stream") == 1
    source = large(big, 32)
    each = source.layout.volume * big.scratch_fields(1)
    assert kernels._chunk(source, 32, each) * each < 32 * 3 * 256 * 256
