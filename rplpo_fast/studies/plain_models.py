"""The networks and their PDE loss as plain PyTorch would have them, to measure against.

Each is built from one of ours and computes the same function with the same weights.
"""

import copy

import torch
from torch import Tensor, nn
from torch.nn import functional

from rplpo_fast.models import FNO, UNetEncoder
from rplpo_fast.models.fno import FourierLayer
from rplpo_fast.models.layers import Convolution, Dropout
from rplpo_fast.nn.loss import PDELoss
from rplpo_fast.studies.plain import PlainLoss


class PlainFNO(nn.Module):
    """A 2-D FNO as usually written: channels first, with `rfft2` and complex weights."""

    position: Tensor

    def __init__(self, fno: FNO) -> None:
        super().__init__()
        fno = copy.deepcopy(fno)
        self.lift, self.hidden, self.project = fno.lift, fno.hidden, fno.project
        self.padding = fno.padding
        self.register_buffer("position", fno.position)
        layers = (layer for layer in fno.layers if isinstance(layer, FourierLayer))
        self.layers = nn.ModuleList(map(PlainFourierLayer, layers))

    def forward(self, x: Tensor) -> Tensor:
        batch, _, nx, ny = x.shape
        x = torch.cat([x.movedim(1, -1), self.position.expand(batch, -1, -1, -1)], dim=-1)
        # As (batch, channel, y, x), because `rfft2` halves the last axis and our FNO the first.
        x = self.lift(x).permute(0, 3, 2, 1).contiguous()
        if any(self.padding):
            x = functional.pad(x, [0, self.padding[0], 0, self.padding[1]])
        for index, layer in enumerate(self.layers):
            x = layer(functional.gelu(x) if index else x)
        x = x[..., :ny, :nx].permute(0, 3, 2, 1).contiguous()
        return self.project(functional.gelu(self.hidden(x))).movedim(-1, 1)


class PlainFourierLayer(nn.Module):
    """One Fourier layer on (batch, channel, y, x)."""

    def __init__(self, layer: FourierLayer) -> None:
        super().__init__()
        width = layer.pointwise.in_features
        self.pointwise = nn.Conv2d(width, width, 1)
        self.pointwise.weight = nn.Parameter(layer.pointwise.weight.detach()[..., None, None])
        self.pointwise.bias = layer.pointwise.bias
        weight = torch.stack([layer.real, layer.imaginary], dim=-1).detach()  # for fused Adam
        weight = weight.unflatten(0, layer.spectrum.counts).transpose(0, 1)
        self.weight = nn.Parameter(weight.contiguous())  # mode first: `einsum` need not copy it

    def forward(self, x: Tensor) -> Tensor:
        rows, columns = self.weight.shape[:2]
        sizes = [(rows + 1) // 2, x.shape[2] - rows, rows // 2]
        low, unused, high = torch.fft.rfft2(x)[..., :columns].split(sizes, dim=2)
        weight = torch.view_as_complex(self.weight)
        mixed = torch.einsum("biyx,yxio->boyx", torch.cat([low, high], dim=2), weight)
        low, high = mixed.split(sizes[::2], dim=2)
        spectrum = torch.cat([low, torch.zeros_like(unused), high], dim=2)
        return torch.fft.irfft2(spectrum, s=x.shape[2:]) + self.pointwise(x)


def plain_unet(encoder: UNetEncoder) -> UNetEncoder:
    """Return a copy of a periodic U-Net with torch's own circular padding and dropout."""
    plain = copy.deepcopy(encoder)
    for name, module in list(plain.named_modules()):
        if isinstance(module, Dropout):
            plain.set_submodule(name, nn.Dropout(module.p))
        elif isinstance(module, Convolution):
            ours = module.convolve
            circular = nn.Conv2d(
                ours.in_channels, ours.out_channels, 3, ours.stride[0], 1, padding_mode="circular"
            )
            circular.weight, circular.bias = ours.weight, ours.bias
            plain.set_submodule(name, circular)
    return plain


class PlainStandardisedLoss(nn.Module):
    """A `PDELoss` on standardised 2-D states, by `torch.roll`. Build it on its final device."""

    def __init__(self, loss: PDELoss, mean: Tensor, std: Tensor, scale: Tensor) -> None:
        super().__init__()
        self.loss = PlainLoss(loss.equation, loss.grid, loss.dt, int(loss.substeps), scale=scale)
        self.equation = loss.equation
        self.mean, self.std = mean[:, None, None], std[:, None, None]

    def forward(self, before: Tensor, after: Tensor) -> Tensor:
        return self.loss(before * self.std + self.mean, after * self.std + self.mean)

    def trajectory(self, frames: Tensor) -> Tensor:
        return self.loss.trajectory(frames * self.std + self.mean)
