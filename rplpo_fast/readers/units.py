"""The units that files state, and turning lengths and times into metres and seconds."""

import re
import unicodedata
import warnings
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from scipy import constants

from .recording import Recording, field_labels
from .request import Unsuitable

#: "si", "keep", or the units of what the file leaves unstated, which are then converted.
Units = str | Mapping[str, str] | None
YEAR = 365.2425 * constants.day
SIZES = {
    "m": {
        "m meter metre": 1.0,
        "km kilometer kilometre": 1e3,
        "dm": 0.1,
        "cm centimeter centimetre": 1e-2,
        "mm millimeter millimetre": 1e-3,
        "um μm micron": 1e-6,
        "ft foot feet": constants.foot,
        "in inch inches": constants.inch,
        "yd yard": constants.yard,
        "mi mile": constants.mile,
        "nmi": constants.nautical_mile,
    },
    "s": {
        "s sec second": 1.0,
        "ms msec millisecond": 1e-3,
        "μs usec microsecond": 1e-6,
        "ns nanosecond": 1e-9,
        "min minute": constants.minute,
        "h hr hour": constants.hour,
        "d day": constants.day,
        "week": constants.week,
        "month": YEAR / 12,
        "yr year": YEAR,
    },
    "m/s": {"kn kt knot": constants.knot, "mph": constants.mph, "fps": constants.foot},
    "m3/s": {"cfs": constants.foot**3, "gpm": constants.gallon / constants.minute},
}
WORDS = {
    word + plural: (size, base)
    for base, sizes in SIZES.items()
    for words, size in sizes.items()
    for word in words.split()
    for plural in ("", "s" * (len(word) > 2 or word in ("hr", "yr", "kt")))
}
# Only where they begin a rate, so that a concentration in mg/L is left alone.
LITRES = re.compile(r"^(M?)(?:[lL]|[lL]it(?:re|er)s?)(?=\s*/|\s+\w)")
FACTOR = re.compile(r"(/\s*|\bper\s+)?([^\W\d_]+)((?:\^|\*\*)?(-?\d)(?!\d))?")


def in_si(unit: str) -> tuple[float, str]:
    """Return a unit's size and its name in metres and seconds: (0.01, "m/s") for "cm/s".

    Words that are no length or time, such as "degC" or a datum's name, are left as they are.
    """
    scale = 1.0

    def convert(match: re.Match[str]) -> str:
        nonlocal scale
        per, word, power, exponent = match.groups("")
        size, base = WORDS.get(word if word[0].islower() else word.lower(), (1.0, word))
        scale *= size ** (int(exponent or 1) * (-1 if per else 1))
        return per + base + power

    text = unicodedata.normalize("NFKC", unit).replace("−", "-")
    text = re.sub(r"\bin\s+(?=[^\W\d_]+\b(?![-^]))", "", text)  # "in m" is not inches
    if litres := LITRES.match(text):
        scale, text = 1e3 if litres[1] else 1e-3, "m3" + text[litres.end() :]
    name = FACTOR.sub(convert, re.sub(r"(?<=m)s(?=\^?-\d)", " s", text))  # "ms-1" is a speed
    return scale, name


def is_time(unit: str) -> bool:
    return in_si(unit)[1] == "s"


def scales(stated: Mapping[str, str], choice: Units, *, strict: bool) -> dict[str, float]:
    """Return what to multiply by, for each quantity that `choice` converts.

    Other units than metres and seconds need a choice if `strict`, and get a warning if not.
    """
    if not (choice in (None, "si", "keep") or isinstance(choice, Mapping)):
        raise Unsuitable(f"--units takes si, keep, or a list such as h=ft,t=min, not {choice!r}")
    foreign = {name: size for name, unit in stated.items() if (size := in_si(unit)[0]) != 1}
    if foreign and choice is None:
        cause = (
            f"it gives {describe_units({name: stated[name] for name in foreign})}, but constants "
            "such as g default to metres and seconds; give --units si to convert, or --units keep "
            "if the extent and every coefficient are in the file's units"
        )
        if strict:
            raise Unsuitable(cause)
        warnings.warn(cause, stacklevel=4)
    return {} if choice in (None, "keep") else foreign


def describe_units(units: Mapping[str, str]) -> str:
    return ", ".join(f"{name} in {unit}" for name, unit in units.items())


def with_declared(stated: Mapping[str, str], choice: Units, names: list[str]) -> dict[str, str]:
    """Lay the units that the user declares over the file's."""
    declared = choice if isinstance(choice, Mapping) else {}
    for name, unit in declared.items():
        if name not in names:
            raise Unsuitable(f"--units names {name}, which is not one of {', '.join(names)}")
        if not any(word.lower() in WORDS for _, word, *_ in FACTOR.findall(unit)):
            raise Unsuitable(f"--units converts lengths and times, such as ft or km/h, not {unit}")
    return {**stated, **declared}


def convert(recording: Recording, choice: Units, *, strict: bool, keeps_dt: bool) -> Recording:
    """Return a recording in the units of `choice`. With `keeps_dt`, its times are left alone."""
    labels = field_labels(recording.fields)
    stated = with_declared(recording.units, choice, [*"txyz", *labels])
    if keeps_dt:
        stated.pop("t", None)
    sizes = scales(stated, choice, strict=strict)
    values, start, positions = recording.values, recording.start, recording.positions
    if sizes.keys() & labels:
        by_field = values.new_tensor([sizes.get(name, 1.0) for name in labels])
        values = values * by_field.view(-1, *[1] * (values.ndim - 3))
    time, space = sizes.get("t", 1), np.array([sizes.get(axis, 1.0) for axis in "xyz"])
    if time != 1 and start is not None:
        if start.dtype.kind in "mM":
            raise Unsuitable("its times are dates, which count in seconds; leave t out of --units")
        start = start.astype(float) * time
    return replace(
        recording,
        values=values,
        dt=recording.dt and float(f"{recording.dt * time:.15g}") if time != 1 else recording.dt,
        file_step=recording.file_step and recording.file_step * time,
        start=start,
        coordinates=tuple(
            points if points is None or size == 1 else points * size.item()
            for points, size in zip(recording.coordinates, space, strict=False)
        ),
        positions=None if positions is None else positions * space[: positions.shape[1]],
        units={name: in_si(unit)[1] if name in sizes else unit for name, unit in stated.items()},
    )
