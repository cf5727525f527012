"""Muon: momentum whose singular values are all brought near 1, so every direction learns alike."""

import math
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn

from rplpo_fast.training.precision import has_bfloat16

MOMENTUM = 0.9
QUINTIC, ITERATIONS = (3.4445, -4.775, 2.0315), 5  # of Newton-Schulz, from Jordan et al. (2024)
ADAM_SIZE = 0.2  # the usual root mean square of Adam's update, so that one rate suits both
LAYERS = nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d


class Muon(torch.optim.AdamW):
    """Muon for the weights of a network's linear and convolutional layers, and AdamW for the rest.

    Torch's own takes no convolutions, and works on one matrix at a time.
    """

    def __init__(self, groups: Any, network: nn.Module, **options: Any) -> None:
        super().__init__(groups, betas=(MOMENTUM, 0.99), **options)
        self.matrices = {part.weight for part in network.modules() if isinstance(part, LAYERS)}

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            alike = defaultdict(list)
            for weight in group["params"]:
                if weight in self.matrices and weight.grad is not None:
                    alike[weight.shape].append(weight)
            for weights in alike.values():
                self._move(weights, group["lr"], group["weight_decay"])
        super().step()

    def _move(self, weights: list[Tensor], rate: Any, decay: float) -> None:
        ahead = torch.stack([self._take_gradient(weight).flatten(1) for weight in weights])
        moves = orthogonalised(ahead) * (rate * ADAM_SIZE * math.sqrt(max(ahead.shape[1:])))
        for weight, move in zip(weights, moves, strict=True):
            weight.mul_(1 - rate * decay).sub_(move.view(weight.shape))

    def _take_gradient(self, weight: Any) -> Tensor:
        """Nesterov's momentum. AdamW then passes the weight over, as it has no gradient."""
        gradient, weight.grad = weight.grad, None
        if not (state := self.state[weight]):  # AdamW loads no state without a step
            state.update(step=torch.zeros(()), momentum=torch.zeros_like(weight))
        return gradient.lerp(state["momentum"].lerp_(gradient, 1 - MOMENTUM), MOMENTUM)


def orthogonalised(matrices: Tensor) -> Tensor:
    """(batch, row, column) with the same singular vectors, and singular values from 0.7 to 1.2."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalised(matrices.mT).mT.contiguous()
    x = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-20)
    if x.dtype == torch.float32 and has_bfloat16(x.device):
        x = x.bfloat16()
    first, third, fifth = QUINTIC
    for _ in range(ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(
            x, torch.baddbmm(gram, gram, gram, beta=third, alpha=fifth), x, beta=first
        )
    return x.to(matrices.dtype)
