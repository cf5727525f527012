"""The C++ that every kernel starts with."""

from functools import cache
from pathlib import Path

from rplpo_fast.backends.cpp import compiler
from rplpo_fast.stencil.operations import OPERATIONS

TYPES = {4: ("float", "name##f", "s"), 8: ("double", "name", "d")}  # by item size


def header(name: str) -> str:
    return Path(__file__).with_name(name).read_text()


def vectors(itemsize: int) -> str:
    """vectors.h, after the definitions that it needs, and then the library's functions."""
    real, libm, suffix = TYPES[itemsize]
    functions = (
        f"#if GLIBC >= {row.glibc or 999}\nFUNCTION_OF_{row.arity}({op}, VECTORISED)\n"
        f"#else\nFUNCTION_OF_{row.arity}({op}, )\n#endif"
        for op, row in OPERATIONS.items()
        if not row.cpp
    )
    return "\n".join(
        [
            f"typedef {real} T;",
            f"#define LIBM(name) {libm}",
            f"#define AVX512(name) __builtin_ia32_##name##{suffix}512_mask",
            f"#define AVX(name) __builtin_ia32_##name##p{suffix}256",
            *map(header, ("vectors.h", "columns.h")),
            *functions,
        ]
    )


@cache
def lanes(itemsize: int) -> int:
    """How many numbers a vector holds, which only the compiler knows."""
    return compiler.load(vectors(itemsize) + '\nextern "C" int lanes() { return W; }').lanes()
