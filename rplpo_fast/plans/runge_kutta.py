"""The stages of a frame's Runge–Kutta substeps, forwards and backwards."""

from rplpo_fast.pde.schemes import Tableau
from rplpo_fast.plans.folds import Adjoint
from rplpo_fast.plans.planner import Planner, Stores, assign, combine, reads
from rplpo_fast.plans.substeps import Finish, Substeps
from rplpo_fast.stencil.graph import ZERO, Node
from rplpo_fast.stencil.program import Buffer, Statement, Sweep, Total, When


class RungeKuttaSteps(Substeps):
    """Taped, they keep every stage."""

    def __init__(self, p: Planner, frame: str, reversible: bool) -> None:
        super().__init__(p, frame, reversible)
        tableau = p.problem.scheme
        assert isinstance(tableau, Tableau)
        nested = tableau.nested() if p.linear and not p.timed else None
        tableau = nested or tableau
        # A linear step's transpose is the same at any state, but a coefficient's gradient is not.
        needs_stages = not nested or bool(p.variant.gradients - {"before", "after"})
        self.taped = reversible and needs_stages
        self.a, self.b, self.c = tableau.a, tableau.b, tableau.times
        self.last = len(self.b) - 1
        self.sum = p.buffers("sum")  # the drift going forward, the gradient going back

    def stage(self, i: int, n: str = "n") -> list[Buffer]:
        if self.taped:
            return self.p.buffers(f"stage{i}", *([] if self.single else [n, "substeps"]))
        if i == 0:
            return self.p.buffers("start", *([] if self.single else [f"({n}) % 2", "2"]))
        return self.p.buffers(f"stage{i % 2}")

    def _load(self) -> Sweep:
        cleared_later = self.single or (self.last and self.b[0])
        load = self.p.load(self.stage(0, "0"), "before", self.frame)
        return load.storing({} if cleared_later else assign(self.sum, self.p.zeros))

    def forward(self, finish: Finish) -> list[Statement]:
        return [self._load(), *self._stages(finish)]

    def _stages(self, finish: Finish | None) -> list[Statement]:
        p, h = self.p, self.h
        body: list[Statement] = []
        slopes: list[list[Node]] = []
        for i, weight in enumerate(self.b):
            slope = p.tendency(self.stage(i), self.time(self.c[i]))
            so_far = p.zeros if self.single and not any(self.b[:i]) else reads(self.sum)
            drift = combine((1, so_far), (h * weight, slope))
            stores = assign(self.sum, drift) if weight else {}
            if i == self.last:
                break
            terms = [(h * a, k) for a, k in zip(self.a[i + 1], [*slopes, slope], strict=True)]
            stores |= assign(self.stage(i + 1), combine((1, reads(self.stage(0))), *terms))
            slopes.append(self._keep(i, slope, any(row[i] for row in self.a[i + 2 :]), stores))
            sweep, fill = p.sweep(stores), p.fill(self.stage(i + 1), self.time(self.c[i + 1]))
            if i == 0 and weight and not self.single:
                afresh = sweep.storing(assign(self.sum, combine((h * weight, slope))))
                body.append(When("n > 0", [sweep, *fill], [afresh, *fill]))
            else:
                body += [sweep, *fill]
        start = p.physical("before", self.frame)
        watching = p.variant.watched and any(x is not ZERO for x in p.problem.stiffness.during)
        last = p.sweep({})
        if watching and self.c[-1] == 1:
            last = p.sweep({}, self._watch(self.stage(self.last)))
        if watching and self.c[-1] != 1:  # no stage lies at the substep's end
            end = p.buffers("end")
            body.append(
                p.sweep(assign(self.sum, drift) | assign(end, combine((1, start), (1, drift))))
            )
            body += [*p.fill(end, self.time(1)), p.sweep({}, self._watch(end))]
            drift, stores = reads(self.sum), {}
        following = self.stage(0, "n + 1")
        again = last.storing(stores | assign(following, combine((1, start), (1, drift))))
        ending = self.finished(finish, last, drift, slope) if finish else []
        substeps = self.repeat(body, [again, *p.fill(following, self.time(0, "n + 1"))], ending)
        return [*p.fill(self.stage(0, "0"), p.time(self.frame)), *substeps]

    def _watch(self, end: list[Buffer]) -> list[Total]:
        p, stiffness = self.p, self.p.problem.stiffness
        state = p.state(reads(end)) | dict(
            zip(stiffness.earlier, reads(self.stage(0)), strict=True)
        )
        return p.watch(p.at(stiffness.during, state, self.time(1)))

    def replay(self, cotangent: list[Node]) -> list[Statement]:
        if not self.taped:
            return self.seeded(self.p.sweep({}), cotangent)
        return [*self.seeded(self._load(), cotangent), *self._stages(None)]

    def backward(self, deliver: bool) -> list[Statement]:
        p = self.p
        if self.last == 0:
            body, sweep, total = self._reverse_only_stage(overwritten=not (self.single and deliver))
        else:
            body, sweep, total = self._reverse_stages() if self.taped else self._transpose_stages()
        kept = sweep.storing(assign(self.adjoint, total))
        last = sweep.storing(p.gradient("before", total)) if deliver else kept
        return self.repeat(body, [kept, p.fill_cotangent(self.adjoint)], [last], reverse=True)

    def _reverse_only_stage(self, overwritten: bool) -> Adjoint:
        """If its one sweep overwrites the adjoint, the stencils need a copy."""
        p, adjoint = self.p, reads(self.adjoint)
        operand = p.buffers("cotangent0") if overwritten else self.adjoint
        copy: list[Statement] = [p.sweep(assign(operand, adjoint)), p.fill_cotangent(operand)]
        cotangent = combine((self.h * self.b[0], reads(operand)))
        first, sweep, gradient = p.adjoint(self.stage(0), cotangent, self.time(0))
        return copy * overwritten + first, sweep, combine((1, adjoint), (1, gradient))

    def _reverse_stages(self) -> Adjoint:
        p, h = self.p, self.h
        body: list[Statement] = []
        adjoint = total = reads(self.adjoint)
        cotangent = combine((h * self.b[-1], adjoint))
        gradients: dict[int, list[Node]] = {}
        for i in range(self.last, 0, -1):
            state = self.stage(i)
            first, sweep, gradients[i] = p.adjoint(state, cotangent, self.time(self.c[i]))
            terms = [(h * self.a[j][i - 1], gradient) for j, gradient in gradients.items()]
            # Stage i itself is in the cache, and done with unless neighbours read it.
            busy = p.reads_neighbours([*gradients[i], *sweep.values], state)
            earlier = p.buffers(f"cotangent{i % 2}") if busy else state
            stores = assign(earlier, combine((h * self.b[i - 1], adjoint), *terms))
            stores |= assign(self.sum, combine((1, total), (1, gradients[i])))
            gradients[i] = self._keep(i, gradients[i], any(self.a[i][: i - 1]), stores)
            body += *first, sweep.storing(stores), p.fill_cotangent(earlier)
            cotangent, total = reads(earlier), reads(self.sum)
        first, sweep, gradient = p.adjoint(self.stage(0), cotangent, self.time(0))
        return body + first, sweep, combine((1, total), (1, gradient))

    def _transpose_stages(self) -> Adjoint:
        """A nested step's transpose is the same step, with the transposed tendency."""
        p, start, time = self.p, self.stage(0), self.time(0)
        body: list[Statement] = []
        adjoint = operand = reads(self.adjoint)
        for i, weight in enumerate([*(row[-1] for row in self.a[1:]), self.b[-1]]):
            first, sweep, gradient = p.adjoint(start, combine((self.h * weight, operand)), time)
            body += first
            total = combine((1, adjoint), (1, gradient))
            if i < self.last:
                stage = self.stage(self.last + 1 + i)  # not the one that was used last
                body += sweep.storing(assign(stage, total)), p.fill_cotangent(stage)
                operand = reads(stage)
        return body, sweep, total

    def _keep(self, i: int, values: list[Node], needed: bool, stores: Stores) -> list[Node]:
        """Stage i's values as the sweeps after this one see them."""
        kept = self.p.buffers(f"kept{i}")
        stores |= assign(kept, values) if needed else {}
        return reads(kept)
