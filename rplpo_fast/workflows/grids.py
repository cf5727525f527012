"""The grid that a `Domain` and a file's coordinates give."""

import re
from typing import Any

from rplpo_fast.data.recorded import grid_of
from rplpo_fast.pde.boundary import Dirichlet
from rplpo_fast.pde.grid import Grid
from rplpo_fast.readers import Recording
from rplpo_fast.settings import assignments
from rplpo_fast.workflows.settings import Domain


def make_grid(domain: Domain, recording: Recording, known: Grid | None = None) -> Grid:
    """The grid of the settings, and of the file's coordinates where they say nothing."""
    if not (domain.boundary or known):
        raise ValueError("give --boundary: periodic, wall, outflow, interior or dirichlet:VALUE")
    boundary: Any = parse_boundary(domain.boundary) if domain.boundary else known and known.boundary
    places = () if recording.positions is None else recording.positions[0]
    ndim = len(recording.coordinates) or len(places) or len(domain.shape or ())
    by_axis = domain.given("shape", "extent", "origin")
    for name, values in by_axis.items():
        if ndim and len(values) not in (1, ndim):
            raise ValueError(f"--{name} takes one number, or one for each of {ndim} axes: {values}")
        by_axis[name] = values * ndim if len(values) == 1 else values
    return grid_of(recording, boundary, **by_axis)


def parse_boundary(given: str | dict[str, str]) -> Any:
    """A boundary as `Grid` takes it, from "wall" or "x=periodic,y=wall/dirichlet:0"."""
    if isinstance(given, str) and not re.match(r"\s*[xyz]=", given):
        return _sides(given)
    by_axis = assignments(given) if isinstance(given, str) else given
    return {axis: _sides(sides) for axis, sides in by_axis.items()}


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
        return Dirichlet({k: float(v) for k, v in assignments(*value.split(":")).items()})
    except ValueError:
        raise ValueError(f"write dirichlet:0, or dirichlet:u=0:v=0 by field, not {text}") from None
