"""What a method gives to the training loop."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from rplpo_fast.data.stored_model import TrainedModel
from rplpo_fast.training.settings import Settings


@dataclass(frozen=True)
class Stage:
    """One kind of epoch.

    `losses(index, progress)` gets the numbers of a batch's samples, and the fraction of training
    that is done as a 0-d tensor. It returns means over those samples, of which "loss" is minimised.
    It is captured in a CUDA graph, so it must not read a tensor's value on the host.
    """

    name: str
    samples: int
    batch_size: int
    losses: Callable[[Tensor, Tensor], dict[str, Tensor]]
    frozen: nn.Module | None = None


class Task(nn.Module):
    """A model with its data and its losses. Data are buffers, so they follow it to the device."""

    Model: ClassVar[Any]
    Settings: ClassVar[Any] = Settings

    def __init__(self, model: TrainedModel, settings: Any) -> None:
        super().__init__()
        self.model: Any = model
        self.settings = settings

    def stage(self, epoch: int) -> Stage:
        """What epoch number `epoch`, counted from 0, trains."""
        raise NotImplementedError

    def validate(self) -> dict[str, float]:
        """Errors on held-out data. The first selects the best epoch; without any, the last."""
        return {}

    def parameter_groups(self) -> list[dict[str, Any]]:
        """The optimiser's groups. A group's "lr" is the peak of its schedule."""
        return [{"params": list(self.parameters())}]

    def fingerprint(self) -> list[float]:
        """Numbers that change with the data, so that a run is not resumed on other data."""
        return [summary(data) for data in self.buffers(recurse=False)]


def summary(data: Tensor) -> float:
    """A checksum of sorts that survives another machine's rounding."""
    values = data.detach().flatten()[:: 1 + data.numel() // 100_003].double().cpu().nan_to_num()
    return float(values @ torch.arange(len(values), dtype=torch.float64).cos())


@contextmanager
def seeded(*keys: int, device: torch.device | None = None) -> Iterator[None]:
    """Seed torch's global generators from `keys`, and give the caller's state back afterwards."""
    seed = int(np.random.SeedSequence(keys).generate_state(1)[0])
    gpus = [device] if device is not None and device.type == "cuda" else []
    with torch.random.fork_rng(devices=gpus, device_type="cuda"):
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            torch.cuda.default_generators[gpu.index].manual_seed(seed)
        yield
