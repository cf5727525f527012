"""Time-stepping schemes, as data. A new one is an entry in `SCHEMES`."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

MAX_STAGES = 16


class Scheme:
    """How a residual is made from consecutive frames."""

    order: int | None
    span = 2  # the frames in one residual


class OneStep(Scheme):
    """A scheme that can advance a state, in substeps of several stages."""

    times: tuple[float, ...]  # of the stages, as shares of a substep
    reach: float  # the largest |eigenvalue| × substep that it is given

    @property
    def error_term(self) -> tuple[int, float]:
        """p and c, where a substep of u' = λu errs by c (λh)^(p + 1)."""
        assert self.order
        return self.order, 1 / math.factorial(self.order + 1)


@dataclass(frozen=True, init=False)
class Tableau(OneStep):
    """An explicit Runge–Kutta scheme of your own, to pass as `scheme=`.

    Args:
        a: a row for each stage, with the weights of the stages before it; a square matrix with
            zeros on and above the diagonal will do.
        b: the stages' weights in the step.
        order: the order of accuracy, if known.
        reach: the largest |eigenvalue| × step that `substeps="auto"` allows. By default, the
            radius of the left half-disc on which a step amplifies by at most 1%.

    Raises:
        ValueError: the tableau is implicit, has over 16 stages, or `b` does not sum to 1.

    Examples:
        >>> import rplpo_fast as rf
        >>> ralston = rf.Tableau([[], [2 / 3]], [1 / 4, 3 / 4], order=2)
        >>> ralston.stages
        2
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
        times = tuple(round(math.fsum(row), 14) for row in lower)
        self.__dict__.update(a=lower, b=weights, order=order, times=times)
        self.__dict__.update(reach=reach or self._stable_radius())

    @property
    def stages(self) -> int:
        """How many tendencies a step takes."""
        return len(self.b)

    @property
    def error_term(self) -> tuple[int, float]:
        terms = enumerate([*self._powers(), 0.0])
        errors = ((p, abs(term - 1 / math.factorial(p + 1))) for p, term in terms)
        return next((p, c) for p, c in errors if p and c * math.factorial(p + 1) > 1e-3)

    def nested(self) -> "Tableau | None":
        """A scheme that takes the same step on a linear equation, by Horner's rule, if any does.

        Each of its stages needs only the one before, so less has to be kept in memory.
        """
        powers = self._powers()
        if not all(powers):
            return None
        ratios = [high / low for low, high in pairwise(powers)][::-1]
        rows = [[0.0] * i + [ratio] for i, ratio in enumerate(ratios)]
        return Tableau([[], *rows], [0.0] * len(rows) + [powers[0]], reach=self.reach)

    def _powers(self) -> list[float]:
        """The stability polynomial's coefficients, from the first power on."""
        powers, vector = [], [1.0] * self.stages
        for _ in self.b:
            powers.append(sum(w * x for w, x in zip(self.b, vector, strict=True)))
            vector = [sum(w * x for w, x in zip(row, vector, strict=False)) for row in self.a]
        return powers

    def _stable_radius(self) -> float:
        radii = np.arange(1, 400) / 20
        z = radii[:, None] * np.exp(1j * np.linspace(np.pi / 2, np.pi, 46))
        slopes: list[np.ndarray] = []
        for row in (*self.a, self.b):
            growth = 1 + sum(w * k for w, k in zip(row, slopes, strict=True))
            slopes.append(z * growth)
        first_unstable = int(np.argmax(np.abs(growth).max(axis=1) > 1.01))
        return float(radii[max(first_unstable - 1, 0)])


# (k, c) -> φ_k(c h L), for the linear part L. φ_0 is the exponential.
Phi = Callable[[int, float], Any]


@dataclass(frozen=True)
class Exponential(OneStep):
    """A Runge–Kutta scheme that takes the linear part exactly.

    `rows` gives its tableau from the φ-functions: a row for each stage after the first, then b.
    """

    rows: Callable[[Phi], list[list[Any]]]
    times: tuple[float, ...]
    order: int
    reach: float

    def __repr__(self) -> str:
        return self.rows.__name__


def _etdrk2(phi: Phi) -> list[list[Any]]:
    return [[phi(1, 1)], [phi(1, 1) - phi(2, 1), phi(2, 1)]]


def _etdrk4(phi: Phi) -> list[list[Any]]:
    half, one, two, three = phi(1, 0.5) * 0.5, phi(1, 1), phi(2, 1), phi(3, 1)
    middle = 2 * two - 4 * three
    ends = [one - 3 * two + 4 * three, middle, middle, 4 * three - two]
    return [[half], [0, half], [half * (phi(0, 0.5) - 1), 0, 2 * half], ends]


@dataclass(frozen=True)
class Multistep(Scheme):
    """The residual Σ a[j] u[j] − dt Σ b[j] T(u[j]) of some frames. It takes no step."""

    a: tuple[float, ...]
    b: tuple[float, ...]
    order: int

    @property
    def span(self) -> int:  # type: ignore[override]
        return len(self.a)


SCHEMES: dict[str, Scheme] = {
    # Euler and RK2 amplify every undamped wave; at their reach the fastest grows 12% a step.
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
    # A reach of 1 is a Courant number of 1/2, up to which limited fluxes make no new extrema.
    "ssprk2": Tableau([[], [1]], [1 / 2, 1 / 2], order=2, reach=1.0),
    "ssprk3": Tableau([[], [1], [1 / 4, 1 / 4]], [1 / 6, 1 / 6, 2 / 3], order=3, reach=1.0),
    # Cox and Matthews's.
    "etdrk2": Exponential(_etdrk2, (0, 1), order=2, reach=1.0),
    "etdrk4": Exponential(_etdrk4, (0, 1 / 2, 1 / 2, 1), order=4, reach=2.6),
    "crank_nicolson": Multistep((-1, 1), (1 / 2, 1 / 2), order=2),
    "central": Multistep((-1 / 2, 0, 1 / 2), (0, 1, 0), order=2),
}


def find_scheme(scheme: str | Tableau) -> Scheme:
    if isinstance(scheme, Tableau):
        return scheme
    if not isinstance(scheme, str) or scheme not in SCHEMES:
        raise ValueError(f"scheme must be one of {(*SCHEMES,)} or an rf.Tableau; got {scheme!r}")
    return SCHEMES[scheme]
