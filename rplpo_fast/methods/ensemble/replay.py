"""Solving the last few frames again after each update, where a linear update would not do.

In a wide gap between gauges a chaotic flow's members differ too much for their sums to be flows.
Each update then leaves a little that no flow could do, and the gap is never found. So the readings
also move an earlier frame and the random changes since, and the solver makes the present of those.
"""

from torch import Tensor

from rplpo_fast.methods.ensemble.filter import Filter

WIDE = 0.3  # of a field's variation: a spread anywhere beyond this is no longer linear


def replayed(steps: Filter, trail: list[Tensor], wide: bool, time: float) -> list[Tensor]:
    """The members at `time`, and then the trail less the frames that it need no longer hold.

    A trail is the members of an earlier frame, and what each frame since has added to their steps.
    It grows to the model's `lookback` while the spread is `wide`, and otherwise runs out.
    """
    members, *changes = trail
    kept = min(len(changes) - (0 if wide else 2), steps.lookback - 1)
    for at, change in enumerate(changes):
        stepped = steps.step(members, time - (len(changes) - at) * steps.solver.dt)
        members = steps.bounds.limit(stepped, stepped + change)
        if at + 1 + kept == len(changes):
            trail = [members, *changes[at + 1 :]]
    return [members, *trail * (kept >= 0)]


def is_wide(steps: Filter, spread: Tensor) -> bool:
    widest = spread.flatten(1).amax(1).cpu().numpy()
    return bool((widest > WIDE * steps.variation).any())
