"""The loss and both its gradients for the paper's five systems, at batch 32."""

import pytest
import torch
from cases import COMPILED, EAGER, Case, Workload

import rplpo_fast as rf
from rplpo_fast.data.presets import DT, PRESETS

SYSTEMS = ["nswe", "burgers", "wave", "nse", "lswe"]
PAPER_SHAPE = (32, 32)
SHAPES = "32x32,48x48,64x64,256x256,100x61"


def pytest_generate_tests(metafunc):
    if "shape" in metafunc.fixturenames:
        names = (metafunc.config.option.shapes or SHAPES).split(",")
        shapes = [tuple(map(int, name.split("x"))) for name in names]
        metafunc.parametrize("shape", shapes, ids=names)


@pytest.mark.parametrize("system", SYSTEMS)
def test_loss(race, system, shape, pytestconfig):
    cpu = {COMPILED: 5}
    if system == "nswe":
        cpu = {COMPILED: 10, EAGER: 40} if shape == PAPER_SHAPE else {COMPILED: 8}
    asked = pytestconfig.option.compile_all or pytestconfig.option.shapes
    compiled = asked or shape == PAPER_SHAPE
    race(Case(system, shape), compiled, cpu=cpu, cuda={COMPILED: 3, EAGER: 20})


@pytest.mark.parametrize("size", [32, 64])
@pytest.mark.parametrize("system", SYSTEMS)
def test_choosing_substeps(compare, device, system, size):
    workload = Workload(Case(system, (size, size)), device)
    chosen = rf.Solver(*workload.problem).stable_substeps(workload.inputs[0])
    peers = {"fixed substeps": workload.fused(substeps=chosen)}
    limit = 1.25 if device.type == "cpu" else None
    compare(workload.fused(substeps="auto"), peers, limits={"fixed substeps": limit})


@pytest.mark.parametrize("size", [32, 64, 128])
def test_default_residual(record, device, size):
    preset, generator = PRESETS["nswe"], torch.Generator().manual_seed(0)
    grid = rf.Grid((size, size), extent=(1.0, 1.0), boundary="periodic")
    problem = preset.equation(grid), grid, DT
    starts = torch.stack([preset.start(grid, generator) for _ in range(8)]).to(device)
    frames = rf.Solver(*problem, substeps=32).to(device).rollout(starts, 13)
    ratio = rf.PDELoss(*problem).to(device).trajectory(frames) / frames.diff(dim=1).square().mean()
    record("residual, % of the frame's change", 100 * ratio.sqrt().item(), at_most=0.5)
