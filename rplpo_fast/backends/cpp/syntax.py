"""How C++ spells things."""

from collections.abc import Sequence
from textwrap import indent

from rplpo_fast.stencil.printing import spellings

SPELLINGS = spellings("cpp", "{}_of") | {op: op + "_of({1}, {2})" for op in ("larger", "smaller")}
ASSIGNMENT = "const auto {} = {};"


def literal(x: float) -> str:
    return repr(x).replace("inf", "__builtin_inf()").replace("nan", '__builtin_nan("")')


def braces(header: str, lines: Sequence[str]) -> str:
    return "\n".join([header + " {", indent("\n".join(lines), "  "), "}"])
