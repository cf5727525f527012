"""Two ways to take a field's lowest Fourier modes, and to sum them back into a field.

Fields are (cell × batch, channel): with space first, a transform along any axis is a matrix
product on memory as it lies. Spectra are (mode, 2, batch, channel), real parts before imaginary.
The first axis keeps frequencies 0 to modes - 1, which suffice for a real field; the others keep
-modes to modes - 1.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

MOST_MODES_FOR_MATRICES = 100  # on a CPU the two meet near 90 modes in 2-D, and 180 in 1-D


class Spectrum(nn.Module):
    """The modes that a grid keeps. Subclasses `analyse` fields and `synthesise` them."""

    def __init__(self, shape: Sequence[int], modes: int) -> None:
        super().__init__()
        self.shape = tuple(shape)
        self.frequencies = [list(range(min(modes, shape[0] // 2 + 1)))] + [
            [*range(min(modes, (size + 1) // 2)), *range(-min(modes, size // 2), 0)]
            for size in shape[1:]
        ]
        self.counts = [len(kept) for kept in self.frequencies]
        self.size = math.prod(self.counts)

    def analyse(self, field: Tensor) -> Tensor:
        """Return the kept modes of `field`."""
        raise NotImplementedError

    def synthesise(self, spectrum: Tensor) -> Tensor:
        """Return the field that has those modes, in memory of its own."""
        raise NotImplementedError


def fastest_spectrum(shape: Sequence[int], modes: int) -> Spectrum:
    """Choose matrices while few modes are kept: their cost grows with the modes, an FFT's not."""
    few = min(modes, max(shape) // 2) <= MOST_MODES_FOR_MATRICES
    return MatrixSpectrum(shape, modes) if few else FFTSpectrum(shape, modes)


class MatrixSpectrum(Spectrum):
    """A truncated discrete Fourier transform, as one real matrix product for each axis."""

    def __init__(self, shape: Sequence[int], modes: int) -> None:
        super().__init__(shape, modes)
        for axis, (size, kept) in enumerate(zip(shape, self.frequencies, strict=True)):
            pair = _complex_matrices(size, kept) if axis else _real_matrices(size, kept)
            for name, matrix in zip(("analysis", "synthesis"), pair, strict=True):
                matrix = matrix.to(torch.get_default_dtype()).contiguous()
                self.register_buffer(f"{name}{axis}", matrix, persistent=False)

    def analyse(self, field: Tensor) -> Tensor:
        x = self.get_buffer("analysis0") @ field.view(self.shape[0], -1)
        for axis in range(1, len(self.shape)):
            x = self._along(axis, self.get_buffer(f"analysis{axis}"), x)
        return x.view(self.size, 2, -1, field.shape[-1])

    def synthesise(self, spectrum: Tensor) -> Tensor:
        channels = spectrum.shape[-1]
        for axis in reversed(range(1, len(self.shape))):
            spectrum = self._along(axis, self.get_buffer(f"synthesis{axis}"), spectrum)
        field = self.get_buffer("synthesis0") @ spectrum.view(2 * self.counts[0], -1)
        # As `matmul` shapes its own result: autograd would copy a `view` that is then added to.
        return torch.ops.aten._unsafe_view(field, (-1, channels))

    def _along(self, axis: int, matrix: Tensor, x: Tensor) -> Tensor:
        """Multiply along `axis`, when the axes before it hold modes and those after it cells."""
        outer = math.prod(self.counts[:axis])
        return torch.bmm(matrix.expand(outer, -1, -1), x.view(outer, matrix.shape[1], -1))


def _waves(size: int, frequencies: list[int]) -> Tensor:
    """Return the rows of the unitary DFT matrix, as (frequency, real or imaginary, cell)."""
    turns = torch.outer(torch.tensor(frequencies), torch.arange(size)).double() / size
    angles = -2 * math.pi * turns
    return torch.stack([angles.cos(), angles.sin()], dim=1) / math.sqrt(size)


def _real_matrices(size: int, frequencies: list[int]) -> tuple[Tensor, Tensor]:
    waves = _waves(size, frequencies)
    # Each mode also stands for its conjugate, unless it is its own.
    copies = torch.tensor([2 if 2 * frequency % size else 1 for frequency in frequencies])
    return waves.flatten(0, 1), (copies[:, None, None] * waves).flatten(0, 1).T


def _complex_matrices(size: int, frequencies: list[int]) -> tuple[Tensor, Tensor]:
    of_real = _waves(size, frequencies)
    of_imaginary = torch.stack([-of_real[:, 1], of_real[:, 0]], dim=1)
    matrix = torch.cat([of_real, of_imaginary], dim=2).flatten(0, 1)
    return matrix, matrix.T


class FFTSpectrum(Spectrum):
    """The same transform by FFTs, dropping each axis's unused modes before the next."""

    def analyse(self, field: Tensor) -> Tensor:
        field = field.to(torch.promote_types(field.dtype, torch.float32))
        field = field.unflatten(0, (*self.shape, -1))
        x = torch.fft.rfft(field, dim=0, norm="ortho")[: self.counts[0]]
        for axis in range(1, len(self.shape)):
            x = torch.fft.fft(x, dim=axis, norm="ortho")
            positive, negative = self._halves(axis)
            unused = self.shape[axis] - self.counts[axis]
            low, _, high = x.split([positive, unused, negative], dim=axis)
            x = torch.cat([low, high], dim=axis)
        return torch.view_as_real(x).flatten(0, -4).movedim(-1, 1).contiguous()

    def synthesise(self, spectrum: Tensor) -> Tensor:
        spectrum = spectrum.to(torch.promote_types(spectrum.dtype, torch.float32))
        x = torch.complex(*spectrum.unbind(1)).unflatten(0, self.counts)
        for axis in reversed(range(1, len(self.shape))):
            low, high = x.split(self._halves(axis), dim=axis)
            unused = self.shape[axis] - self.counts[axis]
            gap = x.new_zeros(*x.shape[:axis], unused, *x.shape[axis + 1 :])
            x = torch.fft.ifft(torch.cat([low, gap, high], dim=axis), dim=axis, norm="ortho")
        # cuFFT's result is undefined unless the modes that are their own conjugates are real.
        paired = 2 * torch.arange(len(x), device=x.device) % self.shape[0] != 0
        x = torch.complex(x.real, x.imag * paired.view(-1, *[1] * (x.ndim - 1)))
        return torch.fft.irfft(x, n=self.shape[0], dim=0, norm="ortho").flatten(0, -2)

    def _halves(self, axis: int) -> list[int]:
        """Return how many of an axis's kept frequencies are not negative, and how many are."""
        return [(self.counts[axis] + 1) // 2, self.counts[axis] // 2]
