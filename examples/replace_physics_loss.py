"""Replace `physics_loss(input, output)` in an RPLPO script, and get the same values.

Those scripts hold states as (batch, x, y, field), take one RK4 step, and add the fields' means.
"""

import torch

import rplpo_fast as rf
from rplpo_fast.data.random_fields import random_field

G, NU, F, DT = 1.0, 0.002, 1.46e-4, 0.01


def written_by_hand(size, bottom):
    """The loss as such a script computes it."""

    def d(f, axis):
        near, far = (f.roll(-k, axis) - f.roll(k, axis) for k in (1, 2))
        return (8 * near - far) * size / 12

    def laplacian(f):
        near, far = (sum(f.roll(s, axis) for s in (k, -k) for axis in (-2, -1)) for k in (1, 2))
        return (16 * near - far - 60 * f) * size**2 / 12

    def tendency(state):
        u, v, h = state.unbind(-1)
        du = -d(h * u**2 + G * h**2 / 2, -2) - d(h * u * v, -1) + G * h * d(bottom, -2) - F * v
        dv = -d(h * u * v, -2) - d(h * v**2 + G * h**2 / 2, -1) + G * h * d(bottom, -1) + F * u
        dh = -d(h * u, -2) - d(h * v, -1)
        return torch.stack([du + NU * laplacian(u), dv + NU * laplacian(v), dh], -1)

    def physics_loss(input, output):
        k1 = tendency(input)
        k2 = tendency(input + DT / 2 * k1)
        k3 = tendency(input + DT / 2 * k2)
        k4 = tendency(input + DT * k3)
        residual = output - (input + DT / 6 * (k1 + 2 * k2 + 2 * k3 + k4))
        return residual.square().mean((0, 1, 2)).sum()

    return physics_loss


def fused(size, bottom):
    """Its replacement. Dividing each of the three fields by √(1/3) turns their mean into a sum."""
    grid = rf.Grid((size, size), extent=(1.0, 1.0), boundary="periodic")
    equation = rf.equations.rplpo_shallow_water(g=G, nu=NU, f=F, bottom=bottom)
    return rf.PDELoss(equation, grid, DT, substeps=1, channels_last=True, scale=[3**-0.5] * 3)


def main(size=32):
    grid = rf.Grid((size, size), extent=(1.0, 1.0), boundary="periodic")
    fields = random_field(grid, 1 + 2 * 8 * 3, torch.Generator().manual_seed(0), std=0.1)
    states = fields[1:].view(2, 8, 3, size, size).movedim(2, -1) + torch.tensor([0, 0, 1])
    input, output = (state.contiguous().requires_grad_() for state in states)

    results = []
    for build in (written_by_hand, fused):
        physics_loss = build(size, bottom=fields[0])
        loss = physics_loss(input, output)
        gradients = torch.autograd.grad(loss, (input, output))
        print(f"{build.__name__:15}  loss {loss:.12e}  gradient norm {gradients[0].norm():.12e}")
        results.append((loss, *gradients))
    return results


if __name__ == "__main__":
    main()
