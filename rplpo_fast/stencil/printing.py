"""Spelling expressions as straight-line code, for any target that has a table of spellings."""

from collections.abc import Callable, Mapping

from rplpo_fast.stencil.graph import CONDITIONS, Node, walk
from rplpo_fast.stencil.operations import OPERATIONS


def spellings(target: str, call: str) -> dict[str, str]:
    """Each operation in a target's language. `call` spells a library function's name."""
    return {
        op: getattr(row, target)
        or f"{call.format(op)}({', '.join(f'{{{i}}}' for i in range(row.arity))})"
        for op, row in OPERATIONS.items()
    }


def is_number(node: Node) -> bool:
    """Whether `node` is a number that is the same in all of a sample's cells."""
    return node.uniform and node.op not in CONDITIONS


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

    def __call__(self, root: Node) -> str:
        """The variable that holds `root`."""
        for node in walk([root], self):  # type: ignore[arg-type]
            if node not in self.names:
                self._assign(node, self.spellings[node.op].format(*map(self.names.get, node.args)))
        return self.names[root]

    def __contains__(self, node: Node) -> bool:
        """Whether `node` has a variable, which a leaf is given now."""
        if node not in self.names and (text := self.leaf(node)):
            self._assign(node, text)
        return node in self.names

    def _assign(self, node: Node, text: str) -> None:
        name = self.names[node] = f"{self.prefix}{len(self.names)}"
        self.lines.append(self.assignment.format(name, text))
