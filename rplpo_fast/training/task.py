"""What a method gives to the training loop."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from rplpo_fast.data.stored_model import TrainedModel

Losses = dict[str, Tensor]


@dataclass(frozen=True)
class Stage:
    """One kind of epoch.

    `losses(index, progress)` gets the numbers of a batch's samples, and the fraction of training
    that is done as a 0-d tensor. It returns means over those samples, of which "loss" is minimised.
    It is captured in a CUDA graph, so it must not read a tensor's value on the host, unless the
    stage `waits`. `rate(progress)`, if given, replaces the schedule's factor on the learning rate.
    """

    name: str
    samples: int
    batch_size: int
    losses: Callable[[Tensor, Tensor], Losses]
    frozen: nn.Module | None = None
    rate: Callable[[float], float] | None = None
    waits: bool = False


class Arrays(nn.Module):
    """Named tensors that follow a task to its device, and are not saved with it."""

    def __init__(self, **arrays: Tensor | None) -> None:
        super().__init__()
        for name, values in arrays.items():
            self.register_buffer(name, values, persistent=False)

    def trivial_errors(self) -> dict[str, float]:
        """Those of forecasts that need no model, by the names that validation gives its own."""
        return {}

    def as_given(self) -> dict[str, Tensor]:
        """The data in their own units, by which a run knows that it is resumed on the same."""
        return dict(self.named_buffers())


class Task(nn.Module):
    """A model with its data and its losses. All that training learns must live in the model."""

    title: str | None = None  # of its progress bar

    def __init__(self, model: TrainedModel, data: Arrays) -> None:
        super().__init__()
        self.model: Any = model
        self.data: Any = data
        self.settings = model.settings

    def forward(self, stage: Stage, index: Tensor, progress: Tensor) -> Losses:
        return stage.losses(index, progress)  # in a forward pass, for DistributedDataParallel

    def prepare(self, resumed: bool, show: bool) -> None:
        """Do any long work that the epochs need first, and `show` its progress."""

    def stage(self, epoch: int) -> Stage:
        """What epoch number `epoch`, counted from 0, trains."""
        raise NotImplementedError

    def validate(self) -> dict[str, float]:
        """Errors on held-out data. The first selects the best epoch; without any, the last."""
        raise NotImplementedError

    def against_trivial(self, validation: dict[str, float]) -> tuple[float, float] | None:
        """The model's error and the best trivial forecast's, given what `validate` found."""
        trivial = self.data.trivial_errors()
        return next(
            ((validation[name], trivial[name]) for name in trivial if name in validation), None
        )

    def parameter_groups(self) -> list[dict[str, Any]]:
        """The optimiser's groups. A group's "lr" is the peak of its schedule.

        Unknown coefficients have physical values, which weight decay must not pull to 0.
        """
        coefficients = list(self.model.solver.parameters())
        weights = [w for w in self.model.parameters() if all(w is not c for c in coefficients)]
        settled = {"lr": 0.0}  # a single number was estimated before training
        unknown = [
            {"params": [c], "weight_decay": 0.0} | (settled if c.numel() == 1 else {})
            for c in coefficients
        ]
        return [{"params": weights}, *unknown]


class SearchTask(Task):
    """A task that learns by a search of its own, with no optimiser and no validation."""

    def search(self, epoch: int) -> dict[str, float]:
        """Do an epoch's work, and return "loss" and any other figures."""
        raise NotImplementedError

    def validate(self) -> dict[str, float]:
        return {}
