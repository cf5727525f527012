"""Printing a program as C++: its control flow, around a function for each pass over the grid."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from rplpo_fast.backends.cpp.layout import Layout
from rplpo_fast.backends.cpp.passes import Context, PassWriter, can_join
from rplpo_fast.backends.cpp.syntax import ASSIGNMENT, SPELLINGS, braces, literal
from rplpo_fast.stencil.graph import Node
from rplpo_fast.stencil.printing import Printer, uniform_inputs
from rplpo_fast.stencil.program import Array, Loop, Program, Statement, When, places

HEADERS = ("schedule.h", "workers.h", "hartley.h")
PARAMETERS = "Sample& w, const Counters& counters, long begin, long end"
COUNTERS = "long &t = s.t, &n = s.n, frames = s.frames, substeps = s.substeps;"
TYPES = {4: ("float", "name##f", "s"), 8: ("double", "name", "d")}  # by item size


def generate(program: Program, itemsize: int, interleaved: Mapping[str, int]) -> str:
    """`interleaved` gives the field count of each array whose fields lie on the last axis."""
    uniforms = {u: i for i, u in enumerate(uniform_inputs(program.setup + program.body))}
    context = Context(program, Layout(program, itemsize), uniforms, interleaved)
    functions: dict[str, str] = {}  # text -> name
    setup, body = (_block(part, context, functions) for part in (program.setup, program.body))
    arrays = {program.arrays.index(p.name) for p in places(program.setup) if isinstance(p, Array)}
    varies = " || ".join(f"arrays[{i}].batch || arrays[{i}].time" for i in sorted(arrays))
    return "\n".join(
        [
            vectors(itemsize, maxima=program.reduction == "max"),
            f"constexpr int NDIM = {len(program.shape)}, ARRAYS = {len(program.arrays)};",
            f"constexpr int NUMBERS = {len(program.numbers)}, UNIFORMS = {len(uniforms)};",
            f"constexpr int TOTALS = {program.totals};",
            f"constexpr long ROWS = {program.shape[0]}, HALO = {program.halo[0]};",
            f"constexpr long REACH = {program.reach[0]};",
            f"constexpr bool UNIFORMS_VARY = {int(program.gridded != set(program.arrays))};",
            *(Path(__file__).with_name(name).read_text() for name in HEADERS),
            *(
                braces(f"__attribute__((noinline)) static void {name}({PARAMETERS})", [text])
                for text, name in functions.items()
            ),
            braces(
                "static void set_uniforms(Sample& w, const double* numbers)", _uniforms(context)
            ),
            braces(
                "static bool setup_varies(const Strides* arrays)", [f"return {varies or 'false'};"]
            ),
            braces("static void setup(Schedule& s)", setup),
            braces("static void body(Schedule& s)", [COUNTERS, *body]),
        ]
    )


def vectors(itemsize: int, maxima: bool = False) -> str:
    """vectors.h, after the definitions that it needs."""
    real, libm, suffix = TYPES[itemsize]
    return "\n".join(
        [
            f"typedef {real} T;",
            f"#define LIBM(name) {libm}",
            f"#define AVX512(name) __builtin_ia32_##name##{suffix}512_mask",
            f"#define AVX(name) __builtin_ia32_##name##p{suffix}256",
            f"constexpr bool MAXIMA = {int(maxima)};",
            Path(__file__).with_name("vectors.h").read_text(),
        ]
    )


def _uniforms(context: Context) -> list[str]:
    def leaf(node: Node) -> str | None:
        if node.op == "number":
            return f"numbers[{context.program.numbers.index(node.data)} /* {node.data} */]"
        if node.op == "scalar":
            array = f"w.arrays[{context.program.arrays.index(node.data.name)}]"
            return f"double({array}.data[{node.data.field} * {array}.field])"
        return literal(node.data) if node.op == "const" else None

    printer = Printer(SPELLINGS, ASSIGNMENT, leaf)
    results = [f"w.uniforms[{i}] = {printer(node)};" for node, i in context.uniforms.items()]
    return printer.lines + results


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
                while rest and can_join([statement, *joined], rest[0], len(context.program.shape)):
                    joined.append(rest.pop(0))
                for text, kind, first, last in PassWriter(context, statement, joined).passes():
                    name = functions.setdefault("\n".join(text), f"{kind.lower()}{len(functions)}")
                    lines.append(f"s.run({{{name}, {kind}, {first}, {last}}});")
    return lines
