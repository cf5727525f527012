"""What the patch encoder and the local FNO share: gated convolutions, and a state's usual size."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from rplpo_fast.models.layers import Convolution, Dropout

LEAST_SPREAD = 1e-6
NARROWEST = 24  # channels that a wider network's convolutions read, or a third of its width


class Anomaly(nn.Module):
    """A state's departure from the mean state, over each field's typical departure.

    A bed or a steady current can be most of a standardised field, and would hide what moves.
    """

    mean: Tensor
    spread: Tensor

    def __init__(self, fields: int, shape: Sequence[int]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(fields, *shape))
        self.register_buffer("spread", torch.ones(fields, *[1] * len(shape)))

    def fit(self, states: Tensor) -> None:
        """Take the mean and the spread of (batch, field, *shape) states."""
        self.mean.copy_(states.mean(0))
        variance = states.var(0, correction=0).flatten(1).mean(1)
        self.spread.copy_(variance.sqrt().clamp(min=LEAST_SPREAD).view_as(self.spread))

    def forward(self, states: Tensor) -> Tensor:
        return (states - self.mean) / self.spread


class GatedNetwork(nn.Module):
    """Gates and convolutions in turn, on (batch, *shape, width) with a learned position map.

    A gate multiplies two linear maps of its input, as the nonlinear terms of most equations do.
    One factor is bounded, so that an unusual input cannot grow without limit from block to block.
    """

    def __init__(
        self,
        shape: Sequence[int],
        periodic: Sequence[bool],
        width: int,
        blocks: int,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.position = nn.Parameter(torch.zeros(*shape, width))
        self.layers = nn.Sequential(Gate(width, dropout))
        for _ in range(blocks):
            self.layers.extend([Neighbours(width, periodic), Gate(width, dropout)])

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(x + self.position.to(x.dtype))


class Gate(nn.Module):
    """A product of two pointwise maps, added to its input."""

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.gate, self.value, self.out = (nn.Linear(width, width) for _ in range(3))
        self.dropout = Dropout(dropout) if dropout else nn.Identity()
        self.out.weight.data.mul_(0.5)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.out(self.dropout(self.gate(x).tanh() * self.value(x)))


class Neighbours(nn.Module):
    """A convolution added to its input."""

    def __init__(self, width: int, periodic: Sequence[bool]) -> None:
        super().__init__()
        read = min(width, max(NARROWEST, width // 3))
        self.narrow = nn.Linear(width, read) if read < width else nn.Identity()
        self.convolution = Convolution(read, width, periodic)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.convolution(self.narrow(x).movedim(-1, 1)).movedim(1, -1)
