"""The reflective boundary rules: which cell each ghost cell copies, with what sign and offset."""

from typing import NamedTuple


class Side(NamedTuple):
    """ghost = sign * (the cell that `kind` picks) + offset. A sign of 0 makes ghosts zero."""

    kind: str  # "wrap", "edge", "mirror" about the face, or "node" to mirror about the last cell
    sign: int = 1
    offset: str | None = None  # the name of a number
    interior: bool = False  # no cell that a loss counts reaches these ghosts


Sides = tuple[tuple[Side, Side], ...]  # (low, high), by axis


def source_cell(kind: str, ghost: int, size: int) -> int:
    """The cell that index `ghost`, outside range(size), copies."""
    if kind == "wrap":
        return ghost % size
    if kind != "edge":
        gap = kind == "mirror"
        ghost = -gap - ghost if ghost < 0 else 2 * (size - 1) + gap - ghost
    return min(max(ghost, 0), size - 1)


def ghost_cells(pair: tuple[Side, Side], size: int, width: int) -> list[tuple[int, int, Side]]:
    """(ghost, source, side) for the `width` ghost cells at each end of an axis."""
    ends = zip(pair, (range(-width, 0), range(size, size + width)), strict=True)
    return [(g, source_cell(side.kind, g, size), side) for side, ghosts in ends for g in ghosts]
