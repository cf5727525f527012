"""The way back through the ghost cells: what they were handed goes to the cells they came from.

Each function gives the statements that come first, a sweep to be extended, and the whole gradient.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from rplpo_fast.stencil.differences import around
from rplpo_fast.stencil.edges import along, lines, on_lines, reflections, transposed
from rplpo_fast.stencil.graph import ZERO, Node, substitute
from rplpo_fast.stencil.program import (
    Buffer,
    Edge,
    Fill,
    Fold,
    Statement,
    Sweep,
    Total,
    places_in,
    read,
)

if TYPE_CHECKING:
    from rplpo_fast.plans.planner import Planner

Adjoint = tuple[list[Statement], Sweep, list[Node]]


def afterwards(
    p: "Planner", state: Sequence[Buffer], time: Node, sweep: Sweep, gradient: Sequence[Node]
) -> Adjoint:
    """Sweep the ghost cells with the others, and then fold them."""
    unfolded = p.buffers("unfolded")
    fold = Fold(dict(zip(unfolded, p.problem.sides, strict=True)), p.ghosts)
    statements: list[Statement] = [sweep.storing(dict(zip(unfolded, gradient, strict=True)))]
    for axis in reversed(p.problem.space.axes if p.problem.closures else ()):
        for edge in p.closure(state, time, axis):
            edge = replace(edge, margin=lines(axis, p.ghosts))
            statements.append(transposed(edge, p.targets(state, unfolded), p.coefficients.totals))
        statements.append(replace(fold, axes=[axis]))
    statements += [] if p.problem.closures else [fold]
    return statements, p.sweep({}), list(map(read, unfolded))


def beforehand(
    p: "Planner",
    state: Sequence[Buffer],
    time: Node,
    sweep: Sweep,
    gradient: Sequence[Node],
    cotangent: Sequence[Node],
) -> Adjoint:
    """Work out what the ghost cells return, along the sides alone, for the sweep to add.

    A ghost's gradient is short, as most of its neighbours' cotangents are zero. So this costs much
    less than widening every row.
    """
    problem, returned = p.problem, p.buffers("returned")
    targets = p.targets(state, returned)
    silent = {place.name for place in places_in(cotangent) if isinstance(place, Buffer)}
    edges: list[Edge] = []
    for axis in reversed(problem.space.axes):
        if not (fill := _fill(p, state, time, axis)).stores:
            continue
        cells = [(state.index(x.data[0]), sum(x.data[1])) for x in fill.stores]
        seeds = []
        for f, cell in cells:
            (own,) = on_lines([gradient[f]], axis, cell, problem.shape, silent)
            if edges and (problem.corners or 0 <= cell < problem.shape[axis]):
                own += read(returned[f], along(axis, cell, problem.ndim))
            seeds.append(problem.unless_pinned(f, own, axes=range(axis + 1, problem.ndim)))
        edge = transposed(fill, targets, p.coefficients.totals, seeds)
        edges.append(_with_coefficients(p, edge, sweep, silent))
    # Only the cells that the edges store are ever other than zero. The first to run overwrites its
    # own, and the others add to theirs.
    rims = [[x for x in edge.stores if x.data[0] in returned] for edge in edges]
    clear = [
        Edge(dict.fromkeys(r, ZERO), (), e.margin, e.axis) for r, e in zip(rims, edges, strict=True)
    ]
    for edge in edges[:1]:
        values = substitute(list(edge.stores.values()), clear[0].stores)
        edges[0] = replace(edge, stores=dict(zip(edge.stores, values, strict=True)))
    used = {x.data[0] for rim in rims for x in rim}
    p.zeroed |= dict.fromkeys((x for x in returned if x in used or problem.pins), ZERO)
    total = [g + (read(x) if x in used else ZERO) for g, x in zip(gradient, returned, strict=True)]
    inside = replace(sweep, margin=around((0,) * problem.ndim))
    return [*clear[1:], *edges], inside, p.unless_pinned(total, p.zeros)


def _fill(p: "Planner", state: Sequence[Buffer], time: Node, axis: int) -> Edge:
    """All that is filled along an axis and has a gradient there, as one pass."""
    fill = Fill(dict(zip(state, p.problem.sides, strict=True)), axes=[axis])
    edges = [*reflections(fill, p.problem.shape, p.ghosts), *p.closure(state, time, axis)]
    stores = {cell: value for edge in edges for cell, value in edge.stores.items()}
    return Edge(stores, (), lines(axis, p.ghosts) if p.problem.corners else p.inside, axis)


def _with_coefficients(p: "Planner", edge: Edge, sweep: Sweep, silent: set[str]) -> Edge:
    """`edge`, also doing in its ghost cells what `sweep` does for the coefficients' gradients."""
    axis, shape, width = edge.axis, p.problem.shape, p.ghosts[edge.axis]
    stores, totals = dict(edge.stores), list(edge.totals)
    for cell in [*range(-width, 0), *range(shape[axis], shape[axis] + width)]:
        values = on_lines(sweep.values, axis, cell, shape, silent)
        for place, value in zip(sweep.stores, values, strict=False):
            if value is not (target := read(place, along(axis, cell, len(shape)))):
                stores[target] = substitute([value], {target: stores.get(target, target)})[0]
        sums = zip(sweep.totals, values[len(sweep.stores) :], strict=True)
        totals += [Total(index, value) for (index, _), value in sums if value is not ZERO]
    return replace(edge, stores=stores, totals=totals)
