"""What the plan of any scheme's substeps offers."""

from collections.abc import Callable, Sequence

from rplpo_fast.plans.planner import Planner, assign, combine
from rplpo_fast.stencil.graph import Node
from rplpo_fast.stencil.program import Loop, Statement, Sweep, When, counter

# Given the frame's last sweep, to be extended, and its drift.
Finish = Callable[[Sweep, list[Node]], list[Statement]]


class Substeps:
    """One frame's substeps, from `before`. If `reversible` they keep what the way back reads."""

    def __init__(self, p: Planner, frame: str, reversible: bool) -> None:
        self.p, self.frame, self.single, self.h = p, frame, p.variant.single, p.substep
        self.adjoint = p.buffers("adjoint")  # the cotangent of the state after substep n

    def forward(self, finish: Finish) -> list[Statement]:
        raise NotImplementedError

    def replay(self, cotangent: list[Node]) -> list[Statement]:
        """Set the cotangent of the frame's end, and redo what the way back reads."""
        raise NotImplementedError

    def backward(self, deliver: bool) -> list[Statement]:
        """Take the adjoint back to the frame's start, and `deliver` it as a gradient or keep it."""
        raise NotImplementedError

    def seeded(self, sweep: Sweep, cotangent: list[Node]) -> list[Statement]:
        """`sweep`, also setting the cotangent of the frame's end."""
        p, end = self.p, self.p.time(f"{self.frame} + 1")
        sweep = sweep.storing(assign(self.adjoint, cotangent))
        return [sweep, *p.unpin(self.adjoint, end), p.fill_cotangent(self.adjoint)]

    def time(self, share: float, n: str = "n") -> Node:
        """A share of the way through substep n."""
        return self.p.time(self.frame, share if self.single and n == "n" else counter(n) + share)

    def finished(
        self, finish: Finish, last: Sweep, drift: list[Node], slope: Sequence[Node] = ()
    ) -> list[Statement]:
        p, start = self.p, self.p.physical("before", self.frame)
        pin, held = p.pin(p.time(f"{self.frame} + 1"))
        drift = p.unless_pinned(drift, combine((1, held), (-1, start)))
        outcome = p.outcome(combine((1, start), (1, drift)), drift, slope)
        return pin + finish(last.storing({}, outcome), drift)

    def repeat(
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
