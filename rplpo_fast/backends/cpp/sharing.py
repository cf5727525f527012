"""How a launch's work is shared among torch's threads, and cut to fit the caches."""

import math
import warnings
from typing import NamedTuple

import torch

from rplpo_fast.backends.cpp.layout import Layout
from rplpo_fast.backends.launch import Launch
from rplpo_fast.stencil.graph import walk
from rplpo_fast.stencil.program import Program
from rplpo_fast.torch_internals import OPENMP_POOL

CELLS_FOR_THREADS = 4096  # with less work, waking a thread costs more than it saves
CELLS_FOR_TEAMWORK = 4096  # a thread's part of a sample must outweigh the barriers
USUAL_SWEEP = 64  # operations; a cell of a heavier one counts as several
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


def share_out(layout: Layout, launch: Launch) -> Sharing:
    program, itemsize = layout.program, layout.itemsize
    samples, cells = launch.batch * launch.times, math.prod(program.shape)
    working, whole = (layout.scratch(substeps) * itemsize for substeps in (1, launch.substeps))
    work = samples * cells * launch.frames * launch.substeps
    threads = torch.get_num_threads() if work >= CELLS_FOR_THREADS else 1
    if threads > 1 and not all(OPENMP_POOL):
        warnings.warn(
            "this build of torch has no OpenMP, so rplpo_fast uses one thread", stacklevel=1
        )
        threads = 1
    heaviest = max((len(walk(sweep.values)) for sweep in program.sweeps), default=0)
    team = min(threads, cells * max(heaviest // USUAL_SWEEP, 1) // CELLS_FOR_TEAMWORK)
    apart = samples / -(-samples // threads)  # threads kept busy by a sample each
    large = whole * threads > TEAMWORK_BYTES
    together = team > 1 and (team > 1.2 * apart or (large and 2 * team > threads))
    threads = team if together else min(threads, samples)
    waves = together or working > WAVE_BYTES
    depth = _wave_depth(program, team if together else 1) if waves else 0
    block = max(1, BLOCK_BYTES // (layout.strides[0] * itemsize))
    room = BUNDLE_BYTES * (4 if program.basis else 1)  # a transform has longer waits to hide
    bundle = min(MAX_BUNDLE, room // max(working, 1), samples // threads)
    return Sharing(threads, together, 1 if together or depth else max(bundle, 1), depth, block)


def _wave_depth(program: Program, team: int) -> int:
    """How many rows a wave's last sweep may trail by, or 0 if it would hold fewer than three."""
    if len(program.shape) == 1 or program.basis:
        return 0
    halo, reach = program.halo[0], program.reach[0]
    room = (program.shape[0] // team - reach) // 2  # or the wedges at a share's ends would meet
    room = room if team == 1 else room // 3  # a wedge's rows travel between two cores' caches
    return min(room, halo + (WAVE_SWEEPS - 1) * max(reach, 1)) if room >= halo + 2 * reach else 0
