"""Telling whether a checkpoint belongs to the problem that is to go on from it."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from rplpo_fast.data.description import describe_solver, rebuild_solver, solver_changes
from rplpo_fast.training.task import Task

MAY_CHANGE = ("epochs", "device", "cuda_graph")
REMEDIES = ("learning_rate", "clip")  # may change too, after a run has diverged
BLOCKS = 64
ROUNDING = 1e-5  # of an array's size: another machine may have made the same data


def sketches(task: Task) -> dict[str, Tensor]:
    """For each array of data: its shape, weighted sums of all its values, and last its norm."""

    def sketch(values: Tensor) -> Tensor:
        blocks = values.detach().cpu().flatten().tensor_split(BLOCKS)
        weights = 2 + torch.arange(len(blocks[0]), dtype=torch.float64).cos()
        sums = [block.double().nan_to_num(math.pi) @ weights[: len(block)] for block in blocks]
        norm = math.hypot(*(block.double().nan_to_num().norm() for block in blocks))
        return torch.tensor([*values.shape, *sums, norm], dtype=torch.float64)

    return {name: sketch(values) for name, values in task.data.as_given().items()}


def differences(task: Task, checkpoint: dict[str, Any], diverged: bool) -> Iterator[str]:
    """What the checkpoint was trained with that the task does not have."""
    free = MAY_CHANGE + REMEDIES if diverged else MAY_CHANGE
    # A setting that is newer than the run had its default there, in the method as published.
    then = (
        dataclasses.asdict(task.settings.create(**task.settings.PUBLISHED)) | checkpoint["settings"]
    )
    for name, value in task.model.plain_settings().items():
        if name not in free and then[name] != value:
            yield f"{name} = {then[name]!r}, not {value!r}"
    yield from _other_system(checkpoint["description"], task)
    if "sketches" not in checkpoint:
        yield from _other_fingerprint(checkpoint["fingerprint"], task)
        return
    old, new = checkpoint["sketches"], sketches(task)
    for name in old | new:
        if name not in old.keys() & new.keys() or not _close(old[name], new[name], old[name][-1]):
            yield f"other data ({name})"


def _other_system(description: dict[str, Any], task: Task) -> Iterator[str]:
    then, now = rebuild_solver(description["solver"]), task.model.solver
    for name, old, new in solver_changes(then, now):
        yield f"{name} = {old!r}, not {new!r}"
    before, current = describe_solver(then)["tensors"], describe_solver(now)
    for name, new in current["tensors"].items():
        old = before.get(name, torch.full((), math.inf))
        size = math.inf if name in current["learned"] else old.abs().max()
        if name not in before or not _close(old, new, 0 if name.endswith(" times") else size):
            yield f"another {name}"
    if "sensors" in description:
        old, new = description["sensors"]["positions"], task.model.sensors.positions
        if not _close(old, new, min(now.grid.spacing)):
            yield "other sensors"


def _close(old: Tensor, new: Tensor, size: float | Tensor) -> bool:
    return old.shape == new.shape and not ((old - new).abs() > ROUNDING * size).any()


def _other_fingerprint(numbers: list[float], task: Task) -> Iterator[str]:
    """Checkpoints up to release 0.2.0 hold one number for each array, from a sample of it."""
    arrays = [item for item in task.data.named_buffers() if not item[0].endswith("times")]
    for (name, data), old in zip(arrays, numbers, strict=False):
        values = data.flatten()[:: 1 + data.numel() // 100_003].double().cpu().nan_to_num()
        new = float(values @ torch.arange(len(values), dtype=torch.float64).cos())
        if not math.isclose(old, new, rel_tol=1e-3, abs_tol=1e-2):
            yield f"other data ({name})"
