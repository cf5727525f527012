"""The grid that the flags and a file's coordinates give."""

import re
from collections.abc import Callable
from typing import Any

from rplpo_fast.cli.flags import Options, assignments
from rplpo_fast.data.recorded import grid_of
from rplpo_fast.pde.boundary import Dirichlet
from rplpo_fast.pde.grid import Grid
from rplpo_fast.readers import Recording


def make_grid(options: Options, recording: Recording, known: Grid | None = None) -> Grid:
    """The grid from the flags, and from the file's coordinates where no flag says otherwise."""
    if options.boundary is None and known is None:
        raise ValueError("give --boundary: periodic, wall, outflow, interior or dirichlet:VALUE")
    boundary = (
        known.boundary if known and not options.boundary else parse_boundary(options.boundary)
    )
    ndim = len(recording.coordinates) or None
    if ndim is None and recording.positions is not None:
        ndim = recording.positions.shape[1]
    shape = _per_axis(options, "shape", ndim, int)
    extent, origin = (
        _per_axis(options, name, ndim or len(shape or ())) for name in ("extent", "origin")
    )
    return grid_of(recording, boundary, shape=shape, extent=extent, origin=origin)


def _per_axis(
    options: Options, name: str, ndim: int | None, kind: Callable[[str], Any] = float
) -> Any:
    """A flag's numbers, written 3 2, 3,2 or 3x2. One number stands for every axis."""
    if (given := getattr(options, name)) is None:
        return None
    text = ",".join(map(str, given if isinstance(given, list | tuple) else [given]))
    try:
        numbers = tuple(map(kind, re.split(r"[,x]+", text)))
    except ValueError:
        numbers = ()
    if not numbers or len(numbers) not in (1, ndim or len(numbers)):
        raise ValueError(f"--{name} takes one number, or one for each of {ndim} axes, not {text}")
    return numbers * ((ndim or 1) if len(numbers) == 1 else 1)


def parse_boundary(text: str) -> Any:
    """A boundary as `Grid` takes it, from "wall" or "x=periodic,y=wall/dirichlet:0"."""
    if not re.match(r"\s*[xyz]=", text):
        return _sides(text)
    return {axis: _sides(sides) for axis, sides in assignments([text], "--boundary").items()}


def _sides(text: str) -> Any:
    rules = tuple(map(_rule, text.split("/")))
    return rules[0] if len(rules) == 1 else rules


def _rule(text: str) -> str | Dirichlet:
    name, _, value = text.strip().partition(":")
    if name.lower() != "dirichlet":
        return text.strip()
    try:
        if "=" not in value:
            return Dirichlet(float(value))
        return Dirichlet({k: float(v) for k, v in assignments(value.split(":"), name).items()})
    except ValueError:
        raise ValueError(f"write dirichlet:0, or dirichlet:u=0:v=0 by field, not {text}") from None
