"""RPLPO: PDE losses on the encoded state, routed to one network each, and two-stage fine-tuning."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from rplpo_fast.methods.fno_star import EncoderTransition, FnoStarTask
from rplpo_fast.methods.physics import PhysicsSettings, pde_loss
from rplpo_fast.methods.sensor_task import SensorData
from rplpo_fast.training.settings import setting
from rplpo_fast.training.task import Stage


@dataclass(frozen=True, kw_only=True)
class RoutedSettings(PhysicsSettings):
    encoder_gamma: float | None = setting(None, "gamma for the encoder's loss alone", at_least=0)
    transition_gamma: float | None = setting(
        None, "gamma for the transition's loss alone", at_least=0
    )


@dataclass(frozen=True, kw_only=True)
class RplpoSettings(RoutedSettings):
    base_epochs: int = setting(100, "epochs of base training between fine-tunings", at_least=1)
    transition_epochs: int = setting(
        10, "epochs that tune the transition on unlabelled data", at_least=0
    )
    encoder_epochs: int = setting(10, "epochs that then tune the encoder on the data", at_least=0)


class RoutedTask(FnoStarTask):
    """Base training: the data loss trains both networks, and each PDE loss only its own."""

    USES_DATA = True

    def __init__(self, model: EncoderTransition, data: SensorData) -> None:
        super().__init__(model, data)
        self.pde = pde_loss(self, model.solver.equation, model.solver.grid)
        self.encoder_gamma, self.transition_gamma = (
            self.settings.gamma if gamma is None else gamma
            for gamma in (self.settings.encoder_gamma, self.settings.transition_gamma)
        )

    def losses(self, index: Tensor, progress: Tensor) -> dict[str, Tensor]:
        model, runs = self.model, self.runs(index)
        states = model.encode(self.histories(runs)).unflatten(0, (len(runs), -1))
        before = states[:, :-1].flatten(0, 1)
        # The cut here keeps the transition's PDE loss from the encoder.
        start = before.detach().requires_grad_()
        after = model.advance(start)
        data = self.data_loss(model.sensors.sample(after), runs)
        encoder_pde = self.pde.trajectory(states)
        transition_pde = self.transition_pde(start, after)
        labels = self.label_loss(index, before)
        loss = self.encoder_gamma * encoder_pde + self.transition_gamma * transition_pde
        if self.USES_DATA:
            # Worth 0, the last term hands the data loss's gradient across the cut, so that one
            # backward pass through the encoder serves all the losses.
            (pull,) = torch.autograd.grad(data, start, retain_graph=True)
            loss = loss + data + ((before - start.detach()) * pull).sum()
        pde = {"encoder_pde": encoder_pde, "transition_pde": transition_pde}
        return {"loss": sum(labels.values(), loss), "data": data, **pde, **labels}

    def transition_pde(self, before: Tensor, after: Tensor) -> Tensor:
        """The PDE loss as a target for `after` alone, which must not bend a learned coefficient."""
        coefficients = self.pde.equation.coefficients.items()
        held = {name: c.detach() for name, c in coefficients if isinstance(c, nn.Parameter)}
        return self.pde(before.detach(), after, **held)


class PidlTask(RoutedTask):
    """PIDL: the two PDE losses without the data loss."""

    Settings = RoutedSettings
    USES_DATA = False


class RplpoTask(RoutedTask):
    """Base training and, where there are unlabelled data, the two stages of fine-tuning in turn."""

    Settings = RplpoSettings

    def __init__(self, model: EncoderTransition, data: SensorData) -> None:
        super().__init__(model, data)
        if self.unlabelled is not None:
            self.unlabelled_runs = self.cut(self.unlabelled, model.history - 1)

    def stage(self, epoch: int) -> Stage:
        settings, model, base = self.settings, self.model, super().stage(epoch)
        cycle = settings.base_epochs + settings.transition_epochs + settings.encoder_epochs
        tuned = epoch % cycle - settings.base_epochs
        if self.unlabelled is None or tuned < 0:
            return base
        if tuned >= settings.transition_epochs:
            return Stage(
                "encoder", base.samples, base.batch_size, self.encoder_losses, model.transition
            )
        runs = self.unlabelled_runs
        batch_size = self.runs_per_batch(runs, model.history - 1)
        return Stage("transition", len(runs), batch_size, self.transition_losses, model.encoder)

    def transition_losses(self, index: Tensor, progress: Tensor) -> dict[str, Tensor]:
        before = self.model.encode(self.histories(self.unlabelled_runs(index)))
        pde = self.transition_pde(before, self.model.advance(before))
        return {"loss": self.transition_gamma * pde, "transition_pde": pde}

    def encoder_losses(self, index: Tensor, progress: Tensor) -> dict[str, Tensor]:
        return self.supervised(index)[0]
