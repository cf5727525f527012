"""Every form of log as one: a row for each time and sensor."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from .axes import SPACE
from .dates import times_of
from .headings import bare, find, matching, stem
from .request import Request, Unsuitable, optional_library
from .table import Table
from .units import in_si

UNNAMED = "field 0"


@dataclass(frozen=True)
class Rows:
    """Two DataFrames, whose index holds the rows' numbers in their files."""

    #: The time `t`, and whichever of `trajectory`, `sensor`, `x`, `y`, `z` and `file` are known.
    keys: Any
    #: A column for each field.
    readings: Any
    units: dict[str, str | None]

    def row(self, index: int | np.integer) -> str:
        file = f" of {self.keys.file.iloc[index]}" if "file" in self.keys else ""
        return f"{self.keys.index[index]}{file}"


def rows_of(table: Table, path: Path, request: Request, is_alone: bool) -> Rows:
    """A table with a row for each sensor, or a column for each, or of one that `path` names."""
    pandas = optional_library("pandas")
    times, unit = times_of(table, request.dates)
    axes = axes_of(table)
    keys = {"t": times} | {axis: table.numbers(place) for axis, place in axes.items()}
    keys |= {k: table.texts(table.keys[k]) for k in ("trajectory", "sensor") if k in table.keys}
    units = {"t": unit} | {axis: table.unit(place) for axis, place in axes.items()}

    def rows(fields: dict[str, int], **more: Any) -> Rows:
        readings = {name: readings_of(table, at, request.missing) for name, at in fields.items()}
        frames = [
            pandas.DataFrame(d, table.frame.index, copy=False) for d in (keys | more, readings)
        ]
        return Rows(frames[0], frames[1], units | {n: table.unit(at) for n, at in fields.items()})

    fields, are_named = _field_columns(table, request)
    if axes or "sensor" in keys:
        return rows(fields)
    gauges = {} if are_named else _gauge_columns(table, fields, request, is_alone)
    gauges = gauges or {path.stem: fields}
    kind = pandas.CategoricalDtype(list(gauges), ordered=is_alone)
    codes = np.ones(len(times), int)
    parts = [
        rows(columns, sensor=pandas.Categorical.from_codes(codes * number, dtype=kind))
        for number, columns in enumerate(gauges.values())
    ]
    return joined(parts, list(gauges), request.converts)


def axes_of(table: Table) -> dict[str, int]:
    axes = [axis for axis in SPACE if axis in table.keys]
    if axes != list(SPACE[: len(axes)]):
        raise Unsuitable(f"it has a column {axes[-1]} but not each of the axes before it")
    return {axis: table.keys[axis] for axis in axes}


def readings_of(table: Table, place: int, missing: float | None) -> np.ndarray:
    readings = table.numbers(place, gaps=True)
    return readings if missing is None else np.where(readings == missing, np.nan, readings)


def _field_columns(table: Table, request: Request) -> tuple[dict[str, int], bool]:
    """Return the columns of readings by name, and whether they have the names of fields."""
    names, places = list(table.others), list(table.others.values())
    headings = [table.header[place] for place in places]
    expected = () if request.fields else request.expect
    named: dict[str, int] = {}
    for field in sorted(expected, key=lambda field: field not in names):  # h is not also H
        if len(found := matching(names, field)) == 1 and places[found[0]] not in named.values():
            named[field] = places[found[0]]
    if request.variables:
        chosen = [
            names.index(name) if name in names else find(headings, name)
            for name in request.variables
        ]
        ours = {place: name for name, place in named.items()}
        fields = {ours.get(places[i], names[i]): places[i] for i in chosen}
    else:
        fields = named or {
            n: place for n, place in table.others.items() if table.has_numbers(place)
        }
    if not fields:
        raise Unsuitable(f"it has no column of readings, only {', '.join(table.header)}")
    return fields, bool(fields.keys() & {*named, *request.columns})


def _gauge_columns(
    table: Table, columns: dict[str, int], request: Request, is_alone: bool
) -> dict[str, dict[str, int]]:
    """Each gauge's columns by field, if the headings name gauges and not what one gauge measures.

    They do if they join a name to a field's, as "G1 h" does, if they are numbered alike, or if
    they are said to hold one field.
    """
    headings = {bare(table.header[place]): place for place in columns.values()}
    gauges: dict[str, dict[str, int]] = {}
    for field in () if request.fields else request.expect:
        either_end = re.compile(rf"^{re.escape(field)}[\s_.:-]+|[\s_.:-]+{re.escape(field)}$")
        for heading, place in headings.items():
            if either_end.search(heading):
                gauges.setdefault(either_end.sub("", heading), {})[field] = place
    shapes = {re.sub(r"\d+", "0", stem(heading)) for heading in headings}
    is_numbered = len(shapes) == 1 and "0" in shapes.pop() and not request.fields
    if not gauges and (is_numbered or len(request.fields) == 1) and (is_alone or len(columns) > 1):
        return {heading: {UNNAMED: place} for heading, place in headings.items()}
    return gauges


def joined(parts: Sequence[Rows], names: Sequence[str], converts: bool) -> Rows:
    """Put the rows of several gauges or files together, in one set of units."""
    if len(parts) == 1:
        return parts[0]
    parts = list(parts)
    for name, part in zip(names, parts, strict=True):
        if (kind := _kind(part)) != _kind(parts[0]):
            raise Unsuitable(f"{names[0]} has {_kind(parts[0])}, but {name} has {kind}")
    units = {}
    for quantity in dict.fromkeys(quantity for part in parts for quantity in part.units):
        stated = {i: p.units[quantity] or "" for i, p in enumerate(parts) if quantity in p.units}
        si = {index: in_si(unit) for index, unit in stated.items()}
        bases = {re.sub(r"\W|_", "", base).lower() for _, base in si.values()}
        scales_differ = len({size for size, _ in si.values()}) > 1
        if len(bases - {""}) > 1 or (scales_differ and ("" in bases or not converts)):
            seen = {unit: names[index] for index, unit in stated.items()}
            raise Unsuitable(
                f"its units differ: {', '.join(f'{n} has {u or None}' for u, n in seen.items())}; "
                "choose the columns with --variable, or convert them with --units si"
            )
        units[quantity] = max(stated.values())
        if scales_differ:
            units[quantity] = max(base for _, base in si.values())
            for index, (size, _) in si.items():
                side = "readings" if quantity in parts[index].readings else "keys"
                frame = getattr(parts[index], side)
                frame = frame.assign(**{quantity: frame[quantity] * size})
                parts[index] = replace(parts[index], **{side: frame})
    concat = optional_library("pandas").concat
    keys, readings = (concat([getattr(p, side) for p in parts]) for side in ("keys", "readings"))
    return Rows(keys, readings, dict(units))


def _kind(rows: Rows) -> str:
    times = "dates" if rows.keys.t.dtype.kind == "M" else "numbers for times"
    zone = " with a time zone" * (rows.units["t"] == "UTC")
    return f"{times}{zone} and the columns {', '.join(sorted({*rows.keys} - {'t', 'file'}))}"
