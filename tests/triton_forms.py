"""Fixtures that make the Triton back end take each of its forms on a grid of any size."""

import pytest
import torch

from rplpo_fast import backends
from rplpo_fast.backends import extension
from rplpo_fast.runtime.call import calls

SMALL, LARGE, UNAIDED = "small", "large", "large-without-extension"
STACKED = "large-with-stacked-rows"  # as if the batch filled the GPU


def forget(module):
    module._compiled.cache_clear()
    calls.clear()


@pytest.fixture
def kernels(backend):
    """The back end's module. Memory starts as NaN, so that reading it unwritten shows."""
    if backend != "triton":
        pytest.skip("needs a GPU, or --triton-interpreter")
    module = backends.load("triton")
    forget(module)
    torch.use_deterministic_algorithms(True, warn_only=True)
    yield module
    torch.use_deterministic_algorithms(False)
    forget(module)


@pytest.fixture
def take_form(kernels, monkeypatch):
    def take(form):
        monkeypatch.setattr(kernels.forms, "SMALL_GRID_CELLS", 2**30 if form == SMALL else 0)
        if form == STACKED:
            monkeypatch.setattr(kernels.forms, "FULL", 0)
        if form == UNAIDED:
            monkeypatch.setattr(extension, "serves", lambda device: False)
        forget(kernels)

    return take


@pytest.fixture
def in_strips(kernels, take_form, monkeypatch):
    """`in_strips(rows)` cuts grids to windows of so many rows. It gives the strips of each call."""

    def take(rows):
        take_form(STACKED)
        found = []

        def cut(program, launch, most_rows):
            window, strips = kernels.strips.cut(program, launch, rows)
            found.append(strips)
            return window, strips

        monkeypatch.setattr(kernels.forms, "cut", cut)
        monkeypatch.setattr(kernels.strips, "TILE_ROWS", 1)
        monkeypatch.setattr(kernels.strips, "MOST_WORK", 10)
        return found

    return take
