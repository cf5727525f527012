"""Random streams that depend on nothing but their keys."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


def seed_of(*keys: int) -> int:
    return int(np.random.SeedSequence(keys).generate_state(1)[0])


@contextmanager
def seeded(*keys: int, device: torch.device | None = None) -> Iterator[None]:
    """Seed torch's global generators from `keys`, and give the caller's state back afterwards."""
    gpus = [device] if device is not None and device.type == "cuda" else []
    with torch.random.fork_rng(devices=gpus, device_type="cuda"):
        torch.default_generator.manual_seed(seed_of(*keys))
        for gpu in gpus:
            torch.cuda.default_generators[gpu.index].manual_seed(seed_of(*keys))
        yield
