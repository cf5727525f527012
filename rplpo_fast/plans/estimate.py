"""The error of exponential substeps, from the nonlinear terms at the two ends of each."""

from typing import Any, NamedTuple

from rplpo_fast.pde.schemes import Exponential
from rplpo_fast.stencil.fourier import Complex
from rplpo_fast.stencil.graph import ZERO, Node, add_all, where
from rplpo_fast.stencil.operations import exp, maximum, minimum

MARGIN = 1.75  # on the angles that errors are estimated from
ROUNDING = 2e-6  # a change of less than this share of the state is not resolved
MIDWAY = 0.1  # the weight of a change that the frame's end takes back
TINY = 1e-37


class Estimate(NamedTuple):
    """Of one field: a value in each mode, or the peak of that over the modes and the substeps."""

    error: Any  # since the frame began
    change: Any  # likewise, weighted
    jump: Any  # of what the nonlinear terms add, over a substep
    sudden: Any  # the part of a substep's change that decays too fast for the stages to follow

    def relative(self) -> float:
        """The frame's error over its change, from the peaks.

        Modes that die at once make the nonlinear terms jump, and in other modes than their own.
        """
        change = self.change or TINY
        return self.error / change + self.jump / change * self.sudden / change


def estimated(
    scheme: Exponential,
    z: Complex,
    start: Complex,
    ends: tuple[Complex, Complex],
    change: Complex,
    drift: Complex,
    error: Node,
    left: Node,
) -> Estimate:
    """After a substep of length h, for z = hL and `ends` = hN, with some substeps `left`.

    A mode errs by what N adds to it, times a power of the angle that N turns by. The ends cannot
    show whole turns, which L can give N, so the mode's own turning counts too.
    """
    (first, last), (order, constant) = ends, scheme.error_term
    size, jump = (_size(first) + _size(last)) / 2, _size(last - first)
    angle, decay = jump / (size + TINY), maximum(-z.real, 0)
    if z.imag is not ZERO:
        own = _size(z * start + first) / (_size(start) + TINY)
        angle = maximum(angle, minimum(own, minimum(abs(z.imag), 2)))
    lasting = 1 / maximum(decay, 1)  # the share of what N adds that is left at the substep's end
    return Estimate(
        exp(-decay) * error + lasting * size * constant * (MARGIN * angle) ** order,
        where(left == 0, 1, MIDWAY) * _size(drift) + ROUNDING * _size(start),
        lasting * jump,
        minimum(constant * decay ** (order - 1), 1.5 / order) * _size(change),
    )


def _size(x: Complex) -> Node:
    return add_all(abs(part) for part in x.parts if part is not ZERO)
