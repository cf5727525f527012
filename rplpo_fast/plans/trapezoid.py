"""The Crank–Nicolson residual along a trajectory, with each frame's tendency computed once."""

from rplpo_fast.plans.planner import Planner, assign, combine, reads
from rplpo_fast.stencil.graph import number
from rplpo_fast.stencil.program import Buffer, Loop, Program, Statement


def residual(p: Planner) -> Program:
    def frame(index: str) -> list[Buffer]:
        return p.buffers("state", f"({index}) % 2", "2")

    half_step = number("dt") / 2
    slope = p.buffers("slope")  # the tendency of frame t
    previous = p.buffers("previous")  # the cotangent of the residual that ends at frame t
    both, direct = p.buffers("both"), p.buffers("direct")

    def gradient(index: str, name: str, position: str) -> list[Statement]:
        """A frame enters the residuals on either side of it, directly and by its tendency."""
        unfolded, sweep = p.adjoint(frame(index), combine((-half_step, reads(both))))
        return [p.fill_cotangent(both), *p.deliver(sweep, unfolded, reads(direct), name, position)]

    new_slope = p.tendency(frame("t + 1"))
    mean_slope = combine((1, reads(slope)), (1, new_slope))
    head, cotangent = p.head(combine((1, p.change("t")), (-half_step, mean_slope)), "t")
    first = p.sweep(assign(slope, p.tendency(frame("0"))))
    head = head.storing(assign(slope, new_slope))
    pair: list[Statement] = [head]
    last: list[Statement] = []
    if p.backward:
        first = first.storing(assign(previous, p.zeros))
        head = head.storing(
            assign(both, combine((1, reads(previous)), (1, cotangent)))
            | assign(direct, combine((1, reads(previous)), (-1, cotangent)))
            | assign(previous, cotangent)
        )
        pair = [head, *gradient("t", "before", "t")]
        last = [
            p.sweep(assign(both, reads(previous)) | assign(direct, reads(previous))),
            *gradient("frames", "after", "frames - 1"),
        ]
    load_first: list[Statement] = [
        p.sweep(assign(frame("0"), p.physical("before"))),
        p.fill(frame("0")),
    ]
    load: list[Statement] = [
        p.sweep(assign(frame("t + 1"), p.physical("after", "t"))),
        p.fill(frame("t + 1")),
    ]
    return p.program([*load_first, first, Loop("t", "frames", [*load, *pair]), *last])
