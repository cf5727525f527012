"""A statement as C++ loops over a range of rows, on explicit vectors along the last axis."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from rplpo_fast.backends.cpp.layout import Layout
from rplpo_fast.backends.cpp.shifts import worth_shuffling
from rplpo_fast.backends.cpp.syntax import ASSIGNMENT, SPELLINGS, braces, literal
from rplpo_fast.stencil.ghosts import ghost_cells
from rplpo_fast.stencil.graph import Node, number, walk
from rplpo_fast.stencil.lowering import expand
from rplpo_fast.stencil.printing import Printer
from rplpo_fast.stencil.program import (
    Array,
    Buffer,
    Fill,
    Fold,
    Place,
    Program,
    Statement,
    Sweep,
    Transform,
    places,
)

INDICES = "ijk"
Range = tuple[int, int, str]  # start, stop, step


class Context(NamedTuple):
    program: Program
    layout: Layout
    uniforms: dict[Node, int]
    interleaved: Mapping[str, int]


class Pass(NamedTuple):
    """The body of a function of `begin` and `end`, and the rest of a `Pass` in schedule.h."""

    lines: list[str]
    kind: str
    first: str
    last: str


def can_join(group: Sequence[Statement], later: Statement, ndim: int) -> bool:
    """Whether `later` can fill or fold the ends of each row as the sweep `group[0]` finishes it.

    The row is then in the nearest cache, and the copies hide behind the arithmetic.
    """
    sweep = group[0]
    if ndim == 1 or not isinstance(sweep, Sweep) or not isinstance(later, Fill | Fold):
        return False
    if isinstance(later, Fill):
        copies = any(side.sign for sides in later.buffers.values() for side in sides[-1])
        rows_unfinished = any(isinstance(s, Fold) and any(s.widths[:-1]) for s in group)
        # Doing the last axis first changes a corner if ghost cells have offsets.
        if later.values or (copies and rows_unfinished):
            return False
    return later.buffers.keys() <= sweep.stores.keys()


class PassWriter:
    def __init__(
        self, context: Context, first: Sweep | Fill | Fold | Transform, joined: Sequence[Any]
    ) -> None:
        self.program, self.layout, self.uniforms, self.interleaved = context
        self.first, self.joined = first, joined
        self.shuffled: set[Node] = set()  # reads of the sweep that is being printed
        self.shape, self.last = self.program.shape, len(self.program.shape) - 1
        touched = places([first])
        slots = (self.program.position(p)[0] for p in touched if isinstance(p, Buffer))
        self.slots = list(dict.fromkeys(slots))
        self.rows = list(dict.fromkeys((p.name, p.frame) for p in touched if isinstance(p, Array)))

    def passes(self) -> list[Pass]:
        """Each must be done in a row's neighbourhood before the next begins there."""
        first, lines = self.first, ["const auto [t, n, frames, substeps] = counters;"]
        for i, slot in enumerate(self.slots):
            start = f"{self.layout.origin} + ({slot}) * {self.layout.volume}L"
            lines.append(f"T* const slot{i} = w.scratch + {start};")
        used = walk(first.values) if isinstance(first, Sweep | Fill) else []
        for i in (self.uniforms[node] for node in used if node in self.uniforms):
            lines.append(f"const T u{i} = w.uniforms[{i}];")
        if isinstance(first, Transform):
            passes = self.transform(first)
        else:
            passes = [self.sweep(first)] if isinstance(first, Sweep) else self.ghosts(first, False)
        for statement in self.joined:
            passes += self.ghosts(statement, rows_done=True)
        return [p._replace(lines=lines + p.lines) for p in passes]

    def address(self, place: Place, shift: Sequence[int] = ()) -> str:
        if isinstance(place, Buffer):
            slot, index = self.program.position(place)
            offset = index * self.layout.volume + self.layout.offset(shift)
            return f"slot{self.slots.index(slot)} + cell + {offset}"
        i = self.rows.index((place.name, place.frame))
        return (
            f"row{i}" if place.name in self.interleaved else f"row{i} + {place.field} * a{i}.field"
        )

    def uniform(self, node: Node) -> str:
        return f"T({literal(node.data)})" if node.op == "const" else f"u{self.uniforms[node]}"

    def nest(
        self, kind: str, ranges: Sequence[Range], inner: list[str], row_end: Sequence[str] = ()
    ) -> Pass:
        """Loops over the axes. The first that repeats runs from `begin` to `end`, never empty."""
        split = next((a for a, (start, stop, _) in enumerate(ranges) if stop - start > 1), 0)
        if row_end:
            split = min(split, self.last - 1)
        terms = [f"{v} * {s}" for v, s in zip(INDICES, self.layout.strides, strict=False)]
        lines = [f"const long cell = {' + '.join(terms)};", *inner]
        for axis, (start, stop, step) in reversed(list(enumerate(ranges))):
            v, begin, end = INDICES[axis], str(start), str(stop)
            if axis == split and step == "W":
                first, last = "0", f"({stop - start} + W - 1) / W"
                begin, end = f"{start} + begin * W", f"{start} + end * W"
            elif axis == split:
                first, last = begin, end
                begin, end = ("begin", "end") if stop - start > 1 else (first, last)
            header = f"for (long {v} = {begin}; {v} < {end}; {v} += {step})"
            lines = ["#pragma GCC unroll 1", braces(header, lines)]
            if axis == self.last and row_end:
                lines += [f"const long cell = {' + '.join(terms[:-1])};", *row_end]
        return Pass(lines, kind, first, last)

    def sweep(self, sweep: Sweep) -> Pass:
        ranges = [(-m, n + m, "1") for n, m in zip(self.shape, sweep.margin, strict=True)]
        (start, stop, _), column = ranges[-1], INDICES[self.last]
        ranges[-1] = (start, stop, "W")
        outer = []
        inner = [f"const int lanes = {stop - start} % W ? clamp_lanes({stop} - {column}) : W;"]
        for i, (name, frame) in enumerate(self.rows):
            outer.append(
                f"const Array a{i} = w.arrays[{self.program.arrays.index(name)}];  // {name}"
            )
            terms = [f"{INDICES[axis]} * a{i}.cell[{axis}]" for axis in range(self.last)]
            terms += [f"({frame}) * a{i}.time", f"{column} * {self.interleaved.get(name, 1)}"]
            inner.append(f"T* const row{i} = a{i}.data + {' + '.join(terms)};")
        inner += self.cells(sweep)
        if sweep.totals:
            outer += ["long taken = 0;", *(f"Total total{i};" for i in sweep.totals)]
            due = "if (__builtin_expect(!MAXIMA && ++taken % FLUSH_EVERY == 0, 0))"
            inner.append(braces(due, [f"total{i}.flush();" for i in sweep.totals]))
        finish = [f"total{i}.finish(w.totals[{i}]);" for i in sweep.totals]
        row_end = [line for other in self.joined for line in self.ghost_cells(other, self.last)]
        loops = self.nest("SWEEP", ranges, inner, row_end)
        return loops._replace(lines=[*outer, *loops.lines, *finish])

    def cells(self, sweep: Sweep) -> list[str]:
        printer = Printer(SPELLINGS, ASSIGNMENT, self.leaf)
        roots = expand(sweep.values, (0,) * len(self.shape))
        self.shuffled = set() if sweep.margin[-1] else worth_shuffling(roots)
        values = [printer(value) for value in roots]
        stored, lines = dict(zip(sweep.stores, values, strict=False)), printer.lines
        # With a margin, running over the end of a row could reach the next row's ghost cells.
        lanes = ", lanes" if sweep.margin[-1] else ""
        for place, value in stored.items():
            address = self.address(place)
            if isinstance(place, Buffer):
                lines.append(f"store({address}, {value}{lanes});  // {place.name}")
            elif not (count := self.interleaved.get(place.name)):
                lines.append(f"store({address}, {value}, lanes);")
            elif place.field == 0:
                fields = ", ".join(stored[place._replace(field=f)] for f in range(count))
                lines.append(f"store_fields({address}, {{{fields}}}, lanes);")
        for i, value in zip(sweep.totals, values[len(stored) :], strict=True):
            lines.append(f"total{i}.take({value}, lanes);")
        return lines

    def leaf(self, node: Node) -> str | None:
        if node in self.uniforms or node.op == "const":
            return f"splat({self.uniform(node)})"
        if node.op != "read":
            return None
        place, address = node.data[0], self.address(*node.data)
        if node in self.shuffled:
            *row, cells = node.data[1]
            return f"load_shifted<{cells}>({self.address(place, row)})"
        if isinstance(place, Buffer):
            return f"load({address})"
        if count := self.interleaved.get(place.name):
            return f"load_field<{count}>({address}, {place.field}, lanes)"
        return f"load({address}, lanes)"

    def transform(self, statement: Transform) -> list[Pass]:
        """A matrix product for each axis, on each plane of rows and columns in turn."""
        passes, strides, width = [], self.layout.strides, self.shape[-1]
        for axis, n in enumerate(self.shape):
            source, target = map(self.address, statement.buffers[:: -1 if axis % 2 else 1])
            down = min(axis, self.last - 1)  # the axis that numbers a plane's rows; -1 in 1-D
            rows, step = self.shape[down] if self.last else 1, strides[down]
            matrix, pitch = f"hartley<{n}>.matrix", f"Hartley<{n}>::PITCH"
            operands = f"{pitch}, {step}, {step}>({matrix}, {source}"
            if axis == self.last:
                operands = f"{step}, {pitch}, {step}>({source}, {matrix}"
            planes, gap = (self.shape[1 - down], strides[1 - down]) if self.last == 2 else (1, 1)
            header = f"for (long cell = 0; cell < {planes * gap}; cell += {gap})"
            product = f"multiply<{rows}, {n}, {width}, {operands}, {target}, begin, end);"
            passes.append(Pass([braces(header, [product])], "ACROSS", "0", str(rows)))
        return passes

    def ghosts(self, statement: Fill | Fold, rows_done: bool) -> list[Pass]:
        """A loop nest for each axis: whole vectors across rows, single cells at their ends."""
        filling, widths, passes = isinstance(statement, Fill), statement.widths, []
        axes = [axis for axis in range(self.last + 1 - rows_done) if widths[axis]]
        for axis in axes if filling else axes[::-1]:
            ranges = [(-m, n + m, "1") for n, m in zip(self.shape[:axis], widths, strict=False)]
            ranges += [(0, 1, "1"), *((0, n, "1") for n in self.shape[axis + 1 :])]
            if axis < self.last:
                ends = widths[-1] if filling and rows_done else 0
                ranges[-1] = (-ends, self.shape[-1] + ends, "W")
            kind = "WITHIN" if axis else "ACROSS"
            passes.append(self.nest(kind, ranges, self.ghost_cells(statement, axis)))
        return passes

    def ghost_cells(self, statement: Fill | Fold, axis: int) -> list[str]:
        size, width = self.shape[axis], statement.widths[axis]
        kind, lines = "T" if axis == self.last else "Unaligned", []
        for buffer, sides in statement.buffers.items():
            cells = ghost_cells(sides[axis], size, width)
            runs = kind == "T" and sides[axis][0].kind == "wrap" and 0 < width <= size
            for *indices, side in cells[::width] if runs else cells:
                ghost, source = (self.address(buffer, (0,) * axis + (i,)) for i in indices)
                target, value = f"*({kind}*)({ghost})", f"*({kind}*)({source})"
                sign = "-" if side.sign < 0 else ""
                offset = (
                    f" + {self.uniform(number(side.offset))}"
                    if side.offset and isinstance(statement, Fill)
                    else ""
                )
                if isinstance(statement, Fold):
                    lines.append(f"{value} += {sign}{target};")
                elif runs:
                    lines.append(f"__builtin_memcpy({ghost}, {source}, {width} * sizeof(T));")
                else:
                    lines.append(
                        f"{target} = {sign + value + offset if side.sign else kind + '{}'};"
                    )
        return lines
