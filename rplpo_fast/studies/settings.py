"""What the studies take. A setting is a keyword in Python and a flag on the command line."""

from dataclasses import MISSING
from pathlib import Path
from typing import Literal

from rplpo_fast.settings import Settings, setting
from rplpo_fast.workflows.settings import DEVICE


class Profile(Settings):
    """Time the fused loss beside plain PyTorch."""

    system: str = setting("nswe", "a preset of `generate`, or nswe-conservative")
    sizes: tuple[int | str, ...] | None = setting(
        None, "grids, such as 64 or 100x60; 32 to 256 by default", spaced=True
    )
    batch: int = setting(32, "samples in a batch", at_least=1)
    dtype: Literal["float32", "float64"] = setting("float32", "the states' type")
    device: str = setting("auto", DEVICE)
    backend: Literal["auto", "triton", "cpp", "torch"] = setting("auto", "of the fused loss")
    compile: bool = setting(False, "also time torch.compile, which is slow to compile")
    seconds: float = setting(1.0, "the least time spent measuring each size")
    tables: Literal["loss", "training"] = setting("loss", "training is the cost of the models")
    json: Path = setting(Path("profile.json"), "where to write the figures")
    plot: Path = setting(Path("profile.png"), "where to draw them")


class Reproduce(Settings):
    """Train and score every method in a published table."""

    source: Literal["rplpo", "pino"] = setting(
        MISSING, "the RPLPO paper, or the shallow-water PINO"
    )
    out: Path | None = setting(
        None, "for data, runs and tables; runs/SOURCE by default", aliases=["-o"]
    )
    preset: Literal["full", "small"] = setting("full", "the size of the models")
    seeds: int = setting(3, "runs to average", at_least=1)
    epochs: int | None = setting(None, "in place of the preset's", at_least=1)
    device: str = setting("auto", DEVICE)
    systems: tuple[str, ...] | None = setting(None, "for rplpo, if not its five", spaced=True)
    methods: tuple[str, ...] | None = setting(
        None, "for rplpo, if not its five; taught is RPLPO with its defaults", spaced=True
    )
