"""Upwind fluxes between cells, which hold a shock without ringing."""

from collections.abc import Callable, Sequence
from typing import Any

from rplpo_fast.pde.vocabulary import at_speed, axes, between_faces
from rplpo_fast.stencil.derivatives import derivative
from rplpo_fast.stencil.graph import (
    ZERO,
    Node,
    Operand,
    add_all,
    shifted,
    substitute,
    symbol,
    value,
    walk,
    where,
)

RECONSTRUCTIONS = ("muscl", "upwind", "weno5")


def larger(a: Operand, b: Operand) -> Node:
    """`maximum` at a third of the cost: a tie's gradient is not shared, and NaN may be lost."""
    return where(value(a) > b, a, b)


def smaller(a: Operand, b: Operand) -> Node:
    return where(value(a) < b, a, b)


def clipped(x: Operand, low: Operand, high: Operand) -> Node:
    return larger(smaller(x, high), low)


def differences(u: Node, axis: int) -> tuple[Node, Node]:
    """From the cell before to each cell, and from it to the next."""
    return u - shifted(u, axis, -1), shifted(u, axis, 1) - u


def half_slope(behind: Node, ahead: Node, overlap: Node | None = None) -> Node:
    """From a cell's centre to its high face, under the monotonised central limiter.

    That can take a face beyond the midpoint to the neighbour's value, but by `overlap` at most.
    With 0 it is the minmod limiter.
    """
    least, central = where(abs(behind) < abs(ahead), behind, ahead), (behind + ahead) / 4
    if overlap is ZERO:
        return where(behind * ahead > 0, least / 2, 0)
    if overlap is not None:
        least = least / 2 + clipped(least / 2, -overlap, overlap)
    return where(behind * ahead > 0, where(abs(central) < abs(least), central, least), 0)


def face_values(u: Node, axis: int, rise: Node | None = None) -> tuple[Node, Node]:
    """On each cell's low face: from the cell before, and from the cell itself."""
    rise = half_slope(*differences(u, axis)) if rise is None else rise
    return shifted(u + rise, axis, -1), u - rise


def _weno(values: Sequence[Node]) -> Node:
    """The value between the third and fourth of five cells, with Borges's weights (WENO-Z)."""
    a, b, c, d = (values[i + 1] - values[i] for i in range(4))
    rises = 5 * b - 2 * a, b + 2 * c, 4 * c - d
    bends = ((b - a, 3 * b - a), (c - b, b + c), (d - c, 3 * c - d))
    rough = [13 / 3 * curve**2 + slope**2 for curve, slope in bends]
    floor, spread = 1e-10 * (values[2] ** 2 + add_all(rough)) + 1e-27, rough[0] - rough[2]
    weights = [w * (1 + (spread / (r + floor)) ** 2) for w, r in zip((1, 6, 3), rough, strict=True)]
    return (
        values[2]
        + add_all(w * x for w, x in zip(weights, rises, strict=True)) / add_all(weights) / 6
    )


def conservation_law(
    flux: Callable[..., Any],
    *fields: Operand,
    speed: Callable[..., Operand] | None = None,
    reconstruction: str = "muscl",
) -> Any:
    """In an equation, −∇·flux by upwind differences, so that shocks form without ringing.

    The flux between cells is Rusanov's. None passes a "wall", but for the push on a vector's normal
    component, and waves leave through "outflow". The wave speed is declared, so the default scheme
    is "ssprk3" and `substeps="auto"` keeps the Courant number under 1/2. `order` has no effect.

    Args:
        flux: a pointwise function of (axis, *fields) that returns each field's flux along that
            axis. It may use the equation's coefficients.
        fields: the conserved fields.
        speed: a function of (axis, *fields) that returns the largest |wave speed| along that axis.
            For one field it is |∂flux/∂u| by default.
        reconstruction: "muscl" is of second order and makes no new extrema. "upwind" is of first
            order. "weno5" is of fifth order where the fields are smooth.

    Returns:
        The tendency of one field, or a list of them for several.

    Examples:
        >>> import rplpo_fast as rf
        >>> @rf.equation
        ... def traffic(rho, *, limit=1.0):
        ...     return rf.conservation_law(lambda axis, r: limit * r * (1 - r), rho)
    """
    if reconstruction not in RECONSTRUCTIONS:
        raise ValueError(f"reconstruction must be one of {RECONSTRUCTIONS}; got {reconstruction!r}")
    if not fields or (speed is None and len(fields) > 1):
        raise ValueError(
            "rf.conservation_law takes flux, then the fields, and for several fields speed="
        )
    state, own = list(map(value, fields)), [symbol(f"conserved{i}") for i in range(len(fields))]
    outflows, speeds = [], []
    for axis in axes():
        given = flux(axis, *own)
        law = list(map(value, given if isinstance(given, tuple | list) else [given]))
        if len(law) != len(own):
            raise ValueError(
                f"flux must return a value for each of the {len(own)} fields, not {len(law)}"
            )
        law.append(abs(value(speed(axis, *own)) if speed else derivative(law[0], own[0])))
        in_cells = substitute(law, dict(zip(own, state, strict=True)))
        on_faces = (
            _split(in_cells, state, axis)
            if reconstruction == "weno5"
            else _rusanov(law, own, state, axis, reconstruction == "muscl")
        )
        outflows.append([between_faces(f, axis) for f in on_faces])
        speeds.append(in_cells[-1])
    rates = [at_speed(-add_all(terms), *speeds) for terms in zip(*outflows, strict=True)]
    return rates if len(rates) > 1 else rates[0]


def _rusanov(
    law: list[Node], own: list[Node], state: list[Node], axis: int, limited: bool
) -> list[Node]:
    """`law` is the fluxes and then the speed, of `own`. Whatever else it reads is averaged."""
    others = {x: (shifted(x, axis, -1) + x) / 2 for x in walk(law) if x.op == "symbol"}
    sides = [face_values(u, axis) if limited else (shifted(u, axis, -1), u) for u in state]
    (*lefts, a), (*rights, b) = (
        substitute(law, others | dict(zip(own, side, strict=True)))
        for side in zip(*sides, strict=True)
    )
    return [
        (f + g - larger(a, b) * (v - u)) / 2
        for f, g, (u, v) in zip(lefts, rights, sides, strict=True)
    ]


def _split(in_cells: list[Node], state: list[Node], axis: int) -> list[Node]:
    """The fluxes themselves are reconstructed, which keeps the order for a nonlinear law."""
    *fluxes, speed = in_cells
    # At just the waves' speed, one part would be flat to high order and look rough beside itself.
    fastest, on_faces = 1.25 * larger(shifted(speed, axis, -1), speed), []
    for f, u in zip(fluxes, state, strict=True):
        forwards, backwards = (
            [shifted(f, axis, k) + sign * fastest * shifted(u, axis, k) for k in cells]
            for sign, cells in ((1, range(-3, 2)), (-1, range(2, -3, -1)))
        )
        on_faces.append((_weno(forwards) + _weno(backwards)) / 2)
    return on_faces
