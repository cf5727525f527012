"""Settings are declared once, and so become keywords, flags and TOML keys alike.

Nothing here or in a module of declarations imports torch, so `--help` answers at once.
"""

import dataclasses
import difflib
import math
import numbers
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from types import NoneType, UnionType
from typing import Any, ClassVar, Literal, Self, Union, dataclass_transform, get_args, get_origin


class SettingError(ValueError):
    """A value that a setting does not allow."""

    def __str__(self) -> str:
        return " ".join(self.args)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def setting(default: Any, help: str, *, at_least: float = 0, **rules: Any) -> Any:
    """A field of `Settings`. Its numbers must be finite, `at_least` and `at_most` so much,
    and a path must end in one of any `suffixes`.

    A training setting that is given also sets what it `implies`, unless that is given too.
    Other rules shape its flag: a `metavar`, `aliases`, `positional`, and `spaced` for a tuple
    whose items may be separate words. One whose default is `MISSING` is required and positional.
    """
    return dataclasses.field(default=default, metadata={"help": help, "at_least": at_least} | rules)


@dataclass_transform(kw_only_default=True, frozen_default=True)
class Settings:
    """A frozen dataclass that converts its values to their declared types, and checks them.

    Any value may be given as its flag's text: "1,2" for a tuple, and "a=1,b=2" for a dict.
    Subclasses that each declare one topic are put together by inheriting from them side by side.
    """

    __dataclass_fields__: ClassVar[dict[str, dataclasses.Field[Any]]]

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, kw_only=True)(cls)

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            given = getattr(self, field.name)
            try:
                value = _converted(given, field.type)
            except (TypeError, ValueError):
                kinds = [_spelled(k) for k in alternatives(field.type) if k is not NoneType]
                raise SettingError(
                    field.name, f"must be {' or '.join(kinds)}, not {given!r}"
                ) from None
            _check_rules(value, field)
            object.__setattr__(self, field.name, value)

    @classmethod
    def names(cls) -> list[str]:
        return [field.name for field in dataclasses.fields(cls)]

    @classmethod
    def create(cls, **values: Any) -> Self:
        """The same as calling the class, with a hint for a misspelt name."""
        refuse_unknown(values, cls.names(), "there is")
        return cls(**values)

    @classmethod
    def take(cls, options: dict[str, Any]) -> Self:
        """These settings, taken out of `options` that may hold others too."""
        return cls(**{name: options.pop(name) for name in cls.names() if name in options})

    def given(self, *names: str) -> dict[str, Any]:
        """The values, of these names or of all, that are not the defaults."""
        values = {name: getattr(self, name) for name in names or self.names()}
        return {k: v for k, v in values.items() if v != self.__dataclass_fields__[k].default}

    def refuse(self, names: list[str], reason: str) -> None:
        """Raise if any of these was given, since it would have no effect."""
        for name in self.given(*names):
            raise ValueError(f"leave out {flag(name)}: {reason}")


def refuse_unknown(names: Any, known: list[str], owner: str) -> None:
    for name in names:
        if name not in known:
            close = difflib.get_close_matches(name, known, n=1)
            hint = f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(known)}"
            raise ValueError(f"{owner} no setting {name!r}; {hint}")


def alternatives(kind: Any) -> tuple[Any, ...]:
    """The members of a union, or the one type."""
    return get_args(kind) if get_origin(kind) in (Union, UnionType) else (kind,)


def assignments(*texts: str) -> dict[str, str]:
    """The pairs of texts such as "a=1,b=2"."""
    pairs = [item.partition("=") for text in texts for item in re.split(r",(?=[^,=]*=)", text)]
    if bad := [name for name, _, value in pairs if not value]:
        raise ValueError(f"write NAME=VALUE, not {bad[0]!r}")
    return {name.strip(): value.strip() for name, _, value in pairs}


def _converted(value: Any, kind: Any) -> Any:
    origin, parts = get_origin(kind), get_args(kind)
    items = list(value) if isinstance(value, list | tuple) else [value]
    if origin in (Union, UnionType):
        if value is None and NoneType in parts:
            return None
        for part in parts:
            with suppress(TypeError, ValueError):
                return _converted(value, part)
    elif origin is Literal:
        return parts[parts.index(value)]
    elif origin is dict:
        pairs = value if isinstance(value, Mapping) else assignments(*items)
        return {str(key): _converted(item, parts[1]) for key, item in pairs.items()}
    elif origin is list:
        return [_converted(item, parts[0]) for item in items]
    elif origin is tuple:
        separator = "[,x]+" if parts[0] in (int, float) else r"\s*,\s*"  # as in 48x32
        split = [re.split(separator, item) if isinstance(item, str) else [item] for item in items]
        return tuple(_converted(item, parts[0]) for words in split for item in words)
    elif isinstance(value, bool) == (kind is bool):
        alike = {int: numbers.Integral, float: numbers.Real}.get(kind, os.PathLike)
        if isinstance(value, (kind, alike, str)):
            return kind(value)
    raise TypeError


def _spelled(kind: Any) -> str:
    if get_origin(kind) is Literal:
        return f"one of {', '.join(map(str, get_args(kind)))}"
    if get_origin(kind) is dict:
        return "pairs of NAME=VALUE"
    return f"of type {kind if get_origin(kind) else kind.__name__}"


def _check_rules(value: Any, field: dataclasses.Field[Any]) -> None:
    low, high = field.metadata["at_least"], field.metadata.get("at_most", math.inf)
    if (
        (suffixes := field.metadata.get("suffixes"))
        and value
        and value.suffix.lower() not in suffixes
    ):
        raise SettingError(field.name, f"must end in one of {', '.join(suffixes)}, not {value}")
    for item in value if isinstance(value, tuple) else [value]:
        if isinstance(item, int | float) and not (low <= item <= high and abs(item) < math.inf):
            limits = f"at least {low}" if high == math.inf else f"from {low} to {high}"
            limits = f" and {limits}" if low > -math.inf else ""
            raise SettingError(field.name, f"must be finite{limits}, not {item}")
