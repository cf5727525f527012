"""Walls, the Crank–Nicolson trajectory loss, rollouts and incompressible flow."""

from dataclasses import replace

import pytest
from cases import COMPILED, EAGER, Case, Workload

BASIN = Case(
    "basin",
    (48, 48),
    "trajectory",
    batch=8,
    boundary="wall",
    scheme="crank_nicolson",
    order=2,
    scale=(0.002, 0.005, 0.005),
    terrain_per_sample=True,
)


def test_basin_loss(race):
    race(BASIN, cpu={COMPILED: 5}, cuda={COMPILED: 3})


@pytest.mark.parametrize(
    "case",
    [BASIN, Case("nswe", (32, 32), boundary="wall"), Case("nswe", (64, 64), boundary="wall")],
    ids=["basin-48x48", "nswe-32x32", "nswe-64x64"],
)
def test_walls(compare, device, case):
    periodic = Workload(replace(case, boundary="periodic"), device).fused()
    compare(Workload(case, device).fused(), {"periodic": periodic}, limits={"periodic": 1.15})


def test_walled_loss(race, device):
    case = Case("nswe", (32, 32), boundary="wall")
    race(case, compiled=device.type == "cuda", cuda={COMPILED: 3})


def test_rollout(race):
    race(Case("nswe", (32, 32), "rollout", steps=13), cpu={COMPILED: 8}, cuda={COMPILED: 3})


def test_navier_stokes(race):
    race(Case("nse-incompressible", (32, 32)), cpu={COMPILED: 2, EAGER: 2})
