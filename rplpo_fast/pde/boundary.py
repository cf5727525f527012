"""Boundary rules, and the ghost cells that they give each kind of field."""

import math
import numbers
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from rplpo_fast.stencil.ghosts import Side, Sides

AXES = "xyz"
NAMED_RULES = ("periodic", "wall", "outflow", "interior")


@dataclass(frozen=True)
class Dirichlet:
    """Hold fields at a value on the boundary face.

    A number holds every field. A dict by field name holds those and treats the rest as a wall
    does, so `Dirichlet({"u": 0, "v": 0})` is a no-slip wall.
    """

    value: float | Mapping[str, float]

    def __post_init__(self) -> None:
        values = self.value.values() if isinstance(self.value, Mapping) else [self.value]
        if not all(isinstance(v, numbers.Real) and math.isfinite(v) for v in values):
            raise ValueError(
                f"Dirichlet takes a finite number, or a dict of them by field; got {self.value!r}"
            )

    def __hash__(self) -> int:
        return hash(
            frozenset(self.value.items()) if isinstance(self.value, Mapping) else self.value
        )

    def of(self, field: str) -> float | None:
        return self.value.get(field) if isinstance(self.value, Mapping) else self.value


Rule = str | Dirichlet
Boundary = tuple[tuple[Rule, Rule], ...]  # (low, high), by axis
BoundarySpec = Rule | Mapping[str, Rule | Sequence[Rule]] | Boundary


def parse_boundary(spec: BoundarySpec | None, ndim: int) -> Boundary:
    """A (low, high) pair of rules for each axis."""
    axes = AXES[:ndim]
    by_axis: Sequence[Rule | Sequence[Rule]]
    if isinstance(spec, str | Dirichlet):
        by_axis = [spec] * ndim
    elif isinstance(spec, Mapping) and set(spec) == set(axes):
        by_axis = [spec[axis] for axis in axes]
    elif (
        isinstance(spec, tuple | list) and [type(p) in (tuple, list) for p in spec] == [True] * ndim
    ):
        by_axis = spec
    else:
        raise ValueError(
            f"a grid needs a boundary: one of {NAMED_RULES} or rf.Dirichlet(value), or a dict with "
            f"a rule or a (low, high) pair for each of the axes {tuple(axes)}; got {spec!r}"
        )
    return tuple(_parse_pair(rules, axis) for rules, axis in zip(by_axis, axes, strict=True))


def _parse_pair(rules: Rule | Sequence[Rule], axis: str) -> tuple[Rule, Rule]:
    pair = tuple(rules) if isinstance(rules, tuple | list) else (rules, rules)
    if len(pair) != 2 or not all(isinstance(r, Dirichlet) or r in NAMED_RULES for r in pair):
        raise ValueError(
            f"the boundary of axis {axis} must be one of {NAMED_RULES}, rf.Dirichlet(value), or a "
            f"(low, high) pair of them; got {rules!r}"
        )
    if pair.count("periodic") == 1:
        raise ValueError(f"axis {axis} must be periodic on both sides or on neither; got {rules!r}")
    return pair  # type: ignore[return-value]


def field_sides(
    boundary: Boundary, field: str, normal_to: Collection[int], values: dict[str, float]
) -> Sides:
    """The ghost cells of a field, a vector's component along the axes `normal_to`.

    Dirichlet values are added to `values`, so that changing one compiles nothing.
    """

    def side(rule: Rule, axis: int) -> Side:
        if isinstance(rule, Dirichlet) and (held := rule.of(field)) is not None:
            return held_at(held, values)
        if rule == "periodic":
            return Side("wrap")
        if rule in ("outflow", "interior"):
            return Side("edge", interior=rule == "interior")
        return Side("mirror", -1 if axis in normal_to else 1)

    return tuple((side(low, axis), side(high, axis)) for axis, (low, high) in enumerate(boundary))


def held_at(face_value: float, values: dict[str, float]) -> Side:
    """Mirroring about a value on the face, which also continues a straight line through it."""
    name = f"offset{len(values)}"
    values[name] = 2.0 * face_value
    return Side("mirror", -1, name)


def plain_sides(periodic: Sequence[bool], sign: int) -> Sides:
    """Wrapping, or else mirroring with `sign`: 1 for a coefficient, 0 for a cotangent."""
    sides = [Side("wrap") if wraps else Side("mirror", sign) for wraps in periodic]
    return tuple((side, side) for side in sides)
