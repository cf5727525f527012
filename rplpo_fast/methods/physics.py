"""The PDE loss on a step model's standardised states."""

from dataclasses import dataclass
from typing import Any

from rplpo_fast.methods.fno_star import NetworkSettings
from rplpo_fast.methods.pairs import PairTask
from rplpo_fast.nn.loss import PDELoss
from rplpo_fast.pde.equation import Equation
from rplpo_fast.pde.grid import Grid
from rplpo_fast.training.settings import setting


@dataclass(frozen=True, kw_only=True)
class PhysicsSettings(NetworkSettings):
    gamma: float = setting(0.1, "the weight of the PDE losses", at_least=0)
    residual_scale: str = setting(
        "change",
        "what divides each field's residual: its typical change in a step, its deviation, or none",
        choices=("change", "deviation", "none"),
    )


def pde_loss(task: PairTask, equation: Equation, grid: Grid) -> PDELoss:
    """A loss that takes the task's standardised states, and its residual in physical units."""
    model = task.model
    scales = {"change": model.std * model.change, "deviation": model.std, "none": model.std**0}
    options: dict[str, Any] = {
        **model.solver.options,
        "substeps": task.substeps(),
        "mean": model.mean.tolist(),
        "std": model.std.tolist(),
        "scale": scales[task.settings.residual_scale].tolist(),
    }
    return PDELoss(equation, grid, model.solver.dt, **options)
