"""What the fused loss, or training, costs beside plain PyTorch."""

import logging
import math
from dataclasses import asdict
from pathlib import Path
from typing import Any

from tqdm import tqdm

from rplpo_fast.data.outputs import write_json
from rplpo_fast.studies.loss_cost import FUSED, Cost, measure_loss
from rplpo_fast.studies.machine import describe_machine
from rplpo_fast.studies.profile_plot import plot_costs
from rplpo_fast.studies.settings import Profile
from rplpo_fast.studies.workloads import SYSTEMS
from rplpo_fast.training.processes import choose_device

notes = logging.getLogger(__name__)

DEFAULT_SIZES = {"loss": (32, 48, 64, 128, 256), "training": (32, 48, 64)}
MAX_CELLS = 2**26  # over a whole batch: plain PyTorch needs tens of gigabytes there


def profile(**keywords: Any) -> tuple[dict[str, list[Any]], list[Path]]:
    """`rplpo-fast profile`. Returns the tables by title, and the files that were written."""
    options = Profile.create(**keywords)
    if options.system not in SYSTEMS:
        raise ValueError(f"unknown system {options.system!r}; choose from {', '.join(SYSTEMS)}")
    device, sizes = choose_device(options.device), options.sizes or DEFAULT_SIZES[options.tables]
    shapes = [_parse_shape(str(size), options.batch) for size in sizes]
    machine = describe_machine(device)
    notes.info(", ".join(f"{name}: {value}" for name, value in machine.items()))
    report: dict[str, Any] = {"machine": machine, "device": device.type}
    if options.tables == "training":
        from rplpo_fast.studies.training_tables import tables  # the models are slow to import

        if any(width != height for width, height in shapes):
            raise ValueError("the training tables take square grids: give --sizes such as 32 48")
        report["tables"] = tables([width for width, _ in shapes], device)
        write_json(options.json, report)
        return report["tables"], [options.json]
    shown = tqdm(shapes, unit="grid", leave=False, disable=None)
    costs = [cost for shape in shown for cost in measure_loss(shape, options, device)]
    report |= {name: getattr(options, name) for name in ("system", "batch", "dtype", "backend")}
    write_json(options.json, report | {"costs": [asdict(cost) for cost in costs]})
    title = f"{options.system} loss and both gradients: batch {options.batch}, {options.dtype}"
    plot_costs(costs, f"{title}, {device}", options.plot)
    key = "A state is one batch of inputs. Errors are relative to plain PyTorch in float64."
    return {f"{title}, {device}\n{key}": _rows(costs)}, [options.plot, options.json]


def _parse_shape(size: str, batch: int) -> tuple[int, ...]:
    sides = size.split("x")
    if len(sides) > 2 or not all(side.isdecimal() for side in sides):
        raise ValueError(f"a size is a number of cells such as 64 or 100x60, got {size!r}")
    shape = (int(sides[0]), int(sides[-1]))
    if batch * math.prod(shape) > MAX_CELLS:
        raise ValueError(f"{batch} samples of {size} pass {MAX_CELLS:,} cells; lower --batch")
    return shape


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
