"""From full trajectories to what a model is given: the sensors, and the ablations of the data."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from rplpo_fast.data.dataset import Dataset
from rplpo_fast.data.derived_solvers import changed, with_added_terms
from rplpo_fast.data.observed import Observed, frame_times
from rplpo_fast.data.random_fields import random_field
from rplpo_fast.data.seeds import seeded
from rplpo_fast.data.settings import Ablations
from rplpo_fast.nn.solver import Solver
from rplpo_fast.pde.grid import Grid
from rplpo_fast.sensing.sensors import Sensors
from rplpo_fast.settings import setting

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
        others = {"unlabelled": self.unlabelled, "validation": self.validation}
        given: dict[str, Any] = {name: split and split.readings for name, split in others.items()}
        if self.solver.driven and self.train.times is not None:
            given = {**others, "t0": self.train.times[:, 0]}
        return given | {
            "readings": self.train.readings,
            "sensors": self.sensors,
            "solver": self.solver,
            "states": self.labels,
        }


class Experiment(Ablations):
    """How true trajectories are observed: by which sensors, and with what faults.

    Use it to see how a method copes with worse data. The defaults are a lattice of exact sensors.

    Args:
        stride: cells between the sensors of the lattice.
        irregular: this many sensors at random cells instead.
        observe: the names of the only fields that are measured.
        labelled: train on this many trajectories only.
        state_labels: the part of those whose full states are labels too.
        noise: Gaussian noise, over each field's deviation. Scores are against clean readings.
        missing: the part of the readings that is lost.
        pde_error: the deviation of a fixed random field that the model's equation adds to each
            tendency.
        data_seed: seeds the layout, noise, gaps and that field.

    Examples:
        >>> import rplpo_fast as rf
        >>> data = rf.generate("burgers", counts={"train": 4}, resolution=8)
        >>> trial = rf.Experiment(irregular=9, noise=0.1).trial(data)
        >>> trial.train.readings.shape
        torch.Size([4, 14, 1, 9])
        >>> model = rf.fit(**trial.fit_arguments(), method="fno-star", preset="small", epochs=1)
    """

    stride: int = setting(5, "cells between sensors on a lattice", at_least=1)

    def sensors(self, grid: Grid) -> Sensors:
        """This experiment's sensors on a grid."""
        if self.irregular is None:
            return Sensors.regular(grid, self.stride)
        return Sensors.random(grid, self.irregular, self.data_seed)

    def trial(self, dataset: Dataset, sensors: Sensors | None = None) -> Trial:
        """Observe a data set's splits, with this experiment's sensors unless others are given.

        Returns:
            The `sensors`, the `solver` and an `rf.Observed` for each of `train`, `unlabelled`,
            `validation` and `test`, or None. Its `fit_arguments()` are keywords for `rf.fit`.
        """
        if any(set(split) - {"states", "t0"} for split in dataset.splits.values()):
            raise ValueError(
                "this data set's coefficients differ from trajectory to trajectory, "
                "so only the method pino can learn from it"
            )
        sensors = self.sensors(dataset.solver.grid) if sensors is None else sensors
        seen = {}
        for name in dict.fromkeys(("train", *dataset.splits)):
            states = dataset.states(name)
            times = frame_times(dataset.splits[name].get("t0", 0.0), states, dataset.solver.dt)
            seen[name] = Observed(sensors(states), states=states, times=times)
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
        return Observed(noisy.masked_fill(lost, math.nan), clean, split.states, split.times)

    def _labels(self, train: Observed) -> Tensor | None:
        if not self.state_labels:
            return None
        if train.states is None:
            raise ValueError("state_labels needs a file with every field on the whole grid")
        return train.states[: math.ceil(self.state_labels * len(train.states))]

    def _inexact(self, solver: Solver) -> Solver:
        if not self.pde_error:
            return solver
        equation, names = solver.equation, [f"{field}_forcing" for field in solver.equation.fields]
        with seeded(self.data_seed, len(SPLITS)):
            errors = random_field(
                solver.grid, len(names), torch.default_generator, std=self.pde_error
            )
        forced = with_added_terms(equation, lambda t, _, f: t + f, [[name] for name in names])
        return changed(
            solver, forced(**equation.coefficients, **dict(zip(names, errors, strict=True)))
        )
