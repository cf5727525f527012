"""Spelling expressions as straight-line code, for any target that has a table of spellings."""

from collections.abc import Callable, Iterable, Mapping

from rplpo_fast.stencil.graph import CONDITIONS, Node
from rplpo_fast.stencil.program import Fill, Statement, Sweep, flatten

INFIX = {
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "div": "{0} / {1}",
    "neg": "-{0}",
    "lt": "{0} < {1}",
    "le": "{0} <= {1}",
    "eq": "{0} == {1}",
    "ne": "{0} != {1}",
    "and": "{0} & {1}",
    "or": "{0} | {1}",
}


class Printer:
    """Collects one assignment for each distinct node. `leaf` spells a node or returns None."""

    def __init__(
        self,
        spellings: Mapping[str, str],
        assignment: str,
        leaf: Callable[[Node], str | None],
        prefix: str = "v",
    ) -> None:
        self.spellings, self.assignment, self.leaf = spellings, assignment, leaf
        self.prefix = prefix
        self.names: dict[Node, str] = {}
        self.lines: list[str] = []

    def __call__(self, node: Node) -> str:
        """The variable that holds `node`."""
        if node not in self.names:
            text = self.leaf(node) or self.spellings[node.op].format(*map(self, node.args))
            name = self.names[node] = f"{self.prefix}{len(self.names)}"
            self.lines.append(self.assignment.format(name, text))
        return self.names[node]


def uniform_inputs(statements: Iterable[Statement]) -> list[Node]:
    """The uniform values that cells use. A back end computes them once, in float64."""
    stack = [v for s in flatten(statements) if isinstance(s, Sweep | Fill) for v in s.values]
    seen: dict[Node, bool] = {}
    while stack:
        node = stack.pop()
        if node not in seen:
            seen[node] = node.uniform and node.op not in CONDITIONS
            stack += [] if seen[node] else node.args
    return [node for node, is_input in seen.items() if is_input and node.op != "const"]
