"""Time-stepping schemes, as data."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

CRANK_NICOLSON = "crank_nicolson"
MAX_STAGES = 16


@dataclass(frozen=True, init=False)
class Tableau:
    """An explicit Runge–Kutta scheme.

    Args:
        a: a row for each stage, with the weights of the stages before it; a square matrix with
            zeros on and above the diagonal will do.
        b: the stages' weights in the step.
        order: the order of accuracy, if known.
        reach: the largest |eigenvalue| × step that `substeps="auto"` allows. By default, the
            radius of the left half-disc on which a step amplifies by at most 1%.
    """

    a: tuple[tuple[float, ...], ...]
    b: tuple[float, ...]
    order: int | None
    reach: float

    def __init__(
        self,
        a: Sequence[Sequence[float]],
        b: Sequence[float],
        order: int | None = None,
        reach: float | None = None,
    ) -> None:
        rows, weights = [tuple(map(float, row)) for row in a], tuple(map(float, b))
        if len(rows) == len(weights) - 1:  # the first stage's row is empty
            rows.insert(0, ())
        if not len(rows) == len(weights) <= MAX_STAGES or any(
            len(row) < i or any(row[i:]) or not all(map(math.isfinite, row))
            for i, row in enumerate(rows)
        ):
            raise ValueError(
                f"an explicit tableau has at most {MAX_STAGES} weights in b, and for each a row of "
                f"a with entries for the earlier stages only; got a={a!r}, b={b!r}"
            )
        if not math.isclose(sum(weights), 1, abs_tol=1e-6):
            raise ValueError(f"a tableau's weights b must sum to 1; got {sum(weights)}")
        if reach is not None and not reach > 0:
            raise ValueError(f"a tableau's reach must be above 0; got {reach}")
        lower = tuple(row[:i] for i, row in enumerate(rows))
        self.__dict__.update(a=lower, b=weights, order=order)
        self.__dict__.update(reach=reach or self._stable_radius())

    @property
    def stages(self) -> int:
        return len(self.b)

    def nested(self) -> "Tableau | None":
        """A scheme that takes the same step on a linear equation, by Horner's rule, if any does.

        Each of its stages needs only the one before, so less has to be kept in memory.
        """
        powers, vector = [], [1.0] * self.stages  # the stability polynomial's coefficients
        for _ in self.b:
            powers.append(sum(w * x for w, x in zip(self.b, vector, strict=True)))
            vector = [sum(w * x for w, x in zip(row, vector, strict=False)) for row in self.a]
        if not all(powers):
            return None
        ratios = [high / low for low, high in pairwise(powers)][::-1]
        rows = [[0.0] * i + [ratio] for i, ratio in enumerate(ratios)]
        return Tableau([[], *rows], [0.0] * len(rows) + [powers[0]], reach=self.reach)

    def _stable_radius(self) -> float:
        radii = np.arange(1, 400) / 20
        z = radii[:, None] * np.exp(1j * np.linspace(np.pi / 2, np.pi, 46))
        slopes: list[np.ndarray] = []
        for row in (*self.a, self.b):
            growth = 1 + sum(w * k for w, k in zip(row, slopes, strict=True))
            slopes.append(z * growth)
        first_unstable = int(np.argmax(np.abs(growth).max(axis=1) > 1.01))
        return float(radii[max(first_unstable - 1, 0)])


# Euler and RK2 amplify every undamped wave; at their reach the fastest grows 12% a step.
SCHEMES = {
    "euler": Tableau([[]], [1], order=1, reach=0.5),
    "rk2": Tableau([[], [1 / 2]], [0, 1], order=2, reach=1.0),
    "rk3": Tableau([[], [1 / 2], [-1, 2]], [1 / 6, 2 / 3, 1 / 6], order=3, reach=1.7),
    "rk4": Tableau(
        [[], [1 / 2], [0, 1 / 2], [0, 0, 1]], [1 / 6, 1 / 3, 1 / 3, 1 / 6], order=4, reach=2.6
    ),
    "rk5": Tableau(
        [
            [],
            [1 / 4],
            [1 / 8, 1 / 8],
            [0, -1 / 2, 1],
            [3 / 16, 0, 0, 9 / 16],
            [-3 / 7, 2 / 7, 12 / 7, -12 / 7, 8 / 7],
        ],
        [7 / 90, 0, 32 / 90, 12 / 90, 32 / 90, 7 / 90],
        order=5,
        reach=1.7,
    ),
}


def find_tableau(scheme: str | Tableau) -> Tableau | None:
    """The tableau of a scheme. Crank–Nicolson has none."""
    if isinstance(scheme, Tableau):
        return scheme
    if not isinstance(scheme, str) or scheme not in (*SCHEMES, CRANK_NICOLSON):
        raise ValueError(
            f"scheme must be one of {(*SCHEMES, CRANK_NICOLSON)} or an rf.Tableau; got {scheme!r}"
        )
    return SCHEMES.get(scheme)
