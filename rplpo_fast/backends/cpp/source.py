"""Printing a program as C++: a function for each sweep, on explicit vectors along the last axis."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from textwrap import indent

from rplpo_fast.backends.launch import row_major
from rplpo_fast.stencil.ghosts import ghost_cells
from rplpo_fast.stencil.graph import Node, number, walk
from rplpo_fast.stencil.lowering import expand
from rplpo_fast.stencil.printing import INFIX, Printer, uniform_inputs
from rplpo_fast.stencil.program import (
    Array,
    Buffer,
    Fill,
    Fold,
    Loop,
    Place,
    Program,
    Statement,
    Sweep,
    When,
    places,
)

SPELLINGS = INFIX | {
    "not": "{0} == 0",
    "where": "{0} ? {1} : {2}",
    "maximum": "({0} < {1}) | ({1} != {1}) ? {1} : {0}",
    "minimum": "({1} < {0}) | ({1} != {1}) ? {1} : {0}",
    "pow": "pow_of({0}, {1})",
    **{op: op + "_of({0})" for op in ("abs", "sqrt", "exp", "log", "sin", "cos", "tanh")},
}
ASSIGNMENT = "const auto {} = {};"
TYPES = {4: ("float", "name##f", "s"), 8: ("double", "name", "d")}  # by item size
CACHE_LINE = 64
# Rows that one pass of a loop computes. They share their neighbours' loads and fluxes.
import os

ROWS_AT_ONCE = int(os.environ.get("JAM", 2))
INDICES = "ijk"


class Layout:
    """Where cells lie in one field of scratch. Each row's first cell starts a cache line."""

    def __init__(self, program: Program, itemsize: int) -> None:
        line = CACHE_LINE // itemsize

        def lines(cells: int) -> int:
            return -(-cells // line) * line

        *outer, (width, halo) = zip(program.shape, program.halo, strict=True)
        pitch = lines(max(lines(width) + halo, width + 2 * halo))
        pitch += line * (pitch % (16 * line) == 0)  # or every row would share a few cache sets
        sizes = [n + 2 * h for n, h in outer]
        if sizes:
            sizes[-1] += ROWS_AT_ONCE - 1
        self.strides = row_major([*sizes, pitch])
        self.origin = lines(halo) + self.offset([*program.halo[:-1], 0])
        volume = math.prod(sizes) * pitch + 2 * lines(halo + 1)
        self.volume = volume + line * (volume // line % 2 == 0)

    def offset(self, shift: Sequence[int]) -> int:
        return sum(k * stride for k, stride in zip(shift, self.strides, strict=False))


def generate(program: Program, itemsize: int, interleaved: Mapping[str, int]) -> str:
    """`interleaved` gives the field count of each array whose fields lie on the last axis."""
    return _Writer(program, itemsize, interleaved).source()


def _literal(x: float) -> str:
    return repr(x).replace("inf", "__builtin_inf()").replace("nan", '__builtin_nan("")')


def _braces(header: str, lines: Sequence[str]) -> str:
    return "\n".join([header + " {", indent("\n".join(lines), "  "), "}"])


class _Writer:
    def __init__(self, program: Program, itemsize: int, interleaved: Mapping[str, int]) -> None:
        self.program, self.itemsize, self.interleaved = program, itemsize, interleaved
        self.ndim = len(program.shape)
        self.layout = Layout(program, itemsize)
        self.uniforms = {u: i for i, u in enumerate(uniform_inputs(program.setup + program.body))}
        self.functions: dict[str, str] = {}  # body -> name

    def source(self) -> str:
        program = self.program
        real, libm, suffix = TYPES[self.itemsize]
        setup, body = self.block(program.setup), self.block(program.body)
        used = {program.arrays.index(p.name) for p in places(program.setup) if isinstance(p, Array)}
        varies = " || ".join(f"w.arrays[{i}].batch || w.arrays[{i}].time" for i in sorted(used))
        return "\n".join(
            [
                f"typedef {real} T;",
                f"#define LIBM(name) {libm}",
                f"#define AVX512(name) __builtin_ia32_##name##{suffix}512_mask",
                f"#define AVX(name) __builtin_ia32_##name##p{suffix}256",
                f"constexpr int NDIM = {self.ndim}, ARRAYS = {len(program.arrays) + 1};",
                f"constexpr int UNIFORMS = {len(self.uniforms)}, TOTALS = {program.totals};",
                f"constexpr bool MAXIMA = {int(program.reduction == 'max')};",
                Path(__file__).with_name("runtime.h").read_text(),
                *(
                    _braces(f"__attribute__((noinline)) static void {name}(Worker& w)", [text])
                    for text, name in self.functions.items()
                ),
                _braces(
                    "static void set_uniforms(Worker& w, const double* numbers)", self.prologue()
                ),
                _braces(
                    "static bool setup_varies(const Worker& w)", [f"return {varies or 'false'};"]
                ),
                _braces("static void setup(Worker& w)", setup),
                _braces("static void body(Worker& w)", [_COUNTERS, *body]),
            ]
        )

    def prologue(self) -> list[str]:
        def leaf(node: Node) -> str | None:
            if node.op == "number":
                return f"numbers[{self.program.numbers.index(node.data)} /* {node.data} */]"
            if node.op == "scalar":
                array = f"w.arrays[{self.program.arrays.index(node.data.name)}]"
                return f"double({array}.data[{node.data.field} * {array}.field])"
            return _literal(node.data) if node.op == "const" else None

        printer = Printer(SPELLINGS, ASSIGNMENT, leaf)
        results = [f"w.uniforms[{i}] = {printer(node)};" for node, i in self.uniforms.items()]
        return printer.lines + results

    def block(self, statements: Sequence[Statement]) -> list[str]:
        lines = []
        for statement in statements:
            match statement:
                case Loop(v, count, body, reverse):
                    bounds = (
                        f"{v} = {count}; {v}-- > 0;"
                        if reverse
                        else f"{v} = 0; {v} < {count}; ++{v}"
                    )
                    lines.append(_braces(f"for ({bounds})", self.block(body)))
                case When(condition, body, otherwise):
                    lines.append(_braces(f"if ({condition})", self.block(body)))
                    lines.append(_braces("else", self.block(otherwise)))
                case _:
                    lines.append(self.function(statement))
        return lines

    def function(self, statement: Sweep | Fill | Fold) -> str:
        touched = places([statement])
        self.slots = list(
            dict.fromkeys(self.program.position(p)[0] for p in touched if isinstance(p, Buffer))
        )
        self.rows = list(dict.fromkeys(self.row(p) for p in touched if isinstance(p, Array)))
        origin, volume = self.layout.origin, self.layout.volume
        lines = [_COUNTERS]
        for i, slot in enumerate(self.slots):
            lines.append(f"T* const slot{i} = w.scratch + {origin} + ({slot}) * {volume}L;")
        lines += self.sweep(statement) if isinstance(statement, Sweep) else self.ghosts(statement)
        name = f"{type(statement).__name__.lower()}{len(self.functions)}"
        return self.functions.setdefault("\n".join(lines), name) + "(w);"

    @staticmethod
    def row(array: Array) -> tuple[str, str]:
        return array.name, array.frame

    def address(self, place: Place, shift: Sequence[int]) -> str:
        if isinstance(place, Buffer):
            slot, index = self.program.position(place)
            offset = index * self.layout.volume + self.layout.offset(shift)
            return f"slot{self.slots.index(slot)} + cell + {offset}"
        i = self.rows.index(self.row(place))
        field = 0 if place.name in self.interleaved else place.field
        return f"row{i} + {field} * a{i}.field + {sum(shift)} * a{i}.cell[{max(self.ndim - 2, 0)}]"

    def uniform(self, node: Node) -> str:
        return f"T({_literal(node.data)})" if node.op == "const" else f"u{self.uniforms[node]}"

    def load_uniforms(self, roots: Sequence[Node]) -> list[str]:
        used = (self.uniforms[node] for node in walk(roots) if node in self.uniforms)
        return [f"const T u{i} = w.uniforms[{i}];" for i in used]

    def nest(self, ranges: Sequence[tuple[int, int, str]], lines: list[str]) -> list[str]:
        """Loops over (start, stop, step) by axis, the first that repeats being split by thread."""
        split = next((a for a, (start, stop, _) in enumerate(ranges) if stop - start > 1), 0)
        cell = " + ".join(f"{v} * {s}" for v, s in zip(INDICES, self.layout.strides, strict=False))
        lines = [f"const long cell = {cell};", *lines]
        for axis, (start, stop, step) in reversed(list(enumerate(ranges))):
            v, first, last = INDICES[axis], str(start), str(stop)
            if axis == split:
                count = f"({stop - start} + {step} - 1) / {step}"
                first, last = (f"{start} + w.{end}({count}) * {step}" for end in ("begin", "end"))
            header = f"for (long {v} = {first}, end = {last}; {v} < end; {v} += {step})"
            lines = ["#pragma GCC unroll 1", _braces(header, lines)]
        return lines

    def sweep(self, sweep: Sweep) -> list[str]:
        ndim, nodes = self.ndim, walk(sweep.values)
        across = any(n.op == "stencil" and n.data[0] == ndim - 2 for n in nodes)
        rows = ROWS_AT_ONCE if across else 1
        steps = ["1", "1", str(rows), "W"][-ndim:]
        ranges = [
            (-m, n + m, step)
            for n, m, step in zip(self.program.shape, sweep.margin, steps, strict=True)
        ]
        (start, stop, _), column = ranges[-1], INDICES[ndim - 1]
        inner = [f"const int lanes0 = {stop - start} % W ? clamp_lanes({stop} - {column}) : W;"]
        for r in range(1, rows):  # rows past the end are computed into spare scratch
            start, stop, _ = ranges[-2]
            fits = f"{INDICES[ndim - 2]} + {r} < {stop}" if (stop - start) % rows else "true"
            inner.append(f"const int lanes{r} = {fits} ? lanes0 : 0;")
        outer = self.load_uniforms(sweep.values)
        for i, (name, frame) in enumerate(self.rows):
            outer.append(
                f"const Array a{i} = w.arrays[{self.program.arrays.index(name)}];  // {name}"
            )
            terms = [f"{INDICES[axis]} * a{i}.cell[{axis}]" for axis in range(ndim - 1)]
            terms += [f"({frame}) * a{i}.time", f"{column} * {self.interleaved.get(name, 1)}"]
            inner.append(f"T* const row{i} = a{i}.data + {' + '.join(terms)};")
        inner += self.cells(sweep, rows)
        flush = [f"total{i}.flush(w.totals[{i}]);" for i in sweep.totals]
        if flush:
            outer += ["long taken = 0;", *(f"Total total{i};" for i in sweep.totals)]
            inner.append(_braces("if (!MAXIMA && ++taken % FLUSH_EVERY == 0)", flush))
        return [*outer, *self.nest(ranges, inner), *flush, "w.wait();"]

    def cells(self, sweep: Sweep, rows: int) -> list[str]:
        def leaf(node: Node) -> str | None:
            if node in self.uniforms or node.op == "const":
                return f"splat({self.uniform(node)})"
            if node.op != "read":
                return None
            place, shift = node.data
            address = self.address(place, shift)
            if isinstance(place, Buffer):
                return f"load({address})"
            if fields := self.interleaved.get(place.name):
                return f"load_field<{fields}>({address}, {place.field}, lanes{sum(shift)})"
            return f"load({address}, lanes{sum(shift)})"

        printer = Printer(SPELLINGS, ASSIGNMENT, leaf)
        for r in range(rows):
            shift = (0, r, 0)[-self.ndim :]
            values = [printer(value) for value in expand(sweep.values, shift)]
            stored = dict(zip(sweep.stores, values, strict=False))
            for place, value in stored.items():
                address = self.address(place, shift)
                if isinstance(place, Buffer):
                    printer.lines.append(f"store({address}, {value});  // {place.name}")
                elif not (fields := self.interleaved.get(place.name)):
                    printer.lines.append(f"store({address}, {value}, lanes{r});")
                elif place.field == 0:
                    together = ", ".join(stored[place._replace(field=f)] for f in range(fields))
                    printer.lines.append(f"store_fields({address}, {{{together}}}, lanes{r});")
            for i, value in zip(sweep.totals, values[len(stored) :], strict=True):
                printer.lines.append(f"total{i}.take({value}, lanes{r});")
        return printer.lines

    def ghosts(self, statement: Fill | Fold) -> list[str]:
        """A pass for each axis: whole vectors across the last axis, single cells along it."""
        shape, widths = self.program.shape, statement.widths
        lines = self.load_uniforms(statement.values) if isinstance(statement, Fill) else []
        axes = [axis for axis, width in enumerate(widths) if width]
        for axis in axes if isinstance(statement, Fill) else reversed(axes):
            ranges = [(-m, n + m, "1") for n, m in zip(shape[:axis], widths, strict=False)]
            ranges += [(0, 1, "1"), *((0, n, "1") for n in shape[axis + 1 :])]
            if axis < self.ndim - 1:
                ranges[-1] = (0, shape[-1], "W")
            lines += [*self.nest(ranges, self.ghost_pass(statement, axis)), "w.wait();"]
        return lines

    def ghost_pass(self, statement: Fill | Fold, axis: int) -> list[str]:
        vectors = axis < self.ndim - 1
        kind = "Unaligned" if vectors else "T"
        lines = []
        for buffer, sides in statement.buffers.items():
            cells = ghost_cells(sides[axis], self.program.shape[axis], statement.widths[axis])
            for *indices, side in cells:
                ghost, source = (
                    f"*({kind}*)({self.address(buffer, (0,) * axis + (i,))})" for i in indices
                )
                sign = "-" if side.sign < 0 else ""
                if isinstance(statement, Fold):
                    lines.append(f"{source} += {sign}{ghost};")
                elif side.sign == 0:
                    lines.append(f"{ghost} = {kind}{{}};")
                else:
                    offset = f" + {self.uniform(number(side.offset))}" if side.offset else ""
                    lines.append(f"{ghost} = {sign}{source}{offset};")
        return lines


_COUNTERS = "long &t = w.t, &n = w.n, frames = w.frames, substeps = w.substeps;"
