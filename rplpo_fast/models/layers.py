"""Cheaper equivalents of torch's circular convolution and dropout, for any number of axes."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

CONVOLUTIONS = {1: nn.Conv1d, 2: nn.Conv2d, 3: nn.Conv3d}


def channels_last(x: Tensor) -> Tensor:
    """Return (batch, channel, *shape) stored with channels adjacent, as convolutions prefer."""
    return x.movedim(1, -1).contiguous().movedim(-1, 1)


def to_whole_patches(shape: Sequence[int], sides: Sequence[int]) -> list[int]:
    """Return the padding, as `functional.pad` takes it, after which such patches tile a grid."""
    beyond = [-size % side for size, side in zip(shape, sides, strict=True)]
    return [cells for over in reversed(beyond) for cells in (0, over)]


def in_full_precision(layer: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Apply a last layer outside autocast: half-precision outputs would swamp a PDE residual."""
    if not torch.is_autocast_enabled(x.device.type):
        return layer(x)
    with torch.autocast(x.device.type, enabled=False):
        return layer(x.float())


class Convolution(nn.Module):
    """A convolution three cells wide that wraps round periodic axes and sees zeros past others."""

    def __init__(
        self, inputs: int, outputs: int, periodic: Sequence[bool], stride: int = 1
    ) -> None:
        super().__init__()
        self.wrapped = tuple(axis for axis, wraps in enumerate(periodic, start=2) if wraps)
        padding: Any = tuple(int(not wraps) for wraps in periodic)
        self.convolve = CONVOLUTIONS[len(periodic)](inputs, outputs, 3, stride, padding)

    def forward(self, x: Tensor) -> Tensor:
        return self.convolve(_Wrap.apply(x, self.wrapped) if self.wrapped else x)


class _Wrap(torch.autograd.Function):
    """Circular padding by one cell. Torch's own copies the whole gradient once for each side."""

    generate_vmap_rule = True

    @staticmethod
    def forward(x: Tensor, axes: tuple[int, ...]) -> Tensor:
        sizes = [size + 2 * (axis in axes) for axis, size in enumerate(x.shape)]
        padded = x.new_empty(sizes[0], *sizes[2:], sizes[1]).movedim(-1, 1)
        _interior(padded, axes).copy_(x)
        for axis in axes:
            padded.select(axis, 0).copy_(padded.select(axis, -2))
            padded.select(axis, -1).copy_(padded.select(axis, 1))
        return padded.detach()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, tuple[int, ...]], output: Tensor) -> None:
        ctx.axes = inputs[1]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        # In place: the gradient comes fresh from the convolution, the padding's only consumer.
        for axis in ctx.axes:
            gradient.select(axis, -2).add_(gradient.select(axis, 0))
            gradient.select(axis, 1).add_(gradient.select(axis, -1))
        return _interior(gradient, ctx.axes), None


def _interior(padded: Tensor, axes: tuple[int, ...]) -> Tensor:
    for axis in axes:
        padded = padded.narrow(axis, 1, padded.shape[axis] - 2)
    return padded


class Dropout(nn.Dropout):
    """Dropout that draws 16 random bits an element on the CPU, where torch's draws 64 or more."""

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and 0 < self.p < 1 and x.is_cpu):
            return functional.dropout(x, self.p, self.training)
        words = torch.empty(math.ceil(x.numel() / 4), dtype=torch.int64).random_(-(2**63), None)
        draws = words.view(torch.int16)[: x.numel()].view(x.movedim(1, -1).shape).movedim(-1, 1)
        kept = draws >= int(self.p * 2**16) - 2**15
        return (x * kept.view(torch.uint8)).mul_(1 / (1 - self.p))  # bytes convert faster
