"""The network that the PINO trains, in physical units."""

from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from rplpo_fast.data.dataset import Dataset
from rplpo_fast.data.description import describe_solver, rebuild_solver
from rplpo_fast.data.stored_model import TrainedModel
from rplpo_fast.methods.pino_metrics import compare_with_baselines, scaled_residuals, scenarios
from rplpo_fast.models import FNO
from rplpo_fast.models.arguments import check_batch
from rplpo_fast.nn.solver import Solver

BATCH = 32  # scenarios at a time, which bounds the memory of a large request


class BasinOperator(TrainedModel):
    """An FNO from a start (h, qx, qy) and its bed to the changes at all `steps` later frames."""

    method = "pino"
    change_scale: Tensor
    input_mean: Tensor
    input_scale: Tensor

    def __init__(self, solver: Solver, steps: int, settings: Any) -> None:
        super().__init__(settings)
        self.solver, self.steps = solver, steps
        sizes = {name: getattr(settings, name) for name in ("width", "modes", "layers", "head")}
        self.fno = FNO(4, 3 * steps, solver.grid.shape, periodic=solver.grid.periodic, **sizes)
        self.register_buffer("change_scale", torch.ones(3))
        self.register_buffer("input_mean", torch.zeros(4, 1, 1))
        self.register_buffer("input_scale", torch.ones(4, 1, 1))

    def fit_scales(self, frames: Tensor, beds: Tensor) -> None:
        """Take the typical inputs, and each field's RMS change, from the labelled scenarios."""
        change = (frames[:, 1:] - frames[:, :1]).square().mean((0, 1, 3, 4)).sqrt()
        if not (change > 0).all():
            raise ValueError("h, qx and qy must each change in some labelled scenario")
        self.change_scale.copy_(change)
        self.input_mean[0] = (frames[:, 0, 0] + beds).mean()
        self.input_mean[3] = beds.mean()
        # The labelled beds may all be flat, so a tenth of the depth bounds their scale from below.
        relief = torch.maximum(beds.std(), frames[:, 0, 0].mean() / 10)
        self.input_scale.copy_(torch.cat([change, relief[None]])[:, None, None])

    def forward(self, start: Tensor, bed: Tensor) -> Tensor:
        """From (batch, field, x, y) and (batch, x, y): (batch, steps + 1, field, x, y)."""
        h, qx, qy = start.unbind(1)
        # The surface stands in for the depth, in which the bed would drown the hump.
        inputs = (torch.stack([h + bed, qx, qy, bed], dim=1) - self.input_mean) / self.input_scale
        changes = self.fno(inputs).unflatten(1, (self.steps, 3)) * self.change_scale[:, None, None]
        return torch.cat([start[:, None], start[:, None] + changes], dim=1)

    @torch.no_grad()
    def rollout(self, start: Any, bed: Any) -> Tensor:
        """The frames from `start` on, on its device. `bed` is (batch, x, y), or (x, y) for all."""
        start, bed, shape = torch.as_tensor(start), torch.as_tensor(bed), self.solver.grid.shape
        check_batch(start, (3, *shape), "field, x, y")
        if bed.shape not in (shape, (len(start), *shape)):
            raise ValueError(
                f"expected a bed shaped {shape} for each start, got {tuple(bed.shape)}"
            )
        starts = start.to(self.change_scale).split(BATCH)
        beds = bed.to(self.change_scale).expand(len(start), *shape).split(BATCH)
        return torch.cat(
            [self(*batch).to(start.device) for batch in zip(starts, beds, strict=True)]
        )

    def report(
        self, dataset: Dataset, split: str = "test", folder: str | Path | None = None
    ) -> dict[str, dict[str, float]]:
        """The chapter's metrics for this model and its baselines, with a picture in `folder`."""
        frames, beds = scenarios(dataset, split)
        if not len(frames) or frames.shape[1] != self.steps + 1:
            raise ValueError(f"the {split} split must hold scenarios of {self.steps + 1} frames")
        if (dataset.solver.grid, dataset.solver.dt) != (self.solver.grid, self.solver.dt):
            raise ValueError(f"the model needs data on {self.solver.grid}, dt {self.solver.dt}")
        predicted = self.rollout(frames[:, 0], beds)
        scale = self.change_scale.cpu()
        if folder is not None:
            from rplpo_fast.evaluation.pictures import plot_scenario  # slow to import

            residual = scaled_residuals(predicted[-1], beds[-1], dataset.solver, scale)[-1]
            path = Path(folder) / "states.png"
            plot_scenario(predicted[-1], frames[-1], residual, dataset.solver, path)
        return compare_with_baselines(predicted, frames, beds, dataset.solver, scale)

    def describe(self) -> dict[str, Any]:
        return {"solver": describe_solver(self.solver), "steps": self.steps}

    @classmethod
    def rebuild(cls, settings: Any, description: dict[str, Any], **parts: Any) -> Self:
        if parts:
            raise ValueError(f"a PINO has no replaceable {', '.join(parts)}")
        return cls(rebuild_solver(description["solver"]), description["steps"], settings)
