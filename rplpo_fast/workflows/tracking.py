"""Following a file's readings with trackers, which go on from where they were last saved."""

import logging
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rplpo_fast.data.stored_model import read_stored, write_stored
from rplpo_fast.methods.ensemble.model import EnsembleModel
from rplpo_fast.methods.ensemble.tracker import Tracker

notes = logging.getLogger(__name__)

MOST_FRAMES = 1000  # from the end of a record: a filter has forgotten what came before
KIND = "set of trackers"


class Followed(NamedTuple):
    """A tracker at a record's end, the (time, field, sensor) it rejected, and what to save."""

    tracker: Tracker
    rejected: Tensor
    saved: dict[str, Any]


def state_file(out: Path) -> Path:
    """Where the trackers of a forecast are kept."""
    return out.with_name(f"{out.stem}_tracker.pt")


def read_states(path: Path) -> dict[str, Any]:
    """What `write_states` wrote, or nothing if there is no such file."""
    return read_stored(path, KIND)["trajectories"] if path.exists() else {}


def write_states(path: Path, states: dict[str, Any]) -> None:
    write_stored(path, KIND, {"trajectories": states})


def follow(
    model: EnsembleModel, record: Tensor, t0: float, clock: float, saved: dict[str, Any] | None
) -> Followed:
    """Track a (time, field, sensor) record, or only what it has gained since it was `saved`.

    `t0` is its first frame's time for the solver, and `clock` the same in frames by the file's own
    clock, by which a log that has lost its oldest rows is still matched.
    """
    first = max(len(record) - MOST_FRAMES, 0)
    tracker = model.track(t0 + first * model.solver.dt)
    rejected = torch.zeros_like(record, dtype=torch.bool)
    done = first
    if saved and first < (known := _frames_known(record, clock, saved)):
        with suppress(ValueError):  # of another model
            resumed = Tracker.restored(model, saved["tracker"], "the state")
            if not model.solver.driven or np.isclose(
                (resumed.time - t0) / model.solver.dt, known - 1, rtol=0, atol=0.01
            ):
                tracker, done, count = resumed, known, min(known, len(saved["rejected"]))
                rejected[done - count : done] = saved["rejected"][-count:]
                notes.info(
                    f"Went on from the saved tracker, with the last {len(record) - done} frames"
                )
    for frame in range(done, len(record) - 1):
        rejected[frame] = torch.from_numpy(tracker.take(record[frame]))
    # The last frame is not saved, since a log that is being written may lack some of its rows.
    kept = slice(first, len(record) - 1)
    state: dict[str, Any] = {"readings": record[kept].clone(), "rejected": rejected[kept].clone()}
    state |= {"tracker": tracker.state(), "end": clock + len(record) - 1}
    rejected[-1] = torch.from_numpy(tracker.take(record[-1]))
    return Followed(tracker, rejected, state)


def _frames_known(record: Tensor, clock: float, saved: dict[str, Any]) -> int:
    """How many of a record's frames a saved tracker has taken; 0 if it took other readings."""
    known = round(saved["end"] - clock)
    count = min(known, len(saved["readings"]))
    if not (count > 0 and known < len(record)):
        return 0
    ours, theirs = record[known - count : known], saved["readings"][-count:]
    same = ours.shape == theirs.shape and torch.allclose(ours, theirs, 0, 0, equal_nan=True)
    return known if same else 0
