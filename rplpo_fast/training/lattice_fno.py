"""The FNO baseline, which works on the lattice of sensors and knows no physics."""

from dataclasses import dataclass
from typing import Any, ClassVar

from torch import Tensor, nn

from rplpo_fast import interpolation
from rplpo_fast.models import FNO
from rplpo_fast.sensors import Sensors
from rplpo_fast.solver import Solver
from rplpo_fast.training.pairs import PairSettings, PairTask, StepModel


@dataclass(frozen=True, kw_only=True)
class LatticeFnoSettings(PairSettings):
    PRESETS: ClassVar[dict[str, dict[str, Any]]] = {
        "small": {"epochs": 20, "schedule": "one-cycle", "learning_rate": 5e-3}
    }

    width: int = 48
    layers: int = 5


def lattice_of(sensors: Sensors, method: str) -> tuple[int, ...]:
    """The shape of the sensors' lattice, which `method` cannot do without."""
    if sensors.lattice is None:
        raise ValueError(
            f"{method} needs sensors on a lattice, listed last axis fastest; "
            "for other layouts use rplpo, fno-star or assimilation"
        )
    return sensors.lattice


class LatticeFno(StepModel):
    """Predicts the readings' change from their history. Its full states are a spline of them."""

    def __init__(
        self, sensors: Sensors, solver: Solver, settings: Any, transition: nn.Module | None = None
    ) -> None:
        super().__init__(sensors, solver, settings)
        self.lattice, fields = lattice_of(sensors, "fno"), len(solver.fields)
        self.transition = transition or FNO(
            self.history * fields,
            fields,
            self.lattice,
            periodic=sensors.grid.periodic,
            **settings.fno_options(),
        )

    def forward(self, history: Tensor) -> Tensor:
        history = interpolation.fill_gaps(history)
        change = self.transition(history.flatten(1, 2).unflatten(-1, self.lattice)).flatten(2)
        return history[:, -1] + self.change[:, None] * change

    def encode(self, history: Tensor) -> Tensor:
        return interpolation.spline(self.sensors, interpolation.fill_gaps(history)[:, -1])

    def step(self, history: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        readings = self(history)
        return readings, interpolation.spline(self.sensors, readings)


class LatticeFnoTask(PairTask):
    Model = LatticeFno
    Settings = LatticeFnoSettings

    def losses(self, index: Tensor, progress: Tensor) -> dict[str, Tensor]:
        runs = self.runs(index)
        return {"loss": self.data_loss(self.model(self.histories(runs[:, :-1])), runs)}
