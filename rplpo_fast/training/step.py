"""One step of the optimiser: eager, across processes, or replayed as a CUDA graph."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from rplpo_fast.training import processes
from rplpo_fast.training.muon import Muon
from rplpo_fast.training.replay import Replay
from rplpo_fast.training.settings import LoopSettings
from rplpo_fast.training.task import Losses, Stage, Task

RISE = 0.1  # the part of the one-cycle schedule over which the rate rises


def rate_factor(settings: LoopSettings, progress: float, epochs: int | None = None) -> float:
    """The learning rate over its peak, after the fraction `progress` of `epochs`, or of all."""
    if settings.schedule == "step":
        return 0.5 ** ((progress * (epochs or settings.epochs) + 1e-9) // settings.halve_every)
    if settings.schedule == "one-cycle":
        if progress < RISE:
            return 0.04 + 0.96 * progress / RISE
        progress = (progress - RISE) / (1 - RISE)
    return (1 + math.cos(math.pi * progress)) / 2


class Stepper:
    """Trains a task, which is already on its device, a batch at a time."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self.trainable = [weight for weight in task.parameters() if weight.requires_grad]
        self.device = self.trainable[0].device
        on_one_gpu = self.device.type == "cuda" and processes.count() == 1
        self.captures = on_one_gpu and task.settings.cuda_graph
        self.progress = torch.zeros((), device=self.device)
        self.optimizer = self._make_optimizer(task.settings)
        self.stage: Stage | None = None

    def _make_optimizer(self, settings: LoopSettings) -> torch.optim.Optimizer:
        groups = [group for group in self.task.parameter_groups() if group["params"]]
        for group in groups:
            group["peak"] = group.get("lr", settings.learning_rate)
            # A graph would freeze a number, but reads a tensor afresh on each replay.
            group["lr"] = torch.zeros((), device=self.device) if self.captures else 0.0
        kinds: dict[str, Any] = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW}
        kind = kinds.get(settings.optimizer) or partial(Muon, network=self.task)
        fused = all(weight.is_floating_point() for weight in self.trainable)
        return kind(
            groups, weight_decay=settings.weight_decay, fused=fused, capturable=self.captures
        )

    def moments(self) -> dict[int, Any]:
        """The optimiser's state."""
        return self.optimizer.state_dict()["state"]

    def load_moments(self, moments: dict[int, Any]) -> None:
        self.optimizer.load_state_dict({**self.optimizer.state_dict(), "state": moments})

    def begin(self, stage: Stage) -> None:
        """Start an epoch. Frozen weights get no gradient, so the optimiser passes them over."""
        self.task.train()
        if stage.frozen is not None:
            stage.frozen.eval()
        if self.stage is not None and self.stage.name == stage.name:
            return
        self.release()
        self.stage = stage
        if stage.frozen is not None:
            stage.frozen.requires_grad_(False)
        self.objective: nn.Module = self.task
        if processes.count() > 1:
            self.objective = DistributedDataParallel(
                self.objective, broadcast_buffers=False, find_unused_parameters=True
            )
        self.replay = Replay(self._step, self.device) if self.captures and not stage.waits else None

    def release(self) -> None:
        """Thaw what the stage froze, and free its gradients and its graph."""
        self.stage = self.replay = None
        self.optimizer.zero_grad()
        for weight in self.trainable:
            weight.requires_grad_(True)

    def __call__(self, batch: Tensor, progress: float = 0.0) -> Losses:
        """Take a step on the samples numbered `batch`. The next step may overwrite the result."""
        assert self.stage is not None, "call begin first"
        self.progress.fill_(progress)
        factor = (self.stage.rate or partial(rate_factor, self.task.settings))(progress)
        for group in self.optimizer.param_groups:
            if self.captures:
                group["lr"].fill_(group["peak"] * factor)
            else:
                group["lr"] = group["peak"] * factor
        if self.replay is not None and len(batch) == min(self.stage.batch_size, self.stage.samples):
            return self.replay(batch)
        return self._step(batch)

    def _step(self, batch: Tensor) -> Losses:
        index, weight = processes.share(batch)
        self.optimizer.zero_grad()
        losses = self.objective(self.stage, index, self.progress)
        (losses["loss"] * weight).backward()
        if self.task.settings.clip:
            nn.utils.clip_grad_norm_(self.trainable, self.task.settings.clip)
        self.optimizer.step()
        return {name: value.detach() * weight for name, value in losses.items()}
