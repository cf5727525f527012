"""The Triton kernels compiled for real GPUs, which needs none, and what the machine code shows."""

import re
import struct
import subprocess
from shutil import which

import pytest
import torch
from problems import BASIN, BURGERS, EXTENT, FLOW, NSWE, SHAPE, Problem, noise, outcome
from test_user_equations import every_function

import rplpo_fast as rf
from rplpo_fast.backends.launch import UnavailableError

pytest.importorskip("triton")

from gpu_counts import instructions_in_all, rehearsal, resources, torch_launches
from triton.backends.nvidia.driver import include_dirs

from rplpo_fast.backends.triton import compiler, launcher

pytestmark = pytest.mark.skipif(compiler.INTERPRETED, reason="the interpreter compiles nothing")


def resized(problem, *shape, **changes):
    fields = {name: noise(*shape) for name, c in problem.coefficients.items() if torch.is_tensor(c)}
    coefficients, extent = problem.coefficients | fields, (1.0,) * len(shape)
    return problem.but(shape=shape, extent=extent, coefficients=coefficients, **changes)


def loss(problem, batch=1, **options):
    return lambda: outcome(problem.loss_fn("triton"), *problem.pair(batch), **options)


def trajectory(problem, **options):
    return lambda: outcome(problem.loss_fn("triton").trajectory, problem.frames(3, 1), **options)


def rollout(problem, **options):
    def roll(state, **given):
        return problem.solver("triton").rollout(state, 2, **given)

    return lambda: outcome(roll, problem.pair(1)[0], **options)


def flood_step():
    grid = rf.Grid((98, 61), 1.0, "wall")
    solver = rf.Solver(rf.equations.flood(bed=noise(98, 61)), grid, 1e-4, backend="triton")
    solver(1 + noise(1, 3, 98, 61).float())


SINGLE = {"dtype": torch.float32}
CASES = {
    "nswe-float64": (loss(resized(NSWE, 48, 48, scheme="euler")), 90),
    "basin": (trajectory(resized(BASIN, 48, 48, scheme="crank_nicolson"), **SINGLE), 90),
    "flood-auto": (flood_step, 80),
    "transforms": (loss(resized(FLOW, 64, 64, scheme="euler"), **SINGLE), 80),
    "1-D-rollout": (rollout(resized(BURGERS, 100), nu=noise(1, 1), **SINGLE), 80),
    "3-D-walls": (loss(resized(BURGERS, 9, 17, 130, boundary="wall", scheme="euler")), 90),
}


def assert_sound(launches):
    assert launches
    for kernel in {launch.kernel for launch in launches}:
        assert resources(kernel).spilled == 0
        # Each thread keeps its own cells, which the order of loads and stores rests on.
        assert "convert_layout" not in kernel.asm["ttgir"]
        assert "tt.divisibility" not in kernel.asm["ttir"]  # no argument need be aligned
        inexact = r"div\.(full|approx)|sqrt\.approx"
        # Triton puts its loads' targets in braces; the sine's constant table may bypass coherence.
        unordered = r"\b(atom|red)\.\S*f\d|ld\.global\S*\.nc\S* \{"
        assert not re.search(f"{inexact}|{unordered}", kernel.asm["ptx"])
        # The launcher lays out the arguments itself.
        declared = re.findall(
            r"\.param \.\w(\d+)", re.search(r"\.entry[^)]*", kernel.asm["ptx"])[0]
        )
        given = ["64" if "*" in kind else kind[-2:] for kind in kernel.src.signature.values()]
        assert declared == given + ["64"] * launcher.HIDDEN_POINTERS


@pytest.mark.parametrize("case", CASES)
def test_kernels_compile_without_spills(case):
    call, architecture = CASES[case]
    with rehearsal(architecture) as launches:
        call()
    assert_sound(launches)


def headline(size, batch):
    """The loss with its gradients, on memory that is never touched."""
    loss_fn = resized(NSWE, size, size).loss_fn("triton").float()
    pair = [torch.empty(batch, 3, size, size, requires_grad=True) for _ in range(2)]
    return lambda: torch.autograd.grad(loss_fn(*pair), pair)


def test_a_small_grid_takes_three_launches():
    call = headline(32, 32)
    with rehearsal() as launches:
        call()
        assert_sound(launches)
        assert [launch.name for launch in launches] == ["whole", "scale"]
        assert instructions_in_all(launches) <= 1300 * 32 * 32**2
        assert torch_launches(call) == ["aten::ones_like"]  # autograd's seed


def test_a_large_grid_takes_under_a_state_of_scratch():
    with rehearsal(80) as launches:
        headline(256, 32)()
    assert_sound(launches)
    assert max(launch.scratch for launch in launches) < 32 * 3 * 256**2 * 4


@pytest.fixture
def uncompiled(monkeypatch):
    monkeypatch.setattr(compiler, "compile_kernel", lambda *_: None)
    with rehearsal() as launches:
        yield launches


@pytest.mark.parametrize(("batch", "least"), [(1, 16), (8, 128), (32, 128), (256, 256)])
def test_the_form_follows_the_batch(batch, least, uncompiled):
    headline(64, batch)()
    blocks = {launch.name: launch.blocks for launch in uncompiled}
    assert ("whole" in blocks) == (batch == 256)
    assert blocks.get("whole", blocks.get("sweep5")) >= least


def test_a_huge_grid_is_cut_to_fit_the_cache(uncompiled):
    headline(1024, 1)()
    assert max(launch.scratch for launch in uncompiled) <= 24 * 2**20


@pytest.mark.parametrize("bits", [32, 64])
def test_every_function_compiles(bits):
    problem = Problem(every_function, SHAPE, EXTENT, scheme="euler", order=2, nesting=2)
    with rehearsal() as launches:
        loss(problem, a=1.3 + noise(), dtype=getattr(torch, f"float{bits}"))()
    kernel = launches[0].kernel
    ptx = kernel.asm["ptx"].replace(".ftz", "")
    assert f"div.rn.f{bits}" in ptx and f"sqrt.rn.f{bits}" in ptx
    if bits == 64:  # the interpreter would hide a number that passed through float32
        assert "0d" + struct.pack(">d", 0.05).hex().upper() in ptx
        assert "fp32" not in kernel.src.signature.values()


@pytest.mark.skipif(not which("cc"), reason="needs a C compiler")
def test_a_launchs_configuration_is_laid_out_as_cudas():
    names = {"grid": "gridDimX", "block": "blockDimX", "shared": "sharedMemBytes"}
    names |= {"stream": "hStream", "attributes": "attrs", "attribute_count": "numAttrs"}
    layout = launcher.CONFIGURATION
    claims = [f"offsetof(CUlaunchConfig, {b}) == {layout.fields[a][1]}" for a, b in names.items()]
    claims.append(f"sizeof(CUlaunchConfig) == {layout.itemsize}")
    text = f'#include <stddef.h>\n#include <cuda.h>\n_Static_assert({" && ".join(claims)}, "");'
    command = ["cc", "-fsyntax-only", "-xc", "-", *(f"-I{folder}" for folder in include_dirs)]
    assert subprocess.run(command, input=text, text=True).returncode == 0


def test_cpu_tensors_are_refused():
    with pytest.raises(UnavailableError, match=r"CUDA tensors.*TRITON_INTERPRET"):
        NSWE.loss_fn("triton")(*NSWE.pair())
