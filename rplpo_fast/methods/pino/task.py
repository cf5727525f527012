"""Training the PINO: an FNO whose loss also holds the equations and the walls."""

from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from rplpo_fast.data.dataset import Dataset
from rplpo_fast.data.derived_solvers import changed
from rplpo_fast.data.seeds import seeded
from rplpo_fast.methods.memory import check_memory
from rplpo_fast.methods.pino.model import BasinOperator
from rplpo_fast.methods.pino.scores import change_errors, crank_nicolson_loss, scenarios
from rplpo_fast.methods.settings import PinoSettings
from rplpo_fast.methods.unused import check_used
from rplpo_fast.nn.loss import PDELoss
from rplpo_fast.nn.solver import Solver
from rplpo_fast.nn.wall_loss import wall_loss
from rplpo_fast.pde.grid import Grid
from rplpo_fast.training.task import Arrays, Losses, Stage, Task


class PinoTask(Task):
    """Minimises data + λ (PDE + wall). Unlabelled scenarios enter only the last two.

    An epoch has as many samples as the training split, however few of them are `labelled`, so
    that scarce labels get the same number of steps.
    """

    def __init__(self, dataset: Dataset, settings: PinoSettings) -> None:
        check_used(settings, ())
        frames, beds = scenarios(dataset, "train", settings.labelled)
        starts, unlabelled_beds = scenarios(dataset, "unlabelled", settings.unlabelled)
        validation_frames, validation_beds = scenarios(dataset, "validation")
        if settings.augment and not _is_walled_square(dataset.solver.grid):
            raise ValueError("only a square with walls all round can be mirrored; set augment off")
        samples = len(dataset.states("train"))
        check_memory(settings, dataset.solver.grid.shape, frames.shape[2], samples)
        with seeded(settings.seed):
            model = BasinOperator(dataset.solver, frames.shape[1] - 1, settings)
        model.fit_scales(frames, beds)
        data = Arrays(
            frames=frames,
            beds=beds,
            unlabelled_starts=starts[:, :1],
            unlabelled_beds=unlabelled_beds,
            validation_frames=validation_frames,
            validation_beds=validation_beds,
        )
        super().__init__(model, data)
        self.samples = samples
        scale = model.change_scale / model.steps  # dt s / T
        if settings.residual == "source":
            self.pde = crank_nicolson_loss(model.solver, scale)
        else:
            self.pde = closest_loss(model.solver, scale, frames, beds)
        self.discharge_scale = float(model.change_scale[1:].mean())

    def stage(self, epoch: int) -> Stage:
        return Stage("base", self.samples, self.settings.batch_size, self.losses)

    def losses(self, index: Tensor, progress: Tensor) -> Losses:
        """The losses on the labelled scenarios `index` and some unlabelled ones."""
        given, index = self.data, index % len(self.data.frames)
        frames, beds = self._augmented(given.frames[index], given.beds[index])
        starts, weight = frames[:, 0], self.settings.physics_weight
        if weight and len(given.unlabelled_beds):
            picks = torch.randint_like(
                index.repeat(self.settings.unlabelled_ratio), len(given.unlabelled_beds)
            )
            more = self._augmented(given.unlabelled_starts[picks], given.unlabelled_beds[picks])
            starts, beds = torch.cat([starts, more[0][:, 0]]), torch.cat([beds, more[1]])
        predicted = self.model(starts, beds)
        data = change_errors(predicted[: len(frames)], frames).mean()
        if not weight:
            return {"loss": data, "data": data}
        pde = self.pde.trajectory(predicted, bed=beds)
        wall = wall_loss(predicted[:, 1:], self.pde.equation, self.pde.grid, self.discharge_scale)
        ramp = (progress / self.settings.ramp).clamp(max=1) if self.settings.ramp else 1
        return {"loss": data + weight * ramp * (pde + wall), "data": data, "pde": pde, "wall": wall}

    def validate(self) -> dict[str, float]:
        if not len(frames := self.data.validation_frames):
            return {}
        predicted = self.model.rollout(frames[:, 0], self.data.validation_beds)
        return {"change_error": float(change_errors(predicted, frames).mean())}

    def _augmented(self, frames: Tensor, beds: Tensor) -> tuple[Tensor, Tensor]:
        if not self.settings.augment:
            return frames, beds
        return apply_symmetries(frames, beds, torch.rand(len(beds), 3, device=beds.device) < 0.5)


def closest_loss(solver: Solver, scale: Tensor, frames: Tensor, beds: Tensor) -> PDELoss:
    """The residual of the solver's own step, at its order or the fourth: whichever labels obey.

    The PDE loss leads the network to its own solution, and so can be no better than that is.
    Labels from a finer grid are far closer to the fourth order's.
    """
    given = solver.equation, solver.grid, solver.dt
    losses = []
    for order in dict.fromkeys([solver.order, 4]):
        with suppress(ValueError):  # an equation or a grid that has no fourth order
            stepper = changed(solver, order=order)
            substeps = stepper.stable_substeps(frames[:, 0], bed=beds)
            options: Any = stepper.options | {"substeps": substeps, "scale": scale.tolist()}
            losses.append(PDELoss(*given, **options))
    return min(losses, key=lambda loss: float(loss.trajectory(frames, bed=beds)))


def apply_symmetries(frames: Tensor, beds: Tensor, choices: Tensor) -> tuple[Tensor, Tensor]:
    """Mirror x, mirror y and swap the axes of each scenario, as its three `choices` say."""
    in_x, in_y, swapped = choices.T.reshape(3, -1, 1, 1, 1)

    def moved(values: Tensor) -> Tensor:
        values = torch.where(in_x, values.flip(-2), values)
        values = torch.where(in_y, values.flip(-1), values)
        return torch.where(swapped, values.mT, values)

    h, qx, qy = map(moved, frames.unbind(2))
    qx, qy = torch.where(in_x, -qx, qx), torch.where(in_y, -qy, qy)
    fields = [h, torch.where(swapped, qy, qx), torch.where(swapped, qx, qy)]
    return torch.stack(fields, dim=2), moved(beds[:, None])[:, 0]


def _is_walled_square(grid: Grid) -> bool:
    walled = all(rule == "wall" for sides in grid.boundary for rule in sides)
    return walled and len(set(grid.shape)) == len(set(grid.extent)) == 1
