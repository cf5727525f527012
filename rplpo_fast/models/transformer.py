"""The Transformer encoder, which also reads sensor layouts that it was not trained on."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from rplpo_fast.models.arguments import check_positive, periodic_axes
from rplpo_fast.models.interpolation import Interpolation
from rplpo_fast.models.layers import CONVOLUTIONS, in_full_precision, to_whole_patches

TRANSPOSED_CONVOLUTIONS = {1: nn.ConvTranspose1d, 2: nn.ConvTranspose2d, 3: nn.ConvTranspose3d}


class TransformerEncoder(nn.Module):
    """A fixed interpolation of the readings, corrected by a vision Transformer.

    Maps standardised readings (batch, history, field, sensor) to the state at the history's last
    frame, (batch, field, *shape). No parameter belongs to a sensor, so a call may name other
    `cells` than those it was built with.

    Args:
        fields, history, shape, cells, periodic, dropout: as for `UNetEncoder`.
        width, layers, heads: the Transformer's. `width` must be a multiple of `heads`.
        patch: a token is a block of the grid so many cells wide.

    Examples:
        >>> import torch
        >>> from rplpo_fast.models import TransformerEncoder
        >>> cells = torch.tensor([[2, 3], [9, 12], [14, 5]])
        >>> encoder = TransformerEncoder(3, 4, (16, 16), cells)
        >>> encoder(torch.randn(8, 4, 3, 2), cells[:2]).shape  # with one sensor gone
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
        width: int = 128,
        layers: int = 4,
        heads: int = 4,
        patch: int = 4,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        check_positive(
            fields=fields, history=history, width=width, layers=layers, heads=heads, patch=patch
        )
        if width % heads:
            raise ValueError(f"width ({width}) must be a multiple of heads ({heads})")
        self.fields, self.history, self.shape = fields, history, tuple(shape)
        self.periodic = periodic_axes(shape, periodic)
        self.overhang = to_whole_patches(shape, [patch] * len(shape))
        self.interpolation = Interpolation(shape, cells, self.periodic, learned=False)
        self.embed = CONVOLUTIONS[len(shape)](history * fields, width, patch, stride=patch)
        tokens = math.prod(math.ceil(size / patch) for size in shape)
        self.position = nn.Parameter(0.02 * torch.randn(tokens, width))
        blocks = (
            nn.TransformerEncoderLayer(
                width, heads, 4 * width, dropout, "gelu", batch_first=True, norm_first=True
            )
            for _ in range(layers)
        )
        self.blocks = nn.Sequential(*blocks, nn.LayerNorm(width))
        self.correction = TRANSPOSED_CONVOLUTIONS[len(shape)](width, fields, patch, stride=patch)
        nn.init.normal_(self.correction.weight, std=0.05 / math.sqrt(width))

    def forward(self, readings: Tensor, cells: Tensor | None = None) -> Tensor:
        interpolation = self.interpolation
        if cells is not None:
            interpolation = Interpolation(self.shape, cells, self.periodic, learned=False)
            interpolation.to(self.position)
        interpolated = interpolation.of_history(readings, self.history, self.fields)
        patches = self.embed(functional.pad(interpolated, self.overhang))
        tokens = self.blocks(patches.flatten(2).mT + self.position)
        correction = in_full_precision(self.correction, tokens.mT.unflatten(2, patches.shape[2:]))
        on_grid = correction[(slice(None), slice(None), *map(slice, self.shape))]
        return (interpolated[:, : self.fields] + on_grid).contiguous()
