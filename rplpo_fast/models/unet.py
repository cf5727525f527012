"""The U-Net encoder: from a history of sensor readings to the full state."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from rplpo_fast.models.arguments import check_positive, periodic_axes
from rplpo_fast.models.interpolation import Interpolation
from rplpo_fast.models.layers import (
    CONVOLUTIONS,
    Convolution,
    Dropout,
    channels_last,
    in_full_precision,
)

GROUPS = 4


class UNetEncoder(nn.Module):
    """Learned upsampling of the readings, corrected by a U-Net.

    Maps standardised readings (batch, history, field, sensor) to the state at the history's last
    frame, (batch, field, *shape). Fill gaps first: the readings must not hold NaN.

    Args:
        fields, history, shape: the sizes above; `shape` has one to three axes.
        cells: the sensors' indices, (sensor, axis), in any layout. Fractions lie between points.
        periodic: for all axes, or for each.
        channels, multipliers: each multiplier is a level, half as fine as the one before and that
            many times `channels` wide.
        blocks: residual blocks in a level on the way down. The way up has one more.
        dropout: the part that each block drops in training.

    Examples:
        >>> import torch
        >>> from rplpo_fast.models import UNetEncoder
        >>> cells = torch.tensor([[2, 3], [9, 12], [14, 5]])
        >>> UNetEncoder(3, 4, (16, 16), cells)(torch.randn(8, 4, 3, 3)).shape
        torch.Size([8, 3, 16, 16])
    """

    def __init__(
        self,
        fields: int,
        history: int,
        shape: Sequence[int],
        cells: Tensor,
        *,
        periodic: bool | Sequence[bool] = True,
        channels: int = 32,
        multipliers: Sequence[int] = (1, 2, 2, 2),
        blocks: int = 2,
        dropout: float = 0.1,
    ) -> None:
        super().__init__()
        check_positive(fields=fields, history=history, channels=channels, blocks=blocks)
        check_positive(multipliers=min(multipliers, default=0))
        periodic = periodic_axes(shape, periodic)
        widths = [channels * multiplier for multiplier in multipliers]
        self.fields, self.history = fields, history
        self.interpolation = Interpolation(shape, cells, periodic, learned=True)
        self.stem = Convolution(history * fields, channels, periodic)
        # Convolutions alone cannot tell where the sensors, or a fixed bottom's features, lie.
        self.position = nn.Parameter(torch.zeros(*shape, channels))
        self.refine = ResidualBlock(channels, channels, periodic, dropout)
        self.levels = Level(channels, widths, blocks, periodic, dropout)
        self.activation = _norm_and_swish(widths[0])
        self.correction = Convolution(widths[0], fields, periodic)
        with torch.no_grad():  # start close to the interpolation
            for parameter in self.correction.parameters():
                parameter.mul_(0.1)

    def forward(self, readings: Tensor) -> Tensor:
        interpolated = self.interpolation.of_history(readings, self.history, self.fields)
        x = self.stem(channels_last(interpolated)) + self.position.movedim(-1, 0)
        x = self.activation(self.levels(self.refine(x)))
        return (interpolated[:, : self.fields] + in_full_precision(self.correction, x)).contiguous()


class Level(nn.Module):
    """One resolution of the U-Net, `widths[0]` wide, with all the coarser ones inside it."""

    def __init__(
        self,
        inputs: int,
        widths: Sequence[int],
        blocks: int,
        periodic: Sequence[bool],
        dropout: float,
    ) -> None:
        super().__init__()
        width, *coarser = widths

        def block(channels: int) -> ResidualBlock:
            return ResidualBlock(channels, width, periodic, dropout)

        skips = [inputs] + [width] * blocks
        self.down = nn.ModuleList(block(channels) for channels in skips[:-1])
        if coarser:
            self.inner = nn.Sequential(
                Convolution(width, width, periodic, stride=2),
                Level(width, coarser, blocks, periodic, dropout),
                Convolution(coarser[0], coarser[0], periodic),
            )
        else:
            self.inner = nn.Sequential(block(width), Attention(width), block(width))
        from_below = [coarser[0] if coarser else width] + [width] * blocks
        self.up = nn.ModuleList(
            block(below + skip) for below, skip in zip(from_below, reversed(skips), strict=True)
        )

    def forward(self, x: Tensor) -> Tensor:
        skips = [x]
        for block in self.down:
            skips.append(block(skips[-1]))
        x = functional.interpolate(self.inner(skips[-1]), size=x.shape[2:])
        for block in self.up:
            x = block(torch.cat([x, skips.pop()], dim=1))
        return x


class ResidualBlock(nn.Module):
    """Two normalised convolutions added to their input."""

    def __init__(self, inputs: int, outputs: int, periodic: Sequence[bool], dropout: float) -> None:
        super().__init__()
        self.branch = nn.Sequential(
            *_norm_and_swish(inputs),
            Convolution(inputs, outputs, periodic),
            *_norm_and_swish(outputs),
            Dropout(dropout),
            Convolution(outputs, outputs, periodic),
        )
        pointwise = CONVOLUTIONS[len(periodic)]
        self.shortcut = nn.Identity() if inputs == outputs else pointwise(inputs, outputs, 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.branch(x) + self.shortcut(x)


class Attention(nn.Module):
    """One head of self-attention over all cells, added to its input."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.norm = _group_norm(channels)
        self.attend = nn.MultiheadAttention(channels, num_heads=1, batch_first=True)

    def forward(self, x: Tensor) -> Tensor:
        tokens = self.norm(x).flatten(2).mT
        attended, _ = self.attend(tokens, tokens, tokens, need_weights=False)
        return x + attended.mT.unflatten(2, x.shape[2:])


def _group_norm(channels: int) -> nn.GroupNorm:
    return nn.GroupNorm(math.gcd(GROUPS, channels), channels)


def _norm_and_swish(channels: int) -> nn.Sequential:
    return nn.Sequential(_group_norm(channels), nn.SiLU())
