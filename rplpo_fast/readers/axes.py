"""Names of axes and columns, and settling which axis of an array is which."""

import math
from collections.abc import Sequence
from dataclasses import replace

from .containers import Variable, Variables
from .recording import StoredAxis
from .request import Unsuitable

SPACE = ("x", "y", "z")
SPELLINGS = {
    "trajectory": "trajectory traj batch b sample run scenario member",
    "t": "t time times tt timestamp datetime t-coordinate",
    "field": "field fields channel c component",
    "x": "x x-coordinate",
    "y": "y y-coordinate",
    "z": "z z-coordinate",
    "sensor": "sensor sensors station gauge probe",
}
ROLES = {name: role for role, names in SPELLINGS.items() for name in names.split()}
#: The axes of maps. A log may have these columns beside x and y, so they are kept apart.
MAP_ROLES = {
    **dict.fromkeys(("lon", "long", "longitude", "easting"), "x"),
    **dict.fromkeys(("lat", "latitude", "northing"), "y"),
}


def base_name(name: str) -> str:
    """Drop the groups from a variable's name."""
    return name.rpartition("/")[2]


def role_of(name: str) -> str | None:
    return ROLES.get(base_name(name).strip().lower())


def label_role(label: str) -> str | None:
    return role_of(label) or MAP_ROLES.get(base_name(label).lower())


def is_coordinate(name: str, variables: Variables) -> bool:
    """Whether a variable only places or names the others. T and z may well be fields."""
    variable, role = variables[name], label_role(name)
    if variable.is_text or name.endswith(("_bnds", "_bounds")):
        return True
    if role == "t" and base_name(name) != "T":
        return True
    is_label = variable.labels == (base_name(name),)
    return is_label or (role is not None and math.prod(variable.shape) == max((1, *variable.shape)))


def coordinate(
    variables: Variables, axis: str, length: int, label: str | None = None, *, maps: bool = True
) -> Variable | None:
    """Find an axis's points: under its usual names, or else under the file's label for it."""
    names = sorted((n for n in variables if role_of(n) == axis), key=lambda n: base_name(n) == "T")
    names += [name for name in variables if base_name(name) == label]
    names += [name for name in variables if maps and label_role(name) == axis]
    for name in names:
        variable = variables[name]
        is_vector = max(variable.shape, default=-1) == math.prod(variable.shape) == length
        if is_vector and not variable.is_text:
            is_angle = not role_of(name) and base_name(name).lower().startswith(("lat", "lon"))
            return replace(variable, unit=variable.unit or "degrees") if is_angle else variable
    return None


def parse_axes(axes: str | Sequence[str]) -> tuple[str, ...]:
    """Turn "batch,time,x" into the usual name of each axis."""
    names = axes.split(",") if isinstance(axes, str) else list(axes)
    roles = tuple(role_of(name) or "" for name in names)
    if not _is_layout(roles):
        raise Unsuitable(
            f"--axes {','.join(names)} must name each axis once, out of {', '.join(SPELLINGS)}, "
            "and include either sensor, or x (with y and z if there are such axes)"
        )
    return roles


def _is_layout(roles: Sequence[str | None]) -> bool:
    place = sorted(role for role in roles if role in (*SPACE, "sensor"))
    has_place = place in (["sensor"], ["x"], ["x", "y"], ["x", "y", "z"])
    return all(roles) and len(set(roles)) == len(roles) and has_place


def vector_length(variable: Variable) -> int | None:
    """Return the length of a vector, which MATLAB stores as a row or a column."""
    long_axes = [size for size in variable.shape if size != 1]
    return long_axes[0] if len(long_axes) == 1 else None


def describe(variables: Variables, most: int = 12) -> str:
    """List variables with their shapes, for a message."""
    listed = [f"{name} {variable.shape}" for name, variable in variables.items()]
    return ", ".join(listed[:most]) + (f" and {len(listed) - most} more" * (len(listed) > most))


def settle_axes(
    name: str, variables: Variables, given: Sequence[str] | None, peers: Sequence[str]
) -> tuple[str, ...]:
    """Return the role of each axis of a variable that is read together with `peers`."""
    variable = variables[name]
    if given is not None:
        return _given_axes(name, variables, tuple(given), peers)
    roles = [label_role(label) for label in variable.labels or ()]
    roles = roles if any(roles) else _by_length(variable, variables)
    if _is_layout(roles):
        return tuple(filter(None, roles))
    labels = f", labelled {','.join(variable.labels)}" if variable.labels else ""
    raise Unsuitable(
        f"{name} has shape {variable.shape}{labels}, and the file does not settle which axis is "
        f"which; give their order with --axes, using the names {', '.join(SPELLINGS)}"
    )


def field_axes(
    name: str, variable: Variable, others: Variables, like: Sequence[StoredAxis], is_beside: bool
) -> tuple[list[str | None], dict[str, StoredAxis]]:
    """Return the role of each axis of a lone field, and those of the frames' axes that it shares.

    Labels settle the axes first, then frames in the same file, and then the lengths of the file's
    coordinates. An array that none of these settles has x first.
    """
    labels, shape = variable.labels or (), variable.shape
    shared = {axis.label: axis for axis in like if axis.label in labels}
    roles = [shared[label].role if label in shared else label_role(label) for label in labels]
    if any(roles):
        return roles, {axis.role: axis for axis in shared.values()}
    if like and is_beside and shape[-len(like) :] == tuple(axis.size for axis in like):
        return [*[None] * (len(shape) - len(like)), *(a.role for a in like)], {
            axis.role: axis for axis in like
        }
    is_turned = any(axis.descends or axis.role != SPACE[i] for i, axis in enumerate(like))
    if labels and is_turned and len(shape) >= len(like):
        raise Unsuitable(
            f"the frames were turned to put x first and rising, and the axes of {name}, "
            f"{','.join(labels)}, do not say whether it must be; name them as the frames' are"
        )
    if any(roles := _by_length(variable, others)):
        return roles, {}
    space = [axis for axis in SPACE if any(label_role(other) == axis for other in others)]
    return [*[None] * (len(shape) - len(space)), *space] if len(shape) >= len(space) else [], {}


def _given_axes(
    name: str, variables: Variables, given: tuple[str, ...], peers: Sequence[str]
) -> tuple[str, ...]:
    variable = variables[name]
    surplus = len(variable.shape) - len(given)
    if surplus == 0:
        return given
    if surplus == 1 and "trajectory" not in given and (variable.labels or " ")[0] == "trajectory":
        return ("trajectory", *given)  # as where each trajectory is an array of its own
    # Scalars and vectors are read together under one --axes, with or without its field axis.
    is_mixed = any(len(variables[peer].shape) == len(given) for peer in peers)
    is_vector = variable.labels is not None and variable.labels[-1:] == ("field",)
    if surplus == 1 and "field" not in given and (is_mixed or is_vector):
        return (*given, "field")
    if surplus == -1 and "field" in given and is_mixed:
        return tuple(role for role in given if role != "field")
    raise Unsuitable(
        f"{name} has {len(variable.shape)} axes, {variable.shape}, "
        f"but --axes names {len(given)}: {','.join(given)}"
    )


def _by_length(variable: Variable, variables: Variables) -> list[str | None]:
    """Name each axis whose length is that of exactly one of the file's coordinates."""
    lengths = {
        (label_role(name), vector_length(other))
        for name, other in variables.items()
        if label_role(name) in ("t", *SPACE)
    }
    matches = [[role for role, length in lengths if length == size] for size in variable.shape]
    return [roles[0] if len(roles) == 1 else None for roles in matches]
