"""The paper's encoder and transition, and FNO*: the two trained on the data alone."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

from torch import Tensor, nn

from rplpo_fast.evaluation.metrics import relative_error
from rplpo_fast.methods.pairs import PairSettings, PairTask, StepModel
from rplpo_fast.methods.sensor_task import SensorData
from rplpo_fast.models import FNO, TransformerEncoder, UNetEncoder
from rplpo_fast.nn.solver import Solver
from rplpo_fast.sensing.interpolation import fill_gaps
from rplpo_fast.sensing.sensors import Sensors
from rplpo_fast.training.settings import setting

SMALL = {
    "epochs": 3,
    "batch_size": 10,
    "run_length": 5,
    "optimizer": "adamw",
    "schedule": "one-cycle",
    "learning_rate": 6e-3,
    "clip": 1.0,
    "channels": 16,
    "multipliers": (1, 2),
    "blocks": 1,
    "dropout": 0.0,
    "width": 20,
    "modes": 12,
    "layers": 3,
    "head": 32,
}


@dataclass(frozen=True, kw_only=True)
class NetworkSettings(PairSettings):
    """The encoder's shape."""

    PRESETS: ClassVar[dict[str, dict[str, Any]]] = {"small": SMALL}

    encoder: str = setting("unet", "the encoder's kind", choices=("unet", "transformer"))
    channels: int = setting(32, "the U-Net's width; a quarter of the Transformer's", at_least=1)
    multipliers: tuple[int, ...] = setting((1, 2, 2, 2), "each U-Net level's width", at_least=1)
    blocks: int = setting(2, "blocks in a U-Net level; half the Transformer's layers", at_least=1)
    dropout: float = setting(0.1, "the encoder's dropout", at_least=0, at_most=1)


class EncoderTransition(StepModel):
    """Encodes a history to a full state, advances that, and reads the sensors from the result.

    Both networks work in standardised units. `encoder` maps (batch, history, field, sensor),
    with gaps filled, to a state (batch, field, x, y). `transition` maps a state to its change.
    """

    def __init__(
        self,
        sensors: Sensors,
        solver: Solver,
        settings: NetworkSettings,
        encoder: nn.Module | None = None,
        transition: nn.Module | None = None,
    ) -> None:
        super().__init__(sensors, solver, settings)
        grid, fields = solver.grid, len(solver.fields)
        self.encoder = encoder or _make_encoder(sensors, fields, settings)
        self.transition = transition or FNO(
            fields, fields, grid.shape, periodic=grid.periodic, **settings.fno_options()
        )

    def encode(self, history: Tensor) -> Tensor:
        return self.sensors.overwrite(self.encoder(fill_gaps(history)), history[:, -1])

    def advance(self, state: Tensor) -> Tensor:
        """The state one step later."""
        change = self.change.view(-1, *[1] * self.sensors.grid.ndim)
        return state.addcmul(change, self.transition(state))

    def step(self, history: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        after = self.advance(state)
        return self.sensors.sample(after), after

    def with_sensors(self, sensors: Sensors) -> Self:
        """This model reading another layout of sensors, which a Transformer encoder allows."""
        if not isinstance(self.encoder, TransformerEncoder):
            raise ValueError("only a model trained with the transformer encoder can change sensors")
        if sensors.grid != self.sensors.grid:
            raise ValueError(f"the sensors must be on the model's {self.sensors.grid}")
        moved = type(self)(sensors, self.solver, self.settings, transition=self.transition)
        layout = moved.encoder.get_submodule("interpolation").state_dict(
            prefix="encoder.interpolation."
        )
        moved.load_state_dict({**self.state_dict(), **layout})
        moved.method = self.method
        return moved.to(self.mean.device).eval()


def _make_encoder(sensors: Sensors, fields: int, settings: NetworkSettings) -> nn.Module:
    problem = (fields, settings.history, sensors.grid.shape, sensors.places)
    shared: dict[str, Any] = {"periodic": sensors.grid.periodic, "dropout": settings.dropout}
    if settings.encoder == "transformer":
        return TransformerEncoder(
            *problem, width=4 * settings.channels, layers=2 * settings.blocks, **shared
        )
    return UNetEncoder(
        *problem,
        channels=settings.channels,
        multipliers=settings.multipliers,
        blocks=settings.blocks,
        **shared,
    )


class FnoStarTask(PairTask):
    Model = EncoderTransition
    Settings: ClassVar[Any] = NetworkSettings

    def __init__(self, model: EncoderTransition, data: SensorData) -> None:
        super().__init__(model, data)
        self.labels = None if self.states is None else self.cut(self.states, model.history)

    def losses(self, index: Tensor, progress: Tensor) -> dict[str, Tensor]:
        return self.supervised(index)[0]

    def supervised(self, index: Tensor) -> tuple[dict[str, Tensor], Tensor, Tensor]:
        """The losses on known values, with the encoded and the advanced states that gave them."""
        runs = self.runs(index)
        before = self.model.encode(self.histories(runs[:, :-1]))
        after = self.model.advance(before)
        data = self.data_loss(self.model.sensors.sample(after), runs)
        labels = self.label_loss(index, before)
        return {"loss": sum(labels.values(), data), "data": data, **labels}, before, after

    def label_loss(self, index: Tensor, before: Tensor) -> dict[str, Tensor]:
        """The encoder's error on the trajectories whose full states are known, if any are."""
        if self.labels is None:
            return {}
        labels = self.labels(index)[:, self.model.history - 1 : -1].flatten(0, 1)
        return {"states": relative_error(before, labels).mean()}
