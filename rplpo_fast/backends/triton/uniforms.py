"""Values that depend on Python numbers alone. The host works them out, in float64.

As a kernel's arguments they cost it no registers, and no float64 arithmetic, which most GPUs do
slowly.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rplpo_fast.stencil.graph import CONDITIONS, Node, walk

NUMPY_NAMES = {
    "sub": "subtract",
    "mul": "multiply",
    "div": "divide",
    "neg": "negative",
    "pow": "power",
    "lt": "less",
    "le": "less_equal",
    "eq": "equal",
    "ne": "not_equal",
    **{op: "logical_" + op for op in ("and", "or", "not")},
}


def is_input(node: Node) -> bool:
    """Whether `node` is a number that is the same in all of a sample's cells."""
    return node.uniform and node.op not in CONDITIONS


def is_known_to_host(node: Node) -> bool:
    return is_input(node) and all(part.op != "scalar" for part in walk([node]))


def evaluate(roots: Sequence[Node], numbers: dict[str, float]) -> list[float]:
    values: dict[Node, Any] = {}
    with np.errstate(all="ignore"):  # infinities and NaN pass on, as they would in a kernel
        for node in walk(roots):
            if node.args:
                function = getattr(np, NUMPY_NAMES.get(node.op, node.op))
                values[node] = function(*(values[arg] for arg in node.args))
            else:
                values[node] = float(numbers[node.data] if node.op == "number" else node.data)
    return [float(values[root]) for root in roots]
