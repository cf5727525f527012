"""Finding a CSV file's header, and what each of its headings means."""

import csv
import itertools
import re
from collections.abc import Mapping
from pathlib import Path

from .axes import role_of
from .recording import Unsuitable

HEADER_SEARCH_LINES = 100
LONGEST_LINE = 2**16
ENCODING = "utf-8-sig"
UNIT = re.compile(r"\s*[(\[].*[)\]]$")
COLUMN_ROLES = {"date": "t", "id": "sensor"}


def plain(heading: str) -> str:
    """A heading without its case, its spaces at either end and its unit: "h" for "H (m)"."""
    return UNIT.sub("", heading.strip()).lower()


def _role(heading: str) -> str | None:
    name = re.sub(r"[ _]?(id|name)$", "", plain(heading)) or plain(heading)
    # Single letters that abbreviate axes in --axes are likelier to be fields here.
    role = None if name in ("b", "c") else COLUMN_ROLES.get(name) or role_of(name.replace("/", ""))
    return None if role == "field" else role


def first_lines(path: Path) -> list[str]:
    with path.open(encoding=ENCODING) as file:
        lines = iter(lambda: file.readline(LONGEST_LINE), "")
        return list(itertools.islice(lines, HEADER_SEARCH_LINES)) or [""]


def find_header(
    start: list[str], key: str, renames: Mapping[str, str]
) -> tuple[int, str, list[str]]:
    given = {role_of(ours): plain(theirs) for ours, theirs in renames.items()}.get(key)
    found = []
    for number, line in enumerate(start, 1):
        separator = max(",;\t", key=line.count)
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        words = [cell for cell in cells if not cell[-1:].isdigit() or given]
        if any(plain(cell) == given if given else _role(cell) == key for cell in words):
            found.append((number, separator, cells))
    if not found:
        raise Unsuitable(
            f"it has no column for {given or key}, and begins {start[0].strip()[:80]!r}; "
            f"name the columns in a header row, and map other names with --columns {key}=NAME"
        )
    # Notes above the table, such as "Date,2024-01-31", have fewer cells than the header.
    return max(found, key=lambda header: sum(map(bool, header[2])))


def name_columns(header: list[str], renames: Mapping[str, str]) -> dict[str, int]:
    """Map our name for each column to its place."""
    headings = [plain(heading) for heading in header]
    if unknown := [theirs for theirs in renames.values() if plain(theirs) not in headings]:
        raise Unsuitable(f"it has no column {unknown[0]!r}, only {', '.join(header)}")
    renamed = {plain(theirs): _role(ours) or ours for ours, theirs in renames.items()}
    places: dict[str, int] = {}
    for place, heading in enumerate(headings):
        name = renamed.get(heading) or _role(heading) or heading
        if not heading or (heading not in renamed and name in renamed.values()):
            continue
        if name in places:
            raise Unsuitable(
                f"the columns {header[places[name]]!r} and {header[place]!r} could both be "
                f"{name}; rename or merge them, or choose with --columns {name}=NAME"
            )
        places[name] = place
    return places
