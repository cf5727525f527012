"""The plain torch back end: it evaluates the forward expressions, and autograd does the rest."""

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial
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
        self.fixed: dict[tuple[Listing, Margin], dict[int, Padded]] = {}  # kept for later stages

    def number(self, value: float) -> Tensor:
        """Made on the device, so that nothing waits for a copy."""
        return torch.full((), value, dtype=self.wide, device=self.device)

    def evaluate(
        self, listing: Listing, inputs: Sequence[Padded], margin: Margin = ()
    ) -> list[Tensor]:
        """The results, which may need broadcasting. A pointwise listing may be given a `margin`."""
        values: list[Padded] = []
        spectra: dict[tuple, Tensor] = {}
        windows: dict[tuple, Tensor] = {}
        traced = torch.compiler.is_compiling()
        fixed = {} if traced else self.fixed.setdefault((listing, margin), {})

        def window(i: int, own: Margin, axis: int = 0, k: int = 0) -> Tensor:
            """Each is cut once, since its gradient is as large as the whole."""
            if not k and values[i].margin == own:
                return values[i].values
            if (key := (i, own, axis if k else 0, k)) not in windows:
                windows[key] = self.window(values[i], own, axis, k)
            return windows[key]

        for i, line in enumerate(listing.lines):
            op, args, own = line.op, line.args, margin or line.margin
            if i in fixed:
                value = fixed[i]
            elif op == "input":
                value = inputs[line.data]
            elif op in FUNCTIONS:
                operands = [values[j].values if line.spectral else window(j, own) for j in args]
                operands = list(map(self._rounded, operands)) if line.moving else operands
                value = Padded(FUNCTIONS[op](*operands), own)
            elif op == "stencil":
                axis, taps = line.data
                terms = tap_terms(taps, partial(window, args[0], own, axis))
                value = Padded(weighted_sum(terms), own)
            elif op == "fft":
                (kind, part), field = line.data, window(args[0], self.inside).to(self.dtype)
                if (args, kind) not in spectra:
                    whole = field.expand(*field.shape[: -self.ndim], *self.shape)
                    spectra[args, kind] = torch.view_as_real(fourier.forward(whole, kind.basis))
                value = Padded(spectra[args, kind][..., part], self.inside)
            elif op == "ifft":
                parts = torch.broadcast_tensors(*(values[j].values.to(self.dtype) for j in args))
                field = fourier.inverse(torch.complex(*parts), line.data.basis)
                value = self.pad(field, own, line.data.basis.sides())
            else:
                value = Padded(self._leaf(line, own), own)
            if line.fixed and i not in fixed:
                value = Padded(self._rounded(value.values), value.margin) if line.rounded else value
                fixed[i] = value
            values.append(value)
        results = [
            values[i].values if listing.lines[i].spectral else window(i, margin or self.inside)
            for i in listing.results
        ]
        return [x if x.dtype == self.dtype else x.to(self.dtype) for x in results]

    def _rounded(self, x: Tensor) -> Tensor:
        return x.to(self.dtype) if x.dtype != self.dtype and x.is_floating_point() else x

    def _leaf(self, line: Line, margin: Margin) -> Tensor:
        if line.op in ("const", "number"):
            return self.number(line.data if line.op == "const" else self.numbers[line.data])
        if line.op == "index":
            (low, high), size = margin[line.data], self.shape[line.data]
            return self._along(line.data, -low, size + high)
        assert line.op == "mode"
        period, half = self.period[line.data], self.period[line.data] // 2
        if line.data == self.ndim - 1:
            return self._along(line.data, 0, half + 1)
        return (self._along(line.data, 0, period) + half) % period - half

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
        dim, size = axis - self.ndim, self.shape[axis]
        if sides[0].kind == "wrap" and 0 < width <= size:
            return torch.cat([x.narrow(dim, size - width, width), x, x.narrow(dim, 0, width)], dim)
        line = [*x.shape[:dim], 1, *x.shape[x.dim() + dim + 1 :]]

        def ghost(cell: int, source: int, side: Side) -> Tensor:
            if cell in given:
                return given[cell].expand(line)
            copy = x.narrow(dim, source, 1)
            copy = -copy if side.sign < 0 else copy  # under a closure, any finite value will do
            return copy + self.numbers[side.offset] if side.offset else copy

        cells = [ghost(*each) for each in ghost_cells(sides, size, width)]
        first, last = ([given[i].expand(line)] if i in given else [] for i in (0, size - 1))
        if first or last:
            x = x.narrow(dim, len(first), size - len(first) - len(last))
        parts = [*cells[:width], *first, x, *last, *cells[width:]]
        return torch.cat(parts, dim) if len(parts) > 1 else x
