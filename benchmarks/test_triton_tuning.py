"""The search for the Triton back end's two settings, eagerly and in CUDA graphs.

A figure above 1 means that the peer is slower than ours. Set SMALL_GRID_CELLS to the size at which
the large form's falls below 1, and CHUNK_BYTES to any chunk whose figure does.
"""

# ruff: noqa: F811 (tests take imported fixtures as arguments)
import pytest
import torch
from cases import Case, Workload
from test_cuda_speed import captured, device, side_stream  # noqa: F401

from rplpo_fast import backends
from rplpo_fast.runtime.call import calls

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
both_modes = pytest.mark.parametrize("mode", ["eager", "graph"])


@pytest.fixture
def with_setting(monkeypatch, side_stream, device, mode):
    """A case's fused call, under one value of one of the back end's settings."""
    kernels = backends.load("triton")

    def with_setting(case, name, value):
        fused = Workload(case, device).fused()
        monkeypatch.setattr(kernels, name, value)  # which restores it afterwards
        calls.clear()
        fused()  # the module keeps the kernel that it finds now
        return captured(fused, side_stream) if mode == "graph" else fused

    return with_setting


@both_modes
@pytest.mark.parametrize("batch", [1, 32, 256])
@pytest.mark.parametrize("size", [32, 48, 64, 96, 128, 192])
def test_switch_point(compare, with_setting, size, batch):
    case = Case("nswe", (size, size), batch=batch)
    small, large = (with_setting(case, "SMALL_GRID_CELLS", cells) for cells in (size**2, 0))
    compare(small, {"the large form": large}, seconds=0.3)


@both_modes
@pytest.mark.parametrize("size", [256, 1024])
def test_chunk_size(compare, with_setting, size):
    case, usual = Case("nswe", (size, size)), backends.load("triton").CHUNK_BYTES
    sizes = {f"chunks of {mib} MiB": mib * 2**20 for mib in (8, 16, 32, 48, 128, 512)}
    peers = {name: with_setting(case, "CHUNK_BYTES", value) for name, value in sizes.items()}
    compare(with_setting(case, "CHUNK_BYTES", usual), peers)
