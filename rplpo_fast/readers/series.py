"""A table of quantities over time, such as a tide or an inflow."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .axes import SPACE
from .dates import times_of
from .headings import bare, find
from .log_rows import Rows, readings_of
from .log_times import refuse_day_numbers, usual_wait
from .request import Unsuitable, optional_library
from .sensor_log import gather
from .spacing import as_seconds
from .table import Table, distinct_rows
from .units import Units, in_si, scales, with_declared


@dataclass(frozen=True, eq=False)
class TimeSeries:
    """Quantities at rising times, which need not be even, as `read_series` returns them.

    Attributes:
        times: (time,), in float64. Dates count in seconds from `start`.
        values: a (time,) array for each column, by its heading without the unit. NaN is a gap.
        start: the first date, in UTC if the file gives a time zone, or None if times are numbers.
        units: those that the headings state, by column and for "t".

    Examples:
        >>> import numpy as np, pandas
        >>> from rplpo_fast.readers import read_series
        >>> inflow = read_series(pandas.DataFrame({"time": [10, 0], "q": [5.0, 1.0]}))
        >>> float(np.interp(2.5, inflow.times, inflow.values["q"]))
        2.0
    """

    times: np.ndarray
    values: dict[str, np.ndarray]
    start: np.datetime64 | None
    units: dict[str, str]


def series_of(
    table: Table, variables: Sequence[str], missing: float | None, dates: str | None, units: Units
) -> TimeSeries:
    times, unit = times_of(table, dates)
    places = [find(table.header, name) for name in variables]
    places = places or sorted(filter(table.has_numbers, table.others.values()))
    places = places or [table.keys[axis] for axis in SPACE if axis in table.keys]
    if not places:
        raise Unsuitable(f"it has no column of values, only {', '.join(table.header)}")
    columns = {bare(table.header[place]): place for place in places}
    stated = {"t": unit} | {name: table.unit(place) for name, place in columns.items()}
    known = with_declared({n: unit for n, unit in stated.items() if unit}, units, list(stated))
    sizes = scales(known, units, strict=True)
    frame = optional_library("pandas").DataFrame
    readings = {name: readings_of(table, place, missing) for name, place in columns.items()}
    index = table.frame.index
    rows = Rows(frame({"t": times}, index), frame(readings, index), {"t": known.get("t")})
    if step := usual_wait(as_seconds(times)):
        refuse_day_numbers(rows, step, "give their unit, as in --units t=d or t=s")
    slot, firsts = distinct_rows(as_seconds(times))
    values = gather(rows, slot, np.ones(len(firsts), bool))
    if not (has_value := ~np.isnan(values).all(axis=0)).any():
        raise Unsuitable(f"every cell of {', '.join(columns)} is empty")
    times, values = times[firsts[has_value]], values[:, has_value]
    is_dated = times.dtype.kind == "M"
    return TimeSeries(
        as_seconds(times, times[0] if is_dated else np.zeros((), times.dtype)) * sizes.get("t", 1),
        {name: row * sizes.get(name, 1) for name, row in zip(columns, values, strict=True)},
        times[0] if is_dated else None,
        {name: in_si(unit)[1] if name in sizes else unit for name, unit in known.items()},
    )
