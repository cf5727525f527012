"""Each method as a cycle of phases. A phase is a loss, its pairs and what it freezes."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from rplpo_fast.methods.networks import losses
from rplpo_fast.methods.networks.models import EncoderTransition, StepModel, lattice_of
from rplpo_fast.methods.networks.pairs import Batch, Pairs
from rplpo_fast.methods.sensor_data import SensorData, trial_states
from rplpo_fast.nn.loss import PDELoss
from rplpo_fast.pde.boundary import map_values
from rplpo_fast.pde.equation import Equation
from rplpo_fast.pde.grid import Grid
from rplpo_fast.pde.series import Series
from rplpo_fast.training.task import Losses, Stage, Task

VALIDATION_HISTORIES = 512


class Phase(NamedTuple):
    loss: Callable[[Any, Batch, Any], Losses]
    pairs: Pairs
    name: str = "base"
    epochs: int = 1
    frozen: nn.Module | None = None


class StepTask(Task):
    """Goes round its `phases` for as many epochs as training has."""

    def __init__(self, model: StepModel, data: SensorData, *phases: Phase) -> None:
        super().__init__(model, data)
        model.fit_scales(data.readings)
        if model.drive is not None:
            model.drive.fit(model, trial_states(model, data.readings), data.substeps(model))
        self.phases = phases
        self.pairs = nn.ModuleList(phase.pairs for phase in phases)  # to follow it to the device
        self.pde: PDELoss | None = None

    def with_pde(self, equation: Equation | None = None, grid: Grid | None = None) -> "StepTask":
        """Add a PDE loss that takes standardised states, and its residual in physical units."""
        model, solver = self.model, self.model.solver
        units = {"mean": model.mean, "std": model.std, "scale": self.residual_scale()}
        options = solver.options | {name: value.tolist() for name, value in units.items()}
        options["substeps"] = self.data.substeps(model)
        self.pde = PDELoss(equation or solver.equation, grid or solver.grid, solver.dt, **options)
        return self

    def residual_scale(self) -> Tensor:
        """What divides each field's physical residual."""
        std = self.model.std
        scales = {"change": std * self.model.change, "deviation": std, "none": std**0}
        return scales[self.settings.residual_scale]

    def stage(self, epoch: int) -> Stage:
        epoch %= sum(phase.epochs for phase in self.phases)
        for phase in self.phases:
            if (epoch := epoch - phase.epochs) < 0:
                break

        def of_runs(index: Tensor, progress: Tensor) -> Losses:
            return phase.loss(self.model, phase.pairs(index), self.pde)

        pairs = phase.pairs
        return Stage(phase.name, len(pairs.runs), pairs.runs_per_batch, of_runs, phase.frozen)

    def validate(self) -> dict[str, float]:
        return self.data.validation_error(self.model.predict_readings, 1, VALIDATION_HISTORIES)


def rplpo(model: EncoderTransition, data: SensorData) -> StepTask:
    """The paper's algorithm."""
    return StepTask(model, data, *papers_phases(model, data)).with_pde()


def papers_phases(model: EncoderTransition, data: SensorData) -> list[Phase]:
    """Base training and, where there are unlabelled data, the two stages of fine-tuning in turn."""
    settings, pairs = model.settings, _labelled(model, data)
    phases = [Phase(losses.routed, pairs, epochs=settings.base_epochs)]
    if data.unlabelled is not None and data.unlabelled_times is not None:
        more = Pairs(settings, data.unlabelled, data.unlabelled_times, targets=False)
        phases += [
            Phase(losses.unlabelled, more, "transition", settings.transition_epochs, model.encoder),
            Phase(losses.supervised, pairs, "encoder", settings.encoder_epochs, model.transition),
        ]
    return phases


def pidl(model: EncoderTransition, data: SensorData) -> StepTask:
    """RPLPO's two PDE losses without the data loss."""
    physics = partial(losses.routed, with_data=False)
    return StepTask(model, data, Phase(physics, _labelled(model, data))).with_pde()


def fno_star(model: EncoderTransition, data: SensorData) -> StepTask:
    """RPLPO's networks on the data alone."""
    return StepTask(model, data, Phase(losses.supervised, _labelled(model, data)))


def pino_star(model: EncoderTransition, data: SensorData) -> StepTask:
    """FNO* with a PDE loss on the sensors' lattice, which is biased on purpose."""
    grid, equation = model.solver.grid, model.solver.equation

    def sampled(value: Any) -> Any:
        if isinstance(value, Series) and value.values[0].numel() > 1:
            frames = [sampled(frame) for frame in value.values]
            return Series(value.times, torch.stack(frames))
        if isinstance(value, Tensor) and value.numel() > 1:
            return losses.on_lattice(model, value.detach().expand(1, *grid.shape))
        return value

    def uniform(value: Any) -> Any:
        at_a_time = value.values[0] if isinstance(value, Series) else value
        if isinstance(at_a_time, Tensor) and at_a_time.numel() > 1:
            raise ValueError(
                "pino-star takes the sensors for its grid, so a boundary value that varies along "
                "a side must be a function of (t, x, ...), not an array"
            )
        return value

    boundary = map_values(grid.boundary, uniform)
    coarse = dataclasses.replace(grid, shape=lattice_of(model), boundary=boundary)
    fields = {name: sampled(value) for name, value in equation.coefficients.items()}
    task = StepTask(model, data, Phase(losses.supervised_with_lattice_pde, _labelled(model, data)))
    try:
        return task.with_pde(equation(**fields), coarse)
    except ValueError as error:
        raise ValueError(f"pino-star takes the sensors for its grid, and {error}") from None


def fno(model: StepModel, data: SensorData) -> StepTask:
    """An FNO on the sensors' lattice, which knows no physics."""
    if data.states is not None:
        raise ValueError("fno has no encoder to learn from full states; leave them out")
    return StepTask(model, data, Phase(losses.readings_only, _labelled(model, data)))


def _labelled(model: StepModel, data: SensorData) -> Pairs:
    return Pairs(model.settings, data.readings, data.times, data.states)
