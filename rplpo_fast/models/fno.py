"""The Fourier neural operator."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from rplpo_fast.models.arguments import check_batch, check_positive, periodic_axes
from rplpo_fast.models.layers import in_full_precision
from rplpo_fast.models.spectra import Spectrum, fastest_spectrum

WALL_PADDING = 9
CACHED_ELEMENTS = 2**19  # of the head's hidden layer, which is worked through in parts on a CPU


class FNO(nn.Module):
    """A Fourier neural operator from (batch, inputs, *shape) to (batch, outputs, *shape).

    It appends the cells' positions to its input, lifts that to `width` channels, applies Fourier
    layers, and projects through one hidden layer. All its parameters are real.

    Args:
        inputs, outputs: channels.
        shape: the grid's cells along one to three axes.
        periodic: for all axes, or for each.
        width, layers: the Fourier layers' channels and number.
        modes: the frequencies kept on an axis, or as many as the grid has.
        head: the width of the last hidden layer.
        padding: cells added to the end of every axis; by default 9 unless the axis is periodic.

    Examples:
        >>> import torch
        >>> from rplpo_fast.models import FNO
        >>> FNO(3, 2, (32, 24), periodic=(True, False))(torch.randn(8, 3, 32, 24)).shape
        torch.Size([8, 2, 32, 24])
    """

    position: Tensor

    def __init__(
        self,
        inputs: int,
        outputs: int,
        shape: Sequence[int],
        *,
        periodic: bool | Sequence[bool] = True,
        width: int = 32,
        modes: int = 12,
        layers: int = 4,
        head: int = 128,
        padding: int | None = None,
    ) -> None:
        super().__init__()
        check_positive(
            inputs=inputs, outputs=outputs, width=width, modes=modes, layers=layers, head=head
        )
        if padding is not None and padding < 0:
            raise ValueError(f"padding must not be negative, got {padding}")
        periodic = periodic_axes(shape, periodic)
        self.inputs, self.shape = inputs, tuple(shape)
        self.padding = [
            WALL_PADDING * (not wraps) if padding is None else padding for wraps in periodic
        ]
        spectrum = fastest_spectrum(
            [n + p for n, p in zip(shape, self.padding, strict=True)], modes
        )
        self.register_buffer("position", _position_channels(shape, periodic), persistent=False)
        self.lift = nn.Linear(inputs + self.position.shape[-1], width, bias=False)
        self.layers = nn.ModuleList(FourierLayer(width, spectrum) for _ in range(layers))
        self.hidden = nn.Linear(width, head)
        self.project = nn.Linear(head, outputs)

    def forward(self, x: Tensor) -> Tensor:
        check_batch(x, (self.inputs, *self.shape), "channel, *shape")
        position = self.position.unsqueeze(-2).expand(*self.shape, len(x), -1)
        x = self._padded(torch.cat([x.movedim((0, 1), (-2, -1)), position], dim=-1), 1)
        points = x.shape[:-1]
        first, *others = self.layers
        x = first(x.reshape(-1, x.shape[-1]), lift=self.lift.weight)
        for layer in others:
            x = layer(functional.gelu(x))
        x = self._padded(x.unflatten(0, points), -1)
        return self._head(x).movedim((-2, -1), (0, 1)).contiguous()

    def _padded(self, x: Tensor, sign: int) -> Tensor:
        """Add the padding, or take it off: in one pass each way, where slices take one an axis."""
        sides = [side for cells in reversed(self.padding) for side in (0, sign * cells)]
        return functional.pad(x, [0, 0, 0, 0, *sides]) if any(sides) else x

    def _head(self, x: Tensor) -> Tensor:
        cells = x.flatten(0, -2)
        at_once = math.ceil(CACHED_ELEMENTS / self.hidden.out_features) if x.is_cpu else len(cells)
        parts = [
            in_full_precision(self.project, functional.gelu(self.hidden(part)))
            for part in cells.split(at_once)
        ]
        return torch.cat(parts).unflatten(0, x.shape[:-1])


class FourierLayer(nn.Module):
    """Mixes the channels of (cell × batch, channel) in each kept mode, and in each cell."""

    signs: Tensor

    def __init__(self, width: int, spectrum: Spectrum) -> None:
        super().__init__()
        self.spectrum = spectrum
        self.pointwise = nn.Linear(width, width)
        self.real = nn.Parameter(torch.randn(spectrum.size, width, width) / width)
        self.imaginary = nn.Parameter(torch.randn(spectrum.size, width, width) / width)
        self.register_buffer("signs", torch.tensor([-1.0, 1.0]).view(2, 1, 1), persistent=False)

    def forward(self, x: Tensor, lift: Tensor | None = None) -> Tensor:
        """Apply the layer to `x`, or to `x @ lift.T` at the cost of `x`'s fewer channels."""
        weights: tuple[Tensor, ...] = self.real, self.imaginary, self.pointwise.weight
        real, imaginary, pointwise = weights
        if lift is not None:
            each_mode = lift.T.expand(len(real), -1, -1)
            real, imaginary, pointwise = each_mode @ real, each_mode @ imaginary, pointwise @ lift
        modes = self.spectrum.analyse(x).flatten(1, 2)
        by_real, by_imaginary = (
            torch.bmm(modes, w).unflatten(1, (2, -1)) for w in (real, imaginary)
        )
        mixed = torch.addcmul(by_real, by_imaginary.flip(1), self.signs)  # i (a + ib) = -b + ia
        # In place, since passes over memory cost more here than the arithmetic does.
        field = self.spectrum.synthesise(mixed).add_(self.pointwise.bias)
        return field.addmm_(x.to(field.dtype), pointwise.T.to(field.dtype))


def _position_channels(shape: Sequence[int], periodic: Sequence[bool]) -> Tensor:
    """Return (*shape, channel): ones, and a ramp for each axis or two waves if it is periodic."""
    centres = [(torch.arange(size) + 0.5) / size for size in shape]
    channels = [torch.ones(*shape)]  # the lift's bias, which padding then leaves at zero
    for along, wraps in zip(torch.meshgrid(*centres, indexing="ij"), periodic, strict=True):
        angle = 2 * math.pi * along
        channels += [angle.sin(), angle.cos()] if wraps else [2 * along - 1]
    return torch.stack(channels, dim=-1)
