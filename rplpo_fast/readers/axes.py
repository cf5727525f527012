"""Names of axes and columns, and settling which axis of an array is which."""

from collections.abc import Sequence

from .containers import Variable, Variables
from .recording import Unsuitable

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


def base_name(name: str) -> str:
    """Drop the groups from a variable's name."""
    return name.rpartition("/")[2]


def role_of(name: str) -> str | None:
    return ROLES.get(base_name(name).strip().lower())


def parse_axes(axes: str | Sequence[str]) -> tuple[str, ...]:
    """Turn "batch,time,x" into the usual name of each axis."""
    names = axes.split(",") if isinstance(axes, str) else list(axes)
    roles = tuple(role_of(name) or "" for name in names)
    if not _is_layout(roles):
        raise Unsuitable(
            f"--axes {','.join(names)} must name each axis once, out of {', '.join(SPELLINGS)}, "
            "and include t and either sensor, or x (with y and z if there are such axes)"
        )
    return roles


def _is_layout(roles: Sequence[str | None]) -> bool:
    place = sorted(role for role in roles if role in (*SPACE, "sensor"))
    has_place = place in (["sensor"], ["x"], ["x", "y"], ["x", "y", "z"])
    return all(roles) and len(set(roles)) == len(roles) and "t" in roles and has_place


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
    roles = [role_of(label) for label in variable.labels or ()] or _by_length(variable, variables)
    if _is_layout(roles):
        return tuple(filter(None, roles))
    labels = f", labelled {','.join(variable.labels)}" if variable.labels else ""
    raise Unsuitable(
        f"{name} has shape {variable.shape}{labels}, and the file does not settle which axis is "
        f"which; give their order with --axes, using the names {', '.join(SPELLINGS)}"
    )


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
        (role_of(name), vector_length(other))
        for name, other in variables.items()
        if role_of(name) in ("t", *SPACE)
    }
    matches = [[role for role, length in lengths if length == size] for size in variable.shape]
    return [roles[0] if len(roles) == 1 else None for roles in matches]
