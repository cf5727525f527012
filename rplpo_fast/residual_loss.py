"""From a residual to a loss: reductions, weights, and the cells that do not count."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from rplpo_fast import fused, operators, weights
from rplpo_fast.module import Coefficients, EquationModule
from rplpo_fast.problem import Call
from rplpo_fast.unfused import by_field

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

    def _evaluate(
        self, form: str, head: str, states: Sequence[Tensor], values: Coefficients, **options: Any
    ) -> Tensor:
        return self._run(operators.evaluate, self._main, form, head, states, values, **options)

    def _residual(self, form: str, states: Sequence[Tensor], given: Mapping[str, Any]) -> Tensor:
        values = self._coefficients(given)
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
        cells, substeps = self._reached(form, states, values)
        if mask is None and weight is None:
            return self._reduce(form, states, values, cells, substeps)
        state = states[0]
        layout = state, self._grid.ndim, self._channels_last
        by_frame = 1 if weight is None else weights.place_weight(weight, "weight", *layout)
        if mask is not None:  # not a product: a weight may be undefined in an excluded cell
            by_frame = torch.where(weights.place_weight(mask, "mask", *layout) != 0, by_frame, 0)
        by_frame = torch.as_tensor(by_frame).to(state.dtype)
        weight = by_frame
        if form == "trajectory" and by_frame.shape[1] > 1:  # a pair counts where both frames do
            weight = by_frame[:, 1:] * (by_frame[:, :-1] != 0)
        weight = weight if cells is None else weight * cells
        if self._can_look_at(state):
            loss = self._reduce(form, states, values, weight, substeps)
            if not loss.isnan().any():
                return loss
        return self._around_missing(form, states, values, weight, by_frame == 0, substeps)

    def _can_look_at(self, state: Tensor) -> bool:
        """Whether a fused kernel, which gives NaN for any missing value, can be tried first."""
        if not operators.is_eager() or state.is_meta:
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
        known = [
            weights.fill_missing(v, unused, ndim) if isinstance(v, Tensor) and v.dim() > 1 else v
            for v in values
        ]
        with torch.no_grad():
            raw = self._evaluate(form, "field", states, values, substeps=substeps)
            mended = self._evaluate(form, "field", filled, known, substeps=substeps)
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
                operators.stable_substeps, self._main, form, "field", states, values
            )
            stages = substeps * self._tableau.stages
        reach = [stages * radius for radius in self._radius]
        return weights.reached_cells(self._grid, reach, states[0]), substeps

    def _source(self, form: str, states: Sequence[Tensor], given: Mapping[str, Any]) -> str:
        def source(call: Call, tensors: Sequence[Tensor]) -> str:
            if call.backend == "torch":
                return "\n".join(map(str, call.problem.listing.lines))
            if operators.is_projected_by_fft(call):  # only its tendency is generated
                tendency = call._replace(
                    problem=call.problem.unprojected, form="instant", head="field"
                )
                return fused.source(tendency, [tensors[0], *tensors[len(states) :]], ())
            needs = [i < len(states) or t.requires_grad for i, t in enumerate(tensors)]
            return fused.source(call, tensors, needs)

        return self._run(source, self._main, form, "all", states, self._coefficients(given))
