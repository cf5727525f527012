"""Printing what the threads of one tile do in a pass. Both forms of kernel share this text."""

import math

from rplpo_fast.backends.triton.passes import Layout, Pass, Shift
from rplpo_fast.backends.triton.tiling import INDICES, Tiling
from rplpo_fast.backends.triton.uniforms import is_input, is_known_to_host
from rplpo_fast.stencil.graph import Node
from rplpo_fast.stencil.printing import INFIX, Printer
from rplpo_fast.stencil.program import Array, Buffer, Place, Program

# Triton's own exp, and its float32 division and square root, are approximate.
SPELLINGS = {
    64: INFIX
    | {op: f"libdevice.{op}({{0}})" for op in ("exp", "log", "sin", "cos", "tanh")}
    | {
        "not": "{0} == 0",
        "where": "tl.where({0}, {1}, {2})",
        "maximum": "tl.maximum({0}, {1}, tl.PropagateNan.ALL)",
        "minimum": "tl.minimum({0}, {1}, tl.PropagateNan.ALL)",
        "pow": "libdevice.pow({0}, {1})",
        "abs": "tl.abs({0})",
        "sqrt": "tl.sqrt({0})",
    }
}
SPELLINGS[32] = SPELLINGS[64] | {"div": "tl.div_rn({0}, {1})", "sqrt": "tl.sqrt_rn({0})"}
ASSIGNMENT = "{} = {}"

Uniforms = dict[tuple[Node, int], str]  # (value, bits) -> the argument that brings it


def uniform_name(uniforms: Uniforms, node: Node, bits: int) -> str:
    return uniforms.setdefault((node, bits), f"u{len(uniforms)}")


def stride_names(array: str, ndim: int) -> list[str]:
    return [f"{array}_{axis}" for axis in ("batch", "time", "field", *INDICES[:ndim])]


def _wide(index: int | str) -> str:
    """An index that cannot overflow when a stride multiplies it."""
    return f"tl.full((), {index}, tl.int64)"


class CellWriter:
    """`once` holds for all the tiles of sample `sample`, which has place `local` in the scratch.

    `each` is for tile `tile`, and leaves the values of the pass's totals in the variables `totals`.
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

    def write(self, work: Pass) -> dict[int, str]:
        """Add the code of `work`, and return the variable that holds each of its totals."""
        values = [self.per_cell(value) for value in work.values]
        for (place, shift), value in zip(work.stores, values, strict=False):
            address = self._address(place, shift)
            self.each.append(f"tl.store({address}, {value}{self.mask})  # {place.name}")
        return dict(zip(work.totals, values[len(work.stores) :], strict=True))

    def _cell_leaf(self, node: Node) -> str | None:
        if node.op == "read":
            return f"tl.load({self._address(*node.data)}{self.mask})"
        if is_known_to_host(node):
            return self._number(node, self.bits)
        return f"{self.per_sample(node)}.to(tl.float{self.bits})" if is_input(node) else None

    def _sample_leaf(self, node: Node) -> str | None:
        if node.op == "scalar":
            return f"tl.load({self._start(node.data)}).to(tl.float64)"
        return self._number(node, 64) if is_known_to_host(node) else None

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
        terms = (
            f"{i}.to(tl.int64) * {stride}" for i, stride in zip(INDICES, strides, strict=False)
        )
        return f"{self._start(place)} + {self._name(self.each, 'at', ' + '.join(terms))}"

    def _start(self, array: Array) -> str:
        batch, time, field = stride_names(array.name, 0)
        frame = (
            f"{array.name} + sample // times * {batch} + (sample % times + {array.frame}) * {time}"
        )
        start = self._name(self.once, "frame", frame)
        if array.field:
            start = self._name(self.once, "field", f"{start} + {_wide(array.field)} * {field}")
        return start

    def _in_scratch(self, buffer: Buffer, shift: Shift) -> str:
        """Only wrapping costs arithmetic. The rest is a constant, which the load itself adds."""
        layout, (slot, index) = self.layout, self.program.position(buffer)
        start = f"scratch + local * each + ({slot}) * {_wide(layout.volume)}"
        terms = [f"{i} * {stride}" for i, stride in zip(INDICES, layout.strides, strict=False)]
        cell = [self._name(self.each, "cell", " + ".join(terms))]
        cell += [self._step(axis, k) for axis, k in enumerate(shift) if k and layout.wraps[axis]]
        pointer = f"{self._name(self.once, 'slot', start)} + ({' + '.join(cell)})"
        offset = index * layout.volume + layout.origin + layout.offset(layout.stored(shift))
        constant = offset if offset < 2**31 else _wide(offset)
        return f"{self._name(self.each, 'p', pointer)} + {constant}"

    def _step(self, axis: int, k: int) -> str:
        """How far away in memory the cell `k` further along a periodic axis is."""
        size, stride = self.layout.shape[axis], self.layout.strides[axis]
        k %= size
        text = f"tl.where({INDICES[axis]} < {size - k}, {k * stride}, {(k - size) * stride})"
        return self._name(self.each, "step", text)
