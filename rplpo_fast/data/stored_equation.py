"""Equations as plain data: a built-in one by name, a user's as its traced expression graph.

A graph becomes compiled code, so reading one admits only known operations, symbols and numbers.
"""

import dataclasses
import re
from collections.abc import Sequence
from itertools import product
from typing import Any

from rplpo_fast.equations import BUILT_IN
from rplpo_fast.pde.equation import Equation, applied
from rplpo_fast.pde.schemes import Tableau
from rplpo_fast.pde.vocabulary import axes
from rplpo_fast.plans.discretise import STORED_ORDERS
from rplpo_fast.stencil.graph import Node, const, walk
from rplpo_fast.stencil.operations import OPERATIONS

LEAVES = {"symbol": r"(field|coefficient|coordinate)[0-9]+", "number": r"spacing[0-2]"}
# The operators, each with its numbers of arguments and the data that it may have.
OPERATORS: dict[str, tuple[Sequence[int], Sequence[Any]]] = {
    **{op: ([row.arity], [None]) for op, row in OPERATIONS.items()},
    **dict.fromkeys(("time", "substep"), ([0], [None])),
    **dict.fromkeys(("divergence", "between_faces"), ([1], range(3))),
    **dict.fromkeys(("diffusion", "radiating"), ([2], [None])),
    "derivative": ([1], [(axis, degree) for axis in range(3) for degree in (1, 2)]),
    "inverse_laplacian": ([1], [-1, 0, 1]),
    "mean": ([1], [None]),
    "at_speed": ([2, 3, 4], [None]),
    "inset": ([2], list(product(range(3), (False, True), ("held", "fed", "free")))),
    "long_waves": ([5, 7], [None]),
    "by_order": ([len(STORED_ORDERS)], [None]),
}


def describe_scheme(scheme: str | Tableau | None) -> Any:
    return dataclasses.asdict(scheme) if isinstance(scheme, Tableau) else scheme


def rebuild_scheme(description: Any) -> str | Tableau | None:
    return Tableau(**description) if isinstance(description, dict) else description


def describe_equation(equation: Equation, ndim: int) -> dict[str, Any]:
    """The equation for `ndim`-dimensional grids, without the values of its coefficients."""
    if equation.name in BUILT_IN and BUILT_IN[equation.name].function is equation.function:
        return {"name": equation.name}
    return {
        "name": equation.name,
        "fields": equation.fields,
        "coefficients": equation.coefficient_names,
        "options": equation.traits | {"scheme": describe_scheme(equation.scheme)},
        "graphs": {f"{ndim}-D": describe_graph(equation.trace(equation.fields, ndim))},
    }


def rebuild_equation(description: dict[str, Any]) -> Equation:
    """The inverse of `describe_equation`."""
    name = description["name"]
    if "graphs" not in description:
        return BUILT_IN[name]
    graphs = {space: rebuild_graph(**graph) for space, graph in description["graphs"].items()}
    if len(graphs) > 1:  # format 1 has the stencils of each order
        space = next(iter(graphs)).split(",")[0]
        by_order = zip(*(graphs[f"{space}, order {order}"] for order in STORED_ORDERS), strict=True)
        graphs = {space: [Node("by_order", roots) for roots in by_order]}
    names = description["coefficients"]

    def replay(*fields: Node, **coefficients: Node) -> list[Node]:
        if (space := f"{len(axes())}-D") not in graphs:
            raise ValueError(f"this stored equation holds only for {', '.join(graphs)} grids")
        return applied(graphs[space], fields, [coefficients[key] for key in names])

    traits = description["options"] | {
        "scheme": rebuild_scheme(description["options"].get("scheme"))
    }
    name = re.sub(r"[^\w+]", "_", name)
    return Equation(replay, fields=description["fields"], coefficients=names, name=name, **traits)


def describe_graph(roots: Sequence[Node]) -> dict[str, Any]:
    numbers = {node: number for number, node in enumerate(walk(roots))}
    nodes = [[node.op, [numbers[arg] for arg in node.args], node.data] for node in numbers]
    return {"nodes": nodes, "roots": [numbers[root] for root in roots]}


def rebuild_graph(nodes: Sequence[Any], roots: Sequence[int]) -> list[Node]:
    built: list[Node] = []
    for op, args, data in nodes:
        built.append(_checked_node(op, tuple(built[arg] for arg in args), data))
    return [built[root] for root in roots]


def _checked_node(op: str, args: tuple[Node, ...], data: Any) -> Node:
    if op == "const":
        return const(data)
    if op in LEAVES and re.fullmatch(LEAVES[op], data):
        return Node(op, data=data)
    if op == "stencil" and len(args) == 1:
        axis, taps = data
        return Node(op, args, (int(axis), tuple((int(k), float(weight)) for k, weight in taps)))
    counts, known = OPERATORS.get(op, ((), ()))
    data = tuple(data) if isinstance(data, list) else data
    if len(args) not in counts or data not in known:
        raise ValueError(f"the stored equation has an unknown term, {op!r} of {data!r}")
    return Node(op, args, known[known.index(data)])
