"""What an equation's operators are on a grid: stencils, or Fourier multipliers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

from rplpo_fast.pde.boundary import AXES
from rplpo_fast.stencil.differences import central_taps
from rplpo_fast.stencil.fourier import Basis, Complex, mode, multiplied, odd, stencil_symbol
from rplpo_fast.stencil.graph import (
    ONE,
    ZERO,
    Node,
    add_all,
    index,
    number,
    stencil,
    substitute,
    symbol,
    where,
)
from rplpo_fast.stencil.linearity import affine_terms

SPECTRAL = "spectral"
Signs = tuple[tuple[int, int] | None, ...]  # under each side's mirror; None on a periodic axis


@dataclass(frozen=True)
class Space:
    """A grid and the order of its differences, without any of their values."""

    shape: tuple[int, ...]
    periodic: tuple[bool, ...]
    nodes: bool
    order: int | str
    period: tuple[int, ...]  # in cells, after which any of the fields repeats by reflection
    like: tuple[int, ...]  # the first axis with the same spacing, so that differences share factors
    moved: tuple[bool, ...]  # whether the origin is other than 0

    @property
    def axes(self) -> range:
        return range(len(self.shape))

    def spacing(self, axis: int) -> Node:
        return number(f"spacing{self.like[axis]}")

    def position(self, axis: int, cells: Node | float) -> Node:
        """The coordinate that is some spacings from the box's low side."""
        return (number(f"origin{axis}") if self.moved[axis] else 0) + self.spacing(axis) * cells

    def coordinate(self, axis: int) -> Node:
        i, n = index(axis), self.shape[axis]
        if self.periodic[axis]:
            return self.position(axis, where(i < 0, i + n, where(i < n, i, i - n)))
        return self.position(axis, i if self.nodes else i + 0.5)

    def leaves(self) -> dict[Node, Node]:
        """What a traced function's coordinates and spacings are here."""
        found = {symbol(f"coordinate{axis}"): self.coordinate(axis) for axis in self.axes}
        return found | {number(f"spacing{axis}"): self.spacing(axis) for axis in self.axes}

    def basis(self, signs: Signs | int = 1) -> Basis:
        if isinstance(signs, int):
            signs = tuple(None if wraps else (signs, signs) for wraps in self.periodic)
        return Basis(self.shape, self.period, signs, self.nodes)

    def symbol(self, axis: int, degree: int) -> Complex:
        """What a derivative multiplies each mode by."""
        period = self.period[axis]
        if isinstance(self.order, int):
            taps = tuple((k, float(w)) for k, w in central_taps(degree, self.order))
            unit = stencil_symbol(axis, taps, period)
        else:
            angle = 2 * math.pi / period * mode(axis)
            unit = odd(angle, axis, period) if degree == 1 else Complex(-(angle**2))
        return unit * (1 / self.spacing(axis) ** degree)

    def derivative(self, u: Node, axis: int, degree: int = 1) -> Node:
        if isinstance(self.order, int):
            return stencil(u, axis, central_taps(degree, self.order)) / self.spacing(axis) ** degree
        if not self.periodic[axis]:
            raise ValueError(
                f'order="spectral" differentiates along periodic axes only, but {AXES[axis]} is '
                f"bounded; use order=6, 4 or 2"
            )
        return ZERO if u.uniform else multiplied(u, self.symbol(axis, degree), self.basis())

    def diffusion(self, a: Node, u: Node) -> Node:
        if not isinstance(self.order, int):
            return add_all(self.derivative(a * self.derivative(u, i), i) for i in self.axes)
        one, terms = Fraction(1), []
        for axis in self.axes:
            for k, weight in central_taps(2, self.order):
                if k > 0:
                    mean = stencil(a, axis, [(0, one / 2), (k, one / 2)])
                    rise = stencil(u, axis, [(0, -one), (k, one)])
                    outflow = stencil(mean * rise, axis, [(-k, -weight), (0, weight)])
                    terms.append(outflow / self.spacing(axis) ** 2)
        return add_all(terms)

    def divergence(self, flux: Node, axis: int, closed: tuple[bool, bool]) -> Node:
        """The central difference, as one between fluxes on the faces."""
        if not any(closed) or not isinstance(self.order, int):
            return self.derivative(flux, axis)
        taps = central_taps(1, self.order)
        reach = range(-(self.order // 2), self.order // 2)
        on_face = stencil(flux, axis, [(j, sum(w for k, w in taps if k > j)) for j in reach])
        return self.between_faces(on_face, axis, closed)

    def between_faces(self, flux: Node, axis: int, closed: tuple[bool, bool]) -> Node:
        """`flux` is on each cell's low face. None passes the ends that are `closed`."""
        i, size, share = index(axis), self.shape[axis], ONE
        for high in (high for high in (False, True) if closed[high]):
            flux = where(i == size * high, 0, flux)
            if self.nodes:  # one at a wall has half a cell, so its open face counts twice
                share = where(i == (size - 1) * high, 2, share)
        return share * stencil(flux, axis, [(0, -1), (1, 1)]) / self.spacing(axis)

    def inverse_laplacian(self, u: Node, signs: Signs | int) -> Node:
        total = add_all(self.symbol(axis, 2).real for axis in self.axes)
        return multiplied(u, _inverse(total), self.basis(signs))

    def mean(self, u: Node) -> Node:
        waves = add_all(abs(mode(axis)) for axis in self.axes)
        return multiplied(u, Complex(where(waves == 0, 1, 0)), self.basis())

    def dealiased(self, tendency: Node, fields: Sequence[Node], share: float) -> Node:
        """With the short waves taken out before and after the nonlinear terms."""
        kept = ONE
        for axis, n in enumerate(self.shape):
            highest = max(math.floor(share * (n // 2) - 1 + 1e-9), 0)  # the mean always stays
            kept = where(abs(mode(axis)) <= highest, kept, 0)
        linear, nonlinear = affine_terms(tendency, fields)
        smooth = {u: multiplied(u, Complex(kept), self.basis()) for u in fields}
        return linear + multiplied(substitute([nonlinear], smooth)[0], Complex(kept), self.basis())

    def projected(self, velocity: Sequence[Node], pressure_signs: Signs) -> list[Node]:
        """Without its gradient part. What is left has no divergence as the stencils take it."""
        basis, symbols = self.basis(pressure_signs), [self.symbol(a, 1) for a in self.axes]
        inverse = _inverse(add_all((each * each).real for each in symbols))
        if all(self.periodic):
            spread = add_all(self.derivative(u, axis) for axis, u in enumerate(velocity))
            pressure = multiplied(spread, inverse, basis)
            return [u - self.derivative(pressure, axis) for axis, u in enumerate(velocity)]
        # Through the transforms, each component is reflected as a wall reflects it.
        parts = [(u, symbols[axis], basis.flipped(axis)) for axis, u in enumerate(velocity)]
        pressure = multiplied(add_all(multiplied(*part, basis) for part in parts), inverse, basis)
        return [u - multiplied(pressure, slope, basis, own) for u, slope, own in parts]


def _inverse(real: Node) -> Complex:
    return Complex(where(real != 0, 1 / real, 0))
