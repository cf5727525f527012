"""Every feature through every interface, on inputs far from the tuned ones. Run with --sweep."""

from dataclasses import replace

import pytest
import torch
from cases import ALL_SYSTEMS, COMPILED, EAGER, Case, Workload

import rplpo_fast as rf
from rplpo_fast.studies.loss_cost import compile_afresh
from rplpo_fast.studies.memory import peak_memory_with_scratch
from rplpo_fast.studies.timing import time_together
from rplpo_fast.studies.workloads import difference, with_gradients

CASES = [
    Case("nswe", (700, 900), batch=1),
    Case("nswe", (12, 10), batch=600),
    Case("nswe", (37, 53)),
    Case("nswe", (32, 32), batch=1),
    Case("nswe", (32, 32), threads=1),
    Case("nswe", (40, 40), dtype="float64"),
    Case("nswe", (41, 41), gradients=False),
    Case("nswe", (32, 32), "trajectory", batch=4),
    Case("nswe-conservative", (56, 44), learned=True),
    Case("burgers", (67, 67), order=6),
    Case("burgers", (50, 70), scheme="rk5"),
    Case("burgers", (96, 96), batch=8, substeps=16),
    Case("burgers", (4099,), batch=16),
    Case("burgers", (31,), batch=1000, boundary="outflow"),
    Case("burgers", (23, 29, 31), batch=4, boundary="wall"),
    Case("wave", (41, 41), scheme="euler", order=2),
    Case("wave", (90, 110), "residual", batch=8, boundary="dirichlet"),
    Case("wave", (48, 48, 48), "step", batch=1),
    Case("wave", (512,), "rollout", steps=50),
    Case("nse", (60, 36), boundary="channel", scheme="rk3"),
    Case("nse", (127, 127), "tendency", batch=8),
    Case("lswe", (72, 72), boundary="interior", scheme="rk2"),
    Case("lswe", (300, 7), batch=8, boundary="outflow"),
    Case("lswe", (64, 64), "step", gradients=False),
    Case("basin", (192, 192), "rollout", batch=2, boundary="wall", order=2, gradients=False),
    Case("basin", (101, 83), "trajectory", batch=3, boundary="wall", scheme="crank_nicolson"),
    Case("gray_scott", (128, 128), batch=5, boundary="wall", order=2, learned=True),
    Case("cahn_hilliard", (24, 24, 24), batch=4, order=2, dtype="float64"),
    Case("kuramoto_sivashinsky", (257,), "rollout", steps=20, learned=True),
    Case("nse-incompressible", (128, 96), batch=4),
    Case("nswe", (410, 530), "step", batch=3, boundary="wall"),
    Case("burgers", (89,), "trajectory", batch=40),
    Case("burgers", (500_009,), batch=2),
    Case("allen_cahn", (71, 90, 101), batch=1, boundary="dirichlet"),
    Case("lswe", (59, 47), "rollout", batch=6, boundary="wall", steps=25),
    Case("gray_scott", (19, 23), "step", batch=200, scheme="rk3", dtype="float64"),
]


pytestmark = pytest.mark.usefixtures("only_on_request")


@pytest.mark.parametrize("case", CASES, ids=str)
def test_sweep(race, case):
    least = 2 if case.system == "nse-incompressible" else 5
    race(case, cpu={EAGER: least, COMPILED: least}, cuda={COMPILED: 3})


def test_sweep_wall_loss(compare, device):
    def plain(frames):
        qx, qy = frames[:, :, 1], frames[:, :, 2].mT
        walls = [q[..., [0, -1], :] * 1.5 - q[..., [1, -2], :] * 0.5 for q in (qx, qy)]
        return torch.cat(walls, -1).square().mean() / 0.1**2

    basin = ALL_SYSTEMS["basin"]
    grid = basin.grid((48, 48), "wall")
    frames = basin.frames(grid, 8, 11, device=device).requires_grad_()
    fused = with_gradients(lambda frames: rf.wall_loss(frames, basin.equation, grid, 0.1), frames)
    peers = {EAGER: plain, COMPILED: compile_afresh(plain)}
    peers = {name: with_gradients(peer, frames) for name, peer in peers.items()}
    assert difference(fused(), peers[EAGER]()) < 1e-5
    compare(fused, peers)


@pytest.mark.parametrize(
    ("case", "tenfold"),
    [
        (Case("nswe", (32, 32)), {"batch": 320}),
        (Case("nswe", (64, 64)), {"shape": (160, 256)}),
        (Case("nswe", (32, 32), "rollout", steps=13), {"steps": 130}),
        (Case("nswe", (32, 32), substeps=2), {"substeps": 20}),
    ],
    ids=["batch", "grid", "steps", "substeps"],
)
def test_sweep_growth(record, device, case, tenfold):
    calls = {
        "usual": Workload(case, device).fused(),
        "large": Workload(replace(case, **tenfold), device).fused(),
    }
    times = time_together(calls, device)
    peaks = {name: peak_memory_with_scratch(call, device) for name, call in calls.items()}
    record("time for ten times the work", times["large"].median / times["usual"].median)
    record("memory for ten times the work", peaks["large"] / peaks["usual"])
