"""`rplpo-fast generate`: solve a preset system and store its trajectories."""

import argparse
from pathlib import Path
from typing import Any

from rplpo_fast.data.basin import generate_basin
from rplpo_fast.data.generate import COUNTS, generate
from rplpo_fast.data.presets import PRESETS
from rplpo_fast.training.processes import choose_device


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("system", choices=[*PRESETS, "basin"])
    parser.add_argument("-o", "--out", type=Path, help="the file to write (default: SYSTEM.h5)")
    parser.add_argument("--overwrite", action="store_true", help="replace the file if it exists")
    parser.add_argument("--resolution", type=int, help="cells a side (32; wave 41, basin 48)")
    parser.add_argument("--frames", type=int, help="frames in a trajectory (14; basin 11)")
    for split, count in COUNTS.items():
        text = f"trajectories in this split ({count}, except for the basin)"
        parser.add_argument(f"--{split}", type=int, metavar="N", help=text)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="auto", help="cpu, cuda, cuda:N or auto")


def run(options: argparse.Namespace) -> None:
    path = options.out or Path(f"{options.system}.h5")
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder; name a file, such as {path / 'data.h5'}")
    if path.exists() and not options.overwrite:
        raise FileExistsError(f"{path} exists; pass --overwrite to replace it")
    given = {name: value for name, value in vars(options).items() if value is not None}
    request: dict[str, Any] = {
        name: given[name] for name in ("resolution", "frames", "seed") if name in given
    }
    request["counts"] = {split: given[split] for split in COUNTS if split in given}
    request["device"] = choose_device(options.device)
    if options.system == "basin":
        dataset = generate_basin(**request)
    else:
        dataset = generate(options.system, **request)
    dataset.save(path)
    counts = ", ".join(f"{len(dataset.states(split))} {split}" for split in dataset.splits)
    cells = " × ".join(map(str, dataset.solver.grid.shape))
    print(f"{path}: {counts} trajectories on {cells} cells")
    if redrawn := dataset.attributes.get("redrawn"):
        print(f"{redrawn} more blew up or ran dry, and were drawn again")
