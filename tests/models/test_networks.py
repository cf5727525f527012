"""The networks: shapes, symmetries, and agreement with plain PyTorch."""

import copy

import pytest
import torch
from torch.nn import functional

from rplpo_fast.models import FNO, TransformerEncoder, UNetEncoder
from rplpo_fast.models.interpolation import Interpolation
from rplpo_fast.models.layers import Convolution, Dropout
from rplpo_fast.models.spectra import FFTSpectrum, MatrixSpectrum
from rplpo_fast.studies.plain_models import PlainFNO, plain_unet

GRIDS = [((17,), True), ((9, 14), (True, False)), ((6, 5, 7), False), ((4, 5, 3), True)]
ENCODERS = {
    "unet": lambda *given, **named: UNetEncoder(*given, channels=8, blocks=1, **named),
    "transformer": lambda *given, **named: TransformerEncoder(*given, width=16, layers=1, **named),
}


def lattice(shape, stride):
    axes = torch.meshgrid(*(torch.arange(0, size, stride) for size in shape), indexing="ij")
    return torch.stack(axes, dim=-1).flatten(0, -2)


def waves(cells):
    """A smooth periodic field on 32², as the readings of one frame of one sample."""
    x, y = (2 * torch.pi * cells / 32).T
    return (x.sin() * y.cos() + 0.5 * (x + y).cos())[None, None, None]


def gradients(network, x):
    x = x.clone().requires_grad_()
    output = network(x)
    output.square().sum().backward()
    return output, x.grad


@pytest.mark.parametrize("make", ENCODERS.values(), ids=ENCODERS)
@pytest.mark.parametrize(("shape", "periodic"), GRIDS)
def test_encoders_train_every_weight_on_any_grid(make, shape, periodic, device):
    cells = torch.rand(5, len(shape)) * (torch.tensor(shape) - 1)
    encoder = make(2, 3, shape, cells, periodic=periodic).to(device)
    state, _ = gradients(encoder, torch.randn(2, 3, 2, 5, device=device))
    assert state.shape == (2, 2, *shape) and state.is_contiguous()
    assert all(
        weight.grad.isfinite().all() and weight.grad.any() for weight in encoder.parameters()
    )


@pytest.mark.parametrize(("shape", "periodic"), [*GRIDS, ((300,), True)])
def test_fno_trains_every_weight_on_any_grid(shape, periodic, device):
    fno = FNO(2, 3, shape, periodic=periodic, width=4, modes=100, layers=2, head=8).to(device)
    output, _ = gradients(fno, torch.randn(2, 2, *shape, device=device))
    assert output.shape == (2, 3, *shape) and output.is_contiguous()
    assert all(weight.grad.isfinite().all() and weight.grad.any() for weight in fno.parameters())


def test_the_default_unet_has_the_papers_23_residual_blocks():
    encoder = UNetEncoder(3, 4, (32, 32), lattice((32, 32), 5))
    assert sum(type(module).__name__ == "ResidualBlock" for module in encoder.modules()) == 23


def test_unet_equals_one_with_torchs_circular_padding(device):
    encoder = ENCODERS["unet"](2, 3, (9, 12), lattice((9, 12), 4)).double().eval().to(device)
    plain = plain_unet(encoder).eval()
    readings = torch.randn(2, 3, 2, 9, dtype=torch.float64, device=device)
    torch.testing.assert_close(gradients(encoder, readings), gradients(plain, readings))
    for ours, theirs in zip(encoder.parameters(), plain.parameters(), strict=True):
        torch.testing.assert_close(ours.grad, theirs.grad)


@pytest.mark.parametrize(("shape", "padding"), [((32, 32), None), ((7, 8), None), ((10, 7), 9)])
def test_fno_equals_the_fft_version(shape, padding, device, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)  # the plain one convolves
    fno = FNO(3, 2, shape, width=8, layers=2, padding=padding).to(device)
    plain = PlainFNO(fno)
    x = torch.randn(5, 3, *shape, device=device)  # at 32², more cells than the head takes at once
    torch.testing.assert_close(gradients(fno, x), gradients(plain, x), rtol=1e-4, atol=1e-6)
    layer = fno.layers[0]
    ours = torch.stack([layer.real.grad, layer.imaginary.grad], dim=-1)
    theirs = plain.layers[0].weight.grad.transpose(0, 1).flatten(0, 1)
    assert (ours - theirs).norm() < 1e-5 * theirs.norm()


@pytest.mark.parametrize("shape", [(9,), (8,), (8, 7), (5, 6), (5, 6, 4), (1, 4)])
@pytest.mark.parametrize("modes", [2, 9])
def test_matrices_and_ffts_give_the_same_transform(shape, modes, device):
    matrices, ffts = MatrixSpectrum(shape, modes).to(device), FFTSpectrum(shape, modes)
    field = torch.randn(*shape, 2, 3, device=device).flatten(0, -2)
    spectrum = matrices.analyse(field)
    torch.testing.assert_close(spectrum, ffts.analyse(field))
    other = torch.randn_like(spectrum)
    torch.testing.assert_close(matrices.synthesise(other), ffts.synthesise(other))
    if modes == 9:  # all are kept
        torch.testing.assert_close(matrices.synthesise(spectrum), field)


def test_convolution_wraps_only_periodic_axes_and_differentiates_twice():
    convolution = Convolution(2, 2, (True, False, True)).double()
    x = torch.randn(1, 2, 3, 2, 1, dtype=torch.float64, requires_grad=True)
    padded = functional.pad(functional.pad(x, (1, 1, 0, 0, 1, 1), "circular"), (0, 0, 1, 1))
    layer = convolution.convolve
    torch.testing.assert_close(convolution(x), functional.conv3d(padded, layer.weight, layer.bias))
    assert torch.autograd.gradcheck(convolution, x) and torch.autograd.gradgradcheck(convolution, x)


def test_dropout_drops_its_share_everywhere_and_keeps_the_mean():
    dropout, ones = Dropout(0.1), torch.ones(100, 4, 25, 25)
    dropped = dropout(ones)
    assert (dropped == 0).float().mean((0, 2, 3)).tolist() == pytest.approx([0.1] * 4, abs=0.005)
    assert dropped.mean() == pytest.approx(1, abs=0.003)
    assert torch.equal(dropout.eval()(ones), ones)


def test_interpolation_starts_accurate_and_keeps_constants():
    cells = lattice((32, 32), 5)
    interpolation = Interpolation((32, 32), cells, (True, True), learned=False)
    exact = waves(lattice((32, 32), 1)).view(1, 1, 32, 32)
    assert (interpolation(waves(cells)[0]) - exact).norm() < 0.05 * exact.norm()
    torch.testing.assert_close(interpolation(torch.ones(1, 1, 49)), torch.ones_like(exact))


@pytest.mark.parametrize(("periodic", "across"), [(True, True), (False, False)])
def test_interpolation_reaches_across_only_periodic_edges(periodic, across):
    interpolation = Interpolation((40,), lattice((40,), 2), (periodic,), learned=False)
    first_only = torch.eye(20)[None, :1]
    assert bool(interpolation(first_only)[0, 0, -1] > 0.3) == across


def test_transformer_reads_a_layout_that_it_was_not_built_for():
    sparse, dense = lattice((32, 32), 11), lattice((32, 32), 3)
    encoder, native = (ENCODERS["transformer"](1, 1, (32, 32), cells) for cells in (sparse, dense))
    native.load_state_dict(dict(encoder.named_parameters()), strict=False)
    torch.testing.assert_close(encoder(waves(dense), dense), native(waves(dense)))


def test_networks_emit_float32_under_autocast(device):
    cells = lattice((8, 8), 4)
    cases = [(make(1, 2, (8, 8), cells), (2, 2, 1, 4)) for make in ENCODERS.values()]
    cases += [(FNO(1, 1, (size,), width=4, modes=100), (2, 1, size)) for size in (8, 300)]
    for network, shape in cases:
        with torch.autocast(torch.device(device).type, torch.bfloat16):
            output = network.to(device)(torch.randn(shape, device=device))
        output.sum().backward()
        assert output.dtype == torch.float32
        assert not torch.equal(output, output.bfloat16().float())


@pytest.mark.parametrize("make", ENCODERS.values(), ids=ENCODERS)
def test_tf32_convolutions_move_an_encoders_state_by_little(make, device, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    encoder, readings = make(2, 3, (12, 12), lattice((12, 12), 3)).eval(), torch.randn(4, 3, 2, 16)
    exact = copy.deepcopy(encoder).double()(readings.double())
    assert (encoder.to(device)(readings.to(device)).cpu() - exact).norm() < 1e-3 * exact.norm()
    assert torch.backends.cudnn.allow_tf32  # the choice stays the user's


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: FNO(1, 1, (4, 4))(torch.ones(1, 1, 4, 5)), r"\(batch, 1, 4, 4\), got"),
        (lambda: FNO(1, 1, (4, 4), modes=0), "modes must be at least 1"),
        (lambda: FNO(1, 1, (4, 4), padding=-1), "padding"),
        (lambda: FNO(1, 1, (2, 2, 2, 2)), "one to three"),
        (lambda: FNO(1, 1, (4, 4), periodic=(True,)), "periodic"),
        (lambda: UNetEncoder(1, 1, (4,), torch.tensor([[4]])), "inside the grid"),
        (lambda: UNetEncoder(1, 1, (4, 4), torch.tensor([1, 2])), r"\(sensor, 2\)"),
        (lambda: UNetEncoder(1, 2, (4,), lattice((4,), 2))(torch.ones(1, 2, 1, 3)), "sensor"),
        (lambda: TransformerEncoder(1, 1, (4,), lattice((4,), 2), heads=3), "multiple of heads"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
