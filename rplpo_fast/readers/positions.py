"""Lists of where sensors are, and matching them to a recording's sensors."""

import re
from dataclasses import replace

import numpy as np

from .headings import matching
from .log_rows import axes_of
from .recording import Recording
from .request import Unsuitable
from .table import Table, numbered

SUMMARY = re.compile(r"((grand|sub) ?)?totals?:?|(sum|mean|average):?", re.IGNORECASE)
Names = tuple[str, ...] | None


def sensor_list(table: Table) -> tuple[np.ndarray, Names, dict[str, str]]:
    """Return the positions in a table with a row per sensor, their names, and their units."""
    cells = table.frame.astype(str).map(lambda cell: bool(SUMMARY.fullmatch(str(cell).strip())))
    table.fill(table.frame[~cells.iloc[:, [0, table.keys.get("sensor", 0)]].any(axis=1)])
    axes = axes_of(table)
    positions = np.stack([table.numbers(place) for place in axes.values()], axis=1)
    units = {axis: unit for axis, place in axes.items() if (unit := table.unit(place))}
    if "sensor" not in table.keys:
        return positions, None, units
    codes, names = numbered(table.texts(table.keys["sensor"]))
    if len(names) < len(codes):
        raise Unsuitable(f"it lists sensor {names[np.bincount(codes).argmax()]} more than once")
    return positions, tuple(names[code] for code in codes), units


def place(recording: Recording, positions: np.ndarray, names: Names, is_log: bool) -> Recording:
    """Give a recording's sensors positions, by name if they have names, or else in order."""
    if recording.sensor_names and (names or is_log):
        rows = {name: matching(names or (), name) for name in recording.sensor_names}
        if unlisted := [name for name, found in rows.items() if len(found) != 1]:
            raise Unsuitable(f"it needs a column `sensor`, with a row for {unlisted[0]}")
        positions = positions[[found[0] for found in rows.values()]]
    elif recording.at_sensors and len(positions) != (count := recording.values.shape[3]):
        raise Unsuitable(f"it has {len(positions)} sensors, but {recording.path} {count}")
    return replace(recording, positions=positions)
