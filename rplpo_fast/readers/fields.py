"""Matching a file's fields to an equation's."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from .recording import Recording, field_labels
from .request import Unsuitable

SKIP = "_"
GAUGES = ", or choose with --columns; if each column is a gauge, give --fields just their one field"


def rename(recording: Recording, names: Sequence[str]) -> Recording:
    """Give the fields new names, in the file's order, and drop those named `SKIP`."""
    kept = [index for index, name in enumerate(names) if name != SKIP]
    if len(names) != len(recording.fields) or len({names[i] for i in kept}) != len(kept):
        raise Unsuitable(
            f"it holds {_listed(recording)}, but --fields gives {','.join(names)}; "
            f"give each a name of its own, or {SKIP} to leave it out"
        )
    values = recording.values if len(kept) == len(names) else recording.values[:, :, kept]
    fields = tuple(names[index] for index in kept)
    return replace(recording, values=values, fields=fields, units=_units(recording, names))


def arrange(recording: Recording, expected: Sequence[str], *, ordered: bool) -> Recording:
    """Return the `expected` fields in their order, with NaN for those that the file lacks.

    Fields are matched by name, or else by position if the file's order is `ordered` on purpose.
    """
    exact = {name: name for name in expected}
    known = {name.lower(): name for name in expected} | exact
    names = [name and (known.get(name) or known.get(name.lower())) for name in recording.fields]
    if None in names or len(set(names)) < len(names):
        in_place = all(name in (None, want) for name, want in zip(names, expected, strict=False))
        if len(names) != len(expected) or not in_place or not (ordered or len(names) == 1):
            raise Unsuitable(
                f"it holds {_listed(recording)}, and the equation's are {', '.join(expected)}; "
                f"say which each of the file's is with --fields ({SKIP} leaves one out)"
                + GAUGES
                * (recording.at_sensors and recording.values.shape[3] == 1 < len(names))
            )
        names = list(expected)
    values = recording.values
    if names != list(expected):
        values = values.new_full((*values.shape[:2], len(expected), *values.shape[3:]), torch.nan)
        values[:, :, [list(expected).index(name) for name in names if name]] = recording.values
    return replace(recording, values=values, fields=tuple(expected), units=_units(recording, names))


def _units(recording: Recording, names: Sequence[str | None]) -> dict[str, str]:
    """The recording's units, once its fields have these names."""
    renamed = dict(zip(field_labels(recording.fields), names, strict=True))
    units = {renamed.get(name, name): unit for name, unit in recording.units.items()}
    return {name: unit for name, unit in units.items() if name and name != SKIP}


def _listed(recording: Recording) -> str:
    count = len(recording.fields)
    names = ", ".join(name or "unnamed" for name in recording.fields[:12])
    return f"{count} field{'s' * (count != 1)} ({names})"
