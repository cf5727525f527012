"""Grids, and the tensors and series of boundaries and coefficients, as plain data and tensors."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from rplpo_fast.data.stored_equation import describe_graph, rebuild_graph
from rplpo_fast.pde.boundary import Dirichlet, Incoming, Neumann, Robin, Rule
from rplpo_fast.pde.grid import Grid
from rplpo_fast.pde.series import Series
from rplpo_fast.plans.rules import TracedValue

RULES = {rule.__name__: rule for rule in (Dirichlet, Neumann, Robin, Incoming)}


class Tensors:
    """By name, with those that are learned. A series is two: "name" and "name times"."""

    def __init__(
        self, tensors: Mapping[str, Tensor] | None = None, learned: list[str] | None = None
    ) -> None:
        self.tensors, self.learned = dict(tensors or {}), learned or []
        self._names: dict[int, str] = {}
        self._made: dict[str, Tensor | Series] = {}

    def add(self, name: str, value: Tensor | Series) -> str:
        self._names[id(value)] = name
        if isinstance(value, Series):
            self.tensors[f"{name} times"], value = value.times.cpu().clone(), value.values
        self.tensors[name] = torch.as_tensor(value).detach().cpu().clone()
        self.learned += [name] * isinstance(value, nn.Parameter)
        return name

    def name_of(self, value: Tensor | Series) -> str:
        """A boundary's value. One that several sides share is stored once."""
        name = self._names.get(id(value), "")
        return name if " " in name else self.add(f"boundary {len(self.tensors)}", value)

    def __getitem__(self, name: str) -> Tensor | Series:
        if name not in self._made:
            value, times = self.tensors[name], self.tensors.get(f"{name} times")
            value = nn.Parameter(value) if name in self.learned else value
            self._made[name] = value if times is None else Series(times, value)
        return self._made[name]


def describe_grid(grid: Grid, tensors: Tensors) -> dict[str, Any]:
    def value(given: Any) -> Any:
        if isinstance(given, Mapping):
            return {field: value(own) for field, own in given.items()}
        if isinstance(given, Tensor | Series):
            return ["tensor", tensors.name_of(given)]
        if callable(given):
            return ["function", describe_graph([TracedValue.of(given, grid.ndim).expression])]
        return None if given is None else float(given)

    def rule(given: Rule) -> Any:
        if isinstance(given, Mapping):
            return ["fields", {field: rule(own) for field, own in given.items()}]
        if isinstance(given, str):
            return given
        return [type(given).__name__, {name: value(part) for name, part in vars(given).items()}]

    return vars(grid) | {"boundary": [list(map(rule, pair)) for pair in grid.boundary]}


def rebuild_grid(description: dict[str, Any], tensors: Tensors) -> Grid:
    def value(stored: Any) -> Any:
        match stored:
            case dict():
                return {field: value(own) for field, own in stored.items()}
            case ["tensor", name]:
                return tensors[name]
            case ["function", graph]:
                return TracedValue(*rebuild_graph(**graph))
        return stored

    def rule(stored: Any) -> Rule:
        match stored:
            case ["fields", by_field]:
                return {field: rule(own) for field, own in by_field.items()}  # type: ignore[misc]
            case [name, parts]:
                return RULES[name](**value(parts))
        return stored if isinstance(stored, str) else Dirichlet(stored)  # as format 1 has it

    try:
        boundary = tuple(tuple(map(rule, pair)) for pair in description["boundary"])
        settings: dict[str, Any] = description | {"boundary": boundary}
        return Grid(**settings)
    except (LookupError, TypeError) as error:
        raise ValueError(f"the stored grid is damaged: {error!r}") from None
