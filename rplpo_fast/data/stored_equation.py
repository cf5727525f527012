"""Equations as plain data: a built-in one by name, a user's as its traced expression graph.

A graph becomes compiled code, so reading one admits only known operations, symbols and numbers.
"""

import inspect
import re
from collections.abc import Callable, Sequence
from typing import Any

from rplpo_fast.equations import BUILT_IN
from rplpo_fast.pde.equation import Equation, coefficient_symbol, field_symbol
from rplpo_fast.pde.vocabulary import traced_space
from rplpo_fast.stencil.graph import Node, const, substitute, value, walk

ORDERS = (2, 4, 6)
LEAVES = {"symbol": r"(field|coefficient|coordinate)[0-9]+", "number": r"spacing[0-2]"}
OPERATIONS = {
    1: "neg not abs sqrt exp log sin cos tanh stencil",
    2: "add sub mul div pow maximum minimum lt le eq ne and or",
    3: "where",
}


def describe_equation(equation: Equation, ndim: int) -> dict[str, Any]:
    """The equation for `ndim`-dimensional grids, without the values of its coefficients."""
    if equation.name in BUILT_IN and BUILT_IN[equation.name].function is equation.function:
        return {"name": equation.name}
    return {
        "name": equation.name,
        "fields": equation.fields,
        "coefficients": equation.coefficient_names,
        "options": equation_options(equation),
        "graphs": {
            f"{ndim}-D, order {order}": _flatten(equation.trace(equation.fields, ndim, order))
            for order in ORDERS
        },
    }


def rebuild_equation(description: dict[str, Any]) -> Equation:
    """The inverse of `describe_equation`."""
    name = description["name"]
    if "graphs" not in description:
        return BUILT_IN[name]
    graphs = {space: _unflatten(**graph) for space, graph in description["graphs"].items()}
    names = description["coefficients"]

    def replay(*fields: Node, **coefficients: Node) -> list[Node]:
        space = "{}-D, order {}".format(*traced_space())
        if space not in graphs:
            raise ValueError(f"this stored equation holds only for {'; '.join(graphs)}")
        given = {field_symbol(i): field for i, field in enumerate(fields)}
        given |= {coefficient_symbol(i): value(coefficients[key]) for i, key in enumerate(names)}
        return substitute(graphs[space], given)

    return named_equation(replay, name, description["fields"], names, description["options"])


def equation_options(equation: Equation) -> dict[str, Any]:
    return {key: getattr(equation, key) for key in ("vectors", "constraints", "incompressible")}


def named_equation(
    function: Callable[..., Any],
    name: str,
    fields: Sequence[str],
    coefficients: Sequence[str],
    options: dict[str, Any],
) -> Equation:
    """An equation from a function of `*fields, **coefficients`."""
    parameters = [inspect.Parameter(key, inspect.Parameter.POSITIONAL_ONLY) for key in fields]
    parameters += [inspect.Parameter(key, inspect.Parameter.KEYWORD_ONLY) for key in coefficients]
    function.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    function.__name__ = re.sub(r"\W", "_", name)
    return Equation(function, **options)


def _flatten(roots: Sequence[Node]) -> dict[str, Any]:
    numbers = {node: number for number, node in enumerate(walk(roots))}
    nodes = [[node.op, [numbers[arg] for arg in node.args], node.data] for node in numbers]
    return {"nodes": nodes, "roots": [numbers[root] for root in roots]}


def _unflatten(nodes: Sequence[Any], roots: Sequence[int]) -> list[Node]:
    built: list[Node] = []
    for op, args, data in nodes:
        built.append(_checked_node(op, tuple(built[arg] for arg in args), data))
    return [built[root] for root in roots]


def _checked_node(op: str, args: tuple[Node, ...], data: Any) -> Node:
    if op == "const":
        return const(data)
    if op in LEAVES and re.fullmatch(LEAVES[op], data):
        return Node(op, data=data)
    if op not in OPERATIONS.get(len(args), "").split():
        raise ValueError(f"the stored equation has an unknown term, {op!r} of {data!r}")
    if op != "stencil":
        return Node(op, args)
    axis, taps = data
    return Node(op, args, (int(axis), tuple((int(k), float(weight)) for k, weight in taps)))
