"""Print the seconds and resident memory that a new process spends on its first loss and gradients.

Usage: python first_call.py SYSTEM SHAPE BATCH DEVICE fused|compiled
"""

import json
import re
import sys
from pathlib import Path

import torch
from cases import Case, Workload

from rplpo_fast.studies.timing import seconds_per_call


def resident_bytes(name):
    """A line of Linux's account of this process: VmRSS now, or VmHWM at the peak."""
    return 1024 * int(re.search(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def main(system, shape, batch, device, implementation):
    device = torch.device(device)
    workload = Workload(Case(system, tuple(map(int, shape.split("x"))), batch=int(batch)), device)
    torch.ones(1, device=device, requires_grad=True).sum().backward()  # torch's own start-up
    build = workload.fused if implementation == "fused" else lambda: workload.plain(compiled=True)
    Path("/proc/self/clear_refs").write_text("5")  # forget the peak so far
    held = resident_bytes("VmRSS")
    seconds = seconds_per_call(lambda: build()(), device)
    states = (resident_bytes("VmHWM") - held) / workload.inputs[0].nbytes
    print(json.dumps({"seconds": seconds, "states": states}))


if __name__ == "__main__":
    main(*sys.argv[1:])
