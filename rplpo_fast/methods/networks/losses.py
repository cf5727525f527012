"""The losses of a batch of pairs. Each takes the model, the batch and the task's PDE loss."""

from typing import Any

import torch
from torch import Tensor

from rplpo_fast.evaluation.metrics import misfit, relative_error
from rplpo_fast.methods.networks.models import EncoderTransition, StepModel, lattice_of
from rplpo_fast.methods.networks.pairs import Batch
from rplpo_fast.nn.loss import PDELoss
from rplpo_fast.training.task import Losses


def readings_only(model: StepModel, batch: Batch, pde: Any) -> Losses:
    """The data loss of a model without full states."""
    return {"loss": _data_loss(model, model.next_readings(batch.inputs, batch.now), batch)}


def supervised(model: EncoderTransition, batch: Batch, pde: Any) -> Losses:
    """The data loss, and the encoder's error on any states that are known."""
    before = model.encode(batch.inputs)
    return _on_known_values(model, batch, before, model.advance(before, batch.now))


def supervised_with_lattice_pde(model: EncoderTransition, batch: Batch, pde: PDELoss) -> Losses:
    """The same, plus a PDE loss that takes the sensors' lattice for the grid."""
    before = model.encode(batch.inputs)
    after = model.advance(before, batch.now)
    losses = _on_known_values(model, batch, before, after)
    coarse = pde(on_lattice(model, before), on_lattice(model, after), **model.clock(batch.now))
    return losses | {"loss": losses["loss"] + model.settings.gamma * coarse, "pde": coarse}


def routed(model: EncoderTransition, batch: Batch, pde: PDELoss, with_data: bool = True) -> Losses:
    """RPLPO's base losses: the data loss trains both networks, and each PDE loss only its own."""
    states = model.encode(batch.histories.flatten(0, 1)).unflatten(0, batch.histories.shape[:2])
    before = states[:, :-1].flatten(0, 1)
    # The cut here keeps the transition's PDE loss from the encoder.
    start = before.detach().requires_grad_()
    after = model.advance(start, batch.now)
    data = _data_loss(model, model.read(after), batch)
    pdes = {
        "encoder_pde": pde.trajectory(states, **model.clock(batch.times[:, 0])),
        "transition_pde": _step_pde(pde, start, after, model.clock(batch.now)),
    }
    labels = _label_loss(batch, before)
    loss = _gamma(model, "encoder") * pdes["encoder_pde"]
    loss = loss + _gamma(model, "transition") * pdes["transition_pde"]
    if with_data:
        # Worth 0, the last term hands the data loss's gradient across the cut, so that one
        # backward pass through the encoder serves all the losses.
        (pull,) = torch.autograd.grad(data, start, retain_graph=True)
        loss = loss + data + ((before - start.detach()) * pull).sum()
    return {"loss": sum(labels.values(), loss), "data": data, **pdes, **labels}


def unlabelled(model: EncoderTransition, batch: Batch, pde: PDELoss) -> Losses:
    """The transition's PDE loss from every history, for which no target is needed."""
    before = model.encode(batch.histories.flatten(0, 1))
    now = batch.times.flatten()
    loss = _step_pde(pde, before, model.advance(before, now), model.clock(now))
    return {"loss": _gamma(model, "transition") * loss, "transition_pde": loss}


def on_lattice(model: StepModel, values: Tensor) -> Tensor:
    return model.sensors.sample(values).unflatten(-1, lattice_of(model))


def _on_known_values(
    model: EncoderTransition, batch: Batch, before: Tensor, after: Tensor
) -> Losses:
    data = _data_loss(model, model.read(after), batch)
    labels = _label_loss(batch, before)
    return {"loss": sum(labels.values(), data), "data": data, **labels}


def _data_loss(model: StepModel, prediction: Tensor, batch: Batch) -> Tensor:
    if model.settings.data_loss == "relative_l2":
        return relative_error(prediction, batch.targets).mean()
    error = misfit(prediction, batch.targets)
    return (error.abs() if model.settings.data_loss == "l1" else error.square()).mean()


def _label_loss(batch: Batch, before: Tensor) -> Losses:
    return {} if batch.states is None else {"states": relative_error(before, batch.states).mean()}


def _step_pde(pde: PDELoss, before: Tensor, after: Tensor, clock: dict[str, Tensor]) -> Tensor:
    """The PDE loss as a target for `after` alone, which must not bend a learned coefficient."""
    if held := {name: value.detach() for name, value in pde.named_parameters()}:
        return torch.func.functional_call(pde, held, (before.detach(), after), clock)
    return pde(before.detach(), after, **clock)


def _gamma(model: StepModel, network: str) -> float:
    own = getattr(model.settings, f"{network}_gamma")
    return model.settings.gamma if own is None else own
