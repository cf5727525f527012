"""What each workflow takes. A setting is a keyword in Python and a flag on the command line."""

from dataclasses import MISSING
from math import inf
from pathlib import Path
from typing import Literal

from rplpo_fast.data.settings import Ablations
from rplpo_fast.settings import Settings, setting

PICTURES = (".png", ".pdf", ".svg", ".jpg")
RULES = (
    "periodic, wall, outflow, interior, dirichlet:VALUE, neumann:VALUE, robin:A:B:VALUE or "
    "incoming:VALUE[:still=LEVEL]"
)
DEVICE = "cpu, cuda, cuda:N, or auto for a GPU if there is one"


class Layout(Settings):
    """What the file holds"""

    variable: list[str] | None = setting(None, "an array or column of fields")
    axes: str | tuple[str, ...] | None = setting(
        None, "an array's axes in order, from trajectory, t, field, x, y, z and sensor"
    )
    columns: dict[str, str] | None = setting(None, "a log's own headings, as in t=clock,h=depth")
    fields: tuple[str, ...] | None = setting(
        None, "the equation's name for each of the file's fields; _ leaves one out"
    )
    trajectories: int | str | None = setting(
        None, "the ones to read, as a Python slice", at_least=-inf, metavar="A:B"
    )
    frames: int | str | None = setting(
        None, "the ones to read, as a Python slice", at_least=-inf, metavar="A:B"
    )
    dt: float | None = setting(None, "the time between frames, if not the file's")
    t0: float | str | None = setting(
        None,
        "the time or date of the file's first frame, on the clock of any series, if not the file's",
        at_least=-inf,
        metavar="TIME",
    )
    resample: float | None = setting(None, "interpolate an uneven log to this step")
    units: Literal["si", "keep"] | dict[str, str] | None = setting(
        None, "si converts stated units, keep leaves them; or state them: h=ft,t=min"
    )
    dates: Literal["dmy", "mdy"] | None = setting(None, "the order in dates such as 01/02/2024")
    datum: float | dict[str, float] | None = setting(
        None, "h is a level above this elevation; by gauge: G1=0.3,G2=0.5", at_least=-inf
    )
    missing_value: float | None = setting(None, "marks a gap, like -9999", at_least=-inf)


class Domain(Settings):
    """The grid. One number stands for every axis"""

    shape: tuple[int, ...] | None = setting(None, "cells, if not the file's", spaced=True)
    extent: tuple[float, ...] | None = setting(None, "lengths, if not the file's", spaced=True)
    origin: tuple[float, ...] | None = setting(
        None, "where each axis starts, if not where the file says, or 0", at_least=-inf, spaced=True
    )
    points: Literal["cells", "nodes"] | None = setting(
        None, "nodes include both ends; by default what the file's coordinates show, or cells"
    )
    boundary: str | dict[str, str] | None = setting(
        None,
        f"{RULES}. A VALUE is a number, a series as FILE.csv[:COLUMN], an array along the side or "
        "my.py:function. By axis and side: x=periodic,y=wall/dirichlet:0. By field: "
        "dirichlet:u=0:v=1, or h=dirichlet:tide.csv+qx=outflow",
    )


class Physics(Settings):
    """The equation and its steps"""

    equation: str | None = setting(None, "a built-in one, such as burgers, or my_pde.py:name")
    set: dict[str, float | str] | None = setting(
        None,
        "a coefficient: a number, an array as FILE[:VARIABLE] or a series as FILE.csv[:COLUMN]",
    )
    scheme: str | None = setting(
        None,
        "rk4 (most equations' default), euler, rk2, rk3, rk5, ssprk2, ssprk3, and for stiff ones "
        "etdrk2, etdrk4; in check, also crank_nicolson and central",
    )
    order: int | str | None = setting(
        None, "of the central differences: 4 (default), 2 or 6; or spectral"
    )
    dealias: float | str | None = setting(
        None, "the share of the modes that the nonlinear terms keep, such as 2/3", metavar="SHARE"
    )
    substeps: int | str | None = setting(None, "steps in each dt, or auto (default)")
    backend: str | None = setting(None, "auto (default), cpp, triton or torch")


class Drive(Settings):
    """Other series than those of training, such as next week's tide"""

    set: dict[str, float | str] | None = setting(None, "a coefficient's series: FILE.csv[:COLUMN]")
    boundary: str | dict[str, str] | None = setting(None, "as in training, with other series")


class Placement(Settings):
    """Sensors, if the file does not place them"""

    sensor_stride: int | None = setting(None, "one on every N-th point; 5 by default", at_least=1)
    positions: str | None = setting(
        None, "a table (sensor, x, y), or an array (sensor, axis)", metavar="FILE"
    )


class Source(Layout, Placement, Ablations):
    """What a run records in order to read its data again. It names no code to run."""

    data: str | None = setting(None, "the file")
    checksum: int | None = setting(None, "of the values that were read from a user's file")


class Generate(Settings):
    """Solve a preset system and store its trajectories."""

    system: str = setting(
        MISSING, "burgers, wave, nse, lswe, nswe, nse-incompressible or basin", metavar="SYSTEM"
    )
    out: Path | None = setting(None, "the file to write; SYSTEM.h5 by default", aliases=["-o"])
    overwrite: bool = setting(False, "replace the file if it exists")
    resolution: int | None = setting(None, "cells a side: 32; wave 41, basin 48")
    frames: int | None = setting(None, "frames in a trajectory: 14; basin 11")
    train: int | None = setting(None, "trajectories in this split: 300; basin 56")
    unlabelled: int | None = setting(None, "trajectories in this split: 100; basin 240")
    validation: int | None = setting(None, "trajectories in this split: 30; basin 12")
    test: int | None = setting(None, "trajectories in this split: 50; basin 12")
    seed: int = setting(0, "seeds the starts")
    device: str = setting("auto", DEVICE)


class Check(Layout, Domain, Physics):
    """Test whether a file's frames fit an equation."""

    file: Path = setting(MISSING, "true frames of every field on the whole grid", metavar="FILE")
    tolerance: float = setting(0.05, "exit 1 unless the residual is under this share of the change")
    plot: Path | None = setting(None, "draw where the residual lies", suffixes=PICTURES)
    mask: str | None = setting(None, "an array that is 0 in cells to leave out", metavar="FILE")
    steady: bool = setting(False, "the states are steady: test that the equation gives 0")
    all: bool = setting(False, "read all of a large file, in place of a sample")


class Train(Layout, Domain, Physics, Placement, Ablations):
    """Train a model, and score it."""

    data: str | None = setting(
        None,
        "a data set from `generate`, or your own frames or readings",
        positional=True,
        metavar="[DATA]",
    )
    out: Path | None = setting(
        None, "the run's folder; runs/DATA-METHOD by default", aliases=["-o"]
    )
    method: str | None = setting(
        None, "rplpo, ensemble, assimilation, fno, fno-star, pino-star or pidl; on the basin, pino"
    )
    preset: str = setting("full", "or small, for a few minutes on a CPU")
    config: Path | None = setting(None, "a TOML file of flags; those typed here win")
    resume: bool = setting(False, "go on from the folder's checkpoint")
    overwrite: bool = setting(False, "replace the run in the folder")
    progress: bool = setting(True, "show a progress bar")
    unlabelled_data: str | None = setting(
        None, "more histories, laid out like DATA", metavar="FILE"
    )
    learn: list[str] | None = setting(None, "a coefficient to learn")


class Evaluate(Layout, Drive, Placement, Ablations):
    """Score a trained model beside the cheap baselines."""

    run: Path = setting(MISSING, "a run's folder, or its model.pt", metavar="RUN")
    data: str | None = setting(
        None, "other data than the run's held-out data", positional=True, metavar="[DATA]"
    )
    split: Literal["test", "validation", "train"] = setting("test", "the part to score")
    steps: int = setting(10, "the longer horizon", at_least=1)
    out: Path | None = setting(None, "a folder for the results, if not the run's", aliases=["-o"])
    device: str = setting("auto", DEVICE)


class Predict(Layout, Drive):
    """Forecast and reconstruct from sensor readings."""

    run: Path = setting(MISSING, "a run's folder, or its model.pt", metavar="RUN")
    readings: Path = setting(MISSING, "the forecast starts where these end", metavar="READINGS")
    steps: int = setting(10, "how many steps of dt to forecast")
    out: Path = setting(
        Path("forecast.nc"),
        "NAME.nc, or NAME.csv for the sensors with NAME_fields.csv",
        aliases=["-o"],
    )
    plot: Path | None = setting(None, "draw the first trajectory's forecast", suffixes=PICTURES)
    overwrite: bool = setting(False, "replace output files that exist")
    device: str = setting("auto", DEVICE)
    equation: str | None = setting(None, "not needed, as a run holds its equation; it must match")
    positions: str | None = setting(None, "where the sensors are, if needed", metavar="FILE")
