"""The processes that torchrun starts, and the device that each one uses."""

import atexit
import os
from typing import Any

import torch
from torch import Tensor, distributed


def choose_device(name: str | torch.device) -> torch.device:
    """The named device. A GPU without a number is the one that torchrun gave this process."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(name)
        if device.type != "cuda":
            torch.zeros((), device=device).item()
            return device
    except (RuntimeError, AssertionError) as error:
        raise ValueError(
            f"torch cannot use the device {name!r}; use cpu, cuda, cuda:N or auto"
        ) from error
    index = int(os.environ.get("LOCAL_RANK", 0)) if device.index is None else device.index
    if index >= torch.cuda.device_count():
        raise ValueError(
            f"there is no device cuda:{index}, as torch sees {torch.cuda.device_count()} GPUs; "
            "use the device cpu"
        )
    return torch.device("cuda", index)


def join(device: torch.device) -> None:
    """Under torchrun, join the other processes."""
    if int(os.environ.get("WORLD_SIZE", 1)) > 1 and not distributed.is_initialized():
        if device.type == "cuda":
            torch.cuda.set_device(device)
        distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
        atexit.register(distributed.destroy_process_group)


def count() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def rank() -> int:
    return distributed.get_rank() if distributed.is_initialized() else 0


def share(batch: Tensor) -> tuple[Tensor, float]:
    """This process's part of a batch, and the weight that makes the parts' mean the batch's.

    A process that is left without samples must still take part, so it takes one at no weight.
    """
    part = batch[rank() :: count()]
    return (part if len(part) else batch[:1]), len(part) * count() / len(batch)


def mean(values: Tensor) -> Tensor:
    """`values` averaged over the processes."""
    if count() > 1:
        distributed.all_reduce(values)
    return values / count()


def from_first(value: Any) -> Any:
    """The first process's `value`, which spares the others a shared file system."""
    values = [value]
    if count() > 1:
        distributed.broadcast_object_list(values)
    return values[0]
