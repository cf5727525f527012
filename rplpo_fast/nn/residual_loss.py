"""From a residual to a loss: reductions, weights, and the cells that do not count."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeGuard

import torch
from torch import Tensor

from rplpo_fast.nn import arguments, weights
from rplpo_fast.nn.module import Coefficients, EquationModule
from rplpo_fast.plans.problem import Call
from rplpo_fast.runtime import autograd, fused
from rplpo_fast.runtime.unfused import by_field

REDUCTIONS = ("mean", "sum", "none")


class ResidualLoss(EquationModule):
    """The weighted mean square of a residual. Subclasses say which residual."""

    _radius: tuple[int, ...]  # of one evaluation's stencils

    def __init__(self, *arguments: Any, reduction: str, **options: Any) -> None:
        super().__init__(*arguments, **options)
        if reduction not in REDUCTIONS:
            raise ValueError(f"reduction must be one of {REDUCTIONS}; got {reduction!r}")
        if clash := {"mask", "weight"} & set(self._equation.coefficient_names):
            raise ValueError(f"the loss takes {clash.pop()}= itself; rename that coefficient")
        self._options |= {"scale": options["scale"], "reduction": reduction}
        self._reduction = reduction

    reduction = property(lambda self: self._reduction)

    def _states(self, form: str, given: Sequence[Tensor]) -> list[Tensor]:
        """A caller's states, checked."""
        if form == "instant":
            return [self._state(given[0], "state")]
        return self._pair(*given) if form == "pair" else self._frames(*given)

    def _pair(self, before: Tensor, after: Tensor) -> list[Tensor]:
        before, after = self._state(before, "before"), self._state(after, "after")
        arguments.check_device(after, "after", before)
        if before.shape != after.shape:
            sizes = f"{len(before)} and {len(after)}"
            raise ValueError(f"before and after must have the same batch size; got {sizes}")
        if before.dtype != after.dtype:
            raise TypeError(
                f"before and after must have one type; got {before.dtype} and {after.dtype}. "
                f"Convert one with .float() or .double()"
            )
        return [before, after]

    def _frames(self, frames: Tensor) -> list[Tensor]:
        frames = self._state(frames, "frames", timed=True)
        if frames.shape[1] < 2:
            raise ValueError("frames must have at least 2 times, to make a pair; got 1")
        return [frames]

    def _evaluate(
        self, form: str, head: str, states: Sequence[Tensor], values: Coefficients, **options: Any
    ) -> Tensor:
        return self._run(autograd.evaluate, self._main, form, head, states, values, **options)

    def _residual(self, form: str, states: Sequence[Tensor], given: Mapping[str, Any]) -> Tensor:
        return self._shortcuts.run(self._trimmed, states, self._coefficients(given), form)

    def _trimmed(self, given: Sequence[Tensor], values: Coefficients, form: str) -> Tensor:
        states = self._states(form, given)
        cells, substeps = self._reached(form, states, values)
        residual = self._evaluate(form, "field", states, values, substeps=substeps)
        residual = residual if cells is None else torch.where(cells != 0, residual, 0)
        return self._in_callers_layout(residual)

    def _loss(
        self,
        form: str,
        states: Sequence[Tensor],
        mask: Tensor | None,
        weight: Tensor | None,
        given: Mapping[str, Any],
    ) -> Tensor:
        values = self._coefficients(given)
        if mask is None and weight is None:
            return self._shortcuts.run(self._unweighted, states, values, form)
        simple = self._reduction == "mean" and form != "trajectory" and not self._interior
        if simple and weight is None and _is_plain_mask(mask, states[0]):
            ones, count = weights.ones_and_count(mask, states[0].dtype)
            loss = self._shortcuts.run(self._masked, (*states, ones), values, form, count)
            if not _has_nan(loss):
                return loss
        states = self._states(form, states)
        weight = weights.combine(mask, weight, states[0], self._grid.ndim, self._channels_last)
        return self._weighted(form, states, values, weight)

    def _unweighted(self, given: Sequence[Tensor], values: Coefficients, form: str) -> Tensor:
        states = self._states(form, given)
        return self._reduce(form, states, values, *self._reached(form, states, values))

    def _masked(
        self, given: Sequence[Tensor], values: Coefficients, form: str, count: int
    ) -> Tensor:
        """The mean where the last tensor is 1, as `count` of its values are, the rest being 0."""
        states = self._states(form, given[:-1])
        ones = weights.place_weight(
            given[-1], "mask", states[0], self._grid.ndim, self._channels_last
        )
        share = ones.numel() / states[0].numel() / max(count, 1)
        return self._evaluate(form, "all", states, values, weight=ones, share=share)

    def _weighted(
        self, form: str, states: Sequence[Tensor], values: Coefficients, by_frame: Tensor
    ) -> Tensor:
        cells, substeps = self._reached(form, states, values)
        weight = by_frame
        if form == "trajectory" and by_frame.shape[1] > 1:  # a pair counts where both frames do
            weight = by_frame[:, 1:] * (by_frame[:, :-1] != 0)
        weight = weight if cells is None else weight * cells
        if self._can_look_at(states[0]):
            loss = self._reduce(form, states, values, weight, substeps)
            if not _has_nan(loss):
                return loss
        return self._around_missing(form, states, values, weight, by_frame == 0, substeps)

    def _can_look_at(self, state: Tensor) -> bool:
        """Whether a fused kernel, which gives NaN for any missing value, can be tried first."""
        if not autograd.is_eager() or state.is_meta:
            return False
        return not (state.is_cuda and torch.cuda.is_current_stream_capturing())

    def _around_missing(
        self,
        form: str,
        states: Sequence[Tensor],
        values: Coefficients,
        weight: Tensor,
        excluded: Tensor,
        substeps: int,
    ) -> Tensor:
        """The loss over the cells whose stencils reach no excluded value that is not finite."""
        ndim = self._grid.ndim
        filled = [weights.fill_missing(state, excluded, ndim) for state in states]
        unused = excluded.flatten(1, -ndim - 1).all(1)
        known = values | {
            name: weights.fill_missing(value, unused, ndim)
            for name, value in values.items()
            if isinstance(value, Tensor) and value.dim() > 1
        }
        with torch.no_grad():
            raw = self._evaluate(form, "field", states, values, substeps=substeps, strict=True)
            mended = self._evaluate(form, "field", filled, known, substeps=substeps, strict=True)
        counted = weight.expand_as(raw).flatten(1).any(1)
        weight = weight * (raw.isfinite() | ~mended.isfinite())
        left = weight.flatten(1).any(1)
        lost = (counted & ~left).any() if self._reduction == "none" else ~left.any()
        if self._can_look_at(weight) and lost:
            raise ValueError(
                "every counted cell's stencils reach a missing value; use a lower order, fewer "
                'substeps or scheme="crank_nicolson", or fill the excluded cells with finite values'
            )
        return self._reduce(form, filled, known, weight, substeps)

    def _reduce(
        self,
        form: str,
        states: Sequence[Tensor],
        values: Coefficients,
        weight: Tensor | None,
        substeps: int,
    ) -> Tensor:
        shape, each = list(states[0].shape), self._reduction == "none"
        shape[1] -= form == "trajectory"
        head, share, ndim = "each" if each else "all", 1.0, self._grid.ndim
        if weight is not None:
            weight = weights.normalise(weight, shape, ndim, self._reduction)
        elif self._reduction != "sum":
            share = (shape[0] * len(self._fields) if each else 1) / math.prod(shape)
        if weight is None or not weight.requires_grad:
            options = {"weight": weight, "share": share, "substeps": substeps}
            return self._evaluate(form, head, states, values, **options)
        residual = self._evaluate(form, "field", states, values, substeps=substeps)
        residual = torch.where(residual.isfinite() | (weight != 0), residual, 0)
        squares = weight * by_field(self._per_field["importance"], residual, ndim) * residual**2
        by_frame = squares.flatten(-ndim).sum(-1)
        return by_frame.view(shape[0], -1, len(self._fields)).sum(1) if each else by_frame.sum()

    def _reached(
        self, form: str, states: Sequence[Tensor], values: Coefficients
    ) -> tuple[Tensor | None, int]:
        """The cells inside "interior" boundaries, and the substeps if they had to be decided."""
        if not self._interior:
            return None, 0
        substeps = stages = 1
        if self._tableau and form != "instant":
            substeps = self._substeps or self._run(
                autograd.stable_substeps, self._main, form, "field", states, values
            )
            stages = substeps * self._tableau.stages
        reach = [stages * radius for radius in self._radius]
        return weights.reached_cells(self._grid, reach, states[0]), substeps

    def _source(self, form: str, states: Sequence[Tensor], given: Mapping[str, Any]) -> str:
        def source(call: Call, tensors: Sequence[Tensor]) -> str:
            if call.backend == "torch":
                return "\n".join(map(str, call.problem.listing.lines))
            if autograd.is_projected_by_fft(call):  # only its tendency is generated
                tendency = call._replace(
                    problem=call.problem.unprojected, form="instant", head="field"
                )
                return fused.source(tendency, [tensors[0], *tensors[len(states) :]], ())
            needs = [i < len(states) or t.requires_grad for i, t in enumerate(tensors)]
            return fused.source(call, tensors, needs)

        values = self._coefficients(given)
        return self._run(source, self._main, form, "all", self._states(form, states), values)


def _is_plain_mask(mask: object, state: object) -> TypeGuard[Tensor]:
    """Whether counting a mask's cells is cheap, and `state`'s type is that of the computation."""
    return (
        isinstance(mask, Tensor)
        and mask.is_cpu
        and mask.dtype == torch.bool
        and getattr(state, "dtype", None) in (torch.float32, torch.float64)
        and autograd.is_eager()
    )


def _has_nan(loss: Tensor) -> bool:
    return math.isnan((loss.sum() if loss.dim() else loss).item())
