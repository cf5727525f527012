"""The plain PyTorch that training is measured against does the same work as ours."""

from functools import partial

import pytest
import torch

from rplpo_fast.studies import training_cost
from rplpo_fast.studies.timing import Timing
from rplpo_fast.studies.training_cost import PAIRS, nswe, twin_tasks
from rplpo_fast.studies.training_tables import tables

SMALL = {"channels": 8, "multipliers": (1, 2), "blocks": 1, "width": 8, "dropout": 0.0}


@pytest.mark.parametrize("method", ["fno-star", "rplpo"])
def test_the_plain_step_has_our_losses_and_gradients(method, device):
    results = []
    for task in twin_tasks(nswe(32), method, torch.device(device), **SMALL):
        stage = task.stage(0)
        assert stage.samples == stage.batch_size and PAIRS % stage.samples == 0
        losses = stage.losses(torch.arange(stage.samples, device=device), None)
        losses["loss"].backward()
        results.append(
            (losses, task.model.encoder.position.grad, task.model.transition.lift.weight.grad)
        )
    (losses, *gradients), (plain_losses, *plain_gradients) = results
    torch.testing.assert_close(losses, plain_losses, rtol=1e-3, atol=0)
    for ours, plain in zip(gradients, plain_gradients, strict=True):
        assert (ours - plain).norm() < 1e-3 * plain.norm()


def test_the_tables_are_whole_and_rplpo_holds_less_memory_than_plain(device, monkeypatch):
    def untimed(calls, *_, **__):
        return dict.fromkeys(calls, Timing(1.0, 1.0, 1.0, 1))

    monkeypatch.setattr(training_cost, "time_together", untimed)
    monkeypatch.setattr(training_cost, "twin_tasks", partial(twin_tasks, **SMALL))
    measured = tables([32], torch.device(device))
    rows = {row["work"]: row for table in measured.values() for row in table}
    assert len(rows) == 7 and rows["solver"]["context: paper's V100"] == "15.9 ms"
    assert rows["RPLPO training"]["memory ratio"] < 0.8


def test_a_size_that_would_not_fit_in_memory_is_refused_at_once():
    with pytest.raises(ValueError, match="sizes from 8 to 128"):
        tables([32, 512], torch.device("cpu"))
