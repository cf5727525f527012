"""Values that are the same in all of a sample's cells. They are computed in float64."""

from collections.abc import Collection

from rplpo_fast.backends.cpp.syntax import ASSIGNMENT, SPELLINGS, literal
from rplpo_fast.stencil.graph import Node, walk
from rplpo_fast.stencil.printing import Printer
from rplpo_fast.stencil.program import Program, changes


class Uniforms:
    """Most are worked out once for a sample. Those that follow the time are, for each pass."""

    def __init__(self, program: Program, wide: Collection[str]) -> None:
        self.program, self.wide = program, wide
        self.places: dict[Node, int] = {}  # in a sample's `uniforms`

    def printer(self) -> Printer:
        def leaf(node: Node) -> str | None:
            match node.op:
                case "const":
                    return literal(node.data)
                case "number":
                    slot = self.program.numbers.index(node.data)
                    return f"w.tables->numbers[{slot} /* {node.data} */]"
                case "counter":
                    return f"double({node.data})"
                case "knot":
                    return (
                        f"{self.array(node.data.name)}.knot({', '.join(map(printer, node.args))})"
                    )
                case "scalar":
                    name, field, _ = node.data
                    index = printer(field) if isinstance(field, Node) else field
                    return (
                        f"{self.array(name)}.at<{'double' if name in self.wide else 'T'}>({index})"
                    )
            return None

        printer = Printer(SPELLINGS, ASSIGNMENT, leaf, prefix="s")
        return printer

    def array(self, name: str) -> str:
        return f"w.arrays[{self.program.arrays.index(name)}]"

    def value(self, node: Node, printer: Printer) -> str:
        """Code for a pass, whose `printer` takes what must be computed there."""
        if any(map(changes, walk([node]))):
            return printer(node)
        return f"w.uniforms[{self.places.setdefault(node, len(self.places))}]"

    def once(self) -> list[str]:
        printer = self.printer()
        results = [f"w.uniforms[{i}] = {printer(node)};" for node, i in self.places.items()]
        return printer.lines + results
