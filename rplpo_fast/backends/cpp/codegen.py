"""Printing a program as C++: its control flow, around a function for each pass over the grid."""

from collections.abc import Collection, Mapping, Sequence

from rplpo_fast.backends.cpp.headers import header, vectors
from rplpo_fast.backends.cpp.layout import Layout
from rplpo_fast.backends.cpp.passes import Context, PassWriter, can_join
from rplpo_fast.backends.cpp.syntax import braces
from rplpo_fast.backends.cpp.uniforms import Uniforms
from rplpo_fast.stencil.program import Array, Loop, Statement, When, places

PARAMETERS = "Sample& w, const Counters& counters, long begin, long end"
COUNTERS = "long &t = s.t, &n = s.n, frames = s.frames, substeps = s.substeps;"


def generate(layout: Layout, interleaved: Mapping[str, int], wide: Collection[str]) -> str:
    """`interleaved` gives the field count of each array whose fields lie on the last axis."""
    program = layout.program
    context = Context(layout, Uniforms(program, wide), interleaved)
    functions: dict[str, str] = {}  # text -> name
    setup, body = (_block(part, context, functions) for part in (program.setup, program.body))
    arrays = {program.arrays.index(p.name) for p in places(program.setup) if isinstance(p, Array)}
    varies = " || ".join(f"arrays[{i}].batch || arrays[{i}].time" for i in sorted(arrays))
    return "\n".join(
        [
            vectors(layout.itemsize),
            f"constexpr int NDIM = {len(program.shape)}, ARRAYS = {len(program.arrays)};",
            f"constexpr int NUMBERS = {len(program.numbers)};",
            f"constexpr int UNIFORMS = {len(context.uniforms.places)};",
            f"constexpr int SUMS = {program.sums}, TOTALS = {program.totals};",
            f"constexpr int RELATIVE = {program.relative};",
            f"constexpr long ROWS = {program.shape[0]}, HALO = {program.halo[0]};",
            f"constexpr long REACH = {program.reach[0]};",
            f"constexpr bool UNIFORMS_VARY = {int(program.gridded != set(program.arrays))};",
            *map(header, ("schedule.h", "workers.h")),
            *map(header, ("shuffles.h", "fourier.h") if program.basis else ()),
            *([layout.spectrum.declaration()] if program.basis else []),
            *(
                braces(f"__attribute__((noinline)) static void {name}({PARAMETERS})", [text])
                for text, name in functions.items()
            ),
            braces("static void set_uniforms(Sample& w)", context.uniforms.once()),
            braces(
                "static bool setup_varies(const Strides* arrays)", [f"return {varies or 'false'};"]
            ),
            braces("static void setup(Schedule& s)", setup),
            braces("static void body(Schedule& s)", [COUNTERS, *body]),
        ]
    )


def _block(
    statements: Sequence[Statement], context: Context, functions: dict[str, str]
) -> list[str]:
    lines, rest = [], list(statements)
    while rest:
        match statement := rest.pop(0):
            case Loop(v, count, body, reverse):
                bounds = (
                    f"{v} = {count}; {v}-- > 0;" if reverse else f"{v} = 0; {v} < {count}; ++{v}"
                )
                lines.append(braces(f"for ({bounds})", _block(body, context, functions)))
            case When(condition, body, otherwise):
                lines.append(braces(f"if ({condition})", _block(body, context, functions)))
                lines.append(braces("else", _block(otherwise, context, functions)))
            case _:
                joined: list[Statement] = []
                while rest and can_join([statement, *joined], rest[0], len(context.layout.strides)):
                    joined.append(rest.pop(0))
                for text, kind, first, last in PassWriter(context, statement, joined).passes():
                    name = functions.setdefault("\n".join(text), f"{kind.lower()}{len(functions)}")
                    lines.append(f"s.run({{{name}, {kind}, {first}, {last}}});")
    return lines
