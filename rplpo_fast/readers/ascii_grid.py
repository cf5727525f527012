"""ESRI ASCII grids, in which surveys and GIS programs give a bed."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from .containers import Variable, Variables
from .request import Unsuitable

KEYS = "ncols nrows xllcorner yllcorner xllcenter yllcenter cellsize dx dy nodata_value"
LONGEST_SIDE = 2**24


@contextmanager
def open_ascii_grid(path: Path) -> Iterator[Variables]:
    header, rows = {}, []
    with path.open(encoding="utf-8-sig") as file:
        for number, line in enumerate(file, 1):
            words = line.lower().replace("centre", "center").replace(",", ".").split()
            try:
                if words and words[0] in KEYS.split():
                    header[words[0]] = float(words[1])
                else:
                    rows.append(np.array(words, float))
            except (ValueError, IndexError):
                raise Unsuitable(
                    f"line {number}, {line.strip()[:40]!r}, is neither a row of numbers "
                    "nor part of an ESRI ASCII grid's header"
                ) from None
    x, y = _points(header, "x", "ncols"), _points(header, "y", "nrows")[::-1]  # north first
    values = np.concatenate([[], *rows])
    if len(values) != len(x) * len(y):
        raise Unsuitable(f"it has {len(values):,} values, but its header says {len(y)} × {len(x)}")
    # The header often rounds a float32 mark, such as -3.4028235e38, otherwise than the cells do.
    values[np.isclose(values, header.get("nodata_value", -9999), rtol=1e-6, atol=0)] = np.nan
    values = values.reshape(len(y), len(x))
    yield {
        "array": Variable(values.shape, values.__getitem__, ("y", "x")),
        "x": Variable(x.shape, x.__getitem__),
        "y": Variable(y.shape, y.__getitem__),
    }


def _points(header: dict[str, float], axis: str, count: str) -> np.ndarray:
    """The centres of the cells along an axis."""
    step, size = header.get(f"d{axis}", header.get("cellsize", 0)), header.get(count, 0)
    first = header.get(f"{axis}llcenter", header.get(f"{axis}llcorner", np.nan) + step / 2)
    if not (np.isfinite(first) and step > 0 and 0 < size <= LONGEST_SIDE):
        raise Unsuitable(
            f"its header needs {count} and cellsize above 0, and {axis}llcorner or {axis}llcenter"
        )
    return first + step * np.arange(int(size))
