"""Spelling expressions as straight-line code, for any target that has a table of spellings."""

from collections.abc import Callable, Mapping
from typing import TypeVar

from rplpo_fast.stencil.graph import CONDITIONS, Node, walk
from rplpo_fast.stencil.operations import OPERATIONS

K = TypeVar("K")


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


def least_work_first(roots: Mapping[K, Node]) -> list[K]:
    """An order that finishes with shared values soon, so that few are held at once."""
    wanting, order = {key: set(walk([root])) for key, root in roots.items()}, []
    while wanting:
        order.append(min(wanting, key=lambda key: len(wanting[key])))
        done = wanting.pop(order[-1])
        wanting = {key: nodes - done for key, nodes in wanting.items()}
    return order


def _special(node: Node) -> str:
    """The name of a choice that a target may have one instruction for."""
    if node.op == "where" and node.args[0].op == "lt":
        (low, high), a, b = node.args[0].args, *node.args[1:]
        return "smaller" if low is a and high is b else "larger" if low is b and high is a else ""
    return ""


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
                spelling = self.spellings.get(_special(node)) or self.spellings[node.op]
                self._assign(node, spelling.format(*map(self.names.get, node.args)))
        return self.names[root]

    def __contains__(self, node: Node) -> bool:
        """Whether `node` has a variable, which a leaf is given now."""
        if node not in self.names and (text := self.leaf(node)):
            self._assign(node, text)
        return node in self.names

    def _assign(self, node: Node, text: str) -> None:
        name = self.names[node] = f"{self.prefix}{len(self.names)}"
        self.lines.append(self.assignment.format(name, text))
