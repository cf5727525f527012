"""What `rf.check` finds, as numbers and as text."""

from dataclasses import dataclass, field

import torch
from torch import Tensor


@dataclass(frozen=True)
class Suggestion:
    """One change to the set-up, and the relative residual with it on a sample of the frames."""

    #: "dt", "axes", "fields", "boundary", "substeps" or "order".
    kind: str
    value: object
    advice: str
    residual: float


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
    #: The loss's setting, and the most that any of the states needs. None for Crank–Nicolson.
    substeps: int | str | None
    stable_substeps: int | None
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

    @property
    def stable(self) -> bool:
        if self.substeps is None or self.stable_substeps is None:
            return self.substeps is None
        return self.substeps == "auto" or int(self.substeps) >= self.stable_substeps

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        verdict = "fit" if self.ok else "do not fit"
        rows = {
            "by field": ", ".join(f"{k} {percent(v)}" for k, v in self.by_field.items()),
            "by frame": self._frames(),
            "by place": f"edges {percent(self.edges)}, interior {percent(self.interior)}",
            "stability": self._stability(),
        }
        return "\n".join(
            [
                f"The frames {verdict} the equation: the residual is {percent(self.residual)} "
                f"of their change (limit {percent(self.tolerance)}).",
                *(f"  {name:<10} {text}" for name, text in rows.items()),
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
        if self.substeps is None:
            return "the scheme is implicit and takes no steps"
        if self.stable_substeps is None:
            return "UNSTABLE: no allowed number of steps per dt is enough for these states"
        needed = f"these states need {self.stable_substeps}"
        return f"{'stable' if self.stable else 'UNSTABLE'} with substeps={self.substeps}; {needed}"

    def _advice(self) -> list[str]:
        lead = "A better fit comes from" if self.ok else "The likely cause is"
        lines = [
            f"{'Another candidate is' if index else lead} {suggestion.advice}. "
            f"On a sample, that leaves {percent(suggestion.residual)}."
            for index, suggestion in enumerate(self.suggestions)
        ]
        if self.ok and self.median >= self.tolerance:
            lines.insert(0, "But most frames miss the limit: a few with large changes hide them.")
        if lines or self.ok:
            return lines
        return [
            "No single change that was tried explains it. Look at the coefficients, the extent, "
            "the units and missing terms, and at whether the data are noisy or were coarsened."
        ]


def percent(share: float | Tensor) -> str:
    value = 100 * float(share)
    return f"{value:.0f}%" if 100 <= value < 1e6 else f"{value:.3g}%"
