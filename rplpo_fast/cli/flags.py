"""Flags: their values, those made from declared settings, and TOML files that stand for them."""

import argparse
import re
import tomllib
import typing
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NoReturn

Options = argparse.Namespace


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def given(options: Options, names: Any) -> dict[str, Any]:
    """Those of the named options that have a value."""
    values = {name: getattr(options, name, None) for name in names}
    return {name: value for name, value in values.items() if value not in (None, [])}


def refuse(options: Options, names: Any, reason: str) -> None:
    """Raise if any of the named flags was given, since it would have no effect."""
    for name in given(options, names):
        raise ValueError(f"leave out {flag(name)}: {reason}")


def flag_names(*adders: Any) -> list[str]:
    """The options that these functions add to a parser."""
    parser = argparse.ArgumentParser()
    for add in adders:
        add(parser)
    return list(vars(parser.parse_args([])))


def assignments(texts: list[str], flag: str) -> dict[str, str]:
    """The NAME=VALUE pairs of a flag that is repeated, or given a list with commas."""
    items = [item for text in texts for item in re.split(r",(?=\s*\w+=)", text)]
    pairs = [item.partition("=") for item in items]
    if bad := [name for name, _, value in pairs if not value]:
        raise ValueError(f"{flag} takes NAME=VALUE, not {bad[0]!r}")
    return {name.strip(): value.strip() for name, _, value in pairs}


def add_setting_flags(
    parser: argparse.ArgumentParser, title: str, rules: Mapping[str, Any]
) -> None:
    """A flag for each setting. It has no default, so that presets and files can supply one."""
    group = parser.add_argument_group(title)
    for name, rule in rules.items():
        kind, text = rule.type, rule.metadata["help"].replace("%", "%%")
        if type(None) in typing.get_args(kind):
            kind = typing.get_args(kind)[0]
        if kind is bool:
            group.add_argument(flag(name), action=argparse.BooleanOptionalAction, help=text)
        else:
            reader = kind if kind in (int, float) else str
            group.add_argument(flag(name), type=reader, help=text)


def apply_config(
    options: Options, path: Path, configure: Callable[[argparse.ArgumentParser], None]
) -> None:
    """Fill the options that no flag gave from a TOML file, whose keys are the flags' names."""

    class Parser(argparse.ArgumentParser):
        def error(self, message: str) -> NoReturn:
            raise ValueError(f"{path}: {message}")

    parser = Parser(allow_abbrev=False, add_help=False)
    configure(parser)
    try:
        with path.open("rb") as file:
            table = {key.replace("-", "_"): value for key, value in tomllib.load(file).items()}
    except ValueError as error:
        raise ValueError(f"{path}: it is not TOML: {error}") from None
    words = [word for key in table for word in _words(parser, key, table[key])]
    for name, value in given(parser.parse_args(words), table).items():
        if name == "set":  # coefficients merge by name
            options.set = [*value, *options.set]
        elif not given(options, [name]):
            setattr(options, name, value)


def _words(parser: argparse.ArgumentParser, key: str, value: Any) -> Iterator[str]:
    """A TOML entry as it would be typed."""
    if key == "data":
        yield str(Path(str(value)).absolute())
    elif isinstance(value, bool):
        yield flag(key if value else f"no_{key}")
    else:
        repeated = parser.get_default(key) == [] and isinstance(value, list)
        yield from (f"{flag(key)}={_text(item)}" for item in (value if repeated else [value]))


def _text(value: Any) -> str:
    if isinstance(value, dict):
        return ",".join(f"{key}={_text(item)}" for key, item in value.items())
    return ",".join(map(_text, value)) if isinstance(value, list) else str(value)
