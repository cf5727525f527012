"""Explicit steps: the residual of a pair of states, and rollouts, each with its adjoint.

The change since the frame began, the drift, is summed apart from the state. In float32 that keeps
the digits that the residual is made of.
"""

from collections.abc import Callable

from rplpo_fast.plans.planner import Planner, Stores, assign, combine, reads
from rplpo_fast.stencil.derivatives import is_affine
from rplpo_fast.stencil.differences import margins
from rplpo_fast.stencil.graph import Node, number
from rplpo_fast.stencil.program import Buffer, Loop, Program, Statement, Sweep, When


def residual(p: Planner) -> Program:
    """(after - before) - drift, then the head and, if wanted, the way back."""
    through_steps = bool(p.variant.gradients - {"after"})
    steps = _Steps(p, "0", taped=through_steps)

    def compare(drift: list[Node]) -> list[Statement]:
        head, cotangent = p.head(combine((1, p.change()), (-1, drift)))
        if "after" in p.variant.gradients:
            head = head.storing(assign(p.arrays("grad_after"), p.times_std(cotangent)))
        if not through_steps:
            return [head]
        head = head.storing(assign(steps.adjoint, combine((-1, cotangent))))
        return [head, p.fill_cotangent(steps.adjoint)]

    def deliver(sweep: Sweep, gradient: list[Node]) -> list[Statement]:
        return p.deliver(sweep, gradient, p.zeros, "before")

    backward = steps.backward(deliver) if through_steps else []
    return p.program([steps.load(), *steps.forward(compare), *backward])


def rollout(p: Planner) -> Program:
    """after[t] = before[t] + drift. The caller makes after[t] the same memory as before[t + 1]."""

    def advance(drift: list[Node]) -> list[Statement]:
        state = combine((1, reads(p.arrays("before", "t"))), (1, p.times_std(drift, -1)))
        return [p.sweep(assign(p.arrays("after", "t"), state))]

    steps = _Steps(p, "t", taped=False)
    return p.program([Loop("t", "frames", [steps.load(), *steps.forward(advance)])])


def rollout_gradient(p: Planner) -> Program:
    """From the last frame back: add its cotangent seed[t], redo its stages, and reverse them."""
    steps = _Steps(p, "t", taped=True)
    adjoint = steps.adjoint
    seed = p.times_std(reads(p.arrays("seed", "t")), -1)
    frame = [
        steps.load().storing(assign(adjoint, combine((1, reads(adjoint)), (1, seed)))),
        p.fill_cotangent(adjoint),
        *steps.forward(lambda drift: []),
        *steps.backward(steps.carry),
    ]
    start = p.sweep(assign(adjoint, p.times_std(reads(p.arrays("carry")), -1)))
    end = p.sweep(assign(p.arrays("grad_before"), p.times_std(reads(adjoint))))
    return p.program([start, Loop("t", "frames", frame, reverse=True), end])


class _Steps:
    """The substeps of one frame. Taped, they keep every stage for the way back."""

    def __init__(self, p: Planner, frame: str, taped: bool) -> None:
        tableau = p.problem.tableau
        assert tableau
        if is_affine(p.problem.tendencies, p.problem.fields):
            tableau = tableau.nested()
        self.p, self.frame, self.taped = p, frame, taped
        self.a, self.b = tableau.a, tableau.b
        self.last = len(self.b) - 1
        self.h = number("dt") / number("substeps")
        self.adjoint = p.buffers("adjoint")  # the cotangent of the state after substep n
        self.sum = p.buffers("sum")  # the drift going forward, the gradient going back

    def stage(self, i: int, n: str = "n") -> list[Buffer]:
        if self.taped:
            return self.p.buffers(f"stage{i}", n, "substeps")
        if i == 0:
            return self.p.buffers("start", f"({n}) % 2", "2")
        return self.p.buffers(f"stage{i % 2}")

    def load(self) -> Sweep:
        start = assign(self.stage(0, "0"), self.p.physical("before", self.frame))
        first_stage_clears = self.last and self.b[0]
        return self.p.sweep(start | ({} if first_stage_clears else assign(self.sum, self.p.zeros)))

    def forward(self, finish: Callable[[list[Node]], list[Statement]]) -> list[Statement]:
        p, h = self.p, self.h
        before = p.physical("before", self.frame)
        body: list[Statement] = []
        slopes: list[list[Node]] = []
        for i, weight in enumerate(self.b):
            slope = p.tendency(self.stage(i))
            drift = combine((1, reads(self.sum)), (h * weight, slope))
            stores = assign(self.sum, drift) if weight else {}
            if i == self.last:
                start = self.stage(0, "n + 1")
                again = p.sweep(stores | assign(start, combine((1, before), (1, drift))))
                body.append(When("n + 1 < substeps", [again, p.fill(start)], finish(drift)))
                break
            terms = [(h * a, k) for a, k in zip(self.a[i + 1], [*slopes, slope], strict=True)]
            stores |= assign(self.stage(i + 1), combine((1, reads(self.stage(0))), *terms))
            slopes.append(self._keep(i, slope, any(row[i] for row in self.a[i + 2 :]), stores))
            sweep, fill = p.sweep(stores), p.fill(self.stage(i + 1))
            if i == 0 and weight:
                afresh = sweep.storing(assign(self.sum, combine((h * weight, slope))))
                body.append(When("n > 0", [sweep, fill], [afresh, fill]))
            else:
                body += [sweep, fill]
        return [p.fill(self.stage(0, "0")), Loop("n", "substeps", body)]

    def backward(self, finish: Callable[[Sweep, list[Node]], list[Statement]]) -> list[Statement]:
        """Folding is linear, so the stages' gradients are summed unfolded and folded once."""
        p, h = self.p, self.h
        adjoint = total = reads(self.adjoint)
        cotangent = combine((h * self.b[-1], adjoint))
        body: list[Statement] = []
        if self.last == 0:  # the one sweep overwrites the adjoint, so its stencils need a copy
            copy = p.buffers("cotangent0")
            body = [p.sweep(assign(copy, cotangent)), p.fill_cotangent(copy)]
            cotangent = reads(copy)
        gradients: dict[int, list[Node]] = {}
        for i in range(self.last, 0, -1):
            gradients[i], sweep = p.adjoint(self.stage(i), cotangent)
            terms = [(h * self.a[j][i - 1], gradient) for j, gradient in gradients.items()]
            earlier = self._room_for_cotangent(i, [*gradients[i], *sweep.values])
            stores = assign(earlier, combine((h * self.b[i - 1], adjoint), *terms))
            stores |= assign(self.sum, combine((1, total), (1, gradients[i])))
            gradients[i] = self._keep(i, gradients[i], any(self.a[i][: i - 1]), stores)
            body += [sweep.storing(stores), *p.fold(earlier), p.fill_cotangent(earlier)]
            cotangent, total = reads(earlier), reads(self.sum)
        gradient, sweep = p.adjoint(self.stage(0), cotangent)
        total = combine((1, total), (1, gradient))
        again = [*self.carry(sweep, total), p.fill_cotangent(self.adjoint)]
        body.append(When("n > 0", again, finish(sweep, total)))
        return [Loop("n", "substeps", body, reverse=True)]

    def carry(self, sweep: Sweep, gradient: list[Node]) -> list[Statement]:
        return [sweep.storing(assign(self.adjoint, gradient)), *self.p.fold(self.adjoint)]

    def _room_for_cotangent(self, i: int, values: list[Node]) -> list[Buffer]:
        """Stage i itself, which is in the cache and done with, unless neighbours still need it."""
        reach = margins(values, self.p.inside)
        if any(any(reach.get(x, ())) for x in reads(self.stage(i))):
            return self.p.buffers(f"cotangent{i % 2}")
        return self.stage(i)

    def _keep(self, i: int, values: list[Node], needed: bool, stores: Stores) -> list[Node]:
        """Stage i's values as the sweeps after this one see them."""
        kept = self.p.buffers(f"kept{i}")
        stores |= assign(kept, values) if needed else {}
        return reads(kept)
