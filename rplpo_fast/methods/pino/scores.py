"""Measures of predicted scenarios, which are (scenario, time, field, x, y)."""

import torch
from torch import Tensor

from rplpo_fast.data.dataset import Dataset
from rplpo_fast.evaluation.metrics import relative_error
from rplpo_fast.nn.loss import PDELoss
from rplpo_fast.nn.solver import Solver
from rplpo_fast.nn.wall_loss import wall_loss

FIELDS = ("h", "qx", "qy")


def scenarios(dataset: Dataset, split: str, count: int | None = None) -> tuple[Tensor, Tensor]:
    """The frames and beds of a split's first `count` scenarios; none if there is no such split."""
    with_beds = all("bed" in arrays for arrays in dataset.splits.values())
    if tuple(dataset.solver.fields) != FIELDS or not with_beds or "train" not in dataset.splits:
        raise ValueError(
            "the PINO needs a train split of (h, qx, qy), and a bed for each scenario, "
            "as `rplpo-fast generate basin` writes them"
        )
    starts = (arrays.get("t0", 0.0) for arrays in dataset.splits.values())
    if dataset.solver.driven and any(torch.as_tensor(t0).any() for t0 in starts):
        raise ValueError(
            "the PINO maps a start to its frames without knowing the time, so every scenario of a "
            "driven system must begin at t0 = 0"
        )
    arrays = dataset.splits.get(split) or {
        name: values[:0] for name, values in dataset.splits["train"].items()
    }
    if count is not None and count > len(arrays["bed"]):
        raise ValueError(f"asked for {count} {split} scenarios, but there are {len(arrays['bed'])}")
    return arrays["states"][:count].float(), arrays["bed"][:count].float()


def change_errors(predicted: Tensor, truth: Tensor) -> Tensor:
    """(scenario, field): the L2 error over all frames, relative to the change from frame 0."""
    changes = [(frames[:, 1:] - truth[:, :1]).transpose(1, 2) for frames in (predicted, truth)]
    errors = relative_error(*(change.flatten(0, 1) for change in changes))
    return errors.view(len(truth), -1)


def crank_nicolson_loss(solver: Solver, scale: Tensor) -> PDELoss:
    """The Crank–Nicolson residual for the solver's equation and grid."""
    options = {"scheme": "crank_nicolson", "order": solver.order, "substeps": 1}
    return PDELoss(solver.equation, solver.grid, solver.dt, scale=scale.tolist(), **options)


def scenario_metrics(
    predicted: Tensor, truth: Tensor, beds: Tensor, solver: Solver, scale: Tensor
) -> dict[str, float]:
    """Errors by field, the drift in volume, the residual and the discharge through the walls."""
    errors = change_errors(predicted, truth).mean(0)
    rmse = (predicted - truth)[:, 1:].square().mean((0, 1, 3, 4)).sqrt()
    volume = predicted[:, :, 0].double().sum((2, 3))
    residual = crank_nicolson_loss(solver, solver.dt * scale).trajectory(predicted, bed=beds)
    metrics = {
        **{f"{field}_error": error for field, error in zip(FIELDS, errors, strict=True)},
        **{f"{field}_rmse": error for field, error in zip(FIELDS, rmse, strict=True)},
        "mass_error": (volume[:, 1:] / volume[:, :1] - 1).abs().mean(),
        "pde_residual": residual.sqrt(),
        "wall_discharge": wall_loss(predicted[:, 1:], solver.equation, solver.grid, 1.0).sqrt(),
    }
    return {name: float(value) for name, value in metrics.items()}


def compare_with_baselines(
    predicted: Tensor, truth: Tensor, beds: Tensor, solver: Solver, scale: Tensor
) -> dict[str, dict[str, float]]:
    """The metrics of a model, of no change, of the solver on the model's grid and of the labels."""
    candidates = {
        "model": predicted,
        "persistence": truth[:, :1].expand_as(truth),
        "solver": solver.rollout(truth[:, 0], truth.shape[1] - 1, bed=beds),
        "labels": truth,
    }
    return {name: scenario_metrics(f, truth, beds, solver, scale) for name, f in candidates.items()}
