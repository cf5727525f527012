"""The C++ back end's Fourier transform agrees with NumPy's."""

import ctypes
import math
from functools import cache

import numpy as np
import pytest

from rplpo_fast.backends.cpp import compiler, headers
from rplpo_fast.backends.cpp.spectrum import fastest

SHAPES = {
    np.float32: [
        *[(1,), (128,), (100,), (45,), (211,), (4608,)],
        *[(24, 32), (67, 18), (6, 1), (4, 5, 12)],
    ],
    np.float64: [(2,), (1, 60), (422,), (22, 7), (3, 1, 4), (6, 4, 3), (1031, 2)],
}
CASES = [(dtype, shape) for dtype, shapes in SHAPES.items() for shape in shapes]
GUARD = 64  # bytes around each array
every_case = pytest.mark.parametrize(("dtype", "shape"), CASES)


def padded(shape, dtype):
    line = 64 // dtype().itemsize
    return (*(n + 1 for n in shape[:-1]), -(-shape[-1] // line) * line + line)


def plan(shape, dtype):
    sizes = padded(shape, dtype)
    strides = [math.prod(sizes[axis + 1 :]) for axis in range(len(shape))]
    return fastest(shape, strides, dtype().itemsize)


def source(shapes, dtype):
    """Functions that run each pass in `parts` ranges, last to first."""
    lines = [headers.vectors(dtype().itemsize), *map(headers.header, ["shuffles.h", "fourier.h"])]
    for i, shape in enumerate(shapes):
        spectrum = plan(shape, dtype)
        lines += [f"namespace shape{i} {{", spectrum.declaration()]
        for name in ("forward", "inverse"):
            lines.append(f'extern "C" void {name}{i}(T* u, T* re, T* im, T* work, long parts) {{')
            for function, items in getattr(spectrum, name):
                share = f"{items} * p / parts, {items} * (p + 1) / parts"
                lines.append(f"for (long p = parts; p--;) {function}(u, re, im, work, {share});")
            lines.append("}")
        lines.append("}")
    return "\n".join(lines)


@cache
def library(dtype):
    return compiler.load(source(SHAPES[dtype], dtype))


def aligned(count, dtype):
    """NaNs that start a cache line, with more on both sides."""
    size = dtype().itemsize
    whole = np.full(count + 3 * GUARD // size, np.nan, dtype)
    start = (GUARD + -whole.ctypes.data % 64) // size
    return whole[start : start + count]


class Transform:
    def __init__(self, shape, dtype):
        self.shape, self.dtype, self.spectrum = shape, dtype, plan(shape, dtype)
        self.field = aligned(math.prod(padded(shape, dtype)), dtype).reshape(padded(shape, dtype))
        self.inside = tuple(map(slice, shape))
        self.re, self.im = (aligned(self.spectrum.cells, dtype) for _ in range(2))
        *modes, self.weights = self.spectrum.modes()
        self.modes, self.used = np.array(modes).astype(int), self.weights > 0
        self.tolerance = 20 * np.finfo(dtype).eps

    def run(self, name, inputs, parts):
        function = getattr(library(self.dtype), f"{name}{SHAPES[self.dtype].index(self.shape)}")
        workspace, before = aligned(self.spectrum.workspace, self.dtype), [a.copy() for a in inputs]
        arrays = self.field, self.re, self.im, workspace
        function(*(ctypes.c_void_p(a.ctypes.data) for a in arrays), ctypes.c_long(parts))
        np.testing.assert_array_equal(inputs, before)
        for array in arrays[1:]:
            assert np.isfinite(array.base).sum() == np.isfinite(array).sum()

    def forward(self, u, parts=1):
        self.field[self.inside] = u
        self.run("forward", [self.field], parts)
        return self.re + 1j * self.im

    def inverse(self, coefficients, parts=1):
        self.re[:] = np.where(self.used, coefficients.real, np.nan)
        self.im[:] = np.where(self.used, coefficients.imag, np.nan)
        self.run("inverse", [self.re, self.im], parts)
        return self.field[self.inside].copy()


def noise(shape, dtype, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype).astype(np.float64)


@every_case
@pytest.mark.parametrize("parts", [1, 3])
def test_forward_agrees_with_numpy_and_zeroes_the_padding(dtype, shape, parts):
    transform, u = Transform(shape, dtype), noise(shape, dtype)
    found, expected = transform.forward(u, parts), np.fft.fftn(u)[tuple(transform.modes)]
    error = abs(found - expected)[transform.used].max()
    assert error <= transform.tolerance * np.linalg.norm(u)
    assert not found[~transform.used].any()
    assert not transform.modes[:, ~transform.used].any()


@every_case
@pytest.mark.parametrize("parts", [1, 3])
def test_inverse_agrees_with_numpy_and_keeps_to_the_rows(dtype, shape, parts):
    transform, u = Transform(shape, dtype), noise(shape, dtype)
    transform.field[:] = 7
    found = transform.inverse(np.fft.fftn(u)[tuple(transform.modes)], parts)
    assert abs(found / u.size - u).max() <= transform.tolerance * np.sqrt((u * u).mean())
    writable = padded(shape, dtype)[-1] - 64 // dtype().itemsize
    transform.field[(*transform.inside[:-1], slice(writable))] = 7
    assert (transform.field == 7).all()


@every_case
def test_modes_that_are_stored_twice_are_exact_conjugates(dtype, shape):
    """The field would not show a difference, so an unstable linear term could grow it unchecked."""
    transform = Transform(shape, dtype)
    found, modes = transform.forward(noise(shape, dtype)), transform.modes[:, transform.used]
    full = np.full(shape, np.nan, complex)
    full[tuple(modes)] = found[transform.used]
    opposites = full[tuple(-modes)]
    stored = ~np.isnan(opposites)
    np.testing.assert_array_equal(opposites[stored].conj(), found[transform.used][stored])


@pytest.mark.parametrize("seed", range(60))
def test_weights_give_the_inner_product(seed):
    rng = np.random.default_rng(seed)
    ndim, dtype = seed % 3 + 1, [np.float32, np.float64][seed % 2]
    shape = tuple(rng.integers(1, [3000, 40, 10][ndim - 1], ndim).tolist())
    spectrum, a, b = plan(shape, dtype), noise(shape, dtype, 1), noise(shape, dtype, 2)
    *modes, weights = spectrum.modes()
    index = tuple(np.array(modes).astype(int))
    products = (np.fft.fftn(a)[index] * np.fft.fftn(b)[index].conj()).real
    assert weights @ products / a.size == pytest.approx((a * b).sum(), abs=1e-9)
    assert all(abs(k).max() <= n // 2 for k, n in zip(modes, shape, strict=True))
    assert spectrum.cells * dtype().itemsize % 64 == 0


@pytest.mark.parametrize("shape", [(500_009,), (8192,), (100, 100), (127, 127), (48, 48, 48)])
def test_memory_is_in_proportion(shape):
    spectrum = plan(shape, np.float32)
    assert spectrum.cells <= 0.53 * math.prod(shape)
    assert spectrum.workspace <= 10 * math.prod(shape)
