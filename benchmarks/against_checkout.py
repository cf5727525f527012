"""Every case's time here over its time in another checkout, such as the last release's.

    python benchmarks/against_checkout.py ../release [--only nswe] [--seconds 1]

Each checkout runs in a process of its own, and the two take short turns.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from dataclasses import asdict
from pathlib import Path

TURN_SECONDS = 0.04

WORKER = """
import json, statistics, sys, time
import torch
import rplpo_fast as rf
from cases import Case, Workload

usual = torch.get_num_threads()
for line in sys.stdin:
    order = json.loads(line)
    if "case" in order:
        given = {k: tuple(v) if isinstance(v, list) else v for k, v in order["case"].items()}
        torch.set_num_threads(given["threads"] or usual)
        workload, substeps = Workload(Case(**given), "cpu"), order["substeps"]
        if order["noisy"]:
            torch.manual_seed(0)
            workload.inputs[0].data += 0.1 * torch.randn_like(workload.inputs[0])
        if substeps == "its count":
            substeps = rf.Solver(*workload.problem).stable_substeps(workload.inputs[0])
        call = workload.fused(substeps=substeps)
    times, end = [], time.perf_counter() + order.get("seconds", 0)
    while len(times) < 2 or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    print(statistics.median(times[1:]), flush=True)
"""


def worker(checkout):
    paths = os.pathsep.join([str(checkout), str(checkout / "benchmarks")])
    process = subprocess.Popen(
        [sys.executable, "-c", WORKER],
        cwd=checkout,
        env=os.environ | {"PYTHONPATH": paths},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )

    def ask(**order):
        print(json.dumps(order), file=process.stdin, flush=True)
        return float(process.stdout.readline())

    return ask


def comparisons():
    """A name, a case, whether its start is noisy, and the substeps here and there."""
    from cases import Case
    from test_physics_speed import BASIN
    from test_sweep import CASES
    from test_user_speed import USER_CASES

    systems = ["nswe", "burgers", "wave", "nse", "lswe"]
    shapes = [(32, 32), (64, 64), (256, 256), (100, 61)]
    papers = [Case(system, shape) for system in systems for shape in shapes]
    others = [
        BASIN,
        Case("nswe", (32, 32), "rollout", steps=13),
        Case("nswe", (64, 64), boundary="wall"),
        Case("nse-incompressible", (32, 32)),
    ]
    for case in [*papers, *others, *USER_CASES, *CASES]:
        yield str(case), case, False, (case.substeps, case.substeps)
    for case in (Case(system, shape) for system in systems for shape in shapes[:2]):
        for noisy in (False, True):
            yield f"auto-{case}{'-noisy' * noisy}", case, noisy, ("auto", "its count")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--only", nargs="+", default=[""], help="parts of the cases' names")
    parser.add_argument("--seconds", type=float, default=1.0, help="for each case")
    options = parser.parse_args()
    workers = worker(Path(__file__).resolve().parents[1]), worker(options.checkout.resolve())
    for name, case, noisy, substeps in comparisons():
        if not any(part in name for part in options.only):
            continue
        for ask, own in zip(workers, substeps, strict=True):
            ask(case=asdict(case), noisy=noisy, substeps=own)
        turns, end = [], time.perf_counter() + options.seconds
        while not turns or time.perf_counter() < end:
            turns.append([ask(seconds=TURN_SECONDS * bool(options.seconds)) for ask in workers])
        here, there = (1e3 * statistics.median(times) for times in zip(*turns, strict=True))
        ratio = statistics.median(a / b for a, b in turns)
        print(f"{name:70} {here:8.3f} ms {there:8.3f} ms {ratio:5.2f}", flush=True)


if __name__ == "__main__":
    main()
