"""From a residual to a loss: reductions, weights, and the cells that do not count."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeGuard

import torch
from torch import Tensor

from rplpo_fast import runtime
from rplpo_fast.nn import weights
from rplpo_fast.nn.module import EquationModule, Values
from rplpo_fast.nn.value_and_grad import ValueAndGrad, value_and_grad
from rplpo_fast.pde.equation import Equation
from rplpo_fast.pde.grid import Grid
from rplpo_fast.pde.schemes import OneStep
from rplpo_fast.plans.tasks import TASKS, Reduction, Task, Trajectory
from rplpo_fast.runtime.interpreted import by_field
from rplpo_fast.torch_internals import can_keep, can_look_at

REDUCTIONS = {"mean": Reduction.MEAN, "sum": Reduction.SUM, "none": Reduction.EACH}


class ResidualLoss(EquationModule):
    """The weighted mean square of a residual. Subclasses say which residual."""

    _radius: tuple[int, ...]  # of one evaluation's stencils

    def __init__(
        self, equation: Equation, grid: Grid, dt: float, options: Mapping[str, Any]
    ) -> None:
        super().__init__(equation, grid, dt, options)
        if clash := {"mask", "weight"} & set(self._equation.coefficient_names):
            raise ValueError(f"the loss takes {clash.pop()}= itself; rename that coefficient")
        self._reduction = REDUCTIONS[self._options["reduction"]]
        self._tasks = {name: form(self._reduction) for name, form in TASKS.items()}

    def _evaluate(
        self, task: Task, states: Sequence[Tensor], values: Values, t0: Any, **options: Any
    ) -> Tensor:
        return self._run(task, states, values, t0, **options)

    def _residual(self, form: type[Task], states: list[Tensor], given: dict[str, Any]) -> Tensor:
        values, t0 = self._values(given)
        cells, substeps, _ = self._reached(form, states, values, t0)
        residual = self._evaluate(form(), states, values, t0, substeps=substeps)
        residual = residual if cells is None else torch.where(cells != 0, residual, 0)
        if self._options.get("rate"):
            residual = residual * by_field(self._rates, residual, self._grid.ndim)
        return self._in_callers_layout(residual)

    def _loss(
        self,
        form: type[Task],
        states: list[Tensor],
        mask: Any,
        weight: Any,
        values: Values,
        t0: Any,
        **options: Any,
    ) -> Tensor:
        """`options` serve a loss with no mask and no weight."""
        if mask is None and weight is None:
            if not self._interior:
                return self._evaluate(self._tasks[form.name], states, values, t0, **options)
            cells, substeps, inside = self._reached(form, states, values, t0)
            share = 1.0 if self._reduction == Reduction.SUM else 1 / inside
            task = form(self._reduction, True)
            return self._evaluate(
                task, [*states, cells], values, t0, substeps=substeps, share=share, **options
            )
        state, layout = states[0], (self._grid.ndim, self._channels_last)
        simple = self._reduction == Reduction.MEAN and form is not Trajectory and not self._interior
        if simple and weight is None and _is_plain_mask(mask):
            ones, count = weights.ones_and_count(mask, state.dtype)
            ones = (
                ones
                if ones.shape == self._grid.shape and ones.dim() > 1 and state.is_cpu
                else weights.place_weight(ones, "mask", state, *layout)
            )
            loss = self._evaluate(
                form(Reduction.MEAN, True),
                [*states, ones],
                values,
                t0,
                share=ones.numel() / max(count, 1),
            )
            if not _has_nan(loss):
                return loss
        by_frame = weight = weights.combine(mask, weight, state, *layout)
        cells, substeps, _ = self._reached(form, states, values, t0)
        if form is Trajectory and by_frame.shape[1] > 1:
            weight = weights.of_residuals(by_frame, self._scheme.span)  # type: ignore[union-attr]
        weight = weight if cells is None else weight * cells
        if can_look_at(state):  # a fused kernel gives NaN for any missing value, so it goes first
            loss = self._reduce(form, states, values, t0, weight, substeps)
            if not _has_nan(loss):
                return loss
        return self._around_missing(form, states, values, t0, weight, by_frame == 0, substeps)

    def _value_and_grad(
        self,
        form: type[Task],
        check: Callable[..., list[Tensor]],
        states: dict[str, Any],
        mask: Any,
        weight: Any,
        given: dict[str, Any],
    ) -> ValueAndGrad:
        """`check` makes the task's tensors of the caller's `states`."""
        values, t0 = self._values(given)
        plain = mask is None and weight is None and not self._equation.constraints

        def compute(own: list[Any], values: Values, run: Callable[..., Tensor]) -> Tensor:
            options = {"run": run} if plain else {}  # the others may take several kernels
            return self._loss(form, check(*own), mask, weight, values, t0, **options)

        return value_and_grad(self, compute, states, values, [t0, form.name if plain else None])

    def _around_missing(
        self,
        form: type[Task],
        states: Sequence[Tensor],
        values: Values,
        t0: Any,
        weight: Tensor,
        excluded: Tensor,
        substeps: int | None,
    ) -> Tensor:
        """The loss over the cells whose stencils reach no excluded value that is not finite."""
        ndim = self._grid.ndim
        filled = [weights.fill_missing(state, excluded, ndim) for state in states]
        unused = excluded.flatten(1, -ndim - 1).all(1)
        known = values | {
            name: weights.fill_missing(
                value.squeeze(-1 if self._channels_last else 1)
                if value.dim() == ndim + 2
                else value,
                unused,
                ndim,
            )
            for name, value in values.items()
            if isinstance(value, Tensor) and value.dim() > 1
        }
        with torch.no_grad():
            raw = self._evaluate(form(), states, values, t0, substeps=substeps, strict=True)
            mended = self._evaluate(form(), filled, known, t0, substeps=substeps, strict=True)
        counted = weight.expand_as(raw).flatten(1).any(1)
        weight = weight * (raw.isfinite() | ~mended.isfinite())
        left = weight.flatten(1).any(1)
        lost = (counted & ~left).any() if self._reduction == Reduction.EACH else ~left.any()
        if can_look_at(weight) and lost:
            remedy = (
                "a Fourier transform spreads it over its sample, so"
                if self._main.problem.transforms
                else 'use a lower order, fewer substeps or scheme="crank_nicolson", or'
            )
            raise ValueError(
                f"every counted cell's stencils reach a missing value; {remedy} fill the excluded "
                "cells with finite values"
            )
        return self._reduce(form, filled, known, t0, weight, substeps)

    def _reduce(
        self,
        form: type[Task],
        states: Sequence[Tensor],
        values: Values,
        t0: Any,
        weight: Any,
        substeps: int | None,
    ) -> Tensor:
        shape, ndim = form().cells(self._main.problem, states[0].shape, 1), self._grid.ndim
        each = self._reduction == Reduction.EACH
        if self._reduction != Reduction.SUM:
            weight = weights.normalise(weight, ndim, each)
        if not weight.requires_grad:
            return self._evaluate(
                form(self._reduction, True), [*states, weight], values, t0, substeps=substeps
            )
        residual = self._evaluate(form(), states, values, t0, substeps=substeps)
        residual = torch.where(residual.isfinite() | (weight != 0), residual, 0)
        squares = weight * (by_field(self._per_field["gain"], residual, ndim) * residual) ** 2
        if each:
            return squares.flatten(-ndim).mean(-1).view(shape[0], -1, len(self._fields)).mean(1)
        return squares.sum() if self._reduction == Reduction.SUM else squares.mean()

    def _reached(
        self, form: type[Task], states: Sequence[Tensor], values: Values, t0: Any
    ) -> tuple[Any, int | None, float]:
        """Any cells inside "interior" sides, the substeps that decide them, and their share."""
        if not self._interior:
            return None, None, 1.0
        substeps = stages = 1
        if isinstance(self._scheme, OneStep):
            starts = states[0][:, :-1] if form is Trajectory else states[0]
            substeps = self._substeps or self._count(starts, values, t0)
            stages = substeps * len(self._scheme.times)
        reach, state = tuple([stages * radius for radius in self._radius]), states[0]
        layout = (
            self._grid.shape,
            self._interior_sides,
            reach,
            state.dim(),
            state.dtype,
            state.device,
        )
        find = weights.recently_reached_cells if can_keep(state) else weights.reached_cells
        cells, inside = find(*layout)
        return cells, substeps, inside

    def _source(self, form: type[Task], states: list[Tensor], given: dict[str, Any]) -> str:
        return self._run(form(Reduction.MEAN), states, *self._values(given), run=runtime.source)


def _is_plain_mask(mask: object) -> TypeGuard[Tensor]:
    """Whether counting a mask's cells is cheap."""
    return (
        isinstance(mask, Tensor) and mask.is_cpu and mask.dtype == torch.bool and can_look_at(mask)
    )


def _has_nan(loss: Tensor) -> bool:
    return math.isnan((loss.sum() if loss.dim() else loss).item())
