"""The grid that a `Domain` and a file's coordinates give."""

import logging
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from rplpo_fast.data.recorded import begins_at, grid_of
from rplpo_fast.pde.boundary import NAMED_RULES, Dirichlet, Incoming, Neumann, Robin
from rplpo_fast.pde.grid import Grid
from rplpo_fast.readers import Recording, is_log, read_field
from rplpo_fast.settings import assignments
from rplpo_fast.workflows.files import units_of
from rplpo_fast.workflows.settings import RULES, Domain
from rplpo_fast.workflows.values import file_and_name, run_file, series_in

notes = logging.getLogger(__name__)

SPELLINGS = {
    "dirichlet": "dirichlet:0, or dirichlet:u=0:v=0 by field",
    "neumann": "neumann:0, or neumann:u=0:v=0 by field",
    "robin": "robin:A:B:VALUE, for A u + B du/dn = VALUE",
    "incoming": "incoming:VALUE, or incoming:VALUE:still=LEVEL",
}
# A path may hold "/" and a number "+", so these part two rules only before a rule's name.
RULE = rf"(?i:{'|'.join(NAMED_RULES)})\s*(?:[/+]|$)|(?i:{'|'.join(SPELLINGS)})\s*(?::|$)"
NEXT_SIDE, NEXT_FIELD = rf"/\s*(?=(?:\w+=)?(?:{RULE}))", rf"\+\s*(?=\w+=(?:{RULE}))"


def make_grid(domain: Domain, recording: Recording, known: Grid | None = None) -> Grid:
    """The grid of the settings, and of the file's coordinates where they say nothing.

    It lacks a periodic axis's last point where that repeats the first: see `files.on_axes`.
    """
    if not (domain.boundary or known):
        raise ValueError(f"give --boundary: {RULES}")
    boundary: Any = parse_boundary(domain.boundary, domain) if domain.boundary else None
    places = () if recording.positions is None else recording.positions[0]
    ndim = len(recording.coordinates) or len(places) or len(domain.shape or ())
    by_axis = for_each_axis(domain, ndim)
    if known:
        points = domain.points or known.points
        return grid_of(recording, boundary or known.boundary, **by_axis, points=points)
    if not recording.at_sensors:
        periodic = Grid(recording.values.shape[3:], 1.0, boundary).periodic
        if domain.shape is None:
            wrapping = "".join(a for a, wraps in zip("xyz", periodic, strict=False) if wraps)
            recording = recording.without_repeated_ends(wrapping, domain.extent)
        if not (by_axis or domain.points) and begins_at(recording, periodic, [0] * ndim):
            notes.warning(
                f"{recording.path}: its coordinates begin at 0, and are taken for cell centres; "
                "if the first and last lie on the boundary, give --points nodes"
            )
    return grid_of(recording, boundary, **by_axis, points=domain.points)


def for_each_axis(domain: Domain, ndim: int) -> dict[str, Any]:
    """Those of the shape, the extent and the origin that are given."""
    by_axis = domain.given("shape", "extent", "origin")
    for name, values in by_axis.items():
        if ndim and len(values) not in (1, ndim):
            raise ValueError(f"--{name} takes one number, or one for each of {ndim} axes: {values}")
        by_axis[name] = values * ndim if len(values) == 1 else values
    return by_axis


def parse_boundary(given: str | dict[str, str], options: Any = None) -> Any:
    """A boundary as `Grid` takes it, from "wall" or "x=periodic,y=wall/dirichlet:0".

    `options` say how files are read, as for `series_in`.
    """
    if isinstance(given, str) and not re.match(r"\s*[xyz]=", given):
        return _sides(given, options)
    by_axis = assignments(given) if isinstance(given, str) else given
    return {axis: _sides(sides, options) for axis, sides in by_axis.items()}


def _sides(text: str, options: Any) -> Any:
    rules = tuple(_side(side.strip(), options) for side in re.split(NEXT_SIDE, text))
    return rules[0] if len(rules) == 1 else rules


def _side(text: str, options: Any) -> Any:
    if not re.match(r"\w+=", text):
        return _rule(text, options)
    parts = (part.partition("=") for part in re.split(NEXT_FIELD, text))
    return {field: _rule(rule.strip(), options) for field, _, rule in parts}


def _rule(text: str, options: Any) -> Any:
    name, *parts = text.split(":")
    match name.lower(), parts:
        case "dirichlet", [first, *_] if first:
            return Dirichlet(_by_field(":".join(parts), options))
        case "neumann", [first, *_] if first:
            return Neumann(_by_field(":".join(parts), options))
        case "robin", [a, b, first, *rest] if _is_number(a) and _is_number(b) and first:
            return Robin(float(a), float(b), _by_field(":".join([first, *rest]), options))
        case "incoming", [first, *_] if first:
            wave, _, still = ":".join(parts).partition(":still=")
            if not still or _is_number(still):
                return Incoming(_value(wave, options), float(still) if still else None)
    if name.lower() in SPELLINGS:
        raise ValueError(f"write {SPELLINGS[name.lower()]}, not {text}")
    if text not in NAMED_RULES:
        raise ValueError(f"--boundary has no rule {text!r}; a rule is {RULES}")
    return text


def _by_field(text: str, options: Any) -> Any:
    if not re.match(r"\w+=", text):
        return _value(text, options)
    pairs = (part.partition("=") for part in re.split(r":(?=\w+=)", text))
    return {field: _value(value, options) for field, _, value in pairs}


def _is_number(text: str) -> bool:
    with suppress(ValueError):
        float(text)
        return True
    return False


def _value(text: str, options: Any) -> Any:
    if _is_number(text):
        return float(text)
    file, name = file_and_name(text)
    if not Path(file).is_file():
        raise ValueError(f"--boundary: {text!r} is neither a number nor a file")
    if is_log(file):
        return series_in(text, "boundary", options)
    if not file.endswith(".py"):
        return read_field(file, name, units=units_of(options, "boundary")).values
    if not callable(function := run_file(Path(file)).get(name or "")):
        raise ValueError(
            f"--boundary: write {file}:NAME, for a function of (t, x, ...) in that file"
        )
    return function
