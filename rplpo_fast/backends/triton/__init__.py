"""The GPU back end: generated Triton kernels, in a small-grid and a large-grid form."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

import torch
from torch import Tensor

from rplpo_fast.backends import extension
from rplpo_fast.backends import launch as common
from rplpo_fast.backends.launch import Launch, UnavailableError, array_strides, check_scratch
from rplpo_fast.backends.triton import compiler, forms, gathering
from rplpo_fast.backends.triton.cells import stride_names
from rplpo_fast.backends.triton.passes import Form
from rplpo_fast.backends.triton.scaling import scale as scale
from rplpo_fast.backends.triton.transforms import transformer
from rplpo_fast.stencil.numeric import evaluate
from rplpo_fast.stencil.program import Array, Program, Transform, places

MAX_SAMPLES = 2**31 - 1  # a kernel divides a sample's number, which is slow in 64 bits


def check() -> None:
    if compiler.INTERPRETED:
        return
    if torch.version.hip or not torch.cuda.is_available():
        raise UnavailableError("torch finds no NVIDIA GPU")
    compiler.current_target()


def reorder(source: Tensor, target: Tensor) -> Tensor:
    return target.copy_(source)


def source(program: Program, launch: Launch) -> str:
    """Without a GPU, that which an H100 would run."""
    device = launch.arrays["before"].device
    gpu = compiler.gpu(device) if device.type == "cuda" else compiler.H100
    form, _ = forms.choose(program, launch, gpu.multiprocessors)
    return forms.source(program, form).text()


class Kernel(common.Kernel):
    """Only torch's allocator and the current stream are used, so a CUDA graph can capture a run."""

    def __init__(self, program: Program, launch: Launch) -> None:
        state, self.samples = launch.arrays["before"], launch.batch * launch.times
        if self.samples > MAX_SAMPLES:
            raise ValueError(f"a call has at most {MAX_SAMPLES:,} samples on a GPU; split it")
        gpu = compiler.gpu(state.device)
        form, self.strips = forms.choose(program, launch, gpu.multiprocessors)
        self.compiled = compiled = _compiled(program, form, state.device)
        self.small, source = form.small, compiled.source
        self.program = program = source.program
        ndim, layout = len(program.shape), source.layout
        strides = {name: array_strides(launch.arrays[name], ndim) for name in program.arrays}
        setup = {p.name for p in places(program.setup) if isinstance(p, Array)}
        varies = any(any(strides[name][:2]) for name in setup)

        own = layout.volume * program.scratch_fields(launch.substeps)
        check_scratch(own * state.element_size(), launch.substeps)
        self.shared = 0 if form.small or varies else layout.volume * len(layout.fixed)
        self.each = own - self.shared
        self.chunks = forms.chunks(source, self.samples, self.each, self.shared, varies)
        self.scratch_size = self.shared + self.chunks[0].count * self.each + gathering.COUNTER_ROOM
        self.totals_shape = self.samples, source.parts, program.totals
        self.parts = self.samples * source.parts
        self.gathers = self.parts <= gathering.MOST_ROUNDS * source.threads

        self.launcher = compiler.Launcher(compiled.entries, source.parameters(), state.device)
        self.numbers: Sequence[float] | None = None  # those that the launcher has
        given, self.counts = self.launcher.given, (launch.frames, launch.substeps)
        given.times, (given.frames, given.substeps) = launch.times, self.counts
        given.each, given.fixed_each = self.each, 0 if self.shared else self.each
        for array, steps in strides.items():
            for name, step in zip(stride_names(array, ndim), steps, strict=True):
                setattr(given, name, step)

    def run(self, arrays: Mapping[str, Tensor], numbers: Sequence[float]) -> Tensor:
        totals = self._empty_totals(arrays["before"])
        self.launcher.run(self._launch, arrays, numbers, totals, [])
        return totals

    def overall(
        self, arrays: Mapping[str, Tensor], numbers: Sequence[float]
    ) -> tuple[list[Tensor], list[float]]:
        if not self.gathers:
            return super().overall(arrays, numbers)
        state = arrays["before"]
        totals, sums = (
            self._empty_totals(state),
            [state.new_empty(()) for _ in range(self.program.sums)],
        )
        self.launcher.run(self._launch, arrays, numbers, totals, sums)
        return sums, self.peaks(totals)

    def _empty_totals(self, like: Tensor) -> Tensor:
        """In the small-grid form each block clears its own."""
        return (like.new_empty if self.small else like.new_zeros)(*self.totals_shape)

    def _launch(
        self,
        arrays: Mapping[str, Tensor],
        numbers: Sequence[float],
        totals: Tensor,
        sums: list[Tensor],
    ) -> None:
        """It also fills in `sums`, if there are any."""
        program, launcher, given = self.program, self.launcher, self.launcher.given
        scratch, gathered = totals.new_empty(self.scratch_size), self.parts if sums else 0
        # The scratch stands in for what is not used, which must have an address.
        own = scratch, totals if program.totals else scratch, *(sums or [scratch] * program.sums)
        launcher.set_tensors((*own, *map(arrays.__getitem__, program.arrays)))
        if numbers != self.numbers:
            self._set_numbers(tuple(numbers))
        where = launcher.start, given, scratch, self.each, *self.counts
        for given.top, given.low, given.high in self.strips:
            for given.first, count, prepared, last in self.chunks:
                given.gathered = gathered * last
                if prepared:
                    launcher.set_count(prepared)
                    self.compiled.setup(*where, prepared)
                launcher.set_count(count)
                self.compiled.launch(*where, count)
        if gathered and not self.small:
            launcher.set_count(1)
            launcher.start.gather()

    def _set_numbers(self, numbers: tuple[float, ...]) -> None:
        self.numbers = None  # in case of an interrupt
        for name, value in self.compiled.uniforms(numbers):
            setattr(self.launcher.given, name, value)
        self.numbers = numbers


class _Compiled:
    """A program, ready to launch in one form on tensors of one type and device."""

    def __init__(self, program: Program, form: Form, device: torch.device) -> None:
        check()
        self.source = source = forms.source(program, form)
        names = compiler.load(source.text())
        self.entries = {
            name: compiler.ready(names[name], header, device)
            for name, header in source.kernels.items()
        }
        layout, names["device_and_stream"] = source.layout, extension.device_and_stream
        for name, statement in source.tables.items():
            if isinstance(statement, Transform):
                names[name] = transformer(statement, layout)
                continue
            widths = layout.stored(statement.widths)
            geometry = layout.shape, layout.strides, layout.origin, layout.volume
            names[name] = extension.ghost_update(statement, widths, *geometry, form.bits // 8)
        self.setup, self.launch = names["setup"], names["launch"]
        self.uniforms = lru_cache(maxsize=64)(self._uniforms)

    def _uniforms(self, numbers: tuple[float, ...]) -> list[tuple[str, float]]:
        named = dict(zip(self.source.program.numbers, numbers, strict=True))
        values = evaluate([node for node, _ in self.source.uniforms], named)
        return list(zip(self.source.uniforms.values(), map(float, values), strict=True))


_compiled = lru_cache(maxsize=512)(_Compiled)
