"""From full trajectories to what a model is given: the sensors, and the ablations of the data."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from rplpo_fast.data.dataset import Dataset
from rplpo_fast.data.observed import Observed
from rplpo_fast.data.random_fields import random_field
from rplpo_fast.data.stored_equation import equation_options, named_equation
from rplpo_fast.nn.solver import Solver
from rplpo_fast.pde.equation import Equation
from rplpo_fast.pde.grid import Grid
from rplpo_fast.sensing.sensors import Sensors
from rplpo_fast.stencil.graph import Node
from rplpo_fast.training.settings import Options, setting
from rplpo_fast.training.task import seeded

SPLITS = ("train", "unlabelled", "validation", "test")


@dataclass(frozen=True)
class Trial:
    """What a model learns from, and what it is scored on."""

    sensors: Sensors
    solver: Solver
    train: Observed
    unlabelled: Observed | None = None
    validation: Observed | None = None
    test: Observed | None = None
    labels: Tensor | None = None

    def fit_arguments(self) -> dict[str, Any]:
        """The keywords that give `rf.fit` these data."""
        return {
            "readings": self.train.readings,
            "sensors": self.sensors,
            "solver": self.solver,
            "unlabelled": self.unlabelled and self.unlabelled.readings,
            "validation": self.validation and self.validation.readings,
            "states": self.labels,
        }


@dataclass(frozen=True, kw_only=True)
class Experiment(Options):
    """How a data set is observed. The defaults are the paper's main experiment."""

    stride: int = setting(5, "cells between sensors on a lattice", at_least=1)
    irregular: int | None = setting(None, "this many sensors at random cells instead", at_least=1)
    observe: tuple[str, ...] | None = setting(None, "the only fields that are measured")
    labelled: int | None = setting(None, "train on this many trajectories only", at_least=1)
    state_labels: float = setting(
        0.0, "the part of the trajectories whose full states are labels too", at_least=0, at_most=1
    )
    noise: float = setting(0.0, "Gaussian noise, over each field's deviation", at_least=0)
    missing: float = setting(0.0, "the part of the readings that is lost", at_least=0, at_most=1)
    pde_error: float = setting(
        0.0, "the deviation of a random field added to each of the model's tendencies", at_least=0
    )
    data_seed: int = setting(0, "seeds the layout, noise, gaps and PDE error", at_least=0)

    def sensors(self, grid: Grid) -> Sensors:
        if self.irregular is None:
            return Sensors.regular(grid, self.stride)
        return Sensors.random(grid, self.irregular, self.data_seed)

    def trial(self, dataset: Dataset, sensors: Sensors | None = None) -> Trial:
        """Observe a data set's splits, with this experiment's sensors unless others are given."""
        if any(set(split) != {"states"} for split in dataset.splits.values()):
            raise ValueError(
                "this data set's coefficients differ from trajectory to trajectory, "
                "so only the method pino can learn from it"
            )
        sensors = self.sensors(dataset.solver.grid) if sensors is None else sensors
        splits = {name: dataset.states(name) for name in ("train", *dataset.splits)}
        seen = {name: Observed(sensors(states), states=states) for name, states in splits.items()}
        return self.degrade(sensors, dataset.solver, seen)

    def degrade(self, sensors: Sensors, solver: Solver, splits: Mapping[str, Observed]) -> Trial:
        """Apply the ablations to splits that are already observed."""
        available = len(splits["train"].readings)
        if (self.labelled or 0) > available:
            raise ValueError(f"labelled is {self.labelled}, but there are {available} trajectories")
        values = splits["train"].readings.movedim(2, 0).flatten(1)
        deviations = (values - values.nanmean(1, keepdim=True)).square().nanmean(1).sqrt()
        hidden = self._hidden_fields(solver.fields)
        degraded = {}
        for key, name in enumerate(SPLITS):
            if name in splits:
                with seeded(self.data_seed, key):
                    degraded[name] = self._degraded(splits[name], deviations, hidden)
        train = degraded.pop("train")[: self.labelled]
        return Trial(sensors, self._inexact(solver), train, **degraded, labels=self._labels(train))

    def _hidden_fields(self, fields: tuple[str, ...]) -> Tensor:
        if not set(self.observe or ()) <= set(fields):
            raise ValueError(f"observe must name some of {', '.join(fields)}, not {self.observe}")
        return torch.tensor([[name not in (self.observe or fields)] for name in fields])

    def _degraded(self, split: Observed, deviations: Tensor, hidden: Tensor) -> Observed:
        clean = split.readings.masked_fill(hidden, math.nan)
        noisy = clean + self.noise * deviations[:, None] * torch.randn_like(clean)
        lost = torch.rand_like(clean) < self.missing
        return Observed(noisy.masked_fill(lost, math.nan), clean, split.states)

    def _labels(self, train: Observed) -> Tensor | None:
        if not self.state_labels:
            return None
        if train.states is None:
            raise ValueError("state_labels needs a file with every field on the whole grid")
        return train.states[: math.ceil(self.state_labels * len(train.states))]

    def _inexact(self, solver: Solver) -> Solver:
        if not self.pde_error:
            return solver
        with seeded(self.data_seed, len(SPLITS)):
            count = len(solver.fields)
            errors = random_field(solver.grid, count, torch.default_generator, std=self.pde_error)
        return Solver(_forced(solver.equation, errors), solver.grid, solver.dt, **solver.options)


def _forced(equation: Equation, forcings: Tensor) -> Equation:
    """The equation with a fixed field added to each tendency."""
    added = [f"{field}_forcing" for field in equation.fields]

    def forced(*fields: Node, **coefficients: Node) -> list[Node]:
        terms = [coefficients.pop(name) for name in added]
        result = equation.function(*fields, **coefficients)
        tendencies = result if isinstance(result, tuple | list) else [result]
        return [tendency + term for tendency, term in zip(tendencies, terms, strict=True)]

    names = [*equation.coefficient_names, *added]
    unbound = named_equation(
        forced, equation.name, equation.fields, names, equation_options(equation)
    )
    return unbound(**equation.coefficients, **dict(zip(added, forcings, strict=True)))
