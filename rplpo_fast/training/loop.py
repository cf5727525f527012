"""The training loop that every method shares."""

import logging
import math
import time
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from tqdm.auto import tqdm

from rplpo_fast.data.seeds import seeded
from rplpo_fast.training import processes
from rplpo_fast.training.run_folder import Record, RunFolder
from rplpo_fast.training.step import Stepper
from rplpo_fast.training.task import SearchTask, Task

notes = logging.getLogger(__name__)

RUNAWAY = 1e6  # a loss this many times the untrained model's has diverged, finite or not
SAVING_SHARE = 0.05  # checkpoints are as frequent as this share of the run's time allows
LONG_EPOCH = 2.0  # seconds, after which a terminal shows the batches too


class Diverged(ArithmeticError):
    """Training has blown up: a loss or a weight is not finite, or the loss has grown a millionfold.

    The message names the epoch and the losses. The run's folder keeps the last good checkpoint
    and the best model, and `rf.fit(..., resume=True)` then accepts another `learning_rate` or
    `clip`.

    Examples:
        >>> import rplpo_fast as rf
        >>> data = rf.generate("burgers", counts={"train": 4}, resolution=8)
        >>> given = rf.Experiment(stride=2).trial(data).fit_arguments()
        >>> rf.fit(**given, method="fno", width=4, learning_rate=1e9)  # doctest: +ELLIPSIS
        Traceback (most recent call last):
        rplpo_fast.training.loop.Diverged: in epoch 1 (base) ...
    """


def train(
    task: Task,
    folder: str | Path | None = None,
    *,
    resume: bool = False,
    overwrite: bool = False,
    progress: bool = False,
    source: dict[str, Any] | None = None,
    score: Callable[[], dict[str, Any]] | None = None,
) -> Record:
    """Train a task, leave its model at the best epoch, and return what was found.

    Every epoch seeds its own randomness, so a run that is resumed ends as an unbroken one does.
    The folder's metrics also keep the data's `source`, and what `score` says of the trained model.
    """
    if resume and folder is None:
        raise ValueError("to resume a run, give its folder")
    device = processes.choose_device(task.settings.device)
    processes.join(device)
    first = processes.rank() == 0
    run = RunFolder(folder, task, source) if folder is not None and first else None
    with run.opened(resume, overwrite) if run else nullcontext() as checkpoint:
        trainer = _Trainer(task.to(device), run, processes.from_first(checkpoint))
        status = "interrupted"
        try:
            with torch.enable_grad():
                trainer.run_epochs(progress and first)
            status = "finished"
        except Diverged as error:
            status = f"diverged: {error}"
            raise
        finally:
            trainer.finish(status)
        if first:
            trainer.warn_if_trivial()
        if run and score:
            trainer.record.test = score()
            run.save_metrics(trainer.record, status)
    return trainer.record


class _Trainer:
    def __init__(self, task: Task, run: RunFolder | None, checkpoint: dict[str, Any] | None):
        self.task: Any = task
        self.run = run
        self.settings = task.settings
        self.device = processes.choose_device(self.settings.device)
        self.step = None if isinstance(task, SearchTask) else Stepper(task)
        self.record = Record()
        self.next_save = 0.0
        if checkpoint is not None:
            task.model.load_weights(checkpoint["weights"], "the checkpoint", prefix="model.")
            task.model.recall(checkpoint["description"])
            if self.step:
                self.step.load_moments(checkpoint["moments"])
            self.record = Record(**checkpoint["record"])

    def run_epochs(self, show: bool) -> None:
        done, total = len(self.record.epochs), self.settings.epochs
        if done < total:
            with seeded(self.settings.seed, device=self.device):  # alike in every process
                self.task.prepare(resumed=done > 0, show=show)
        title = self.task.title
        with tqdm(desc=title, total=total, initial=done, unit="epoch", disable=not show) as bar:
            for epoch in range(done, total):
                start = time.perf_counter()
                with seeded(self.settings.seed, epoch, processes.rank(), device=self.device):
                    row = self._train_epoch(epoch, show)
                    self._stop_if_diverged(row)
                    row["validation"] = self._validate()
                self._keep({**row, "seconds": time.perf_counter() - start})
                shown = {"loss": row["losses"]["loss"], **row["validation"]}
                bar.set_postfix(shown, refresh=False)
                bar.update()

    def _train_epoch(self, epoch: int, show: bool) -> dict[str, Any]:
        if self.step is None:
            return {"epoch": epoch + 1, "stage": "search", "losses": self.task.search(epoch)}
        stage = self.task.stage(epoch)
        self.step.begin(stage)
        with seeded(self.settings.seed, epoch, 0, 1):  # the same order in every process
            order = torch.randperm(stage.samples)
        batches = order.to(self.step.device).split(stage.batch_size)
        sums = torch.zeros((), device=self.step.device)
        shown = tqdm(batches, unit="batch", leave=False, delay=LONG_EPOCH, disable=not show or None)
        for number, batch in enumerate(shown):
            losses = self.step(batch, (epoch + number / len(batches)) / self.settings.epochs)
            sums = sums + len(batch) * torch.stack(list(losses.values()))
            if self.record.first_loss is None:
                self.record.first_loss = float(processes.mean(losses["loss"].clone()))
        means = (processes.mean(sums) / stage.samples).tolist()
        named = dict(zip(losses, means, strict=True))
        return {"epoch": epoch + 1, "stage": stage.name, "losses": named}

    def _stop_if_diverged(self, row: dict[str, Any]) -> None:
        losses, first = row["losses"], abs(self.record.first_loss or math.inf)
        broken = [name for name, value in losses.items() if not math.isfinite(value)]
        if broken:
            cause = f"these losses are not finite: {', '.join(broken)}"
        elif not all(weight.isfinite().all() for weight in self.task.parameters()):
            cause = "the weights are not finite"
        elif losses["loss"] > RUNAWAY * first:
            cause = f"the loss grew from {first:.3g} to {losses['loss']:.3g}"
        else:
            return
        kept = (
            ", and resume from the last good checkpoint" if self.run and self.record.epochs else ""
        )
        raise Diverged(
            f"in epoch {row['epoch']} ({row['stage']}) {cause}. Lower learning_rate, "
            f"set clip, or raise the solver's substeps{kept}"
        )

    @torch.no_grad()
    def _validate(self) -> dict[str, float]:
        self.task.eval()
        return {name: float(value) for name, value in self.task.validate().items()}

    def _keep(self, row: dict[str, Any]) -> None:
        """Add a sound epoch to the record, and to the folder if a checkpoint is due."""
        record = self.record
        record.epochs.append(row)
        error = next(iter(row["validation"].values()), math.inf)
        if error < record.best_error or record.best_error == math.inf:
            record.best_epoch = row["epoch"]
            record.best_error = error if math.isfinite(error) else math.inf
            weights = self.task.model.state_dict()
            record.best_weights = {name: value.clone() for name, value in weights.items()}
        start = time.perf_counter()
        if self.run and (start >= self.next_save or row["epoch"] == self.settings.epochs):
            self.run.save_checkpoint(record, self.step.moments() if self.step else {})
            self.run.save_results(record, "running")
            self.next_save = start + (time.perf_counter() - start) / SAVING_SHARE

    def warn_if_trivial(self) -> None:
        best = self.record.epochs[(self.record.best_epoch or 0) - 1]
        errors = self.task.against_trivial(best["validation"])
        if errors and not errors[0] < errors[1]:
            notes.warning(
                f"The model is no better than a trivial forecast: its error is {errors[0]:.3g}, "
                f"and repeating the last reading or the mean gives {errors[1]:.3g}. Check the "
                "equation, its coefficients, the units and the sensors' places, or train for longer"
            )

    def finish(self, status: str) -> None:
        if self.step:
            self.step.release()
        self.task.eval()
        if self.record.best_weights is not None:
            self.task.model.load_state_dict(self.record.best_weights)
        if self.run and (self.record.epochs or status.startswith("diverged")):
            self.run.save_results(self.record, status)
            self.run.save_curves(self.record)
