"""What `simulate` takes. A setting is a keyword in Python and a flag on the command line."""

from math import inf
from pathlib import Path
from typing import Literal

from rplpo_fast.settings import Settings, setting
from rplpo_fast.workflows.settings import DEVICE, PICTURES, Domain, Physics


class Water(Settings):
    """The bed and the water on it"""

    bed: str | None = setting(
        None, "elevations: an ESRI ASCII grid, or any array as FILE[:VARIABLE]", metavar="FILE"
    )
    gaps: float | None = setting(None, "the elevation of cells that have none", at_least=-inf)
    level: float | str | None = setting(
        None,
        "the surface's elevation at the start, or a FILE of them; by default the bed is dry",
        at_least=-inf,
        metavar="X",
    )
    datum: float | None = setting(
        None, "what a side holds h at is a level above this elevation, not a depth", at_least=-inf
    )
    channel: float | None = setting(
        None,
        "a side's discharge is a river's whole inflow, which enters where the bed is within this "
        "height of the side's lowest point",
        at_least=1e-6,
    )


class Reading(Settings):
    """What the files hold"""

    frame: int = setting(-1, "the one of START to start from; -1 is the last", at_least=-inf)
    variable: list[str] | None = setting(None, "an array of START that holds fields")
    axes: str | tuple[str, ...] | None = setting(
        None, "the axes of START in order, from trajectory, t, field, x, y and z"
    )
    fields: tuple[str, ...] | None = setting(
        None, "the equation's name for each field of START; _ leaves one out"
    )
    units: Literal["si", "keep"] | dict[str, str] | None = setting(
        None, "si converts stated units, keep leaves them; or state them: bed=ft,x=ft,y=ft"
    )
    dates: Literal["dmy", "mdy"] | None = setting(None, "the order in dates such as 01/02/2024")
    missing_value: float | None = setting(None, "marks a gap, like -9999", at_least=-inf)


class Simulate(Water, Domain, Physics, Reading):
    """Run an equation, by default a flood, and write its frames and gauge readings."""

    start: str | None = setting(
        None,
        "the fields to start from, such as an earlier run; a missing discharge is 0",
        positional=True,
        metavar="[START]",
    )
    duration: float | None = setting(None, "the time to simulate; by default, to the series' end")
    dt: float | None = setting(None, "the time between readings; a hundredth of the duration")
    t0: float | str | None = setting(
        None,
        "the first time or date; by default that of START, or of the series, or 0",
        at_least=-inf,
        metavar="TIME",
    )
    every: int = setting(1, "store the whole grid only every N-th dt", at_least=1)
    gauges: str | None = setting(
        None, "a table (sensor, x, y); their readings also go to NAME_gauges.csv", metavar="FILE"
    )
    out: Path = setting(Path("simulation.nc"), "NAME.nc", suffixes=(".nc",), aliases=["-o"])
    plot: Path | None = setting(
        None,
        "a picture of the end, or as .gif or .mp4 an animation",
        suffixes=(*PICTURES, ".gif", ".mp4"),
    )
    overwrite: bool = setting(False, "replace output files that exist")
    double: bool = setting(False, "compute in float64")
    progress: bool = setting(True, "show a progress bar")
    device: str = setting("auto", DEVICE)
