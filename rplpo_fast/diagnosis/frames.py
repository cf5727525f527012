"""Frames as a loss's user holds them, handed out as physical pairs."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from rplpo_fast.diagnosis.pairs import Pairs
from rplpo_fast.nn import arguments
from rplpo_fast.nn.coefficients import as_coefficient
from rplpo_fast.nn.loss import PDELoss
from rplpo_fast.nn.weights import place_weight

CHUNK_VALUES = 2**19  # at a time, so that memory does not grow with the data


def of_samples(
    coefficients: Mapping[str, Any], index: Any, count: int, ndim: int
) -> dict[str, Any]:
    """The coefficients for some of `count` trajectories, on a grid of `ndim` axes."""
    chosen = dict(coefficients)
    for name, value in coefficients.items():
        if getattr(value, "ndim", 0) in (1, ndim + 1) and len(value) > 1:
            if len(value) != count:
                raise ValueError(f"{name} has values for {len(value)} trajectories, not {count}")
            chosen[name] = value[index]
    return chosen


class Frames:
    def __init__(self, loss_fn: PDELoss, frames: Any, mask: Any, given: Mapping[str, Any]) -> None:
        options, fields, self._ndim = loss_fn.options, loss_fn.fields, loss_fn.grid.ndim
        self._frames = frames = _trajectories(loss_fn, frames)
        self.steps = frames.shape[1] - 1
        self._count = len(frames) * self.steps
        mask = torch.ones([1] * self._ndim) if mask is None else torch.as_tensor(mask)
        layout = frames, self._ndim, options["channels_last"]
        mask = place_weight(mask.to(frames.device) != 0, "mask", *layout)
        self._mask = mask.expand(*frames.shape[:2], *mask.shape[2:])
        self._mean, self._std = (
            frames.new_tensor(values).view(-1, *[1] * self._ndim)
            for values in (
                arguments.per_field(options["mean"], "mean", fields, 0, positive=False),
                arguments.per_field(options["std"], "std", fields, 1),
            )
        )
        coefficients = loss_fn.equation(**given).coefficients
        values = {name: as_coefficient(v, name) for name, v in coefficients.items()}
        self._coefficients = {
            name: v.to(frames.device) if isinstance(v, Tensor) else v for name, v in values.items()
        }

    def chunks(self) -> Iterator[Pairs]:
        size = max(1, CHUNK_VALUES // self._frames[0, 0].numel())
        return map(self._pairs, torch.arange(self._count).split(size))

    def sample(self, most_pairs: int, most_values: int, frame: int | None) -> Pairs:
        """A few pairs, spread over the trajectories and, unless `frame` is given, over time."""
        count = min(self._count, most_pairs, max(1, most_values // self._frames[0, 0].numel()))
        middles = 2 * torch.arange(count) + 1
        trajectory, spread = (middles * n // (2 * count) for n in (len(self._frames), self.steps))
        return self._pairs(trajectory * self.steps + (spread if frame is None else frame))

    def _pairs(self, index: Tensor) -> Pairs:
        trajectory, frame = index // self.steps, index % self.steps
        before, after = (
            self._frames[trajectory, frame + i] * self._std + self._mean for i in (0, 1)
        )
        mask = self._mask[trajectory, frame] & self._mask[trajectory, frame + 1]
        if (unknown := (mask & ~(after - before).isfinite()).flatten(1).any(1)).any():
            pair = int(unknown.int().argmax())
            raise ValueError(
                f"frame {frame[pair]} or the next, of trajectory {trajectory[pair]}, has NaN or "
                "infinite values; check other frames, or leave those cells out with a mask"
            )
        coefficients = of_samples(self._coefficients, trajectory, len(self._frames), self._ndim)
        return Pairs(before, after, coefficients, mask, frame)


def _trajectories(loss_fn: PDELoss, given: Any) -> Tensor:
    """The frames, checked, as (trajectory, time, field, *space)."""
    frames = arguments.computable(torch.as_tensor(given), "frames")
    shape, last = loss_fn.grid.shape, loss_fn.options["channels_last"]
    frames = frames[None] if frames.ndim == len(shape) + 2 else frames
    frames = frames.movedim(-1, 2) if last and frames.ndim > 2 else frames
    if frames.shape[2:] != (len(loss_fn.fields), *shape):
        axes = ("trajectory", "time")
        raise arguments.shape_error("frames", given.shape, axes, loss_fn.fields, shape, last)
    if not len(frames) or frames.shape[1] < 2:
        raise ValueError(f"at least two frames are needed; got shape {tuple(given.shape)}")
    return frames
