"""Every kind of output file names itself when it cannot be written, and leaves nothing behind."""

import os
import signal

import pytest
import torch
from training_cases import disk_with_room_for, tiny, wave_solver, wave_states

import rplpo_fast as rf
from rplpo_fast.data.outputs import claimed, write_json, writing
from rplpo_fast.evaluation.pictures import plot_curves
from rplpo_fast.methods.catalogue import make_task

WRITERS = {
    "data.h5": lambda to: rf.Dataset(wave_solver(), {"train": {"states": wave_states()}}).save(to),
    "model.pt": lambda to: make_task(**tiny()).model.save(to),
    "scores.json": lambda to: write_json(to, torch.rand(1000).tolist()),
    "curves.png": lambda to: plot_curves([{"epoch": 1, "losses": {}, "validation": {}}], to),
}


@pytest.mark.parametrize("room", [0, 5000])
@pytest.mark.parametrize("name", WRITERS)
def test_a_full_disk_is_one_line_and_spares_the_old_file(name, room, tmp_path):
    (tmp_path / name).write_text("old")
    with pytest.raises(OSError, match=f"{name} could not be") as caught, disk_with_room_for(room):
        WRITERS[name](tmp_path / name)
    assert "\n" not in str(caught.value)
    assert os.listdir(tmp_path) == [name] and (tmp_path / name).read_text() == "old"


def test_sigterm_in_a_write_leaves_no_draft(tmp_path):
    with pytest.raises(KeyboardInterrupt), writing(tmp_path / "file") as draft:
        draft.write_text("half")
        signal.raise_signal(signal.SIGTERM)
    assert not os.listdir(tmp_path)


def test_a_programs_own_handler_of_sigterm_is_left_alone(tmp_path):
    heard = []
    before = signal.signal(signal.SIGTERM, lambda *_: heard.append(True))
    with claimed(tmp_path / "file"):
        signal.raise_signal(signal.SIGTERM)
    signal.signal(signal.SIGTERM, before)
    assert heard
