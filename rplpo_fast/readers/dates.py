"""A table's times: numbers, or dates in one column or several, with their time zones."""

import re
import zoneinfo
from datetime import timedelta, timezone, tzinfo
from typing import Any

import numpy as np

from .headings import CALENDAR, bare
from .request import Unsuitable, optional_library
from .table import Table

#: Hours ahead of UTC.
ZONES = {
    **dict(UTC=0, GMT=0, Z=0, WET=0, WEST=1, BST=1, CET=1, CEST=2, EET=2, EEST=3, JST=9),
    **dict(AWST=8, ACST=9.5, ACDT=10.5, AEST=10, AEDT=11, NZST=12, NZDT=13, HST=-10, AKST=-9),
    **dict(AKDT=-8, PST=-8, PDT=-7, MST=-7, MDT=-6, CST=-6, CDT=-5, EST=-5, EDT=-4, AST=-4),
    **dict(ADT=-3, NST=-3.5, NDT=-2.5),
}
OFFSET = re.compile(r"(?:UTC|GMT)? ?([-+]?)(\d\d?(?:\.\d+)?):?(\d\d)?", re.I)
ZONE_AT_END = re.compile(rf"(?<=[\dMm]) ({'|'.join(ZONES)})$")
ZONED = re.compile(rf":\d.*([-+]\d\d(:?\d\d)?|{'|'.join(ZONES)})$")
DATE_LIKE = re.compile(r"\d[-/:]\d|\d\.\d+\.\d|[A-Za-z]{3}\W+\d")
YEAR_LAST = r"^(\d\d?)([-/.]) ?(\d\d?)[-/.] ?(\d{4}|\d\d)(?!\d)"
WHOLE_DATE = r"\d{4}[-/.]\d\d?[-/.]\d|\d\W*[A-Za-z]{3,}\W*\d\d|[A-Za-z]{3}\W+\d\d?\W+\d\d"
#: What a spreadsheet saves for the years 1982 to 2091 if a cell's format is lost.
DAY_NUMBERS = (30_000, 70_000)
DIGITS = {8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
A_DATE = "a number, or a date like 2024-01-31 14:05:00"


def times_of(table: Table, order: str | None) -> tuple[np.ndarray, str | None]:
    """Return each row's time, and the unit of those that are numbers or "UTC" for zoned dates.

    `order` is "dmy" or "mdy", for dates such as 01/02/2024.
    """
    pandas, keys = optional_library("pandas"), table.keys
    if order not in (None, "dmy", "mdy"):
        raise Unsuitable(f"--dates takes dmy or mdy, not {order!r}")
    places = [keys[key] for key in ("t", "date", "year") if key in keys]
    if not places:
        raise Unsuitable(
            f"it has no column of times, only {', '.join(table.header)}; "
            "name it with --columns t=NAME"
        )
    first = str(table.column(places[0]).iloc[0]).strip()
    is_clock = "t" in keys and re.match(r"(0 days )?\d\d?:\d", first)
    place = places[1] if is_clock and len(places) > 1 else places[0]
    if place == keys.get("year"):
        parts = {part: table.numbers(keys[part]) for part in CALENDAR if part in keys}
        times, is_utc = pandas.to_datetime(parts, errors="coerce").to_numpy(), False
        table.refuse(keys["day"], np.isnat(times), "a day of that month and year")
    else:
        times, is_utc = _column(table, place, order)
    if place != places[0]:
        clock, is_utc = _column(table, places[0], order, day="1970-01-01 ")
        times = times.astype("datetime64[D]") + (clock - np.zeros((), clock.dtype))
    if times.dtype.kind != "M":
        if "date" in keys and place != keys["date"] and "t" not in table.renames:
            raise Unsuitable(
                f"it has a date, and a time {first} that is not like 14:05; "
                "write it so, or choose one of the two with --columns t=NAME"
            )
        return times, table.unit(place) if times.dtype.kind == "f" else None
    if not is_utc and (utc := _in_utc(table, times, places)) is not None:
        return utc, "UTC"
    return times, "UTC" if is_utc else None


def _column(table: Table, place: int, order: str | None, day: str = "") -> tuple[np.ndarray, bool]:
    """Return one column of times, and whether they are dates that gave a zone, now in UTC."""
    pandas, column = optional_library("pandas"), table.column(place)
    if column.dtype.kind in "mM":
        table.refuse(place, column.isna().to_numpy(), A_DATE)
        is_utc = getattr(column.dtype, "tz", None) is not None
        return (column.dt.tz_convert(None) if is_utc else column).to_numpy(), is_utc
    cells = None if column.dtype.kind in "iuf" else table.texts(place)
    if cells is None or not any(map(DATE_LIKE.search, cells.categories[:100])):
        return _numbers_or_dates(table, place), False
    texts = day + cells.categories
    dates = pandas.to_datetime(texts, format="ISO8601", utc=True, errors="coerce")
    if dates.hasnans:
        texts = texts.str.replace(ZONE_AT_END, _as_offset, regex=True)
        texts = _year_first(table, place, texts, cells.codes, order)
        whole = texts.where(texts.str.contains(WHOLE_DATE))  # or today would fill in the rest
        dates = pandas.to_datetime(whole, format="mixed", utc=True, errors="coerce")
    times = dates.tz_localize(None).to_numpy()[cells.codes]
    table.refuse(place, np.isnat(times), "a time of day like 14:05:00" if day else A_DATE)
    return times, bool(ZONED.search(texts[0]))


def _numbers_or_dates(table: Table, place: int) -> np.ndarray:
    """Numbers are dates if all spell one, as 20240131 does, or are a date column's day numbers."""
    pandas, numbers = optional_library("pandas"), table.numbers(place)
    if "date" in bare(table.header[place]).lower() and are_day_numbers(numbers):
        seconds = np.round(numbers * 86_400).astype("timedelta64[s]")
        return np.datetime64("1899-12-30") + seconds
    digits = f"{numbers[0]:.0f}"
    if len(digits) in DIGITS and digits[:2] in ("19", "20") and not (numbers % 1).any():
        texts = numbers.astype(np.int64).astype(f"U{len(digits)}")
        dates = pandas.to_datetime(texts, format=DIGITS[len(digits)], errors="coerce")
        return numbers if dates.hasnans else dates.to_numpy()
    return numbers


def are_day_numbers(times: np.ndarray) -> bool:
    return times.dtype.kind == "f" and DAY_NUMBERS[0] < times.min() <= times.max() < DAY_NUMBERS[1]


def _year_first(table: Table, place: int, texts: Any, codes: np.ndarray, order: str | None) -> Any:
    """Rewrite dates such as 31/01/2024. Points, or any day past the 12th, show their order."""
    parts = texts.str.extract(YEAR_LAST)
    first, second = parts[0].astype(float), parts[2].astype(float)
    if order is None and (first > 12).any() != (second > 12).any():
        order = "dmy" if (first > 12).any() else "mdy"
    elif order is None and (parts[1] == ".").any():
        order = "dmy"
    elif order is None:
        is_ambiguous = ((first - second).abs() > 0).to_numpy()[codes]
        table.refuse(place, is_ambiguous, "--dates dmy or --dates mdy, or a date like 2024-01-31,")

    def rewrite(date: re.Match[str]) -> str:
        day, month = (date[3], date[1]) if order == "mdy" else (date[1], date[3])
        year = date[4] if len(date[4]) == 4 else ("20" if date[4] < "69" else "19") + date[4]
        return f"{year}-{month:0>2}-{day:0>2}" if int(month) <= 12 else ""

    return texts.str.replace(YEAR_LAST, rewrite, regex=True)


def _as_offset(name: re.Match[str]) -> str:
    hours, minutes = divmod(round(abs(ZONES[name[1]]) * 60), 60)
    return f" {'-' if ZONES[name[1]] < 0 else '+'}{hours:02}:{minutes:02}"


def _zone(text: str) -> tzinfo | None:
    if text.upper() in ZONES:
        return timezone(timedelta(hours=ZONES[text.upper()]))
    if (offset := OFFSET.fullmatch(text)) and float(offset[2]) < 24:
        size = timedelta(hours=float(offset[2]), minutes=int(offset[3] or 0))
        return timezone(-size if offset[1] == "-" else size)
    is_named = re.fullmatch(r"\w+/[\w/+-]+", text) and text in zoneinfo.available_timezones()
    return zoneinfo.ZoneInfo(text) if is_named else None


def _in_utc(table: Table, local: np.ndarray, places: list[int]) -> np.ndarray | None:
    """Apply the zone column, or else a zone in a heading. Returns None if there is neither."""
    pandas, place = optional_library("pandas"), table.keys.get("zone")
    if place is not None and bare(table.header[place]).lower() == "zone":  # perhaps of the site
        first = str(table.column(place).iloc[0]).strip()
        place = place if _zone(first) and not first.isdecimal() else None
    if place is not None:
        cells = table.texts(place)
        zones, codes = list(map(_zone, cells.categories)), cells.codes
        is_unknown = np.take([zone is None for zone in zones], codes)
        table.refuse(place, is_unknown, "a time zone like EST, +01:00 or Europe/Paris")
    else:
        stated = [table.unit(place) or "" for place in places]
        zones = [_zone(text) for text in stated if _zone(text)][:1]
        codes = np.zeros(len(local), int)
    utc = local.astype("datetime64[us]")
    for code, zone in enumerate(zones):
        dates = pandas.DatetimeIndex(local[codes == code])
        dates = dates.tz_localize(zone, ambiguous="NaT", nonexistent="NaT")
        utc[codes == code] = dates.tz_convert(None)
    table.refuse(places[0], np.isnat(utc), "an offset like +01:00, as the clocks changed then,")
    return utc if zones else None
