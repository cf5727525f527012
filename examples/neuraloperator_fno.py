"""Add the PDE loss to an FNO from the `neuraloperator` package (pip install neuraloperator).

The FNO learns one step of Burgers' equation from four labelled pairs. The PDE loss needs no
labels, so it can use as many other states as there are.
"""

import torch
from neuralop.models import FNO

import rplpo_fast as rf
from rplpo_fast.data.random_fields import random_field

LABELLED, TESTED = 4, 32


def train(states, labels, pde_loss, steps):
    """Gives a function that steps states."""
    torch.manual_seed(0)
    fno = FNO(n_modes=(12, 12), in_channels=1, out_channels=1, hidden_channels=16, n_layers=2)
    optimizer = torch.optim.Adam(fno.parameters(), lr=5e-3)

    def predict(before):
        return before + 0.1 * fno(4 * before)

    for _ in range(steps):
        loss = (predict(states[:LABELLED]) - labels).square().mean()
        if pde_loss is not None:
            before = states[torch.randint(len(states), (16,))]
            loss = loss + pde_loss(before, predict(before))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return predict


def main(size=32, steps=400):
    grid = rf.Grid((size, size), extent=(1.0, 1.0), boundary="periodic")
    equation, dt = rf.equations.burgers(nu=0.01), 0.05
    fields = random_field(grid, TESTED + 512, torch.Generator().manual_seed(0)).float()[:, None]
    test, states = fields[:TESTED], fields[TESTED:]
    solver = rf.Solver(equation, grid, dt)
    labels, truth = solver(states[:LABELLED]), solver(test)

    errors = {}
    for name, pde_loss in [("data alone", None), ("data and PDE", rf.PDELoss(equation, grid, dt))]:
        predict = train(states, labels, pde_loss, steps)
        errors[name] = ((predict(test) - truth).norm() / (truth - test).norm()).item()
        print(f"{name:12}  test error {errors[name]:.1%} of the step's change")
    return errors


if __name__ == "__main__":
    main()
