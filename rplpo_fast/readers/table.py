"""A CSV file as named columns, whose errors name the row."""

import csv
import itertools
import re
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from .axes import role_of
from .containers import optional_library
from .recording import Unsuitable

HEADER_SEARCH_LINES = 100
LONGEST_LINE = 2**16
ENCODING = "utf-8-sig"
UNIT = re.compile(r"\s*[(\[].*[)\]]$")
DATE_LIKE = re.compile(r"\d[-/:]\d|\d\.\d+\.\d")
LABELS = ("trajectory", "sensor")  # names even where they are digits: "1.10" is not "1.1"
COLUMN_ROLES = {"date": "t", "id": "sensor"}


class Table:
    """The rows under the header, which is the first line that has a column for `key`.

    `renames` maps our names to the file's. Rows are numbered as a spreadsheet shows them.
    """

    def __init__(self, path: Path, key: str, renames: Mapping[str, str]) -> None:
        self._pandas = optional_library("pandas")
        start = _first_lines(path)
        line, separator, header = _find_header(start, key, renames)
        self._decimal_comma = separator != "," and bool(re.search(r"\d,\d", "".join(start[line:])))
        self._headings = _name_columns(header, renames)
        _refuse_cut_row(path, separator, len(header))
        frame = self._parse(path, line, separator, f"{separator} " in "".join(start))
        frame.index += line + 1
        first = frame.iloc[:, next(iter(self._headings.values()))]
        self._frame = frame.dropna(how="all") if first.hasnans else frame
        if self._frame.empty:
            raise Unsuitable("it has a header but no rows")

    def _parse(self, path: Path, line: int, separator: str, is_spaced: bool) -> Any:
        errors = self._pandas.errors
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", errors.DtypeWarning)  # `numbers` names the cell
            warnings.simplefilter("error", errors.ParserWarning)  # or cells are dropped unseen
            try:
                return self._pandas.read_csv(
                    path,
                    sep=separator,
                    decimal="," if self._decimal_comma else ".",
                    skiprows=line - 1,
                    dtype={self._headings[n]: "category" for n in LABELS if n in self._headings},
                    index_col=False,
                    skip_blank_lines=False,
                    skipinitialspace=is_spaced,  # it slows the parser by a quarter
                    na_values=[" " * count for count in range(1, 17)],
                    encoding=ENCODING,
                )
            except errors.ParserWarning as error:
                raise Unsuitable(f"row {line + 1} has more cells than the header") from error

    @property
    def names(self) -> list[str]:
        return list(self._headings)

    def row(self, index: int | np.integer) -> int:
        return int(self._frame.index[index])

    def column(self, name: str) -> Any:
        return self._frame.iloc[:, self._headings[name]]

    def has_numbers(self, name: str) -> bool:
        return not np.isnan(self._to_numbers(name)).all()

    def numbers(self, name: str, *, gaps: bool = False) -> np.ndarray:
        """Return a column of finite numbers, with NaN for its empty cells if `gaps` are allowed."""
        numbers = self._to_numbers(name)
        bad = ~np.isfinite(numbers)
        if gaps and bad.any():
            bad &= self.column(name).notna().to_numpy()
        self._refuse(
            name, bad, f"a plain number like {'1234,5' if self._decimal_comma else '1234.5'}"
        )
        return numbers

    def times(self, name: str) -> np.ndarray:
        """Return a column of numbers, or of ISO 8601 dates; those with a time zone become UTC."""
        if self.column(name).dtype.kind in "iuf":
            return self.numbers(name)
        codes, distinct = self.labels(name)
        if not any(map(DATE_LIKE.search, distinct[:HEADER_SEARCH_LINES])):
            return self.numbers(name)
        dates = self._pandas.to_datetime(distinct, format="ISO8601", utc=True, errors="coerce")
        times = dates.tz_localize(None).to_numpy()[codes]
        self._refuse(name, np.isnat(times), "a number, or a date like 2024-01-31 14:05:00")
        return times

    def labels(self, name: str) -> tuple[np.ndarray, list[str]]:
        """Return each row's index into the column's sorted distinct values, and those as text."""
        column = self.column(name).astype("category").array
        self._refuse(name, column.codes < 0, "a value")
        texts = [str(value).strip() for value in column.categories]
        used = np.bincount(column.codes, minlength=len(texts)) > 0
        names = sorted(
            set(itertools.compress(texts, used)), key=_natural if name in LABELS else None
        )
        return self._pandas.Index(names).get_indexer(texts).take(column.codes), names

    def _to_numbers(self, name: str) -> np.ndarray:
        column = self.column(name)
        if column.dtype.kind not in "iuf":
            column = column.astype("string")
            if self._decimal_comma:
                # Beside decimal commas a point could group thousands, so it must not parse.
                column = column.str.translate(str.maketrans(",.", ".?"))
            column = self._pandas.to_numeric(column, errors="coerce")
        return column.to_numpy(dtype=float, na_value=np.nan)

    def _refuse(self, name: str, bad: np.ndarray, expected: str) -> None:
        if bad.any():
            column = self.column(name)
            cell = column.iloc[bad.argmax()]
            found = "no value" if self._pandas.isna(cell) else repr(str(cell)[:40])
            raise Unsuitable(
                f"row {self.row(bad.argmax())} has {found} in column {column.name.strip()!r}, "
                f"where {expected} is needed"
            )


def plain(heading: str) -> str:
    """A heading without its case, its spaces at either end and its unit: "h" for "H (m)"."""
    return UNIT.sub("", heading.strip()).lower()


def _natural(name: str) -> tuple[str, str]:
    """A key that sorts "run 2" before "run 10"."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name), name


def _role(heading: str) -> str | None:
    name = re.sub(r"[ _]?(id|name)$", "", plain(heading)) or plain(heading)
    # Single letters that abbreviate axes in --axes are likelier to be fields here.
    role = None if name in ("b", "c") else COLUMN_ROLES.get(name) or role_of(name.replace("/", ""))
    return None if role == "field" else role


def _first_lines(path: Path) -> list[str]:
    with path.open(encoding=ENCODING) as file:
        lines = iter(lambda: file.readline(LONGEST_LINE), "")
        return list(itertools.islice(lines, HEADER_SEARCH_LINES)) or [""]


def _find_header(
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


def _name_columns(header: list[str], renames: Mapping[str, str]) -> dict[str, int]:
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


def _refuse_cut_row(path: Path, separator: str, width: int) -> None:
    """pandas would take the missing cells of a last row that is cut short for gaps."""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - LONGEST_LINE))
        last = re.split(rb"[\r\n]", file.read())[-1]
    if last.strip() and last.count(separator.encode()) < width - 1:
        raise Unsuitable("its last row is cut short; complete the file or remove that row")
