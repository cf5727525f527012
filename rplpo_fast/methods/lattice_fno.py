"""The FNO baseline, which works on the lattice of sensors and knows no physics."""

from dataclasses import dataclass
from typing import Any, ClassVar

from torch import Tensor, nn

from rplpo_fast.methods.pairs import PairSettings, PairTask, StepModel
from rplpo_fast.methods.sensor_task import SensorData
from rplpo_fast.models import FNO
from rplpo_fast.nn.solver import Solver
from rplpo_fast.sensing import interpolation
from rplpo_fast.sensing.sensors import Sensors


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

    def next_readings(self, history: Tensor) -> Tensor:
        history = interpolation.fill_gaps(history)
        change = self.transition(history.flatten(1, 2).unflatten(-1, self.lattice)).flatten(2)
        return history[:, -1] + self.change[:, None] * change

    def encode(self, history: Tensor) -> Tensor:
        return interpolation.spline(self.sensors, interpolation.fill_gaps(history)[:, -1])

    def step(self, history: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        readings = self.next_readings(history)
        return readings, interpolation.spline(self.sensors, readings)


class LatticeFnoTask(PairTask):
    Model = LatticeFno
    Settings = LatticeFnoSettings

    def __init__(self, model: LatticeFno, data: SensorData) -> None:
        if data.train.states is not None:
            raise ValueError("fno has no encoder to learn from full states; leave them out")
        super().__init__(model, data)

    def losses(self, index: Tensor, progress: Tensor) -> dict[str, Tensor]:
        runs = self.runs(index)
        following = self.model.next_readings(self.histories(runs[:, :-1]))
        return {"loss": self.data_loss(following, runs)}
