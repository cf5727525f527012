"""What `rf.check` finds, as numbers and as text."""

import math
from dataclasses import dataclass, field

import torch
from torch import Tensor


@dataclass(frozen=True)
class Suggestion:
    """A change to the set-up, and the relative residual with it on a sample of the frames."""

    #: "substeps", "scheme", "points", "ends", "t0", "dt", "coefficient", "extent", "boundary",
    #: "boundary_values", "axes", "fields", "order", "dealias" or "term".
    kind: str
    value: object
    advice: str
    residual: float
    #: Further changes, if the frames fit only with all of them.
    together_with: tuple["Suggestion", ...] = ()


@dataclass(frozen=True, eq=False)
class Report:
    """Each residual is a root mean square over that of the frames' change: 0.01 is 1%.

    Fields differ in size, so each is divided by its own change, and the worst one counts.
    """

    tolerance: float
    by_field: dict[str, float]
    #: Entry i is for the step from frame i to frame i + 1.
    by_frame: Tensor = field(repr=False)
    #: (field, *space), over all trajectories and frames.
    by_cell: Tensor = field(repr=False)
    edges: float
    interior: float
    steady: bool
    #: The loss's setting, and the most that any of the states needs. None if it takes no steps.
    substeps: int | str | None
    stable_substeps: int | None
    #: Whether the residual is finite, and the loss takes enough steps for it to stay so.
    stable: bool
    #: Where and why "auto" finds no step, if so. Such a loss's residuals are infinite.
    failure: str | None = None
    #: That trajectory and frame.
    failed_at: tuple[int, int] | None = None
    #: The best first.
    suggestions: tuple[Suggestion, ...] = ()

    @property
    def residual(self) -> float:
        return max(self.by_field.values())

    @property
    def median(self) -> float:
        """The middle frame's residual. In `residual`, frames count by how much they change."""
        return float(self.by_frame.median())

    @property
    def ok(self) -> bool:
        return self.residual < self.tolerance

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        if self.failure and self.substeps == "auto":
            headline = f"UNSTABLE: the loss finds no step {self.failure}."
            return "\n".join([headline, *self._advice()])
        rows = {
            "by field": ", ".join(f"{k} {percent(v)}" for k, v in self.by_field.items()),
            "by frame": None if self.steady else self._frames(),
            "by place": f"edges {percent(self.edges)}, interior {percent(self.interior)}",
            "stability": None if self.steady else self._stability(),
        }
        what, measure = ("states", "its terms") if self.steady else ("frames", "their change")
        return "\n".join(
            [
                f"The {what} {'fit' if self.ok else 'do not fit'} the equation: the residual is "
                f"{percent(self.residual)} of {measure} (limit {percent(self.tolerance)}).",
                *(f"  {name:<10} {text}" for name, text in rows.items() if text),
                *self._advice(),
            ]
        )

    def _frames(self) -> str:
        values, worst = self.by_frame, int(torch.argmax(self.by_frame))
        return (
            f"first {percent(values[0])}, median {percent(self.median)}, "
            f"last {percent(values[-1])}, worst {percent(values[worst])} (from frame {worst})"
        )

    def _stability(self) -> str:
        if self.failure:
            return (
                f'UNSTABLE with substeps={self.substeps}, and "auto" finds no step {self.failure}'
            )
        if not math.isfinite(self.residual):
            needed = f"; these states need {self.stable_substeps} substeps"
            return "UNSTABLE: the residual is not finite" + needed * bool(self.stable_substeps)
        if self.substeps is None:
            return "the scheme is implicit and takes no steps"
        needed = f"these states need {self.stable_substeps}"
        return f"{'stable' if self.stable else 'UNSTABLE'} with substeps={self.substeps}; {needed}"

    def _advice(self) -> list[str]:
        lead = "A better fit comes from" if self.ok else "The likely cause is"
        lead = "Stability comes from" if self.ok and not self.stable else lead
        lines = [
            f"{'Another candidate is' if index else lead} {suggestion.advice}"
            + "".join(f"; and also {other.advice}" for other in suggestion.together_with)
            + f". On a sample, that leaves {percent(suggestion.residual)}."
            for index, suggestion in enumerate(self.suggestions)
        ]
        if self.ok and self.median >= self.tolerance:
            lines.insert(0, "But most frames miss the limit: a few with large changes hide them.")
        if lines or self.ok:
            return lines
        return [
            "No change that was tried explains it. Look at the units, the kinds of boundary "
            "and the equation's terms, and at whether the data are noisy or were coarsened."
        ]


def percent(share: float | Tensor) -> str:
    if not math.isfinite(value := 100 * float(share)):
        return "infinite"
    return f"{value:.0f}%" if 100 <= value < 1e6 else f"{value:.3g}%"
