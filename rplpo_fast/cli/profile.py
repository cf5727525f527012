"""`rplpo-fast profile`: what the fused loss, or training, costs beside plain PyTorch."""

import argparse
import json
import math
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from tabulate import tabulate
from tqdm import tqdm

from rplpo_fast.atomic import atomic_path
from rplpo_fast.studies.loss_cost import FUSED, Cost, measure_loss
from rplpo_fast.studies.machine import default_device, describe_machine
from rplpo_fast.studies.plot import plot_costs
from rplpo_fast.studies.workloads import SYSTEMS

DEFAULT_SIZES = {"loss": ["32", "48", "64", "128", "256"], "training": ["32", "48", "64"]}
MAX_CELLS = 2**26  # over a whole batch: plain PyTorch needs tens of gigabytes there


def configure(parser: argparse.ArgumentParser) -> None:
    """Add this command's flags."""
    add = parser.add_argument
    add("--system", choices=SYSTEMS, default="nswe", help="default: nswe")
    add("--sizes", nargs="+", metavar="N", help="grids, such as 64 or 100x60; default: 32 to 256")
    add("--batch", type=int, default=32, help="default: 32")
    add("--dtype", choices=["float32", "float64"], default="float32")
    add("--device", choices=["cpu", "cuda"], help="default: cuda if there is a GPU")
    add("--backend", choices=["auto", "triton", "cpp", "torch"], default="auto")
    add("--compile", action="store_true", help="also time torch.compile (slow to compile)")
    add("--seconds", type=float, default=1.0, help="least time to measure each size; default: 1")
    add("--tables", choices=DEFAULT_SIZES, default="loss", help="training: the cost of the models")
    add("--json", type=Path, default=Path("profile.json"), help="default: profile.json")
    add("--plot", type=Path, default=Path("profile.png"), help="default: profile.png")


def run(options: argparse.Namespace) -> None:
    """Measure, print the tables and store them."""
    device = torch.device(options.device) if options.device else default_device()
    if device.type == "cuda" and not torch.cuda.is_available():
        raise ValueError("--device cuda was asked for, but torch finds no GPU; use --device cpu")
    if options.batch < 1:
        raise ValueError(f"--batch must be at least 1, got {options.batch}")
    if not 0 <= options.seconds < math.inf:
        raise ValueError(f"--seconds must be finite and not negative, got {options.seconds}")
    sizes = options.sizes or DEFAULT_SIZES[options.tables]
    shapes = [_parse_shape(size, options.batch) for size in sizes]
    machine = describe_machine(device)
    print(", ".join(f"{name}: {value}" for name, value in machine.items()))
    profile = _profile_loss if options.tables == "loss" else _profile_training
    report = {"machine": machine, **profile(options, shapes, device)}
    with atomic_path(options.json) as draft:
        draft.write_text(json.dumps(report, indent=2) + "\n")
    print(f"Wrote {options.json}")


def _parse_shape(size: str, batch: int) -> tuple[int, ...]:
    sides = size.split("x")
    if len(sides) > 2 or not all(side.isdecimal() for side in sides):
        raise ValueError(f"a size is a number of cells such as 64 or 100x60, got {size!r}")
    shape = (int(sides[0]), int(sides[-1]))
    if batch * math.prod(shape) > MAX_CELLS:
        raise ValueError(f"{batch} samples of {size} pass {MAX_CELLS:,} cells; lower --batch")
    return shape


def _profile_loss(
    options: argparse.Namespace, shapes: list[tuple[int, ...]], device: torch.device
) -> dict[str, Any]:
    costs: list[Cost] = []
    for shape in tqdm(shapes, unit="grid", leave=False, disable=None):
        costs += measure_loss(
            SYSTEMS[options.system],
            shape,
            batch=options.batch,
            device=device,
            dtype=getattr(torch, options.dtype),
            backend=options.backend,
            compile_plain=options.compile,
            seconds=options.seconds,
        )
    title = f"{options.system} loss and both gradients: batch {options.batch}, {options.dtype}"
    _print_table(f"{title}, {device}", _rows(costs))
    print("A state is one batch of inputs. Errors are relative to plain PyTorch in float64.\n")
    plot_costs(costs, f"{title}, {device}", options.plot)
    print(f"Wrote {options.plot}")
    settings = {name: getattr(options, name) for name in ("system", "batch", "dtype", "backend")}
    return {**settings, "device": device.type, "costs": [asdict(cost) for cost in costs]}


def _profile_training(
    options: argparse.Namespace, shapes: list[tuple[int, ...]], device: torch.device
) -> dict[str, Any]:
    from rplpo_fast.studies.training_tables import tables  # the models are slow to import

    if any(width != height for width, height in shapes):
        raise ValueError("the training tables take square grids: give --sizes such as 32 48")
    measured = tables([width for width, _ in shapes], device)
    for title, rows in measured.items():
        _print_table(title, rows)
    return {"device": device.type, "tables": measured}


def _rows(costs: list[Cost]) -> list[dict[str, Any]]:
    fused = {cost.shape: cost.seconds.median for cost in costs if cost.implementation == FUSED}
    return [
        {
            "grid": "×".join(map(str, cost.shape)) if cost.implementation == FUSED else "",
            "": cost.implementation,
            "time (ms)": 1e3 * cost.seconds.median,
            "× fused": cost.seconds.median / fused[cost.shape],
            "peak (MB)": cost.peak_bytes / 1e6,
            "peak (states)": cost.peak_states,
            "error": cost.error,
        }
        for cost in costs
    ]


def _print_table(title: str, rows: list[dict[str, Any]]) -> None:
    rounded = [{name: _round(value) for name, value in row.items()} for row in rows]
    print(f"\n{title}\n\n{tabulate(rounded, headers='keys')}\n")


def _round(value: Any) -> Any:
    """Three significant digits, without the exponent that formatting would give to thousands."""
    return float(f"{value:.3g}") if isinstance(value, float) else value
