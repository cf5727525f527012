"""Summing all samples' totals by one block, in a fixed order.

In the small-grid form that takes no launch. Each block counts itself as it ends, the last one sums,
and none waits. The counter lies after the samples' scratch, in memory that nothing has cleared: a
count is marked by its upper 48 bits, and the first block to miss that mark sets it. So streams,
threads and graphs share no state.
"""

from rplpo_fast.stencil.program import Program

MARK = 0x7FF9_5AC3_E7D1  # as a float64, or the upper float32, a NaN that no arithmetic makes
COUNTER_ROOM = 2  # in numbers of 32 bits or more
MOST_ROUNDS = 16  # of loads by the one block; beyond that, a launch of many blocks is quicker


def sum_names(program: Program) -> list[str]:
    return [f"sum{i}" for i in range(program.sums)]


def summing(program: Program, bits: int, threads: int) -> list[str]:
    """Code for one block, which sums `gathered` parts of the totals."""
    sums, load = range(program.sums), 'done + lane < gathered, 0, cache_modifier=".cg"'
    return [
        f"lane = tl.arange(0, {threads})",
        *(f"all{i} = tl.full(({threads},), 0, tl.float{bits})" for i in sums),
        "done = 0",
        "while done < gathered:",
        f"    theirs = totals + (done + lane) * {program.totals}",
        *(f"    all{i} += tl.load(theirs + {i}, {load})" for i in sums),
        f"    done += {threads}",
        *(f"tl.store(sum{i}, tl.sum(all{i}, 0))" for i in sums),
    ]


def last_block(lines: list[str]) -> list[str]:
    """Code that runs `lines` in the block that ends last, if there is anything to gather."""
    return [
        "if gathered > 0:",
        "    counter = (scratch + tl.num_programs(1) * each).to(tl.pointer_type(tl.int64))",
        f"    zero = tl.full((), {MARK:#x}, tl.int64) << 16",
        '    seen = tl.atomic_add(counter, 0, sem="relaxed")',
        f"    if seen >> 16 != {MARK:#x}:",
        '        tl.atomic_cas(counter, seen, zero, sem="relaxed")',
        '    if tl.atomic_add(counter, 1, sem="acq_rel") == zero + tl.num_programs(1) - 1:',
        '        tl.atomic_xchg(counter, 0, sem="relaxed")',
        *(f"        {line}" for line in lines),
    ]
