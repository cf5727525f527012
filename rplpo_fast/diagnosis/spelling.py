"""An equation's terms, and their text as a user would write them."""

from collections.abc import Iterator, Mapping

from rplpo_fast.pde.boundary import AXES
from rplpo_fast.stencil.graph import ONE, Node, const, split_factor
from rplpo_fast.stencil.operations import OPERATIONS

SUM, PRODUCT, POWER, ATOM = range(4)  # how tightly each binds
INFIX = {"add": (" + ", SUM), "sub": (" - ", SUM), "mul": (" * ", PRODUCT), "div": (" / ", PRODUCT)}
CALLS = ("diffusion", "mean", "inverse_laplacian", "time")
NOTES = ("at_speed", "long_waves", "radiating", "fence")  # stand for their first argument


def terms_of(rate: Node, factor: Node = ONE) -> Iterator[Node]:
    """The terms whose sum is `rate`. A number before a sum is multiplied out."""
    own, rest = split_factor(rate)
    if rate.op in NOTES:
        yield from terms_of(rate.args[0], factor)
    elif rate.op in ("add", "sub"):
        yield from terms_of(rate.args[0], factor)
        yield from terms_of(rate.args[1], factor * const(1 if rate.op == "add" else -1))
    elif own.op == "const" and rest.op in ("add", "sub"):
        yield from terms_of(rest, factor * own)
    else:
        yield factor * rate


def spelled(node: Node, names: Mapping[Node, str], least: int = SUM) -> str:
    """Raises LookupError for an operation that has no name."""
    text, binding = _text(node, names)
    return text if binding >= least else f"({text})"


def _text(node: Node, names: Mapping[Node, str]) -> tuple[str, int]:
    args = node.args
    if node in names:
        return names[node], ATOM
    if node.op == "const":
        return f"{node.data:g}", PRODUCT if node.data < 0 else ATOM
    if node.op == "neg":
        return "-" + spelled(args[0], names, PRODUCT), PRODUCT
    if node.op == "pow" or (node.op == "mul" and args[0] is args[1]):
        exponent = spelled(args[1], names, ATOM) if node.op == "pow" else "2"
        return f"{spelled(args[0], names, ATOM)}**{exponent}", POWER
    if node.op in INFIX:
        sign, binding = INFIX[node.op]
        right = spelled(args[1], names, binding + (node.op in ("sub", "div")))
        return spelled(args[0], names, binding) + sign + right, binding
    if node.op == "derivative":
        name = "d" + AXES[node.data[0]] * node.data[1]
    elif node.op in CALLS or (node.op in OPERATIONS and OPERATIONS[node.op].arity == 1):
        name = node.op
    else:
        raise LookupError(node.op)
    return f"rf.{name}({', '.join(spelled(arg, names) for arg in args)})", ATOM
