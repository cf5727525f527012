"""Solving a preset system into a file."""

from pathlib import Path
from typing import Any

from rplpo_fast.data.basin import generate_basin
from rplpo_fast.data.dataset import Dataset
from rplpo_fast.data.generate import COUNTS, generate
from rplpo_fast.data.outputs import claimed
from rplpo_fast.training.processes import choose_device
from rplpo_fast.workflows.settings import Generate


def generate_file(system: str, **options: Any) -> tuple[Path, Dataset]:
    """`rplpo-fast generate`. Returns the file and what it holds."""
    request = Generate.create(system=system, **options)
    path = request.out or Path(f"{system}.h5")
    given = request.given("resolution", "frames", "seed")
    given |= {"counts": request.given(*COUNTS), "device": choose_device(request.device)}
    with claimed(path, overwrite=request.overwrite):
        dataset = generate_basin(**given) if system == "basin" else generate(system, **given)
        dataset.save(path)
    return path, dataset
