"""A CSV file as named columns, whose errors name the row."""

import re
import warnings
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from .containers import optional_library
from .header import (
    ENCODING,
    HEADER_SEARCH_LINES,
    LONGEST_LINE,
    find_header,
    first_lines,
    name_columns,
)
from .recording import Unsuitable

DATE_LIKE = re.compile(r"\d[-/:]\d|\d\.\d+\.\d")
LABELS = ("trajectory", "sensor")  # names even where they are digits: "1.10" is not "1.1"


class Table:
    """The rows under the header, which is the first line that has a column for `key`.

    `renames` maps our names to the file's. Rows are numbered as a spreadsheet shows them.
    """

    def __init__(self, path: Path, key: str, renames: Mapping[str, str]) -> None:
        self._pandas = optional_library("pandas")
        start = first_lines(path)
        line, separator, header = find_header(start, key, renames)
        self._decimal_comma = separator != "," and bool(re.search(r"\d,\d", "".join(start[line:])))
        self._headings = name_columns(header, renames)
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
        names = sorted(set(texts), key=_natural if name in LABELS else None)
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


def distinct_rows(*keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Number the rows by their sorted distinct keys; also return the first row with each number."""
    # Hashing has several times np.unique's speed, if its table starts small enough for the cache.
    factorize = partial(optional_library("pandas").factorize, sort=True, size_hint=2**16)
    codes, distinct = factorize(keys[0])
    for key in keys[1:]:
        minor, values = factorize(key)
        codes, distinct = factorize(codes * len(values) + minor)
    return codes, first_rows_of(codes, len(distinct))


def first_rows_of(codes: np.ndarray, count: int) -> np.ndarray:
    rows = np.full(count, len(codes))
    np.minimum.at(rows, codes, np.arange(len(codes)))
    return rows


def _natural(name: str) -> tuple[str, str]:
    """A key that sorts "run 2" before "run 10"."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name), name


def _refuse_cut_row(path: Path, separator: str, width: int) -> None:
    """pandas would take the missing cells of a last row that is cut short for gaps."""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - LONGEST_LINE))
        last = re.split(rb"[\r\n]", file.read())[-1]
    if last.strip() and last.count(separator.encode()) < width - 1:
        raise Unsuitable("its last row is cut short; complete the file or remove that row")
