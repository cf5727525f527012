"""Frames as a loss's user holds them, handed out as physical windows."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from rplpo_fast.diagnosis.windows import Windows
from rplpo_fast.nn import arguments
from rplpo_fast.nn.loss import PDELoss, SteadyLoss
from rplpo_fast.nn.weights import place_weight

CHUNK_VALUES = 2**19  # at a time, so that memory does not grow with the data
SAMPLE_WINDOWS, SAMPLE_VALUES = 4, 2**17  # on which other set-ups are tried


class Frames:
    """`values` are (trajectory, time, field, *space). A steady state is a trajectory of one."""

    def __init__(self, loss_fn: PDELoss | SteadyLoss, given: Any, mask: Any) -> None:
        options, fields, ndim = loss_fn.options, loss_fn.fields, loss_fn.grid.ndim
        frames = _checked(loss_fn, given)
        mask = torch.ones([1] * ndim) if mask is None else torch.as_tensor(mask)
        layout = frames, ndim, options["channels_last"]
        mask = place_weight(mask.to(frames.device) != 0, "mask", *layout)
        if isinstance(loss_fn, SteadyLoss):
            frames, mask = frames[:, None], mask[:, None]
        self.values, self._mask = frames, mask.expand(*frames.shape[:2], *mask.shape[2:])
        self._mean, self._std = (
            frames.new_tensor(values).view(-1, *[1] * ndim)
            for values in arguments.standardisation(options, fields).values()
        )

    def starts(self, span: int) -> int:
        """How many windows of `span` frames a trajectory has."""
        return self.values.shape[1] - span + 1

    def chunks(self, span: int) -> Iterator[Windows]:
        size, starts = max(1, CHUNK_VALUES // self.values[0, 0].numel()), self.starts(span)
        for index in torch.arange(len(self.values) * starts).split(size):
            yield self._windows(index // starts, index % starts, span)

    def sample(
        self, span: int, frame: int | None = None, first: tuple[int, int] | None = None
    ) -> Windows:
        """A few windows, spread over the trajectories and, unless `frame` is given, over time.

        `first` is the trajectory and frame of one that must be among them.
        """
        sizes = len(self.values), self.starts(span) if frame is None else 1
        affordable = max(1, SAMPLE_VALUES // self.values[0, 0].numel())
        count = min(sizes[0] * sizes[1], SAMPLE_WINDOWS, affordable)
        trajectories, frames = ((2 * torch.arange(count) + 1) * n // (2 * count) for n in sizes)
        frames += frame or 0
        if first:
            trajectories[0], frames[0] = first
        return self._windows(
            trajectories, frames, min(span, self.values.shape[1] - int(frames.max()))
        )

    def _windows(self, trajectory: Tensor, frame: Tensor, span: int) -> Windows:
        index = trajectory[:, None], frame[:, None] + torch.arange(span)
        frames, mask = self.values[index] * self._std + self._mean, self._mask[index]
        if (unknown := (mask & ~frames.isfinite()).flatten(2).any(2)).any():
            window, later = unknown.nonzero()[0].tolist()
            where = f"frame {frame[window] + later} of trajectory" if span > 1 else "state"
            raise ValueError(
                f"{where} {trajectory[window]} has NaN or infinite values; check others, or leave "
                "those cells out with a mask"
            )
        return Windows(frames, mask.all(1), trajectory, frame)


def _checked(loss_fn: PDELoss | SteadyLoss, given: Any) -> Tensor:
    """The frames or states, with a first axis and with their fields before their space axes."""
    given = torch.as_tensor(given)
    axes = ("trajectory", "time") if isinstance(loss_fn, PDELoss) else ("batch",)
    shape, last = loss_fn.grid.shape, loss_fn.options["channels_last"]
    frames = arguments.computable(given, "frames")
    frames = frames[None] if frames.ndim == len(shape) + len(axes) else frames
    frames = frames.movedim(-1, len(axes)) if last and frames.ndim > len(axes) else frames
    if frames.shape[len(axes) :] != (len(loss_fn.fields), *shape):
        raise arguments.shape_error("frames", given.shape, axes, loss_fn.fields, shape, last)
    if not len(frames):
        raise ValueError(f"frames is empty: its shape is {tuple(given.shape)}")
    return frames
