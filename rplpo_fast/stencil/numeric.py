"""Pointwise expressions evaluated on the host, by NumPy and in float64."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rplpo_fast.stencil.graph import Node, walk
from rplpo_fast.stencil.operations import OPERATIONS


def evaluate(roots: Sequence[Node], leaves: Mapping[Any, Any]) -> list[Any]:
    """`leaves` gives each number by its name, and each mode by its axis."""
    values: dict[Node, Any] = {}
    with np.errstate(all="ignore"):  # infinities and NaN pass on, as they would in a kernel
        for node in walk(roots):
            if node.args:
                function = getattr(np, OPERATIONS[node.op].alias or node.op)
                values[node] = function(*(values[arg] for arg in node.args))
            else:
                values[node] = np.float64(node.data if node.op == "const" else leaves[node.data])
    return [values[root] for root in roots]
