"""The stages of a frame's Runge–Kutta substeps, forwards and backwards.

The change since the frame began, the drift, is summed apart from the state. In float32 that keeps
the digits that the residual is made of.
"""

from collections.abc import Callable

from rplpo_fast.plans.planner import Planner, Stores, assign, combine, reads
from rplpo_fast.stencil.derivatives import is_affine
from rplpo_fast.stencil.differences import margins
from rplpo_fast.stencil.graph import Node, number
from rplpo_fast.stencil.program import Buffer, Loop, Statement, Sweep, When

# One substep backwards: all but its last sweep, that sweep, and the gradient that it finds.
Reversal = tuple[list[Statement], Sweep, list[Node]]


class Steps:
    """The substeps of one frame. Taped, they keep every stage for the way back."""

    def __init__(self, p: Planner, frame: str, reversible: bool) -> None:
        assert p.problem.tableau
        linear = is_affine(p.problem.tendencies, p.problem.fields)
        nested = p.problem.tableau.nested() if linear else None
        tableau = nested or p.problem.tableau
        # A linear step's transpose is the same at any state, but a coefficient's gradient is not.
        needs_stages = not nested or bool(p.learned_scalars or p.learned_fields)
        self.p, self.frame, self.taped = p, frame, reversible and needs_stages
        self.a, self.b, self.single = tableau.a, tableau.b, p.variant.single
        self.last = len(self.b) - 1
        self.h = number("dt") / number("substeps")
        self.adjoint = p.buffers("adjoint")  # the cotangent of the state after substep n
        self.sum = p.buffers("sum")  # the drift going forward, the gradient going back

    def stage(self, i: int, n: str = "n") -> list[Buffer]:
        if self.taped:
            return self.p.buffers(f"stage{i}", *([] if self.single else [n, "substeps"]))
        if i == 0:
            return self.p.buffers("start", *([] if self.single else [f"({n}) % 2", "2"]))
        return self.p.buffers(f"stage{i % 2}")

    def load(self) -> Sweep:
        start = assign(self.stage(0, "0"), self.p.physical("before", self.frame))
        cleared_later = self.single or (self.last and self.b[0])
        return self.p.sweep(start | ({} if cleared_later else assign(self.sum, self.p.zeros)))

    def forward(self, finish: Callable[[list[Node]], list[Statement]]) -> list[Statement]:
        p, h = self.p, self.h
        body: list[Statement] = []
        slopes: list[list[Node]] = []
        for i, weight in enumerate(self.b):
            slope = p.tendency(self.stage(i))
            so_far = p.zeros if self.single and not any(self.b[:i]) else reads(self.sum)
            drift = combine((1, so_far), (h * weight, slope))
            stores = assign(self.sum, drift) if weight else {}
            if i == self.last:
                start = self.stage(0, "n + 1")
                state = combine((1, p.physical("before", self.frame)), (1, drift))
                again: list[Statement] = [p.sweep(stores | assign(start, state)), p.fill(start)]
                break
            terms = [(h * a, k) for a, k in zip(self.a[i + 1], [*slopes, slope], strict=True)]
            stores |= assign(self.stage(i + 1), combine((1, reads(self.stage(0))), *terms))
            slopes.append(self._keep(i, slope, any(row[i] for row in self.a[i + 2 :]), stores))
            sweep, fill = p.sweep(stores), p.fill(self.stage(i + 1))
            if i == 0 and weight and not self.single:
                afresh = sweep.storing(assign(self.sum, combine((h * weight, slope))))
                body.append(When("n > 0", [sweep, fill], [afresh, fill]))
            else:
                body += [sweep, fill]
        return [p.fill(self.stage(0, "0")), *self._repeat(body, again, finish(drift))]

    def replay(self, cotangent: list[Node]) -> list[Statement]:
        """Set the cotangent of the frame's end, and redo any stages that the way back reads."""
        stores, fill = assign(self.adjoint, cotangent), self.p.fill_cotangent(self.adjoint)
        if not self.taped:
            return [self.p.sweep(stores), fill]
        return [self.load().storing(stores), fill, *self.forward(lambda drift: [])]

    def backward(self, deliver: bool) -> list[Statement]:
        """Take the adjoint back to the frame's start, and `deliver` it as a gradient or keep it."""
        p = self.p
        if self.last == 0:
            body, sweep, total = self._reverse_only_stage(overwritten=not (self.single and deliver))
        else:
            body, sweep, total = self._reverse_stages() if self.taped else self._transpose_stages()
        kept = [sweep.storing(assign(self.adjoint, total)), *p.fold(self.adjoint)]
        last = p.deliver(sweep, total, p.zeros, "before") if deliver else kept
        return self._repeat(body, [*kept, p.fill_cotangent(self.adjoint)], last, reverse=True)

    def _repeat(
        self,
        body: list[Statement],
        again: list[Statement],
        last: list[Statement],
        reverse: bool = False,
    ) -> list[Statement]:
        """`body` for each substep, followed by `again` or, the last time, by `last`."""
        if self.single:
            return body + last
        more = When("n > 0" if reverse else "n + 1 < substeps", again, last)
        return [Loop("n", "substeps", [*body, more], reverse)]

    def _reverse_only_stage(self, overwritten: bool) -> Reversal:
        """If its one sweep overwrites the adjoint, the stencils need a copy."""
        p, adjoint = self.p, reads(self.adjoint)
        operand = p.buffers("cotangent0") if overwritten else self.adjoint
        copy: list[Statement] = [p.sweep(assign(operand, adjoint)), p.fill_cotangent(operand)]
        gradient, sweep = p.adjoint(self.stage(0), combine((self.h * self.b[0], reads(operand))))
        return copy if overwritten else [], sweep, combine((1, adjoint), (1, gradient))

    def _reverse_stages(self) -> Reversal:
        """Folding is linear, so the stages' gradients are summed unfolded and folded once."""
        p, h = self.p, self.h
        body: list[Statement] = []
        adjoint = total = reads(self.adjoint)
        cotangent = combine((h * self.b[-1], adjoint))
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
        return body, sweep, combine((1, total), (1, gradient))

    def _transpose_stages(self) -> Reversal:
        """A nested step's transpose is the same step, with the transposed tendency."""
        p = self.p
        body: list[Statement] = []
        adjoint = operand = reads(self.adjoint)
        for i, weight in enumerate([*(row[-1] for row in self.a[1:]), self.b[-1]]):
            gradient, sweep = p.adjoint(self.stage(0), combine((self.h * weight, operand)))
            total = combine((1, adjoint), (1, gradient))
            if i < self.last:
                stage = self.stage(self.last + 1 + i)  # not the one that was used last
                body += [
                    sweep.storing(assign(stage, total)),
                    *p.fold(stage),
                    p.fill_cotangent(stage),
                ]
                operand = reads(stage)
        return body, sweep, total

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
