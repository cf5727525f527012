"""The search for the Triton back end's settings, eagerly and in CUDA graphs.

A figure above 1 means that the peer is slower than ours. Set SMALL_GRID_CELLS to the size at which
the large form's falls below 1, and CHUNK_BYTES or MOST_ROWS to any value whose figure does.
"""

# ruff: noqa: F811 (tests take imported fixtures as arguments)
from unittest.mock import patch

import pytest
import torch
from cases import Case, Workload
from test_cuda_speed import captured, device, side_stream  # noqa: F401

from rplpo_fast import backends
from rplpo_fast.runtime import call as prepared

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
both_modes = pytest.mark.parametrize("mode", ["eager", "graph"])


@pytest.fixture
def with_settings(side_stream, device, mode, monkeypatch):
    """A case's fused call, under some values of the back end's settings."""
    forms = backends.load("triton").forms
    monkeypatch.setattr(prepared, "calls", prepared.calls)  # to be restored

    def with_settings(case, **settings):
        fused, own = Workload(case, device).fused(), prepared.Recent(8)

        def call():
            prepared.calls = own  # or all the rivals would share one prepared call
            return fused()

        with patch.dict(vars(forms), settings):
            call()
        return captured(call, side_stream) if mode == "graph" else call

    return with_settings


@both_modes
@pytest.mark.parametrize("batch", [1, 32, 256])
@pytest.mark.parametrize("size", [32, 48, 64, 96, 128])
def test_switch_point(compare, with_settings, size, batch):
    case = Case("nswe", (size, size), batch=batch)
    small, large = (with_settings(case, SMALL_GRID_CELLS=cells) for cells in (size**2, 0))
    compare(small, {"the large form": large}, seconds=0.3)


@both_modes
@pytest.mark.parametrize("size", [32, 64, 256])
def test_rows_for_a_thread(compare, with_settings, size):
    case = Case("nswe", (size, size))
    peers = {f"stacks of {rows}": with_settings(case, MOST_ROWS=rows) for rows in (1, 2)}
    compare(with_settings(case), peers, seconds=0.3)


@both_modes
@pytest.mark.parametrize("size", [256, 1024])
def test_chunk_size(compare, with_settings, size):
    """At 1024², 128 MiB and more take samples whole."""
    case = Case("nswe", (size, size))
    sizes = {f"chunks of {mib} MiB": mib * 2**20 for mib in (16, 32, 48, 128, 512)}
    peers = {name: with_settings(case, CHUNK_BYTES=value) for name, value in sizes.items()}
    compare(with_settings(case), peers)
