"""Spectral derivatives and Cox and Matthews's steps, in NumPy and with none of the package."""

import numpy as np
import torch


class Box:
    """A periodic box. Fields have any leading axes, and transforms are full complex ones."""

    def __init__(self, shape, extent):
        self.shape, self.axes = shape, tuple(range(-len(shape), 0))
        self.modes = np.meshgrid(*(np.fft.fftfreq(n, 1 / n).round() for n in shape), indexing="ij")
        self.k = [2 * np.pi * m / extent for m in self.modes]
        self.ik = [
            1j * k * (2 * abs(m) != n) for k, m, n in zip(self.k, self.modes, shape, strict=True)
        ]
        self.k2 = sum(k**2 for k in self.k)

    def times(self, symbol, u):
        return np.fft.ifftn(symbol * np.fft.fftn(u, axes=self.axes), axes=self.axes).real

    def d(self, u, axis):
        return self.times(self.ik[axis], u)

    def slopes(self, u):
        return [self.times(ik, u) for ik in self.ik]

    def laplacian(self, u):
        return self.times(-self.k2, u)

    def mean(self, u):
        return u.mean(self.axes, keepdims=True)

    def advection(self, w):
        """u·∇w, for the velocity whose vorticity is w."""
        stream = self.times((self.k2 > 0) / np.where(self.k2 > 0, self.k2, 1), w)
        return self.d(stream, 1) * self.d(w, 0) - self.d(stream, 0) * self.d(w, 1)

    def two_thirds(self, nonlinear):
        limits = (
            abs(m) <= 2 * (n // 2) // 3 - 1 for m, n in zip(self.modes, self.shape, strict=True)
        )
        kept = np.prod(list(limits), axis=0)
        return lambda u: self.times(kept, nonlinear(self.times(kept, u)))

    def step(self, scheme, linear, nonlinear, u, h):
        """The weights are means round a circle, as Kassam and Trefethen take them."""

        def weighted(formula, field):
            z = (h * linear)[..., None] + np.exp(2j * np.pi * (np.arange(64) + 0.5) / 64)
            return self.times(formula(z, np.exp(z)).mean(-1), field)

        def euler(share, start, slope):
            driven = weighted(lambda z, e: (np.exp(share * z) - 1) / z, slope)
            return self.times(np.exp(share * h * linear), start) + h * driven

        first = nonlinear(u)
        if scheme == "etdrk2":
            a = euler(1, u, first)
            return a + h * weighted(lambda z, e: (e - 1 - z) / z**2, nonlinear(a) - first)
        a = euler(0.5, u, first)
        second = nonlinear(a)
        third = nonlinear(euler(0.5, u, second))
        fourth = nonlinear(euler(0.5, a, 2 * third - first))
        return self.times(np.exp(h * linear), u) + h * (
            weighted(lambda z, e: (-4 - z + e * (4 - 3 * z + z**2)) / z**3, first)
            + weighted(lambda z, e: 2 * (2 + z + e * (z - 2)) / z**3, second + third)
            + weighted(lambda z, e: (-4 - 3 * z - z**2 + e * (4 - z)) / z**3, fourth)
        )


def noise(*shape, size=1.0):
    """Every mode is present, the shortest too."""
    return size * torch.randn(shape, dtype=torch.float64)


def smooth(shape, *leading, size=1.0, waves=3):
    """Random fields of up to a few waves along each axis, with the deviation `size`."""
    box = Box(shape, 2 * np.pi)
    fields = torch.tensor(box.times(box.k2 <= waves**2, noise(*leading, *shape).numpy()))
    return size * fields / fields.std()


def relative_error(found, expected, scale=None):
    found, expected = (torch.as_tensor(x).detach().cpu().double() for x in (found, expected))
    return ((found - expected).norm() / (expected if scale is None else scale).norm()).item()
