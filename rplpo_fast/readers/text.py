"""A text file as a table: finding its header and separator, and parsing the rows below."""

import csv
import itertools
import re
import statistics
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from .headings import bare, matching, role, second_role, unit_of
from .request import Unsuitable, optional_library
from .table import Table
from .units import is_time

HEADER_SEARCH_LINES = 100
LONGEST_LINE = 2**20
ENCODING = "utf-8-sig"
SPACES = r"\s+"
WORD = re.compile(r'"[^"]*"|[^\s(\[]+(?:\s*[(\[][^)\]]*[)\]])?|\S+')  # "h (m)" is one
VALUE = re.compile(r"\s*[-+]?[.,]?\d[-+.,:/\deETZ]*( \d+:[\d:.]+)?\s*")  # a number or a date
COLUMN_FORMAT = re.compile(r"\d+[sdn]")  # the USGS puts a row of these under the header
NUMBER_GAPS = ["", "-", "NA", "N/A", "NaN", "nan"]  # the parser is quicker with the usual ones


class Header(NamedTuple):
    """A table's headings, and how many of the file's lines come before its rows."""

    cells: list[str]
    separator: str
    lines: int


def read_table(
    path: Path,
    key: str,
    renames: Mapping[str, str],
    fields: Sequence[str] = (),
    *,
    key_is_first: bool = False,
) -> Table:
    """Read the table whose header has a column for `key`, or else that begins with it."""
    with path.open(encoding=ENCODING) as file:
        lines = iter(lambda: file.readline(LONGEST_LINE), "")
        start = list(itertools.islice(lines, HEADER_SEARCH_LINES)) or [""]
    given = {role(ours): theirs for ours, theirs in renames.items()}.get(key)

    def has_key(cells: list[str]) -> bool:
        words = [cell for cell in cells if not VALUE.fullmatch(cell)]
        roles = {*map(role, words), *(bare(word).lower() for word in words if len(word) > 1)}
        if words == cells:
            roles |= set(map(second_role, words))
        wanted = {"t", "date", "year"} if key == "t" else {key}
        return bool(matching(cells, given) if given else roles & wanted)

    def likelihood(header: Header) -> tuple[bool, int]:
        """A note such as "Date,2024-01-31" is unlike the rows, or has fewer words."""
        widths = [
            len(_split(row, header.separator)) for row in start[header.lines :] if row.strip()
        ]
        words = sum(bool(cell) and not VALUE.fullmatch(cell) for cell in header.cells)
        return len(header.cells) in statistics.multimode(widths), words

    header = max(_headers(start, has_key), key=likelihood, default=None)
    if header is None and key_is_first and not given:
        header = _above_numbers(start, key)
    if header is None:
        raise Unsuitable(
            f"it has no column for {given or key}, and begins {start[0].strip()[:80]!r}; "
            f"name the columns in a header row, and map other names with --columns {key}=NAME"
        )
    header = _with_row_of_units(header, start)
    table = Table(header.cells, renames, fields)
    rows = "".join(start[header.lines :])
    table.decimal_comma = header.separator != "," and bool(re.search(r"\d,\d", rows))
    return table.fill(_parse(path, header, table, rows))


def _split(line: str, separator: str) -> list[str]:
    if separator == SPACES:
        return [word.strip('"') for word in WORD.findall(line)]
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])


def _headers(lines: list[str], has_key: Callable[[list[str]], bool]) -> Iterator[Header]:
    for number, line in enumerate(lines, 1):
        if not re.search(r"[^\W\d_]", line):
            continue
        line = line.lstrip("#%")
        separator = max(",;\t", key=line.count)
        if separator in line and has_key(cells := _split(line, separator)):
            yield Header(cells, separator, number)
        elif len(line.split()) > 1 and has_key(_split(line, SPACES)):
            below = [row for row in lines[number:] if row.strip()][:2]
            row = next((row for row in below if any(map(VALUE.fullmatch, row.split()))), "")
            separator = "\t" if "\t" in row and " \t" not in row and "\t\t" not in row else SPACES
            is_last = row and not has_key(_split(below[0], SPACES))  # or this line is a title
            is_next = is_last and len(_split(below[0], separator)) == len(_split(row, separator))
            if is_next and (headings := _spaced_headings(line, _split(row, separator))):
                yield Header(headings, separator, number)


def _spaced_headings(line: str, row: list[str]) -> list[str] | None:
    """Split a line at spaces into a heading for each cell of a row, if that can be done."""
    clock = next((i for i, cell in enumerate(row) if i and re.match(r"\d+:\d", cell)), None)
    for cells in (re.split(r"\s{2,}|\t", line.strip()), _split(line, SPACES)):
        if len(cells) == len(row):
            return cells
    if clock and len(cells) == len(row) - 1:  # one heading over a date and its time of day
        is_date = role(cells[clock - 1]) == "date"
        cells.insert(clock - 1 + is_date, "time" if is_date else "date")
        return cells
    return None


def _above_numbers(lines: list[str], key: str) -> Header | None:
    """The header of the first row of numbers, with `key` first. It is made up if there is none."""
    for (number, line), separator in itertools.product(enumerate(lines), [*";\t,", SPACES]):
        row = _split(line, separator)
        if len(row) > 1 and all(map(VALUE.fullmatch, row)):
            above = next(filter(str.strip, lines[:number][::-1]), "").lstrip("#%")
            cells = _split(above, separator)
            if len(cells) != len(row) or separator == SPACES:
                cells = _spaced_headings(above, row) or [str(i) for i in range(len(row))]
            if re.match(r"\d+:\d", row[1]):
                return Header(["date", key, *cells[2:]], separator, number)
            unit = unit_of(cells[0]) or (bare(cells[0]) if is_time(bare(cells[0])) else "")
            return Header([f"{key} ({unit})", *cells[1:]], separator, number)
    return None


def _with_row_of_units(header: Header, lines: list[str]) -> Header:
    """Join a row of units under the header to its headings."""
    row = _split("".join(lines[header.lines :][:1]).lstrip("#%"), header.separator)
    if len(row) != len(header.cells) or any(re.search(r"^\W*\d|\d\d", cell) for cell in row):
        is_formats = row and all(map(COLUMN_FORMAT.fullmatch, row))
        return header._replace(lines=header.lines + bool(is_formats))
    units = [cell.strip(" ()[]-") for cell in row]
    cells = [
        f"{cell} ({unit})" if unit and not unit_of(cell) else cell
        for cell, unit in zip(header.cells, units, strict=True)
    ]
    return Header(cells, header.separator, header.lines + 1)


def _parse(path: Path, header: Header, table: Table, sample: str) -> Any:
    pandas, width = optional_library("pandas"), len(header.cells)
    names = [table.keys[key] for key in ("trajectory", "sensor", "zone") if key in table.keys]
    # Categories are quicker than text, but pandas would take the names 1.10 and 1.1 for one number.
    first = _split(sample.lstrip("\n").partition("\n")[0], header.separator)
    words = [place for place, cell in enumerate(first) if not VALUE.fullmatch(cell)]
    # A sensor may be named NA. Between spaces, only a row that is too short ends in nothing.
    literal = [*names, *[width - 1] * (header.separator == SPACES)]
    blanks = ["", *(" " * count for count in range(1, 17))]
    _refuse_cut_row(path, header)
    # Text mode is slower, but pandas loses a row among blank lines that end in a bare CR.
    with path.open(encoding=ENCODING) as file, warnings.catch_warnings():
        file.readline(LONGEST_LINE)
        source = file if file.newlines == "\r" else path
        file.seek(0)
        warnings.simplefilter("ignore", pandas.errors.DtypeWarning)  # `numbers` names the cell
        warnings.simplefilter("error", pandas.errors.ParserWarning)  # or cells are dropped unseen
        try:
            frame = pandas.read_csv(
                source,
                sep=header.separator,
                decimal="," if table.decimal_comma else ".",
                skiprows=header.lines,
                names=range(width),
                dtype={place: "category" if place in words else str for place in names},
                index_col=False,
                skip_blank_lines=False,
                skipinitialspace=f"{header.separator} " in sample,  # a quarter slower
                keep_default_na=False,
                na_values={i: blanks + NUMBER_GAPS * (i not in literal) for i in range(width)},
                encoding=ENCODING,
            )
        except pandas.errors.ParserWarning as error:
            raise Unsuitable(f"row {header.lines + 1} has more cells than the header") from error
        except pandas.errors.ParserError as error:
            if not (line := re.search(r"fields in line (\d+)", str(error))):
                raise
            raise Unsuitable(f"row {line[1]} has more cells than the header") from error
    frame.index += header.lines + 1
    if header.separator == SPACES and (short := frame[width - 1].isna() & frame[0].notna()).any():
        raise Unsuitable(
            f"row {short.idxmax()} has too few cells, and spaces do not show which is missing; "
            "write NaN for a gap"
        )
    return frame


def _refuse_cut_row(path: Path, header: Header) -> None:
    """pandas would take the missing cells of a last row that is cut short for gaps."""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - LONGEST_LINE))
        end = file.read()
    last = end[max(end.rfind(b"\n"), end.rfind(b"\r")) + 1 :].decode(errors="replace")
    if last.strip() and len(_split(last, header.separator)) < len(header.cells):
        raise Unsuitable("its last row is cut short; complete the file or remove that row")
