"""Fixtures that measure a figure beside its target, and the summary of a run.

A missed target is reported and does not fail: a busy machine must not look like a broken build.
"""

import json
import shlex
from dataclasses import asdict, dataclass
from itertools import product
from pathlib import Path

import pytest
import torch
from cases import OURS, interfaces, rivals
from tabulate import tabulate

from rplpo_fast.atomic import atomic_path
from rplpo_fast.studies.machine import default_device, describe_machine
from rplpo_fast.studies.timing import seconds_per_call, time_together

DEVICES = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
QUICK = {"test_loss_speed.py", "test_physics_speed.py", "test_resources.py", "test_cuda_speed.py"}
FIGURES = pytest.StashKey[list]()


@dataclass
class Figure:
    """One measured number, its target if it has one, and the timings that it is a ratio of."""

    case: str
    name: str
    value: float
    at_least: float | None = None
    at_most: float | None = None
    ours: dict | None = None
    peer: dict | None = None

    def row(self):
        """This figure's line in the summary."""
        target, met = "", None
        if self.at_least is not None:
            target, met = f"≥ {self.at_least:g}", self.value >= self.at_least
        if self.at_most is not None:
            target, met = f"≤ {self.at_most:g}", self.value <= self.at_most
        times = [timing and 1e3 * timing["median"] for timing in (self.ours, self.peer)]
        verdict = {None: "", True: "met", False: "MISSED"}[met]
        return [self.case, self.name, *times, self.value, target, verdict]


def pytest_addoption(parser):
    add = parser.getgroup("rplpo_fast").addoption
    add("--shapes", help="grids for the five systems' losses, such as 48x48,100x60")
    add("--compile-all", action="store_true", help="time torch.compile at every shape (slow)")
    add("--no-compile", action="store_true", help="leave torch.compile out")
    add("--sweep", action="store_true", help="add every file, and the sweeps (slow)")
    add("--monai", type=Path, help="the folder of the Monai valley's files; see docs/shocks.md")
    add("--seconds", type=float, default=1.0, help="least time to measure each case")
    add("--store", type=Path, help="write the figures, hardware and versions to this JSON file")


def pytest_ignore_collect(collection_path, config):
    """Scripts, which may need optional peers, and unless they are named, the slow files."""
    asked = config.option.sweep and collection_path.match("test_*.py")
    return not (asked or collection_path.name in QUICK) if collection_path.is_file() else None


def pytest_configure(config):
    config.stash[FIGURES] = []


@pytest.fixture
def only_on_request(pytestconfig):
    if not pytestconfig.option.sweep:
        pytest.skip("add --sweep")


@pytest.fixture(params=DEVICES)
def device(request):
    """Each device that this machine has."""
    return torch.device(request.param)


@pytest.fixture
def keep(request):
    """Add a figure to the summary, under the running case's name."""
    case = request.node.name.removeprefix("test_")
    return lambda *args, **kwargs: request.config.stash[FIGURES].append(
        Figure(case, *args, **kwargs)
    )


@pytest.fixture
def record(keep, benchmark):
    """`record(name, value, at_least= or at_most=)` reports a figure that is not a speed-up."""
    benchmark.disabled = True  # there is nothing for it to time, but it marks a benchmark
    benchmark(lambda: None)
    return keep


@pytest.fixture
def compare(keep, benchmark, device, pytestconfig):
    """`compare(ours, peers, targets)` times calls in turns and reports each peer's time over ours.

    `limits` names the peers that ours may be slower than, and by what factor. If `ours` is a dict
    of several ways to call, the targets are for its last.
    """

    def compare(ours, peers, targets=None, limits=None, seconds=None):
        ways = ours if isinstance(ours, dict) else {OURS: ours}
        timings = time_together(ways | peers, device, seconds or pytestconfig.option.seconds)
        for way, name in product(ways, peers):
            own, peer, through = timings[way], timings[name], f" through {way}" * (way != OURS)
            times = {"ours": asdict(own), "peer": asdict(peer)}
            if name in (limits or {}):
                keep(f"time over {name}", own.median / peer.median, at_most=limits[name], **times)
            else:
                target = (targets or {}).get(name) if way == [*ways][-1] else None
                keep(f"speed-up over {name}{through}", peer.median / own.median, target, **times)
        benchmark.pedantic(seconds_per_call, (ways[way], device), rounds=min(own.calls, 50) // 2)

    return compare


@pytest.fixture
def race(compare, device, pytestconfig):
    """`race(case, cpu=, cuda=)` compares a `Case` with its peers, given each device's targets."""

    def race(case, compiled=True, **targets):
        with case.using_threads():
            fused, peers = rivals(case, device, compiled and not pytestconfig.option.no_compile)
            compare(interfaces(case, device, fused), peers, targets.get(device.type))

    return race


def pytest_benchmark_update_machine_info(machine_info):
    machine_info["rplpo_fast"] = describe_machine(default_device())


@pytest.hookimpl(wrapper=True)
def pytest_terminal_summary(terminalreporter, config):
    yield  # after pytest-benchmark's own table
    figures = config.stash[FIGURES]
    if not figures:
        return
    machine = describe_machine(default_device())
    headers = ["case", "figure", "ours (ms)", "peer (ms)", "value", "target", ""]
    terminalreporter.section("targets")
    terminalreporter.line(", ".join(f"{name}: {value}" for name, value in machine.items()))
    rows = [figure.row() for figure in figures]
    terminalreporter.line(tabulate(rows, headers, floatfmt=("", "", ".3f", ".3f", ".2f")))
    if config.option.store:
        _store(config, machine, figures)


def _store(config, machine, figures):
    report = {
        "command": shlex.join(["pytest", *config.invocation_params.args]),
        "machine": machine,
        "figures": [
            {name: value for name, value in asdict(figure).items() if value is not None}
            for figure in figures
        ],
    }
    with atomic_path(config.option.store) as draft:
        draft.write_text(json.dumps(report, indent=1) + "\n")
