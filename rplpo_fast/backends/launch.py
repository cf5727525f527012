"""What every fused back end is handed, what it hands back, and how arrays lie in memory."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from torch import Tensor

from rplpo_fast.stencil.program import Program

MAX_SCRATCH_BYTES = 2**34
TINY = 1e-300
MAX_INTERLEAVED = 8  # fields on the last axis that a kernel unpacks in registers


class Launch(NamedTuple):
    """One run of a program over `batch * times` samples."""

    # Of the type and device of "before", though scalars may be float64. Ranks are as in `Task`.
    arrays: dict[str, Tensor]
    batch: int
    times: int
    frames: int
    substeps: int

    def wide(self, program: Program) -> tuple[str, ...]:
        """The arrays that are float64 although the states are not."""
        dtype = self.arrays["before"].dtype
        return tuple(name for name in program.arrays if self.arrays[name].dtype != dtype)


class Kernel:
    """A program, ready to run on any arrays that have the geometry of a launch's.

    `numbers` are in the order of `Program.numbers`.
    """

    program: Program

    def run(self, arrays: Mapping[str, Tensor], numbers: Sequence[float]) -> Tensor:
        """The totals by (sample, part, total)."""
        raise NotImplementedError

    def by_sample(
        self, arrays: Mapping[str, Tensor], numbers: Sequence[float]
    ) -> tuple[Tensor, list[float]]:
        """The sums by (sample, part, total), and all samples' peaks, which wait for a GPU."""
        totals = self.run(arrays, numbers)
        sums = totals[..., : self.program.sums] if self.program.peaks else totals
        return sums, self.peaks(totals)

    def peaks(self, totals: Tensor) -> list[float]:
        sums, relative = self.program.sums, self.program.relative
        if not self.program.peaks:
            return []
        by_sample = totals.amax(1).cpu().numpy().astype(float)
        if relative:
            by_sample[:, relative] /= by_sample[:, relative - 1] + TINY
        return by_sample[:, sums:].max(0).tolist()

    def overall(
        self, arrays: Mapping[str, Tensor], numbers: Sequence[float]
    ) -> tuple[list[Tensor], list[float]]:
        """The sums and the peaks of all samples."""
        sums, peaks = self.by_sample(arrays, numbers)
        return [total.sum() for total in sums.unbind(2)], peaks


class UnavailableError(RuntimeError, OSError):
    """A back end cannot run here. The message says why."""


def addresses(tensors: Iterable[Tensor]) -> list[int]:
    pointers = [*map(Tensor.data_ptr, tensors)]
    if 0 in pointers:
        raise TypeError('a tensor has no memory of its own to read; use backend="torch" for it')
    return pointers


def array_strides(tensor: Tensor, ndim: int) -> tuple[int, ...]:
    """A tensor's strides by (batch, time, field, *grid): 0 on each axis that it broadcasts."""
    steps = [step * (size > 1) for size, step in zip(tensor.shape, tensor.stride(), strict=True)]
    if len(steps) < ndim:
        return (0,) * (3 + ndim)
    lead = steps[:-ndim]
    batch = lead[0] if lead else 0
    time = lead[1] if len(lead) == 3 else 0
    field = lead[-1] if len(lead) >= 2 else 0
    return (batch, time, field, *steps[-ndim:])


def interleaving(tensor: Tensor, ndim: int) -> int:
    """How many fields lie side by side in each cell of a dense row, or 0 if they do not."""
    shape, strides, axis = tensor.shape, tensor.stride(), -ndim - 1
    if len(shape) < ndim + 2 or strides[axis] != 1:
        return 0
    return shape[axis] if 1 < strides[-1] == shape[axis] <= MAX_INTERLEAVED else 0


def row_major(sizes: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(sizes[axis + 1 :]) for axis in range(len(sizes)))


def check_scratch(size: int, substeps: int) -> None:
    if size > MAX_SCRATCH_BYTES:
        raise ValueError(
            f"one sample with {substeps} substeps needs {size / 2**30:.0f} GiB of scratch, above "
            f"the limit of {MAX_SCRATCH_BYTES // 2**30} GiB; use a smaller dt or a coarser grid"
        )
