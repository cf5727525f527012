"""Peak memory of a call, as torch's allocator sees it."""

import os
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate

import torch

from rplpo_fast.studies.timing import Call


def peak_memory(call: Call, device: torch.device) -> int:
    """The most bytes that `call` held at once, beyond those held before it."""
    return _peak_on_cuda(call, device) if device.type == "cuda" else _peak_on_cpu(call)


def peak_memory_with_scratch(call: Call, device: torch.device) -> int:
    """The same in a new thread, so that the scratch which a thread keeps between calls counts."""
    peak_memory(lambda: None, device)  # the profiler complains if another thread starts it first
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(peak_memory, call, device).result()


def _peak_on_cuda(call: Call, device: torch.device) -> int:
    """What is asked for, as on the CPU. Rounded blocks would depend on what the cache holds."""
    # Autograd's thread holds the last call's gradients for a moment. This queues behind that.
    torch.ones((), device=device, requires_grad=True).neg().backward()
    torch.cuda.reset_peak_memory_stats(device)
    held = torch.cuda.memory_stats(device).get("requested_bytes.all.current", 0)
    call()
    return torch.cuda.memory_stats(device).get("requested_bytes.all.peak", 0) - held


def _peak_on_cpu(call: Call) -> int:
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or the profiler announces itself on stderr
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        call()
    assert profile.kineto_results is not None
    events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    return max(accumulate((event.nbytes() for event in events), initial=0))
