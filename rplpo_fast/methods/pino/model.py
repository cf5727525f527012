"""The network that the PINO trains, in physical units."""

from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from rplpo_fast.data.dataset import Dataset
from rplpo_fast.data.description import rebuild_solver
from rplpo_fast.data.stored_model import TrainedModel
from rplpo_fast.methods.pino.scores import compare_with_baselines, crank_nicolson_loss, scenarios
from rplpo_fast.models import FNO
from rplpo_fast.models.arguments import check_batch
from rplpo_fast.nn.solver import Solver

BATCH = 32  # scenarios at a time, which bounds the memory of a large request


class BasinOperator(TrainedModel):
    """An FNO from a start (h, qx, qy) and its bed to the changes at all `steps` later frames."""

    change_scale: Tensor
    input_mean: Tensor
    input_scale: Tensor

    def __init__(self, solver: Solver, steps: int, settings: Any) -> None:
        super().__init__(solver, settings)
        grid, self.steps = solver.grid, steps
        self.fno = FNO(4, 3 * steps, grid.shape, periodic=grid.periodic, **settings.fno_sizes())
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
        """Predict whole scenarios, each in one pass of the network.

        Args:
            start: (batch, 3, x, y), the depth h and the discharges qx and qy.
            bed: the floor's elevation, (batch, x, y), or (x, y) for all.

        Returns:
            (batch, steps + 1, 3, x, y), beginning with `start` and on its device.

        Examples:
            >>> from rplpo_fast.data.basin import generate_basin
            >>> from rplpo_fast.methods.pino.task import PinoSettings, PinoTask
            >>> basin = generate_basin(resolution=8, frames=3, counts={"unlabelled": 0})
            >>> model = PinoTask(basin, PinoSettings.create("small")).model  # or rf.load(run)
            >>> model.rollout(basin.states("test")[:, 0], basin.splits["test"]["bed"]).shape
            torch.Size([12, 3, 3, 8, 8])
        """
        start, bed, shape = torch.as_tensor(start), torch.as_tensor(bed), self.solver.grid.shape
        check_batch(start, (3, *shape), "field, x, y")
        if bed.shape not in (shape, (len(start), *shape)):
            raise ValueError(
                f"expected a bed shaped {shape} for each start, got {tuple(bed.shape)}"
            )
        starts = start.to(self.change_scale).split(BATCH)
        beds = bed.to(self.change_scale).expand(len(start), *shape).split(BATCH)
        frames = [self(*batch).to(start.device) for batch in zip(starts, beds, strict=True)]
        return self.floored(torch.cat(frames), len(shape), self.solver.equation.positive)

    def report(
        self, dataset: Dataset, split: str = "test", folder: str | Path | None = None
    ) -> dict[str, dict[str, float]]:
        """Score this model on a split, beside persistence, the solver and the labels themselves.

        Args:
            dataset: scenarios on the model's grid, as `rplpo-fast generate basin` writes them.
            split: the one to score.
            folder: where to draw the last scenario, as states.png.

        Returns:
            Figures by row ("model", then each baseline) and by column.

        Examples:
            >>> from rplpo_fast.data.basin import generate_basin
            >>> from rplpo_fast.methods.pino.task import PinoSettings, PinoTask
            >>> basin = generate_basin(resolution=8, frames=3, counts={"unlabelled": 0})
            >>> model = PinoTask(basin, PinoSettings.create("small")).model  # or rf.load(run)
            >>> model.report(basin)["persistence"]["h_error"]
            1.0
        """
        frames, beds = scenarios(dataset, split)
        if not len(frames) or frames.shape[1] != self.steps + 1:
            raise ValueError(f"the {split} split must hold scenarios of {self.steps + 1} frames")
        if (dataset.solver.grid, dataset.solver.dt) != (self.solver.grid, self.solver.dt):
            raise ValueError(f"the model needs data on {self.solver.grid}, dt {self.solver.dt}")
        predicted = self.rollout(frames[:, 0], beds)
        scale = self.change_scale.cpu()
        if folder is not None:
            from rplpo_fast.evaluation.pictures import plot_scenario  # slow to import

            loss = crank_nicolson_loss(dataset.solver, torch.ones(3))
            (residual,) = loss.residual(predicted[-1:, -2], predicted[-1:, -1], bed=beds[-1])
            residual = residual / (loss.dt * scale[:, None, None])
            path = Path(folder) / "states.png"
            plot_scenario(predicted[-1], frames[-1], residual, dataset.solver, path)
        return compare_with_baselines(predicted, frames, beds, dataset.solver, scale)

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"steps": self.steps}

    @classmethod
    def rebuild(cls, settings: Any, description: dict[str, Any], **parts: Any) -> Self:
        if parts:
            raise ValueError(f"a PINO has no replaceable {', '.join(parts)}")
        return cls(rebuild_solver(description["solver"]), description["steps"], settings)
