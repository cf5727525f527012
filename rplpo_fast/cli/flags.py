"""From declared settings to a command's flags, which tyro parses and documents."""

import dataclasses
import re
from collections.abc import Iterator, Sequence
from dataclasses import MISSING, make_dataclass
from types import NoneType
from typing import Annotated, Any, Union, get_origin

import tyro
from tyro import conf

from rplpo_fast.settings import Settings, alternatives

METAVARS = {tuple: "A,B", dict: "NAME=VALUE", list: "NAME", int: "N", float: "X", str: "TEXT"}


def parse(command: str, argv: Sequence[str], own: type[Settings], *methods: Any) -> dict[str, Any]:
    """The flags that were typed, by keyword. The rest are left to presets, files and defaults.

    Each topic that `own` or one of the `methods` inherits from is a group in the help.
    """
    named: set[str] = set()

    def flags(topic: type[Settings]) -> Iterator[Any]:
        for field in dataclasses.fields(topic):
            if field.name not in named and field.name in topic.__annotations__:
                named.add(field.name)
                yield _flag(field, methods)

    members = list(flags(own))
    for topic in dict.fromkeys(base for kind in (own, *methods) for base in kind.__bases__):
        if topic is not Settings:
            users = [kind.method for kind in methods if issubclass(kind, topic)]
            title = f"{topic.__doc__}" + f" ({', '.join(users)})" * (0 < len(users) < len(methods))
            name = re.sub(r"\B(?=[A-Z])", "_", topic.__name__.removesuffix("Settings")).lower()
            group: Any = make_dataclass(name, flags(topic), kw_only=True)
            members.append((topic.__name__, Annotated[group, conf.arg(name=name, help=title)]))
    parsed: Any = tyro.cli(
        make_dataclass(command, members, kw_only=True),
        args=argv,
        prog=f"rplpo-fast {command}",
        description=own.__doc__,
        config=(conf.OmitArgPrefixes, conf.DisallowNone),
    )
    values: dict[str, Any] = {}
    for name, value in dataclasses.asdict(parsed).items():
        values |= value if isinstance(value, dict) else {name: value}
    return {name: value for name, value in values.items() if value not in (None, [])}


def _flag(field: dataclasses.Field[Any], methods: Sequence[Any]) -> tuple[Any, ...]:
    """A member of a dataclass for tyro. What is no scalar stays text, which `Settings` converts."""
    rules = field.metadata
    first, *others = (kind for kind in alternatives(field.type) if kind is not NoneType)
    shape = get_origin(first) or first
    kind: Any = str if others or shape is tuple else first
    metavar = rules.get("metavar", METAVARS.get(shape, METAVARS.get(kind)))
    if rules.get("spaced"):
        kind, metavar = tuple[str, ...], "A [B ...]"
    described = {"help": rules["help"], "metavar": metavar}
    # `list[str]` or `kind | None` would make tyro import a type checker, which takes 0.1 s.
    if shape in (list, dict):
        return field.name, Annotated[list, conf.UseAppendAction, conf.arg(**described)]
    if field.default is MISSING:
        return field.name, Annotated[kind, conf.Positional, conf.arg(**described)]
    full = {method.method: method.PRESETS.get("full", {}).get(field.name) for method in methods}
    defaults = [field.default, *(f"{m} {value}" for m, value in full.items() if value is not None)]
    hint = "" if field.default is None else f"(default: {'; '.join(map(str, defaults))})"
    described |= {"aliases": rules.get("aliases"), "help_behavior_hint": hint}
    kind = Annotated[Union[None, kind], conf.arg(**described)]  # noqa: UP007, RUF036
    return field.name, Annotated[kind, conf.Positional] if rules.get("positional") else kind, None
