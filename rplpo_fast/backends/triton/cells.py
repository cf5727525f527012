"""Printing what the threads of one tile do in a pass. Both forms of kernel share this text."""

import math

from rplpo_fast.backends.launch import row_major
from rplpo_fast.backends.triton.passes import Layout, Pass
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
        self, program: Program, layout: Layout, bits: int, uniforms: Uniforms, tiling: Tiling
    ) -> None:
        self.program, self.layout, self.bits, self.uniforms = program, layout, bits, uniforms
        self.mask = ", mask=live" if tiling.inside else ""
        self.per_sample = Printer(SPELLINGS[64], ASSIGNMENT, self._sample_leaf, prefix="s")
        self.per_cell = Printer(SPELLINGS[bits], ASSIGNMENT, self._cell_leaf)
        self.once, self.each = self.per_sample.lines, self.per_cell.lines
        self.each += tiling.lines()
        self.names: dict[str, str] = {}

    def write(self, work: Pass) -> list[tuple[int, str]]:
        """Add the code of `work`, and return each of its totals with the variable that holds it."""
        values = [self.per_cell(value) for value in work.values]
        for target, value in zip(work.stores, values, strict=False):
            address = self._address(*target.data)
            self.each.append(f"tl.store({address}, {value}{self.mask})  # {target.data[0].name}")
        return list(zip((i for i, _ in work.totals), values[len(work.stores) :], strict=True))

    def _cell_leaf(self, node: Node) -> str | None:
        real = f"tl.float{self.bits}"
        if node.op in READS:
            return f"tl.load({self._address(*node.data)}{self.mask})"
        if node.op == "index":
            return f"({INDICES[node.data]}).to({real})"
        if node.op == "mode":
            return self._mode(node.data, real)
        if _is_known_to_host(node):
            return self._number(node, self.bits)
        return f"{self.per_sample(node)}.to({real})" if is_number(node) else None

    def _mode(self, axis: int, real: str) -> str:
        """The last axis holds half the modes, so most stand for their opposites too."""
        assert self.program.basis
        period, v = self.program.basis.period[axis], INDICES[axis % len(self.layout.shape)]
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
        strides = stride_names(place.name, len(self.layout.shape))[3:]
        cells = [
            f"({i} + {k})" if k else i for i, k in zip(INDICES, shift or (0, 0, 0), strict=False)
        ]
        terms = (f"{i}.to(tl.int64) * {stride}" for i, stride in zip(cells, strides, strict=False))
        return f"{self._start(place)} + {self._name(self.each, 'at', ' + '.join(terms))}"

    def _start(self, array: Array) -> str:
        batch, time, field = stride_names(array.name, 0)
        frame = (
            f"{array.name} + sample // times * {batch} + (sample % times + {array.frame}) * {time}"
        )
        start = self._name(self.once, "frame", frame)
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
        """Only wrapping costs arithmetic. The rest is a constant, which the load itself adds."""
        layout, (slot, index) = self.layout, self.program.position(buffer)
        start = f"scratch + local * each + ({slot}) * {_wide(layout.volume)}"
        strides, offset = layout.strides, layout.origin + layout.offset(layout.stored(shift))
        if buffer.part is not None:
            strides, offset = row_major((*layout.modes, 2))[:-1], buffer.part
        terms = [f"{i} * {stride}" for i, stride in zip(INDICES, strides, strict=False)]
        cell = [self._name(self.each, "cell", " + ".join(terms))]
        cell += [self._step(axis, k) for axis, k in enumerate(shift) if k and layout.wraps[axis]]
        pointer = f"{self._name(self.once, 'slot', start)} + ({' + '.join(cell)})"
        offset += index * layout.volume
        return (
            f"{self._name(self.each, 'p', pointer)} + {offset if offset < 2**31 else _wide(offset)}"
        )

    def _step(self, axis: int, k: int) -> str:
        """How far away in memory the cell `k` further along a periodic axis is."""
        size, stride = self.layout.shape[axis], self.layout.strides[axis]
        k %= size
        text = f"tl.where({INDICES[axis]} < {size - k}, {k * stride}, {(k - size) * stride})"
        return self._name(self.each, "step", text)
