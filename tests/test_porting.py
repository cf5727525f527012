"""Each recipe of the porting guide gives what its script's formula gives, in plain torch."""

import math
import re
from pathlib import Path

import pytest
import torch
from problems import assert_close
from spectral_reference import noise, smooth

from rplpo_fast.nn import options

DOCS = Path(__file__).parents[1] / "docs"


def run_page(name):
    """On plain torch, to compile nothing. The fused kernels are checked against that elsewhere."""
    names = {}
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(options.DEFAULTS, "backend", "torch")
        for block in re.findall(r"```python\n(.*?)```", (DOCS / name).read_text("utf-8"), re.S):
            exec(block, names)
    return names


@pytest.fixture(scope="module")
def page():
    return run_page("porting.md")


def assert_same_loss(ported, by_hand, state, *others):
    state.requires_grad_()
    values = [loss(state, *others) for loss in (ported, by_hand)]
    assert_close(*([value, *torch.autograd.grad(value, state)] for value in values), 1e-12)


def spectral(u, dim, extent, degree=1):
    size = u.shape[dim]
    ik = 2j * math.pi / extent * torch.fft.fftfreq(size, 1 / size, dtype=torch.float64).round()
    return torch.fft.ifft(ik**degree * torch.fft.fft(u.movedim(dim, -1))).real.movedim(-1, dim)


def central(u, dim, step):
    """On the inner points of the last two axes."""
    return ((u.roll(-1, dim) - u.roll(1, dim)) / (2 * step))[..., 1:-1, 1:-1]


def test_pino_burgers(page):
    def by_hand(u):
        flow = u * spectral(u, 2, 1) - 0.01 * spectral(u, 2, 1, 2)
        return ((u[:, 2:] - u[:, :-2]) / 0.02 + flow[:, 1:-1]).square().mean()

    assert_same_loss(page["burgers_loss"], by_hand, noise(2, 101, 128))


def test_pino_vorticity(page):
    def by_hand(w):
        k = torch.fft.fftfreq(64, 1 / 64, dtype=torch.float64)
        k2 = (k[:, None] ** 2 + k**2).clamp(min=1)[..., None]
        stream = torch.fft.ifft2(torch.fft.fft2(w, dim=(1, 2)) / k2, dim=(1, 2)).real
        u, v, wx, wy = (
            spectral(f, dim, 2 * math.pi) for f, dim in [(stream, 2), (-stream, 1), (w, 1), (w, 2)]
        )
        viscous = (spectral(w, 1, 2 * math.pi, 2) + spectral(w, 2, 2 * math.pi, 2)) / 500
        rate = (w[..., 2:] - w[..., :-2]) * 32 + (u * wx + v * wy - viscous)[..., 1:-1]
        y = torch.arange(64, dtype=torch.float64) * 2 * math.pi / 64
        forcing = (-4 * torch.cos(4 * y))[:, None].expand(rate.shape[1:])
        return ((rate - forcing).flatten(1).norm(dim=1) / forcing.norm()).mean()

    assert_same_loss(page["vorticity_loss"], by_hand, noise(2, 64, 64, 33))


def test_pino_darcy(page):
    def by_hand(u, a):
        fluxes = {dim: a[:, 1:-1, 1:-1] * central(u, dim, 1 / 60) for dim in (1, 2)}
        source = -sum(central(flux, dim, 1 / 60) for dim, flux in fluxes.items())
        return ((source - 1).flatten(1).norm(dim=1) / 57).mean()

    assert_same_loss(page["darcy_loss"], by_hand, noise(2, 61, 61), noise(2, 61, 61).exp())


def test_physicsnemo_darcy(page):
    def by_hand(u, a):
        bend = sum(u.roll(1, dim) - 2 * u + u.roll(-1, dim) for dim in (2, 3)) * 60**2
        slopes = sum(central(a, dim, 1 / 60) * central(u, dim, 1 / 60) for dim in (2, 3))
        residual = (a * bend)[..., 1:-1, 1:-1] + slopes + 1
        return torch.nn.functional.pad(residual[..., 1:-1, 1:-1], [2] * 4).abs().mean()

    state, a = noise(2, 1, 61, 61), noise(2, 1, 61, 61).exp()
    assert_same_loss(page["expanded_darcy_loss"], by_hand, state, a)


def test_physicsnemo_shallow_water(page):
    def by_hand(s):
        h, u, v = s.unbind(-1)

        def spread(fx, fy, degree=1):
            return spectral(fx, 1, 1, degree) + spectral(fy, 2, 1, degree)

        flows = [
            spread(h * u, h * v),
            spread(h * u * u + h * h / 2, h * u * v) - 0.002 * spread(u, u, 2),
            spread(h * u * v, h * v * v + h * h / 2) - 0.002 * spread(v, v, 2),
        ]
        rates = (s[:, :, :, 2:] - s[:, :, :, :-2]) * 10 + torch.stack(flows, -1)[:, :, :, 1:-1]
        return (rates * torch.tensor([2, 1, 1])).square().mean()

    assert_same_loss(page["shallow_water_loss"], by_hand, 1 + noise(2, 32, 32, 21, 3, size=0.2))


def test_neuraloperator_burgers(page):
    losses = pytest.importorskip("neuralop.losses")
    own = losses.BurgersEqnLoss(0.01, loss=lambda a, b: (a - b)[:, 1:-1, 1:-1].square().mean())
    assert_same_loss(page["differenced_burgers_loss"], own, smooth((101, 128), 2, 1))


def test_the_spectral_page_runs():
    assert run_page("spectral.md")["frames"].isfinite().all()
