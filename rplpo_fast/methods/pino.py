"""The physics-informed neural operator: an FNO whose loss also holds the equations and walls."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from rplpo_fast.data.dataset import Dataset
from rplpo_fast.methods.pino_metrics import change_errors, crank_nicolson_loss, scenarios
from rplpo_fast.methods.pino_operator import BasinOperator
from rplpo_fast.nn.wall_loss import wall_loss
from rplpo_fast.pde.grid import Grid
from rplpo_fast.training.settings import Settings, setting
from rplpo_fast.training.task import Stage, Task, seeded


@dataclass(frozen=True, kw_only=True)
class PinoSettings(Settings):
    """The chapter's PINO. With a `physics_weight` of 0 it is the chapter's FNO."""

    PRESETS: ClassVar[dict[str, dict[str, Any]]] = {
        "small": {
            "epochs": 200,
            "batch_size": 4,
            "learning_rate": 1.5e-2,
            "width": 16,
            "modes": 10,
            "head": 64,
        }
    }

    epochs: int = 2000
    batch_size: int = 8
    optimizer: str = "adamw"
    learning_rate: float = 3e-3
    schedule: str = "one-cycle"
    clip: float = 1.0
    physics_weight: float = setting(0.3, "λ, the weight of the PDE and wall losses", at_least=0)
    ramp: float = setting(0.2, "the part of training over which λ rises", at_least=0, at_most=1)
    labelled: int | None = setting(None, "labelled scenarios to use; all by default", at_least=1)
    unlabelled: int | None = setting(
        None, "unlabelled scenarios for the physics losses; all by default", at_least=0
    )
    augment: bool = setting(True, "train on the square's eight symmetries")
    width: int = setting(32, "the FNO's channels", at_least=1)
    modes: int = setting(12, "the FNO's Fourier modes along an axis", at_least=1)
    layers: int = setting(4, "the FNO's Fourier layers", at_least=1)
    head: int = setting(128, "the width of the FNO's last hidden layer", at_least=1)


class PinoTask(Task):
    """Minimises data + λ (PDE + wall). Unlabelled scenarios enter only the last two.

    An epoch has as many samples as the training split, however few of them are `labelled`, so
    that scarce labels get the same number of steps.
    """

    Model = BasinOperator
    Settings = PinoSettings
    frames: Tensor
    beds: Tensor
    unlabelled_starts: Tensor
    unlabelled_beds: Tensor
    validation_frames: Tensor
    validation_beds: Tensor

    def __init__(self, model: BasinOperator, dataset: Dataset) -> None:
        super().__init__(model, model.settings)
        frames, beds = scenarios(dataset, "train", self.settings.labelled)
        starts, unlabelled_beds = scenarios(dataset, "unlabelled", self.settings.unlabelled)
        validation_frames, validation_beds = scenarios(dataset, "validation")
        data = {
            "frames": frames,
            "beds": beds,
            "unlabelled_starts": starts[:, 0],
            "unlabelled_beds": unlabelled_beds,
            "validation_frames": validation_frames,
            "validation_beds": validation_beds,
        }
        for name, values in data.items():
            self.register_buffer(name, values, persistent=False)
        self.samples = len(dataset.states("train"))
        model.fit_scales(frames, beds)
        solver, scale = model.solver, model.change_scale
        if self.settings.augment and not _is_walled_square(solver.grid):
            raise ValueError("only a square with walls all round can be mirrored; set augment off")
        self.pde_loss = crank_nicolson_loss(solver, scale / model.steps)  # dt s / T
        self.discharge_scale = float(scale[1:].mean())

    @classmethod
    def from_dataset(cls, dataset: Dataset, settings: PinoSettings) -> Self:
        """An untrained operator with a basin data set."""
        steps = scenarios(dataset, "train")[0].shape[1] - 1
        with seeded(settings.seed):
            return cls(BasinOperator(dataset.solver, steps, settings), dataset)

    def stage(self, epoch: int) -> Stage:
        return Stage("base", self.samples, self.settings.batch_size, self.losses)

    def losses(self, index: Tensor, progress: Tensor) -> dict[str, Tensor]:
        """The losses on the labelled scenarios `index` and as many unlabelled ones."""
        index = index % len(self.frames)
        frames, beds = self._augmented(self.frames[index], self.beds[index])
        starts, weight = frames[:, 0], self.settings.physics_weight
        if weight and len(self.unlabelled_beds):
            picks = torch.randint_like(index, len(self.unlabelled_beds))
            more = self._augmented(self.unlabelled_starts[picks, None], self.unlabelled_beds[picks])
            starts, beds = torch.cat([starts, more[0][:, 0]]), torch.cat([beds, more[1]])
        predicted = self.model(starts, beds)
        data = change_errors(predicted[: len(frames)], frames).mean()
        if not weight:
            return {"loss": data, "data": data}
        pde = self.pde_loss.trajectory(predicted, bed=beds)
        equation, grid = self.pde_loss.equation, self.pde_loss.grid
        wall = wall_loss(predicted[:, 1:], equation, grid, self.discharge_scale)
        ramp = (progress / self.settings.ramp).clamp(max=1) if self.settings.ramp else 1
        return {"loss": data + weight * ramp * (pde + wall), "data": data, "pde": pde, "wall": wall}

    def validate(self) -> dict[str, float]:
        if not len(self.validation_frames):
            return {}
        predicted = self.model.rollout(self.validation_frames[:, 0], self.validation_beds)
        return {"change_error": float(change_errors(predicted, self.validation_frames).mean())}

    def _augmented(self, frames: Tensor, beds: Tensor) -> tuple[Tensor, Tensor]:
        if not self.settings.augment:
            return frames, beds
        return apply_symmetries(frames, beds, torch.rand(len(beds), 3, device=beds.device) < 0.5)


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
