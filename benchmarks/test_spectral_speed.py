"""Spectral losses against torch, exponential rollouts against Exponax, and frames in any order.

Exponax is optional: pip install exponax.
"""

import json
import os
import runpy
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import torch
from cases import COMPILED, EAGER
from spectral_cases import AS_SCRIPTS, BurgersLoss, Rollout, VorticityLoss, as_tensors

import rplpo_fast as rf
from rplpo_fast.studies.loss_cost import compile_afresh
from rplpo_fast.studies.memory import peak_memory_with_scratch
from rplpo_fast.studies.workloads import difference

SQUARES = [(n, n) for n in (64, 96, 128, 256)]


def shapes(*given):
    return pytest.mark.parametrize("shape", given, ids=lambda shape: "x".join(map(str, shape)))


@pytest.fixture
def race_torch(compare, pytestconfig):
    def race(case):
        ours, peers = case.fused(), {EAGER: case.plain()}
        if not pytestconfig.option.no_compile:
            peers[COMPILED] = case.plain(compile_afresh)
        assert all(difference(ours(), peer()) < 1e-2 for peer in peers.values())
        compare(ours, peers, dict.fromkeys(peers, 5))

    return race


@shapes(*SQUARES, (80, 120), (61, 61))
def test_vorticity_loss(race_torch, device, shape):
    race_torch(VorticityLoss(shape, device))


@shapes((64,), (128,), (256,), (1024,), (100,), (200,), (127,))
def test_burgers_loss(race_torch, device, shape):
    race_torch(BurgersLoss(shape, device))


@pytest.mark.parametrize("gradient", [False, True], ids=["forward", "gradient"])
@pytest.mark.parametrize(
    ("system", "shape"),
    [
        *(("vorticity", shape) for shape in [*SQUARES, (100, 100)]),
        *(("kuramoto_sivashinsky", shape) for shape in [(160,), (256,), (1024,), *SQUARES]),
    ],
    ids=lambda part: part if isinstance(part, str) else "x".join(map(str, part)),
)
def test_rollout(compare, device, system, shape, gradient):
    pytest.importorskip("exponax")
    if device.type != "cpu":
        pytest.skip("measured on a CPU only")
    case = Rollout(system, shape, gradient)
    ours, exponax = case.fused(), case.exponax()
    assert difference(ours(), as_tensors(exponax())) < 1e-4
    compare(ours, {"Exponax": exponax}, {"Exponax": 3})


@pytest.mark.parametrize(
    ("system", "shape"), [("vorticity", (64, 64)), ("kuramoto_sivashinsky", (1024,))], ids=str
)
def test_choosing_substeps(compare, system, shape):
    case = Rollout(system, shape, gradient=False)
    compare(
        case.fused(substeps="auto"), {"one substep": case.fused()}, limits={"one substep": None}
    )


@pytest.mark.parametrize(
    ("equation", "shape", "options"),
    [
        (rf.equations.vorticity(nu=0.002), (2, 33, 1, 64, 64), AS_SCRIPTS),
        (rf.equations.rplpo_shallow_water(g=1.0, nu=0.002), (1, 101, 3, 128, 128), AS_SCRIPTS),
        (
            rf.equations.rplpo_shallow_water(g=1.0, nu=0.002),
            (1, 101, 3, 128, 128),
            {"scheme": "crank_nicolson"},
        ),
    ],
    ids=["vorticity", "shallow_water", "shallow_water-differences"],
)
def test_time_last(compare, device, equation, shape, options):
    loss = rf.PDELoss(equation, rf.Grid(shape[3:], 1.0, "periodic"), 0.01, **options)
    frames = torch.rand(shape, device=device)
    time_last = frames.permute(0, 3, 4, 1, 2).contiguous().permute(0, 3, 4, 1, 2)

    def call(leaf):
        leaf.grad = None
        loss.trajectory(leaf).backward()

    ours, contiguous = (partial(call, x.requires_grad_()) for x in (time_last, frames))
    compare(ours, {"contiguous": contiguous}, limits={"contiguous": 1.5})


def test_peak_memory(record, device):
    case = VorticityLoss((256, 256), device)
    ours, plain = (peak_memory_with_scratch(call, device) for call in (case.fused(), case.plain()))
    record("times the frames' size", ours / case.w.nbytes)
    record("share of plain torch's", ours / plain, at_most=1 / 3)


@pytest.mark.parametrize(
    "call",
    [
        "VorticityLoss((256, 256), 'cpu').fused",
        "BurgersLoss((128,), 'cpu').fused",
        "partial(Rollout('vorticity', (96, 96), True).fused, substeps='auto')",
    ],
    ids=["vorticity_loss", "burgers_loss", "rollout"],
)
def test_first_call(record, tmp_path, call):
    script = (
        "import time; from functools import partial; from spectral_cases import *\n"
        f"build = {call}; torch.ones(1, requires_grad=True).sum().backward()\n"
        "began = time.perf_counter(); build()(); print(time.perf_counter() - began)"
    )
    environment = os.environ | {"RPLPO_FAST_CACHE": str(tmp_path)}
    command, here = [sys.executable, "-c", script], Path(__file__).parent
    seconds = json.loads(subprocess.check_output(command, env=environment, cwd=here))
    record("seconds with an empty cache", seconds, at_most=5)


def test_pino_training(record):
    pytest.importorskip("neuralop")
    example = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "pino_burgers.py"))
    train = example["train"]
    train(example["ported"], 20)  # compiles
    (ours, our_error), (theirs, their_error) = (
        train(example[name], 200) for name in ("ported", "original")
    )
    record("seconds", ours)
    record("seconds with neuraloperator", theirs)
    record("share of neuraloperator's time", ours / theirs, at_most=0.5)
    record("test error, %", 100 * our_error, at_most=100 * their_error)
