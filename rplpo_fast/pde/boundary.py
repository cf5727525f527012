"""Boundary rules as users give them."""

import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from rplpo_fast.pde.series import Series

AXES = "xyz"
NAMED_RULES = ("periodic", "wall", "outflow", "interior")

Value = float | Tensor | Series | Callable[..., Any]


@dataclass(frozen=True, eq=False)
class Condition:
    """A rule with a value, or with a dict of values by field."""

    def __post_init__(self) -> None:
        given, kind = self.value, type(self).__name__  # type: ignore[attr-defined]
        if isinstance(given, Mapping):
            self.__dict__["value"] = {field: _checked(kind, v) for field, v in given.items()}
        else:
            self.__dict__["value"] = _checked(kind, given)

    def __eq__(self, other: object) -> bool:
        parts = (field.name for field in fields(self))
        return type(other) is type(self) and all(
            _same(getattr(self, p), getattr(other, p)) for p in parts
        )

    def __hash__(self) -> int:
        return hash(type(self))

    def with_value(self, value: Any) -> Self:
        return replace(self, value=value)  # type: ignore[call-arg]


def _checked(kind: str, value: Any) -> Value:
    if isinstance(value, np.ndarray | list | tuple):
        value = torch.tensor(np.array(value, dtype=np.float64))
    if isinstance(value, Tensor):
        fine = not value.is_complex() and (value.is_meta or bool(value.isfinite().all()))
    else:
        fine = math.isfinite(value) if isinstance(value, numbers.Real) else callable(value)
    if not fine:
        raise ValueError(
            f"{kind} takes a finite number or tensor, an rf.Series, a function of (t, x, ...), or "
            f"a dict of those by field; got {value!r:.80}"
        )
    return value


def _same(a: Any, b: Any) -> bool:
    if isinstance(a, Mapping) and isinstance(b, Mapping):
        return a.keys() == b.keys() and all(_same(a[key], b[key]) for key in a)
    if isinstance(a, Series) and isinstance(b, Series):
        return a.knots == b.knots and _same(a.values, b.values)
    if isinstance(a, Tensor) and isinstance(b, Tensor):
        return a is b or torch.equal(a.cpu().double(), b.cpu().double())
    return not isinstance(a, Tensor) and not isinstance(b, Tensor) and a == b


@dataclass(frozen=True, eq=False)
class Dirichlet(Condition):
    """Hold fields at a value on the boundary.

    Args:
        value: a number; a tensor of the side's shape, with or without a batch axis first; an
            `rf.Series` of either; or a function of (t, x, y, ...) written with rf's functions.
            One value holds every field. A dict by field name holds those and treats the rest as a
            wall does. A tensor that requires a gradient gets one.

    Examples:
        >>> import rplpo_fast as rf
        >>> no_slip, lid = rf.Dirichlet({"u": 0, "v": 0}), rf.Dirichlet({"u": 1, "v": 0})
        >>> cavity = rf.Grid((64, 64), 1.0, {"x": no_slip, "y": (no_slip, lid)})
        >>> warming = rf.Grid(64, 1.0, rf.Dirichlet(lambda t, x: rf.tanh(t) * x))
    """

    value: Value | Mapping[str, Value]


@dataclass(frozen=True, eq=False)
class Neumann(Condition):
    """Give fields a derivative ∂u/∂n on the boundary, where n points out of the grid.

    Args:
        value: anything that `Dirichlet` takes. A positive value makes heat flow in, on any side.

    Examples:
        >>> import rplpo_fast as rf
        >>> heated_rod = rf.Grid(64, 1.0, {"x": (rf.Neumann(2.0), rf.Dirichlet(0.0))})
    """

    value: Value | Mapping[str, Value]


@dataclass(frozen=True, eq=False)
class Robin(Condition):
    """Hold a u + b ∂u/∂n at a value on the boundary, where n points out of the grid.

    Args:
        a: a number.
        b: a number, of the same sign as `a` if the boundary is to lose what it has too much of.
        value: anything that `Dirichlet` takes.

    Examples:
        Newton's cooling towards 20°, with a transfer coefficient of 5 and a conductivity of 0.8:

        >>> import rplpo_fast as rf
        >>> slab = rf.Grid(64, 0.1, rf.Robin(5.0, 0.8, 5.0 * 20))
    """

    a: float
    b: float
    value: Value | Mapping[str, Value]

    def __post_init__(self) -> None:
        weights = self.a, self.b
        if not (
            all(isinstance(w, numbers.Real) and math.isfinite(w) for w in weights) and any(weights)
        ):
            raise ValueError(f"Robin's a and b must be finite numbers, not both 0; got {weights}")
        super().__post_init__()


@dataclass(frozen=True, eq=False)
class Incoming(Condition):
    """An open side through which a given wave comes in, while those from inside leave.

    It serves the built-in shallow-water equations, `flood` and `wave`, and your own if its waves
    lie between one pair of fields.

    Args:
        value: the incoming wave's height above the still surface; for `wave`, its `psi`. It is a
            number, tensor, series or function, as for `Dirichlet`.
        still: the level of the still surface, h + bed. It must be given where h is the whole depth.

    Examples:
        >>> import rplpo_fast as rf
        >>> swell = rf.Incoming(lambda t, x, y: 0.01 * rf.sin(2 * t), still=1.0)
        >>> harbour = rf.Grid((128, 32), (40.0, 10.0), {"x": (swell, "wall"), "y": "wall"})
    """

    value: Value
    still: float | None = None

    def __post_init__(self) -> None:
        if isinstance(self.value, Mapping):
            raise ValueError("Incoming takes one value, the wave's height, and not one by field")
        if not (
            self.still is None
            or (isinstance(self.still, numbers.Real) and math.isfinite(self.still))
        ):
            raise ValueError(
                f"still is the level of the still surface, a number; got {self.still!r}"
            )
        super().__post_init__()


FieldRule = str | Dirichlet | Neumann | Robin | Incoming
Rule = FieldRule | Mapping[str, FieldRule]  # of one side: for all its fields, or by field
Boundary = tuple[tuple[Rule, Rule], ...]  # (low, high), by axis
BoundarySpec = Rule | Mapping[str, Rule | Sequence[Rule]] | Boundary

CHOICES = f"one of {NAMED_RULES}, rf.Dirichlet(value), rf.Neumann, rf.Robin or rf.Incoming"


def parse_boundary(spec: BoundarySpec | None, ndim: int) -> Boundary:
    """A (low, high) pair of rules for each axis."""
    axes = AXES[:ndim]
    by_axis: Sequence[Any]
    if isinstance(spec, Mapping) and set(spec) == set(axes):
        by_axis = [spec[axis] for axis in axes]
    elif isinstance(spec, str | Condition) or (
        isinstance(spec, Mapping) and set(spec).isdisjoint(AXES)
    ):
        by_axis = [spec] * ndim
    elif (
        isinstance(spec, tuple | list) and [type(p) in (tuple, list) for p in spec] == [True] * ndim
    ):
        by_axis = spec
    elif ndim == 1 and isinstance(spec, tuple | list):
        by_axis = [spec]
    else:
        raise ValueError(
            f"a grid needs a boundary: {CHOICES}, or a dict with a rule or a (low, high) pair for "
            f"each of the axes {tuple(axes)}; got {spec!r}"
        )
    return tuple(_parse_pair(rules, axis) for rules, axis in zip(by_axis, axes, strict=True))


def _is_rule(rule: Any) -> bool:
    if isinstance(rule, Mapping):
        own = (
            isinstance(r, Dirichlet | Neumann | Robin) or r in ("wall", "outflow")
            for r in rule.values()
        )
        return bool(rule) and all(own)
    return isinstance(rule, Condition) or (isinstance(rule, str) and rule in NAMED_RULES)


def _parse_pair(rules: Any, axis: str) -> tuple[Rule, Rule]:
    pair = tuple(rules) if isinstance(rules, tuple | list) else (rules, rules)
    if len(pair) != 2 or not all(map(_is_rule, pair)):
        raise ValueError(
            f"the boundary of axis {axis} must be {CHOICES}; a dict by field of walls, outflows, "
            f"Dirichlet, Neumann and Robin rules; or a (low, high) pair of those; got {rules!r}"
        )
    if pair.count("periodic") == 1:
        raise ValueError(f"axis {axis} must be periodic on both sides or on neither; got {rules!r}")
    low, high = (dict(rule) if isinstance(rule, Mapping) else rule for rule in pair)
    return low, high


def rule_for(rule: Rule, field: str) -> FieldRule:
    """What a side does to one field. A field that it does not name sees a wall."""
    rule = rule.get(field, "wall") if isinstance(rule, Mapping) else rule
    if isinstance(rule, str) or not isinstance(rule.value, Mapping):
        return rule
    return rule.with_value(rule.value[field]) if field in rule.value else "wall"


def named_fields(rule: Rule) -> set[str]:
    by_field = rule if isinstance(rule, Mapping | str) else rule.value
    return set(by_field) if isinstance(by_field, Mapping) else set()


def map_values(boundary: Boundary, change: Callable[[Value], Any]) -> Boundary:
    """The same rules, with `change` applied to each of their values."""

    def visit(part: Any) -> Any:
        if isinstance(part, Mapping):
            return {key: visit(inner) for key, inner in part.items()}
        if isinstance(part, Condition):
            return part.with_value(visit(part.value))  # type: ignore[attr-defined]
        return part if isinstance(part, str) else change(part)

    return tuple((visit(low), visit(high)) for low, high in boundary)
