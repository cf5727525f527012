"""Printing a program as Triton kernels and the host functions that start them.

In the small-grid form one kernel does everything: a block of threads has a sample to itself, loops
over the tiles of each pass, and meets at a barrier after it. In the large-grid form each pass is a
kernel with a block for each tile, and the loops are in `setup` and `launch`.
"""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from textwrap import indent
from typing import NamedTuple

from rplpo_fast.backends.triton.cells import KNOT, CellWriter, Uniforms, stride_names, uniform_name
from rplpo_fast.backends.triton.gathering import last_block, sum_names, summing
from rplpo_fast.backends.triton.passes import Form, Layout, Pass, passes
from rplpo_fast.backends.triton.tiling import WARP, Tiling
from rplpo_fast.stencil.graph import number, walk
from rplpo_fast.stencil.program import (
    Action,
    Buffer,
    Fill,
    Fold,
    Loop,
    Program,
    Statement,
    Transform,
    When,
)

HEADER = "import triton\nimport triton.language as tl\nfrom triton.language.extra import libdevice"
BARRIER = "tl.debug_barrier()"
COUNTERS = ["t = 0", "n = 0"]
SAMPLE = ["local = tl.program_id(1).to(tl.int64)", "sample = first + tl.program_id(1)"]
HOST = "start, given, memory, each, frames, substeps, count"
MOST_REGISTERS = 255
STACK_WORDS = 1000  # a stack of cells that computes no more than this keeps within its registers
# A pass that reads no more words than this fits in 128 registers. In 64, common ones spill.
WORDS_FOR_128_REGISTERS = 64


def _suite(header: str, lines: Sequence[str]) -> str:
    return header + ":\n" + indent("\n".join(lines or ["pass"]), "    ")


def _function(decorator: str, name: str, arguments: Iterable[str], lines: Sequence[str]) -> str:
    return _suite(f"{decorator}\ndef {name}({', '.join(arguments)})", lines)


class Header(NamedTuple):
    """What a kernel is compiled and launched with."""

    types: dict[str, str]  # of its arguments
    threads: int
    tiles: int = 1
    registers: int | None = None  # else the assembler may spill a few, to fit more blocks at once


class Source:
    """What the two forms share. A subclass says how passes are called and how tiles are visited."""

    threads: int  # in a block. A tile has exactly as many stacks of cells, so none is shared
    parts = 1  # of each sample's totals
    brick: tuple[int, ...] = ()
    decorator = "@triton.jit"  # of a pass's function

    def __init__(self, program: Program, form: Form) -> None:
        self.program, self.form, self.layout = program, form, Layout(program, form.window)
        self.passes = {action: passes(action, self.layout) for action in program.actions}
        self.uniforms: Uniforms = {}
        self.functions: dict[str, str] = {}  # body -> name
        self.kernels: dict[str, Header] = {}
        self.tables: dict[str, Fill | Fold | Transform] = {}  # what the host leaves to others

    def parameters(self) -> dict[str, str]:
        """The name and type of all that a kernel may take."""
        pointer = f"*fp{self.form.bits}"
        counts = "t", "n", "times", "frames", "substeps", "first", "top", "low", "high", "gathered"
        types = dict.fromkeys(counts, "i32") | dict.fromkeys(("each", "fixed_each"), "i64")
        types |= dict.fromkeys(("scratch", "totals", *sum_names(self.program)), pointer)
        for array in self.program.arrays:
            types[array] = "*fp64" if array in self.form.wide else pointer
            types |= dict.fromkeys(stride_names(array, len(self.program.shape)), "i64")
        return types | {name: f"fp{bits}" for (_, bits), name in self.uniforms.items()}

    def signature(self, body: str) -> dict[str, str]:
        """A function takes only the arguments that it uses."""
        words = set(re.findall(r"\w+", re.sub(r"#.*", "", body)))
        return {name: kind for name, kind in self.parameters().items() if name in words}

    def module(self, host: Mapping[str, Sequence[str]], *kernels: str) -> str:
        functions = [
            _function(self.decorator, name, self.signature(body), [body])
            for body, name in self.functions.items()
        ]
        functions += kernels
        functions += (_suite(f"def {name}({HOST})", lines) for name, lines in host.items())
        return "\n\n\n".join([HEADER, KNOT, *functions]) + "\n"

    def block(self, statements: Sequence[Statement]) -> list[str]:
        """Control flow reads the same in a kernel and on the host."""
        lines = []
        for statement in statements:
            match statement:
                case Loop(v, count, body, reverse):  # Triton 3.6 cannot interpret such a `range`
                    start, step = (f"{count} - 1", "-=") if reverse else ("0", "+=")
                    header = f"while {v} >= 0" if reverse else f"while {v} < {count}"
                    lines.append(f"{v} = {start}")
                    lines.append(_suite(header, [*self.block(body), f"{v} {step} 1"]))
                case When(condition, body, otherwise):
                    lines.append(_suite(f"if {condition}", self.block(body)))
                    lines += [_suite("else", self.block(otherwise))] if otherwise else []
                case _:
                    lines += self.statement(statement)
        return lines

    def statement(self, statement: Action) -> list[str]:
        lines = []
        for work in self.passes[statement]:
            tiling = self.tiling(work)
            body = "\n".join(self.body(work, tiling))
            kind = type(statement).__name__.lower()
            name = self.functions.setdefault(body, f"{kind}{len(self.functions)}")
            lines += self.call(name, self.signature(body), tiling.tiles)
        return lines

    def tiling(self, work: Pass) -> Tiling:
        """The cheapest one, if finding a stack's addresses costs as much as half a row."""
        words = sum(not node.uniform for node in walk(work.values)) * self.form.bits // 32
        most = min(self.form.rows, len(work.box[0]), STACK_WORDS // max(words, 1))
        heights = range(1, most + 1) if work.stacks and most else [1]
        tilings = [Tiling(work.box, self.threads, self.brick, rows) for rows in heights]
        return min(tilings, key=lambda tiling: tiling.tiles * (tiling.rows + 0.5))

    def body(self, work: Pass, tiling: Tiling) -> list[str]:
        cells = CellWriter(self.program, self.form, self.layout, self.uniforms, tiling)
        once, each, after = cells.once, cells.each, {}  # a pass may add to one total many times
        for i, counted in cells.write(work):
            total, address = f"total{i}", f"totals + part * {self.program.totals} + {i}"
            if i not in after:
                once.append(f"{total} = tl.full(({self.threads},), 0, tl.float{self.form.bits})")
            if i < self.program.sums:
                each.append(f"{total} += {counted}")
                combined = f"tl.load({address}) + tl.sum({total}, 0)"
            else:
                each.append(f"size{i} = tl.abs({counted})")
                larger = f'(size{i} > {total}) & (size{i} < float("inf"))'
                each.append(f"{total} = tl.where({larger}, size{i}, {total})")
                combined = f"tl.maximum(tl.load({address}), tl.max({total}, 0))"
            after[i] = f"tl.store({address}, {combined})"  # no other block has this part
        return [*self.place(), *once, *self.visit(tiling.tiles, each), *after.values()]

    def text(self) -> str:
        """The module. Printing it also fills in `kernels`, `uniforms` and `tables`."""
        raise NotImplementedError

    def place(self) -> list[str]:
        """Code that sets `local`, `sample` and `part`."""
        raise NotImplementedError

    def visit(self, tiles: int, lines: list[str]) -> list[str]:
        """Code that runs `lines` for each `tile` that is this block's."""
        raise NotImplementedError

    def call(self, name: str, signature: dict[str, str], tiles: int) -> list[str]:
        """Code that runs a pass's function, and ends before the next pass begins."""
        raise NotImplementedError


class SmallGrid(Source):
    # Inlined, the passes would share registers, and compile time would grow with their square.
    decorator = "@triton.jit(noinline=True)"

    def __init__(self, program: Program, form: Form) -> None:
        super().__init__(program, form)
        works = [work for works in self.passes.values() for work in works]
        reads = (sum(node.op == "read" for node in walk(work.values)) for work in works)
        words = max(reads, default=0) * self.form.bits // 32
        self.light = words <= WORDS_FOR_128_REGISTERS and not any(work.stacks for work in works)
        # As many as there are cells and registers for: a block has 65,536 registers in all.
        most = 512 if self.light else 256
        self.threads = min(most, max(WARP, 1 << (math.prod(program.shape) - 1).bit_length()))

    def text(self) -> str:
        totals = self.program.totals
        clear = [f"tl.store(totals + part * {totals} + {i}, 0)" for i in range(totals)]
        start = [*self.place(), *clear, BARRIER] if totals else []
        lines = [*start, *COUNTERS, *self.block(self.program.setup + self.program.body)]
        if self.program.sums:
            lines += last_block(summing(self.program, self.form.bits, self.threads))
        signature = self.signature("\n".join(lines))
        del signature["t"], signature["n"]  # its own variables
        registers = None if self.light else MOST_REGISTERS
        self.kernels["whole"] = Header(signature, self.threads, registers=registers)
        host = {"setup": [], "launch": ["start.whole()"]}
        return self.module(host, _function("@triton.jit", "whole", signature, lines))

    def place(self) -> list[str]:
        return [*SAMPLE, "part = sample.to(tl.int64)"]

    def visit(self, tiles: int, lines: list[str]) -> list[str]:
        return [_suite(f"for tile in range({tiles})", lines)]

    def call(self, name: str, signature: dict[str, str], tiles: int) -> list[str]:
        return [f"{name}({', '.join(signature)})", BARRIER]


class LargeGrid(Source):
    threads = 256
    BRICKS = ((), (8, 32), (2, 4, 32))  # by number of axes; a warp reads one whole cache line

    def __init__(self, program: Program, form: Form) -> None:
        super().__init__(program, form)
        self.brick = self.BRICKS[len(program.shape) - 1]
        counted = [work for works in self.passes.values() for work in works if work.totals]
        self.parts = max((self.tiling(work).tiles for work in counted), default=1)

    def text(self) -> str:
        host = {"setup": [*COUNTERS, *self.block(self.program.setup)]}
        # The setup's tables take long formulas, and few blocks.
        self.kernels = {k: x._replace(registers=MOST_REGISTERS) for k, x in self.kernels.items()}
        host["launch"] = [*COUNTERS, *self.block(self.program.body)]
        if not self.program.sums:
            return self.module(host)
        lines = summing(self.program, self.form.bits, self.threads)
        signature = self.signature("\n".join(lines))
        self.kernels["gather"] = Header(signature, self.threads)
        return self.module(host, _function("@triton.jit", "gather", signature, lines))

    def statement(self, statement: Action) -> list[str]:
        if isinstance(statement, Transform):
            fields = self._fields([statement.field, statement.spectrum])
            return [f"{self._table('torch', statement)}(memory, each, count, {fields})"]
        if not (isinstance(statement, Fill | Fold) and self._extension_takes(statement)):
            return super().statement(statement)
        offsets = [
            f"given.{uniform_name(self.uniforms, number(side.offset), 64)}"
            if side.offset
            else "0.0"
            for sides in statement.buffers.values()
            for pair in sides
            for side in pair
        ]
        lists = f"[{self._fields(statement.buffers)}], [{', '.join(offsets)}]"
        name = self._table("extension", statement)
        return [f"{name}(*device_and_stream(memory), memory.data_ptr(), each, count, {lists})"]

    def _extension_takes(self, statement: Fill | Fold) -> bool:
        """It reflects about faces, along all axes at once."""
        kinds = {
            side.kind for sides in statement.buffers.values() for pair in sides for side in pair
        }
        whole = len(statement.axes) >= len(self.program.shape)
        return (
            self.form.extension and whole and "node" not in kinds and bool(self.passes[statement])
        )

    def _table(self, prefix: str, statement: Fill | Fold | Transform) -> str:
        name = f"{prefix}_{type(statement).__name__.lower()}{len(self.tables)}"
        self.tables[name] = statement
        return name

    def _fields(self, buffers: Iterable[Buffer]) -> str:
        return ", ".join("{} + {}".format(*self.program.position(buffer)) for buffer in buffers)

    def place(self) -> list[str]:
        part = f"part = sample.to(tl.int64) * {self.parts} + tile"
        return ["tile = tl.program_id(0)", *SAMPLE, part]

    def visit(self, tiles: int, lines: list[str]) -> list[str]:
        return [f"# one of {tiles} tiles", *lines]

    def call(self, name: str, signature: dict[str, str], tiles: int) -> list[str]:
        self.kernels[name] = Header(signature, self.threads, tiles)
        return [*(f"given.{v} = {v}" for v in ("t", "n") if v in signature), f"start.{name}()"]
