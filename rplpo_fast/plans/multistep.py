"""A residual over consecutive frames of a trajectory, with each frame's tendency computed once.

Residual t reads frames t to t + span - 1. Frame m is `before[m]`, and also `after[m - 1]`.
"""

from collections.abc import Sequence

from rplpo_fast.pde.schemes import Multistep
from rplpo_fast.plans.planner import Planner, Stores, assign, combine, reads
from rplpo_fast.stencil.graph import Node, number
from rplpo_fast.stencil.program import Buffer, Loop, Program, Statement


class _Frames:
    def __init__(self, p: Planner) -> None:
        scheme = p.problem.scheme
        assert isinstance(scheme, Multistep)
        self.p, self.a, self.last = p, scheme.a, scheme.span - 1
        self.b = [-number("dt") * weight for weight in scheme.b]
        # The frames whose tendencies are used: one, or two in a row.
        used = [j for j, weight in enumerate(scheme.b) if weight]
        self.low, self.high = used[0], used[-1]
        assert self.high - self.low <= 1 and self.low <= 1
        self.shares = [scheme.b[j] / scheme.b[self.low] for j in used]
        self.slope = p.buffers("slope")  # of frame t + low, if the residual before left it
        # The cotangents of the residuals before this one, the latest first.
        self.earlier = [p.buffers(f"earlier{j}") for j in range(self.last)]
        alone = self.low == self.high and not p.problem.pins
        self.both = self.earlier[0] if alone else p.buffers("both")  # the tendency's cotangent
        self.direct = p.buffers("direct")
        self.pending = p.buffers("pending")  # frame t's gradient through its tendency, if low is 1

    def place(self, t: str, j: int) -> tuple[str, str]:
        return ("before", t) if j == 0 else ("after", t if j == 1 else f"{t} + {j - 1}")

    def state(self, t: str, j: int) -> list[Buffer]:
        if self.low == self.high:
            return self.p.buffers("state")
        return self.p.buffers("state", f"({t} + {j}) % 2", "2")

    def time(self, t: str, j: int) -> Node:
        return self.p.time(f"{t} + {j}")

    def load(self, t: str, j: int) -> list[Statement]:
        state = self.state(t, j)
        return [self.p.load(state, *self.place(t, j)), *self.p.fill(state, self.time(t, j))]

    def start(self) -> list[Statement]:
        p = self.p
        stores: Stores = {}
        for buffers in [*self.earlier, *[self.pending] * self.low] * p.backward:
            stores |= assign(buffers, p.zeros)
        if self.low == self.high:
            return [p.sweep(stores)]
        slope = p.tendency(self.state("0", self.low), self.time("0", self.low))
        return [*self.load("0", self.low), p.sweep(assign(self.slope, slope) | stores)]

    def residual(self) -> list[Statement]:
        p = self.p
        slope = p.tendency(self.state("t", self.high), self.time("t", self.high))
        frames = [reads(p.arrays(*self.place("t", j))) for j in range(self.last + 1)]
        # The frames' change is taken first, so that no digits are lost to their size.
        change = p.times_std(combine(*reversed(list(zip(self.a, frames, strict=True)))))
        slopes, stores = [(self.b[self.high], slope)], {}
        if self.low < self.high:
            slopes, stores = (
                [(self.b[self.low], reads(self.slope)), *slopes],
                assign(self.slope, slope),
            )
        pin, held = p.pin(self.time("t", self.last))
        misfit = combine((1, p.physical(*self.place("t", self.last))), (-1, held))
        head, cotangent = p.head(
            p.unless_pinned(combine((1, change), (1, combine(*slopes))), misfit), "t"
        )
        statements = [*self.load("t", self.high), *pin]
        if not p.backward:
            return [*statements, head.storing(stores)]
        if p.problem.pins:
            stores |= assign(p.buffers("held"), combine((-1, cotangent)))
        statements.append(head.storing(stores | self.gather(cotangent, "t", 0)))
        statements += p.unpin(p.buffers("held"), self.time("t", self.last))
        return statements + self.gradient("t", 0, True)

    def gather(self, cotangent: Sequence[Node], t: str, j: int) -> Stores:
        """What the residuals so far hand to frame t + j, and to the tendency `low` frames on."""
        p = self.p
        history = [list(cotangent), *map(reads, self.earlier)]
        both = combine(*zip(self.shares, history, strict=False))
        direct = p.unless_pinned(combine(*zip(self.a, history, strict=True)), history[-1])
        stores = assign(self.both, p.unless_pinned(both, p.zeros))
        if self.low:  # its own tendency's part was found a residual ago
            name, frame = self.place(t, j)
            stores |= p.gradient(name, combine((1, direct), (1, reads(self.pending))), frame)
        else:
            stores |= assign(self.direct, direct)
        for buffers, values in zip(self.earlier, history, strict=False):
            stores |= assign(buffers, values)
        return stores

    def gradient(self, t: str, j: int, through_tendency: bool) -> list[Statement]:
        """Add the tendency's part: to that of frame t + j, or to what is pending for the next."""
        p, (name, frame), direct = self.p, self.place(t, j), reads(self.direct)
        if not through_tendency:
            done = assign(self.pending, p.zeros) if self.low else p.gradient(name, direct, frame)
            return [p.sweep(done)]
        state, time = self.state(t, j + self.low), self.time(t, j + self.low)
        cotangent = combine((self.b[self.low], reads(self.both)))
        first, sweep, gradient = p.adjoint(state, cotangent, time)
        total = p.gradient(name, combine((1, direct), (1, gradient)), frame)
        stores = assign(self.pending, gradient) if self.low else total
        return [p.fill_cotangent(self.both), *first, sweep.storing(stores)]

    def finish(self) -> list[Statement]:
        """The last frames, which start no residual."""
        statements: list[Statement] = []
        for j in range(1, self.last + 1):
            statements.append(self.p.sweep(self.gather(self.p.zeros, "frames - 1", j)))
            statements += self.gradient("frames - 1", j, j + self.low <= self.high)
        return statements


def residual(p: Planner) -> Program:
    frames = _Frames(p)
    finish = frames.finish() if p.backward else []
    return p.program([*frames.start(), Loop("t", "frames", frames.residual()), *finish])
