"""Muon, against its definition by the singular value decomposition."""

import copy

import pytest
import torch
from torch import nn

from rplpo_fast.training.muon import Muon, orthogonalised


@pytest.mark.parametrize("shape", [(6, 20), (20, 6), (1, 5)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_singular_values_come_near_1_and_their_vectors_stay(shape, dtype, device):
    matrices = torch.randn(3, *shape, dtype=dtype) * torch.tensor([1e-6, 1, 1e6])[:, None, None]
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    values = left.mT @ orthogonalised(matrices.to(device)).cpu() @ right.mT
    diagonal = values.diagonal(dim1=1, dim2=2)
    assert diagonal.min() > 0.6 and diagonal.max() < 1.25
    assert (values - diagonal.diag_embed()).abs().max() < 0.05


def test_layers_move_by_orthogonal_momentum_and_the_rest_as_in_adamw():
    ours = nn.Conv1d(3, 4, 2).double()
    twin, momentum = copy.deepcopy(ours), 0
    muon = Muon(ours.parameters(), ours, lr=0.1, weight_decay=0.5)
    adamw = torch.optim.AdamW([twin.bias], lr=0.1, weight_decay=0.5, betas=(0.9, 0.99))
    for _ in range(3):
        gradient, twin.bias.grad = torch.randn_like(ours.weight), torch.randn_like(ours.bias)
        ours.weight.grad, ours.bias.grad = gradient, twin.bias.grad
        muon.step()
        adamw.step()
        momentum = 0.9 * momentum + gradient
        direction = orthogonalised((gradient + 0.9 * momentum).view(1, 4, 6)).view(4, 3, 2)
        twin.weight.data = 0.95 * twin.weight.data - 0.1 * 0.2 * 6**0.5 * direction
    torch.testing.assert_close(ours.state_dict(), twin.state_dict())
