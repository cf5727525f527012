"""What each of a table's headings means."""

import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache

from .axes import SPACE, role_of
from .request import Unsuitable
from .units import is_time

UNIT = re.compile(r"\s*[(\[（](.*)[)\]）]")
SUFFIX = re.compile(
    r"_(k?m|[cm]m|ft|feet|cfs)$|(?:(?<=time)|(?<=^t))_(m?s|sec|min|hr?|days?)$", re.I
)
CALENDAR = ("year", "month", "day", "hour", "minute", "second")
ROLES = {
    "date": "date",
    "id": "sensor",
    **dict.fromkeys(("tz", "tzcd", "timezone", "utcoffset"), "zone"),
}
#: These have their role only where no other column has it.
SECOND_CHOICES = {
    **dict.fromkeys(("site", "siteno", "siteid", "sitename", "name"), "sensor"),
    **dict.fromkeys(("seconds", "elapsed", "elapsedtime"), "t"),
    "zone": "zone",
}
Places = dict[str, int]


def tidy(text: object) -> str:
    """Text without the unseen differences that typing and pasting leave in it."""
    visible = re.sub("[\0\u00ad\u200b-\u200f\u2060\ufeff]", "", str(text))
    return " ".join(unicodedata.normalize("NFC", visible).split())


def bare(heading: str) -> str:
    """A heading without its unit in brackets: "H" for "H (m)"."""
    return tidy(UNIT.sub("", heading))


def stem(heading: str) -> str:
    """A heading without its case or any unit: "h" for "H (m)" and for "h_ft"."""
    return SUFFIX.sub("", bare(heading)).lower()


def unit_of(heading: str) -> str | None:
    found = UNIT.search(heading) or SUFFIX.search(tidy(heading))
    return tidy(found[found.lastindex or 0]) or None if found else None


def role(heading: str) -> str | None:
    """The part that a column plays, if it is not one of readings."""
    name = re.sub(r"[\s_/-]", "", bare(heading).lower())
    name = name if name in ROLES else re.sub(r"(id|name|no|number)$", "", name)
    # Letters that abbreviate axes in --axes are likelier to be fields here, as is T.
    if name in ("b", "c") or bare(heading) == "T":
        return None
    found = ROLES.get(name) or role_of(name) or role_of(bare(heading))
    return None if found == "field" else found


def second_role(heading: str) -> str | None:
    name, unit = re.sub(r"[\s_/-]", "", stem(heading)), unit_of(heading)
    found = role(name) or SECOND_CHOICES.get(name)
    return None if found == "t" and unit and not is_time(unit) else found


def matching(header: Sequence[str], name: str) -> list[int]:
    """The places of the headings that `name` means, by the closest spelling that finds any."""
    spellings = _spellings(tuple(header))
    return next((places[spell(name)] for spell, places in spellings if spell(name) in places), [])


@lru_cache(maxsize=4)  # thousands of sensors are looked up in one list
def _spellings(header: tuple[str, ...]) -> list[tuple[Callable[[str], str], dict[str, list[int]]]]:
    spellings = []
    for spell in (tidy, bare, lambda text: bare(text).lower(), stem):
        places: dict[str, list[int]] = {}
        for place, heading in enumerate(header):
            places.setdefault(spell(heading), []).append(place)
        spellings.append((spell, places))
    return spellings


def find(header: Sequence[str], name: str) -> int:
    if len(places := matching(header, name)) != 1:
        cause = "several columns" if places else "no column"
        raise Unsuitable(f"it has {cause} {name!r}; its columns: {', '.join(map(tidy, header))}")
    return places[0]


def name_columns(
    header: Sequence[str], renames: Mapping[str, str], fields: Sequence[str]
) -> tuple[Places, Places]:
    """Return the place of each column with a role, and of each other, by our name for it.

    `renames` maps our names to the file's. A heading that is one of `fields` has no role.
    """
    keys: Places = {}
    others: Places = {}

    def classify(name: str, default: str) -> tuple[Places, str]:
        if bare(name) in fields:
            return others, bare(name)
        return (keys, part) if (part := role(name)) else (others, default)

    for ours, theirs in renames.items():
        group, name = classify(ours, ours)
        (keys if name in CALENDAR else group)[name] = find(header, theirs)
    given = {*keys.values(), *others.values()}
    spelled = [bare(heading) for heading in header]
    for place, heading in enumerate(header):
        lower = spelled[place].lower()
        keeps_case = lower == "t" or (lower != spelled[place] and lower in spelled)  # H beside h
        group, name = classify(heading, spelled[place] if keeps_case else lower)
        if not name or place in given or group.get(name) in given:
            continue
        if name in group:
            raise Unsuitable(
                f"the columns {header[group[name]]!r} and {heading!r} could both be "
                f"{name}; rename or merge them, or choose with --columns {name}=NAME"
            )
        group[name] = place
    if "date" not in keys and {*CALENDAR[:3]} <= {*others, *keys}:
        keys |= {part: others.pop(part) for part in CALENDAR if part in others}
    for name, place in list(others.items()):
        part = None if place in given or name in fields else second_role(header[place])
        is_dated = part == "t" and keys.keys() & {"date", "year"}
        is_placed = part == "sensor" and keys.keys() & SPACE and keys.keys() & {"t", "date"}
        if part and not (part in keys or is_dated or is_placed):
            keys[part] = others.pop(name)
    return keys, others
