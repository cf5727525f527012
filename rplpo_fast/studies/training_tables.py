"""The RPLPO paper's Tables 6 and 10 as `rplpo-fast profile` prints them."""

from collections.abc import Mapping, Sequence

import torch

from rplpo_fast.studies.training_cost import (
    PAIRS,
    Comparison,
    measure_fno,
    measure_methods,
    measure_steps,
)

SIZES = range(8, 129)  # plain RPLPO needs 12 GB at the top

# The paper's seconds and MiB on a V100, at 32², 48² and 64²; printed as context only.
PAPER_SIZES = (32, 48, 64)
PAPER = {
    "inference": ((0.0764, 3479), (0.1398, 3955), (0.2374, 5445)),
    "FNO* training": ((0.4555, 4311), (1.5786, 5731), (2.8061, 8457)),
    "RPLPO training": ((0.8007, 4383), (2.5895, 5851), (3.8649, 8615)),
    "transition": ((0.0030, None), (0.0032, None), (0.0032, None)),
    "solver": ((0.0159, None), (0.0168, None), (0.0175, None)),
}

Row = dict[str, str | float | None]


def tables(sizes: Sequence[int], device: torch.device) -> dict[str, list[Row]]:
    """Measure everything on each square grid, and return the tables by title."""
    if not all(size in SIZES for size in sizes):
        raise ValueError(f"the training tables take sizes from {SIZES[0]} to {SIZES[-1]}")
    measures = {
        f"Table 6: {PAIRS} pairs. FNO* and RPLPO infer alike": measure_methods,
        f"Table 10: one step of {PAIRS} states": measure_steps,
        f"The FNO, forward and backward on {PAIRS} states": measure_fno,
    }
    return {
        title: [row for size in sizes for row in _rows(size, measure(size, device))]
        for title, measure in measures.items()
    }


def _rows(size: int, comparisons: Mapping[str, Comparison]) -> list[Row]:
    rows = []
    for name, comparison in comparisons.items():
        row: Row = {
            "grid": f"{size}²",
            "work": name,
            "ms": 1e3 * comparison.seconds.median,
            "plain ms": 1e3 * comparison.plain_seconds.median,
            "speed-up": comparison.speed_up,
            "MiB": comparison.peak / 2**20,
            "plain MiB": comparison.plain_peak / 2**20,
            "memory ratio": comparison.memory_ratio,
        }
        if name in PAPER and size in PAPER_SIZES:
            seconds, mebibytes = PAPER[name][PAPER_SIZES.index(size)]
            row["context: paper's V100"] = f"{1e3 * seconds:g} ms" + (
                f", {mebibytes} MiB" if mebibytes else ""
            )
        rows.append(row)
    return rows
