"""Printing what the threads of one tile do in a pass. Both forms of kernel share this text."""

import math
from collections.abc import Sequence

from rplpo_fast.backends.launch import row_major
from rplpo_fast.backends.triton.passes import Form, Layout, Pass
from rplpo_fast.backends.triton.tiling import INDICES, Tiling
from rplpo_fast.stencil.expansion import Shift
from rplpo_fast.stencil.graph import Node, walk
from rplpo_fast.stencil.printing import Printer, is_number, spellings
from rplpo_fast.stencil.program import READS, Array, Buffer, Place, Program

# Triton's own exp, and its float32 division and square root, are approximate.
SPELLINGS = {64: spellings("triton", "libdevice.{}")}
SPELLINGS[32] = SPELLINGS[64] | {"div": "tl.div_rn({0}, {1})", "sqrt": "tl.sqrt_rn({0})"}
ASSIGNMENT = "{} = {}"
KNOT = """@triton.jit
def knot(values, stride, count, time):
    low = tl.full((), 0, tl.int64)
    high = count.to(tl.int64) - 1
    while high - low > 1:
        middle = (low + high) // 2
        passed = tl.load(values + middle * stride) <= time
        low = tl.where(passed, middle, low)
        high = tl.where(passed, high, middle)
    return low.to(tl.float64)"""

Uniforms = dict[tuple[Node, int], str]  # (value, bits) -> the argument that brings it


def uniform_name(uniforms: Uniforms, node: Node, bits: int) -> str:
    return uniforms.setdefault((node, bits), f"u{len(uniforms)}")


def stride_names(array: str, ndim: int) -> list[str]:
    return [f"{array}_{axis}" for axis in ("batch", "time", "field", *INDICES[:ndim])]


def _is_known_to_host(node: Node) -> bool:
    """As an argument it costs a kernel no registers, and no float64 arithmetic, which is slow."""
    return is_number(node) and all(x.op not in ("scalar", "knot", "counter") for x in walk([node]))


def _wide(index: int | str) -> str:
    """An index that cannot overflow when a stride multiplies it."""
    return f"tl.full((), {index}, tl.int64)"


class CellWriter:
    """`once` holds for all the tiles of sample `sample`, which has place `local` in the scratch.

    `each` is for tile `tile`.
    """

    def __init__(
        self, program: Program, form: Form, layout: Layout, uniforms: Uniforms, tiling: Tiling
    ) -> None:
        self.program, self.form, self.layout, self.uniforms = program, form, layout, uniforms
        self.tiling = tiling
        self.placed = False  # whether `i` counts from the top of a strip
        self.stored: dict[Node, int] = {}  # where the thread stores -> for which row of its stack
        self.per_sample = Printer(SPELLINGS[64], ASSIGNMENT, self._sample_leaf, prefix="s")
        self.per_cell = Printer(SPELLINGS[form.bits], ASSIGNMENT, self._cell_leaf)
        self.once, self.each = self.per_sample.lines, self.per_cell.lines
        self.each += tiling.lines()
        self.names: dict[str, str] = {}

    def write(self, work: Pass) -> list[tuple[int, str]]:
        """Add the code of `work`, and return what each of its cells adds to which total."""
        self.placed = bool(self.layout.window) and work.axis != 0
        rows = [work.below(row) for row in range(self.tiling.rows)]
        self.stored = {target: row for row, part in enumerate(rows) for target in part.stores}
        values = {value: self.per_cell(value) for part in rows for value in part.values}
        totals = []
        for row, part in enumerate(rows):
            for target, value in part.stores.items():
                place = target.data[0]
                mask = self._mask(row, result=isinstance(place, Array))
                text = ", ".join([self._address(*target.data), values[value], *mask])
                self.each.append(f"tl.store({text})  # {place.name}")
            for i, value in part.totals:
                mask, text = self._mask(row, result=True), values[value]
                totals.append((i, f"tl.where({mask[0]}, {text}, 0)" if mask else text))
        return totals

    def _mask(self, row: int, result: bool = False) -> list[str]:
        """A row's mask, if it needs one. A strip gives results for its rows from low to high."""
        conditions = self.tiling.conditions(row)
        if result and self.placed:
            conditions += [f"(i + {row} >= low)", f"(i + {row} < high)"]
        return [self._name(self.each, "live", " & ".join(conditions))] if conditions else []

    def _index(self, axis: int, k: int) -> str:
        """Where in the whole grid the cell `k` further along an axis lies."""
        text, size = INDICES[axis], self.layout.size
        if self.placed and axis == 0:
            down = k if self.tiling.rows > 1 else 0  # any other offset is into a side's padding
            text, k = self._name(self.each, "row", f"top + i + {down}"), k - down
            if self.layout.wraps[0]:
                wrapped = f"tl.where({text} < {size}, {text}, {text} - {size})"
                text = self._name(self.each, "row", wrapped)
        return f"({text} + {k})" if k else text

    def _cell_leaf(self, node: Node) -> str | None:
        real = f"tl.float{self.form.bits}"
        if node.op in READS:
            mask = self._mask(self.stored[node]) if node in self.stored else []  # or it would race
            return f"tl.load({', '.join([self._address(*node.data), *mask])})"
        if node.op == "index":
            return f"{self._index(*node.data)}.to({real})"
        if node.op == "mode":
            return self._mode(node.data[0], node.data[1], real)
        if _is_known_to_host(node):
            return self._number(node, self.form.bits)
        return f"{self.per_sample(node)}.to({real})" if is_number(node) else None

    def _mode(self, axis: int, k: int, real: str) -> str:
        """The last axis holds half the modes, so most stand for their opposites too."""
        assert self.program.basis
        period, v = self.program.basis.period[axis], self._index(axis % len(self.layout.shape), k)
        if axis >= 0:
            return f"tl.where(2 * {v} <= {period}, {v}, {v} - {period}).to({real})"
        share = f"tl.full((), {1 / self.program.basis.copies}, {real})"
        return f"tl.where(2 * {v} % {period} == 0, 1, 2).to({real}) * {share}"

    def _sample_leaf(self, node: Node) -> str | None:
        if node.op == "scalar":
            return f"tl.load({self._start(node.data)}).to(tl.float64)"
        if node.op == "counter":
            return f"({_wide(0)} + {node.data.replace('start', 'sample % times')}).to(tl.float64)"
        if node.op == "knot":
            rest = ", ".join(map(self.per_sample, node.args))
            return f"knot({self._start(node.data)}, {stride_names(node.data.name, 0)[2]}, {rest})"
        return self._number(node, 64) if _is_known_to_host(node) else None

    def _number(self, node: Node, bits: int) -> str:
        """Without `tl.full`, Triton would round a Python float to float32."""
        if node.op != "const":
            text = uniform_name(self.uniforms, node, bits)
        else:
            text = repr(node.data) if math.isfinite(node.data) else f'float("{node.data}")'
        return f"tl.full((), {text}, tl.float{bits})"

    def _name(self, lines: list[str], prefix: str, text: str) -> str:
        """A variable that holds `text`, assigned in `lines` if there is none yet."""
        if text not in self.names:
            self.names[text] = f"{prefix}{len(self.names)}"
            lines.append(f"{self.names[text]} = {text}")
        return self.names[text]

    def _address(self, place: Place, shift: Shift) -> str:
        if isinstance(place, Buffer):
            return self._in_scratch(place, shift)
        shape = self.program.shape
        if place.name not in self.form.dense:
            start, strides = self._start(place), stride_names(place.name, len(shape))[3:]
            cells = [self._index(*step) for step in enumerate(shift or (0,) * len(shape))]
            terms = (f"{i}.to(tl.int64) * {step}" for i, step in zip(cells, strides, strict=True))
            return f"{start} + {self._name(self.each, 'at', ' + '.join(terms))}"
        offset = 0
        if isinstance(field := place.field, int):
            place, offset = place._replace(field=0), field * math.prod(shape)
        if not self.placed:
            return self._in_order(self._start(place), row_major(shape), INDICES, shift, offset)
        down, *others = shift or (0,) * len(shape)
        indices = self._index(0, down), *INDICES[1:]
        return self._in_order(self._start(place), row_major(shape), indices, (0, *others), offset)

    def _start(self, array: Array) -> str:
        batch, time, field = stride_names(array.name, 0)
        sample = f"(sample // times).to(tl.int64) * {batch}"
        frame = f"(sample % times + {array.frame}).to(tl.int64) * {time}"
        start = self._name(self.once, "frame", f"{array.name} + {sample} + {frame}")
        if isinstance(array.field, Node):
            return self._name(
                self.once,
                "field",
                f"{start} + {self.per_sample(array.field)}.to(tl.int64) * {field}",
            )
        return (
            self._name(self.once, "field", f"{start} + {_wide(array.field)} * {field}")
            if array.field
            else start
        )

    def _in_scratch(self, buffer: Buffer, shift: Shift) -> str:
        layout, (slot, index) = self.layout, self.program.position(buffer)
        apart = "fixed_each" if buffer.name in layout.fixed and not self.form.small else "each"
        text = f"scratch + local * {apart} + ({slot}) * {_wide(layout.volume)}"
        strides, offset = layout.strides, layout.origin
        if buffer.part is not None:
            strides, offset = row_major((*layout.modes, 2))[:-1], buffer.part
        start = self._name(self.once, "slot", text)
        return self._in_order(start, strides, INDICES, shift, offset + index * layout.volume)

    def _in_order(
        self, start: str, strides: Sequence[int], indices: Sequence[str], shift: Shift, offset: int
    ) -> str:
        """Only wrapping costs arithmetic. The rest is a constant, which the load itself adds."""
        terms = [f"{i} * {stride}" for i, stride in zip(indices, strides, strict=False)]
        cell = [self._name(self.each, "cell", " + ".join(terms))]
        for axis, (k, stride) in enumerate(zip(shift, strides, strict=False)):
            if self.layout.wraps[axis] and not 0 <= k < (1 if axis else self.tiling.rows):
                cell.append(self._step(axis, k, stride))
            else:
                offset += k * stride
        pointer = self._name(self.each, "p", f"{start} + ({' + '.join(cell)})")
        return f"{pointer} + {offset if offset < 2**31 else _wide(offset)}"

    def _step(self, axis: int, k: int, stride: int) -> str:
        """How far away in memory the cell `k` further along a periodic axis is."""
        size = self.layout.shape[axis]
        k %= size
        text = f"tl.where({INDICES[axis]} < {size - k}, {k * stride}, {(k - size) * stride})"
        return self._name(self.each, "step", text)
