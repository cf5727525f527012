"""Each example, run at a small size, shows what it says it shows."""

import runpy
from pathlib import Path

import pytest
import torch
from problems import assert_close


def run_example(name, **sizes):
    script = Path(__file__).parents[1] / "examples" / f"{name}.py"
    return runpy.run_path(str(script))["main"](**sizes)


def test_the_swapped_loss_gives_the_same_curve():
    plain, fused = run_example("swap_the_loss", size=16, steps=40)
    assert fused == pytest.approx(plain, rel=1e-4)
    assert fused[-1] < 0.5 * fused[0]


def test_physics_loss_keeps_its_values():
    by_hand, fused = run_example("replace_physics_loss", size=16)
    assert_close(fused, by_hand)


def test_the_pde_loss_helps_a_neuraloperator_fno():
    pytest.importorskip("neuralop")
    errors = run_example("neuraloperator_fno", size=16, steps=80)
    assert errors["data and PDE"] < 0.8 * errors["data alone"]


def test_the_ported_pino_is_the_original_and_learns():
    pytest.importorskip("neuralop")
    example = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "pino_burgers.py"))
    recipes = [example[name](26, 32) for name in ("ported", "original")]
    sizes = [sum(p.nbytes for p in model.parameters()) for model, _ in recipes]
    assert sizes[0] == sizes[1]
    u = torch.randn(2, 1, 26, 32)
    assert_close(*(loss(u) for _, loss in recipes), 1e-5)
    _, error = example["train"](example["ported"], 100, frames=26, points=32)
    assert error < 0.5


def test_a_viscosity_and_a_bed_are_recovered():
    viscosity, bed_error = run_example("recover_coefficients", size=16)
    assert viscosity == pytest.approx(0.01, rel=0.01)
    assert bed_error < 1e-3


def test_a_missing_frame_is_filled_in_three_dimensions():
    interpolated, refined = run_example("three_dimensions", size=12)
    assert refined < 0.01 * interpolated


def test_an_inflow_and_friction_are_recovered_from_gauges():
    manning, inflow_error = run_example("recover_inflow", cells=6, iterations=30)
    assert manning == pytest.approx(0.04, rel=0.1) and inflow_error < 0.2


def test_a_network_in_the_time_stepping_improves_a_coarse_grid():
    plain, corrected = run_example("learn_a_correction", iterations=40)
    assert corrected < 0.9 * plain


def test_the_gallery_is_drawn_and_its_flow_tracked(tmp_path):
    assert run_example("gallery", path=tmp_path / "gallery.png", size=32, frames=100) < 0.2
    assert (tmp_path / "gallery.png").read_bytes().startswith(b"\x89PNG")
