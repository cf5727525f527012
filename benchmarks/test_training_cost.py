"""The paper's Tables 6 and 10, and the FNO, each beside plain PyTorch."""

from dataclasses import asdict

import pytest

from rplpo_fast.studies.training_cost import measure_fno, measure_methods, measure_steps

pytestmark = pytest.mark.parametrize("size", [32, 48, 64])


def record_all(record, comparisons, speed_ups, memory=None):
    """Report each comparison's speed-up and memory, with the targets that some have."""
    for name, measured in comparisons.items():
        times = {"ours": asdict(measured.seconds), "peer": asdict(measured.plain_seconds)}
        record(f"{name}: speed-up", measured.speed_up, at_least=speed_ups.get(name), **times)
        record(f"{name}: peak MiB", measured.peak / 2**20)
        record(
            f"{name}: memory over plain", measured.memory_ratio, at_most=(memory or {}).get(name)
        )


def test_table_6(record, device, size):
    measured = measure_methods(size, device)
    speed_up = 4 if device.type == "cuda" else 2
    record_all(record, measured, {"RPLPO training": speed_up}, {"RPLPO training": 0.65})
    rplpo, fno_star = (measured[f"{name} training"].seconds.median for name in ("RPLPO", "FNO*"))
    record("RPLPO's training time over FNO*'s", rplpo / fno_star, at_most=1.2)


def test_table_10(record, device, size):
    record_all(record, measure_steps(size, device), {"solver": 20 if device.type == "cuda" else 30})


def test_fno(record, device, size):
    targets = {"unpadded": 1.5, "padded by 9": 1.5 if device.type == "cuda" else 3}
    record_all(record, measure_fno(size, device), targets)
