"""Choosing how a launch shares its cells among blocks, and its scratch among samples."""

import math
import os
from typing import NamedTuple

from rplpo_fast.backends import extension
from rplpo_fast.backends.launch import Launch, array_strides, row_major
from rplpo_fast.backends.triton.codegen import LargeGrid, SmallGrid, Source
from rplpo_fast.backends.triton.copies import overwritten, without_copies
from rplpo_fast.backends.triton.passes import Form, Layout
from rplpo_fast.backends.triton.strips import Strip, cut
from rplpo_fast.stencil.program import Array, Program

# Up to here one block should finish a pass in the time that a launch takes.
SMALL_GRID_CELLS = int(os.environ.get("RPLPO_FAST_SMALL_GRID_CELLS", "2500"))
FULL_BATCH_FACTOR = 4  # on that limit, if there are samples enough to fill the GPU
FULL = 0.9  # of the multiprocessors
MOST_ROWS = 4  # for a thread, if that leaves enough threads
TILE_CELLS = MOST_ROWS * LargeGrid.threads
# The large-grid form keeps one substep's scratch within this, so that it stays in L2.
CHUNK_BYTES = int(os.environ.get("RPLPO_FAST_CHUNK_BYTES", str(24 * 2**20)))
MAX_CHUNK_BYTES = 2**29  # over all substeps, in either form, unless one sample needs more
MAX_CHUNK = 65_535  # CUDA's limit on a grid's second axis


def choose(program: Program, launch: Launch, multiprocessors: int) -> tuple[Form, list[Strip]]:
    state, shape, samples = launch.arrays["before"], program.shape, launch.batch * launch.times
    cells, enough, itemsize = math.prod(shape), FULL * multiprocessors, state.element_size()
    limit = SMALL_GRID_CELLS * (FULL_BATCH_FACTOR if samples >= enough else 1)
    small = cells <= limit and not program.basis
    crowded = cells > LargeGrid.threads if small else samples * cells >= enough * TILE_CELLS
    rows = MOST_ROWS if crowded and len(shape) > 1 else 1
    # Only stacks gain enough from constant strides to be compiled again for another layout.
    dense = _dense(program, launch) if rows > 1 else ()
    working = _working(program, Layout(program), itemsize)
    fitting = shape[0] if small else CHUNK_BYTES * shape[0] // max(working, 1)
    window, strips = cut(program, launch, fitting)
    aided = not small and extension.serves(state.device)
    ghostless = dense and all(program.periodic) and not (window or program.basis)
    direct = tuple(sorted({*dense} - overwritten(program, launch))) if ghostless else ()
    form = Form(8 * itemsize, launch.wide(program), dense, direct, small, rows, window, aided)
    return form, strips


def _dense(program: Program, launch: Launch) -> tuple[str, ...]:
    """The arrays whose cells lie in order, and their fields too if a later one is used."""
    shape, arrays = program.shape, [p for p in program.places if isinstance(p, Array)]
    several = {p.name for p in arrays if isinstance(p.field, int) and p.field}

    def is_dense(name: str) -> bool:
        field, *cells = array_strides(launch.arrays[name], len(shape))[2:]
        return (*cells,) == row_major(shape) and (name not in several or field == math.prod(shape))

    return tuple(filter(is_dense, program.arrays))


def source(program: Program, form: Form) -> Source:
    return (SmallGrid if form.small else LargeGrid)(without_copies(program, form.direct), form)


class Chunk(NamedTuple):
    """Samples that have scratch at once."""

    first: int
    count: int  # type: ignore[assignment]
    prepared: int  # how many of them the host first runs the setup for
    last: bool


def chunks(source: Source, samples: int, each: int, shared: int, varies: bool) -> list[Chunk]:
    """As even as they can be, if a sample has `each` numbers of scratch besides the `shared`.

    Unless the setup `varies` with the sample, the scratch keeps the first chunk's.
    """
    itemsize = source.form.bits // 8
    most = min(MAX_CHUNK, MAX_CHUNK_BYTES // max(each * itemsize, 1))
    working = _working(source.program, source.layout, itemsize) - shared * itemsize
    if working and not source.form.small:
        most = min(most, (CHUNK_BYTES - shared * itemsize) // working)
    size, found = math.ceil(samples / math.ceil(samples / max(most, 1))), []
    for first in range(0, samples, size):
        count, due = min(size, samples - first), not source.form.small and (varies or not first)
        found.append(Chunk(first, count, due * (1 if shared else count), first + size >= samples))
    return found


def _working(program: Program, layout: Layout, itemsize: int) -> int:
    """The bytes that one substep of a sample goes through."""
    return layout.volume * program.scratch_fields(1) * itemsize
