"""The patch encoder and the local FNO."""

import math

import pytest
import torch

from rplpo_fast.models import LocalFNO, PatchEncoder, patches
from rplpo_fast.models.patches import Patches

GRIDS = [((17,), True), ((9, 14), (True, False)), ((6, 5, 7), False)]


@pytest.mark.parametrize(("shape", "periodic"), GRIDS)
def test_every_weight_trains_on_any_grid(shape, periodic, device):
    cells = torch.rand(5, len(shape)) * (torch.tensor(shape) - 1)
    encoder = PatchEncoder(2, 3, shape, cells, periodic=periodic, width=32, blocks=1, dropout=0.1)
    transition = LocalFNO(2, shape, periodic=periodic, local_width=4, width=4, layers=1, head=4)
    both = torch.nn.Sequential(encoder, transition).to(device)
    for weight in both.parameters():  # the last layers start at 0
        weight.data.add_(0.1 * torch.randn_like(weight))
    output = both(torch.randn(2, 3, 2, 5, device=device))
    assert output.shape == (2, 2, *shape)
    output.square().sum().backward()
    assert all(weight.grad.isfinite().all() and weight.grad.any() for weight in both.parameters())


@pytest.mark.parametrize("seed", range(8))
def test_a_patch_holds_its_own_cells_and_sensors(seed):
    torch.manual_seed(seed)
    shape = torch.randint(1, 15, (1 + seed % 3,))
    cells = torch.rand(int(torch.randint(1, 30, ())), len(shape)) * (shape - 1)
    cut = Patches(shape.tolist(), len(cells))
    numbers = 1.0 + torch.arange(math.prod(shape)).view(1, 1, *shape)
    assert torch.equal(cut.join(cut.cut(numbers)), numbers)
    slots, held = cut.slots(cells).flatten(0, -2), cut.cut(numbers)[0].flatten(0, -2)
    for sensor, cell in enumerate(cells.long().tolist()):
        ((patch, _),) = (slots == sensor).nonzero()
        assert numbers[0, 0][tuple(cell)] in held[patch]


@pytest.mark.parametrize(("size", "stride"), [(32, 5), (41, 5), (12, 2), (32, 3), (8, 1)])
def test_patches_line_up_with_a_lattice(size, stride):
    assert Patches((size, size), math.ceil(size / stride) ** 2).sides[0] % stride == 0


def linear_pairs(count):
    mixing = torch.randn(12, 64, generator=torch.Generator().manual_seed(0))
    readings = 3 + torch.randn(count, 2, 2, 3)
    return readings, (1 + readings.flatten(1) @ mixing).view(count, 2, 32)


def test_fitting_finds_a_linear_map_and_the_network_starts_from_it():
    encoder = PatchEncoder(2, 2, (32,), torch.tensor([[3], [9], [20]]), width=4, blocks=1)
    encoder.fit(linear_pairs(count) for count in (40, 7))
    readings, states = linear_pairs(5)
    torch.testing.assert_close(encoder(readings), states, rtol=0, atol=1e-2)


def test_without_room_for_a_linear_map_the_mean_state_is_still_fitted(monkeypatch):
    monkeypatch.setattr(patches, "MOST_WEIGHTS", 100)
    encoder = PatchEncoder(2, 2, (32,), torch.tensor([[3], [9], [20]]), width=4, blocks=1)
    readings, states = linear_pairs(50)
    encoder.fit([(readings, states)])
    assert not encoder.linear.numel()
    torch.testing.assert_close(encoder(readings).mean(0), states.mean(0), rtol=0, atol=1e-3)
