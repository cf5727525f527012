"""`flood`, `euler` and WENO5: their losses, their first calls, and the Monai valley."""

import os
import subprocess
import sys
from dataclasses import asdict

import pytest
import shock_cases
import torch
from cases import COMPILED, EAGER, Case
from monai import STEPS, Monai

from rplpo_fast.studies.loss_cost import compile_afresh
from rplpo_fast.studies.memory import peak_memory_with_scratch
from rplpo_fast.studies.timing import seconds_per_call, summarise
from rplpo_fast.studies.workloads import difference, with_gradients

CPU = torch.device("cpu")
MONAI_SHAPES = pytest.mark.parametrize("shape", [(98, 61), (196, 122)], ids=["98x61", "196x122"])


@pytest.fixture(autouse=True)
def one_thread():
    with Case("", (), threads=1).using_threads():
        yield


@pytest.fixture
def tank(pytestconfig):
    return Monai(pytestconfig.option.monai or pytest.skip("add --monai FOLDER"))


@pytest.mark.parametrize(
    ("name", "shape", "boundary", "batch"),
    [
        ("flood", (64, 64), "periodic", 16),
        ("flood", (64, 64), "wall", 16),
        ("flood", (256, 256), "periodic", 4),
        ("flood", (256, 256), "wall", 4),
        ("euler", (64, 64), "wall", 16),
        ("weno5", (1024,), "periodic", 32),
        ("weno5", (64, 64), "periodic", 16),
    ],
    ids=lambda part: "x".join(map(str, part)) if isinstance(part, tuple) else str(part),
)
def test_loss(compare, device, pytestconfig, name, shape, boundary, batch):
    loss_fn, plain, pair = shock_cases.losses(name, shape, boundary, batch, device)
    assert loss_fn.stable_substeps(pair[0]) == 1
    fused, peers = with_gradients(loss_fn, *pair), {EAGER: with_gradients(plain, *pair)}
    if not pytestconfig.option.no_compile:
        peers[COMPILED] = with_gradients(compile_afresh(plain), *pair)
    assert all(difference(fused(), peer()) < 1e-2 for peer in peers.values())
    targets, limits = {COMPILED: 5}, {}
    if name == "flood":
        peers["its forward pass"] = torch.no_grad()(lambda: loss_fn(*pair))
        targets, limits = {COMPILED: 8}, {"its forward pass": 4}
    compare(fused, peers, targets if device == CPU else None, limits)


@pytest.mark.parametrize("name", shock_cases.SYSTEMS)
def test_first_call(record, tmp_path, name):
    command = [sys.executable, shock_cases.__file__, name]
    seconds = subprocess.check_output(command, env=os.environ | {"RPLPO_FAST_CACHE": tmp_path})
    record("seconds with an empty cache", float(seconds), at_most=6)


@MONAI_SHAPES
def test_monai_beside_anuga(record, tank, shape):
    """ANUGA takes too long to repeat, so our runs are timed on either side of its one."""
    pytest.importorskip("anuga")
    ours, anuga, levels = tank.ours(shape), tank.anuga(shape), []
    error = tank.errors(ours()).mean()
    before = [seconds_per_call(ours, CPU) for _ in range(2)]
    peer = summarise([seconds_per_call(lambda: levels.extend(anuga()), CPU)], 1)
    own = summarise(before + [seconds_per_call(ours, CPU) for _ in range(2)], 4)
    times = {"ours": asdict(own), "peer": asdict(peer)}
    record("speed-up over ANUGA", peer.median / own.median, at_least=10, **times)
    record("rms error in mm", error)
    record("error over ANUGA's", error / tank.errors(levels).mean(), at_most=1.15)


@MONAI_SHAPES
def test_monai_on_two_threads(compare, device, tank, shape):
    run = tank.ours(shape)

    def on(threads):
        return Case("", (), threads=threads).using_threads()(run)()

    if device == CPU:
        compare(lambda: on(2), {"one thread": lambda: on(1)}, {"one thread": 1.6})


def test_monai_gradient_memory(record, tank):
    solver, start, bed, gauges = tank.problem((196, 122))
    bed = bed.clone().requires_grad_()

    def gradient():
        depths = solver.rollout(start, STEPS, sensors=gauges, bed=bed)[0, :, 0]
        (depths + gauges.sample(bed) - torch.tensor(tank.measured)).square().mean().backward()

    record("states held", peak_memory_with_scratch(gradient, CPU) / start.nbytes, at_most=100)
    assert bed.grad.isfinite().all()
    record("largest gradient, in mm² a mm", 1000 * bed.grad.abs().max().item(), at_most=1)
