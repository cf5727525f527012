"""A statement as C++ loops over a range of rows, on explicit vectors along the last axis."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from rplpo_fast.backends.cpp.layout import Layout
from rplpo_fast.backends.cpp.shifts import worth_shuffling
from rplpo_fast.backends.cpp.syntax import ASSIGNMENT, SPELLINGS, braces, literal
from rplpo_fast.backends.cpp.uniforms import Uniforms
from rplpo_fast.stencil.differences import Margin
from rplpo_fast.stencil.edges import reflections
from rplpo_fast.stencil.expansion import expand
from rplpo_fast.stencil.graph import Node, walk
from rplpo_fast.stencil.printing import Printer, is_number, least_work_first
from rplpo_fast.stencil.program import (
    READS,
    Action,
    Buffer,
    Edge,
    Fill,
    Fold,
    Place,
    Statement,
    Sweep,
    Transform,
    places_in,
)

INDICES = "ijk"
Range = tuple[int, int, str]  # start, stop, step


class Context(NamedTuple):
    layout: Layout
    uniforms: Uniforms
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
    return len(later.axes) >= ndim and later.buffers.keys() <= sweep.stores.keys()


class PassWriter:
    def __init__(self, context: Context, first: Action, joined: Sequence[Any]) -> None:
        self.layout, self.uniforms, self.interleaved = context
        self.program, self.first, self.joined = self.layout.program, first, joined
        self.shape, self.last = self.program.shape, len(self.program.shape) - 1
        self.shuffled: set[Node] = set()  # reads of the sweep that is being printed
        self.once = self.uniforms.printer()  # its lines come before the loops
        self.names: dict[str, str] = {}

    def passes(self) -> list[Pass]:
        """Each must be done in a row's neighbourhood before the next begins there."""
        match first := self.first:
            case Transform():
                passes = self.transform(first)
            case Sweep():
                passes = [self.modes(first) if first.spectral else self.sweep(first)]
            case Edge():
                turned = 0 < first.axis == self.last
                passes = [self.columns(first) if turned else self.edge(first)]
            case _:
                passes = [self.edge(edge) for edge in reflections(first, self.shape, first.widths)]
        for statement in self.joined:
            ends = statement.widths[-1] if isinstance(statement, Fill) else 0
            edges = reflections(statement, self.shape, statement.widths)
            passes += [self.edge(edge, ends) for edge in edges if edge.axis < self.last]
        head = ["const auto [t, n, frames, substeps] = counters;", "const long start = w.start;"]
        return [p._replace(lines=[*head, *self.once.lines, *p.lines]) for p in passes]

    def name(self, kind: str, prefix: str, text: str) -> str:
        """A variable that holds `text` from before the loops on."""
        if text not in self.names:
            self.names[text] = f"{prefix}{len(self.names)}"
            self.once.lines.append(f"{kind} {self.names[text]} = {text};")
        return self.names[text]

    def start(self, buffer: Buffer) -> str:
        layout, (slot, index) = self.layout, self.program.position(buffer)
        first = f"w.scratch + {layout.first_field + layout.origin} + ({slot}) * {layout.volume}L"
        offset = index * layout.volume + (layout.spectrum.cells if buffer.part else 0)
        return f"{self.name('T* const', 'slot', first)} + {offset}"

    def address(self, place: Place, shift: Sequence[int] = (), dense: bool = True) -> str:
        if isinstance(place, Buffer):
            return f"{self.start(place)} + cell + {self.layout.offset(shift)}"
        array = self.name("const Array", "array", self.uniforms.array(place.name))
        steps = [f"{array}.cell[{axis}]" for axis in range(self.last + 1)]
        if dense:
            steps[-1] = str(self.interleaved.get(place.name, 1))
        cells = [f"({v} + {k})" for v, k in zip(INDICES, shift or (0, 0, 0), strict=False)]
        field = f"long({self.once(place.field)})" if isinstance(place.field, Node) else place.field
        terms = [f"{array}.data", f"({place.frame}) * {array}.time"]
        terms += [f"{cell} * {step}" for cell, step in zip(cells, steps, strict=False)]
        return " + ".join(
            terms + [f"{field} * {array}.field"] * (place.name not in self.interleaved)
        )

    def uniform(self, node: Node) -> str:
        if node.op == "const":
            return f"T({literal(node.data)})"
        return self.name("const T", "u", self.uniforms.value(node, self.once))

    def ranges(self, margin: Margin) -> list[Range]:
        steps = "1" * self.last + "W"
        return [
            (-lo, n + hi, step) for n, (lo, hi), step in zip(self.shape, margin, steps, strict=True)
        ]

    def nest(
        self, kind: str, ranges: Sequence[Range], inner: list[str], row_end: Sequence[str] = ()
    ) -> Pass:
        """Loops over the axes. The first that repeats runs from `begin` to `end`, never empty."""
        split = next((a for a, (start, stop, _) in enumerate(ranges) if stop - start > 1), 0)
        if row_end:
            split = min(split, self.last - 1)
        terms = [
            f"{v} * {s}" for v, s in zip(INDICES, self.layout.strides[-len(ranges) :], strict=False)
        ]
        wide = next((a for a, (*_, step) in enumerate(ranges) if step == "W"), len(ranges) - 1)
        (start, stop, _), column = ranges[wide], INDICES[wide]
        lanes = f"const int lanes = {stop - start} % W ? clamp_lanes({stop} - {column}) : W;"
        by_rows = wide == split < len(ranges) - 1  # which waves count singly
        lanes = f"const int lanes = clamp_lanes(end - {column});" if by_rows else lanes
        lines = [f"const long cell = {' + '.join(terms)};", lanes, *inner]
        for axis, (start, stop, step) in reversed(list(enumerate(ranges))):
            v, begin, end = INDICES[axis], str(start), str(stop)
            if axis == split and step == "W" and not by_rows:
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

    def reducing(
        self,
        work: Sweep | Edge,
        values: Sequence[str],
        kind: str,
        ranges: Sequence[Range],
        inner: list[str],
        row_end: Sequence[str] = (),
    ) -> Pass:
        """`nest`, also taking the last of `values` into the totals."""
        totals = list(
            zip((index for index, _ in work.totals), values[len(work.stores) :], strict=True)
        )
        vectors = any(step == "W" for *_, step in ranges)
        kinds = {i: "Sum" if i < self.program.sums else "Peak" for i, _ in totals}
        outer = [f"{kind} total{i};" for i, kind in kinds.items()]
        inner += [
            f"total{i}.take({x}, lanes);" if vectors else f"total{i}.take(splat({x}), 1);"
            for i, x in totals
        ]
        if flushes := [f"total{i}.flush();" for i, kind in kinds.items() if kind == "Sum"]:
            outer.append("long taken = 0;")
            inner.append(braces("if (__builtin_expect(++taken % FLUSH_EVERY == 0, 0))", flushes))
        loops = self.nest(kind, ranges, inner, row_end)
        finish = [f"total{i}.finish(w.totals[{i}]);" for i in kinds]
        return loops._replace(lines=[*outer, *loops.lines, *finish])

    def sweep(self, sweep: Sweep) -> Pass:
        roots, low = expand(sweep.values, len(self.shape)), sweep.margin[-1][0]
        self.shuffled = set() if low else worth_shuffling(roots)
        printer = Printer(SPELLINGS, ASSIGNMENT, self.vector_leaf)
        stored, lines = dict(zip(sweep.stores, roots, strict=False)), printer.lines
        # With a margin, running over the end of a row could reach the next row's ghost cells.
        # And the ghost cells of a buffer that will be folded hold sums.
        folded = {b for a in self.program.actions if isinstance(a, Fold) for b in a.buffers}

        def store(place: Place) -> None:
            address, value = self.address(place), printer(stored[place])
            lanes = ", lanes" if any(sweep.margin[-1]) or place in folded else ""
            if isinstance(place, Buffer):
                lines.append(f"store({address}, {value}{lanes});  // {place.name}")
            elif not (count := self.interleaved.get(place.name)):
                lines.append(f"store({address}, {value}, lanes);  // {place.name}")
            elif place.field == 0:
                fields = ", ".join(printer(stored[place._replace(field=f)]) for f in range(count))
                lines.append(f"store_fields({address}, {{{fields}}}, lanes);")

        # What the sweep does not read is stored at once, which frees its register.
        busy = {place.name for place in places_in(roots)}
        free: list[Place] = [p for p in stored if isinstance(p, Buffer) and p.name not in busy]
        for place in least_work_first({place: stored[place] for place in free}):
            store(place)
        values = list(map(printer, roots))
        for place in stored:
            if place not in free:
                store(place)
        self.shuffled = set()
        edges = (edge for s in self.joined for edge in reflections(s, self.shape, s.widths))
        row_end = [braces("", self.line_ends(edge)[0]) for edge in edges if edge.axis == self.last]
        return self.reducing(sweep, values, "SWEEP", self.ranges(sweep.margin), lines, row_end)

    def modes(self, sweep: Sweep) -> Pass:
        printer = Printer(SPELLINGS, ASSIGNMENT, self.vector_leaf)
        values = list(map(printer, sweep.values))
        stores = [
            f"store({self.address(p)}, {x});" for p, x in zip(sweep.stores, values, strict=False)
        ]
        cells = [(0, self.layout.spectrum.cells, "W")]
        return self.reducing(sweep, values, "ACROSS", cells, printer.lines + stores)

    def vector_leaf(self, node: Node) -> str | None:
        if is_number(node):
            return f"splat({self.uniform(node)})"
        if node.op == "index":
            return f"{'counting' if node.data == self.last else 'splat'}({INDICES[node.data]})"
        if node.op == "mode":
            row = node.data % (len(self.shape) + 1)
            return f"load(w.tables->modes + {row * self.layout.spectrum.cells} + cell)"
        if node.op not in READS:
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

    def scalar_leaf(self, node: Node) -> str | None:
        if is_number(node):
            return self.uniform(node)
        if node.op == "index":
            return f"T({INDICES[node.data]})"
        return f"*({self.address(*node.data, dense=False)})" if node.op == "read" else None  # type: ignore[misc]

    def edge(self, edge: Edge, ends: int = 0) -> Pass:
        """Whole vectors across rows, with `ends` ghost cells, or single cells along them."""
        ranges = self.ranges(edge.margin)
        ranges[edge.axis] = (0, 1, "1")
        if edge.axis == self.last:
            lines, values = self.line_ends(edge)
        else:
            ranges[-1] = (-ends, self.shape[-1] + ends, "W")
            printer = Printer(SPELLINGS, ASSIGNMENT, self.vector_leaf)
            lines, values = printer.lines, []
            for value in edge.values:
                values.append(printer(value))
            for target, text in zip(edge.stores, values, strict=False):
                lanes = ", lanes" if edge is self.first else ""  # it may follow the rows' fills
                lines.append(f"store({self.address(*target.data)}, {text}{lanes});")
        return self.reducing(edge, values, _kind(edge), ranges, lines)

    def columns(self, edge: Edge) -> Pass:
        """An edge along the last axis, with a row in each lane."""
        down, pitch, group = self.last - 1, self.layout.strides[-2], self.layout.group
        turned: dict[tuple[str, int], str] = {}

        def leaf(node: Node) -> str | None:
            if node.op == "index":
                return f"{'counting' if node.data == down else 'splat'}({INDICES[node.data]})"
            if node.op != "read":
                return self.vector_leaf(node)
            place, (*row, cell) = node.data[0], node.data[1] or (0,) * len(self.shape)
            if not isinstance(place, Buffer):  # a side's values lie next to each other
                return f"load({self.address(*node.data)}, lanes)"
            key = start, first = self.address(place, row), cell // group * group
            if key not in turned:
                name = turned[key] = f"columns{len(turned)}"
                printer.lines.append(f"V {name}[GROUP];")
                printer.lines.append(f"load_columns<{first}, {pitch}>({start}, {name});")
            return f"{turned[key]}[{cell - first}]"

        printer = Printer(SPELLINGS, ASSIGNMENT, leaf)
        values, lines = list(map(printer, edge.values)), printer.lines
        stored = dict(zip(edge.stores, values, strict=False))
        targets = sorted(stored, key=lambda node: (node.data[0].name, sum(node.data[1])))
        for run in _runs(targets, _follows, group):
            address, columns = self.address(*run[0].data), ", ".join(map(stored.__getitem__, run))
            if isinstance(run[0].data[0], Buffer):
                lines.append(f"store_columns<{pitch}>({address}, {{{columns}}}, lanes);")
            else:
                lines.append(f"store({address}, {columns}, lanes);")
        ranges = [*self.ranges(edge.margin)[:-1], (0, 1, "1")]
        ranges[down] = (*ranges[down][:2], "W")
        return self.reducing(edge, values, _kind(edge), ranges, lines)

    def line_ends(self, edge: Edge) -> tuple[list[str], list[str]]:
        """The lines of an edge along the last axis, and the variables of its values."""
        runs = _runs(  # of cells that are copies of as many in a row
            edge.stores, lambda a, b: _follows(a, b) and _follows(edge.stores[a], edge.stores[b])
        )
        printer, stores = Printer(SPELLINGS, ASSIGNMENT, self.scalar_leaf), []
        for first, *rest in runs:
            address, value = self.address(*first.data, dense=False), edge.stores[first]  # type: ignore[misc]
            if rest:
                size = f"{1 + len(rest)} * sizeof(T)"
                stores.append(f"__builtin_memcpy({address}, {self.address(*value.data)}, {size});")
            else:
                stores.append(f"*({address}) = {printer(value)};")
        values = [""] * len(edge.stores) + [printer(value) for _, value in edge.totals]
        return printer.lines + stores, values

    def transform(self, statement: Transform) -> list[Pass]:
        """Between walls, by way of a copy that is reflected to the whole period."""
        layout, basis, field = self.layout, statement.basis, self.start(statement.field)
        whole = field if basis.period == self.shape else f"w.scratch + {layout.spectrum.workspace}"
        arrays = ", ".join([whole, *map(self.start, statement.spectrum.parts()), "w.scratch"])
        steps = layout.spectrum.inverse if statement.inverse else layout.spectrum.forward
        passes = [
            Pass([f"{step.function}({arrays}, begin, end);"], "ACROSS", "0", step.items)
            for step in steps
        ]
        if whole is field:
            return passes
        point = " + ".join(
            f"{v} * {s}" for v, s in zip(INDICES, layout.period_strides, strict=False)
        )
        if statement.inverse:
            copy = f"store({field} + cell, load({whole} + {point}));"
            return [*passes, self.nest("ACROSS", self.ranges(((0, 0),) * len(self.shape)), [copy])]
        cells, signs = [], []
        for axis, (v, length) in enumerate(zip(INDICES, basis.period, strict=False)):
            start = f"w.tables->reflections + {layout.reflections[1][axis, basis.signs[axis]]}"
            table = self.name("const int* const", "table", start)
            cells.append(f"{table}[{v}] * {layout.strides[axis]}L")
            signs.append(f"{table}[{length} + {v}]")
        copy = f"({whole})[{point}] = {' * '.join(signs)} * ({field})[{' + '.join(cells)}];"
        return [self.nest("ACROSS", [(0, length, "1") for length in basis.period], [copy]), *passes]


def _kind(edge: Edge) -> str:
    """An edge that reads other rows than its own must wait for them, as a sweep does."""
    reads = (node.data for node in walk(edge.values) if node.op == "read")
    reaches = any(isinstance(place, Buffer) and any(offset[:1]) for place, offset in reads)
    return "ACROSS" if not edge.axis else "SWEEP" if reaches else "WITHIN"


def _runs(
    nodes: Iterable[Node], follows: Callable[[Node, Node], bool], longest: float = math.inf
) -> list[list[Node]]:
    runs: list[list[Node]] = []
    for node in nodes:
        if runs and len(runs[-1]) < longest and follows(node, runs[-1][-1]):
            runs[-1].append(node)
        else:
            runs.append([node])
    return runs


def _follows(node: Node, before: Node) -> bool:
    """Whether both read one buffer, in neighbouring cells of a row."""
    if not (node.op == before.op == "read" and isinstance(node.data[0], Buffer)):
        return False
    return node.data[0] == before.data[0] and sum(node.data[1]) == sum(before.data[1]) + 1
