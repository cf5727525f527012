"""A table's columns as numbers or names, with errors that give the row."""

import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from .headings import name_columns, tidy, unit_of
from .request import Unsuitable, optional_library

GAPS = ("", "-", "--", "nan", "-nan", "na", "n/a", "#n/a", "<na>", "null", "none")
NUMBER_LIKE = re.compile(r"\s*[-(]?\d[\d.,'\s]*([-)%]|\s\D{1,4})?\s*")  # such as "(1,200.5)"


class Table:
    """A header, the rows under it, and what each column means.

    `keys` has the place of each column with a role, such as "t", and `others` that of the rest.
    The index of `frame` numbers the rows, for a file as a spreadsheet shows them.
    """

    frame: Any
    decimal_comma = False

    def __init__(
        self, header: Sequence[str], renames: Mapping[str, str], fields: Sequence[str]
    ) -> None:
        self.header, self.renames = header, renames
        self.keys, self.others = name_columns(header, renames, fields)
        self._pandas = optional_library("pandas")

    def fill(self, frame: Any) -> "Table":
        """Take these rows, but for the empty ones."""
        first = frame.iloc[:, min({**self.others, **self.keys}.values(), default=0)]
        self.frame = frame.dropna(how="all") if first.hasnans else frame
        if self.frame.empty:
            raise Unsuitable("it has a header but no rows")
        return self

    def column(self, place: int) -> Any:
        return self.frame.iloc[:, place]

    def unit(self, place: int) -> str | None:
        return unit_of(self.header[place])

    def has_numbers(self, place: int) -> bool:
        """Whether a column holds any number, even one spelled so that `numbers` refuses it."""
        if not np.isnan(self._to_numbers(place)).all():
            return True
        return any(NUMBER_LIKE.fullmatch(str(cell)) for cell in self.column(place).dropna()[:100])

    def numbers(self, place: int, *, gaps: bool = False) -> np.ndarray:
        """Return a column of finite numbers, with NaN for its empty cells if `gaps` are allowed."""
        numbers, column = self._to_numbers(place), self.column(place)
        bad = ~np.isfinite(numbers)
        if gaps and bad.any():
            bad &= column.notna().to_numpy()
            bad[bad] = ~column[bad].astype(str).str.strip().str.lower().isin(GAPS).to_numpy()
        example = "1234,5" if self.decimal_comma else "1234.5"
        self.refuse(place, bad, f"a plain number like {example}")
        return numbers

    def _to_numbers(self, place: int) -> np.ndarray:
        """Return a column as numbers, with NaN for any cell that is none."""
        column = self.column(place)
        if column.dtype.kind not in "iuf":
            # Beside decimal commas a point could group thousands, so it must not parse.
            marks = str.maketrans("−,.", "-.?") if self.decimal_comma else str.maketrans("−", "-")
            text = column.astype("string").str.translate(marks).str.strip()
            column = self._pandas.to_numeric(text, errors="coerce")
        return column.to_numpy(dtype=float, na_value=np.nan)

    def texts(self, place: int) -> Any:
        """Return a column without empty cells as a `Categorical` of tidy text."""
        column = self.column(place).astype("category").array
        codes, texts = self._pandas.factorize(np.array(["", *map(tidy, column.categories)], object))
        codes = (np.roll(codes, -1) - 1).astype(column.codes.dtype).take(column.codes)
        self.refuse(place, codes < 0, "a value")
        return self._pandas.Categorical.from_codes(codes, texts[1:])

    def refuse(self, place: int, bad: np.ndarray, expected: str) -> None:
        if bad.any():
            cell = self.column(place).iloc[bad.argmax()]
            found = "no value" if self._pandas.isna(cell) else repr(str(cell)[:40])
            raise Unsuitable(
                f"row {self.frame.index[bad.argmax()]} has {found} in column "
                f"{tidy(self.header[place])!r}, where {expected} is needed"
            )


def from_dataframe(frame: Any, renames: Mapping[str, str], fields: Sequence[str]) -> Table:
    """The table of a DataFrame, whose index may hold the times or the sensors."""
    if frame.columns.nlevels > 1:  # as a pivot leaves them
        frame = frame.set_axis([" ".join(map(str, names)) for names in frame.columns], axis=1)
    if frame.index.nlevels == 1 and frame.index.name is None:
        has_times = Table(list(map(str, frame.columns)), renames, fields).keys.keys() & {
            "t",
            "date",
        }
        frame = (
            frame.rename_axis("t") if frame.index.dtype.kind in "fmM" and not has_times else frame
        )
    named = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = (frame.reset_index(named) if named else frame).reset_index(drop=True)
    return Table(list(map(str, frame.columns)), renames, fields).fill(frame)


def numbered(labels: Any) -> tuple[np.ndarray, list[str]]:
    """Number a column of names in their natural order, "run 2" before "run 10", and list them.

    Names that differ only in case are one. An ordered `Categorical` keeps its order.
    """
    labels = optional_library("pandas").Categorical(labels)
    spellings = {name.casefold(): name for name in sorted(labels.categories, reverse=True)}
    names = [name for name in labels.categories if spellings[name.casefold()] == name]
    if not labels.ordered:
        names.sort(key=lambda name: (re.sub(r"\d+", lambda n: n[0].zfill(20), name), name))
    numbers = {name.casefold(): number for number, name in enumerate(names)}
    return np.take([numbers[name.casefold()] for name in labels.categories], labels.codes), names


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
