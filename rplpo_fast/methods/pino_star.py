"""PINO*: the PDE loss taken on the sensors' lattice as if that were the grid, biased on purpose."""

import dataclasses

from torch import Tensor

from rplpo_fast.methods.fno_star import EncoderTransition, FnoStarTask
from rplpo_fast.methods.lattice_fno import lattice_of
from rplpo_fast.methods.physics import PhysicsSettings, pde_loss
from rplpo_fast.methods.sensor_task import SensorData


class PinoStarTask(FnoStarTask):
    Settings = PhysicsSettings

    def __init__(self, model: EncoderTransition, data: SensorData) -> None:
        super().__init__(model, data)
        grid, equation = model.solver.grid, model.solver.equation
        self.lattice = lattice_of(model.sensors, "pino-star")
        fields = {
            name: self.on_lattice(value.detach().expand(1, *grid.shape))[0]
            for name, value in equation.coefficients.items()
            if isinstance(value, Tensor) and value.numel() > 1
        }
        coarse = dataclasses.replace(grid, shape=self.lattice)
        try:
            self.pde = pde_loss(self, equation(**fields), coarse)
        except ValueError as error:
            raise ValueError(f"pino-star takes the sensors for its grid, and {error}") from None

    def on_lattice(self, values: Tensor) -> Tensor:
        return self.model.sensors.sample(values).unflatten(-1, self.lattice)

    def losses(self, index: Tensor, progress: Tensor) -> dict[str, Tensor]:
        losses, before, after = self.supervised(index)
        pde = self.pde(self.on_lattice(before), self.on_lattice(after))
        return {**losses, "loss": losses["loss"] + self.settings.gamma * pde, "pde": pde}
