"""How a launch's work is shared among torch's threads, and cut to fit the caches."""

import ctypes
import math
from typing import NamedTuple

import torch

from rplpo_fast.backends.cpp.layout import Layout
from rplpo_fast.backends.launch import Launch
from rplpo_fast.stencil.program import Program, Transform, flatten

CELLS_FOR_THREADS = 4096  # with less work, waking a thread costs more than it saves
CELLS_FOR_TEAMWORK = 4096  # a thread's part of a sample must outweigh the barriers
TEAMWORK_BYTES = 2**24  # beyond this, a scratch for each thread would overflow the shared cache
BUNDLE_BYTES = 2**13  # of scratch for samples that run together, well inside the nearest cache
MAX_BUNDLE = 4
WAVE_BYTES = 2**20  # a substep's scratch beyond this is swept in waves
WAVE_SWEEPS = 16
BLOCK_BYTES = 2**14  # of one field, for each step of a wave


class Sharing(NamedTuple):
    """As in workers.h and schedule.h."""

    threads: int
    together: bool
    bundle: int
    depth: int
    block: int


def share_out(program: Program, launch: Launch, itemsize: int) -> Sharing:
    samples, cells = launch.batch * launch.times, math.prod(program.shape)
    layout = Layout(program, itemsize)
    working = layout.volume * program.scratch_fields(1) * itemsize
    whole = layout.volume * program.scratch_fields(launch.substeps) * itemsize
    work = samples * cells * launch.frames * launch.substeps
    threads = torch.get_num_threads() if POOL[0] and work >= CELLS_FOR_THREADS else 1
    team = min(threads, cells // CELLS_FOR_TEAMWORK)
    apart = samples / -(-samples // threads)  # threads kept busy by a sample each
    large = whole * threads > TEAMWORK_BYTES
    together = team > 1 and (team > 1.2 * apart or (large and 2 * team > threads))
    threads = team if together else min(threads, samples)
    waves = together or working > WAVE_BYTES
    depth = _wave_depth(program, team if together else 1) if waves else 0
    block = max(1, BLOCK_BYTES // (layout.strides[0] * itemsize))
    bundle = min(MAX_BUNDLE, BUNDLE_BYTES // max(working, 1), samples // threads)
    return Sharing(threads, together, 1 if together or depth else max(bundle, 1), depth, block)


def _wave_depth(program: Program, team: int) -> int:
    """How many rows a wave's last sweep may trail by, or 0 if it would hold fewer than three."""
    statements = flatten(program.body)
    if len(program.shape) == 1 or any(isinstance(s, Transform) for s in statements):
        return 0
    halo, reach = program.halo[0], program.reach[0]
    room = (program.shape[0] // team - reach) // 2  # or the wedges at a share's ends would meet
    room = room if team == 1 else room // 3  # a wedge's rows travel between two cores' caches
    return min(room, halo + (WAVE_SWEEPS - 1) * max(reach, 1)) if room >= halo + 2 * reach else 0


def _find_pool() -> list[int]:
    """The addresses that `Pool` in workers.h lists, or zeros if torch has no OpenMP."""
    names = ("GOMP_parallel", "GOMP_barrier", "omp_get_thread_num", "omp_get_num_threads")
    torch_library = ctypes.CDLL(torch._C.__file__)  # a look-up covers what it links to
    if not all(hasattr(torch_library, name) for name in names):
        return [0] * len(names)
    return [ctypes.cast(torch_library[name], ctypes.c_void_p).value or 0 for name in names]


POOL = _find_pool()
