"""How C++ spells things."""

from collections.abc import Sequence
from textwrap import indent

from rplpo_fast.stencil.printing import INFIX

SPELLINGS = INFIX | {
    "not": "{0} == 0",
    "where": "{0} ? {1} : {2}",
    "maximum": "({0} < {1}) | ({1} != {1}) ? {1} : {0}",
    "minimum": "({1} < {0}) | ({1} != {1}) ? {1} : {0}",
    "pow": "pow_of({0}, {1})",
    **{op: op + "_of({0})" for op in ("abs", "sqrt", "exp", "log", "sin", "cos", "tanh")},
}
ASSIGNMENT = "const auto {} = {};"


def literal(x: float) -> str:
    return repr(x).replace("inf", "__builtin_inf()").replace("nan", '__builtin_nan("")')


def braces(header: str, lines: Sequence[str]) -> str:
    return "\n".join([header + " {", indent("\n".join(lines), "  "), "}"])
