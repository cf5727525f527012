"""The plain torch back end: it evaluates the forward expressions, and autograd does the rest."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from rplpo_fast.backends import fourier
from rplpo_fast.stencil.differences import Margin, tap_terms, weighted_sum
from rplpo_fast.stencil.ghosts import Side, Sides, ghost_cells
from rplpo_fast.stencil.listing import Line, Listing
from rplpo_fast.stencil.operations import OPERATIONS

FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    op: getattr(torch, op, None) or getattr(torch, row.alias) for op, row in OPERATIONS.items()
} | {"and": operator.and_, "or": operator.or_, "not": operator.invert}


class Padded(NamedTuple):
    """Values on the last axes out to `margin`. An axis of size 1 broadcasts, and has no margin."""

    values: Tensor
    margin: Margin


class Interpreter:
    """What does not depend on the state stays in float64 until it meets what does."""

    def __init__(
        self,
        shape: tuple[int, ...],
        period: tuple[int, ...],
        numbers: Mapping[str, float],
        like: Tensor,
    ) -> None:
        self.shape, self.period, self.numbers = shape, period, numbers
        self.dtype, self.device, self.ndim = like.dtype, like.device, len(shape)
        self.wide = torch.float32 if like.device.type == "mps" else torch.float64
        self.inside = ((0, 0),) * self.ndim

    def number(self, value: float) -> Tensor:
        """Made on the device, so that nothing waits for a copy."""
        return torch.full((), value, dtype=self.wide, device=self.device)

    def evaluate(
        self, listing: Listing, inputs: Sequence[Padded], margin: Margin = ()
    ) -> list[Tensor]:
        """The results, which may need broadcasting. A pointwise listing may be given a `margin`."""
        values: list[Padded] = []
        spectra: dict[tuple, Tensor] = {}
        for line in listing.lines:
            own = margin or line.margin
            args = [values[i] for i in line.args]
            if line.op == "input":
                values.append(inputs[line.data])
            elif line.op == "fft":
                (kind, part), field = line.data, self.window(args[0], self.inside).to(self.dtype)
                if (line.args, kind) not in spectra:
                    whole = field.expand(*field.shape[: -self.ndim], *self.shape)
                    spectra[line.args, kind] = torch.view_as_real(
                        fourier.forward(whole, kind.basis)
                    )
                values.append(Padded(spectra[line.args, kind][..., part], self.inside))
            elif line.op == "ifft":
                parts = torch.broadcast_tensors(*(arg.values.to(self.dtype) for arg in args))
                field = fourier.inverse(torch.complex(*parts), line.data.basis)
                values.append(self.pad(field, own, line.data.basis.sides()))
            else:
                values.append(Padded(self._compute(line, args, own), own))
        results = [(values[i], listing.lines[i].spectral) for i in listing.results]
        return [
            (x.values if modes else self.window(x, margin or self.inside)).to(self.dtype)
            for x, modes in results
        ]

    def _compute(self, line: Line, args: list[Padded], margin: Margin) -> Tensor:
        if line.op in ("const", "number"):
            return self.number(line.data if line.op == "const" else self.numbers[line.data])
        if line.op == "index":
            (low, high), size = margin[line.data], self.shape[line.data]
            return self._along(line.data, -low, size + high)
        if line.op == "mode":
            period, half = self.period[line.data], self.period[line.data] // 2
            if line.data == self.ndim - 1:
                return self._along(line.data, 0, half + 1)
            return (self._along(line.data, 0, period) + half) % period - half
        if line.op == "stencil":
            axis, taps = line.data
            return weighted_sum(tap_terms(taps, lambda k: self.window(args[0], margin, axis, k)))
        operands = [x.values if line.spectral else self.window(x, margin) for x in args]
        if line.moving:
            operands = [x.to(self.dtype) if x.is_floating_point() else x for x in operands]
        return FUNCTIONS[line.op](*operands)

    def _along(self, axis: int, start: int, stop: int) -> Tensor:
        values = torch.arange(start, stop, dtype=self.wide, device=self.device)
        return values.view([-1 if a == axis else 1 for a in range(self.ndim)])

    def window(self, x: Padded, margin: Margin, axis: int = 0, k: int = 0) -> Tensor:
        """The part of `x` within `margin` of the grid, moved `k` cells along `axis`."""
        values = x.values
        for a in range(self.ndim if values.dim() else 0):
            dim, size = a - self.ndim, self.shape[a] + sum(margin[a])
            if values.shape[dim] not in (1, size):
                values = values.narrow(dim, x.margin[a][0] - margin[a][0] + k * (a == axis), size)
        return values

    def pad(self, x: Tensor, margin: Margin, sides: Sides) -> Padded:
        widths = [max(0, *ends) for ends in margin]
        for axis, width in enumerate(widths):
            if x.dim() and (x.shape[axis - self.ndim] > 1 or self.shape[axis] == 1):
                x = self.extended(x, axis, width, sides[axis], {})
        return Padded(x, tuple((width, width) for width in widths))

    def extended(
        self,
        x: Tensor,
        axis: int,
        width: int,
        sides: tuple[Side, Side],
        given: Mapping[int, Tensor],
    ) -> Tensor:
        """`x` with ghost cells along an axis. `given` ones, and end cells, replace its own."""
        dim, size, cells = axis - self.ndim, self.shape[axis], []
        line = x.narrow(dim, 0, 1)
        for ghost, source, side in ghost_cells(sides, size, width):
            cell = x.narrow(dim, source, 1)
            if side.sign != 1:  # where a closure leaves ghosts out, any finite value will do
                cell = -cell if side.sign else cell
            cell = cell + self.numbers[side.offset] if side.offset else cell
            cells.append(given[ghost].expand_as(line) if ghost in given else cell)
        first, last = ([given[i].expand_as(line)] if i in given else [] for i in (0, size - 1))
        if not (cells or first or last):
            return x
        inner = x.narrow(dim, len(first), size - len(first) - len(last))
        return torch.cat([*cells[:width], *first, inner, *last, *cells[width:]], dim)
